"""Assembly: from a trace's spans to its calls, model calls, findings and summary.

Whatever else the result depends on is passed in: the project's rules, and its names for servers' tools.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import islice
from typing import TypeVar

from ingest.process import repeated_model_calls
from ingest.process.findings import checks
from ingest.process.findings.checks import CheckSettings
from ingest.process.servers import SkillNames
from ingest.process.trace import (
    coding_agents,
    corrections,
    costs,
    decisions,
    fallbacks,
    gateways,
    lineage,
    offers,
    pairs,
    transcript,
)
from ingest.process.trace.costs import has_usage
from ingest.process.trace.decisions import final_reply
from ingest.process.trace.tree import TraceTree
from skillops.accounts.models import Project
from skillops.core.escaped_json import readable
from skillops.core.times import DAY, HOUR
from skillops.telemetry.failures import ErrorClassifier
from skillops.telemetry.pricing.price_book import PriceBook
from skillops.telemetry.queries import metrics
from skillops.telemetry.rows import Call, DerivedRow, FindingRow, ModelCall, TraceRows, TraceSummary
from skillops.telemetry.scope import Scope
from skillops.telemetry.spans import STAND_IN_SOURCE, Span

MAX_SUMMARY_TEXT_LENGTH = 2000

AnyRow = TypeVar("AnyRow", bound=DerivedRow)
# Each step runs over this many traces before the next step starts. Short loops suit the CPU's caches, which
# saves about 5% of all the CPU time of ingest.
CHUNK_TRACES = 64


@dataclass(frozen=True)
class AssemblyRules:
    """Everything besides its spans that a trace's result depends on."""

    generation: int = 0
    prices: PriceBook = field(default_factory=PriceBook)
    classifier: ErrorClassifier = field(default_factory=ErrorClassifier)
    check_settings: CheckSettings = field(default_factory=CheckSettings)
    # By day, the skills whose calls have spans of their own. Few traces need this, so it is read on demand.
    traced_skills: Callable[[int], set[str]] = lambda day: set()

    @classmethod
    def load(cls, project_id: int) -> "AssemblyRules":
        # Read the generation first. If the rules change in between, they are paired with the old generation,
        # and the trace is assembled again. The other order would keep a result of the old rules.
        project = Project.objects.get(pk=project_id)
        return cls(
            project.generation,
            PriceBook(project.prices.all()),
            ErrorClassifier(project.error_rules.all()),
            CheckSettings.load(project),
            cache(partial(_traced_skills, project_id)),
        )


def _traced_skills(project_id: int, day: int) -> set[str]:
    """Return the skills that had a call with a duration, which a stand-in never has, in the last 30 days."""
    scope = Scope(project_id, (day - 30) * DAY, (day + 1) * DAY)
    groups = metrics.grouped(scope, ["skill"], counts=["timed"], percentiles=False)
    return {skill for (skill,), stats in groups.items() if stats.timed}


def _retract_findings(rows: TraceRows) -> None:
    """Add a tombstone for each call without findings, to replace a finding row that was stored earlier."""
    silenced = {(call.trace_id, call.span_id) for call in rows.calls if call.deleted and call.report}
    rows.findings = [row for row in rows.findings if (row.trace_id, row.span_id) not in silenced]
    with_findings = {(row.trace_id, row.span_id, row.start_us) for row in rows.findings}
    for call in rows.calls:
        if (key := (call.trace_id, call.span_id, call.start_us)) not in with_findings:
            rows.findings.append(FindingRow(*key, revision=call.revision, deleted=True))


