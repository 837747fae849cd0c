"""Compares how often something goes wrong for the candidate's users with the stable version, or with a limit.

Calls are counted by user, in slices of up to a minute. A *user-minute* is one user who called in one slice.
A tally's `failed` is whatever is being counted: failures, or calls over a threshold of latency or cost.

Each test gives a likelihood ratio. If the candidate is no worse, the chance that a ratio ever reaches 1/a is
at most a, however often it is checked (Ville's inequality). That holds for fractional counts too, since an
outcome between 0 and 1 varies less than an outcome that is always 0 or 1.
"""

from bisect import bisect_right
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from math import exp, log, sqrt
from typing import NamedTuple, Protocol

from skillops.core.times import HOUR, MINUTE
from skillops.guard import queries
from skillops.guard.queries import SLOT_US, LatencyAndCost, LeftOut, Slice, Tally, Threshold, total
from skillops.registry.release import Limits

# Slices are joined into a stratum until the stable version has this many user-minutes, or STRATUM_US ends.
STRATUM_USER_MINUTES = 30
STRATUM_US = HOUR
# With less stable traffic than this, in one stratum and in all, a comparison can show little.
MIN_USER_MINUTES = 5
MIN_STABLE_USERS = 30
# Once the stable version fails, the outage is taken to last this long, unless its later calls succeed.
OUTAGE_LINGERS_US = 10 * MINUTE

# The alternative hypotheses: how many times as often the candidate fails. The ratios are averaged.
FACTORS = (1.5, 3, 6, 12)
# No amount of data proves a rise much smaller than the first factor. Where a small rise matters, because the
# rate is high to begin with or already scaled by a limit, a smaller factor is added.
FINE_FACTORS = (1.1, *FACTORS)
# The alternatives against a fixed limit. They multiply the odds, since a multiplied rate could pass 1.
ODDS = (2, 4, 16, 64)
MAX_LOG = 700  # `exp` overflows a little above this


@dataclass(frozen=True)
class Trial:
    """The facts about a rollout that the analysis needs."""

    since_us: int  # calls count from here, which may be shortly before `start_us`
    start_us: int  # when the rollout began
    splits_us: Sequence[int] = ()  # when the release changed, and with it the candidate's share; in order
    has_stable: bool = True  # an agent's own default version counts as stable
    share: float = 0  # the fraction of users that the percentage gives the candidate; 1 at `full`
    paused: bool = False
    limits: Limits = Limits()  # noqa: RUF009 (it is frozen)


class Evidence(Protocol):
    """A rollout's calls in production: from ClickHouse in the product, from memory in the simulation."""

    def slices(self, start_us: int, end_us: int, threshold: Threshold | None = None) -> list[Slice]: ...

    def measurements(self, start_us: int, end_us: int) -> queries.Measurements: ...

    def left_out(self, start_us: int, end_us: int) -> LeftOut:
        """Count the candidate's calls that the guard ignores."""

    @property
    def past(self) -> Tally:
        """The stable version's recent users, for when too few run it at the same time as the candidate."""

    @property
    def past_measures(self) -> LatencyAndCost:
        """The stable version's latency and cost, over the period that `past` covers."""

    def successor(self, start_us: int, end_us: int, threshold: Threshold | None = None) -> list[Slice]:
        """The slices of a newer candidate that started while this version, now stable, is still watched."""

    def outages(self, start_us: int, end_us: int) -> set[int]:
        """The time slots (time // SLOT_US) in which other skills that share a backend system failed."""

    def slowdowns(self, start_us: int, end_us: int) -> set[int]:
        """The time slots in which other skills that share a backend system were slow."""


class Stratum(NamedTuple):
    """Consecutive slices in which the two versions are compared with each other."""

    slices: list[Slice]
    candidate: Tally
    stable: Tally


class LimitTest(NamedTuple):
    """The result of testing the candidate's rate against a fixed limit."""

    limit: float  # the highest rate allowed, from 0 to 1
    counted: Tally  # the candidate's users, outside outages that also hit other versions or skills
    ratio: float

    @property
    def is_over(self) -> bool:
        return self.counted.failed > self.limit * self.counted.users


