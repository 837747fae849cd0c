"""The traces of one session or one user, whenever they happened."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from django.utils.translation import gettext as _

from skillops.core import cursors
from skillops.core.errors import NotFound
from skillops.core.times import HOUR
from skillops.storage.clickhouse import client
from skillops.storage.clickhouse.client import ExternalTable, select
from skillops.telemetry import stored_spans
from skillops.telemetry.rows import TraceSummary, column_list

Field = Literal["session_id", "user_id"]
MAX_USERS_LISTED = 10

_KEY = tuple[cursors.Int64, str]
_TOTALS = f"""
    count(), sum(calls), sum(failed), min(start_us), max(start_us), uniqExactIf(session_id, session_id != ''),
    arraySort(groupUniqArrayIf({MAX_USERS_LISTED})(user_id, user_id != '')),
    argMinIf(request, (start_us, trace_id), request != '')
"""


class Totals(NamedTuple):
    id: str
    traces: int
    calls: int
    failed: int
    first_us: int
    last_us: int
    sessions: int
    user_ids: list[str]
    request: str  # the first


class CallBrief(NamedTuple):
    span_id: str
    skill: str
    status: str


def _turns_of(field: Field, near: str = "") -> str:
    # The subquery uses the field's index, and may name replaced rows, which the outer test then drops.
    return f"""
        FROM turns FINAL
        PREWHERE project = %(project)s AND (hour, trace_id) IN
            (SELECT hour, trace_id FROM turns WHERE project = %(project)s AND {field} = %(id)s {near})
        WHERE {field} = %(id)s AND NOT deleted
    """


def exists(project_id: int, field: Field, identifier: str) -> bool:
    return bool(client.select(project_id, f"SELECT 1 {_turns_of(field)} LIMIT 1", {"id": identifier}))


def totals(project_id: int, field: Field, identifier: str) -> Totals:
    sql = f"SELECT {field}, {_TOTALS} {_turns_of(field)} GROUP BY {field}"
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
    near = f"AND hour BETWEEN {max(0, hour - 24)} AND {hour + 24}"  # spares reading the whole index
    rows = client.select(
        project_id,
        f"""
        SELECT {column_list(TraceSummary)} {_turns_of("session_id", near)} AND (start_us, trace_id) {sign} %(key)s
        ORDER BY start_us {direction}, trace_id {direction} LIMIT 1
        """,
        {"id": turn.session_id, "key": (turn.start_us, turn.trace_id)},
    )
    return TraceSummary(*rows[0]) if rows else None


def user_sessions(
    project_id: int, user_id: str, *, limit: int, cursor: str = ""
) -> tuple[list[Totals], str | None]:
    """The user's part in each of their sessions, the last to start first."""
    after = cursors.decode("sessions", cursor, _KEY)
    rows = client.select(
        project_id,
        f"""
        SELECT session_id, {_TOTALS} {_turns_of("user_id")} AND session_id != ''
        GROUP BY session_id {"HAVING (min(start_us), session_id) < %(key)s" if after else ""}
        ORDER BY min(start_us) DESC, session_id DESC LIMIT {limit + 1}
        """,
        {"id": user_id, "key": after or ()},
    )
    found = [Totals(*row) for row in rows[:limit]]
    return found, cursors.encode("sessions", (found[-1].first_us, found[-1].id)) if len(
        rows
    ) > limit else None


def first_calls(project_id: int, shown: Sequence[TraceSummary], most: int) -> dict[str, list[CallBrief]]:
    """The first calls of each turn, by trace."""
    by_trace: dict[str, list[CallBrief]] = defaultdict(list)
    if trace_ids := [turn.trace_id for turn in shown if turn.calls]:
        hours = sorted({hour for _id, hour in stored_spans.trace_hours(project_id, trace_ids)})
        within = " OR ".join(f"(start_us >= {h * HOUR} AND start_us < {(h + 1) * HOUR})" for h in hours)
        rows = client.select(
            project_id,
            f"""
            SELECT trace_id, span_id, skill, status FROM calls FINAL
            PREWHERE project = %(project)s AND ({within or 0}) AND trace_id IN %(ids)s
            WHERE NOT deleted ORDER BY start_us, span_id LIMIT {most} BY trace_id
            """,
            {"ids": trace_ids},
        )
        for trace_id, *step in rows:
            by_trace[trace_id].append(CallBrief(*step))
    return by_trace


# A trace has one user in `turns`, and any of its calls may name another.
SEEN = """
SELECT DISTINCT user_id FROM turns WHERE project = %(project)s AND user_id IN wanted
UNION ALL
SELECT DISTINCT user_id FROM calls WHERE project = %(project)s AND user_id IN wanted
"""


def seen_users(project_id: int, user_ids: Collection[str]) -> set[str]:
    if not user_ids:
        return set()
    wanted = ExternalTable("wanted", [("user_id", "String")], [(one,) for one in user_ids])
    return {user_id for (user_id,) in select(project_id, SEEN, tables=[wanted])}
