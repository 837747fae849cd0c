"""The box on every page."""

from django.http import HttpResponse
from django.shortcuts import redirect

from dashboards.pages.base import Visit, page
from skillops.addresses import trace_path
from skillops.telemetry import ids, traces
from skillops.telemetry.queue.base import Backlog


@page()
def find(visit: Visit) -> HttpResponse:
    typed = visit.request.GET.get("q", "")
    backlog = visit.backlog  # before the look-up, or a trace stored in between would be in neither
    # An id may itself start or end with a space, so what was typed comes first.
    for spelling in dict.fromkeys((typed, typed.strip())):
        if 0 < len(spelling) <= ids.MAX_LENGTH and traces.hours_of(visit.project.id, spelling):
            return redirect(trace_path(visit.project, ids.canonical(spelling)))
    return nothing(visit, typed.strip(), backlog)


def nothing(visit: Visit, wanted: str, backlog: Backlog | None, status: int = 200) -> HttpResponse:
    """Say that no trace has this id, and whether one still could."""
    response = visit.render(
        "find", wanted=wanted, backlog=backlog, too_long=len(wanted) > ids.MAX_LENGTH, limit=ids.MAX_LENGTH
    )
    response.status_code = status
    return response
