"""A conversation's traces strung together, and everything that one user asked."""

from django.http import HttpResponse

from dashboards.pages.base import Visit, page
from skillops.telemetry import sessions
from skillops.telemetry.times import DAY

ROWS = 50
STEPS_A_TURN = 12


@page()
def session(visit: Visit, session_id: str = "") -> HttpResponse:
    query, project_id = visit.request.GET, visit.project.id
    totals = sessions.totals(project_id, "session_id", session_id or query.get("id", ""))
    turns, following = sessions.turns(
        project_id, "session_id", totals.id, limit=ROWS, cursor=query.get("cursor", "")
    )
    steps = sessions.steps(project_id, turns, STEPS_A_TURN)
    return visit.render(
        "sessions/session",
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
        sessions.of_user(project_id, totals.id, limit=ROWS, cursor=cursor)
        if by_session
        else sessions.turns(project_id, "user_id", totals.id, limit=ROWS, cursor=cursor)
    )
    return visit.render(
        "sessions/user",
        totals=totals,
        rows=rows,
        by_session=by_session,
        following=following,
        **_links(visit, totals, user_id=totals.id),
    )


def _links(visit: Visit, totals: sessions.Totals, **who: str) -> dict[str, str]:
    # The last trace's calls come after its start.
    query = visit.during(totals.first_us, totals.last_us + DAY) | who
    return {
        "calls_link": visit.link("calls", **query),
        "failed_link": visit.link("calls", **query, status="failed"),
    }
