from django.http import HttpResponse

from dashboards.pages.base import Visit, page
from skillops.telemetry import queue

SHOWN = 200


@page("settings")
def backlog(visit: Visit) -> HttpResponse:
    return visit.render("settings/queue", parked=queue.get().parked(visit.project.id)[:SHOWN])