class Comparison:
    """One count, such as failures or slow calls, on both versions over one window."""

    def __init__(self, slices: list[Slice], splits_us: Sequence[int]) -> None:
        self.slices, self.splits_us = slices, splits_us
        self.candidate, self.stable = _totals(slices)

    @cached_property
    def strata(self) -> list[Stratum]:
        groups: list[list[Slice]] = []
        user_minutes, period, stratum_end_us = 0, -1, 0
        for part in self.slices:
            slice_period = bisect_right(self.splits_us, part.at_us)
            if user_minutes >= STRATUM_USER_MINUTES or slice_period != period or part.at_us >= stratum_end_us:
                groups.append([])
                user_minutes, period, stratum_end_us = 0, slice_period, part.at_us + STRATUM_US
            groups[-1].append(part)
            user_minutes += part.stable.user_minutes
        return [Stratum(group, *_totals(group)) for group in groups]

    @cached_property
    def lacks_stable_traffic(self) -> bool:
        """Whether the stable version has too little traffic at the same time to compare the two."""
        with_candidate = (stratum for stratum in self.strata if stratum.candidate.user_minutes)
        matched = [stratum for stratum in with_candidate if stratum.stable.user_minutes >= MIN_USER_MINUTES]
        return self.candidate.user_minutes > 0 and (
            2 * sum(stratum.candidate.users for stratum in matched) < self.candidate.users
            or sum(stratum.stable.users for stratum in matched) < MIN_STABLE_USERS
        )

    def against_stable(self, factors: Sequence[float], allowed: float = 1) -> float:
        """The ratio for a rate of more than `allowed` times the stable version's at the same time.

        If the versions are equal, the candidate's share of failures is its share of users, even in an outage.
        """
        candidate_failed, strata = 0.0, []
        for _slices, candidate, stable in self.strata:
            if candidate.users and stable.users and (all_failed := candidate.failed + stable.failed):
                candidate_failed += candidate.failed
                strata.append((candidate.users / (candidate.users + stable.users / allowed), all_failed))
        log_ratios = []
        for factor in factors:
            normaliser = sum([all_failed * log(1 + share * (factor - 1)) for share, all_failed in strata])
            log_ratios.append(candidate_failed * log(factor) - normaliser)
        return _mean_ratio(log_ratios)

    def against_limit(self, limit: float, outages: Collection[int]) -> LimitTest:
        """Test the rate, skipping the slots in `outages` and times when the stable version is also over."""
        tallies, excused_until_us = [], 0
        for slices, _candidate, stable in self.strata:
            if stable.failed > limit * stable.users:
                last_failure_us = max(part.at_us for part in slices if part.stable.failed)
                excused_until_us = last_failure_us + OUTAGE_LINGERS_US
            elif stable.user_minutes >= MIN_USER_MINUTES:
                excused_until_us = 0
            tallies += [
                part.candidate
                for part in slices
                if part.at_us >= excused_until_us and part.at_us // SLOT_US not in outages
            ]
        counted = total(tallies)
        logs = [counted.failed * log(odds) - counted.users * log(1 + limit * (odds - 1)) for odds in ODDS]
        return LimitTest(limit, counted, _mean_ratio(logs))


def slots_over(slices: list[Slice], limit: float) -> set[int]:
    """The time slots (time // SLOT_US) in which the candidate's rate is over `limit`."""
    slots = groupby(slices, lambda part: part.at_us // SLOT_US)
    return {slot for slot, parts in slots if (total([part.candidate for part in parts]).rate or 0) > limit}


def upper_bound(users: float, failed: float) -> float:
    """The upper end of the Wilson interval for the failure rate, at two standard errors."""
    return (failed + 2 + 2 * sqrt(max(failed * (1 - failed / users), 0) + 1)) / (users + 4)


def _mean_ratio(log_ratios: Sequence[float]) -> float:
    return sum(exp(min(log_ratio, MAX_LOG)) for log_ratio in log_ratios) / len(log_ratios)


def _totals(slices: list[Slice]) -> tuple[Tally, Tally]:
    return total([part.candidate for part in slices]), total([part.stable for part in slices])
