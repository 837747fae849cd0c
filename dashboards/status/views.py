from contextlib import suppress

from django.http import HttpResponse
from django.utils.translation import gettext_lazy

from dashboards.common.pages import PageContext, page
from skillops.core.errors import Unavailable
from skillops.operations import pipeline_status
from skillops.operations.stores import StoreStatus
from skillops.storage import queue

SHOWN = 200
LOW_FREE_SHARE = 0.1
# For each store: what it holds, and what its outage means.
ROLES = {
    "queue": (
        gettext_lazy("Queue"),
        gettext_lazy("Senders are told to try again. Nothing that was accepted is lost."),
    ),
    "clickhouse": (
        gettext_lazy("Spans and figures"),
        gettext_lazy("Accepted spans wait in the queue. Rollouts and approvals keep working."),
    ),
    "database": (gettext_lazy("People, tokens and the registry"), ""),
}


@page("settings")
def status(ctx: PageContext) -> HttpResponse:
    found, parked = pipeline_status.for_project(ctx.project.id), []
    if found.parked:
        with suppress(Unavailable):
            parked = queue.get().parked(ctx.project.id)[:SHOWN]
    if found.parked is None:
        ctx.backlog = None  # or the banner would wait for the queue a second time
    return ctx.render(
        "status/page.html",
        report=found,
        oldest_ms=(found.oldest_age_s or 0) * 1000,
        silence_ms=None if found.worker_silence_s is None else found.worker_silence_s * 1000,
        stores=[(store, *ROLES[store.role], _low(store)) for store in found.stores],
        parked=parked,
    )


def _low(store: StoreStatus) -> bool:
    return store.free_bytes is not None and store.free_bytes < LOW_FREE_SHARE * (store.total_bytes or 0)
