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

PAGE_SIZE = 50
CALLS_PER_TURN = 12


class SessionPageQuery(serializers.Serializer):
    id = Text("The session's or end user's id, if it cannot be part of the path.")
    view = Text("`sessions` groups an end user's traces by session.")


@page()
def session(ctx: PageContext, session_id: str = "") -> HttpResponse:
    query, project_id = ctx.query(SessionPageQuery), ctx.project.id
    totals = sessions.totals(project_id, "session_id", session_id or query["id"])
    turns, next_cursor = _trace_summaries(ctx, session_id=totals.id)
    calls = sessions.first_calls(project_id, turns, CALLS_PER_TURN)
    return ctx.render(
        "sessions/session.html",
        totals=totals,
        turns=[(turn, calls[turn.trace_id], turn.calls - len(calls[turn.trace_id])) for turn in turns],
        next_cursor=next_cursor,
        **_calls_links(ctx, totals, session_id=totals.id),
    )


@page()
def user(ctx: PageContext, user_id: str = "") -> HttpResponse:
    query, project_id = ctx.query(SessionPageQuery), ctx.project.id
    totals = sessions.totals(project_id, "user_id", user_id or query["id"])
    by_session = query["view"] == "sessions"
    rows: list[Any]
    if by_session:
        rows, next_cursor = sessions.user_sessions(project_id, totals.id, limit=PAGE_SIZE, cursor=ctx.cursor)
    else:
        rows, next_cursor = _trace_summaries(ctx, user_id=totals.id)
    return ctx.render(
        "sessions/user.html",
        totals=totals,
        rows=rows,
        by_session=by_session,
        next_cursor=next_cursor,
        **_calls_links(ctx, totals, user_id=totals.id),
    )


def _trace_summaries(ctx: PageContext, **id_filter: Any) -> tuple[list[TraceSummary], str | None]:
    trace_filter = trace_list.TraceFilter(Scope(ctx.project.id, 0, periods.LATEST_US), **id_filter)
    results = trace_list.page(trace_filter, limit=PAGE_SIZE, cursor=ctx.cursor)
    return results.summaries, results.next_cursor


def _calls_links(ctx: PageContext, totals: sessions.Totals, **id_filter: str) -> dict[str, Any]:
    # `last_us` is when the last trace started, so add a day to include its calls.
    query = ctx.during(totals.first_us, totals.last_us + DAY) | id_filter
    failed_link = ctx.link("calls", **query, status="failed")
    return {"calls_link": ctx.link("calls", **query), "failed_link": failed_link}
