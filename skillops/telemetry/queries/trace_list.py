"""Lists and searches traces, including those in which no skill was called.

Text is searched for in `spans`, since a trace's summary, in `turns`, truncates its request and reply.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from skillops.core import cursors
from skillops.core.times import HOUR
from skillops.storage.clickhouse import client
from skillops.telemetry import stored_spans
from skillops.telemetry.queries.search import Bindings, Search
from skillops.telemetry.rows import TraceSummary, column_list
from skillops.telemetry.scope import Scope
from skillops.telemetry.spans import BUILT_IN_SERVER

# If a search matches several columns, pages show the first in this order.
SEARCHED_COLUMNS = (
    *("context", "next_text", "error_message", "error_code"),
    *("params", "raw_params", "result", "attributes", "resource"),
)
# These must match exactly. They are searched in spans too, as a summary has only the first user and session.
ID_COLUMNS = ("user_id", "session_id", "span_id")

MAX_PROMPT_HOURS = 24  # how long a coding agent is taken to work on one prompt
FIRST_CHUNK_HOURS = 6
CHUNK_GROWTH = 4
# The chunks of hours stop growing while reading one takes longer than this.
SLOW_CHUNK_S = 1

_CURSOR_KEY = tuple[cursors.Int64, str]


@dataclass(frozen=True)
class TraceFilter:
    scope: Scope  # its period applies to a trace's start; its skill and version are not read
    search: Search | None = None
    statuses: Sequence[str] = ()
    session_id: str | None = None
    user_id: str | None = None


class Page(NamedTuple):
    summaries: list[TraceSummary]
    next_cursor: str | None
    stopped_at_us: int | None = None  # if time ran out: traces that started before this were not read yet


class Hit(NamedTuple):
    """The span and column in which a search matched, and that column's text."""

    span_id: str
    column: str
    text: str


