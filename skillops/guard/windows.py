"""One period of a rollout's traffic, and its tests of failures, latency and cost.

A *ratio* is a likelihood ratio that the candidate is worse. The *past* is the stable version's recent calls.
"""

from functools import cached_property
from math import sqrt
from typing import Literal, NamedTuple, get_args

from skillops.core.times import HOUR
from skillops.guard import comparison
from skillops.guard.comparison import Comparison, Evidence, LimitTest, Trial, slots_over, upper_bound
from skillops.guard.queries import Distribution, LatencyAndCost, Measure, Slice, Tally, Threshold, total

ABSOLUTE_LIMIT = 0.1  # the fault rate allowed when the stable version has no past to go by
# With no past to go by, a skill may rightly answer "not found" to most calls, but not to nearly all.
NEARLY_ALL = 0.9
# Business failures vary more from day to day than faults do. This share of past successes may now fail.
BUSINESS_SLACK = 0.25

# A smaller rise for each call, in milliseconds or dollars, is never over the limit.
NEGLIGIBLE_RISE: dict[Measure, float] = {"latency": 100, "cost": 0.001}
# The statistics that can prove a rise, and the statistics that the limit applies to.
TESTED_STATISTICS = {"latency": ("p50", "p95"), "cost": ("p50", "p95", "mean")}
LIMITED_STATISTICS = {"latency": ("p50", "p95"), "cost": ("mean",)}
SHARE_ABOVE = {"p50": 0.5, "p95": 0.05}  # the share of users above each percentile
PAST_SLACK = 0.05  # days differ, so this much more of the users may be over a threshold than in the past

# `trivial`: over the multiple, but by a negligible amount. `off`: no limit is set. `unknown`, `no_baseline`:
# the candidate, or the stable version, does not report the measure.
Status = Literal["within", "trivial", "over", "off", "unknown", "no_baseline"]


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
        slices, measurements = evidence.slices(start_us, end_us), evidence.measurements(start_us, end_us)
        self.unversioned = total([part.unversioned for part in slices])
        # Some runtimes report a version only from new code, so calls without one are the stable version's. At
        # `full` they could be either version's.
        self.unversioned_is_stable = (
            trial.has_stable
            and trial.share < 1
            and (measurements.candidate.users > 0 or any(part.candidate.user_minutes for part in slices))
            and not any(part.stable.user_minutes for part in slices)
        )
        self.finished = self._comparison(slices)  # compares the calls that succeeded or failed
        self.slices = self.finished.slices
        self.candidate, self.stable = self.finished.candidate, self.finished.stable
        self.measures = measurements.candidate  # latency and cost
        self.stable_measures = measurements.unversioned if self.unversioned_is_stable else measurements.stable

    def compare(self, threshold: Threshold) -> Comparison:
        return self._comparison(self.evidence.slices(self.start_us, self.end_us, threshold))

    def _comparison(self, slices: list[Slice]) -> Comparison:
        if self.unversioned_is_stable:
            slices = [Slice(part.at_us, part.candidate, part.unversioned) for part in slices]
        return Comparison(slices, self.trial.splits_us)

    @cached_property
    def lacks_stable_traffic(self) -> bool:
        if self.candidate.user_minutes or not self.measures.users:
            return self.finished.lacks_stable_traffic
        # Every call to the candidate was cancelled, so count the timed calls instead. Any threshold will do.
        return self.compare(Threshold("latency", 0, 0)).lacks_stable_traffic

    @cached_property
    def past(self) -> Tally:
        return self.evidence.past if self.trial.has_stable else Tally()

    @cached_property
    def outages(self) -> set[int]:
        return self.evidence.outages(self.start_us, self.end_us)  # slots when skills on its backends failed

    @cached_property
    def faults(self) -> FailureTests:
        """The tests of failures other than business ones."""
        limit_test = None
        if self.finished.lacks_stable_traffic:
            limit, shared_outages = _fault_limit(self.past), set()
            if self.candidate.failed:
                shared_outages = self.outages | slots_over(self._successor, limit)
            limit_test = self.finished.against_limit(limit, shared_outages)
        concurrent_ratio = self.finished.against_stable(comparison.FACTORS, self._rise_from_cancelling)
        return FailureTests(self.candidate, self.stable, concurrent_ratio, limit_test)

    @cached_property
    def failures(self) -> FailureTests | None:
        """The tests of all failures together. None unless the candidate has business failures.

        Business failures are not tested on their own, or a version that turned crashes into proper answers
        would look worse.
        """
        if not self.candidate.business:
            return None
        all_failures, limit_test = Comparison(_with_business(self.slices), self.trial.splits_us), None
        if self.finished.lacks_stable_traffic:
            limit = _failure_limit(self.past.with_business())
            shared_outages = self.outages | slots_over(_with_business(self._successor), limit)
            limit_test = all_failures.against_limit(limit, shared_outages)
        concurrent_ratio = all_failures.against_stable(comparison.FINE_FACTORS, self._rise_from_cancelling)
        return FailureTests(all_failures.candidate, all_failures.stable, concurrent_ratio, limit_test)

    @cached_property
    def checks(self) -> dict[Measure, "LimitCheck"]:
        return {measure: LimitCheck(self, measure) for measure in get_args(Measure)}

    @cached_property
    def _rise_from_cancelling(self) -> float:
        """The factor by which having more calls cancelled can raise the candidate's failure rate.

        Failures tend to come at once, so users who leave mostly cancel calls that would have succeeded.
        """
        if not (self.candidate.users and self.stable.users):
            return 1
        candidate_factor = 1 + self.measures.cancelled / self.candidate.users
        return max(1, candidate_factor / (1 + self.stable_measures.cancelled / self.stable.users))

    @cached_property
    def _successor(self) -> list[Slice]:  # the calls of a newer candidate, if this version is stable by now
        return self.evidence.successor(self.start_us, self.end_us)


