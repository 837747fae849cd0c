"""A rollup. One definition rebuilds an hour or a minute, and answers for the odd ends of a window."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from skillops.core.times import DAY, HOUR, MINUTE, consecutive_ranges, now_us
from skillops.storage.clickhouse import client
from skillops.storage.clickhouse.client import in_ranges
from skillops.telemetry.environments import PRODUCTION_SQL
from skillops.telemetry.rollups import busy_hours
from skillops.telemetry.scope import Scope

# The stamp of an hour whose traces have expired. No rebuild can outrank it, however late it comes.
FROZEN_NS = 2**64 - 1

Ranges = list[tuple[int, int]]


@dataclass(frozen=True)
class Rollup:
    table: str
    source: str
    dimensions: Mapping[str, str]
    measures: Mapping[str, str]
    # How the minutes' values of a measure make the hour's, where that is not their sum.
    merged: Mapping[str, str] = field(default_factory=dict)
    # Source rows that make no cell. They still make their hour's row, which may have to become empty.
    skipped: str = "deleted"
    unnest: str = ""

    @property
    def minutes(self) -> str:
        return self.table.replace("_hours", "_minutes")

    @property
    def columns(self) -> dict[str, str]:
        return {**self.dimensions, **self.measures}

    def rebuild_hours(self, project_id: int, hours: Sequence[int]) -> None:
        self._write(project_id, self.table, {"hour": "bucket"}, self._counted(hours, HOUR))

    def rebuild_minutes(self, project_id: int, minutes: Sequence[int]) -> None:
        """These minutes from the source, and then their hours from all their minutes."""
        keys = {"hour": "intDiv(bucket, 60)", "minute": "bucket"}
        self._write(project_id, self.minutes, keys, _for_each(minutes, self._counted(minutes, MINUTE)))
        hours = sorted({minute // 60 for minute in minutes})
        merged = {name: self.merged.get(name, f"sum({name})") for name in self.measures}
        cells = f"""
            SELECT toInt64(hour) AS bucket, true AS kept,
                {_renamed({name: name for name in self.dimensions} | merged)}
            FROM {self.minutes} FINAL {_unpacked(self.columns)}
            WHERE project = %(project)s AND hour IN {hours}
            GROUP BY bucket, {", ".join(self.dimensions)}
        """
        self._write(project_id, self.table, {"hour": "bucket"}, _for_each(hours, cells))

    def _counted(self, buckets: Sequence[int], length_us: int) -> str:
        return f"""
            SELECT intDiv(start_us, {length_us}) AS bucket, NOT ({self.skipped}) AS kept,
                {_renamed(self.columns)}
            FROM {self.source} FINAL {self.unnest}
            WHERE project = %(project)s AND ({in_ranges("start_us", consecutive_ranges(buckets), length_us)})
            GROUP BY bucket, kept, {", ".join(f"new_{name}" for name in self.dimensions)}
        """

    def _write(self, project_id: int, table: str, keys: Mapping[str, str], cells: str) -> None:
        # The stamp is taken before the read, so of two racing rebuilds the winner has seen the most.
        # It needs a query of its own: within one, ClickHouse picks the parts before it reads the clock.
        [(stamp,)] = client.execute_admin("SELECT toUnixTimestamp64Nano(now64(9))")
        client.select(
            project_id,
            f"""
            INSERT INTO {table}
                (project, {", ".join(keys)}, built_ns, {", ".join(f"cell.{name}" for name in self.columns)})
            SELECT %(project)s, {", ".join(keys.values())}, {stamp:d},
                {", ".join(f"groupArrayIf(new_{name}, kept)" for name in self.columns)}
            FROM ({cells}) GROUP BY bucket
            """,
        )

    def freeze(self, project_id: int, before_hour: int) -> None:
        client.on_every_node(
            project_id,
            f"""
            INSERT INTO {self.table} SELECT * REPLACE ({FROZEN_NS} AS built_ns) FROM (
                SELECT * FROM {self.table} FINAL
                WHERE project = %(project)s AND hour < %(hour)s AND built_ns != {FROZEN_NS}
            )
            """,
            {"hour": before_hour},
        )

    def _frozen_before(self, project_id: int, ranges: Ranges) -> int:
        """The hour after the last frozen one that starts in these ranges, or 0."""
        youngest_us = now_us() - DAY  # the shortest retention, which spares most windows the question
        starts = [(-(-a // HOUR), -(-min(b, youngest_us) // HOUR)) for a, b in ranges]
        if not (starts := [(a, b) for a, b in starts if a < b]):
            return 0
        return client.select(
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
        production = f" AND {PRODUCTION_SQL}" if scope.production_only else ""
        needed = {*names, *filters, *(["environment"] if production else [])}
        dimensions = [name for name in self.dimensions if name in needed]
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
        minutes, ranges = _whole_minutes(ranges, busy_hours.with_minutes(scope.project_id))
        step, sql_of = MINUTE if by_minute or cut else HOUR, self.columns
        chosen = "".join(f" AND {name} = %({name})s" for name in filters) + production
        parts = []
        if first < last:
            parts.append(
                f"""
                SELECT toInt64(hour) * {HOUR} AS at_us, {", ".join(wanted)}
                FROM {self.table} FINAL {_unpacked(wanted)}
                WHERE project = %(project)s AND hour >= {first} AND hour < {last}
                    {f"AND hour NOT IN {cut}" if cut else ""} {chosen}
                """
            )
        if minutes:
            hours = [(a // 60, -(-b // 60)) for a, b in minutes]
            parts.append(
                f"""
                SELECT intDiv(toInt64(minute) * {MINUTE}, {step}) * {step} AS at_us, {", ".join(wanted)}
                FROM {self.minutes} FINAL {_unpacked(wanted)}
                WHERE project = %(project)s AND ({in_ranges("hour", hours)}) AND ({in_ranges("minute", minutes)})
                    {chosen}
                """
            )
        if ranges or not parts:
            parts.append(
                f"""
                SELECT intDiv(start_us, {step}) * {step} AS at_us,
                    {", ".join(f"{sql_of[name]} AS {name}" for name in wanted)}
                FROM {self.source} FINAL {self.unnest}
                WHERE project = %(project)s AND ({in_ranges("start_us", ranges)}) AND NOT ({self.skipped})
                    {"".join(f" AND {sql_of[name]} = %({name})s" for name in filters)} {production}
                GROUP BY {", ".join(["at_us", *(sql_of[name] for name in dimensions)])}
                """
            )
        return f"({' UNION ALL '.join(parts)})", dict(filters)


def _whole_minutes(ranges: Ranges, busy_hours: Collection[int]) -> tuple[Ranges, Ranges]:
    """Ranges of microseconds as the whole minutes that they hold of busy hours, and what is left of them."""
    minutes, rest = [], []
    for start, end in ranges:
        for a, b in consecutive_ranges(
            sorted(hour for hour in busy_hours if start // HOUR <= hour <= end // HOUR)
        ):
            first, last = max(a * 60, -(-start // MINUTE)), min(b * 60, end // MINUTE)
            if first < last:
                minutes.append((first, last))
                rest.append((start, first * MINUTE))
                start = last * MINUTE
        rest.append((start, end))
    return minutes, [(a, b) for a, b in rest if a < b]


def _renamed(columns: Mapping[str, str]) -> str:
    return ", ".join(f"{sql} AS new_{name}" for name, sql in columns.items())


def _unpacked(names: Collection[str]) -> str:
    return f"ARRAY JOIN {', '.join(f'cell.{name} AS {name}' for name in names)}"


def _for_each(buckets: Sequence[int], cells: str) -> str:
    """So that a bucket whose rows were all erased gets an empty row in place of its last."""
    wanted = f"SELECT toInt64(arrayJoin({list(buckets)})) AS bucket"
    return f"SELECT * FROM ({cells}) AS cells RIGHT JOIN ({wanted}) AS wanted USING bucket"
