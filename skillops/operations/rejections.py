"""What a project's intake turned away lately, by reason."""

from dataclasses import dataclass

from skillops.core import times
from skillops.operations.models import Reason, Rejections
from skillops.operations.tallies import KEPT_HOURS


@dataclass
class Rejected:
    reason: Reason
    last_us: int
    example: str
    last_day: int = 0
    last_week: int = 0


def recent(project_id: int) -> list[Rejected]:
    """The latest first. A day is this hour and the 23 before it."""
    hour = times.now_us() // times.HOUR
    rows = Rejections.objects.filter(project_id=project_id, hour__gt=hour - KEPT_HOURS)
    found: dict[str, Rejected] = {}
    for row in rows.order_by("-last_us"):
        one = found.setdefault(row.reason, Rejected(Reason(row.reason), row.last_us, row.example))
        one.last_week += row.total
        one.last_day += row.total if row.hour > hour - 24 else 0
    return list(found.values())
