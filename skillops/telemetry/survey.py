"""Every skill over one period, beside the period before."""

from dataclasses import dataclass
from datetime import tzinfo
from functools import cached_property

from skillops.telemetry import attention, metrics
from skillops.telemetry.metrics import Stats
from skillops.telemetry.scope import DIMENSIONS, Scope
from skillops.telemetry.timeline import Timeline

BUCKETS = 60


@dataclass(frozen=True)
class Survey:
    scope: Scope
    zone: tzinfo

    @cached_property
    def now(self) -> dict[str, Stats]:
        return metrics.by_skill(self.scope)

    @cached_property
    def before(self) -> dict[str, Stats]:
        return metrics.by_skill(self.scope.previous)

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline(self.scope, self.zone, BUCKETS)

    @cached_property
    def buckets(self) -> dict[str, list[Stats]]:
        return self.timeline.stats_by("skill", attention.COUNTS, percentiles=False)

    @cached_property
    def worsenings(self) -> list[attention.Worsening]:
        windows = self.timeline.windows
        return attention.find(now=self.now, before=self.before, buckets=self.buckets, windows=windows)


def values_seen(scope: Scope) -> dict[str, list[str]]:
    """What each filter could be set to in the period, for the scope's skill if it has one."""
    names = [name for name in DIMENSIONS if name != "skill"]
    unfiltered = scope.but(**dict.fromkeys(names))
    cells = metrics.grouped(unfiltered, names, counts=["calls"], percentiles=False)
    return {name: sorted({cell[place] for cell in cells}) for place, name in enumerate(names)}
