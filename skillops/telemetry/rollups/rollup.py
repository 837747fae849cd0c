"""Builds and reads one rollup.

A rollup table has one row for each hour, which holds that hour's cells. A cell is one combination of the
dimensions, with its measures. The same SQL builds the cells, and computes the partial hours of a period.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from skillops.core.times import DAY, HOUR, MINUTE, consecutive_ranges, now_us
from skillops.storage.clickhouse import client
from skillops.storage.clickhouse.client import in_ranges
from skillops.telemetry.rollups import busy_hours
from skillops.telemetry.scope import Scope

# The `built_ns` of a frozen hour, whose traces have expired. No rebuild can exceed or replace it.
FROZEN_NS = 2**64 - 1

Ranges = list[tuple[int, int]]  # half-open


@dataclass(frozen=True)
class Rollup:
    table: str
    source: str  # the table that is rolled up
    dimensions: Mapping[str, str]  # SQL by name, as are the measures
    measures: Mapping[str, str]
    # SQL that combines a measure's minutes into the hour, for the measures that are not simply summed.
    merge_sql: Mapping[str, str] = field(default_factory=dict)
    # A condition for source rows that are not counted. Their hour is still written, as it may now be empty.
    skip_if: str = "deleted"
    array_join: str = ""  # an ARRAY JOIN, if one source row counts in several cells

    @property
    def minute_table(self) -> str:
        return self.table.replace("_hours", "_minutes")

    @property
    def columns(self) -> dict[str, str]:
        return {**self.dimensions, **self.measures}

    def rebuild_hours(self, project_id: int, hours: Sequence[int]) -> None:
        self._write(project_id, self.table, {"hour": "bucket"}, self._cells_from_source(hours, HOUR))

    def rebuild_minutes(self, project_id: int, minutes: Sequence[int]) -> None:
        """Rebuild these minutes from the source, and then their hours from all their minutes."""
        keys = {"hour": "intDiv(bucket, 60)", "minute": "bucket"}
        cells = _with_empty_buckets(minutes, self._cells_from_source(minutes, MINUTE))
        self._write(project_id, self.minute_table, keys, cells)
        hours = sorted({minute // 60 for minute in minutes})
        measures = {name: self.merge_sql.get(name, f"sum({name})") for name in self.measures}
        cells = f"""
            SELECT toInt64(hour) AS bucket, true AS kept,
                {_as_new_columns({name: name for name in self.dimensions} | measures)}
            FROM {self.minute_table} FINAL {_array_join(self.columns)}
            WHERE project = %(project)s AND hour IN {hours}
            GROUP BY bucket, {", ".join(self.dimensions)}
        """
        self._write(project_id, self.table, {"hour": "bucket"}, _with_empty_buckets(hours, cells))

    def _cells_from_source(self, buckets: Sequence[int], length_us: int) -> str:
        """SQL for the cells of these buckets, which are the numbers of hours or minutes since 1970."""
        return f"""
            SELECT intDiv(start_us, {length_us}) AS bucket, NOT ({self.skip_if}) AS kept,
                {_as_new_columns(self.columns)}
            FROM {self.source} FINAL {self.array_join}
            WHERE project = %(project)s AND ({in_ranges("start_us", consecutive_ranges(buckets), length_us)})
            GROUP BY bucket, kept, {", ".join(f"new_{name}" for name in self.dimensions)}
        """

    def _write(self, project_id: int, table: str, keys: Mapping[str, str], cells: str) -> None:
        # Read the clock before the rows, so that of two racing rebuilds the later one has seen more rows.
        # That takes a separate query: within a query, ClickHouse picks the parts before it reads the clock.
        [(built_ns,)] = client.execute_admin("SELECT toUnixTimestamp64Nano(now64(9))")
        sql = f"""
            INSERT INTO {table}
                (project, {", ".join(keys)}, built_ns, {", ".join(f"cell.{name}" for name in self.columns)})
            SELECT %(project)s, {", ".join(keys.values())}, {built_ns:d},
                {", ".join(f"groupArrayIf(new_{name}, kept)" for name in self.columns)}
            FROM ({cells}) GROUP BY bucket
        """
        client.select(project_id, sql)

    def freeze(self, project_id: int, before_hour: int) -> None:
        sql = f"""
            INSERT INTO {self.table} SELECT * REPLACE ({FROZEN_NS} AS built_ns) FROM (
                SELECT * FROM {self.table} FINAL
                WHERE project = %(project)s AND hour < %(hour)s AND built_ns != {FROZEN_NS}
            )
        """
        client.on_every_node(project_id, sql, {"hour": before_hour})

    def _frozen_before(self, project_id: int, ranges: Ranges) -> int:
        """The hour after the last frozen one that starts in these ranges, or 0."""
        freezable_before_us = now_us() - DAY  # retention is at least a day, so recent periods need no query
        starts = [(_ceil_div(a, HOUR), _ceil_div(min(b, freezable_before_us), HOUR)) for a, b in ranges]
        if not (starts := [(a, b) for a, b in starts if a < b]):
            return 0
        sql = f"""
            SELECT max(hour + 1) FROM {self.table}
            WHERE project = %(project)s AND hour >= %(first)s AND hour < %(last)s AND built_ns = {FROZEN_NS}
        """
        return client.select_value(project_id, sql, {"first": min(starts)[0], "last": max(starts)[1]})

    def select(self, scope: Scope, names: Collection[str], sql: str, **values: Any) -> list[tuple[Any, ...]]:
        """Run a query that reads `FROM cells`, which has `at_us` and the named columns for the scope."""
        cells = f"FROM {self.cells(scope, names)}"
        return client.select(scope.project_id, sql.replace("FROM cells", cells), scope.filters | values)

    def cells(
        self, scope: Scope, names: Collection[str], *, by_minute: bool = False, cuts: Collection[int] = ()
    ) -> str:
        """Return a subquery with `at_us` and the named columns for exactly the scope. Bind its `filters`.

        It reads whole hours from the hour table, whole minutes of busy hours from the minute table, and the
        rest from the source. No cell spans one of the `cuts`, which are times on whole minutes. A frozen hour
        cannot be divided, and counts as if all of it had happened at its start. The scope may filter only by
        columns that the source has.
        """
        needed_names, conditions = {*names, *scope.filters}, scope.filter_sql
        if scope.hide_built_in:
            needed_names.add("server")
        if scope.environment_sql:
            needed_names.add("environment")
            conditions += f" AND {scope.environment_sql}"
        dimensions = [name for name in self.dimensions if name in needed_names]
        columns = dimensions + [name for name in self.measures if name in names]
        first_hour, end_hour, cut_hours, ranges = self._divide(scope, by_minute, cuts)
        minutes, ranges = _split_off_minutes(ranges, busy_hours.with_minutes(scope.project_id))
        step, sql_of = MINUTE if by_minute or cut_hours else HOUR, self.columns
        parts = []
        if first_hour < end_hour:
            parts.append(f"""
                SELECT toInt64(hour) * {HOUR} AS at_us, {", ".join(columns)}
                FROM {self.table} FINAL {_array_join(columns)}
                WHERE project = %(project)s AND hour >= {first_hour} AND hour < {end_hour}
                    {f"AND hour NOT IN {cut_hours}" if cut_hours else ""} {conditions}
            """)
        if minutes:
            hours = [(a // 60, _ceil_div(b, 60)) for a, b in minutes]
            parts.append(f"""
                SELECT intDiv(toInt64(minute) * {MINUTE}, {step}) * {step} AS at_us, {", ".join(columns)}
                FROM {self.minute_table} FINAL {_array_join(columns)}
                WHERE project = %(project)s AND ({in_ranges("hour", hours)})
                    AND ({in_ranges("minute", minutes)}) {conditions}
            """)
        if ranges or not parts:
            parts.append(f"""
                SELECT intDiv(start_us, {step}) * {step} AS at_us,
                    {", ".join(f"{sql_of[name]} AS {name}" for name in columns)}
                FROM {self.source} FINAL {self.array_join}
                WHERE project = %(project)s AND ({in_ranges("start_us", ranges)}) AND NOT ({self.skip_if})
                    {conditions}
                GROUP BY {", ".join(["at_us", *(sql_of[name] for name in dimensions)])}
            """)
        return f"({' UNION ALL '.join(parts)})"

    def _divide(
        self, scope: Scope, by_minute: bool, cuts: Collection[int]
    ) -> tuple[int, int, list[int], Ranges]:
        """Return (first, last, cut hours, ranges), which together cover the scope.

        The hours [first, last) are read whole, except the cut ones. The ranges of microseconds are the rest.
        """
        first, last = _ceil_div(scope.start_us, HOUR), scope.end_us // HOUR
        cut_hours = sorted({at_us // HOUR for at_us in cuts if at_us % HOUR})
        if first < last and not by_minute:
            ranges = [(scope.start_us, first * HOUR), (last * HOUR, scope.end_us)]
            ranges += [(hour * HOUR, (hour + 1) * HOUR) for hour in cut_hours if first <= hour < last]
        else:
            ranges, last = [(scope.start_us, scope.end_us)], first
        ranges = [(a, b) for a, b in ranges if a < b]
        if frozen_end := self._frozen_before(scope.project_id, ranges):
            last, cut_hours = max(last, frozen_end), [hour for hour in cut_hours if hour >= frozen_end]
            ranges = [(max(a, frozen_end * HOUR), b) for a, b in ranges if b > frozen_end * HOUR]
        return first, last, cut_hours, ranges


def _split_off_minutes(ranges: Ranges, busy: Collection[int]) -> tuple[Ranges, Ranges]:
    """Split ranges of microseconds into ranges of whole minutes in the `busy` hours, and the remainder."""
    minutes, rest = [], []
    for start, end in ranges:
        for a, b in consecutive_ranges(sorted(hour for hour in busy if start // HOUR <= hour <= end // HOUR)):
            first, last = max(a * 60, _ceil_div(start, MINUTE)), min(b * 60, end // MINUTE)
            if first < last:
                minutes.append((first, last))
                rest.append((start, first * MINUTE))
                start = last * MINUTE
        rest.append((start, end))
    return minutes, [(a, b) for a, b in rest if a < b]


def _ceil_div(number: int, divisor: int) -> int:
    return (number + divisor - 1) // divisor


def _as_new_columns(columns: Mapping[str, str]) -> str:
    return ", ".join(f"{sql} AS new_{name}" for name, sql in columns.items())


def _array_join(names: Collection[str]) -> str:
    return f"ARRAY JOIN {', '.join(f'cell.{name} AS {name}' for name in names)}"


def _with_empty_buckets(buckets: Sequence[int], cells: str) -> str:
    """Add the buckets that have no cells, so that a bucket whose rows were erased is overwritten too."""
    all_buckets = f"SELECT toInt64(arrayJoin({list(buckets)})) AS bucket"
    return f"SELECT * FROM ({cells}) AS cells RIGHT JOIN ({all_buckets}) AS all_buckets USING bucket"