def page(filters: TraceFilter, *, limit: int, cursor: str = "", seconds: float = math.inf) -> Page:
    """Return up to `limit` traces, newest first. A session's traces come oldest first.

    The period is read in growing chunks from its end, until the page is full or `seconds` have passed. If
    time runs out, the page may be short or empty, and its cursor continues where the reading stopped.
    """
    listing = "session_id" if filters.session_id is not None else "user_id" if filters.user_id else "traces"
    after = cursors.decode(listing, cursor, _CURSOR_KEY)
    first_hour, end_hour = filters.scope.start_us // HOUR, filters.scope.end_us // HOUR + 1
    if after and filters.session_id is None:
        start_us, trace_id = after
        # Without a trace id, the last page ran out of time after reading everything from `start_us` on.
        last_us = start_us if trace_id else start_us - 1
        end_hour = min(end_hour, max(first_hour, last_us // HOUR + 1))
    if listing == "traces":
        first_hour, end_hour = _without_empty_ends(filters.scope.project_id, first_hour, end_hour)
    # The traces of one user or session are found by an index, so they are read in one chunk.
    chunk_hours = FIRST_CHUNK_HOURS if listing == "traces" else end_hour - first_hour
    summaries: list[TraceSummary] = []
    deadline = time.monotonic() + seconds
    while end_hour > first_hour:
        chunk_began = time.monotonic()
        start_hour = max(first_hour, end_hour - chunk_hours)
        summaries += _read(filters, range(start_hour, end_hour), after, limit + 1 - len(summaries))
        if len(summaries) > limit:
            last = summaries[limit - 1]
            return Page(summaries[:limit], cursors.encode(listing, (last.start_us, last.trace_id)))
        if start_hour > first_hour and time.monotonic() >= deadline:
            return Page(summaries, cursors.encode(listing, (start_hour * HOUR, "")), start_hour * HOUR)
        if time.monotonic() - chunk_began < SLOW_CHUNK_S:
            chunk_hours *= CHUNK_GROWTH
        end_hour = start_hour
    return Page(summaries, None)


def _without_empty_ends(project_id: int, first_hour: int, end_hour: int) -> tuple[int, int]:
    """Narrow a half-open range of hours to the part from its first trace to its last."""
    sql = f"""
        SELECT min(hour), max(hour + 1) FROM turns
        WHERE project = %(project)s AND hour >= {first_hour} AND hour < {end_hour}
    """
    return client.select(project_id, sql)[0]


def _read(
    filters: TraceFilter, hours: range, after: tuple[int, str] | None, limit: int
) -> list[TraceSummary]:
    """The matching traces that start in these hours."""
    scope, bindings = filters.scope, Bindings()
    in_hours = f"project = %(project)s AND hour >= {hours.start} AND hour < {hours.stop}"
    by_column = {
        "environment": scope.environment,
        "channel": scope.channel,
        "session_id": filters.session_id,
        "user_id": filters.user_id,
    }
    equalities = [f"{name} = {bindings.add(value)}" for name, value in by_column.items() if value is not None]
    # This subquery has no FINAL, so that the indexes apply. The outer FINAL drops replaced rows.
    candidates = f"FROM turns WHERE {' AND '.join([in_hours, *equalities])}"
    # A trace may run past these hours. For each later hour with its spans, it has a deleted row in `turns`.
    later_hours = f"""
        SELECT hour, trace_id FROM turns WHERE project = %(project)s AND hour >= {hours.stop} AND deleted
            AND trace_id IN (SELECT trace_id {candidates})
    """

    def having_span(condition: str) -> str:
        return f"""trace_id IN (
            SELECT trace_id FROM spans
            PREWHERE project = %(project)s AND hour >= {hours.start}
                AND (hour < {hours.stop} OR (hour, trace_id) IN ({later_hours}))
                {f"AND trace_id IN (SELECT trace_id {candidates})" if equalities else ""}
            WHERE {condition}
        )"""

    def having_row(table: str, condition: str) -> str:
        return f"""trace_id IN (
            SELECT trace_id FROM {table} FINAL
            PREWHERE project = %(project)s AND start_us >= {hours.start * HOUR}
                AND start_us < (SELECT greatest(max(hour + 1), {hours.stop}) * {HOUR} FROM ({later_hours}))
            WHERE NOT deleted {condition}
        )"""

    def having_call(status: str) -> str:
        return having_row("calls", f"AND status = {bindings.add(status)}")

    def having_status(status: str) -> str:
        if status == "success":
            return f"NOT ({' OR '.join(map(having_status, ('failed', 'paused', 'cancelled')))})"
        # A request can also fail in a model call or in the agent, with no failed call.
        outside_calls = having_span(f"kind != 'skill' AND status = {bindings.add(status)}")
        if status == "failed":
            # The spans around a cancelled call usually report the cancellation as their own error.
            return f"failed > 0 OR ({outside_calls} AND NOT ({having_call('cancelled')}))"
        return f"{having_call(status)} OR {outside_calls}"

    conditions = ["NOT deleted", f"start_us >= {scope.start_us} AND start_us < {scope.end_us}", *equalities]
    conditions.append("NOT is_repeat")
    call_scope = scope.replace(skill=None, version=None, environment=None, channel=None)
    bindings.update(call_scope.filters)
    if scope.server is not None:
        conditions.append(having_row("calls", call_scope.filter_sql))
    elif scope.agent is not None:  # the summary names only the first agent, and not those it handed work to
        as_sub_agent = (having_row(table, "AND agent = %(agent)s") for table in ("calls", "charges"))
        conditions.append(" OR ".join(["agent = %(agent)s", *as_sub_agent]))
    if scope.hide_built_in:
        conditions.append(
            f"calls = 0 OR {having_row('calls', f'AND server != {bindings.add(BUILT_IN_SERVER)}')}"
        )
    if filters.search:
        in_text = filters.search.condition(SEARCHED_COLUMNS, bindings)
        in_ids = f"has([{', '.join(ID_COLUMNS)}], {bindings.add(filters.search.text)})"
        conditions.append(having_span(f"{in_text} OR {in_ids}"))
    if filters.statuses:
        conditions.append(" OR ".join(map(having_status, dict.fromkeys(filters.statuses))))
    sign, direction = (">", "ASC") if filters.session_id is not None else ("<", "DESC")
    if after:
        conditions.append(f"(start_us, trace_id) {sign} {bindings.add(after)}")
    sql = f"""
        SELECT {column_list(TraceSummary)} FROM turns FINAL
        PREWHERE {in_hours}
            {f"AND (hour, trace_id) IN (SELECT hour, trace_id {candidates})" if equalities else ""}
        WHERE {" AND ".join(f"({condition})" for condition in conditions)}
        ORDER BY start_us {direction}, trace_id {direction} LIMIT {limit}
    """
    return [TraceSummary(*row) for row in client.select(scope.project_id, sql, bindings)]


def counterparts(project_id: int, keys: Sequence[tuple[str, str, str, int, int]]) -> set[str]:
    """Return the traces that have a key's session, `signal` and times, and the key's own trace with them."""
    if not keys:
        return set()
    *_, starts, ends = zip(*keys, strict=True)
    sql = f"""
        SELECT DISTINCT arrayJoin([trace_id, own_id]) FROM (
            SELECT trace_id, session_id, signal, start_us, duration_ms FROM turns FINAL
            WHERE project = %(project)s AND NOT deleted AND session_id IN (SELECT session_id FROM wanted)
                AND hour BETWEEN {min(starts) // HOUR - MAX_PROMPT_HOURS} AND {max(ends) // HOUR}
        ) AS stored JOIN wanted USING (session_id, signal)
        WHERE start_us <= last_us AND start_us + ifNull(duration_ms, 0) * 1000 >= first_us
    """
    columns = [(name, "String") for name in ("own_id", "session_id", "signal")]
    columns += [("first_us", "Int64"), ("last_us", "Int64")]
    wanted = client.ExternalTable("wanted", columns, keys)
    return {trace_id for (trace_id,) in client.select(project_id, sql, tables=[wanted])}


def search_hits(project_id: int, summaries: Sequence[TraceSummary], search: Search) -> dict[str, Hit]:
    """Return each trace's earliest match, by trace id."""
    if not summaries:
        return {}
    bindings = Bindings()
    conditions = {column: search.condition([column], bindings) for column in SEARCHED_COLUMNS}
    conditions |= {column: f"{column} = {bindings.add(search.text)}" for column in ID_COLUMNS}
    branches = ", ".join(f"{condition}, ('{column}', {column})" for column, condition in conditions.items())
    hours = stored_spans.trace_hours(project_id, [summary.trace_id for summary in summaries])
    # FINAL, because a span that was masked after it was stored keeps its unmasked copy until a merge.
    sql = f"""
        SELECT trace_id, argMin((span_id, hit.1, hit.2), (start_us, span_id)) FROM (
            SELECT trace_id, span_id, start_us, multiIf({branches}, ('', '')) AS hit FROM spans FINAL
            WHERE project = %(project)s AND (trace_id, hour) IN wanted
        )
        WHERE hit.1 != '' GROUP BY trace_id
    """
    rows = stored_spans.select(project_id, sql, hours, bindings)
    return {trace_id: Hit(*hit) for trace_id, hit in rows}
