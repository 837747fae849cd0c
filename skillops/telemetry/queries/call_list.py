"""Listing the calls of a selection.

Keys are found first and without FINAL, which lets ClickHouse read few columns, in order, and stop early. Some
belong to replaced rows, so the rows are then read by key with FINAL, and must match again.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from skillops.core import cursors
from skillops.masking import search_terms
from skillops.masking.masker import Masker
from skillops.storage.clickhouse import client
from skillops.storage.clickhouse.client import ExternalTable
from skillops.telemetry.queries import metrics
from skillops.telemetry.queries.search import Bindings, Search
from skillops.telemetry.rows import Call, column_list
from skillops.telemetry.scope import Scope

BOUNDS = {
    "min_ms": "duration_ms >=",
    "max_ms": "duration_ms <=",
    "min_confidence": "confidence >=",
    "max_confidence": "confidence <=",
}
# In the order in which a match is best shown.
SEARCHED_COLUMNS = (
    *("context", "error_message", "error_code", "error_group"),
    *("params", "raw_params", "result", "next_text", "attributes"),
)
SPENT_ON = {"inside": "priced + unpriced > 0", "routing": "routing_priced + routing_unpriced > 0"}
FLAGS = {"passed_up": "failed_below != ''", "reached_caller": "reached_caller"}


@dataclass(frozen=True)
class CallFilter:
    scope: Scope
    search: Search | None = None
    one_of: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by column; "" is a missing value
    bounds: Mapping[str, float] = field(default_factory=dict)
    flags: Mapping[str, bool] = field(default_factory=dict)
    attributes: Sequence[tuple[str, str]] = ()
    masker: Masker | None = None  # makes the attributes match what they were masked as
    spent_on: str = ""  # a key of SPENT_ON

    def where(self) -> tuple[str, dict[str, Any]]:
        bindings = Bindings()
        bind = bindings.add
        tests = [
            "project = %(project)s AND NOT deleted",
            f"start_us >= {bind(self.scope.start_us)} AND start_us < {bind(self.scope.end_us)}",
            *(f"{column} = {bind(value)}" for column, value in self.scope.filters.items()),
            *(f"{column} IN {bind(list(options))}" for column, options in self.one_of.items()),
            *(f"{BOUNDS[name]} {bind(limit)}" for name, limit in self.bounds.items()),
            *(f"({FLAGS[name]}) = {bind(wanted)}" for name, wanted in self.flags.items()),
        ]
        for key, value in self.attributes:
            stored = search_terms.for_whole_value(self.masker, value) if self.masker else [value]
            members = _members(key, value)
            members += [f"{opening}{_string(key)}:{_string(mask)}" for mask in stored[1:] for opening in "{,"]
            tests.append(" OR ".join(f"position(attributes, {bind(one)}) > 0" for one in members))
        if self.spent_on:
            tests.append(SPENT_ON[self.spent_on])
        if self.search:
            tests.append(self.search.condition(SEARCHED_COLUMNS, bindings))
        return " AND ".join(f"({test})" for test in tests), bindings.values


def _members(key: str, value: str) -> list[str]:
    """Stored JSON has one spelling, so a member is found as text. ClickHouse's parser would refuse a whole
    object for one integer past 64 bits."""
    endings = [_string(value)] + ([] if '"' in value else [f"{value},", f"{value}}}"])
    return [f"{opening}{_string(key)}:{ending}" for opening in "{," for ending in endings]


def _string(text: str) -> str:
    return msgspec.json.encode(text).decode()


# A non-negative float's bits sort as it does, and an integer comes back from a cursor exactly.
SORT_RANKS = {
    "newest": "toInt64(0)",
    "slowest": "reinterpretAsInt64(ifNull(duration_ms, -1))",
    "costliest": "reinterpretAsInt64(cost_usd + routing_cost_usd)",
}
MAX_KEYS_PER_READ = 2000
MAX_BYTES_PER_READ = 16 * 2**20
_BYTES = "result_bytes + length(params) + length(raw_params) + length(context) + length(attributes)"
COLUMNS, BANDS_PER_DOUBLING = 90, 2
SHORTEST_MS = 0.1  # where a logarithmic axis puts anything shorter

Key = tuple[int, int, str, str]  # rank, start, trace, span
_KEY = tuple[cursors.Int64, cursors.Int64, str, str]


class ScatterPoint(NamedTuple):
    """A call, standing for `calls` that started at about its time and took about as long."""

    calls: int
    failed: bool
    start_us: int
    duration_ms: float | None
    skill: str
    trace_id: str
    span_id: str


def page(selection: CallFilter, *, order: str, limit: int, cursor: str = "") -> tuple[list[Call], str | None]:
    """Up to `limit` calls, and the cursor of the next page if there is one."""
    after = cursors.decode(order, cursor, _KEY)
    found: list[tuple[Key, Call]] = []
    wanted = limit + 1
    while len(found) <= limit:
        keys = [key for key, _ in _candidates(selection, order, after, wanted)]
        found += _current(selection, order, keys)
        if len(keys) < wanted:
            break
        after, wanted = keys[-1], min(2 * wanted, MAX_KEYS_PER_READ)
    following = cursors.encode(order, found[limit - 1][0]) if len(found) > limit else None
    return [call for _, call in found[:limit]], following


def batches(selection: CallFilter) -> Iterator[list[Call]]:
    """Every call, newest first, a bounded number of rows and bytes at a time."""
    after = None
    while True:
        candidates = _candidates(selection, "newest", after, MAX_KEYS_PER_READ, weight=_BYTES)
        groups: list[list[Key]] = []
        room = 0
        for key, size in candidates:
            if size > room or not groups:
                groups.append([])
                room = MAX_BYTES_PER_READ
            groups[-1].append(key)
            room -= size
        for keys in groups:
            yield [call for _, call in _current(selection, "newest", keys)]
        if len(candidates) < MAX_KEYS_PER_READ:
            return
        after = candidates[-1][0]


def _candidates(
    selection: CallFilter, order: str, after: Key | None, limit: int, weight: str = "0"
) -> list[tuple[Key, int]]:
    where, values = selection.where()
    if after:
        where += f" AND ({SORT_RANKS[order]}, start_us, trace_id, span_id) < %(after)s"
        where += " AND start_us <= %(start)s" if order == "newest" else ""  # which the index understands
        values |= {"after": after, "start": after[1]}
    rows = client.select(
        selection.scope.project_id,
        f"""
        SELECT {SORT_RANKS[order]} AS rank, start_us, trace_id, span_id, {weight} FROM calls WHERE {where}
        ORDER BY {"project" if order == "newest" else "rank"} DESC, start_us DESC, trace_id DESC, span_id DESC
        LIMIT {limit}
        """,
        values,
    )
    return [(row[:4], row[4]) for row in rows]


def _current(selection: CallFilter, order: str, keys: Sequence[Key]) -> list[tuple[Key, Call]]:
    """The calls that still match and still rank as their keys say, in the keys' order."""
    if not keys:
        return []
    where, values = selection.where()
    structure = [("start_us", "Int64"), ("trace_id", "String"), ("span_id", "String")]
    rows = client.select(
        selection.scope.project_id,
        f"""
        SELECT {SORT_RANKS[order]}, {column_list(Call)} FROM calls FINAL
        PREWHERE project = %(project)s AND (start_us, trace_id, span_id) IN wanted WHERE {where}
        """,
        values,
        tables=[ExternalTable("wanted", structure, [key[1:] for key in keys])],
    )
    ranked = ((row[0], Call(*row[1:])) for row in rows)
    calls = {(rank, call.start_us, call.trace_id, call.span_id): call for rank, call in ranked}
    return [(key, calls[key]) for key in dict.fromkeys(keys) if key in calls]


