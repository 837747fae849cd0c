"""Filters, lists and plots calls, for the call explorer and its API.

A page is read in two steps. The keys are found without FINAL, which lets ClickHouse read few columns, in
order, and stop early. Some keys belong to replaced rows, so the rows are then read by key with FINAL and
filtered again.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from skillops.core import cursors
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
# If a search matches several columns, pages show the first in this order.
SEARCHED_COLUMNS = (
    *("context", "error_message", "error_code", "error_group"),
    *("params", "raw_params", "result", "next_text", "attributes"),
)
# Whether a call has model calls inside it, or model calls that chose it. Each column counts model calls.
SPENT_ON = {"inside": "priced + unpriced > 0", "routing": "routing_priced + routing_unpriced > 0"}
FLAGS = {"passed_up": "failed_below != ''", "reached_caller": "reached_caller"}


@dataclass(frozen=True)
class CallFilter:
    scope: Scope
    search: Search | None = None
    one_of: Mapping[str, Sequence[str]] = field(default_factory=dict)  # allowed values by column
    bounds: Mapping[str, float] = field(default_factory=dict)  # by key of BOUNDS
    flags: Mapping[str, bool] = field(default_factory=dict)  # by key of FLAGS
    attributes: Sequence[tuple[str, str]] = ()  # (key, value) pairs that the call's attributes must have
    masker: Masker | None = None  # if given, an attribute also matches its masked form
    spent_on: str = ""  # a key of SPENT_ON: the call must have a model call of that purpose

    def where(self) -> tuple[str, dict[str, Any]]:
        bindings = Bindings()
        bind = bindings.add
        conditions = [
            f"project = %(project)s AND NOT deleted {self.scope.filter_sql}",
            f"start_us >= {bind(self.scope.start_us)} AND start_us < {bind(self.scope.end_us)}",
            *(f"{column} IN {bind(list(options))}" for column, options in self.one_of.items()),
            *(f"{BOUNDS[name]} {bind(limit)}" for name, limit in self.bounds.items()),
            *(f"({FLAGS[name]}) = {bind(is_set)}" for name, is_set in self.flags.items()),
        ]
        for key, value in self.attributes:
            masks = self.masker.stored_forms(value)[1:] if self.masker else []
            members = _json_member_texts(key, value, masks)
            conditions.append(" OR ".join(f"position(attributes, {bind(member)}) > 0" for member in members))
        if self.spent_on:
            conditions.append(SPENT_ON[self.spent_on])
        if self.search:
            conditions.append(self.search.condition(SEARCHED_COLUMNS, bindings))
        return " AND ".join(f"({condition})" for condition in conditions), bindings | self.scope.filters


def _json_member_texts(key: str, value: str, masks: Sequence[str]) -> list[str]:
    """Return the texts by which to find `"key":value` in stored JSON, which always has the same formatting.

    The JSON is not parsed, since ClickHouse rejects a whole object if it has one integer beyond 64 bits.
    """
    unquoted = [] if '"' in value else [f"{value},", f"{value}}}"]
    endings = [*map(_json_string, [value, *masks]), *unquoted]
    return [f"{opening}{_json_string(key)}:{ending}" for opening in "{," for ending in endings]


def _json_string(text: str) -> str:
    return msgspec.json.encode(text).decode()


# For each order, the first part of the sort key. It is an integer, which a cursor stores without rounding.
# The bits of a non-negative float, read as an integer, sort as the float does.
SORT_RANKS = {
    "newest": "toInt64(0)",
    "slowest": "reinterpretAsInt64(ifNull(duration_ms, -1))",
    "costliest": "reinterpretAsInt64(cost_usd + routing_cost_usd)",
}
MAX_KEYS_PER_READ = 2000
MAX_BYTES_PER_READ = 16 * 2**20
_ROW_SIZE = "result_bytes + length(params) + length(raw_params) + length(context) + length(attributes)"
SCATTER_COLUMNS, BANDS_PER_DOUBLING = 90, 2  # the scatter plot's grid, by time and by duration
SHORTEST_MS = 0.1  # the scatter plot's logarithmic axis draws shorter calls at this duration

SortKey = tuple[int, int, str, str]  # the value of SORT_RANKS, start_us, trace id, span id
_CURSOR_KEY = tuple[cursors.Int64, cursors.Int64, str, str]


class ScatterPoint(NamedTuple):
    """One call that represents `calls` calls with about the same start and duration."""

    calls: int
    failed: bool
    start_us: int
    duration_ms: float | None
    skill: str
    trace_id: str
    span_id: str


def page(
    call_filter: CallFilter, *, order: str, limit: int, cursor: str = ""
) -> tuple[list[Call], str | None]:
    """Up to `limit` calls, and the cursor of the next page if there is one."""
    after = cursors.decode(order, cursor, _CURSOR_KEY)
    matches: list[tuple[SortKey, Call]] = []
    key_count = limit + 1
    while len(matches) <= limit:
        keys = [key for key, _ in _candidate_keys(call_filter, order, after, key_count)]
        matches += _read_calls(call_filter, order, keys)
        if len(keys) < key_count:
            break
        after, key_count = keys[-1], min(2 * key_count, MAX_KEYS_PER_READ)
    next_cursor = cursors.encode(order, matches[limit - 1][0]) if len(matches) > limit else None
    return [call for _, call in matches[:limit]], next_cursor


def batches(call_filter: CallFilter) -> Iterator[list[Call]]:
    """Yield every matching call, newest first, in lists of bounded length and size."""
    after = None
    while True:
        candidates = _candidate_keys(call_filter, "newest", after, MAX_KEYS_PER_READ, size_sql=_ROW_SIZE)
        groups: list[list[SortKey]] = []
        bytes_left = 0
        for key, size in candidates:
            if size > bytes_left or not groups:
                groups.append([])
                bytes_left = MAX_BYTES_PER_READ
            groups[-1].append(key)
            bytes_left -= size
        for keys in groups:
            yield [call for _, call in _read_calls(call_filter, "newest", keys)]
        if len(candidates) < MAX_KEYS_PER_READ:
            return
        after = candidates[-1][0]


def _candidate_keys(
    call_filter: CallFilter, order: str, after: SortKey | None, limit: int, size_sql: str = "0"
) -> list[tuple[SortKey, int]]:
    where, values = call_filter.where()
    if after:
        where += f" AND ({SORT_RANKS[order]}, start_us, trace_id, span_id) < %(after)s"
        where += " AND start_us <= %(start)s" if order == "newest" else ""  # lets the index skip rows
        values |= {"after": after, "start": after[1]}
    sql = f"""
        SELECT {SORT_RANKS[order]} AS rank, start_us, trace_id, span_id, {size_sql} FROM calls WHERE {where}
        ORDER BY {"project" if order == "newest" else "rank"} DESC, start_us DESC, trace_id DESC, span_id DESC
        LIMIT {limit}
    """
    return [(row[:4], row[4]) for row in client.select(call_filter.scope.project_id, sql, values)]


def _read_calls(call_filter: CallFilter, order: str, keys: Sequence[SortKey]) -> list[tuple[SortKey, Call]]:
    """Read the calls with these keys, in order, except those that no longer match or now sort elsewhere."""
    if not keys:
        return []
    where, values = call_filter.where()
    structure = [("start_us", "Int64"), ("trace_id", "String"), ("span_id", "String")]
    key_table = ExternalTable("wanted", structure, [key[1:] for key in keys])
    sql = f"""
        SELECT {SORT_RANKS[order]}, {column_list(Call)} FROM calls FINAL
        PREWHERE project = %(project)s AND (start_us, trace_id, span_id) IN wanted WHERE {where}
    """
    rows = client.select(call_filter.scope.project_id, sql, values, tables=[key_table])
    ranked_calls = ((row[0], Call(*row[1:])) for row in rows)
    calls = {(rank, call.start_us, call.trace_id, call.span_id): call for rank, call in ranked_calls}
    return [(key, calls[key]) for key in dict.fromkeys(keys) if key in calls]


def scatter(call_filter: CallFilter) -> list[ScatterPoint]:
    """One call from each cell of a grid of time and duration, so that no outlier is sampled away.

    Every matching call is counted in exactly one point, even a call without a duration.
    """
    where, values = call_filter.where()
    scope = call_filter.scope
    step_us = (scope.end_us - scope.start_us) // SCATTER_COLUMNS + 1
    sql = f"""
        SELECT count(), status = 'failed' AS failed, any((start_us, duration_ms, skill, trace_id, span_id))
        FROM calls FINAL WHERE {where}
        GROUP BY failed, intDiv(start_us - {scope.start_us}, {step_us}),
            ifNull(toInt32(floor(log2(duration_ms + {SHORTEST_MS}) * {BANDS_PER_DOUBLING})), -1000)
    """
    rows = client.select(scope.project_id, sql, values)
    points = [ScatterPoint(count, bool(failed), *call) for count, failed, call in rows]
    return sorted(points, key=lambda point: point.start_us)


def latest_attributes(scope: Scope) -> dict[str, Any]:
    """Return the latest call's attributes, where frameworks put a tool's description and schema."""
    last_hour_us = metrics.last_hour_us(scope) or 0
    where, values = CallFilter(scope.replace(start_us=max(scope.start_us, last_hour_us))).where()
    sql = f"SELECT attributes FROM calls FINAL WHERE {where} ORDER BY start_us DESC LIMIT 1"
    rows = client.select(scope.project_id, sql, values)
    return msgspec.json.decode(rows[0][0] or "{}") if rows else {}
