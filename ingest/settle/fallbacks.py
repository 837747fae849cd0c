"""Linking retries and stand-ins to their first attempt, and saying how that attempt ended."""

from ingest.settle import retries
from ingest.settle.outline import Node, Outline
from skillops.telemetry.rows import Call

_UNAIDED = {"success": "direct", "failed": "failed", "paused": "paused", "cancelled": "cancelled"}


def link(outline: Outline) -> None:
    any_failed = False
    for _, call in outline.calls:
        call.outcome = "" if call.fallback else _UNAIDED[call.status]
        any_failed = any_failed or call.status == "failed"
    for node in outline.top_down:
        if (node.call or node.span).fallback and _marker(node):
            _follow_markers(outline)
            return
    if any_failed:
        for first, retry in retries.infer(outline):
            retry.fallback, retry.outcome = "retry", ""
            retry.fallback_inferred = first.fallback_inferred = True
            _attach(first, retry)


def _marker(node: Node) -> str:
    """A model call's retry, or another model standing in, is no fallback of a skill."""
    if node.call:
        return node.call.fallback
    return "exhausted" if node.span.fallback == "exhausted" else ""


def _follow_markers(outline: Outline) -> None:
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
