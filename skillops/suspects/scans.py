"""Asking for scans and seeing them through. A scan stays pending until its suspects are stored."""

import logging
from collections.abc import Callable

from django.db import OperationalError, transaction
from django.db.models import F, QuerySet
from django.utils.translation import gettext as _

from skillops import clock
from skillops.accounts.models import Project, User
from skillops.core import times
from skillops.core.errors import Conflict, Unavailable
from skillops.lifetime import retention
from skillops.storage import queue
from skillops.storage.clickhouse.errors import is_outage
from skillops.suspects.models import Scan
from skillops.suspects.weeks import Week

logger = logging.getLogger(__name__)

# For a scan that kills its process. An outage of storage does not count.
MAX_ATTEMPTS = 4
OTHER_PERIODS_KEPT = 5


def pending() -> QuerySet[Scan]:
    return Scan.objects.filter(state=Scan.State.PENDING)


@transaction.atomic
def request(*, project: Project, start_us: int, end_us: int, by: User | None) -> Scan:
    """Joins a waiting scan of the same window. One that has begun may have missed the latest spans."""
    if has_expired(project, end_us):
        raise Conflict(_("The traces of that period have expired, so there is nothing to scan."))
    window = {"project": project, "start_us": start_us, "end_us": end_us}
    scan = pending().filter(**window, attempts=0).last() or Scan(**window)
    scan.requested_by, scan.requested_at, scan.automatic = by, clock.now(), False
    scan.save()
    return scan


def has_expired(project: Project, end_us: int) -> bool:
    return 0 < end_us <= retention.earliest_us(project.id)


def latest(project: Project, start_us: int, end_us: int) -> Scan | None:
    return project.scans.filter(start_us=start_us, end_us=end_us, state=Scan.State.DONE).last()


def latest_requested(project: Project) -> Scan | None:
    """Of the finished scans, the last that someone asked for, else the server's own of the latest week."""
    done = project.scans.filter(state=Scan.State.DONE)
    return (
        done.filter(automatic=False).order_by("requested_at", "id").last() or done.order_by("end_us").last()
    )


def next_due() -> Scan | None:
    """The first scan for which every span accepted before it was requested is stored."""
    for scan in pending().order_by("automatic", "id"):
        oldest_us = queue.get().backlog(scan.project_id).oldest_pending_us
        if oldest_us is None or oldest_us > times.to_us(scan.requested_at):
            return scan
    return None


def perform(scan: Scan) -> None:
    """The work itself, in this process."""
    from skillops.suspects import scanning

    try:
        scanning.run(scan)
    except Exception as error:
        if is_outage(error):
            raise
        logger.exception("Scan %s failed", scan.id)
        _fail(scan, f"{type(error).__name__}: {error}".partition("Stack trace")[0][:1000])


def run_due(work: Callable[[Scan], None] = perform) -> None:
    while scan := next_due():
        if scan.attempts >= MAX_ATTEMPTS:
            _fail(scan, f"The scan's process died {MAX_ATTEMPTS} times, perhaps for lack of memory.")
        # A request that has just joined it may be waiting for more spans.
        elif pending().filter(pk=scan.pk, requested_at=scan.requested_at).update(attempts=F("attempts") + 1):
            try:
                work(scan)
            except (Unavailable, OperationalError):
                forgive(scan)
                raise
        _prune(scan.project)


def forgive(scan: Scan) -> None:
    """The attempt was cut short by no fault of the scan's."""
    pending().filter(pk=scan.pk).update(attempts=scan.attempts)


def _fail(scan: Scan, error: str) -> None:
    pending().filter(pk=scan.pk).update(state=Scan.State.FAILED, error=error, finished_at=clock.now())


def _prune(project: Project) -> None:
    """Keep each week's latest scan, those of the last few other periods, and the one shown by default."""
    shown = latest_requested(project)
    scanned: set[tuple[int, int]] = set()
    others = 0
    for scan in list(project.scans.exclude(state=Scan.State.PENDING).order_by("-id")):
        window = scan.start_us, scan.end_us
        week = Week.holding(times.to_datetime(scan.start_us + times.DAY), project.zone)
        weekly = window == (week.start_us, week.end_us)
        others += not weekly
        if scan != shown and (window in scanned or (not weekly and others > OTHER_PERIODS_KEPT)):
            scan.delete()
        elif scan.state == Scan.State.DONE:
            scanned.add(window)
