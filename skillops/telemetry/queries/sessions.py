"""The traces of one session or one end user, over all time. The table `turns` holds trace summaries."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from django.utils.translation import gettext as _

from skillops.core import cursors
from skillops.core.errors import NotFound
from skillops.core.times import HOUR, consecutive_ranges
from skillops.storage.clickhouse import client
from skillops.storage.clickhouse.client import ExternalTable
from skillops.telemetry import stored_spans
from skillops.telemetry.rows import TraceSummary, column_list

Field = Literal["session_id", "user_id"]
MAX_USERS_LISTED = 10

_CURSOR_KEY = tuple[cursors.Int64, str]
_TOTALS = f"""
    count(), sum(calls), sum(failed), min(start_us), max(start_us), uniqExactIf(session_id, session_id != ''),
    arraySort(groupUniqArrayIf({MAX_USERS_LISTED})(user_id, user_id != '')),
    argMinIf(request, (start_us, trace_id), request != '')
"""


class Totals(NamedTuple):
    """Totals over the traces of one session or one end user."""

    id: str  # the session id or the user id
    traces: int
    calls: int
    failed: int  # failed calls
    first_us: int
    last_us: int
    sessions: int
    user_ids: list[str]
    request: str  # the first request


class CallBrief(NamedTuple):
    span_id: str
    skill: str
    status: str


def _from_summaries(field: Field, hour_sql: str = "") -> str:
    # The subquery has no FINAL, so that it can use the field's index. The outer FINAL drops replaced rows.
    return f"""
        FROM turns FINAL
        PREWHERE project = %(project)s AND (hour, trace_id) IN
            (SELECT hour, trace_id FROM turns WHERE project = %(project)s AND {field} = %(id)s {hour_sql})
        WHERE {field} = %(id)s AND NOT deleted AND NOT is_repeat
    """


def exists(project_id: int, field: Field, identifier: str) -> bool:
    return bool(client.select(project_id, f"SELECT 1 {_from_summaries(field)} LIMIT 1", {"id": identifier}))


def totals(project_id: int, field: Field, identifier: str) -> Totals:
    sql = f"SELECT {field}, {_TOTALS} {_from_summaries(field)} GROUP BY {field}"
    if identifier and (rows := client.select(project_id, sql, {"id": identifier})):
        return Totals(*rows[0])
    if field == "user_id":
        raise NotFound(_("This project has no trace of the user “%s”.") % identifier[:200])
    raise NotFound(_("This project has no session “%s”.") % identifier[:200])


def neighbours(project_id: int, turn: TraceSummary) -> tuple[TraceSummary | None, TraceSummary | None]:
    """The turns before and after this one in its session, within a day of it."""
    if not turn.session_id:
        return None, None
    return _adjacent(project_id, turn, forward=False), _adjacent(project_id, turn, forward=True)


def _adjacent(project_id: int, turn: TraceSummary, *, forward: bool) -> TraceSummary | None:
    sign, direction = (">", "ASC") if forward else ("<", "DESC")
    hour = turn.start_us // HOUR
    hour_sql = f"AND hour BETWEEN {max(0, hour - 24)} AND {hour + 24}"  # limits the index scan
    sql = f"""
        SELECT {column_list(TraceSummary)} {_from_summaries("session_id", hour_sql)}
            AND (start_us, trace_id) {sign} %(key)s
        ORDER BY start_us {direction}, trace_id {direction} LIMIT 1
    """
    rows = client.select(project_id, sql, {"id": turn.session_id, "key": (turn.start_us, turn.trace_id)})
    return TraceSummary(*rows[0]) if rows else None


def user_sessions(
    project_id: int, user_id: str, *, limit: int, cursor: str = ""
) -> tuple[list[Totals], str | None]:
    """Return a page of sessions, newest first, and the next cursor. Totals count only this user's traces."""
    after = cursors.decode("sessions", cursor, _CURSOR_KEY)
    sql = f"""
        SELECT session_id, {_TOTALS} {_from_summaries("user_id")} AND session_id != ''
        GROUP BY session_id {"HAVING (min(start_us), session_id) < %(key)s" if after else ""}
        ORDER BY min(start_us) DESC, session_id DESC LIMIT {limit + 1}
    """
    rows = client.select(project_id, sql, {"id": user_id, "key": after or ()})
    page = [Totals(*row) for row in rows[:limit]]
    has_more = len(rows) > limit
    return page, cursors.encode("sessions", (page[-1].first_us, page[-1].id)) if has_more else None


def first_calls(project_id: int, summaries: Sequence[TraceSummary], limit: int) -> dict[str, list[CallBrief]]:
    """The first calls of each turn, by trace."""
    by_trace: dict[str, list[CallBrief]] = defaultdict(list)
    if trace_ids := [turn.trace_id for turn in summaries if turn.calls]:
        hours = sorted({hour for _id, hour in stored_spans.trace_hours(project_id, trace_ids)})
        in_hours = client.in_ranges("start_us", consecutive_ranges(hours), HOUR)
        sql = f"""
            SELECT trace_id, span_id, skill, status FROM calls FINAL
            PREWHERE project = %(project)s AND ({in_hours}) AND trace_id IN %(ids)s
            WHERE NOT deleted ORDER BY start_us, span_id LIMIT {limit} BY trace_id
        """
        for trace_id, *call in client.select(project_id, sql, {"ids": trace_ids}):
            by_trace[trace_id].append(CallBrief(*call))
    return by_trace


def seen_users(project_id: int, user_ids: Collection[str]) -> set[str]:
    """Return those of `user_ids` that have appeared in the project's traffic."""
    if not user_ids:
        return set()
    # A trace's summary names one user, and any of its calls may name another.
    sql = """
        SELECT DISTINCT user_id FROM turns WHERE project = %(project)s AND user_id IN wanted
        UNION ALL
        SELECT DISTINCT user_id FROM calls WHERE project = %(project)s AND user_id IN wanted
    """
    user_table = ExternalTable.of_strings("wanted", "user_id", user_ids)
    return {user_id for (user_id,) in client.select(project_id, sql, tables=[user_table])}
