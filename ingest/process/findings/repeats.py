"""Calls that should not have been made again: loops, futile retries and repeated side effects."""

import re
from collections import defaultdict
from hashlib import blake2b
from typing import Any

from ingest.common import payloads
from ingest.common.notes import MaskingNote
from ingest.common.registry_cache import RegisteredVersion
from ingest.process.findings.collector import FindingCollector
from ingest.process.trace.tree import CLOCK_SLACK_US, Node, TraceTree
from skillops.core.escaped_json import readable
from skillops.masking import masks
from skillops.masking.masker import Masker
from skillops.telemetry import failures
from skillops.telemetry.rows import Call
from skillops.telemetry.spans import BUILT_IN_SERVER

MIN_LOOP_CALLS = 3  # of one skill with the same params
MIN_BOUNCE_CALLS = 4  # a bounce is two skills alternating, A B A B, where A or B repeats its params
LONG_BOUNCE_CALLS = 6  # a bounce this long counts with any params
MAX_COMPARED_VALUES = 2000

# The `case` of a finding chooses the wording of its message.
_CASE_BY_EARLIER_STATUS = {"success": "trace", "failed": "timeout", "cancelled": "cancelled"}
_STRINGS = re.compile(r'"([^"]*)"')


def check_side_effects(findings: FindingCollector, calls: list[tuple[Call, RegisteredVersion]]) -> None:
    """Flag repeated side effects. Also record each effect, to compare it with the rest of the session."""
    last_by_effect: dict[int, Call] = {}
    keys_used: set[tuple[int, int]] = set()
    for call, version in calls:
        # A call that timed out or was cancelled may have taken effect. Other failed calls did not.
        timed_out = call.status == "failed" and failures.mentions_timeout(findings.error_text(call))
        if not call.params or not (call.status in ("success", "cancelled") or timed_out):
            continue
        effect, key = _effect_digests(call, findings.masking_notes.for_params(call), findings.masker)
        key = key if version.safe_to_repeat == "key" else 0  # 0: no idempotency key excuses a repeat
        if (earlier_call := last_by_effect.get(effect)) and not (key and (effect, key) in keys_used):
            findings.flag(call, "duplicate_side_effect", case=_CASE_BY_EARLIER_STATUS[earlier_call.status])
        last_by_effect[effect] = call
        keys_used.add((effect, key))
        if call.session_id:
            row = findings.row(call)
            row.effect, row.effect_key = effect, key


def check_futile_retries(findings: FindingCollector, tree: TraceTree) -> None:
    """Flag a call that repeats, with the same params, a failure that was marked as not retryable."""
    not_retryable: dict[tuple[Node | None, str], tuple[Node, Call]] = {}
    for node, call in tree.calls:
        if not_retryable and (entry := not_retryable.pop((node.enclosing_call, call.skill), None)):
            earlier, failure = entry
            is_marked_retry = call.fallback == "retry"
            # An unmarked retry must fail too: a call in between, such as a sign-in, may have fixed the cause.
            failed_again = call.status == "failed" and call.start_us >= earlier.span.end_us - CLOCK_SLACK_US
            chosen_together = node.chosen_by is not None and node.chosen_by is earlier.chosen_by
            have_params = call.params and failure.params
            corrected = have_params and _params_key(findings, call) != _params_key(findings, failure)
            if (is_marked_retry or (failed_again and not chosen_together)) and not corrected:
                findings.flag(call, "futile_retry")
        if call.retryable is False and call.status == "failed":
            not_retryable[node.enclosing_call, call.skill] = node, call


