"""Checks the candidate's latency and cost in one window against a multiple of the stable version's.

A percentile is over its limit when too many users are over a threshold. So the tests for failures work here
too, and one extreme call weighs no more than any other slow one.
"""

from functools import cached_property
from math import sqrt
from typing import Literal, NamedTuple

from skillops.core.times import HOUR
from skillops.guard import likelihood
from skillops.guard.comparison import steps_over
from skillops.guard.queries import Distribution, Measure, Profile, Threshold
from skillops.guard.windows import Window

# A smaller rise for each call, in milliseconds or dollars, is never over the limit.
NEGLIGIBLE_RISE: dict[Measure, float] = {"latency": 100, "cost": 0.001}
# The statistics that can prove a rise, and those that the limit is set on.
TESTED_STATISTICS = {"latency": ("p50", "p95"), "cost": ("p50", "p95", "mean")}
LIMITED_STATISTICS = {"latency": ("p50", "p95"), "cost": ("mean",)}
SHARE_ABOVE = {"p50": 0.5, "p95": 0.05}
# Compared with the past, this extra share of users may be over a threshold, since days differ.
PAST_SLACK = 0.05

# `trivial`: over the multiple, but by a negligible amount. `off`: no limit is set. `unknown`, `no_baseline`:
# the candidate, or the stable version, does not report the measure.
Status = Literal["within", "trivial", "over", "off", "unknown", "no_baseline"]


class Proof(NamedTuple):
    """A likelihood ratio, and the number of the candidate's users that it rests on."""

    ratio: float = 0
    users_over: float = 0


class LimitCheck:
    """The check of one measure's limit in one window."""

    def __init__(self, window: Window, measure: Measure) -> None:
        self.window, self.measure = window, measure
        self.multiple: float | None = getattr(window.trial.limits, measure)
        self.candidate = _known_distribution(window.profile, measure)
        self.baseline, self.uses_past = window.stable_profile, False
        only_candidate_known = self.candidate and not _known_distribution(self.baseline, measure)
        is_comparable = window.trial.has_stable and window.profile.users
        if is_comparable and (window.lacks_stable_traffic or only_candidate_known):
            past = window.evidence.past_profile()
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
        main = LIMITED_STATISTICS[self.measure][0]
        exceeds_multiple = getattr(self.candidate, main) > self.multiple * getattr(self.stable, main)
        return "trivial" if exceeds_multiple else "within"

    @property
    def statistic(self) -> str:
        """The statistic to show: the first that is over the limit, if any is."""
        limited = LIMITED_STATISTICS[self.measure]
        return next(filter(self._is_over, limited)) if self.status == "over" else limited[0]

    @property
    def is_one_sided(self) -> bool:
        """Whether only one version reports the measure, which may hide a rise."""
        if self.status == "unknown" and self.stable:
            # Calls that make no model call have no cost to hide.
            profile = self.window.profile
            return 2 * getattr(profile, self.measure).users < profile.users
        if self.status == "no_baseline" and self.window.trial.has_stable and self.baseline.users:
            return getattr(self.candidate, self.statistic) > NEGLIGIBLE_RISE[self.measure]
        return False

    def allowed(self, statistic: str) -> float:
        """The highest value of the statistic that is within the limit."""
        usual = getattr(self.stable, statistic)
        return max(usual * self.multiple, usual + NEGLIGIBLE_RISE[self.measure])

    def _is_over(self, statistic: str) -> bool:
        return getattr(self.candidate, statistic) > self.allowed(statistic)

    @cached_property
    def proof(self) -> Proof:
        """The evidence that being over the limit is neither chance nor shared with the stable version."""
        window = self.window
        # With no stable traffic to show that it is shared, a few slow minutes must not undo a good day.
        is_brief = window.start_us != window.trial.since_us and window.end_us - window.start_us < HOUR
        if self.status != "over" or (self.uses_past and is_brief):
            return Proof()
        tested = TESTED_STATISTICS[self.measure]
        test = self._against_past if self.uses_past else self._against_stable
        best = max(test(statistic) for statistic in tested if self._is_over(statistic))
        return Proof(best.ratio / len(tested), best.users_over)

    def _against_stable(self, statistic: str) -> Proof:
        """Compare the share of calls over a threshold, scaled down by the multiple for the stable version."""
        assert self.multiple
        if statistic == "mean":
            compared = self.window.compare(self._capped)
            return Proof(
                compared.against_stable(likelihood.FINE_FACTORS, self.multiple), compared.candidate.failed
            )
        # Halfway between what is allowed and what is seen, the two versions differ most.
        for_candidate = sqrt(self.allowed(statistic) * getattr(self.candidate, statistic))
        for_stable = min(for_candidate / self.multiple, for_candidate - NEGLIGIBLE_RISE[self.measure])
        compared = self.window.compare(Threshold(self.measure, for_candidate, for_stable))
        return Proof(compared.against_stable(likelihood.FINE_FACTORS), compared.candidate.failed)

    def _against_past(self, statistic: str) -> Proof:
        """Test against a limit from the stable version's past, ignoring slowdowns that others share."""
        assert self.multiple and self.stable
        window, users = self.window, self.stable.users
        if statistic == "mean":
            threshold = self._capped
            usual = min(self.stable.mean / threshold.stable, 1)
            limit = self.multiple * likelihood.upper_bound(users, usual * users)
        else:
            threshold = Threshold(self.measure, self.allowed(statistic), self.allowed(statistic))
            limit = likelihood.upper_bound(users, SHARE_ABOVE[statistic] * users) + PAST_SLACK
        if limit >= 1:
            return Proof()
        shared_steps = steps_over(window.evidence.successor(window.start_us, window.end_us, threshold), limit)
        if self.measure == "latency":
            shared_steps |= window.outages | window.evidence.slowdowns(window.start_us, window.end_us)
        test = window.compare(threshold).against_limit(limit, shared_steps)
        return Proof(test.ratio, test.counted.failed)

    @property
    def _capped(self) -> Threshold:
        """Counts each call as its fraction of a cap, to detect a rise in how often calls are expensive."""
        assert self.candidate
        cap = max(self.candidate.p99, self.candidate.mean)
        return Threshold(self.measure, cap, cap, proportional=True)


def _known_distribution(profile: Profile, measure: Measure) -> Distribution | None:
    """None unless most users have the measure. A version with no priced model call may not report costs."""
    distribution: Distribution = getattr(profile, measure)
    if not distribution.users or 2 * distribution.users < profile.users:
        return None
    return distribution if measure == "latency" or profile.priced else None
