"""A scope divided into the time buckets of a chart, and the stats of each bucket."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import tzinfo
from functools import cached_property
from itertools import pairwise

from skillops.telemetry import periods
from skillops.telemetry.queries import metrics
from skillops.telemetry.queries.metrics import Stats
from skillops.telemetry.scope import Scope


@dataclass(frozen=True)
class Timeline:
    scope: Scope
    zone: tzinfo
    max_buckets: int = periods.MAX_BUCKETS

    @cached_property
    def step_us(self) -> int:
        return periods.step_for(self.scope.start_us, self.scope.end_us, self.max_buckets)

    @cached_property
    def starts(self) -> list[int]:
        return periods.bucket_starts(self.scope.start_us, self.scope.end_us, self.zone, self.max_buckets)

    @cached_property
    def windows(self) -> list[tuple[int, int]]:
        """Each bucket's (start, end), with the first and last clipped to the scope."""
        edges = [self.scope.start_us, *self.starts[1:], self.scope.end_us]
        return list(pairwise(edges))

    def stats(self, counts: Sequence[str] = metrics.COUNTS, *, percentiles: bool = True) -> list[Stats]:
        found = metrics.grouped(self.scope, starts=self.starts, counts=counts, percentiles=percentiles)
        return [found.get((start,)) or Stats() for start in self.starts]

    def stats_by(
        self, dimension: str, counts: Sequence[str] = metrics.COUNTS, *, percentiles: bool = True
    ) -> dict[str, list[Stats]]:
        found = metrics.grouped(
            self.scope, [dimension], starts=self.starts, counts=counts, percentiles=percentiles
        )
        indexes, empty = {start: index for index, start in enumerate(self.starts)}, Stats()
        series: dict[str, list[Stats]] = defaultdict(lambda: [empty] * len(self.starts))
        for (value, start), stats in found.items():
            series[value][indexes[start]] = stats
        return dict(series)


@dataclass(frozen=True)
class SkillStats:
    total: Stats
    buckets: list[Stats]
    versions: dict[str, Stats]  # all of them, whatever the scope's version, the most called first


def skill_stats(timeline: Timeline) -> SkillStats:
    """Return one skill's totals, buckets and versions, from a single read of the rollup to save time."""
    scope = timeline.scope
    by_version: dict[str, list[Stats]] = defaultdict(list)
    by_start: dict[int, list[Stats]] = defaultdict(list)
    cells = metrics.grouped(scope.replace(version=None), ["version"], starts=timeline.starts)
    for (version, start), stats in cells.items():
        by_version[version].append(stats)
        if scope.version in (None, version):
            by_start[start].append(stats)
    versions = {version: metrics.combine(parts) for version, parts in by_version.items()}
    return SkillStats(
        metrics.combine(stats for version, stats in versions.items() if scope.version in (None, version)),
        [metrics.combine(by_start[start]) for start in timeline.starts],
        metrics.most_called_first(versions),
    )