def _with_business(slices: list[Slice]) -> list[Slice]:
    return [Slice(part.at_us, part.candidate.with_business(), part.stable.with_business()) for part in slices]


def _fault_limit(past: Tally) -> float:
    """The fault rate allowed: somewhat above the stable version's past rate, since days differ.

    A past with few users has a wide interval, and then ABSOLUTE_LIMIT applies.
    """
    if not past.users:
        return ABSOLUTE_LIMIT
    upper_limit = 1.25 * upper_bound(past.users, past.failed) + 0.01
    return min(upper_limit, max(ABSOLUTE_LIMIT, 1.5 * past.failed / past.users), 1)


def _failure_limit(past: Tally) -> float:
    """The rate allowed for all failures together."""
    if not past.users:
        return NEARLY_ALL
    past_rate = min(upper_bound(past.users, past.failed), 1)
    return past_rate + BUSINESS_SLACK * (1 - past_rate)


class Proof(NamedTuple):
    """A likelihood ratio, and the number of the candidate's users that it rests on."""

    ratio: float = 0
    users_over: float = 0


class LimitCheck:
    """Checks the candidate's latency or cost in one window against a multiple of the stable version's.

    A percentile is over its limit when too many users are over a threshold. So the tests for failures work
    here too, and one extreme call weighs no more than any other slow one.
    """

    def __init__(self, window: Window, measure: Measure) -> None:
        self.window, self.measure = window, measure
        self.multiple: float | None = getattr(window.trial.limits, measure)
        self.candidate = _known_distribution(window.measures, measure)
        self.baseline, self.uses_past = window.stable_measures, False  # what the candidate is compared with
        only_candidate_known = self.candidate and not _known_distribution(self.baseline, measure)
        is_comparable = window.trial.has_stable and window.measures.users
        if is_comparable and (window.lacks_stable_traffic or only_candidate_known):
            past = window.evidence.past_measures
            if _known_distribution(past, measure) or not self.baseline.users:
                self.baseline, self.uses_past = past, True
        self.stable = _known_distribution(self.baseline, measure) if window.trial.has_stable else None

    @cached_property
    def status(self) -> Status:
        if self.multiple is None:
            return "off"
        if not self.candidate:
            return "unknown"
        if not self.stable:
            return "no_baseline"
        if any(map(self._is_over, LIMITED_STATISTICS[self.measure])):
            return "over"
        main_statistic = LIMITED_STATISTICS[self.measure][0]
        ceiling = self.multiple * getattr(self.stable, main_statistic)
        return "trivial" if getattr(self.candidate, main_statistic) > ceiling else "within"

    @property
    def statistic(self) -> str:
        """The statistic to show: the first one over the limit, or else the measure's main statistic."""
        limited = LIMITED_STATISTICS[self.measure]
        return next(filter(self._is_over, limited)) if self.status == "over" else limited[0]

    @property
    def is_one_sided(self) -> bool:
        """Whether only one version reports the measure, which may hide a rise."""
        if self.status == "unknown" and self.stable:
            # Calls that make no model call have no cost to hide.
            measures = self.window.measures
            return 2 * getattr(measures, self.measure).users < measures.users
        if self.status == "no_baseline" and self.window.trial.has_stable and self.baseline.users:
            return getattr(self.candidate, self.statistic) > NEGLIGIBLE_RISE[self.measure]
        return False

    def allowed(self, statistic: str) -> float:
        """The highest value of the statistic that is within the limit."""
        stable_value = getattr(self.stable, statistic)
        return max(stable_value * self.multiple, stable_value + NEGLIGIBLE_RISE[self.measure])

    def _is_over(self, statistic: str) -> bool:
        return getattr(self.candidate, statistic) > self.allowed(statistic)

    @cached_property
    def proof(self) -> Proof:
        """The evidence that being over the limit is neither chance nor shared with the stable version."""
        window = self.window
        # Without stable traffic, a short slowdown may be shared, so it must not outweigh a good day.
        is_brief = window.start_us != window.trial.since_us and window.end_us - window.start_us < HOUR
        if self.status != "over" or (self.uses_past and is_brief):
            return Proof()
        statistics = TESTED_STATISTICS[self.measure]
        test = self._against_past if self.uses_past else self._against_stable
        proof = max(test(statistic) for statistic in statistics if self._is_over(statistic))
        return Proof(proof.ratio / len(statistics), proof.users_over)

    def _against_stable(self, statistic: str) -> Proof:
        """Compare the share of calls over a threshold, scaled down by the multiple for the stable version."""
        assert self.multiple
        if statistic == "mean":
            counts = self.window.compare(self._proportional_threshold)
            ratio = counts.against_stable(comparison.FINE_FACTORS, self.multiple)
            return Proof(ratio, counts.candidate.failed)
        # Halfway between what is allowed and what is seen, the two versions differ most.
        candidate_max = sqrt(self.allowed(statistic) * getattr(self.candidate, statistic))
        stable_max = min(candidate_max / self.multiple, candidate_max - NEGLIGIBLE_RISE[self.measure])
        counts = self.window.compare(Threshold(self.measure, candidate_max, stable_max))
        return Proof(counts.against_stable(comparison.FINE_FACTORS), counts.candidate.failed)

    def _against_past(self, statistic: str) -> Proof:
        """Test against a limit from the stable version's past, ignoring slowdowns that others share."""
        assert self.multiple and self.stable
        window, users = self.window, self.stable.users
        if statistic == "mean":
            threshold = self._proportional_threshold
            past_rate = min(self.stable.mean / threshold.stable, 1)
            limit = self.multiple * upper_bound(users, past_rate * users)
        else:
            threshold = Threshold(self.measure, self.allowed(statistic), self.allowed(statistic))
            limit = upper_bound(users, SHARE_ABOVE[statistic] * users) + PAST_SLACK
        if limit >= 1:
            return Proof()
        shared_slots = slots_over(window.evidence.successor(window.start_us, window.end_us, threshold), limit)
        if self.measure == "latency":
            shared_slots |= window.outages | window.evidence.slowdowns(window.start_us, window.end_us)
        test = window.compare(threshold).against_limit(limit, shared_slots)
        return Proof(test.ratio, test.counted.failed)

    @property
    def _proportional_threshold(self) -> Threshold:
        """Counts each call as its fraction of a cap, to detect a rise in how often calls are expensive."""
        assert self.candidate
        cap = max(self.candidate.p99, self.candidate.mean)
        return Threshold(self.measure, cap, cap, proportional=True)


def _known_distribution(measures: LatencyAndCost, measure: Measure) -> Distribution | None:
    """The measure's distribution, or None if most users lack it or, for cost, no model call was priced."""
    distribution: Distribution = getattr(measures, measure)
    if not distribution.users or 2 * distribution.users < measures.users:
        return None
    return distribution if measure == "latency" or measures.priced else None
