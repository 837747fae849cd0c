"""The requests that the guard thinks a rollout has moved to another skill, which lead the review queue.

They are the suspects of a scan of their own, so that masking, erasure and retention treat them as any other.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from django.db.models import QuerySet

from skillops import clock
from skillops.accounts.models import Project
from skillops.core import times
from skillops.quality.suspects.models import Scan, Suspect
from skillops.quality.suspects.weeks import Week
from skillops.registry.models import Skill
from skillops.telemetry.scope import Scope


def store(skill: Skill, version: str, period: Scope, requests: Sequence[Mapping[str, Any]]) -> None:
    """Each request has the fields of a choice, and the `suggested_skill` that it may have been taken from."""
    scan = skill.project.scans.create(
        start_us=period.start_us,
        end_us=period.end_us,
        by_guard=True,
        state=Scan.State.DONE,
        finished_at=clock.now(),
    )
    reasons = [{"code": "moved", "changed": skill.title, "version": version}]
    Suspect.objects.bulk_create(
        Suspect(scan=scan, rank=rank, score=0.5, reasons=reasons, **fields)
        for rank, fields in enumerate(requests, 1)
    )


def for_week(project: Project, week: Week) -> QuerySet[Suspect]:
    """Those found in the week or the one before, so that Monday hides none. The latest shift comes first."""
    found = (times.to_datetime(week.shifted(-1).start_us), times.to_datetime(week.end_us))
    rows = Suspect.objects.filter(scan__project=project, scan__by_guard=True, scan__finished_at__range=found)
    return rows.order_by("-scan_id", "rank")
