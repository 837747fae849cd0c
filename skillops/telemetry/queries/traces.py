"""One trace, with everything settled from it."""

from dataclasses import dataclass, field
from typing import Any, TypeVar

from django.utils.translation import gettext as _

from skillops.core import ids
from skillops.core.errors import NotFound
from skillops.core.times import HOUR, MINUTE, consecutive_ranges
from skillops.storage.clickhouse import client, parallel
from skillops.storage.clickhouse.client import in_ranges
from skillops.telemetry import stored_spans
from skillops.telemetry.rollups import busy_hours
from skillops.telemetry.rows import (
    TABLE_NAMES,
    Call,
    DerivedRow,
    FindingRow,
    ModelCall,
    TraceSummary,
    column_list,
)
from skillops.telemetry.spans import SpanTree

R = TypeVar("R", bound=DerivedRow)


@dataclass
class Trace:
    trace_id: str
    tree: SpanTree
    calls: list[Call]
    model_calls: list[ModelCall]
    summary: TraceSummary | None  # None until the trace's first span is settled
    finding_rows: list[FindingRow] = field(default_factory=list)

    def first_value(self, name: str) -> str:
        """The trace's session, user, channel or environment: the first that any span names."""
        return next((value for span in self.tree.top_down if (value := getattr(span, name))), "")

    @property
    def missing_parents(self) -> list[str]:
        """Spans that are named as parents but never arrived."""
        return sorted({span.parent_span_id for span in self.tree.top_down if self.tree.lacks_parent(span)})

    @property
    def usage(self) -> dict[str, Any]:
        costs = [charge.cost_usd for charge in self.model_calls if charge.cost_usd is not None]
        return {
            "llm_calls": len(self.model_calls),
            "input_tokens": sum(charge.input_tokens or 0 for charge in self.model_calls),
            "output_tokens": sum(charge.output_tokens or 0 for charge in self.model_calls),
            "cached_input_tokens": sum(charge.cached_input_tokens or 0 for charge in self.model_calls),
            "cost_usd": sum(costs) if costs or not self.model_calls else None,
            "unpriced_calls": len(self.model_calls) - len(costs),
            "models": sorted({charge.model for charge in self.model_calls if charge.model}),
        }


def stored_hours(project_id: int, trace_id: str) -> list[int]:
    rows = client.select(
        project_id,
        "SELECT DISTINCT hour FROM trace_hours "
        "WHERE project = %(project)s AND trace_key = cityHash64(%(id)s)",
        {"id": ids.canonical(trace_id)},
    )
    return [hour for (hour,) in rows]


def load(project_id: int, trace_id: str) -> Trace:
    trace_id = ids.canonical(trace_id)
    if hours := stored_hours(project_id, trace_id):
        spans = parallel.start(stored_spans.read_spans, project_id, [(trace_id, hour) for hour in hours])
        turns = parallel.start(_settled, project_id, trace_id, f"hour IN {hours}", TraceSummary)
        # A busy hour takes longer to search than its spans take to say which minutes matter.
        if busy_hours.with_minutes(project_id).isdisjoint(hours):
            during = in_ranges("start_us", consecutive_ranges(sorted(hours)), HOUR)
        else:
            minutes = sorted({span.start_us // MINUTE for span in spans.result()})
            during = in_ranges("start_us", consecutive_ranges(minutes), MINUTE)
        calls = parallel.start(_settled, project_id, trace_id, during, Call)
        charges = parallel.start(_settled, project_id, trace_id, during, ModelCall)
        flagged = parallel.start(_settled, project_id, trace_id, during, FindingRow)
        tree = SpanTree(spans.result())
        if tree.by_id:
            turn = next(iter(turns.result()), None)
            return Trace(
                trace_id,
                tree,
                _ordered(calls.result(), tree),
                _ordered(charges.result(), tree),
                turn,
                _ordered(flagged.result(), tree),
            )
    raise NotFound(_("This project has no trace %s.") % trace_id[: ids.MAX_LENGTH])


def load_summary(project_id: int, trace_id: str) -> TraceSummary | None:
    if not (hours := stored_hours(project_id, trace_id)):
        return None
    return next(iter(_settled(project_id, ids.canonical(trace_id), f"hour IN {hours}", TraceSummary)), None)


def _settled(project_id: int, trace_id: str, during: str, row_type: type[R]) -> list[R]:
    """The trace's live rows."""
    rows = client.select(
        project_id,
        f"""
        SELECT {column_list(row_type)} FROM {TABLE_NAMES[row_type]} FINAL
        PREWHERE project = %(project)s AND ({during}) AND trace_id = %(id)s
        WHERE NOT deleted
        """,
        {"id": trace_id},
        query_settings=client.FEW_ROWS | {"max_threads": 1},  # several of these run side by side
    )
    return [row_type(*values) for values in rows]


def _ordered(rows: list[R], tree: SpanTree) -> list[R]:
    by_span = {row.span_id: row for row in rows}
    return [by_span[span.span_id] for span in tree.in_start_order if span.span_id in by_span]


def latest_hour(project_id: int) -> int | None:
    """The last hour in which the project has a span."""
    rows = client.select(
        project_id, "SELECT hour FROM spans WHERE project = %(project)s ORDER BY hour DESC LIMIT 1"
    )
    return rows[0][0] if rows else None
