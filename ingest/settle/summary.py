"""A settled trace as rows that replace every earlier result for it."""

from collections.abc import Sequence

from ingest.settle.decisions import said
from ingest.settle.outline import Outline
from ingest.settle.spending import metered
from skillops.telemetry.settled import Call, Charge, Flagged, Row, Settled, Turn
from skillops.telemetry.spans import Span
from skillops.telemetry.times import HOUR

SNIPPET_LENGTH = 2000


def emit(
    outline: Outline,
    charges: list[Charge],
    flagged: list[Flagged],
    copies: Sequence[Span],
    generation: int,
    into: Settled,
) -> None:
    calls, turns = [call for _, call in outline.calls], [_turn(outline)]
    # An earlier result may have had a row for any copy. Deleting them all needs no look at that result.
    live_calls = {(call.span_id, call.start_us) for call in calls}
    live_charges = {(charge.span_id, charge.start_us) for charge in charges}
    hours = {turns[0].start_us // HOUR}
    for span in copies:
        key = (span.span_id, span.start_us)
        if span.kind == "skill" and key not in live_calls:
            calls.append(Call(span.trace_id, *key, deleted=True))
        if (span.kind == "llm" or metered(span)) and key not in live_charges:
            charges.append(Charge(span.trace_id, *key, deleted=True))
        if span.start_us // HOUR not in hours:
            hours.add(span.start_us // HOUR)
            turns.append(Turn(span.trace_id, *key, deleted=True))

    # Of two workers racing on a trace, the one that saw more of it wins.
    seen = len(copies)
    if seen > len(outline.nodes):
        seen = len({(span.span_id, span.start_us // HOUR) for span in copies})
    rows: list[Row] = [*calls, *charges, *turns, *flagged]
    for row in rows:
        row.revision = generation << 32 | seen
    into.calls += calls
    into.charges += charges
    into.turns += turns
    into.flagged += flagged


def retract_findings(settled: Settled) -> None:
    """Replace what an earlier result found in calls that have nothing now. A new trace needs none of this."""
    live = {(row.trace_id, row.span_id, row.start_us) for row in settled.flagged}
    for call in settled.calls:
        if (key := (call.trace_id, call.span_id, call.start_us)) not in live:
            settled.flagged.append(Flagged(*key, revision=call.revision, deleted=True))


def reply_of(outline: Outline) -> str:
    """What the user was told: by the agent, or else by the last span that spoke."""
    last = ""
    for node in outline.in_start_order:
        span = node.span
        if node.inside is None and span.next_action not in ("call_skill", "retry") and (text := said(span)):
            if span.kind == "agent":
                return text
            last = text
    return last


def _turn(outline: Outline) -> Turn:
    first = outline.in_start_order[0].span
    turn = Turn(first.trace_id, first.span_id, first.start_us, 0, False, *outline.identity)
    turn.span_count, turn.calls = len(outline.nodes), len(outline.calls)
    end_us = 0
    for node in outline.in_start_order:
        span = node.span
        turn.request = turn.request or span.context
        if span.duration_ms is not None:
            end_us = max(end_us, span.end_us)
        if node.call and node.call.status == "failed":
            turn.failed += 1
    turn.request, turn.reply = turn.request[:SNIPPET_LENGTH], reply_of(outline)[:SNIPPET_LENGTH]
    turn.duration_ms = (end_us - first.start_us) / 1000 if end_us else None
    return turn
