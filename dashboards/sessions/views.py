"""A conversation's traces strung together, and everything that one user asked."""

from django.http import HttpResponse

from dashboards.common.pages import PageContext, page
from skillops.core.times import DAY
from skillops.telemetry import periods
from skillops.telemetry.queries import sessions, trace_list
from skillops.telemetry.rows import TraceSummary
from skillops.telemetry.scope import Scope

ROWS = 50
STEPS_A_TURN = 12


@page()
def session(ctx: PageContext, session_id: str = "") -> HttpResponse:
    query, project_id = ctx.request.GET, ctx.project.id
    totals = sessions.totals(project_id, "session_id", session_id or query.get("id", ""))
    turns, next_cursor = _turns(ctx, session_id=totals.id)
    steps = sessions.first_calls(project_id, turns, STEPS_A_TURN)
    return ctx.render(
        "sessions/session.html",
        totals=totals,
        turns=[(turn, steps[turn.trace_id], turn.calls - len(steps[turn.trace_id])) for turn in turns],
        next_cursor=next_cursor,
        **_links(ctx, totals, session_id=totals.id),
    )


@page()
def user(ctx: PageContext, user_id: str = "") -> HttpResponse:
    query, project_id = ctx.request.GET, ctx.project.id
    totals = sessions.totals(project_id, "user_id", user_id or query.get("id", ""))
    by_session, cursor = query.get("view") == "sessions", query.get("cursor", "")
    rows, next_cursor = (
        sessions.user_sessions(project_id, totals.id, limit=ROWS, cursor=cursor)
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


def _turns(
    ctx: PageContext, session_id: str | None = None, user_id: str | None = None
) -> tuple[list[TraceSummary], str | None]:
    always = Scope(ctx.project.id, 0, periods.LATEST_US)
    wanted = trace_list.TraceFilter(always, session_id=session_id, user_id=user_id)
    found = trace_list.page(wanted, limit=ROWS, cursor=ctx.request.GET.get("cursor", ""))
    return found.summaries, found.next_cursor


def _links(ctx: PageContext, totals: sessions.Totals, **who: str) -> dict[str, str]:
    # The last trace's calls come after its start.
    query = ctx.during(totals.first_us, totals.last_us + DAY) | who
    return {
        "calls_link": ctx.link("calls", **query),
        "failed_link": ctx.link("calls", **query, status="failed"),
    }
