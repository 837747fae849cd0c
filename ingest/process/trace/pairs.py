"""Making one call of an agent's span and a gateway's in another trace. `unlinked_calls` finds the pairs.

The agent's trace is assembled with a copy of the gateway's span, as if the client had sent a `traceparent`.
The gateway's trace loses that call, and keeps whatever the upstream called in turn.
"""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from ingest.process.trace import gateways
from ingest.process.trace.tree import Node, TraceTree
from skillops.telemetry.queries.call_reports import Report
from skillops.telemetry.rows import Call, TraceSummary
from skillops.telemetry.spans import Span

_BORROWED = ":gateway"  # ends the id of a borrowed span
_INSIDE_FIELDS = (
    *("model", "model_ms", "nested_ms", "input_tokens", "output_tokens", "cached_input_tokens"),
    *("cost_usd", "priced", "unpriced", "spent"),
)


class Partner(NamedTuple):
    report: Report
    digest: int
    span: Span | None  # if it is a gateway's: a copy for the agent's trace


Partners = dict[str, Partner]  # of one trace, by span id


def borrowed_spans(tree: TraceTree, partners: Partners) -> Iterator[Span]:
    """Yield the gateway's spans, each below the innermost span of the agent's call."""
    innermost: dict[str, Span] = {}
    for node in tree.top_down:
        if node.span.kind == "skill" and (owner := node if node.call else node.enclosing_call):
            innermost[owner.span.span_id] = node.span
    for span_id, partner in partners.items():
        if partner.span and (parent := innermost.get(span_id)) and gateways.is_call_of(parent, partner.span):
            place = {"span_id": span_id + _BORROWED, "parent_span_id": parent.span_id}
            # The gateway's clock may differ, and must not move the trace's start or end.
            yield replace(partner.span, **place, start_us=parent.start_us + 1, duration_ms=None)


def record(
    own_tree: TraceTree, tree: TraceTree, partners: Partners, summary: TraceSummary, calls: list[Call]
) -> Iterator[Call]:
    """Put the reports and the pairs in a trace's rows, and yield the rows that its refusals need.

    `own_tree` has no borrowed spans, so that a pair never becomes evidence for itself or for another.
    """
    rows, paired = {(row.span_id, row.start_us): row for row in calls}, {}
    for node in own_tree.top_down:
        if not (report := _report(node)):
            continue
        if (row := rows.get((node.span.span_id, report.start_us))) is None:
            yield (row := Call(*report.key, report.start_us, summary.revision, deleted=True))
        if partner := partners.get(row.span_id):
            report.partner, report.partner_digest = partner.report.key, partner.digest
            paired[row.span_id] = partner.report.key
            if report.is_gateways:
                _give_up(row, summary, partner.report)
            else:
                _add_inside(row, partner.report)
        report.store_in(row)
    summary.span_count -= sum(span_id + _BORROWED in tree.nodes for span_id in partners)
    summary.paired = msgspec.json.encode(paired).decode() if paired else ""


def _report(node: Node) -> Report | None:
    span, call = node.span, node.call
    user_id, _, _, environment, _ = node.caller
    report = Report(
        (span.trace_id, span.span_id), span.name, span.start_us, span.end_us, user_id, environment
    )
    report.params = (call or span).params
    if not gateways.is_unlinked(span):
        return report if call and not call.report and span.duration_ms is not None else None
    if gateways.asks_for_input(span):  # its retry is the call
        return None
    report.tool, report.is_gateways, report.stored_ns = gateways.tool_name(span), True, span.stored_ns
    if call:
        report.is_cancelled = call.status == "cancelled" or call.error_code == "TIMEOUT"
        report.inside = {name: value for name in _INSIDE_FIELDS if (value := getattr(call, name))}
    return report


def _give_up(row: Call, summary: TraceSummary, agents: Report) -> None:
    if not row.deleted:
        row.deleted = True
        summary.calls -= 1
        summary.failed -= row.status == "failed"
    summary.is_repeat = not summary.calls
    summary.user_id = summary.user_id or agents.user_id  # so that erasing the user finds this trace too


def _add_inside(row: Call, gateways_report: Report) -> None:
    for name, value in gateways_report.inside.items():
        own = getattr(row, name)
        if name == "spent" and own:
            row.spent = f"{own[:-1]},{value[1:]}"  # two JSON lists
        elif not (name == "model" and own):
            setattr(row, name, own + value)
