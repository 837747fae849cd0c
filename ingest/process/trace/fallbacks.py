"""Linking retries and stand-ins to their first attempt, and saying how that attempt ended."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from ingest.common import payloads
from ingest.process.trace.tree import CLOCK_SLACK_US, Node, TraceTree
from skillops.telemetry.rows import Call

# Params that say how to try, and not what is asked for.
_ABOUT_THE_ATTEMPT = re.compile(
    r"idempotency|dedupe|client_?token|nonce|timeout|^(?:is_?|max_?)?(?:attempt|retry|retries)", re.IGNORECASE
)
# For an error of no known class. ModelRetry and ToolRetryError are how pydantic-ai asks for other params.
_ASKS_FOR_CORRECTION = re.compile(
    r"invalid|missing|required|must be|\bformat|argument|\bparam|ModelRetry|ToolRetry|参数|格式|必填|缺少",
    re.IGNORECASE,
)


class Attempt(NamedTuple):
    node: Node
    call: Call
    first: Call  # the first attempt of the same request, which may be this one


@dataclass
class Run:
    """Calls of one skill that follow one another under one caller."""

    latest: Attempt
    by_request: dict[bytes, Attempt] = field(default_factory=dict)  # the latest of each


def infer(outline: TraceTree) -> Iterator[tuple[Call, Call]]:
    """Each retry in order of start, as (first attempt, retry)."""
    failing = {call.skill for _, call in outline.calls if call.status == "failed"}
    runs: dict[Node | None, Run] = {}
    for node, call in outline.calls:
        if call.skill not in failing:
            runs.pop(node.inside, None)
            continue
        attempt, request = Attempt(node, call, call), _request(call)
        run = runs.get(node.inside)
        if run and run.latest.call.skill == call.skill:
            # Of several items that were tried in a row, any may be the one that is tried again.
            previous = run.by_request.get(request, run.latest)
            if _is_retry(node, call, previous):
                attempt = Attempt(node, call, previous.first)
                yield previous.first, call
            run.latest = attempt
        else:
            run = runs[node.inside] = Run(attempt)
        if request:
            run.by_request[request] = attempt


def same_request(failure: Call, later: Call) -> bool:
    """Whether a later call of the skill asks for the same thing as one that failed.

    Other params ask for another thing, such as item B after item A, unless the params were at fault.
    """
    if not failure.params or not later.params or _params_at_fault(failure):
        return True
    before, after = _asked_for(failure.params), _asked_for(later.params)
    if isinstance(before, dict) and isinstance(after, dict):
        # A param that was missing may have been added.
        return all(name in after and after[name] == value for name, value in before.items())
    return before == after


def _params_at_fault(failure: Call) -> bool:
    if failure.error_class != "unknown":
        return failure.error_class == "param"
    return bool(_ASKS_FOR_CORRECTION.search(f"{failure.error_code} {failure.error_group}"))


def _is_retry(node: Node, call: Call, previous: Attempt) -> bool:
    """The same request after it failed. Calls asked for together, or running together, are not retries."""
    before, status = previous.node, previous.call.status
    # A retry that paused for a person goes on in the next call.
    if not (status == "failed" or (status == "paused" and previous.first is not previous.call)):
        return False
    if node.chooser and node.chooser is before.chooser and node.span.call_id != before.span.call_id:
        return False
    return node.span.start_us >= before.span.end_us - CLOCK_SLACK_US and same_request(previous.call, call)


@lru_cache(maxsize=4)  # many failures may be compared with one later call
def _asked_for(stored: str) -> object:
    params = payloads.parse(stored)
    if not isinstance(params, dict):
        return params
    return {name: value for name, value in params.items() if not _ABOUT_THE_ATTEMPT.search(name)}


def _request(call: Call) -> bytes:
    """Equal for calls with equal params, and empty where those are unknown."""
    return payloads.canonical(call.params) if call.params else b""


_UNAIDED = {"success": "direct", "failed": "failed", "paused": "paused", "cancelled": "cancelled"}


def link(outline: TraceTree) -> None:
    any_failed = False
    for _, call in outline.calls:
        call.outcome = "" if call.fallback else _UNAIDED[call.status]
        any_failed = any_failed or call.status == "failed"
    for node in outline.top_down:
        if (node.call or node.span).fallback and _marker(node):
            _follow_markers(outline)
            return
    if any_failed:
        for first, retry in infer(outline):
            retry.fallback, retry.outcome = "retry", ""
            retry.fallback_inferred = first.fallback_inferred = True
            _attach(first, retry)


def _marker(node: Node) -> str:
    """A model call's retry, or another model standing in, is no fallback of a skill."""
    if node.call:
        return node.call.fallback
    return "exhausted" if node.span.fallback == "exhausted" else ""


def _follow_markers(outline: TraceTree) -> None:
    first_attempts = {call.span_id: call for _, call in outline.calls if not call.fallback}
    last_failed: dict[tuple[Node | None, str], Call] = {}
    for node in outline.in_start_order:
        span, call, marker = node.span, node.call, _marker(node)
        if not marker:
            if call and call.status == "failed":
                last_failed[node.inside, ""] = last_failed[node.inside, call.skill] = call
            continue
        if named := (call or span).fallback_of:
            first = first_attempts.get(named)
        else:
            first = last_failed.get((node.inside, span.name if marker == "retry" else ""))
        if first:
            # Some runtimes name the attempt before, not the first.
            first_attempts[span.span_id] = first
            _attach(first, call)


def _attach(first: Call, fallback: Call | None) -> None:
    """`fallback` is None for an `exhausted` marker."""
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
