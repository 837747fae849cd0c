"""Settling: a pure function from all of a trace's spans to its calls, charges, findings and summary."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import TypeVar

from ingest.process.findings import checks
from ingest.process.findings.checks import CheckSettings
from ingest.process.trace import costs, decisions, fallbacks, lineage
from ingest.process.trace.costs import has_usage
from ingest.process.trace.decisions import final_reply
from ingest.process.trace.tree import TraceTree
from skillops.accounts.models import Project
from skillops.core.escaped_json import readable
from skillops.core.times import HOUR
from skillops.telemetry.failures import ErrorClassifier
from skillops.telemetry.pricing.price_book import PriceBook
from skillops.telemetry.rows import Call, DerivedRow, FindingRow, ModelCall, TraceRows, TraceSummary
from skillops.telemetry.spans import Span

SNIPPET_LENGTH = 2000

AnyRow = TypeVar("AnyRow", bound=DerivedRow)


def emit(
    outline: TraceTree,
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
    into.model_calls += charges
    for row in flagged:
        row.revision = revision
    into.findings += flagged
    turn = _turn(outline)
    turn.revision = revision
    into.summaries.append(turn)

    # An earlier result may have had a row for any copy. Deleting them all needs no look at that result.
    hours = {turn.start_us // HOUR}
    for span in copies:
        node = outline.nodes.get(span.span_id)  # None for an unanswered call that has been answered since
        moved = node is None or span.start_us != node.span.start_us
        if span.kind == "skill" and (moved or not (node and node.call)):
            into.calls.append(_deleted(Call, span, revision))
        if (moved or span.span_id not in charged) and (span.kind == "llm" or has_usage(span)):
            into.model_calls.append(_deleted(ModelCall, span, revision))
        if (hour := span.start_us // HOUR) not in hours:
            hours.add(hour)
            into.summaries.append(_deleted(TraceSummary, span, revision))


def _deleted(row_type: type[AnyRow], span: Span, revision: int) -> AnyRow:
    return row_type(span.trace_id, span.span_id, span.start_us, revision, deleted=True)


def retract_findings(settled: TraceRows) -> None:
    """Replace what an earlier result found in calls that have nothing now. A new trace needs none of this."""
    live = {(row.trace_id, row.span_id, row.start_us) for row in settled.findings}
    for call in settled.calls:
        if (key := (call.trace_id, call.span_id, call.start_us)) not in live:
            settled.findings.append(FindingRow(*key, revision=call.revision, deleted=True))


def _turn(outline: TraceTree) -> TraceSummary:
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
    turn.reply = readable(final_reply(outline))[:SNIPPET_LENGTH]
    turn.duration_ms = (end_us - first.start_us) / 1000 if end_us else None
    return turn


# Traces take each step together: the processor runs one short loop much faster than the whole path in turn.
CHUNK_TRACES = 64


@dataclass(frozen=True)
class AssemblyRules:
    """Everything besides its spans that a trace's result depends on."""

    generation: int = 0
    prices: PriceBook = field(default_factory=PriceBook)
    classifier: ErrorClassifier = field(default_factory=ErrorClassifier)
    facts: CheckSettings = field(default_factory=CheckSettings)

    @classmethod
    def of(cls, project_id: int) -> "AssemblyRules":
        # The generation is read first: new rules under an old generation are settled again, not the reverse.
        project = Project.objects.get(pk=project_id)
        return cls(
            project.generation,
            PriceBook(project.prices.all()),
            ErrorClassifier(project.error_rules.all()),
            CheckSettings.of(project),
        )


def assemble(copies: Sequence[Span], rules: AssemblyRules, into: TraceRows) -> None:
    """Add the rows of one trace, given every stored copy of its spans in any order."""
    _settle_together([copies], rules, into)


def assemble_all(traces: Iterable[Sequence[Span]], rules: AssemblyRules) -> TraceRows:
    """The same rows as `settle` gives for each trace, sooner."""
    settled, remaining = TraceRows(), iter(traces)
    while some := list(islice(remaining, CHUNK_TRACES)):
        _settle_together(some, rules, settled)
    return settled


def _settle_together(traces: list[Sequence[Span]], rules: AssemblyRules, into: TraceRows) -> None:
    outlines = [TraceTree(copies, rules.classifier) for copies in traces]
    for outline in outlines:
        decisions.link(outline)
    charges = [costs.attribute(outline, rules.prices) for outline in outlines]
    for outline in outlines:
        fallbacks.link(outline)
        lineage.link(outline)
        lineage.find_failure_causes(outline)
    flagged = [checks.find(outline, rules.facts) if outline.calls else [] for outline in outlines]
    for results in zip(outlines, charges, flagged, traces, strict=True):
        emit(*results, rules.generation, into)
