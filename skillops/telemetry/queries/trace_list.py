"""Listing and searching traces, also those in which no skill was called.

Text is looked for in `spans`, since a trace's summary keeps only the start of its request and reply.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from skillops.core import cursors
from skillops.core.times import HOUR
from skillops.storage.clickhouse import client
from skillops.storage.clickhouse.client import ExternalTable
from skillops.telemetry import stored_spans
from skillops.telemetry.queries.search import Bindings, Search
from skillops.telemetry.rows import TraceSummary, column_list
from skillops.telemetry.scope import Scope

# In the order in which a match is best shown.
SEARCHED = (
    *("context", "next_text", "error_message", "error_code"),
    *("params", "raw_params", "result", "attributes", "resource"),
)
# Matched only whole. A trace's summary names just the first user and session of its spans.
IDS = ("user_id", "session_id", "span_id")

FIRST_STEP_HOURS = 6
STEP_GROWTH = 4
# A step that took longer than this is not followed by a larger one.
SLOW_STEP_S = 1

_KEY = tuple[cursors.Int64, str]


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
    # Set if time ran out: traces that started before this have not been looked at yet.
    stopped_at_us: int | None = None


class Hit(NamedTuple):
    """Where a trace holds the text."""

    span_id: str
    column: str
    text: str


def page(wanted: TraceFilter, *, limit: int, cursor: str = "", seconds: float = math.inf) -> Page:
    """Up to `limit` traces, newest first, or a session's from its first.

    The period is read in growing steps from its end, until the page is full or `seconds` have passed. Then
    the page may be short or empty, and its cursor continues where it stopped.
    """
    listing = "session_id" if wanted.session_id is not None else "user_id" if wanted.user_id else "traces"
    after = cursors.decode(listing, cursor, _KEY)
    first, end = wanted.scope.start_us // HOUR, wanted.scope.end_us // HOUR + 1
    if after and wanted.session_id is None:
        start_us, trace_id = after
        # Without a trace id, the page before ran out of time and everything from `start_us` on is done.
        last_us = start_us if trace_id else start_us - 1
        end = min(end, max(first, last_us // HOUR + 1))
    if listing == "traces":
        first, end = _without_empty_ends(wanted.scope.project_id, first, end)
    # The traces of one user or session are found by an index, so they need no steps.
    step = FIRST_STEP_HOURS if listing == "traces" else end - first
    found: list[TraceSummary] = []
    deadline = time.monotonic() + seconds
    while end > first:
        began = time.monotonic()
        start = max(first, end - step)
        found += _read(wanted, range(start, end), after, limit + 1 - len(found))
        if len(found) > limit:
            last = found[limit - 1]
            return Page(found[:limit], cursors.encode(listing, (last.start_us, last.trace_id)))
        if start > first and time.monotonic() >= deadline:
            return Page(found, cursors.encode(listing, (start * HOUR, "")), start * HOUR)
        if time.monotonic() - began < SLOW_STEP_S:
            step *= STEP_GROWTH
        end = start
    return Page(found, None)


def _without_empty_ends(project_id: int, first: int, end: int) -> tuple[int, int]:
    """A half-open range of hours, cut to those from the first trace to the last."""
    return client.select(
        project_id,
        f"""
        SELECT min(hour), max(hour + 1) FROM turns
        WHERE project = %(project)s AND hour >= {first} AND hour < {end}
        """,
    )[0]


def _read(wanted: TraceFilter, hours: range, after: tuple[int, str] | None, limit: int) -> list[TraceSummary]:
    """The matching traces that start in these hours."""
    scope, bindings = wanted.scope, Bindings()
    in_hours = f"project = %(project)s AND hour >= {hours.start} AND hour < {hours.stop}"
    exact = {
        "environment": scope.environment,
        "channel": scope.channel,
        "session_id": wanted.session_id,
        "user_id": wanted.user_id,
    }
    equal = [f"{name} = {bindings.add(value)}" for name, value in exact.items() if value is not None]
    # Without FINAL the indexes apply. This may name replaced rows, which the outer query then drops.
    candidates = f"FROM turns WHERE {' AND '.join([in_hours, *equal])}"
    # In each later hour in which a trace has spans, it has a deleted row in `turns`.
    later = f"""
        SELECT hour, trace_id FROM turns WHERE project = %(project)s AND hour >= {hours.stop} AND deleted
            AND trace_id IN (SELECT trace_id {candidates})
    """

    def having_span(condition: str) -> str:
        return f"""trace_id IN (
            SELECT trace_id FROM spans
            PREWHERE project = %(project)s AND hour >= {hours.start}
                AND (hour < {hours.stop} OR (hour, trace_id) IN ({later}))
                {f"AND trace_id IN (SELECT trace_id {candidates})" if equal else ""}
            WHERE {condition}
        )"""

    def having_call(status: str) -> str:
        return f"""trace_id IN (
            SELECT trace_id FROM calls FINAL
            PREWHERE project = %(project)s AND start_us >= {hours.start * HOUR}
                AND start_us < (SELECT greatest(max(hour + 1), {hours.stop}) * {HOUR} FROM ({later}))
            WHERE status = {bindings.add(status)} AND NOT deleted
        )"""

    def having_status(status: str) -> str:
        if status == "success":
            return f"NOT ({' OR '.join(map(having_status, ('failed', 'paused', 'cancelled')))})"
        # A request can also fail in a model call or in the agent, with no failed call.
        outside_calls = having_span(f"kind != 'skill' AND status = {bindings.add(status)}")
        if status == "failed":
            # The spans around a cancelled call usually report the cancellation as their own error.
            return f"failed > 0 OR ({outside_calls} AND NOT ({having_call('cancelled')}))"
        return f"{having_call(status)} OR {outside_calls}"

    tests = ["NOT deleted", f"start_us >= {scope.start_us} AND start_us < {scope.end_us}", *equal]
    if wanted.search:
        tests.append(having_span(_holds(wanted.search, bindings)))
    if wanted.statuses:
        tests.append(" OR ".join(map(having_status, dict.fromkeys(wanted.statuses))))
    sign, direction = (">", "ASC") if wanted.session_id is not None else ("<", "DESC")
    if after:
        tests.append(f"(start_us, trace_id) {sign} {bindings.add(after)}")
    rows = client.select(
        scope.project_id,
        f"""
        SELECT {column_list(TraceSummary)} FROM turns FINAL
        PREWHERE {in_hours} {f"AND (hour, trace_id) IN (SELECT hour, trace_id {candidates})" if equal else ""}
        WHERE {" AND ".join(f"({test})" for test in tests)}
        ORDER BY start_us {direction}, trace_id {direction} LIMIT {limit}
        """,
        bindings.values,
    )
    return [TraceSummary(*row) for row in rows]


def _holds(search: Search, bindings: Bindings) -> str:
    return f"{search.condition(SEARCHED, bindings)} OR has([{', '.join(IDS)}], {bindings.add(search.text)})"


def search_hits(project_id: int, turns: Sequence[TraceSummary], search: Search) -> dict[str, Hit]:
    """The earliest span that holds the text, by trace."""
    if not turns:
        return {}
    bindings = Bindings()
    tests = {column: search.condition([column], bindings) for column in SEARCHED}
    tests |= {column: f"{column} = {bindings.add(search.text)}" for column in IDS}
    branches = ", ".join(f"{test}, ('{column}', {column})" for column, test in tests.items())
    # FINAL, because a span that was masked after it was stored keeps its earlier copy until a merge.
    places = stored_spans.trace_hours(project_id, [turn.trace_id for turn in turns])
    rows = client.select(
        project_id,
        f"""
        SELECT trace_id, argMin((span_id, hit.1, hit.2), (start_us, span_id)) FROM (
            SELECT trace_id, span_id, start_us, multiIf({branches}, ('', '')) AS hit FROM spans FINAL
            WHERE project = %(project)s AND (trace_id, hour) IN places
        )
        WHERE hit.1 != '' GROUP BY trace_id
        """,
        bindings.values,
        tables=[ExternalTable("places", [("trace_id", "String"), ("hour", "UInt32")], places)],
    )
    return {trace_id: Hit(*hit) for trace_id, hit in rows}
