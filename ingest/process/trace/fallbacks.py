"""Linking each fallback to its first attempt, and setting that attempt's outcome.

A sender may mark its fallbacks. In a trace without such markers, retries are inferred.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from ingest.common import payloads
from ingest.process.trace.tree import CLOCK_SLACK_US, Node, TraceTree
from skillops.telemetry.rows import Call

# Params about the attempt, such as a timeout. They may differ between a call and its retry.
_ATTEMPT_PARAMS = re.compile(
    r"idempotency|dedupe|client_?token|nonce|timeout|^(?:is_?|max_?)?(?:attempt|retry|retries)", re.IGNORECASE
)
# Shows that an error of unknown class is about the params. ModelRetry and ToolRetry are pydantic-ai's.
_PARAM_ERROR_TEXT = re.compile(
    r"invalid|missing|required|must be|\bformat|argument|\bparam|ModelRetry|ToolRetry|参数|格式|必填|缺少",
    re.IGNORECASE,
)


class Attempt(NamedTuple):
    node: Node
    call: Call
    first: Call  # the first attempt of the same request, which may be `call` itself


@dataclass
class Streak:
    """Consecutive calls of one skill, inside one enclosing call."""

    latest: Attempt
    by_request: dict[bytes, Attempt] = field(default_factory=dict)  # the latest attempt, by `_request_key`


def same_request(failure: Call, later: Call) -> bool:
    """Whether a later call of the skill asks for the same thing as one that failed.

    Different params mean a different request, such as item B after item A, unless the failure was about the
    params.
    """
    if not failure.params or not later.params or _params_at_fault(failure):
        return True
    before, after = _request_params(failure.params), _request_params(later.params)
    if isinstance(before, dict) and isinstance(after, dict):
        # A param that was missing may have been added.
        return all(name in after and after[name] == value for name, value in before.items())
    return before == after


def link(tree: TraceTree) -> None:
    """Set each first attempt's `outcome`: "direct" is a success, and "lost" means its fallbacks failed."""
    for _, call in tree.calls:
        call.outcome = "" if call.fallback else "direct" if call.status == "success" else call.status
    for node in tree.top_down:
        if (node.call or node.span).fallback and _marker(node):  # the first test is only a shortcut
            _follow_markers(tree)
            return
    for first, retry in _infer_retries(tree):
        retry.fallback, retry.outcome = "retry", ""
        retry.fallback_inferred = first.fallback_inferred = True
        _link_fallback(first, retry)


def _infer_retries(tree: TraceTree) -> Iterator[tuple[Call, Call]]:
    """Yield (first attempt, retry) for each retry, in order of start."""
    if not (failed_skills := {call.skill for _, call in tree.calls if call.status == "failed"}):
        return
    streaks: dict[Node | None, Streak] = {}
    for node, call in tree.calls:
        if call.skill not in failed_skills:
            streaks.pop(node.enclosing_call, None)
            continue
        attempt, request = Attempt(node, call, call), _request_key(call)
        streak = streaks.get(node.enclosing_call)
        if streak and streak.latest.call.skill == call.skill:
            # Of several items that were tried in a row, any may be the one that is tried again.
            previous = streak.by_request.get(request, streak.latest)
            if _is_retry(node, call, previous):
                attempt = Attempt(node, call, previous.first)
                yield previous.first, call
            streak.latest = attempt
        else:
            streak = streaks[node.enclosing_call] = Streak(attempt)
        if request:
            streak.by_request[request] = attempt


def _params_at_fault(failure: Call) -> bool:
    if failure.error_class != "unknown":
        return failure.error_class == "param"
    return bool(_PARAM_ERROR_TEXT.search(f"{failure.error_code} {failure.error_group}"))


def _is_retry(node: Node, call: Call, previous: Attempt) -> bool:
    """Whether the call repeats a failed request. Calls chosen together, or that overlap, are not retries."""
    earlier, status = previous.node, previous.call.status
    # A call after a failure may be a retry. So may a call after a retry that paused for a person.
    if not (status == "failed" or (status == "paused" and previous.first is not previous.call)):
        return False
    if node.chosen_by and node.chosen_by is earlier.chosen_by and node.span.call_id != earlier.span.call_id:
        return False
    return node.span.start_us >= earlier.span.end_us - CLOCK_SLACK_US and same_request(previous.call, call)


@lru_cache(maxsize=4)  # many failures may be compared with one later call
def _request_params(params_json: str) -> object:
    params = payloads.parse(params_json)
    if not isinstance(params, dict):
        return params
    return {name: value for name, value in params.items() if not _ATTEMPT_PARAMS.search(name)}


def _request_key(call: Call) -> bytes:
    """Return bytes that are equal for equal params, and empty if the params are unknown."""
    return payloads.canonical(call.params) if call.params else b""


def _marker(node: Node) -> str:
    """Return the span's fallback marker. A span that is not a call can only say "exhausted"."""
    if node.call:
        return node.call.fallback
    return "exhausted" if node.span.fallback == "exhausted" else ""


def _follow_markers(tree: TraceTree) -> None:
    first_attempts = {call.span_id: call for _, call in tree.calls if not call.fallback}
    last_failed: dict[tuple[Node | None, str], Call] = {}  # by enclosing call and skill; "" is any skill
    for node in tree.in_start_order:
        span, call, marker = node.span, node.call, _marker(node)
        if not marker:
            if call and call.status == "failed":
                last_failed[node.enclosing_call, ""] = last_failed[node.enclosing_call, call.skill] = call
            continue
        if earlier_id := (call or span).fallback_of:
            first = first_attempts.get(earlier_id)
        else:
            first = last_failed.get((node.enclosing_call, call.skill if call and marker == "retry" else ""))
        if first:
            # Some runtimes put the previous attempt in `fallback_of`, and not the first.
            first_attempts[span.span_id] = first
            _link_fallback(first, call)


def _link_fallback(first: Call, fallback: Call | None) -> None:
    """Link a fallback to its first attempt. `fallback` is None for an `exhausted` marker."""
    if fallback:
        fallback.fallback_of = first.span_id
        if fallback.fallback == "alternate":
            fallback.stood_in_for = first.skill
    if first.outcome not in ("retry", "alternate"):
        if fallback is None or fallback.status == "failed":
            first.outcome = "lost"
        else:
            # A fallback that paused or was cancelled has neither rescued the request nor lost it.
            first.outcome = fallback.fallback if fallback.status == "success" else fallback.status
