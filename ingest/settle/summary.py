"""A settled trace as rows that replace every earlier result for it."""

from collections.abc import Sequence
from typing import TypeVar

from ingest.settle.decisions import said
from ingest.settle.outline import Outline
from ingest.settle.spending import metered
from skillops.core.escaped_json import readable
from skillops.core.times import HOUR
from skillops.telemetry.rows import Call, DerivedRow, FindingRow, ModelCall, TraceRows, TraceSummary
from skillops.telemetry.spans import Span

SNIPPET_LENGTH = 2000

AnyRow = TypeVar("AnyRow", bound=DerivedRow)


def emit(
    outline: Outline,
    charges: list[ModelCall],
    flagged: list[FindingRow],
    copies: Sequence[Span],
    generation: int,
    into: TraceRows,
) -> None:
    # Of two workers racing on a trace, the one that saw more of it wins.
    seen = len(copies)
    if seen > len(outline.nodes):
        seen = len({(span.span_id, span.start_us // HOUR) for span in copies})
    revision = generation << 32 | seen

    for _, call in outline.calls:
        call.revision = revision
        into.calls.append(call)
    charged = set()
    for charge in charges:
        charge.revision = revision
        charged.add(charge.span_id)
    into.charges += charges
    for row in flagged:
        row.revision = revision
    into.flagged += flagged
    turn = _turn(outline)
    turn.revision = revision
    into.turns.append(turn)

    # An earlier result may have had a row for any copy. Deleting them all needs no look at that result.
    hours = {turn.start_us // HOUR}
    for span in copies:
        node = outline.nodes.get(span.span_id)  # None for an unanswered call that has been answered since
        moved = node is None or span.start_us != node.span.start_us
        if span.kind == "skill" and (moved or not (node and node.call)):
            into.calls.append(_deleted(Call, span, revision))
        if (moved or span.span_id not in charged) and (span.kind == "llm" or metered(span)):
            into.charges.append(_deleted(ModelCall, span, revision))
        if (hour := span.start_us // HOUR) not in hours:
            hours.add(hour)
            into.turns.append(_deleted(TraceSummary, span, revision))


def _deleted(row_type: type[AnyRow], span: Span, revision: int) -> AnyRow:
    return row_type(span.trace_id, span.span_id, span.start_us, revision, deleted=True)


def retract_findings(settled: TraceRows) -> None:
    """Replace what an earlier result found in calls that have nothing now. A new trace needs none of this."""
    live = {(row.trace_id, row.span_id, row.start_us) for row in settled.flagged}
    for call in settled.calls:
        if (key := (call.trace_id, call.span_id, call.start_us)) not in live:
            settled.flagged.append(FindingRow(*key, revision=call.revision, deleted=True))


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


def _turn(outline: Outline) -> TraceSummary:
    first = outline.in_start_order[0].span
    turn = TraceSummary(first.trace_id, first.span_id, first.start_us)
    turn.user_id, turn.session_id, turn.channel, turn.environment = outline.identity
    turn.span_count, turn.calls = len(outline.nodes), len(outline.calls)
    request, end_us = "", 0
    for node in outline.in_start_order:
        span = node.span
        request = request or span.context
        if span.duration_ms is not None and (its_end_us := span.end_us) > end_us:
            end_us = its_end_us
        if node.call and node.call.status == "failed":
            turn.failed += 1
    turn.request = readable(request)[:SNIPPET_LENGTH]
    turn.reply = readable(reply_of(outline))[:SNIPPET_LENGTH]
    turn.duration_ms = (end_us - first.start_us) / 1000 if end_us else None
    return turn