def scatter(selection: CallFilter) -> list[ScatterPoint]:
    """One call from each cell of a grid of time and duration, so that no outlier is sampled away.

    Every matching call is counted in exactly one dot, those without a duration too.
    """
    where, values = selection.where()
    scope = selection.scope
    step_us = (scope.end_us - scope.start_us) // COLUMNS + 1
    rows = client.select(
        scope.project_id,
        f"""
        SELECT count(), status = 'failed' AS failed, any((start_us, duration_ms, skill, trace_id, span_id))
        FROM calls FINAL WHERE {where}
        GROUP BY failed, intDiv(start_us - {scope.start_us}, {step_us}),
            ifNull(toInt32(floor(log2(duration_ms + {SHORTEST_MS}) * {BANDS_PER_DOUBLING})), -1000)
        """,
        values,
    )
    return sorted(
        (ScatterPoint(count, bool(failed), *call) for count, failed, call in rows), key=lambda d: d.start_us
    )


def latest_attributes(scope: Scope) -> dict[str, Any]:
    last_hour_us = metrics.last_hour_us(scope) or 0
    where, values = CallFilter(scope.replace(start_us=max(scope.start_us, last_hour_us))).where()
    rows = client.select(
        scope.project_id,
        f"SELECT attributes FROM calls FINAL WHERE {where} ORDER BY start_us DESC LIMIT 1",
        values,
    )
    return msgspec.json.decode(rows[0][0] or "{}") if rows else {}
