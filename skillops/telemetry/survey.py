"""Every skill over one period, beside the period before."""

from datetime import tzinfo
from functools import cached_property
from typing import Any

from skillops.telemetry import ahead, attention, metrics
from skillops.telemetry.metrics import Stats
from skillops.telemetry.scope import DIMENSIONS, Scope
from skillops.telemetry.timeline import Timeline

BUCKETS = 60
COUNTS = (
    *metrics.HEADLINE,
    *("passed_up", "total_ms", "input_tokens", "output_tokens"),
    *("with_params", "with_context", "with_result", "with_user"),
)


class Survey:
    def __init__(self, scope: Scope, zone: tzinfo) -> None:
        self.timeline = Timeline(scope, zone, BUCKETS)
        now = ahead.start(metrics.by_skill, scope, COUNTS)
        before = ahead.start(metrics.by_skill, scope.previous, metrics.HEADLINE)
        self.buckets = self.timeline.stats_by("skill", attention.COUNTS, percentiles=False)
        self.now, self.before = now.result(), before.result()

    def totals(self) -> list[Stats]:
        """The buckets of all skills together."""
        sums: list[dict[str, Any]] = [
            {
                name: sum(getattr(series[place], name) for series in self.buckets.values())
                for name in attention.COUNTS
            }
            for place in range(len(self.timeline.starts))
        ]
        return [Stats(**counts) for counts in sums]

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