def check_loops(findings: FindingCollector, tree: TraceTree) -> None:
    if len(tree.calls) - len({call.skill for _, call in tree.calls}) < 2:
        return  # any loop has at least two calls of a skill that was called before
    siblings: dict[Node | None, list[Call]] = defaultdict(list)
    for node, call in tree.calls:
        # Skip fallbacks that the runtime marked: its retry policy bounds them. A coding agent rightly
        # repeats its own tools, as when it runs the tests after each edit.
        if (not call.fallback or call.fallback_inferred) and call.server != BUILT_IN_SERVER:
            siblings[node.enclosing_call].append(call)
    for calls in siblings.values():
        if len(calls) >= MIN_LOOP_CALLS:
            params = [_params_key(findings, call) if call.params else b"" for call in calls]
            bounced_ids = _check_bounces(findings, calls, params)
            identical_calls: dict[tuple[str, bytes], list[Call]] = defaultdict(list)
            for call, params_key in zip(calls, params, strict=True):
                if params_key and call.span_id not in bounced_ids:
                    identical_calls[call.skill, params_key].append(call)
            for group in identical_calls.values():
                if len(group) >= MIN_LOOP_CALLS:
                    findings.flag(group[MIN_LOOP_CALLS - 1], "loop", case="repeat", times=len(group))


def _int_digest(data: bytes) -> int:
    return int.from_bytes(blake2b(data, digest_size=8).digest()) or 1


def _effect_digests(call: Call, note: MaskingNote, masker: Masker) -> tuple[int, int]:
    """Return digests of what the call did and of its idempotency key, which is 0 if it has none.

    They use the same secret as a masking note's digests, since params may be masked in only some traces.
    """
    effect, key = payloads.split_idempotency_key(call.skill, call.params, call.attributes)
    effect_digest = note.effect or masker.digest(effect)
    key_digest = note.key or (masker.digest(key) if key else "")
    return _int_digest(effect_digest.encode()), _int_digest(key_digest.encode()) if key_digest else 0


def _check_bounces(findings: FindingCollector, calls: list[Call], params: list[bytes]) -> set[str]:
    """Flag each bounce once, and return its calls' span ids. `params` holds each call's `_params_key`."""
    bounced_ids: set[str] = set()
    start, flagged = 0, False
    for index in range(1, len(calls)):
        call, previous = calls[index], calls[index - 1]
        if call.skill == previous.skill:
            start, flagged = index, False
        elif index - start >= 2 and call.skill != calls[index - 2].skill:
            start, flagged = index - 1, False
        length = index - start + 1
        if flagged:
            bounced_ids.add(call.span_id)
        elif length >= MIN_BOUNCE_CALLS and (
            params[index] == params[index - 2]
            or params[index - 1] == params[index - 3]
            or (
                length == LONG_BOUNCE_CALLS
                and not _passes_value(findings.masker, previous, call)
                and not _passes_value(findings.masker, calls[index - 2], previous)
            )
        ):
            flagged = True
            bounced_ids.update(member.span_id for member in calls[start : index + 1])
            findings.flag(call, "loop", case="bounce", other=previous.skill)
    return bounced_ids


def _passes_value(masker: Masker, first: Call, second: Call) -> bool:
    """Whether the second call uses a value from the first, as when an agent works through a list."""
    params: Any = payloads.parse(masker.json(readable(second.params)))
    values = list(params.values())[:20] if isinstance(params, dict) else [params]
    param_texts = [str(value) for value in values if value and type(value) in (str, int)]
    first_text = f"{masker.json(readable(first.params))} {masker.json(readable(first.result))}"
    without_masks = masks.replace_masks(first_text, "[]")
    if any(value in without_masks for value in param_texts):
        return True
    # A value may be masked under one key and plain under another, so compare the digests too.
    first_digests = set(map(masks.digest_in, masks.MASK.findall(first_text)))
    param_digests = {masks.digest_in(mask) for value in param_texts for mask in masks.MASK.findall(value)}
    digests = masker.possible_digests
    if param_digests:
        first_digests.update(*map(digests, _STRINGS.findall(first_text)[:MAX_COMPARED_VALUES]))
    return bool(first_digests and first_digests & param_digests.union(*map(digests, param_texts)))


def _params_key(findings: FindingCollector, call: Call) -> bytes:
    """Return bytes that are equal for calls whose params were equal before masking."""
    return findings.masking_notes.for_params(call).params.encode() or payloads.canonical(call.params)
