"""A scope divided into the time buckets of a chart."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import tzinfo
from functools import cached_property
from itertools import pairwise

from skillops.telemetry import metrics, periods
from skillops.telemetry.metrics import Stats
from skillops.telemetry.scope import Scope


@dataclass(frozen=True)
class Timeline:
    scope: Scope
    zone: tzinfo
    most: int = periods.MAX_BUCKETS

    @cached_property
    def step_us(self) -> int:
        return periods.step_for(self.scope.start_us, self.scope.end_us, self.most)

    @cached_property
    def starts(self) -> list[int]:
        return periods.bucket_starts(self.scope.start_us, self.scope.end_us, self.zone, self.most)

    @cached_property
    def windows(self) -> list[tuple[int, int]]:
        """Each bucket's [from, to), the first and last cut to the scope."""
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
        places, nothing = {start: place for place, start in enumerate(self.starts)}, Stats()
        series: dict[str, list[Stats]] = defaultdict(lambda: [nothing] * len(self.starts))
        for (value, start), stats in found.items():
            series[value][places[start]] = stats
        return dict(series)