def assemble_all(
    traces: Iterable[Sequence[Span]],
    rules: AssemblyRules,
    skill_names: SkillNames | None = None,
    *,
    again: bool = False,
    partners: Mapping[str, pairs.Partners] | None = None,
) -> TraceRows:
    """Return the traces' rows. Give each trace as every stored copy of its spans, in any order.

    With `again`, the traces may have been assembled before, and rows that no longer hold get tombstones.
    `partners` has, by trace id, the reports of its calls that other traces hold.
    """
    traces, partners = list(traces), partners or {}
    own_trees: dict[TraceTree, TraceTree] = {}  # for a tree with borrowed spans, the tree without them
    reconciled = coding_agents.reconcile_all(traces)
    # Found after reconciling, or each step could drop a different report of one model call.
    repeats = repeated_model_calls.find(reconciled)
    rows, remaining = TraceRows(), zip(traces, reconciled, strict=True)
    traced_here = {(s.name, s.start_us // DAY) for spans in traces for s in spans if s.kind == "skill"}

    def tree_of(copies: Sequence[Span], spans: Sequence[Span]) -> TraceTree:
        its_repeats = repeats.get(copies[0].trace_id, ())
        return TraceTree(corrections.corrected_tree(spans, its_repeats, is_traced), rules.classifier)

    def paired_tree(copies: Sequence[Span], spans: Sequence[Span]) -> TraceTree:
        own_tree = tree_of(copies, spans)
        its_partners = partners.get(copies[0].trace_id)
        if not (borrowed := its_partners and list(pairs.borrowed_spans(own_tree, its_partners))):
            return own_tree
        own_trees[tree := tree_of(copies, [*spans, *borrowed])] = own_tree
        return tree

    def is_traced(call: Span) -> bool:
        day = call.start_us // DAY
        return (call.name, day) in traced_here or call.name in rules.traced_skills(day)

    while chunk := list(islice(remaining, CHUNK_TRACES)):
        trees = [paired_tree(*pair) for pair in chunk]
        for tree in trees:
            decisions.link(tree)
            offers.fill_candidates(tree)
            if skill_names:
                skill_names.apply(tree)
        model_calls = [costs.assign(tree, rules.prices) for tree in trees]
        for tree in trees:
            fallbacks.link(tree)
            lineage.link(tree)
            lineage.find_failure_causes(tree)
        findings = [checks.find(tree, rules.check_settings) if tree.calls else [] for tree in trees]
        for (copies, spans), tree, its_model_calls, its_findings in zip(
            chunk, trees, model_calls, findings, strict=True
        ):
            repeat_count = len(repeats.get(copies[0].trace_id, ())) + coding_agents.joined_count(spans)
            revision, summary = _revision(copies, repeat_count, rules.generation), _summary(tree)
            summary.signal, summary.is_repeat = (
                coding_agents.signal_of(copies),
                coding_agents.is_repeat(spans),
            )
            first_call, its_partners = len(rows.calls), partners.get(summary.trace_id, {})
            _add_rows(tree, summary, its_model_calls, its_findings, copies, revision, rows)
            if its_partners or any(map(gateways.is_unlinked, copies)):
                own_tree = own_trees.pop(tree, tree)
                rows.calls += pairs.record(own_tree, tree, its_partners, summary, rows.calls[first_call:])
            if again:
                rows.calls += _retracted_stand_ins(tree, copies, revision)
    if again:
        _retract_findings(rows)
    return rows


def _retracted_stand_ins(tree: TraceTree, copies: Sequence[Span], revision: int) -> list[Call]:
    """Return a tombstone for each stand-in that the trace may have had, and no longer has."""
    # The corrected spans too, since a model call may have its messages from log records or from a repeat.
    spans = (*copies, *(node.span for node in tree.top_down))
    call_ids = {call.span_id for _, call in tree.calls}
    keys = {key for span in spans for key in transcript.stand_in_keys(span) if key[0] not in call_ids}
    return [Call(copies[0].trace_id, *key, revision, deleted=True) for key in sorted(keys)]


def _revision(copies: Sequence[Span], repeat_count: int, generation: int) -> int:
    """Return a number that grows with what is known of a trace. If two workers race, the higher one wins."""
    # Count only the copies that ClickHouse keeps: one a span and hour.
    span_count = len({(span.span_id, span.start_us // HOUR) for span in copies})
    return generation << 32 | span_count + repeat_count


def _add_rows(
    tree: TraceTree,
    summary: TraceSummary,
    model_calls: list[ModelCall],
    findings: list[FindingRow],
    copies: Sequence[Span],
    revision: int,
    rows: TraceRows,
) -> None:
    """Add a trace's rows, with the `revision` that makes them replace the rows of any earlier assembly."""
    calls = [call for _, call in tree.calls]
    for row in (*calls, *model_calls, *findings, summary):
        row.revision = revision
    rows.calls += calls
    rows.model_calls += model_calls
    rows.findings += findings
    rows.summaries.append(summary)

    # Mark as deleted every other row that an earlier assembly may have made. Then no old row has to be read.
    hours, model_call_ids = {summary.start_us // HOUR}, {row.span_id for row in model_calls}
    for span in copies:
        node = tree.nodes.get(span.span_id)  # None for an unanswered call that has been answered since
        superseded = node is None or span.start_us != node.span.start_us
        if span.kind == "skill" and (superseded or not (node and node.call)):
            rows.calls.append(_deleted_row(Call, span, revision))
        if (superseded or span.span_id not in model_call_ids) and (span.kind == "llm" or has_usage(span)):
            rows.model_calls.append(tombstone := _deleted_row(ModelCall, span, revision))
            repeated_model_calls.set_keys(tombstone, span)  # so that its trace is still found with the other
        if (hour := span.start_us // HOUR) not in hours:
            hours.add(hour)
            rows.summaries.append(_deleted_row(TraceSummary, span, revision))


def _deleted_row(row_type: type[AnyRow], span: Span, revision: int) -> AnyRow:
    return row_type(span.trace_id, span.span_id, span.start_us, revision, deleted=True)


def _summary(tree: TraceTree) -> TraceSummary:
    first_span = tree.in_start_order[0].span
    summary = TraceSummary(first_span.trace_id, first_span.span_id, first_span.start_us)
    summary.user_id, summary.session_id, summary.channel, summary.environment, summary.agent = tree.caller
    summary.span_count, summary.calls = len(tree.nodes), len(tree.calls)
    request, end_us = "", 0
    for node in tree.in_start_order:
        span = node.span
        request = request or span.context
        if span.duration_ms is not None and (span_end_us := span.end_us) > end_us:
            end_us = span_end_us
        if node.call and node.call.status == "failed":
            summary.failed += 1
        if span.source == STAND_IN_SOURCE:
            summary.span_count -= 1
    summary.request = readable(request)[:MAX_SUMMARY_TEXT_LENGTH]
    summary.reply = readable(final_reply(tree))[:MAX_SUMMARY_TEXT_LENGTH]
    summary.duration_ms = (end_us - first_span.start_us) / 1000 if end_us else None
    return summary
