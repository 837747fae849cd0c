"""Listing the calls of a selection.

Keys are found first and without FINAL, which lets ClickHouse read few columns, in order, and stop early. Some
belong to replaced rows, so the rows are then read by key with FINAL, and must match again.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from skillops.telemetry import clickhouse, cursors
from skillops.telemetry.clickhouse import Table
from skillops.telemetry.selection import Selection
from skillops.telemetry.settled import Call
from skillops.telemetry.store import columns

# A non-negative float's bits sort as it does, and an integer comes back from a cursor exactly.
RANKS = {
    "newest": "toInt64(0)",
    "slowest": "reinterpretAsInt64(ifNull(duration_ms, -1))",
    "costliest": "reinterpretAsInt64(cost_usd + routing_cost_usd)",
}
KEYS_AT_ONCE = 2000
BYTES_AT_ONCE = 16 * 2**20
_BYTES = "result_bytes + length(params) + length(raw_params) + length(context) + length(attributes)"
COLUMNS, BANDS_PER_DOUBLING = 90, 2
SHORTEST_MS = 0.1  # where a logarithmic axis puts anything shorter

Key = tuple[int, int, str, str]  # rank, start, trace, span
_KEY = tuple[cursors.Int64, cursors.Int64, str, str]


class Dot(NamedTuple):
    """A call, standing for `calls` that started at about its time and took about as long."""

    calls: int
    failed: bool
    start_us: int
    duration_ms: float | None
    skill: str
    trace_id: str
    span_id: str


def page(selection: Selection, *, order: str, limit: int, cursor: str = "") -> tuple[list[Call], str | None]:
    """Up to `limit` calls, and the cursor of the next page if there is one."""
    after = cursors.read(order, cursor, _KEY)
    found: list[tuple[Key, Call]] = []
    wanted = limit + 1
    while len(found) <= limit:
        keys = [key for key, _ in _candidates(selection, order, after, wanted)]
        found += _current(selection, order, keys)
        if len(keys) < wanted:
            break
        after, wanted = keys[-1], min(2 * wanted, KEYS_AT_ONCE)
    following = cursors.write(order, found[limit - 1][0]) if len(found) > limit else None
    return [call for _, call in found[:limit]], following


def batches(selection: Selection) -> Iterator[list[Call]]:
    """Every call, newest first, a bounded number of rows and bytes at a time."""
    after = None
    while True:
        candidates = _candidates(selection, "newest", after, KEYS_AT_ONCE, weight=_BYTES)
        groups: list[list[Key]] = []
        room = 0
        for key, size in candidates:
            if size > room or not groups:
                groups.append([])
                room = BYTES_AT_ONCE
            groups[-1].append(key)
            room -= size
        for keys in groups:
            yield [call for _, call in _current(selection, "newest", keys)]
        if len(candidates) < KEYS_AT_ONCE:
            return
        after = candidates[-1][0]


def _candidates(
    selection: Selection, order: str, after: Key | None, limit: int, weight: str = "0"
) -> list[tuple[Key, int]]:
    where, values = selection.where()
    if after:
        where += f" AND ({RANKS[order]}, start_us, trace_id, span_id) < %(after)s"
        where += " AND start_us <= %(start)s" if order == "newest" else ""  # which the index understands
        values |= {"after": after, "start": after[1]}
    rows = clickhouse.select(
        selection.scope.project_id,
        f"""
        SELECT {RANKS[order]} AS rank, start_us, trace_id, span_id, {weight} FROM calls WHERE {where}
        ORDER BY {"project" if order == "newest" else "rank"} DESC, start_us DESC, trace_id DESC, span_id DESC
        LIMIT {limit}
        """,
        values,
    )
    return [(row[:4], row[4]) for row in rows]


def _current(selection: Selection, order: str, keys: Sequence[Key]) -> list[tuple[Key, Call]]:
    """The calls that still match and still rank as their keys say, in the keys' order."""
    if not keys:
        return []
    where, values = selection.where()
    structure = [("start_us", "Int64"), ("trace_id", "String"), ("span_id", "String")]
    rows = clickhouse.select(
        selection.scope.project_id,
        f"""
        SELECT {RANKS[order]}, {columns(Call)} FROM calls FINAL
        PREWHERE project = %(project)s AND (start_us, trace_id, span_id) IN wanted WHERE {where}
        """,
        values,
        tables=[Table("wanted", structure, [key[1:] for key in keys])],
    )
    ranked = ((row[0], Call(*row[1:])) for row in rows)
    calls = {(rank, call.start_us, call.trace_id, call.span_id): call for rank, call in ranked}
    return [(key, calls[key]) for key in dict.fromkeys(keys) if key in calls]


def scatter(selection: Selection) -> list[Dot]:
    """One call from each cell of a grid of time and duration, so that no outlier is sampled away.

    Every matching call is counted in exactly one dot, those without a duration too.
    """
    where, values = selection.where()
    scope = selection.scope
    step_us = (scope.end_us - scope.start_us) // COLUMNS + 1
    rows = clickhouse.select(
        scope.project_id,
        f"""
        SELECT count(), status = 'failed' AS failed, any((start_us, duration_ms, skill, trace_id, span_id))
        FROM calls FINAL WHERE {where}
        GROUP BY failed, intDiv(start_us - {scope.start_us}, {step_us}),
            ifNull(toInt32(floor(log2(duration_ms + {SHORTEST_MS}) * {BANDS_PER_DOUBLING})), -1000)
        """,
        values,
    )
    return sorted((Dot(count, bool(failed), *call) for count, failed, call in rows), key=lambda d: d.start_us)
