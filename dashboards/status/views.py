"""The Status page: the queue, the worker, the stores, rejected requests and parked batches."""

from contextlib import suppress

from django.http import HttpResponse
from django.utils.translation import gettext_lazy as _

from dashboards.common.pages import PageContext, page
from skillops.core.errors import Unavailable
from skillops.operations import pipeline
from skillops.operations.stores import StoreStatus
from skillops.storage import queue

MAX_PARKED_SHOWN = 200
LOW_FREE_SHARE = 0.1
# For each store: what it holds, and what its outage means.
STORE_DESCRIPTIONS = {
    "queue": (_("Queue"), _("Senders are told to try again. Nothing that was accepted is lost.")),
    "clickhouse": (
        _("Spans and metrics"),
        _("Accepted spans wait in the queue. Rollouts and approvals keep working."),
    ),
    "database": (_("Members, tokens and the registry"), ""),
}


@page("settings")
def status(ctx: PageContext) -> HttpResponse:
    report, parked_batches = pipeline.project_status(ctx.project.id), []
    if report.parked:
        with suppress(Unavailable):
            parked_batches = queue.get().parked(ctx.project.id)[:MAX_PARKED_SHOWN]
    if report.parked is None:
        ctx.backlog = None  # the queue is down, so stop the page's banner from asking the queue again
    return ctx.render(
        "status/page.html",
        report=report,
        oldest_wait_ms=(report.oldest_age_s or 0) * 1000,
        worker_silence_ms=None if report.worker_silence_s is None else report.worker_silence_s * 1000,
        stores=[(store, *STORE_DESCRIPTIONS[store.role], _is_low_on_space(store)) for store in report.stores],
        parked_batches=parked_batches,
    )


def _is_low_on_space(store: StoreStatus) -> bool:
    return store.free_bytes is not None and store.free_bytes < LOW_FREE_SHARE * (store.total_bytes or 0)
