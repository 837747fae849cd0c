"""Settling: a pure function from all of a trace's spans to its calls, charges, findings and summary."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ingest.settle import decisions, fallbacks, lineage, spending, summary
from ingest.settle.findings import checks
from ingest.settle.findings.facts import Facts
from ingest.settle.outline import Outline
from skillops.accounts.models import Project
from skillops.telemetry.failures import Classifier
from skillops.telemetry.prices import PriceBook
from skillops.telemetry.settled import Settled
from skillops.telemetry.spans import Span


@dataclass(frozen=True)
class Rules:
    """Everything besides its spans that a trace's result depends on."""

    generation: int = 0
    prices: PriceBook = field(default_factory=PriceBook)
    classifier: Classifier = field(default_factory=Classifier)
    facts: Facts = field(default_factory=Facts)

    @classmethod
    def of(cls, project_id: int) -> "Rules":
        # The generation is read first: new rules under an old generation are settled again, not the reverse.
        project = Project.objects.get(pk=project_id)
        return cls(
            project.generation,
            PriceBook(project.prices.all()),
            Classifier(project.error_rules.all()),
            Facts.of(project),
        )


def settle(copies: Sequence[Span], rules: Rules, into: Settled) -> None:
    """Add the rows of one trace, given every stored copy of its spans in any order."""
    outline = Outline(copies, rules.classifier)
    decisions.explain(outline)
    charges = spending.attribute(outline, rules.prices)
    lineage.link(outline)
    fallbacks.link(outline)
    lineage.trace_failures(outline)
    flagged = checks.find(outline, rules.facts) if outline.calls else []
    summary.emit(outline, charges, flagged, copies, rules.generation, into)
