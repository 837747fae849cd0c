"""One trace, with everything settled from it."""

from dataclasses import dataclass
from typing import Any, TypeVar

from django.utils.translation import gettext as _

from skillops.errors import Missing
from skillops.telemetry import clickhouse, ids, store
from skillops.telemetry.settled import Call, Charge, Row, Turn
from skillops.telemetry.times import HOUR
from skillops.telemetry.tree import Tree

R = TypeVar("R", bound=Row)


@dataclass
class Trace:
    trace_id: str
    tree: Tree
    calls: list[Call]
    charges: list[Charge]
    turn: Turn | None  # None until the trace's first span is settled

    def first(self, field: str) -> str:
        """The trace's session, user, channel or environment: the first that any span names."""
        return next((value for span in self.tree.top_down if (value := getattr(span, field))), "")

    @property
    def missing_parents(self) -> list[str]:
        """Spans that are named as parents but never arrived."""
        return sorted({span.parent_span_id for span in self.tree.top_down if self.tree.lacks_parent(span)})

    @property
    def usage(self) -> dict[str, Any]:
        costs = [charge.cost_usd for charge in self.charges if charge.cost_usd is not None]
        return {
            "llm_calls": len(self.charges),
            "input_tokens": sum(charge.input_tokens or 0 for charge in self.charges),
            "output_tokens": sum(charge.output_tokens or 0 for charge in self.charges),
            "cached_input_tokens": sum(charge.cached_input_tokens or 0 for charge in self.charges),
            "cost_usd": sum(costs) if costs or not self.charges else None,
            "unpriced_calls": len(self.charges) - len(costs),
            "models": sorted({charge.model for charge in self.charges if charge.model}),
        }


def hours_of(project_id: int, trace_id: str) -> list[int]:
    rows = clickhouse.select(
        project_id,
        "SELECT DISTINCT hour FROM trace_hours "
        "WHERE project = %(project)s AND trace_key = cityHash64(%(id)s)",
        {"id": ids.canonical(trace_id)},
    )
    return [hour for (hour,) in rows]


def load(project_id: int, trace_id: str) -> Trace:
    trace_id = ids.canonical(trace_id)
    tree = Tree(store.read_spans(project_id, [(trace_id, hour) for hour in hours_of(project_id, trace_id)]))
    if not tree.by_id:
        raise Missing(_("This project has no trace %s.") % trace_id[: ids.MAX_LENGTH])
    calls, charges = _settled(project_id, tree, Call), _settled(project_id, tree, Charge)
    return Trace(trace_id, tree, calls, charges, _turn(project_id, tree))


def _turn(project_id: int, tree: Tree) -> Turn | None:
    first = tree.in_start_order[0]
    rows = clickhouse.select(
        project_id,
        f"""
        SELECT {store.columns(Turn)} FROM turns FINAL
        WHERE project = %(project)s AND hour = %(hour)s AND trace_id = %(id)s AND NOT deleted
        """,
        {"hour": first.start_us // HOUR, "id": first.trace_id},
    )
    return Turn(*rows[0]) if rows else None


def _settled(project_id: int, tree: Tree, row_type: type[R]) -> list[R]:
    """The trace's live rows, in start order."""
    spans = tree.in_start_order
    rows = clickhouse.select(
        project_id,
        f"""
        SELECT {store.columns(row_type)} FROM {store.TABLES[row_type]} FINAL
        PREWHERE project = %(project)s AND start_us BETWEEN %(first)s AND %(last)s AND trace_id = %(id)s
        WHERE NOT deleted
        """,
        {"first": spans[0].start_us, "last": spans[-1].start_us, "id": spans[0].trace_id},
    )
    by_span = {row.span_id: row for row in (row_type(*values) for values in rows)}
    return [by_span[span.span_id] for span in spans if span.span_id in by_span]


def latest_hour(project_id: int) -> int | None:
    """The last hour in which the project has a span."""
    rows = clickhouse.select(
        project_id, "SELECT hour FROM spans WHERE project = %(project)s ORDER BY hour DESC LIMIT 1"
    )
    return rows[0][0] if rows else None
