"""Who called each call, what came before it, and where a failure started."""

from ingest.settle.outline import Node, Outline
from skillops.telemetry.settled import Call


def link(outline: Outline) -> None:
    latest: dict[Node | None, Call] = {}
    busy_until: dict[Node, int] = {}
    for node, call in outline.calls:
        if previous := latest.get(node.inside):
            call.came_after = previous.skill
        latest[node.inside] = call
        if (outer := node.inside) and outer.call:
            call.called_by = outer.call.skill
            # Calls that run side by side take their caller's time once.
            start_us, end_us = max(call.start_us, busy_until.get(outer, 0)), node.span.end_us
            if end_us > start_us:
                outer.call.nested_ms += (end_us - start_us) / 1000
                busy_until[outer] = end_us


def trace_failures(outline: Outline) -> None:
    """A failed call passed up the failure of its last nested call that nothing rescued."""
    for node in outline.top_down[::-1]:
        if node.inside is None:
            continue
        call, caller = node.call, node.inside.call
        if call and caller and caller.status == "failed" and call.outcome in ("failed", "lost"):
            call.reached_caller = True
            caller.failed_below = caller.failed_below or call.failed_below or call.skill
