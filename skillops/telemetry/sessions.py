"""The traces of one session or one user, whenever they happened."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

from django.utils.translation import gettext as _

from skillops.core.errors import NotFound
from skillops.telemetry import clickhouse, cursors, store
from skillops.telemetry.settled import Turn
from skillops.telemetry.store import columns
from skillops.telemetry.times import HOUR

Field = Literal["session_id", "user_id"]
USERS_NAMED = 10

_KEY = tuple[cursors.Int64, str]
_TOTALS = f"""
    count(), sum(calls), sum(failed), min(start_us), max(start_us), uniqExactIf(session_id, session_id != ''),
    arraySort(groupUniqArrayIf({USERS_NAMED})(user_id, user_id != '')),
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


class Step(NamedTuple):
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
    return bool(clickhouse.select(project_id, f"SELECT 1 {_turns_of(field)} LIMIT 1", {"id": identifier}))


def totals(project_id: int, field: Field, identifier: str) -> Totals:
    sql = f"SELECT {field}, {_TOTALS} {_turns_of(field)} GROUP BY {field}"
    if identifier and (rows := clickhouse.select(project_id, sql, {"id": identifier})):
        return Totals(*rows[0])
    if field == "user_id":
        raise NotFound(_("This project has no trace of the user “%s”.") % identifier[:200])
    raise NotFound(_("This project has no session “%s”.") % identifier[:200])


def neighbours(project_id: int, turn: Turn) -> tuple[Turn | None, Turn | None]:
    """The turns before and after this one in its session, within a day of it."""
    if not turn.session_id:
        return None, None
    return _adjacent(project_id, turn, forward=False), _adjacent(project_id, turn, forward=True)


def _adjacent(project_id: int, turn: Turn, *, forward: bool) -> Turn | None:
    sign, direction = (">", "ASC") if forward else ("<", "DESC")
    hour = turn.start_us // HOUR
    near = f"AND hour BETWEEN {max(0, hour - 24)} AND {hour + 24}"  # spares reading the whole index
    rows = clickhouse.select(
        project_id,
        f"""
        SELECT {columns(Turn)} {_turns_of("session_id", near)} AND (start_us, trace_id) {sign} %(key)s
        ORDER BY start_us {direction}, trace_id {direction} LIMIT 1
        """,
        {"id": turn.session_id, "key": (turn.start_us, turn.trace_id)},
    )
    return Turn(*rows[0]) if rows else None


def of_user(
    project_id: int, user_id: str, *, limit: int, cursor: str = ""
) -> tuple[list[Totals], str | None]:
    """The user's part in each of their sessions, the last to start first."""
    after = cursors.read("sessions", cursor, _KEY)
    rows = clickhouse.select(
        project_id,
        f"""
        SELECT session_id, {_TOTALS} {_turns_of("user_id")} AND session_id != ''
        GROUP BY session_id {"HAVING (min(start_us), session_id) < %(key)s" if after else ""}
        ORDER BY min(start_us) DESC, session_id DESC LIMIT {limit + 1}
        """,
        {"id": user_id, "key": after or ()},
    )
    found = [Totals(*row) for row in rows[:limit]]
    return found, cursors.write("sessions", (found[-1].first_us, found[-1].id)) if len(rows) > limit else None


def steps(project_id: int, shown: Sequence[Turn], most: int) -> dict[str, list[Step]]:
    """The first calls of each turn, by trace."""
    by_trace: dict[str, list[Step]] = defaultdict(list)
    if trace_ids := [turn.trace_id for turn in shown if turn.calls]:
        hours = sorted({hour for _id, hour in store.trace_hours(project_id, trace_ids)})
        within = " OR ".join(f"(start_us >= {h * HOUR} AND start_us < {(h + 1) * HOUR})" for h in hours)
        rows = clickhouse.select(
            project_id,
            f"""
            SELECT trace_id, span_id, skill, status FROM calls FINAL
            PREWHERE project = %(project)s AND ({within or 0}) AND trace_id IN %(ids)s
            WHERE NOT deleted ORDER BY start_us, span_id LIMIT {most} BY trace_id
            """,
            {"ids": trace_ids},
        )
        for trace_id, *step in rows:
            by_trace[trace_id].append(Step(*step))
    return by_trace
