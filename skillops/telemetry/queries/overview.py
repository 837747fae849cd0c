"""Every skill over one period, beside the period before."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import tzinfo
from functools import cached_property
from typing import Any

from skillops.storage.clickhouse import parallel
from skillops.telemetry.environments import is_production
from skillops.telemetry.queries import metrics, regressions
from skillops.telemetry.queries.metrics import Stats
from skillops.telemetry.queries.regressions import Regression
from skillops.telemetry.queries.timeline import Timeline
from skillops.telemetry.scope import DIMENSIONS, Scope

BUCKETS = 60
COUNTS = (
    *metrics.HEADLINE_COUNTS,
    *("passed_up", "total_ms", "input_tokens", "output_tokens"),
    *("with_params", "with_context", "with_result", "with_user"),
)
_COMPARED = (*regressions.COUNTS, "timed", "min_ms", "max_ms")  # what `attention` reads


class Overview:
    def __init__(self, scope: Scope, zone: tzinfo) -> None:
        self.timeline = Timeline(scope, zone, BUCKETS)
        both_periods = scope.replace(start_us=max(0, scope.previous.start_us))
        self._environments = parallel.start(
            metrics.grouped, both_periods, ["environment"], counts=["calls"], percentiles=False
        )
        self.current, self.previous, self.buckets = _read(self.timeline, COUNTS, metrics.HEADLINE_COUNTS)

    def totals(self) -> list[Stats]:
        """The buckets of all skills together."""
        sums: list[dict[str, Any]] = [
            {
                name: sum(getattr(series[place], name) for series in self.buckets.values())
                for name in regressions.COUNTS
            }
            for place in range(len(self.timeline.starts))
        ]
        return [Stats(**counts) for counts in sums]

    @cached_property
    def unmonitored_environments(self) -> list[str]:
        """The environments, such as staging, that are in the figures but not in `worsenings`."""
        if self.timeline.scope.environment is not None:
            return []
        return sorted(name for (name,) in self._environments.result() if not is_production(name))

    @cached_property
    def regressions(self) -> list[Regression]:
        timeline, now, before, buckets = self.timeline, self.current, self.previous, self.buckets
        if self.unmonitored_environments:
            timeline = replace(timeline, scope=timeline.scope.monitored)
            now, before, buckets = _read(timeline, _COMPARED, _COMPARED)
        return regressions.find(now=now, before=before, buckets=buckets, windows=timeline.windows)


def _read(
    timeline: Timeline, counts: Sequence[str], counts_before: Sequence[str]
) -> tuple[dict[str, Stats], dict[str, Stats], dict[str, list[Stats]]]:
    """By skill: the period, the one before, and the period's buckets."""
    now = parallel.start(metrics.by_skill, timeline.scope, counts)
    before = parallel.start(metrics.by_skill, timeline.scope.previous, counts_before)
    buckets = timeline.stats_by("skill", regressions.COUNTS, percentiles=False)
    return now.result(), before.result(), buckets


def filter_options(scope: Scope) -> dict[str, list[str]]:
    """What each filter could be set to in the period, for the scope's skill if it has one."""
    names = [name for name in DIMENSIONS if name != "skill"]
    unfiltered = scope.replace(**dict.fromkeys(names))
    cells = metrics.grouped(unfiltered, names, counts=["calls"], percentiles=False)
    return {name: sorted({cell[place] for cell in cells}) for place, name in enumerate(names)}
