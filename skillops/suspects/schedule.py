"""The server's own scans of this week and the last."""

from datetime import timedelta

from skillops import clock
from skillops.accounts.models import Project
from skillops.core import times
from skillops.suspects import scans
from skillops.suspects.models import Scan
from skillops.suspects.weeks import Week
from skillops.telemetry.queries import routing

EVERY = timedelta(days=1)


def plan() -> None:
    for project in Project.objects.all():
        this_week = Week.holding(clock.now(), project.zone)
        for week in (this_week.shifted(-1), this_week):
            window = {"start_us": week.start_us, "end_us": week.end_us}
            if project.scans.filter(**window, requested_at__gt=clock.now() - EVERY).exists():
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
    last = scans.latest(project, week.start_us, week.end_us)
    seen = last.calls + last.turns_without_call if last else 0
    if routing.count(project.id, week.start_us, week.end_us) > seen:
        return True
    # Once the week's first days have expired, its count can fall while new calls arrive.
    since_us = times.to_us(last.finished_at) if last and last.finished_at else week.end_us
    return since_us < week.end_us and routing.count(project.id, since_us, week.end_us) > 0
