"""The box on every page."""

from django.http import HttpResponse
from django.shortcuts import redirect

from dashboards.pages.base import Visit, page
from dashboards.selecting import MAX_TEXT
from skillops.addresses import item_path, trace_path
from skillops.masking import policies
from skillops.telemetry import explorer, ids, periods, sessions, traces
from skillops.telemetry.queue.base import Backlog
from skillops.telemetry.scope import Scope
from skillops.telemetry.selection import Selection

TEXT_DAYS = 30


@page()
def find(visit: Visit) -> HttpResponse:
    typed = visit.request.GET.get("q", "")
    backlog = visit.backlog  # before the look-up, or a trace stored in between would be in neither
    # An id may itself start or end with a space, so what was typed comes first.
    for spelling in dict.fromkeys((typed, typed.strip())):
        if 0 < len(spelling) <= ids.MAX_LENGTH and (address := _by_id(visit, spelling)):
            return redirect(address)
    text, period = typed.strip(), f"{TEXT_DAYS}d"
    # A page that is waiting for the queue asks again for ids only, since reading text is costly.
    searched = 0 < len(text) <= MAX_TEXT and visit.request.GET.get("only") != "ids"
    if searched:
        scope = Scope(visit.project.id, *periods.window(period=period, zone=visit.project.zone))
        selection = Selection(scope, text, masker=policies.widest(visit.project.id))
        if explorer.page(selection, order="newest", limit=1)[0]:
            return redirect(visit.link("calls", q=text, period=period, via="find"))
    return nothing(visit, text, backlog, days=TEXT_DAYS if searched else 0, from_box=True)


def _by_id(visit: Visit, wanted: str) -> str | None:
    project = visit.project
    if traces.hours_of(project.id, wanted):
        return trace_path(project, ids.canonical(wanted))
    if sessions.exists(project.id, "session_id", wanted):
        return item_path(project, "sessions", wanted)
    if sessions.exists(project.id, "user_id", wanted):
        return item_path(project, "users", wanted)
    return None


def nothing(
    visit: Visit,
    wanted: str,
    backlog: Backlog | None,
    status: int = 200,
    days: int = 0,
    from_box: bool = False,
) -> HttpResponse:
    """Say that no trace has this id, where else it was looked for, and whether a trace still could."""
    response = visit.render(
        "find",
        wanted=wanted,
        backlog=backlog,
        too_long=len(wanted) > ids.MAX_LENGTH,
        limit=ids.MAX_LENGTH,
        days=days,
        from_box=from_box,
        searchable=from_box and 0 < len(wanted) <= MAX_TEXT,
    )
    response.status_code = status
    return response
