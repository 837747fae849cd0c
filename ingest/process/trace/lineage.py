"""Who called each call, what came before it, and where a failure started."""

from collections import defaultdict

from ingest.process.trace.tree import Node, TraceTree
from skillops.core.escaped_json import readable
from skillops.telemetry import failures
from skillops.telemetry.rows import Call

COMPARED_LENGTH = 1000  # of an error message


def link(outline: TraceTree) -> None:
    latest: dict[Node | None, Call] = {}
    busy_until: dict[Node, int] = {}
    for node, call in outline.calls:
        # A retry or a stand-in is another attempt at one step, and not the step after it.
        if not call.fallback and (previous := latest.get(node.inside)):
            call.came_after = previous.skill
        latest[node.inside] = call
        if (outer := node.inside) and outer.call:
            call.called_by = outer.call.skill
            # Calls that run side by side take their caller's time once.
            start_us, end_us = max(call.start_us, busy_until.get(outer, 0)), node.span.end_us
            if end_us > start_us:
                outer.call.nested_ms += (end_us - start_us) / 1000
                busy_until[outer] = end_us


def find_failure_causes(outline: TraceTree) -> None:
    """Find the one nested failure, if any, that each failed call passed up."""
    nested: dict[Node, list[tuple[Node, Call]]] = defaultdict(list)
    for node, call in outline.calls:
        if (outer := node.inside) and outer.call and outer.call.status == "failed":
            nested[outer].append((node, call))
    if not nested:
        return
    # From the bottom up, so that a nested call already knows where its own failure started.
    for node in outline.top_down[::-1]:
        if node.call and node in nested and (cause := _cause(node.call, nested[node])):
            cause.reached_caller = True
            node.call.failed_below = cause.failed_below or cause.skill


def _cause(caller: Call, nested: list[tuple[Node, Call]]) -> Call | None:
    """Of the failures that nothing rescued, the one that the caller's error repeats, or else the first.

    What fails after the first is most often a clean-up, or another effect of the same fault.
    """
    complaint = _message(caller)
    likeness: dict[str, int] = defaultdict(int)  # by first attempt
    last_success: dict[str, int] = {}  # by skill
    for _, call in nested:
        if call.status == "failed":
            first = call.fallback_of or call.span_id
            likeness[first] = max(likeness[first], _likeness(call, caller, complaint))
        elif call.status == "success":
            last_success[call.skill] = call.start_us

    def rank(entry: tuple[Node, Call]) -> tuple[int, bool, int]:
        node, call = entry
        # A caller that went on to another item with the same skill has dealt with the failure.
        dealt_with = last_success.get(call.skill, 0) > call.start_us
        return -likeness[call.span_id], dealt_with, node.span.end_us

    unrescued = [entry for entry in nested if entry[1].outcome in ("failed", "lost")]
    return min(unrescued, key=rank)[1] if unrescued else None


def _likeness(failure: Call, caller: Call, complaint: str) -> int:
    """How much of a nested failure the caller's error repeats: its code, its message and its skill's name."""
    code, message = failure.error_code, _message(failure)
    # Unrelated errors often share a type, such as RuntimeError.
    telling_code = bool(code) and not (message and failures.is_type_name(code))
    return (
        (telling_code and (code == caller.error_code or _mentions(complaint, code)))
        + _mentions(complaint, message)
        + _mentions(complaint, failure.skill)
    )


def _mentions(text: str, part: str) -> bool:
    """Not within a longer number or word: "order 140417" does not repeat the code 404."""
    start = text.find(part) if part else -1
    while start >= 0:
        end = start + len(part)
        seams = (text[start - 1 : start] + part[0], part[-1] + text[end : end + 1])
        if not any(
            len(seam) == 2 and seam.isascii() and (seam.isdigit() or seam.isalpha()) for seam in seams
        ):
            return True
        start = text.find(part, start + 1)
    return False


def _message(call: Call) -> str:
    return readable(call.error_message[:COMPARED_LENGTH]).strip()
