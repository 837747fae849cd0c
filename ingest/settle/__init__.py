"""Settling: a pure function from all of a trace's spans to its calls, charges, findings and summary."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice

from ingest.settle import decisions, fallbacks, lineage, spending, summary
from ingest.settle.findings import checks
from ingest.settle.findings.facts import Facts
from ingest.settle.outline import Outline
from skillops.accounts.models import Project
from skillops.telemetry.failures import ErrorClassifier
from skillops.telemetry.pricing.price_book import PriceBook
from skillops.telemetry.rows import TraceRows
from skillops.telemetry.spans import Span

# Traces take each step together: the processor runs one short loop much faster than the whole path in turn.
AT_ONCE = 64


@dataclass(frozen=True)
class Rules:
    """Everything besides its spans that a trace's result depends on."""

    generation: int = 0
    prices: PriceBook = field(default_factory=PriceBook)
    classifier: ErrorClassifier = field(default_factory=ErrorClassifier)
    facts: Facts = field(default_factory=Facts)

    @classmethod
    def of(cls, project_id: int) -> "Rules":
        # The generation is read first: new rules under an old generation are settled again, not the reverse.
        project = Project.objects.get(pk=project_id)
        return cls(
            project.generation,
            PriceBook(project.prices.all()),
            ErrorClassifier(project.error_rules.all()),
            Facts.of(project),
        )


def settle(copies: Sequence[Span], rules: Rules, into: TraceRows) -> None:
    """Add the rows of one trace, given every stored copy of its spans in any order."""
    _settle_together([copies], rules, into)


def settle_all(traces: Iterable[Sequence[Span]], rules: Rules) -> TraceRows:
    """The same rows as `settle` gives for each trace, sooner."""
    settled, remaining = TraceRows(), iter(traces)
    while some := list(islice(remaining, AT_ONCE)):
        _settle_together(some, rules, settled)
    return settled


def _settle_together(traces: list[Sequence[Span]], rules: Rules, into: TraceRows) -> None:
    outlines = [Outline(copies, rules.classifier) for copies in traces]
    for outline in outlines:
        decisions.explain(outline)
    charges = [spending.attribute(outline, rules.prices) for outline in outlines]
    for outline in outlines:
        fallbacks.link(outline)
        lineage.link(outline)
        lineage.trace_failures(outline)
    flagged = [checks.find(outline, rules.facts) if outline.calls else [] for outline in outlines]
    for results in zip(outlines, charges, flagged, traces, strict=True):
        summary.emit(*results, rules.generation, into)
