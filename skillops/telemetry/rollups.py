"""Hourly rollups. One definition both rebuilds an hour and answers for the part-hours at a window's ends."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from skillops.telemetry import clickhouse, latency
from skillops.telemetry.scope import Scope
from skillops.telemetry.times import DAY, HOUR, MINUTE, now_us, runs

HOURS_PER_REBUILD = 200
# The stamp of an hour whose traces have expired. No rebuild can outrank it, however late it comes.
FROZEN_NS = 2**64 - 1


@dataclass(frozen=True)
class Rollup:
    table: str
    source: str
    dimensions: Mapping[str, str]
    measures: Mapping[str, str]
    # Source rows that make no cell. They still make their hour's row, which may have to become empty.
    skipped: str = "deleted"
    unnest: str = ""

    def rebuild(self, project_id: int, hours: Collection[int]) -> None:
        ordered = sorted(hours)
        for first in range(0, len(ordered), HOURS_PER_REBUILD):
            self._rebuild(project_id, ordered[first : first + HOURS_PER_REBUILD])

    def _rebuild(self, project_id: int, hours: Sequence[int]) -> None:
        columns = {**self.dimensions, **self.measures}
        ranges = " OR ".join(f"(start_us >= {a * HOUR} AND start_us < {b * HOUR})" for a, b in runs(hours))
        # The stamp is taken before the read, so of two racing rebuilds the winner has seen the most.
        clickhouse.select(
            project_id,
            f"""
            INSERT INTO {self.table}
                (project, hour, built_ns, {", ".join(f"cell.{name}" for name in columns)})
            SELECT %(project)s, hour, toUnixTimestamp64Nano(now64(9)),
                {", ".join(f"groupArrayIf(new_{name}, NOT skipped)" for name in columns)}
            FROM (
                SELECT intDiv(start_us, {HOUR}) AS hour, ({self.skipped}) AS skipped,
                    {", ".join(f"{sql} AS new_{name}" for name, sql in columns.items())}
                FROM {self.source} FINAL {self.unnest}
                WHERE project = %(project)s AND ({ranges})
                GROUP BY hour, skipped, {", ".join(f"new_{name}" for name in self.dimensions)}
            )
            GROUP BY hour
            """,
        )

    def freeze(self, project_id: int, before_hour: int) -> None:
        clickhouse.on_every_node(
            project_id,
            f"""
            INSERT INTO {self.table} SELECT * REPLACE ({FROZEN_NS} AS built_ns) FROM (
                SELECT * FROM {self.table} FINAL
                WHERE project = %(project)s AND hour < %(hour)s AND built_ns != {FROZEN_NS}
            )
            """,
            {"hour": before_hour},
        )

    def _frozen_before(self, project_id: int, ranges: Sequence[tuple[int, int]]) -> int:
        """The hour after the last frozen one that starts in these ranges, or 0."""
        youngest_us = now_us() - DAY  # the shortest retention, which spares most windows the question
        starts = [(-(-a // HOUR), -(-min(b, youngest_us) // HOUR)) for a, b in ranges]
        if not (starts := [(a, b) for a, b in starts if a < b]):
            return 0
        return clickhouse.select(
            project_id,
            f"SELECT max(hour + 1) FROM {self.table} WHERE project = %(project)s "
            f"AND hour >= %(first)s AND hour < %(last)s AND built_ns = {FROZEN_NS}",
            {"first": min(starts)[0], "last": max(starts)[1]},
        )[0][0]

    def cells(
        self, scope: Scope, names: Collection[str], *, by_minute: bool = False, cuts: Collection[int] = ()
    ) -> tuple[str, dict[str, Any]]:
        """A subquery, and its values, giving `at_us` and the named columns for exactly the scope.

        No cell reaches across one of the `cuts`, which are whole minutes. A frozen hour cannot be divided,
        and counts as if all of it had happened at its start.
        """
        filters = {name: value for name, value in scope.filters.items() if name in self.dimensions}
        dimensions = [name for name in self.dimensions if name in names or name in filters]
        wanted = dimensions + [name for name in self.measures if name in names]
        first, last = -(-scope.start_us // HOUR), scope.end_us // HOUR
        whole_hours = first < last and not by_minute
        ends = [(scope.start_us, first * HOUR), (last * HOUR, scope.end_us)]
        cut = sorted({at_us // HOUR for at_us in cuts if at_us % HOUR})
        ends += [(hour * HOUR, (hour + 1) * HOUR) for hour in cut if first <= hour < last]
        ranges = [(a, b) for a, b in (ends if whole_hours else [(scope.start_us, scope.end_us)]) if a < b]
        last = last if whole_hours else first
        if frozen := self._frozen_before(scope.project_id, ranges):
            last, cut = max(last, frozen), [hour for hour in cut if hour >= frozen]
            ranges = [(max(a, frozen * HOUR), b) for a, b in ranges if b > frozen * HOUR]
        step, sql_of = MINUTE if by_minute or cut else HOUR, {**self.dimensions, **self.measures}
        parts = []
        if first < last:
            parts.append(
                f"""
                SELECT toInt64(hour) * {HOUR} AS at_us, {", ".join(wanted)}
                FROM {self.table} FINAL ARRAY JOIN {", ".join(f"cell.{name} AS {name}" for name in wanted)}
                WHERE project = %(project)s AND hour >= {first} AND hour < {last}
                    {f"AND hour NOT IN {cut}" if cut else ""}
                    {"".join(f" AND {name} = %({name})s" for name in filters)}
                """
            )
        if ranges or not parts:
            within = " OR ".join(f"(start_us >= {a} AND start_us < {b})" for a, b in ranges) or "0"
            parts.append(
                f"""
                SELECT intDiv(start_us, {step}) * {step} AS at_us,
                    {", ".join(f"{sql_of[name]} AS {name}" for name in wanted)}
                FROM {self.source} FINAL {self.unnest}
                WHERE project = %(project)s AND ({within}) AND NOT ({self.skipped})
                    {"".join(f" AND {sql_of[name]} = %({name})s" for name in filters)}
                GROUP BY {", ".join(["at_us", *(sql_of[name] for name in dimensions)])}
                """
            )
        return f"({' UNION ALL '.join(parts)})", dict(filters)


FILTERS = {name: name for name in ("skill", "version", "environment", "channel")}
_TIMED = "duration_ms IS NOT NULL"
_MS = "assumeNotNull(duration_ms)"
_HISTOGRAM = f"sumMapIf([{latency.bin_sql(_MS)}], [toUInt32(1)], {_TIMED})"

SKILLS = Rollup(
    table="skill_hours",
    source="calls",
    dimensions=FILTERS,
    measures={
        "calls": "count()",
        "succeeded": "countIf(status = 'success')",
        "failed": "countIf(status = 'failed')",
        "failed_param": "countIf(error_class = 'param')",
        "failed_permission": "countIf(error_class = 'permission')",
        "failed_business": "countIf(error_class = 'business')",
        "failed_system": "countIf(error_class = 'system')",
        "passed_up": "countIf(failed_below != '')",
        "first_attempts": "countIf(fallback = '')",
        "direct": "countIf(outcome = 'direct')",
        "rescued_by_retry": "countIf(outcome = 'retry')",
        "rescued_by_alternate": "countIf(outcome = 'alternate')",
        "lost": "countIf(outcome = 'lost')",
        "unrescued": "countIf(outcome = 'failed')",
        "inferred_retries": "countIf(fallback = '' AND fallback_inferred)",
        "handoffs": "countIf(next_action = 'handoff')",
        "timed": "count(duration_ms)",
        "total_ms": "sum(ifNull(duration_ms, 0))",
        "min_ms": "min(ifNull(duration_ms, inf))",
        "max_ms": "max(ifNull(duration_ms, 0))",
        "model_ms": f"sumIf(model_ms, {_TIMED})",
        "external_ms": f"sumIf(ifNull(external_ms, 0), {_TIMED})",
        "nested_ms": f"sumIf(nested_ms, {_TIMED})",
        "own_ms": f"sumIf(greatest(0, {_MS} - model_ms - nested_ms - ifNull(external_ms, 0)), {_TIMED})",
        "input_tokens": "sum(input_tokens)",
        "output_tokens": "sum(output_tokens)",
        "cached_input_tokens": "sum(cached_input_tokens)",
        "cost": "sum(cost_usd)",
        "priced": "sum(priced)",
        "unpriced": "sum(unpriced)",
        "routing_cost": "sum(routing_cost_usd)",
        "routing_priced": "sum(routing_priced)",
        "routing_unpriced": "sum(routing_unpriced)",
        "with_result": "countIf(result_bytes > 0)",
        "result_bytes": "sum(result_bytes)",
        "max_result_bytes": "max(result_bytes)",
        "with_params": "countIf(has_params)",
        "with_context": "countIf(has_context)",
        "with_user": "countIf(user_id != '')",
        "latency_bins": f"{_HISTOGRAM}.1",
        "latency_counts": f"{_HISTOGRAM}.2",
    },
)


def _spending(among: str, cost: str, tokens_in: str, tokens_out: str) -> dict[str, str]:
    """Sums over model calls, each counted as its share of the `among` calls that it was spent on."""
    shares = {
        "cost": f"ifNull({cost}, 0)",
        "priced": f"{cost} IS NOT NULL",
        "unpriced": f"{cost} IS NULL",
        "unmetered": f"{cost} IS NULL AND {tokens_in} IS NULL AND {tokens_out} IS NULL",
        "input_tokens": f"ifNull({tokens_in}, 0)",
        "output_tokens": f"ifNull({tokens_out}, 0)",
    }
    return {name: f"sum(({sql}) / {among})" for name, sql in shares.items()}


_SPENT = "Array(Tuple(String, String, UInt32, Nullable(Float64), Nullable(UInt64), Nullable(UInt64)))"

SKILL_COSTS = Rollup(
    table="skill_cost_hours",
    source="calls",
    dimensions={**FILTERS, "model": "share.1", "purpose": "share.2"},
    measures=_spending("share.3", "share.4", "share.5", "share.6"),
    skipped="deleted OR spent = ''",
    unnest=f"LEFT ARRAY JOIN JSONExtract(spent, '{_SPENT}') AS share",
)

ANSWERING_COSTS = Rollup(
    table="answering_cost_hours",
    source="charges",
    dimensions={"skill": "''"} | {name: name for name in ("environment", "channel", "model", "purpose")},
    measures=_spending("1", "cost_usd", "input_tokens", "output_tokens"),
    skipped="deleted OR purpose != 'answering'",
)

ERRORS = Rollup(
    table="error_hours",
    source="calls",
    dimensions=FILTERS | {name: name for name in ("error_class", "error_group", "failed_below")},
    measures={"failed": "count()", "first_us": "min(start_us)", "last_us": "max(start_us)"},
    skipped="deleted OR status != 'failed'",
)

# The column of `calls` that names each kind's source. "failure" is never drawn: it runs from where a
# failure started to each caller that passed it up.
EDGE_SOURCES = {
    "calls": "called_by",
    "then": "came_after",
    "fallback": "stood_in_for",
    "failure": "failed_below",
}

EDGES = Rollup(
    table="edge_hours",
    source="calls",
    unnest=f"ARRAY JOIN {list(EDGE_SOURCES)} AS edge_kind, "
    f"[{', '.join(EDGE_SOURCES.values())}] AS edge_source",
    skipped="deleted OR edge_source = ''",
    dimensions=FILTERS | {"kind": "edge_kind", "source": "edge_source"},
    measures={
        "calls": "count()",
        "failed": "countIf(status = 'failed')",
        "reached": "countIf(reached_caller AND edge_kind = 'calls')",
    },
)

ALL = [SKILLS, ERRORS, SKILL_COSTS, ANSWERING_COSTS, EDGES]


def rebuild(project_id: int, hours: Collection[int]) -> None:
    for rollup in ALL:
        rollup.rebuild(project_id, hours)


def freeze(project_id: int, before_hour: int) -> None:
    """Fix the earlier hours as they are now, before the rows that they were built from are deleted."""
    for rollup in ALL:
        rollup.freeze(project_id, before_hour)
