"""Requesting, scheduling and running scans. A scan stays pending until its suspects are stored."""

import logging
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

from django.db import transaction
from django.utils.translation import gettext as _

from skillops import clock
from skillops.accounts import projects
from skillops.accounts.models import Project, User
from skillops.core import jobs, times
from skillops.core.errors import Conflict, Unavailable
from skillops.quality.suspects import queries
from skillops.quality.suspects.models import Scan
from skillops.quality.suspects.weeks import Week
from skillops.storage import queue

logger = logging.getLogger(__name__)

RESCAN_AFTER = timedelta(days=1)
MAX_CUSTOM_PERIODS = 5  # scans kept for periods other than whole weeks
POLL_S = 0.5
SINGLE_THREAD_ENV = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1")


@transaction.atomic
def request(*, project: Project, start_us: int, end_us: int, by: User | None) -> Scan:
    """Queue a scan, or reuse one of the same period that has not begun, and so cannot miss new spans."""
    if has_expired(project, end_us):
        raise Conflict(_("The traces of that period have expired, so there is nothing to scan."))
    period = {"project": project, "start_us": start_us, "end_us": end_us}
    scan = Scan.unfinished().filter(**period, attempts=0).last() or Scan(**period)
    scan.requested_by, scan.requested_at, scan.automatic = by, clock.now(), False
    scan.save()
    return scan


def has_expired(project: Project, end_us: int) -> bool:
    return 0 < end_us <= projects.expired_before_us(project.id)


def latest(project: Project, start_us: int, end_us: int) -> Scan | None:
    """The last finished scan of exactly this period."""
    return project.scans.filter(start_us=start_us, end_us=end_us, state=Scan.State.DONE).last()


def latest_requested(project: Project) -> Scan | None:
    """The last finished scan that someone asked for, or else the latest week's automatic scan."""
    finished = project.scans.filter(state=Scan.State.DONE, by_guard=False)
    requested_scans = finished.filter(automatic=False).order_by("requested_at", "id")
    return requested_scans.last() or finished.order_by("end_us").last()


def schedule_weekly() -> None:
    """Queue automatic scans of this week and the last, at most daily, where they have new traffic."""
    for project in Project.objects.all():
        this_week = Week.containing(clock.now(), project.zone)
        for week in (this_week.shifted(-1), this_week):
            period = {"start_us": week.start_us, "end_us": week.end_us}
            recent = project.scans.filter(**period, requested_at__gt=clock.now() - RESCAN_AFTER)
            if not recent.exists() and _has_new_traffic(project, week):
                project.scans.get_or_create(defaults=None, **period, automatic=True, state=Scan.State.PENDING)


def _has_new_traffic(project: Project, week: Week) -> bool:
    last_scan = latest(project, week.start_us, week.end_us)
    scanned_count = last_scan.calls + last_scan.turns_without_call if last_scan else 0
    if queries.count(project.id, week.start_us, week.end_us) > scanned_count:
        return True
    # Once the week's first days have expired, its count can fall while new calls arrive.
    since_us = times.to_us(last_scan.finished_at) if last_scan and last_scan.finished_at else week.end_us
    return since_us < week.end_us and queries.count(project.id, since_us, week.end_us) > 0


def next_due() -> Scan | None:
    """The first scan whose spans have all left the queue. Requested scans come before automatic scans."""
    for scan in Scan.due().order_by("automatic", "id"):
        if queue.is_consumed(scan.project_id, times.to_us(scan.requested_at)):
            return scan
    return None


def run_in_process(scan: Scan) -> None:
    from skillops.quality.suspects import ranking  # loads numpy and scipy, which the web process never needs

    try:
        ranking.run(scan, last_scan=latest(scan.project, scan.start_us, scan.end_us))
    except Exception as error:
        if jobs.is_outage(error):
            raise
        logger.exception("Scan %s failed", scan.id)
        scan.fail(jobs.describe_error(error))


def run_in_subprocess(scan: Scan) -> None:
    """Run the scan in a child process, which neither slows the worker's threads nor keeps its memory.

    An automatic scan is killed as soon as a requested scan is due, and runs again later.
    """
    command = [sys.executable, "-m", "skillops.quality.suspects.scan_process", str(scan.id)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=os.environ | SINGLE_THREAD_ENV) as child:
        while child.poll() is None:
            with suppress(subprocess.TimeoutExpired):
                child.wait(POLL_S)
            if scan.automatic and (next_scan := next_due()) and not next_scan.automatic:
                child.kill()
                scan.refund_attempt()  # being interrupted does not count as an attempt
                return
    if child.returncode == os.EX_TEMPFAIL:
        raise Unavailable("Storage is not answering.")


def run_due(run: Callable[[Scan], None] = run_in_process) -> None:
    while scan := next_due():
        if scan.attempts >= scan.MAX_ATTEMPTS:
            scan.fail(f"The scan's process died {scan.MAX_ATTEMPTS} times, perhaps for lack of memory.")
        elif scan.claim():  # counts an attempt, which is given back if storage is down
            with scan.refund_on_outage():
                run(scan)
        _delete_old_scans(scan.project)


def _delete_old_scans(project: Project) -> None:
    """Keep only each week's latest scan, the last few custom periods' scans, and the default scan."""
    default = latest_requested(project)  # the scan that is shown when no period is named
    kept_periods: set[tuple[int, int]] = set()
    n_custom = 0
    for scan in list(project.scans.filter(by_guard=False).exclude(Scan.UNFINISHED).order_by("-id")):
        period = scan.start_us, scan.end_us
        week = Week.containing(times.to_datetime(scan.start_us + times.DAY), project.zone)
        is_custom = period != (week.start_us, week.end_us)
        n_custom += is_custom
        if scan != default and (period in kept_periods or (is_custom and n_custom > MAX_CUSTOM_PERIODS)):
            scan.delete()
        elif scan.state == Scan.State.DONE:
            kept_periods.add(period)
