"""Lineage: for each call, which skill called it, which skill came before it, and where its failure began."""

from collections import defaultdict

from ingest.process.trace.tree import Node, TraceTree
from skillops.core.escaped_json import readable
from skillops.telemetry import failures
from skillops.telemetry.rows import Call

MAX_COMPARED_LENGTH = 1000  # of an error message


def link(tree: TraceTree) -> None:
    latest_sibling: dict[Node | None, Call] = {}
    busy_until: dict[Node, int] = {}  # by enclosing call: when its nested calls so far end
    for node, call in tree.calls:
        # A fallback repeats its first attempt, so it does not count as coming after that attempt.
        if not call.fallback and (previous := latest_sibling.get(node.enclosing_call)):
            call.came_after = previous.skill
        latest_sibling[node.enclosing_call] = call
        if (enclosing := node.enclosing_call) and enclosing.call:
            call.called_by = enclosing.call.skill
            # Nested calls that overlap count that time once.
            start_us, end_us = max(call.start_us, busy_until.get(enclosing, 0)), node.span.end_us
            if end_us > start_us:
                enclosing.call.nested_ms += (end_us - start_us) / 1000
                busy_until[enclosing] = end_us


def find_failure_causes(tree: TraceTree) -> None:
    """For each failed call, find the nested call, if any, whose failure made it fail."""
    nested_calls: dict[Node, list[tuple[Node, Call]]] = defaultdict(list)
    for node, call in tree.calls:
        if (caller := node.enclosing_call) and caller.call and caller.call.status == "failed":
            nested_calls[caller].append((node, call))
    if not nested_calls:
        return
    # From the bottom up, so that a nested call already knows where its own failure started.
    for node in tree.top_down[::-1]:
        if node.call and node in nested_calls and (cause := _cause(node.call, nested_calls[node])):
            cause.reached_caller = True  # its failure was passed up
            node.call.failed_below = cause.failed_below or cause.skill  # the skill where the failure began


def _cause(caller: Call, nested: list[tuple[Node, Call]]) -> Call | None:
    """Pick the cause among the nested failures that were not rescued.

    Pick the failure that the caller's error repeats, or else the first failure: a later failure is usually
    a clean-up, or another effect of the same fault.
    """
    caller_message = _message(caller)
    overlap: dict[str, int] = defaultdict(int)  # `_error_overlap`, by the first attempt's span id
    last_success_us: dict[str, int] = {}  # by skill
    for _, call in nested:
        if call.status == "failed":
            first_id = call.fallback_of or call.span_id
            overlap[first_id] = max(overlap[first_id], _error_overlap(call, caller, caller_message))
        elif call.status == "success":
            last_success_us[call.skill] = call.start_us

    def rank(entry: tuple[Node, Call]) -> tuple[int, bool, int]:
        node, call = entry
        # A caller that went on to another item with the same skill has dealt with the failure.
        dealt_with = last_success_us.get(call.skill, 0) > call.start_us
        return -overlap[call.span_id], dealt_with, node.span.end_us

    # A first attempt's outcome is "failed" if it had no fallback, and "lost" if its fallbacks failed too.
    unrescued = [entry for entry in nested if entry[1].outcome in ("failed", "lost")]
    return min(unrescued, key=rank)[1] if unrescued else None


def _error_overlap(failure: Call, caller: Call, caller_message: str) -> int:
    """Count what the caller's error repeats of a nested failure: its code, message and skill name."""
    code, message = failure.error_code, _message(failure)
    # Unrelated errors often share a type, such as RuntimeError.
    is_specific_code = bool(code) and not (message and failures.is_type_name(code))
    return (
        (is_specific_code and (code == caller.error_code or _mentions(caller_message, code)))
        + _mentions(caller_message, message)
        + _mentions(caller_message, failure.skill)
    )


def _mentions(text: str, part: str) -> bool:
    """Whether the text holds the part as a whole word or number: "order 140417" does not mention 404."""
    start = text.find(part) if part else -1
    while start >= 0:
        end = start + len(part)
        boundaries = (text[start - 1 : start] + part[0], part[-1] + text[end : end + 1])
        if not any(
            len(pair) == 2 and pair.isascii() and (pair.isdigit() or pair.isalpha()) for pair in boundaries
        ):
            return True
        start = text.find(part, start + 1)
    return False


def _message(call: Call) -> str:
    return readable(call.error_message[:MAX_COMPARED_LENGTH]).strip()
