"""Asking for scans and seeing them through. A scan stays pending until its suspects are stored."""

import logging
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

from django.db import OperationalError, transaction
from django.db.models import F, QuerySet
from django.utils.translation import gettext as _

from skillops import clock
from skillops.accounts.models import Project, User
from skillops.core import times
from skillops.core.errors import Conflict, Unavailable
from skillops.quality.suspects import queries
from skillops.quality.suspects.models import Scan
from skillops.quality.suspects.weeks import Week
from skillops.retention import policies
from skillops.storage import queue
from skillops.storage.clickhouse.errors import is_outage

logger = logging.getLogger(__name__)

# For a scan that kills its process. An outage of storage does not count.
MAX_ATTEMPTS = 4
MAX_CUSTOM_PERIODS = 5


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
    return 0 < end_us <= policies.earliest_us(project.id)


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


def run_in_process(scan: Scan) -> None:
    """The work itself, in this process."""
    from skillops.quality.suspects import ranking

    try:
        ranking.run(scan)
    except Exception as error:
        if is_outage(error):
            raise
        logger.exception("Scan %s failed", scan.id)
        _fail(scan, f"{type(error).__name__}: {error}".partition("Stack trace")[0][:1000])


def run_due(work: Callable[[Scan], None] = run_in_process) -> None:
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
        _delete_old_scans(scan.project)


def forgive(scan: Scan) -> None:
    """The attempt was cut short by no fault of the scan's."""
    pending().filter(pk=scan.pk).update(attempts=scan.attempts)


def _fail(scan: Scan, error: str) -> None:
    pending().filter(pk=scan.pk).update(state=Scan.State.FAILED, error=error, finished_at=clock.now())


def _delete_old_scans(project: Project) -> None:
    """Keep each week's latest scan, those of the last few other periods, and the one shown by default."""
    shown = latest_requested(project)
    scanned: set[tuple[int, int]] = set()
    others = 0
    for scan in list(project.scans.exclude(state=Scan.State.PENDING).order_by("-id")):
        window = scan.start_us, scan.end_us
        week = Week.holding(times.to_datetime(scan.start_us + times.DAY), project.zone)
        weekly = window == (week.start_us, week.end_us)
        others += not weekly
        if scan != shown and (window in scanned or (not weekly and others > MAX_CUSTOM_PERIODS)):
            scan.delete()
        elif scan.state == Scan.State.DONE:
            scanned.add(window)


SINGLE_THREAD_ENV = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1")
POLL_S = 0.5


def run_in_subprocess(scan: Scan) -> None:
    command = [sys.executable, "-m", "skillops.quality.suspects.scan_process", str(scan.id)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=os.environ | SINGLE_THREAD_ENV) as child:
        while child.poll() is None:
            with suppress(subprocess.TimeoutExpired):
                child.wait(POLL_S)
            if scan.automatic and (due := next_due()) and not due.automatic:
                child.kill()
                forgive(scan)
                return
    if child.returncode == os.EX_TEMPFAIL:
        raise Unavailable("Storage is not answering.")


RESCAN_AFTER = timedelta(days=1)


def schedule_weekly() -> None:
    for project in Project.objects.all():
        this_week = Week.holding(clock.now(), project.zone)
        for week in (this_week.shifted(-1), this_week):
            window = {"start_us": week.start_us, "end_us": week.end_us}
            if project.scans.filter(**window, requested_at__gt=clock.now() - RESCAN_AFTER).exists():
                continue
            if _has_new_traffic(project, week):
                Scan.objects.get_or_create(
                    project=project,
                    start_us=week.start_us,
                    end_us=week.end_us,
                    automatic=True,
                    state=Scan.State.PENDING,
                )


def _has_new_traffic(project: Project, week: Week) -> bool:
    last = latest(project, week.start_us, week.end_us)
    seen = last.calls + last.turns_without_call if last else 0
    if queries.count(project.id, week.start_us, week.end_us) > seen:
        return True
    # Once the week's first days have expired, its count can fall while new calls arrive.
    since_us = times.to_us(last.finished_at) if last and last.finished_at else week.end_us
    return since_us < week.end_us and queries.count(project.id, since_us, week.end_us) > 0
