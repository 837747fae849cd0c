"""Finds the skills whose success rate, fallback rate or latency got worse by more than chance explains.

A rate is tested twice: the whole period against the period before, and the worst run of time buckets against
all the rest, since a few bad hours vanish in a week's average. Each test is a likelihood ratio, with a
Bonferroni correction for the number of tests.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from skillops.telemetry.queries.metrics import Stats
from skillops.telemetry.rollups import latency

FALSE_ALARM_CHANCE = 0.05  # of any false regression among all skills and metrics
OVERDISPERSION = 1.5  # a retry often repeats a failure, so calls are worth less than independent trials
MIN_RISE = 0.01  # in the share of bad calls
MIN_FACTOR = 1.25  # how many times its baseline a rate or a latency must be
MIN_SLOWDOWN_MS = 20

# The counts that `find` reads from each bucket.
COUNTS = (
    *("calls", "succeeded", "failed", "failed_business"),
    *("first_attempts", "rescued_by_retry", "rescued_by_alternate", "lost"),
)


class Sample(NamedTuple):
    bad: int  # calls that failed, fell back or were slow, depending on the metric
    total: int

    @property
    def rate(self) -> float:
        return self.bad / self.total if self.total else 0


RATES: dict[str, Callable[[Stats], Sample]] = {
    "success_rate_excluding_business": lambda stats: Sample(stats.faults, stats.finished_excluding_business),
    "fallback_rate": lambda stats: Sample(stats.fallbacks, stats.first_attempts),
}


@dataclass(frozen=True)
class Regression:
    skill: str
    metric: str
    before: float  # the metric's baseline value
    after: float  # the metric's value from `start_us` to `end_us`
    start_us: int
    end_us: int
    ongoing: bool  # it lasts to the end of the period
    sample: int  # how many calls `after` is measured on
    affected: float  # how many more calls were bad than the baseline rate predicts


def find(
    *,
    current: Mapping[str, Stats],
    previous: Mapping[str, Stats],
    buckets: Mapping[str, Sequence[Stats]],
    windows: Sequence[tuple[int, int]],  # each bucket's start and end, in microseconds
) -> list[Regression]:
    """Return the regressions: ongoing ones first, then rates before latency, then by affected calls."""
    n_tests = len(current) * (2 * len(RATES) + 1)  # for each skill: two for each rate, and one for latency
    regressions: list[Regression] = []
    for skill, stats in current.items():
        old_stats = previous.get(skill) or Stats()
        for metric, sample in RATES.items():
            samples = [sample(bucket) for bucket in buckets.get(skill, ())]
            regressions += _rate_regression(skill, metric, samples, sample(old_stats), windows, n_tests)
        regressions += _latency_regression(skill, stats, old_stats, windows, n_tests)
    return sorted(regressions, key=lambda item: (not item.ongoing, item.metric == "p95_ms", -item.affected))


def _rate_regression(
    skill: str,
    metric: str,
    samples: Sequence[Sample],
    previous: Sample,
    windows: Sequence[tuple[int, int]],
    n_tests: int,
) -> Iterator[Regression]:
    period = _sum(samples)
    if not period.bad:
        return
    first, last = _worst_stretch(samples, _sum([period, previous]).rate)
    stretch = _sum(samples[first:last])
    rest = _sum([previous, *samples[:first], *samples[last:]])
    stretch_count = len(samples) * (len(samples) + 1) // 2
    margin, first, last, baseline, observed = max(
        (_margin(previous, period, n_tests), 0, len(samples), previous, period),
        (_margin(rest, stretch, n_tests * stretch_count), first, last, rest, stretch),
    )
    if margin <= 0:
        return
    # A few good calls at the very end do not show that the regression is over.
    ongoing = _log_likelihood_ratio(_sum(samples[last:]), observed) < math.log(1 / FALSE_ALARM_CHANCE)
    rates = [baseline.rate, observed.rate]
    before, after = rates if metric == "fallback_rate" else [1 - rate for rate in rates]
    start_us, end_us = windows[first][0], windows[last - 1][1]
    affected = observed.bad - baseline.rate * observed.total
    yield Regression(skill, metric, before, after, start_us, end_us, ongoing, observed.total, affected)


def _worst_stretch(samples: Sequence[Sample], average: float) -> tuple[int, int]:
    """The run of buckets with the most bad calls beyond a clearly raised rate (Kadane's algorithm)."""
    raised_rate = min(max(2 * average, average + 2 * MIN_RISE), (1 + average) / 2)
    best, excess, first = (-math.inf, 0, len(samples)), 0.0, 0
    for index, sample in enumerate(samples):
        if excess <= 0:
            excess, first = 0, index
        excess += sample.bad - raised_rate * sample.total
        if sample.total and excess > best[0]:
            best = (excess, first, index + 1)
    return best[1], best[2]


def _latency_regression(
    skill: str, stats: Stats, previous: Stats, windows: Sequence[tuple[int, int]], n_tests: int
) -> Iterator[Regression]:
    before, after = previous.p95_ms, stats.p95_ms
    if before is None or after is None or after < max(before * MIN_FACTOR, before + MIN_SLOWDOWN_MS):
        return
    # A call is slow if its bin lies above the previous p95. Half a bin is added, since that p95 is rounded.
    slow_ms = before * math.sqrt(latency.GROWTH)
    baseline, observed = (
        Sample(sum(n for bin_, n in part.histogram.items() if latency.middle(bin_) > slow_ms), part.timed)
        for part in (previous, stats)
    )
    if _margin(baseline, observed, n_tests) > 0:
        affected = observed.bad - baseline.rate * observed.total
        start_us, end_us = windows[0][0], windows[-1][1]
        yield Regression(skill, "p95_ms", before, after, start_us, end_us, True, observed.total, affected)


def _margin(baseline: Sample, observed: Sample, n_tests: int) -> float:
    """Positive when the rise is both large enough to matter and too large for chance."""
    if observed.rate < max(baseline.rate + MIN_RISE, min(baseline.rate * MIN_FACTOR, baseline.rate + 0.1)):
        return -math.inf
    return _log_likelihood_ratio(baseline, observed) / OVERDISPERSION - math.log(n_tests / FALSE_ALARM_CHANCE)


def _log_likelihood_ratio(baseline: Sample, observed: Sample) -> float:
    """The evidence that `observed` has a higher rate than `baseline`, against both having the same."""
    if observed.rate <= baseline.rate:
        return 0
    return _log_likelihood(baseline) + _log_likelihood(observed) - _log_likelihood(_sum([baseline, observed]))


def _log_likelihood(sample: Sample) -> float:
    return sum(n * math.log(n / sample.total) for n in (sample.bad, sample.total - sample.bad) if n)


def _sum(samples: Sequence[Sample]) -> Sample:
    return Sample(sum(sample.bad for sample in samples), sum(sample.total for sample in samples))
