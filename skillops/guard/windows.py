"""One window of a rollout's traffic, and what its failures say against the candidate."""

from functools import cached_property
from typing import NamedTuple

from skillops.guard import likelihood
from skillops.guard.comparison import Comparison, Evidence, LimitTest, Trial, steps_over
from skillops.guard.queries import Slice, Tally, Threshold, total

ABSOLUTE_LIMIT = 0.1
# With no past to go by, a skill may rightly answer "not found" to most calls, but not to nearly all.
NEARLY_ALL = 0.9
# Business failures vary more from day to day than faults do. This share of past successes may turn into them.
BUSINESS_SLACK = 0.25


class FailureTests(NamedTuple):
    """Both tests of one kind of failure."""

    candidate: Tally
    stable: Tally
    beside: float  # the evidence from calls made at the same time
    alone: LimitTest | None  # from a limit, where too little of the stable version runs beside the candidate

    @property
    def ratio(self) -> float:
        return max(self.beside, self.alone.ratio if self.alone else 0)


class Window:
    def __init__(self, trial: Trial, evidence: Evidence, start_us: int, end_us: int) -> None:
        self.trial, self.evidence, self.start_us, self.end_us = trial, evidence, start_us, end_us
        slices, profiles = evidence.slices(start_us, end_us), evidence.profiles(start_us, end_us)
        self.unversioned = total([one.unversioned for one in slices])
        # Some runtimes stamp only the new code. Once everyone has that, a bare call could be either.
        self.bare_is_stable = (
            trial.has_stable
            and trial.share < 1
            and (profiles.candidate.users > 0 or any(one.candidate.visits for one in slices))
            and not any(one.stable.visits for one in slices)
        )
        self.finished = self._comparison(slices)
        self.slices = self.finished.slices
        self.candidate, self.stable = self.finished.candidate, self.finished.stable
        self.profile = profiles.candidate
        self.stable_profile = profiles.unversioned if self.bare_is_stable else profiles.stable

    def compare(self, threshold: Threshold) -> Comparison:
        return self._comparison(self.evidence.slices(self.start_us, self.end_us, threshold))

    def _comparison(self, slices: list[Slice]) -> Comparison:
        if self.bare_is_stable:
            slices = [Slice(one.at_us, one.candidate, one.unversioned) for one in slices]
        return Comparison(slices, self.trial.cuts)

    @cached_property
    def is_alone(self) -> bool:
        if self.candidate.visits or not self.profile.users:
            return self.finished.is_alone
        # Every call to the candidate was cancelled. Only who was timed matters here, not the threshold.
        return self.compare(Threshold("latency", 0, 0)).is_alone

    @cached_property
    def past(self) -> Tally:
        return self.evidence.past() if self.trial.has_stable else Tally()

    @cached_property
    def outages(self) -> set[int]:
        return self.evidence.outages(self.start_us, self.end_us)

    @cached_property
    def faults(self) -> FailureTests:
        """Failures other than business ones."""
        alone = None
        if self.finished.is_alone:
            shared = set()
            if self.candidate.failed:
                shared = self.outages | steps_over(self._successor, ABSOLUTE_LIMIT)
            alone = self.finished.against_limit(_fault_limit(self.past), shared)
        beside = self.finished.against_stable(likelihood.FACTORS, self._rise_from_cancelling)
        return FailureTests(self.candidate, self.stable, beside, alone)

    @cached_property
    def failures(self) -> FailureTests | None:
        """Failures of every class, if the candidate has business ones.

        Business failures are not compared on their own, or a version that turned crashes into proper
        answers would look worse.
        """
        if not self.candidate.business:
            return None
        every, alone = Comparison(_with_business(self.slices), self.trial.cuts), None
        if self.finished.is_alone:
            limit = _failure_limit(self.past.with_business())
            shared = self.outages | steps_over(_with_business(self._successor), limit)
            alone = every.against_limit(limit, shared)
        beside = every.against_stable(likelihood.FINE_FACTORS, self._rise_from_cancelling)
        return FailureTests(every.candidate, every.stable, beside, alone)

    @cached_property
    def _rise_from_cancelling(self) -> float:
        """The factor by which having more calls cancelled can raise the candidate's failure rate.

        Failures tend to come at once, so users who leave mostly cancel calls that would have succeeded.
        """
        if not (self.candidate.users and self.stable.users):
            return 1
        own = 1 + self.profile.cancelled / self.candidate.users
        return max(1, own / (1 + self.stable_profile.cancelled / self.stable.users))

    @cached_property
    def _successor(self) -> list[Slice]:
        return self.evidence.successor(self.start_us, self.end_us)


def _with_business(slices: list[Slice]) -> list[Slice]:
    return [Slice(one.at_us, one.candidate.with_business(), one.stable.with_business()) for one in slices]


def _fault_limit(past: Tally) -> float:
    """Somewhat more than the stable version failed, since days differ. A thin past leaves the usual limit."""
    if not past.users:
        return ABSOLUTE_LIMIT
    allowed = 1.25 * likelihood.upper_bound(past.users, past.failed) + 0.01
    return min(allowed, max(ABSOLUTE_LIMIT, 1.5 * past.failed / past.users), 1)


def _failure_limit(past: Tally) -> float:
    if not past.users:
        return NEARLY_ALL
    usual = min(likelihood.upper_bound(past.users, past.failed), 1)
    return usual + BUSINESS_SLACK * (1 - usual)
