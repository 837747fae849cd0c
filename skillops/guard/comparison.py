"""Comparing how often something goes wrong for the candidate's users: with the stable version, or a limit."""

from bisect import bisect_right
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple, Protocol

from skillops.core.times import HOUR, MINUTE
from skillops.guard import likelihood
from skillops.guard.queries import OUTAGE_STEP_US, LeftOut, Profile, Profiles, Slice, Tally, Threshold, total
from skillops.registry.release import Limits

# Minutes are joined until the stable version has had this many visits, for an hour at most.
STRATUM_VISITS = 30
STRATUM_US = HOUR
# With less than this of the stable version, in a stratum or in all, a comparison can show little.
MIN_STABLE_VISITS = 5
MIN_STABLE_USERS = 30
# How long a failing stable version speaks for the minutes after it, in which it has no calls.
OUTAGE_LINGERS_US = 10 * MINUTE


@dataclass(frozen=True)
class Trial:
    """A rollout, as far as judging it goes."""

    since_us: int  # the first call that may count
    start_us: int
    cuts: Sequence[int] = ()  # when the release changed, and with it the candidate's share; in order
    has_stable: bool = True  # or an agent's default, which stands in for it
    share: float = 0  # of users, as the percentage has it; 1 at `full`
    paused: bool = False
    limits: Limits = Limits()  # noqa: RUF009 (it is frozen)


class Evidence(Protocol):
    """A rollout's calls in production: from ClickHouse in the product, from memory in the simulation."""

    def slices(self, start_us: int, end_us: int, threshold: Threshold | None = None) -> list[Slice]: ...

    def profiles(self, start_us: int, end_us: int) -> Profiles: ...

    def left_out(self, start_us: int, end_us: int) -> LeftOut:
        """Of the candidate's calls."""

    def past(self) -> Tally:
        """The stable version's recent users, for when it has too few beside the candidate."""

    def past_profile(self) -> Profile:
        """Of the same period as `past`."""

    def successor(self, start_us: int, end_us: int, threshold: Threshold | None = None) -> list[Slice]:
        """With a newer candidate as the candidate, if one has started in the day after `full`."""

    def outages(self, start_us: int, end_us: int) -> set[int]:
        """The steps of OUTAGE_STEP_US in which other skills on the same systems failed."""

    def slowdowns(self, start_us: int, end_us: int) -> set[int]:
        """The steps in which those skills were slow."""


class Stratum(NamedTuple):
    slices: list[Slice]
    candidate: Tally
    stable: Tally


class LimitTest(NamedTuple):
    limit: float
    counted: Tally  # the candidate outside shared outages
    ratio: float

    @property
    def is_over(self) -> bool:
        return self.counted.failed > self.limit * self.counted.users


class Comparison:
    """One count, such as failures or slow calls, on both versions over one window."""

    def __init__(self, slices: list[Slice], cuts: Sequence[int]) -> None:
        self.slices, self.cuts = slices, cuts
        self.candidate = total([one.candidate for one in slices])
        self.stable = total([one.stable for one in slices])

    @cached_property
    def strata(self) -> list[Stratum]:
        groups: list[list[Slice]] = []
        visits, period, closes_us = 0, -1, 0
        for one in self.slices:
            now_in = bisect_right(self.cuts, one.at_us)
            if visits >= STRATUM_VISITS or now_in != period or one.at_us >= closes_us:
                groups.append([])
                visits, period, closes_us = 0, now_in, one.at_us + STRATUM_US
            groups[-1].append(one)
            visits += one.stable.visits
        return [
            Stratum(group, group[0].candidate, group[0].stable)
            if len(group) == 1
            else Stratum(group, total([s.candidate for s in group]), total([s.stable for s in group]))
            for group in groups
        ]

    @cached_property
    def is_alone(self) -> bool:
        """Whether too little of the stable version runs beside the candidate to compare them."""
        matched = [
            one for one in self.strata if one.candidate.visits and one.stable.visits >= MIN_STABLE_VISITS
        ]
        return self.candidate.visits > 0 and (
            2 * sum(one.candidate.users for one in matched) < self.candidate.users
            or sum(one.stable.users for one in matched) < MIN_STABLE_USERS
        )

    def against_stable(self, factors: Sequence[float], allowed: float = 1) -> float:
        """The evidence, from calls made at the same time, of more than `allowed` times the stable rate."""
        return likelihood.against_stable(
            [
                (own.users / (own.users + other.users / allowed), own.failed, own.failed + other.failed)
                for _slices, own, other in self.strata
                if own.users and other.users and (own.failed or other.failed)
            ],
            factors,
        )

    def against_limit(self, limit: float, outages: Collection[int]) -> LimitTest:
        """Leaves out the steps in `outages`, and the times when the stable version is over the limit too."""
        kept, excused_until_us = [], 0
        for slices, _own, stable in self.strata:
            if stable.failed > limit * stable.users:
                excused_until_us = max(one.at_us for one in slices if one.stable.failed) + OUTAGE_LINGERS_US
            elif stable.visits >= MIN_STABLE_VISITS:
                excused_until_us = 0
            kept += [
                one.candidate
                for one in slices
                if one.at_us >= excused_until_us and one.at_us // OUTAGE_STEP_US not in outages
            ]
        counted = total(kept)
        return LimitTest(limit, counted, likelihood.against_limit(counted.users, counted.failed, limit))


def steps_over(slices: list[Slice], limit: float) -> set[int]:
    """The steps of OUTAGE_STEP_US in which the candidate's rate is over `limit`."""
    return {
        step
        for step, within in groupby(slices, lambda one: one.at_us // OUTAGE_STEP_US)
        if (total([one.candidate for one in within]).rate or 0) > limit
    }
