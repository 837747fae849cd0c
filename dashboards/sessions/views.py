"""The pages of one session and of one end user, each listing its traces."""

from typing import Any

from django.http import HttpResponse
from rest_framework import serializers

from dashboards.common.pages import PageContext, page
from dashboards.common.parameters import Text
from skillops.core.times import DAY
from skillops.telemetry import periods
from skillops.telemetry.queries import sessions, trace_list
from skillops.telemetry.rows import TraceSummary
from skillops.telemetry.scope import Scope

ROWS = 50
CALLS_PER_TURN = 12


class SessionPageQuery(serializers.Serializer):
    id = Text("The session's or end user's id, if it cannot be part of the path.")
    view = Text("`sessions` groups an end user's traces by session.")


@page()
def session(ctx: PageContext, session_id: str = "") -> HttpResponse:
    query, project_id = ctx.query(SessionPageQuery), ctx.project.id
    totals = sessions.totals(project_id, "session_id", session_id or query["id"])
    turns, next_cursor = _turns(ctx, session_id=totals.id)
    first_calls = sessions.first_calls(project_id, turns, CALLS_PER_TURN)
    return ctx.render(
        "sessions/session.html",
        totals=totals,
        turns=[
            (turn, first_calls[turn.trace_id], turn.calls - len(first_calls[turn.trace_id])) for turn in turns
        ],
        next_cursor=next_cursor,
        **_links(ctx, totals, session_id=totals.id),
    )


@page()
def user(ctx: PageContext, user_id: str = "") -> HttpResponse:
    query, project_id = ctx.query(SessionPageQuery), ctx.project.id
    totals = sessions.totals(project_id, "user_id", user_id or query["id"])
    by_session = query["view"] == "sessions"
    rows, next_cursor = (
        sessions.user_sessions(project_id, totals.id, limit=ROWS, cursor=ctx.cursor)
        if by_session
        else _turns(ctx, user_id=totals.id)
    )
    return ctx.render(
        "sessions/user.html",
        totals=totals,
        rows=rows,
        by_session=by_session,
        next_cursor=next_cursor,
        **_links(ctx, totals, user_id=totals.id),
    )


def _turns(ctx: PageContext, **owner: Any) -> tuple[list[TraceSummary], str | None]:
    all_time = Scope(ctx.project.id, 0, periods.LATEST_US)
    found = trace_list.page(trace_list.TraceFilter(all_time, **owner), limit=ROWS, cursor=ctx.cursor)
    return found.summaries, found.next_cursor


def _links(ctx: PageContext, totals: sessions.Totals, **owner: str) -> dict[str, Any]:
    # `last_us` is when the last trace started, so add a day to include its calls.
    query = ctx.during(totals.first_us, totals.last_us + DAY) | owner
    return {
        "calls_link": ctx.link("calls", **query),
        "failed_link": ctx.link("calls", **query, status="failed"),
    }
