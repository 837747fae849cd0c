"""One window of a rollout's traffic, and the tests of the candidate's failures in it."""

from functools import cached_property
from typing import NamedTuple

from skillops.guard import likelihood
from skillops.guard.comparison import Comparison, Evidence, LimitTest, Trial, steps_over
from skillops.guard.queries import Slice, Tally, Threshold, total

ABSOLUTE_LIMIT = 0.1  # the fault rate allowed when the stable version has no past to go by
# With no past to go by, a skill may rightly answer "not found" to most calls, but not to nearly all.
NEARLY_ALL = 0.9
# Business failures vary more from day to day than faults do. This share of past successes may turn into them.
BUSINESS_SLACK = 0.25


class FailureTests(NamedTuple):
    """The two tests of one kind of failure."""

    candidate: Tally
    stable: Tally
    concurrent_ratio: float  # against the stable version's calls at the same time
    limit_test: LimitTest | None  # against a fixed limit; only if the stable version has too little traffic

    @property
    def ratio(self) -> float:
        return max(self.concurrent_ratio, self.limit_test.ratio if self.limit_test else 0)


class Window:
    """Both versions' calls between two times."""

    def __init__(self, trial: Trial, evidence: Evidence, start_us: int, end_us: int) -> None:
        self.trial, self.evidence, self.start_us, self.end_us = trial, evidence, start_us, end_us
        slices, profiles = evidence.slices(start_us, end_us), evidence.profiles(start_us, end_us)
        self.unversioned = total([part.unversioned for part in slices])
        # Some runtimes report a version only from new code, so calls without one are the stable version's. At
        # `full` they could be either version's.
        self.unversioned_is_stable = (
            trial.has_stable
            and trial.share < 1
            and (profiles.candidate.users > 0 or any(part.candidate.visits for part in slices))
            and not any(part.stable.visits for part in slices)
        )
        self.finished = self._comparison(slices)  # of the calls that succeeded or failed
        self.slices = self.finished.slices
        self.candidate, self.stable = self.finished.candidate, self.finished.stable
        self.profile = profiles.candidate
        self.stable_profile = profiles.unversioned if self.unversioned_is_stable else profiles.stable

    def compare(self, threshold: Threshold) -> Comparison:
        return self._comparison(self.evidence.slices(self.start_us, self.end_us, threshold))

    def _comparison(self, slices: list[Slice]) -> Comparison:
        if self.unversioned_is_stable:
            slices = [Slice(part.at_us, part.candidate, part.unversioned) for part in slices]
        return Comparison(slices, self.trial.cuts)

    @cached_property
    def lacks_stable_traffic(self) -> bool:
        if self.candidate.visits or not self.profile.users:
            return self.finished.lacks_stable_traffic
        # Every call to the candidate was cancelled, so count the timed calls instead. Any threshold will do.
        return self.compare(Threshold("latency", 0, 0)).lacks_stable_traffic

    @cached_property
    def past(self) -> Tally:
        return self.evidence.past() if self.trial.has_stable else Tally()

    @cached_property
    def outages(self) -> set[int]:
        return self.evidence.outages(self.start_us, self.end_us)

    @cached_property
    def faults(self) -> FailureTests:
        """The tests of failures other than business ones."""
        limit_test = None
        if self.finished.lacks_stable_traffic:
            shared_outages = set()
            if self.candidate.failed:
                shared_outages = self.outages | steps_over(self._successor, ABSOLUTE_LIMIT)
            limit_test = self.finished.against_limit(_fault_limit(self.past), shared_outages)
        concurrent_ratio = self.finished.against_stable(likelihood.FACTORS, self._rise_from_cancelling)
        return FailureTests(self.candidate, self.stable, concurrent_ratio, limit_test)

    @cached_property
    def failures(self) -> FailureTests | None:
        """The tests of all failures together. None unless the candidate has business failures.

        Business failures are not tested on their own, or a version that turned crashes into proper answers
        would look worse.
        """
        if not self.candidate.business:
            return None
        all_failures, limit_test = Comparison(_with_business(self.slices), self.trial.cuts), None
        if self.finished.lacks_stable_traffic:
            limit = _failure_limit(self.past.with_business())
            shared_outages = self.outages | steps_over(_with_business(self._successor), limit)
            limit_test = all_failures.against_limit(limit, shared_outages)
        concurrent_ratio = all_failures.against_stable(likelihood.FINE_FACTORS, self._rise_from_cancelling)
        return FailureTests(all_failures.candidate, all_failures.stable, concurrent_ratio, limit_test)

    @cached_property
    def _rise_from_cancelling(self) -> float:
        """The factor by which having more calls cancelled can raise the candidate's failure rate.

        Failures tend to come at once, so users who leave mostly cancel calls that would have succeeded.
        """
        if not (self.candidate.users and self.stable.users):
            return 1
        candidate_factor = 1 + self.profile.cancelled / self.candidate.users
        return max(1, candidate_factor / (1 + self.stable_profile.cancelled / self.stable.users))

    @cached_property
    def _successor(self) -> list[Slice]:
        return self.evidence.successor(self.start_us, self.end_us)


def _with_business(slices: list[Slice]) -> list[Slice]:
    return [Slice(part.at_us, part.candidate.with_business(), part.stable.with_business()) for part in slices]


def _fault_limit(past: Tally) -> float:
    """The fault rate allowed: somewhat above the stable version's past rate, since days differ.

    A past with few users has a wide interval, and then ABSOLUTE_LIMIT applies.
    """
    if not past.users:
        return ABSOLUTE_LIMIT
    allowed = 1.25 * likelihood.upper_bound(past.users, past.failed) + 0.01
    return min(allowed, max(ABSOLUTE_LIMIT, 1.5 * past.failed / past.users), 1)


def _failure_limit(past: Tally) -> float:
    """The rate allowed for all failures together."""
    if not past.users:
        return NEARLY_ALL
    usual = min(likelihood.upper_bound(past.users, past.failed), 1)
    return usual + BUSINESS_SLACK * (1 - usual)
