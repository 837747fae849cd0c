"""A conversation's traces strung together, and everything that one user asked."""

from django.http import HttpResponse

from dashboards.common.pages import Visit, page
from skillops.core.times import DAY
from skillops.telemetry import periods
from skillops.telemetry.queries import sessions, trace_list
from skillops.telemetry.rows import TraceSummary
from skillops.telemetry.scope import Scope

ROWS = 50
STEPS_A_TURN = 12


@page()
def session(visit: Visit, session_id: str = "") -> HttpResponse:
    query, project_id = visit.request.GET, visit.project.id
    totals = sessions.totals(project_id, "session_id", session_id or query.get("id", ""))
    turns, following = _turns(visit, session_id=totals.id)
    steps = sessions.first_calls(project_id, turns, STEPS_A_TURN)
    return visit.render(
        "sessions/session.html",
        totals=totals,
        turns=[(turn, steps[turn.trace_id], turn.calls - len(steps[turn.trace_id])) for turn in turns],
        following=following,
        **_links(visit, totals, session_id=totals.id),
    )


@page()
def user(visit: Visit, user_id: str = "") -> HttpResponse:
    query, project_id = visit.request.GET, visit.project.id
    totals = sessions.totals(project_id, "user_id", user_id or query.get("id", ""))
    by_session, cursor = query.get("view") == "sessions", query.get("cursor", "")
    rows, following = (
        sessions.user_sessions(project_id, totals.id, limit=ROWS, cursor=cursor)
        if by_session
        else _turns(visit, user_id=totals.id)
    )
    return visit.render(
        "sessions/user.html",
        totals=totals,
        rows=rows,
        by_session=by_session,
        following=following,
        **_links(visit, totals, user_id=totals.id),
    )


def _turns(
    visit: Visit, session_id: str | None = None, user_id: str | None = None
) -> tuple[list[TraceSummary], str | None]:
    always = Scope(visit.project.id, 0, periods.LATEST_US)
    wanted = trace_list.TraceFilter(always, session_id=session_id, user_id=user_id)
    found = trace_list.page(wanted, limit=ROWS, cursor=visit.request.GET.get("cursor", ""))
    return found.summaries, found.next_cursor


def _links(visit: Visit, totals: sessions.Totals, **who: str) -> dict[str, str]:
    # The last trace's calls come after its start.
    query = visit.during(totals.first_us, totals.last_us + DAY) | who
    return {
        "calls_link": visit.link("calls", **query),
        "failed_link": visit.link("calls", **query, status="failed"),
    }
