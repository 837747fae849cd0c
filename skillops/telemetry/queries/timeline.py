"""A scope divided into the time buckets of a chart, and the stats of each bucket."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, time, timedelta, tzinfo
from functools import cached_property
from itertools import pairwise

from skillops.core.times import DAY, HOUR, MINUTE, to_datetime, to_us
from skillops.telemetry.queries import metrics
from skillops.telemetry.queries.metrics import Stats
from skillops.telemetry.scope import Scope

BUCKET_SIZES = [MINUTE, 5 * MINUTE, HOUR, 3 * HOUR, 6 * HOUR, DAY, 7 * DAY, 28 * DAY, 364 * DAY]


@dataclass(frozen=True)
class Timeline:
    scope: Scope
    zone: tzinfo
    max_buckets: int = 100

    @cached_property
    def step_us(self) -> int:
        """The smallest bucket size that divides the period into at most `max_buckets`."""
        length = self.scope.end_us - self.scope.start_us
        return next((size for size in BUCKET_SIZES if length / size <= self.max_buckets), BUCKET_SIZES[-1])

    @property
    def first_midnight(self) -> datetime:
        return datetime.combine(to_datetime(self.scope.start_us, self.zone).date(), time(), self.zone)

    @cached_property
    def starts(self) -> list[int]:
        """The buckets' starts, in microseconds. The first is at or before the scope's start.

        They are round local times, except that buckets of an hour or more start on whole UTC hours, as
        rollups do. So in India a day runs from 23:30.
        """
        start_us, end_us, step = self.scope.start_us, self.scope.end_us, self.step_us
        if step <= HOUR:
            return list(range(start_us - start_us % step, max(end_us, start_us + 1), step))
        moment = self.first_midnight
        starts: list[int] = []
        while (at_us := to_us(moment) // HOUR * HOUR) < end_us or not starts:
            starts = [at_us] if at_us <= start_us else [*starts, at_us]
            moment += timedelta(microseconds=step)  # on the wall clock, so that days follow daylight saving
        return starts

    @cached_property
    def windows(self) -> list[tuple[int, int]]:
        """Each bucket's (start, end), with the first and last clipped to the scope."""
        return list(pairwise([self.scope.start_us, *self.starts[1:], self.scope.end_us]))

    def stats(self, counts: Sequence[str] = metrics.COUNTS, *, percentiles: bool = True) -> list[Stats]:
        groups = metrics.grouped(self.scope, starts=self.starts, counts=counts, percentiles=percentiles)
        return [groups.get((start,)) or Stats() for start in self.starts]

    def by_skill(self, counts: Sequence[str]) -> dict[str, list[Stats]]:
        groups = metrics.grouped(self.scope, ["skill"], starts=self.starts, counts=counts, percentiles=False)
        indexes, no_calls = {start: index for index, start in enumerate(self.starts)}, Stats()
        series: dict[str, list[Stats]] = defaultdict(lambda: [no_calls] * len(self.starts))
        for (skill, start), stats in groups.items():
            series[skill][indexes[start]] = stats
        return dict(series)


@dataclass(frozen=True)
class SkillStats:
    total: Stats
    buckets: list[Stats]
    versions: dict[str, Stats]  # every version, even if the scope names one; the most called first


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
