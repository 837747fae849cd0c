"""Calls that should not have been made again: loops, futile retries and repeated side effects."""

import re
from collections import defaultdict
from hashlib import blake2b
from typing import Any

from ingest.common import payloads
from ingest.common.notes import Note
from ingest.common.payloads import split_idempotency_key
from ingest.common.registry_cache import RegisteredVersion
from ingest.process.findings.collector import FindingCollector
from ingest.process.trace.tree import CLOCK_SLACK_US, Node, TraceTree
from skillops.core.escaped_json import readable
from skillops.masking import masks
from skillops.masking.masker import Masker
from skillops.telemetry import failures
from skillops.telemetry.rows import Call


def _int_digest(data: bytes) -> int:
    return int.from_bytes(blake2b(data, digest_size=8).digest()) or 1


def _effect_digests(call: Call, note: Note, masker: Masker) -> tuple[int, int]:
    """Digests of what the call did, and of its idempotency key, which is 0 if it has none.

    They are keyed like the note's, because the same params may be masked in one trace and not in the next.
    """
    deed, key = split_idempotency_key(call.skill, call.params, call.attributes)
    keyed_deed, keyed_key = note.deed or masker.digest(deed), note.key or (masker.digest(key) if key else "")
    return _int_digest(keyed_deed.encode()), _int_digest(keyed_key.encode()) if keyed_key else 0


MIN_LOOP_CALLS = 3  # the same call this many times
BOUNCE = 4  # A B A B, where one of the two repeats its params
LONG_BOUNCE = 6  # with any params
MAX_VALUES = 2000

_REPEATED_AFTER = {"success": "trace", "failed": "timeout", "cancelled": "cancelled"}
_STRINGS = re.compile(r'"([^"]*)"')


def check_side_effects(sheet: FindingCollector, calls: list[tuple[Call, RegisteredVersion]]) -> None:
    """Flag repeats within the trace, and note each effect for comparison with the rest of the session."""
    earlier: dict[int, Call] = {}
    keys_used: set[tuple[int, int]] = set()
    for call, definition in calls:
        # After a timeout or a cancellation nobody knows whether it took effect. After another failure it
        # did not.
        timed_out = call.status == "failed" and failures.mentions_timeout(sheet.complaint(call))
        if not call.params or not (call.status in ("success", "cancelled") or timed_out):
            continue
        effect, key = _effect_digests(call, sheet.notes.of_params(call), sheet.masker)
        key = key if definition.repeats == "key" else 0
        if (before := earlier.get(effect)) and not (key and (effect, key) in keys_used):
            sheet.flag(call, "duplicate_side_effect", case=_REPEATED_AFTER[before.status])
        earlier[effect] = call
        keys_used.add((effect, key))
        if call.session_id:
            row = sheet.row(call)
            row.effect, row.effect_key = effect, key


def check_futile_retries(sheet: FindingCollector, outline: TraceTree) -> None:
    hopeless: dict[tuple[Node | None, str], tuple[Node, Call]] = {}
    for node, call in outline.calls:
        if hopeless and (found := hopeless.pop((node.inside, call.skill), None)):
            before, failure = found
            marked = call.fallback == "retry"
            # Another call in between, such as a sign-in, may have removed the cause.
            in_vain = call.status == "failed" and call.start_us >= before.span.end_us - CLOCK_SLACK_US
            together = node.chooser is not None and node.chooser is before.chooser
            corrected = call.params and failure.params and _given(sheet, call) != _given(sheet, failure)
            if (marked or (in_vain and not together)) and not corrected:
                sheet.flag(call, "futile_retry")
        if call.retryable is False and call.status == "failed":
            hopeless[node.inside, call.skill] = node, call


def check_loops(sheet: FindingCollector, outline: TraceTree) -> None:
    if len(outline.calls) - len({call.skill for _, call in outline.calls}) < 2:
        return
    siblings: dict[Node | None, list[Call]] = defaultdict(list)
    for node, call in outline.calls:
        # A runtime's own retries are its policy, and come to an end.
        if not call.fallback or call.fallback_inferred:
            siblings[node.inside].append(call)
    for calls in siblings.values():
        if len(calls) >= MIN_LOOP_CALLS:
            params = [_given(sheet, call) if call.params else b"" for call in calls]
            bounced = _bounces(sheet, calls, params)
            same: dict[tuple[str, bytes], list[Call]] = defaultdict(list)
            for call, given in zip(calls, params, strict=True):
                if given and call.span_id not in bounced:
                    same[call.skill, given].append(call)
            for group in same.values():
                if len(group) >= MIN_LOOP_CALLS:
                    sheet.flag(group[MIN_LOOP_CALLS - 1], "loop", case="repeat", times=len(group))


def _bounces(sheet: FindingCollector, calls: list[Call], params: list[bytes]) -> set[str]:
    """Flag each stretch of two skills in turn once, and return the span ids in those stretches."""
    bounced: set[str] = set()
    first, flagged = 0, False
    for at in range(1, len(calls)):
        call, previous = calls[at], calls[at - 1]
        if call.skill == previous.skill:
            first, flagged = at, False
        elif at - first >= 2 and call.skill != calls[at - 2].skill:
            first, flagged = at - 1, False
        length = at - first + 1
        if flagged:
            bounced.add(call.span_id)
        elif length >= BOUNCE and (
            params[at] == params[at - 2]
            or params[at - 1] == params[at - 3]
            or (
                length == LONG_BOUNCE
                and not _hands_on(sheet.masker, previous, call)
                and not _hands_on(sheet.masker, calls[at - 2], previous)
            )
        ):
            flagged = True
            bounced.update(one.span_id for one in calls[first : at + 1])
            sheet.flag(call, "loop", case="bounce", other=previous.skill)
    return bounced


def _hands_on(masker: Masker, first: Call, second: Call) -> bool:
    """Whether the second works on something of the first's, as when a list is gone through item by item."""
    given: Any = payloads.parse(masker.json(readable(second.params)))
    values = list(given.values())[:20] if isinstance(given, dict) else [given]
    wanted = [str(value) for value in values if value and type(value) in (str, int)]
    known = f"{masker.json(readable(first.params))} {masker.json(readable(first.result))}"
    plain = masks.replace_masks(known, "[]")
    if any(value in plain for value in wanted):
        return True
    # A key masks a value that elsewhere, under another key, stands as it is.
    hidden = set(map(masks.digest_in, masks.MASK.findall(known)))
    asked = {masks.digest_in(mask) for value in wanted for mask in masks.MASK.findall(value)}
    if asked:
        hidden.update(*map(masker.possible_digests, _STRINGS.findall(known)[:MAX_VALUES]))
    return bool(hidden) and bool(hidden & asked.union(*map(masker.possible_digests, wanted)))


def _given(sheet: FindingCollector, call: Call) -> bytes:
    """Equal for calls that were sent with equal params."""
    return sheet.notes.of_params(call).params.encode() or payloads.canonical(call.params)
