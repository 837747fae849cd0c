"""The skills that got worse by more than chance explains, and since when.

A rate is compared twice: the whole period with the one before, and its worst stretch with all the rest, since
a few bad hours drown in a week's average. Each likelihood ratio must outweigh the number of comparisons.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from skillops.telemetry.queries.metrics import Stats
from skillops.telemetry.rollups import latency

FALSE_ALARM_CHANCE = 0.05  # for the whole list
CLUMPING = 1.5  # a retry often repeats a failure, so calls are worth less than independent trials
LEAST_RISE = 0.01
LEAST_FACTOR = 1.25
LEAST_SLOWDOWN_MS = 20

# What the buckets must hold.
COUNTS = (
    "calls",
    "succeeded",
    "failed",
    "failed_business",
    "first_attempts",
    "rescued_by_retry",
    "rescued_by_alternate",
    "lost",
)


class Tally(NamedTuple):
    bad: int
    of: int

    @property
    def rate(self) -> float:
        return self.bad / self.of if self.of else 0


RATES: dict[str, Callable[[Stats], Tally]] = {
    "success_rate_excluding_business": lambda stats: Tally(stats.faults, stats.finished_excluding_business),
    "fallback_rate": lambda stats: Tally(stats.fallbacks, stats.first_attempts),
}


@dataclass(frozen=True)
class Regression:
    skill: str
    metric: str
    before: float
    after: float
    start_us: int
    end_us: int
    ongoing: bool  # it lasts to the end of the period
    sample: int
    affected: float  # calls that went badly beyond the usual share


def find(
    *,
    now: Mapping[str, Stats],
    before: Mapping[str, Stats],
    buckets: Mapping[str, Sequence[Stats]],
    windows: Sequence[tuple[int, int]],
) -> list[Regression]:
    """What is still going on comes first, then what touched the most calls."""
    tests = len(now) * (2 * len(RATES) + 1)
    found: list[Regression] = []
    for skill, stats in now.items():
        previous = before.get(skill) or Stats()
        for metric, tally in RATES.items():
            tallies = [tally(bucket) for bucket in buckets.get(skill, ())]
            found += _worse_rate(skill, metric, tallies, tally(previous), windows, tests)
        found += _slower(skill, stats, previous, windows, tests)
    return sorted(found, key=lambda item: (not item.ongoing, item.metric == "p95_ms", -item.affected))


def _worse_rate(
    skill: str,
    metric: str,
    tallies: Sequence[Tally],
    previous: Tally,
    windows: Sequence[tuple[int, int]],
    tests: int,
) -> Iterator[Regression]:
    whole = _sum(tallies)
    if not whole.bad:
        return
    first, last = _worst_stretch(tallies, _sum([whole, previous]).rate)
    stretch = _sum(tallies[first:last])
    rest = _sum([previous, *tallies[:first], *tallies[last:]])
    stretches = len(tallies) * (len(tallies) + 1) // 2
    margin, first, last, usual, seen = max(
        (_margin(previous, whole, tests), 0, len(tallies), previous, whole),
        (_margin(rest, stretch, tests * stretches), first, last, rest, stretch),
    )
    if margin <= 0:
        return
    # A few good calls at the very end do not show that it is over.
    ongoing = _evidence(_sum(tallies[last:]), seen) < math.log(1 / FALSE_ALARM_CHANCE)
    rates = (usual.rate, seen.rate) if metric == "fallback_rate" else (1 - usual.rate, 1 - seen.rate)
    start_us, end_us = windows[first][0], windows[last - 1][1]
    yield Regression(
        skill, metric, *rates, start_us, end_us, ongoing, seen.of, seen.bad - usual.rate * seen.of
    )


def _worst_stretch(tallies: Sequence[Tally], average: float) -> tuple[int, int]:
    """The run of buckets with the most bad calls beyond a clearly raised rate (Kadane's algorithm)."""
    raised = min(max(2 * average, average + 2 * LEAST_RISE), (1 + average) / 2)
    best, total, first = (-math.inf, 0, len(tallies)), 0.0, 0
    for place, tally in enumerate(tallies):
        if total <= 0:
            total, first = 0, place
        total += tally.bad - raised * tally.of
        if tally.of and total > best[0]:
            best = (total, first, place + 1)
    return best[1], best[2]


def _slower(
    skill: str, stats: Stats, previous: Stats, windows: Sequence[tuple[int, int]], tests: int
) -> Iterator[Regression]:
    before, after = previous.p95_ms, stats.p95_ms
    if before is None or after is None or after < max(before * LEAST_FACTOR, before + LEAST_SLOWDOWN_MS):
        return
    # The bin that holds the old p95 has its middle within a rounding of it.
    limit = before * math.sqrt(latency.GROWTH)
    usual, seen = (
        Tally(sum(n for bin_, n in part.histogram.items() if latency.middle(bin_) > limit), part.timed)
        for part in (previous, stats)
    )
    if _margin(usual, seen, tests) > 0:
        affected = seen.bad - usual.rate * seen.of
        yield Regression(
            skill, "p95_ms", before, after, windows[0][0], windows[-1][1], True, seen.of, affected
        )


def _margin(usual: Tally, seen: Tally, tests: int) -> float:
    """Positive when the rise is both large enough to matter and too large for chance."""
    if seen.rate < max(usual.rate + LEAST_RISE, min(usual.rate * LEAST_FACTOR, usual.rate + 0.1)):
        return -math.inf
    return _evidence(usual, seen) / CLUMPING - math.log(tests / FALSE_ALARM_CHANCE)


def _evidence(usual: Tally, seen: Tally) -> float:
    """The log likelihood ratio of `seen` having a higher rate against both sharing one."""
    if seen.rate <= usual.rate:
        return 0
    return _likelihood(usual) + _likelihood(seen) - _likelihood(_sum([usual, seen]))


def _likelihood(tally: Tally) -> float:
    return sum(n * math.log(n / tally.of) for n in (tally.bad, tally.of - tally.bad) if n)


def _sum(tallies: Sequence[Tally]) -> Tally:
    return Tally(sum(tally.bad for tally in tallies), sum(tally.of for tally in tallies))
