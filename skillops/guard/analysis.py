"""Assesses a rollout from its evidence. This reads no database, so the simulation can run it too.

A *ratio* is a likelihood ratio: the strength of the evidence that the candidate is worse. A *window* is a
period up to now. Its `faults` tests leave business failures out, its `failures` tests count them, and its
`checks` test latency and cost. A `limit_test` replaces the comparison when the stable version has few calls.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import log
from typing import Literal, NamedTuple

from django.db import models
from django.utils.translation import gettext_lazy as _

from skillops.core.errors import QueryTooHeavy
from skillops.core.times import DAY, HOUR, MINUTE, SECOND
from skillops.guard.comparison import Evidence, LimitTest, Trial
from skillops.guard.queries import Measure, Tally
from skillops.guard.routing.results import Routing, Shift
from skillops.guard.windows import NEARLY_ALL, FailureTests, LimitCheck, Window

# The newest calls are ignored for this long. Exporters send in batches, so in an outage one version's
# failures may arrive seconds before the other's.
GRACE_US = 10 * SECOND
# A long healthy past would hide a new fault, so recent windows are tested too, from multiples of GRID_US.
WINDOW_WIDTHS_US = (10 * MINUTE, HOUR, 6 * HOUR, 2 * DAY, 14 * DAY)
GRID_US = 5 * MINUTE
# The chance of blaming an equal version for its faults: in the window that spans the whole rollout, and in
# all later windows together.
WHOLE_ROLLOUT_ALPHA = 0.01
LATER_WINDOWS_ALPHA = 0.005
# Business failures, latency and cost each need this many times the ratio, for 2% false alarms in all.
SECONDARY_FACTOR = 9
# A window with this many user-minutes (users, counted anew each minute) on the candidate is not widened.
ENOUGH_USER_MINUTES = 50_000  # bounds the work

MIN_FAILED_USERS = 2.5  # in effect three users: a user with some successes counts as less than 1
MIN_HEALTHY_USERS = 50  # before a candidate can be called healthy
DOUBT_RATIO = 10  # from this ratio on, a candidate is not called healthy
# Business failures and cancellations are normal, so they cast doubt only in a window with this many users.
MIN_RECENT_USERS = 10
# Traffic has stopped after a silence of QUIET_GAPS average gaps, but within the range QUIET_US.
QUIET_GAPS = 5
QUIET_US = (10 * MINUTE, 6 * HOUR)


class Assessment(models.TextChoices):
    NOT_ENOUGH_DATA = "not_enough_data", _("Not enough data")
    HEALTHY = "healthy", _("Healthy")
    NEEDS_REVIEW = "needs_review", _("Needs review")
    WORSE = "worse", _("Worse")
    UNGUARDED = "unguarded", _("Unguarded")


# Why an assessment was made. `suspect`: harm short of proof. `queue`, `storage`: some calls cannot be read.
Cause = Literal[
    "worse_than_stable", "over_limit", "more_business_failures", "over_business_limit", "too_slow",
    "too_costly", "like_stable", "within_limit", "no_version", "no_traffic", "no_production_traffic",
    "stopped", "paused", "few_users", "suspect", "suspect_business", "suspect_latency", "suspect_cost",
    "mostly_failing", "often_cancelled", "latency_unknown", "cost_unknown", "outage", "queue", "storage",
    "routing_shift", "suspect_routing", "misroutes",
]  # fmt: skip
PROVEN_FAILURE_CAUSES = ("worse_than_stable", "over_limit", "more_business_failures", "over_business_limit")
BUSINESS_CAUSES = ("more_business_failures", "over_business_limit", "suspect_business", "mostly_failing")


class LimitCauses(NamedTuple):
    proven: Cause
    suspect: Cause
    unknown: Cause


LIMIT_CAUSES: dict[Measure, LimitCauses] = {
    "latency": LimitCauses("too_slow", "suspect_latency", "latency_unknown"),
    "cost": LimitCauses("too_costly", "suspect_cost", "cost_unknown"),
}


@dataclass(frozen=True)
class Analysis:
    """The outcome of one check: a cause, which determines the assessment, and its window."""

    cause: Cause
    window: Window | None = None  # the window that shows the problem, or else the widest window
    routing: Routing | None = None  # None if it was not checked

    @property
    def assessment(self) -> Assessment:
        if self.cause in (*PROVEN_FAILURE_CAUSES, "too_slow", "too_costly", "misroutes"):
            return Assessment.WORSE
        if self.cause == "routing_shift":
            return Assessment.NEEDS_REVIEW
        if self.cause in ("like_stable", "within_limit"):
            return Assessment.HEALTHY
        return Assessment.UNGUARDED if self.cause == "no_version" else Assessment.NOT_ENOUGH_DATA

    @property
    def proven_shift(self) -> Shift | None:
        """The shift in routing that the traffic now proves, and that nobody expected."""
        return self.routing.mix.shift if self.routing and self.routing.mix.status == "shifted" else None

    @property
    def lacks_users(self) -> bool:
        """Whether the version could be moving requests unseen, since calls carry no user id."""
        return bool(self.routing and self.routing.lacks_users)

    @property
    def failure_tests(self) -> FailureTests | None:
        """The tests of the kind of failure that the cause is about."""
        if self.window is None:
            return None
        return self.window.failures if self.cause in BUSINESS_CAUSES else self.window.faults

    @property
    def check(self) -> LimitCheck | None:
        """The latency or cost check that the cause is about, if any."""
        checks = self.window.checks.values() if self.window else ()
        return next((check for check in checks if self.cause in LIMIT_CAUSES[check.measure]), None)


def analyse(trial: Trial, evidence: Evidence, now_us: int, *, complete: bool = True) -> Analysis:
    """Assess the rollout. `complete` says whether the evidence holds every call accepted before `now_us`."""
    windows = list(_windows(trial, evidence, now_us - GRACE_US))
    for window in reversed(windows):
        if cause := _proven_cause(window):
            return Analysis(cause, window)
    return _unproven_analysis(trial, windows) if complete else Analysis("queue", windows[-1])


def with_routing(analysis: Analysis, routing: Routing | None, *, is_held: bool) -> Analysis:
    """Add what routing shows, or None if it cannot be read, to an analysis that has proved no harm.

    A shift that has been found stays until a person judges it, whatever later traffic shows.
    """
    analysis, cause = replace(analysis, routing=routing), analysis.cause
    if routing and routing.misroutes.proven:
        cause = "misroutes"
    elif is_held or analysis.proven_shift:
        cause = "routing_shift"
    elif analysis.assessment == Assessment.HEALTHY and not routing:
        cause = "storage"
    elif analysis.assessment == Assessment.HEALTHY and routing and routing.mix.status == "suspect":
        cause = "suspect_routing"
    return replace(analysis, cause=cause)


def needed_ratio(trial: Trial, start_us: int) -> float:
    """The ratio that proves harm in a window with this start.

    The nth start on the grid gets 1/(n(n+1)) of LATER_WINDOWS_ALPHA, and those shares add up to one.
    """
    nth = start_us // GRID_US - trial.since_us // GRID_US
    return nth * (nth + 1) / LATER_WINDOWS_ALPHA if nth else 1 / WHOLE_ROLLOUT_ALPHA


def _windows(trial: Trial, evidence: Evidence, end_us: int) -> Iterator[Window]:
    """Yield ever wider windows that end at `end_us`."""
    for width in WINDOW_WIDTHS_US:
        start_us = (end_us - width) // GRID_US * GRID_US
        is_whole_rollout = start_us <= trial.start_us
        try:
            window = Window(trial, evidence, trial.since_us if is_whole_rollout else start_us, end_us)
        except QueryTooHeavy:
            # A wide window that is too heavy to read must not keep the guard from checking the narrower ones.
            if width == WINDOW_WIDTHS_US[0]:
                raise
            return
        yield window
        if is_whole_rollout or window.candidate.user_minutes >= ENOUGH_USER_MINUTES:
            return


def _proven_cause(window: Window) -> Cause | None:
    """The cause for which this window proves the candidate worse, if any."""
    needed_evidence = needed_ratio(window.trial, window.start_us)
    min_failed_alone = _min_failed_without_stable(window.trial)

    def exceeds_stable(tests: FailureTests, min_ratio: float) -> bool:
        return tests.concurrent_ratio >= min_ratio and tests.candidate.failed >= MIN_FAILED_USERS

    def exceeds_limit(test: LimitTest | None, min_ratio: float) -> bool:
        return test is not None and test.ratio >= min_ratio and test.counted.failed >= min_failed_alone

    if exceeds_stable(window.faults, needed_evidence):
        return "worse_than_stable"
    if exceeds_limit(window.faults.limit_test, needed_evidence):
        return "over_limit"
    needed_evidence *= SECONDARY_FACTOR
    if window.failures and exceeds_stable(window.failures, needed_evidence):
        return "more_business_failures"
    if window.failures and exceeds_limit(window.failures.limit_test, needed_evidence):
        return "over_business_limit"
    for measure, check in window.checks.items():
        min_users = min_failed_alone if check.uses_past else MIN_FAILED_USERS
        if check.proof.ratio >= needed_evidence and check.proof.users_over >= min_users:
            return LIMIT_CAUSES[measure].proven
    return None


def _min_failed_without_stable(trial: Trial) -> float:
    """How many users must fail when the stable version has no calls to compare.

    The number is high enough that, in a shared outage, a stable call would almost surely have failed too.
    """
    if trial.has_stable and 0 < trial.share < 1:
        return max(MIN_FAILED_USERS, min(log(0.001) / log(trial.share) - 0.5, 20))
    return MIN_FAILED_USERS


def _unproven_analysis(trial: Trial, windows: list[Window]) -> Analysis:
    """With no harm proven, find why the candidate cannot be called healthy yet, or that it can."""
    widest = windows[-1]
    latest = next((window for window in windows if window.slices), widest)
    if not latest.candidate.user_minutes and latest.unversioned.user_minutes > latest.stable.user_minutes:
        return Analysis("no_version", widest)
    if trial.paused:
        return Analysis("paused", widest)
    recent = next((window for window in windows if window.measures.users >= MIN_RECENT_USERS), widest)
    if _is_often_cancelled(recent):
        return Analysis("often_cancelled", recent)
    if not widest.candidate.user_minutes:
        in_other_environments = widest.evidence.left_out(widest.start_us, widest.end_us).other_environments
        return Analysis("no_production_traffic" if in_other_environments else "no_traffic", widest)
    if _has_stopped(widest):
        return Analysis("stopped", widest)
    if doubt := _doubt_about_failures(windows) or _doubt_about_limits(windows):
        return doubt
    limit_test = widest.faults.limit_test
    if round((limit_test.counted if limit_test else widest.candidate).users) < MIN_HEALTHY_USERS:
        return Analysis("few_users", widest)
    if limit_test and limit_test.is_over:
        return Analysis("suspect", widest)
    for measure, check in widest.checks.items():
        if check.is_one_sided:
            return Analysis(LIMIT_CAUSES[measure].unknown, widest)
    return Analysis("within_limit" if limit_test else "like_stable", widest)


def _doubt_about_failures(windows: list[Window]) -> Analysis | None:
    widest, latest = windows[-1], next(window for window in windows if window.candidate.user_minutes)
    if _is_in_outage(latest):
        return Analysis("outage", widest)
    if _mostly_fails(latest.candidate) or any(window.faults.ratio >= DOUBT_RATIO for window in windows):
        return Analysis("suspect", widest)
    recent = next((window for window in windows if window.candidate.users >= MIN_RECENT_USERS), widest)
    for window in (widest, recent):
        if failures := window.failures:
            stable = window.past.with_business() if failures.limit_test else failures.stable
            rate = failures.candidate.failed / failures.candidate.users
            mostly_fails = _mostly_fails(failures.candidate)
            if rate >= NEARLY_ALL or (mostly_fails and stable.rate is None):
                return Analysis("mostly_failing", window)
            is_over = failures.limit_test is not None and rate > failures.limit_test.limit
            if is_over or failures.ratio >= DOUBT_RATIO or (mostly_fails and rate > 1.5 * (stable.rate or 0)):
                return Analysis("suspect_business", window)
    return None


def _doubt_about_limits(windows: list[Window]) -> Analysis | None:
    for window in reversed(windows):
        for measure, check in window.checks.items():
            if check.status != "over":
                continue
            # The p95 of a short window is a call or two, so on its own it casts no doubt.
            is_reliable = check.statistic != "p95" and window.measures.users >= MIN_FAILED_USERS
            if window is windows[-1] or is_reliable or check.proof.ratio >= DOUBT_RATIO:
                return Analysis(LIMIT_CAUSES[measure].suspect, window)
    return None


def _is_often_cancelled(window: Window) -> bool:
    """Whether callers may be giving up on the candidate sooner than its latency limit could show."""
    candidate = window.measures  # the latency and cost of its successful and cancelled calls
    if candidate.cancelled < MIN_FAILED_USERS:
        return False
    stable, share = window.checks["latency"].baseline, candidate.cancelled / candidate.users
    if share <= 0.1 + (2 * stable.cancelled / stable.users if stable.users else 0) and share < NEARLY_ALL:
        return False
    return share > 0.5 or (stable.latency.users > 0 and candidate.cancelled_after_ms > stable.latency.p95)


def _has_stopped(window: Window) -> bool:
    times_us = [minute.at_us for minute in window.slices if minute.candidate.user_minutes]
    usual_gap_us = (times_us[-1] - times_us[0]) / len(times_us)
    return window.end_us - times_us[-1] > min(max(QUIET_US[0], QUIET_GAPS * usual_gap_us), QUIET_US[1])


def _is_in_outage(window: Window) -> bool:
    last_stratum = [stratum for stratum in window.finished.strata if stratum.candidate.user_minutes][-1]
    limit_test = window.faults.limit_test  # its `counted` leaves out the times of shared outages
    is_excused = limit_test is not None and limit_test.counted.failed < last_stratum.candidate.failed / 2
    return _mostly_fails(last_stratum.candidate) and (_mostly_fails(last_stratum.stable) or is_excused)


def _mostly_fails(tally: Tally) -> bool:
    return tally.users > 0 and 2 * tally.failed >= tally.users
