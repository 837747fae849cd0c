"""Loads one trace: its spans, and the rows derived from them."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec
from django.utils.translation import gettext as _

from skillops.core import ids
from skillops.core.errors import NotFound
from skillops.core.times import HOUR, MINUTE, consecutive_ranges
from skillops.storage.clickhouse import client, parallel
from skillops.storage.clickhouse.client import ExternalTable, in_ranges
from skillops.telemetry import rows, stored_spans
from skillops.telemetry.rollups import busy_hours
from skillops.telemetry.rows import Call, DerivedRow, FindingRow, ModelCall, TraceSummary, column_list
from skillops.telemetry.spans import STAND_IN_SOURCE, Span, SpanTree

R = TypeVar("R", bound=DerivedRow)
_STAND_IN_FIELDS = (
    *("trace_id", "span_id", "start_us", "parent_span_id", "params", "result"),
    *("status", "error_class", "error_code", "error_message"),
)


@dataclass
class Trace:
    trace_id: str
    tree: SpanTree
    calls: list[Call]
    model_calls: list[ModelCall]
    summary: TraceSummary | None  # None until the trace has been assembled
    finding_rows: list[FindingRow] = field(default_factory=list)  # `findings.queries` makes findings of them

    def first_value(self, name: str) -> str:
        """Return the first non-empty value of a caller's field, such as `session_id`, from the root down."""
        # The summary may have it from a gateway's span in another trace.
        return next(
            (value for row in (*self.tree.top_down, self.summary) if (value := getattr(row, name, ""))), ""
        )

    @property
    def paired(self) -> dict[str, list[str]]:
        """By span id, the trace id and span id under which an agent or a gateway recorded the same call."""
        return msgspec.json.decode(self.summary.paired) if self.summary and self.summary.paired else {}

    @property
    def missing_parents(self) -> list[str]:
        """Spans that are named as parents but never arrived."""
        return sorted({span.parent_span_id for span in self.tree.top_down if self.tree.lacks_parent(span)})

    @property
    def usage(self) -> dict[str, Any]:
        costs = [call.cost_usd for call in self.model_calls if call.cost_usd is not None]
        return {
            "llm_calls": len(self.model_calls),
            "input_tokens": sum(call.input_tokens or 0 for call in self.model_calls),
            "output_tokens": sum(call.output_tokens or 0 for call in self.model_calls),
            "cached_input_tokens": sum(call.cached_input_tokens or 0 for call in self.model_calls),
            "cost_usd": sum(costs) if costs or not self.model_calls else None,
            "unpriced_calls": len(self.model_calls) - len(costs),
            "uncertain_calls": sum(bool(call.uncertain) for call in self.model_calls),
            "models": sorted({call.model for call in self.model_calls if call.model}),
        }


def stored_hours(project_id: int, trace_id: str) -> list[int]:
    sql = """
        SELECT DISTINCT hour FROM trace_hours WHERE project = %(project)s AND trace_key = cityHash64(%(id)s)
    """
    return [hour for (hour,) in client.select(project_id, sql, {"id": ids.canonical(trace_id)})]


def load(project_id: int, trace_id: str) -> Trace:
    trace_id = ids.canonical(trace_id)
    if hours := stored_hours(project_id, trace_id):
        spans = parallel.start(stored_spans.read_spans, project_id, [(trace_id, hour) for hour in hours])
        summaries = parallel.start(_read_rows, project_id, trace_id, f"hour IN {hours}", TraceSummary)
        # In a busy hour, wait for the spans and search only their minutes: the whole hour would be slow.
        if busy_hours.with_minutes(project_id).isdisjoint(hours):
            time_condition = in_ranges("start_us", consecutive_ranges(sorted(hours)), HOUR)
        else:
            minutes = sorted({span.start_us // MINUTE for span in spans.result()})
            time_condition = in_ranges("start_us", consecutive_ranges(minutes), MINUTE)
        calls = parallel.start(_read_rows, project_id, trace_id, time_condition, Call)
        model_calls = parallel.start(_read_rows, project_id, trace_id, time_condition, ModelCall)
        findings = parallel.start(_read_rows, project_id, trace_id, time_condition, FindingRow)
        tree = SpanTree(spans.result())
        if tree.by_id:
            summary = next(iter(summaries.result()), None)
            if stand_ins := [_stand_in(call) for call in calls.result() if _has_no_span(call, tree)]:
                tree = SpanTree([*tree.by_id.values(), *stand_ins])
            return Trace(
                trace_id,
                tree,
                _in_start_order(calls.result(), tree),
                _in_start_order(model_calls.result(), tree),
                summary,
                _in_start_order(findings.result(), tree),
            )
    raise NotFound(_("This project has no trace %s.") % trace_id[: ids.MAX_LENGTH])


def _has_no_span(call: Call, tree: SpanTree) -> bool:
    """Whether only a model call's messages show the call. Its id then starts with that model call's."""
    return call.span_id not in tree.by_id and call.span_id.rpartition(":")[0] in tree.by_id


def _stand_in(call: Call) -> Span:
    fields = {name: getattr(call, name) for name in _STAND_IN_FIELDS}
    return Span(name=call.skill, source=STAND_IN_SOURCE, **fields)


def load_summary(project_id: int, trace_id: str) -> TraceSummary | None:
    if not (hours := stored_hours(project_id, trace_id)):
        return None
    return next(iter(_read_rows(project_id, ids.canonical(trace_id), f"hour IN {hours}", TraceSummary)), None)


def _read_rows(project_id: int, trace_id: str, time_condition: str, row_type: type[R]) -> list[R]:
    query_settings = client.FEW_ROWS | {"max_threads": 1}  # several of these run side by side
    sql = f"""
        SELECT {column_list(row_type)} FROM {rows.TABLE_NAMES[row_type]} FINAL
        PREWHERE project = %(project)s AND ({time_condition}) AND trace_id = %(id)s
        WHERE NOT deleted
    """
    records = client.select(project_id, sql, {"id": trace_id}, query_settings=query_settings)
    return [row_type(*values) for values in records]


def _in_start_order(derived_rows: list[R], tree: SpanTree) -> list[R]:
    by_span = {row.span_id: row for row in derived_rows}
    return [by_span[span.span_id] for span in tree.in_start_order if span.span_id in by_span]


def sharing_model_calls(
    project_id: int, keys: Collection[int], start_us: int, end_us: int, max_traces: int
) -> set[str]:
    """Return the traces that have one of these `ModelCall` keys in common with a few other traces."""
    # Deleted rows count too: a repeat has only such a row, and its trace must still be found.
    sql = """
        SELECT arrayJoin(groupUniqArray(trace_id))
        FROM charges ARRAY JOIN [response_key, usage_key] AS key
        WHERE project = %(project)s AND start_us >= %(start)s AND start_us <= %(end)s AND key IN wanted
        GROUP BY key
        HAVING uniqExact(trace_id) BETWEEN 2 AND %(max_traces)s
            AND (max(key = response_key) OR uniqExact(reporter_key) > 1)
    """
    values = {"start": start_us, "end": end_us, "max_traces": max_traces}
    wanted = ExternalTable("wanted", [("key", "UInt64")], [(key,) for key in keys])
    return {trace_id for (trace_id,) in client.select(project_id, sql, values, tables=[wanted])}


def latest_hour(project_id: int) -> int | None:
    """The last hour in which the project has a span."""
    sql = "SELECT hour FROM spans WHERE project = %(project)s ORDER BY hour DESC LIMIT 1"
    return next((hour for (hour,) in client.select(project_id, sql)), None)
