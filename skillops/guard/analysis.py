"""From a rollout and its evidence to a verdict. This reads no database, so the simulation runs it too."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import log
from typing import Literal, NamedTuple

from django.db import models
from django.utils.translation import gettext_lazy as _

from skillops.core.times import DAY, HOUR, MINUTE, SECOND
from skillops.guard.comparison import Evidence, Trial
from skillops.guard.limits import LimitCheck
from skillops.guard.queries import Measure, Tally
from skillops.guard.windows import NEARLY_ALL, FailureTests, Window
from skillops.storage.clickhouse.errors import QueryTooHeavy

# Exporters send in batches. In an outage one version's failures may arrive seconds before the other's.
GRACE_US = 10 * SECOND
# A long healthy past would hide a new fault, so recent windows are tested too. They start on a grid.
WINDOW_WIDTHS_US = (10 * MINUTE, HOUR, 6 * HOUR, 2 * DAY, 14 * DAY)
GRID_US = 5 * MINUTE
# The chance that faults blame an equal version: over the whole rollout, and over all later starts together.
WHOLE_ROLLOUT_ALPHA = 0.01
LATER_WINDOWS_ALPHA = 0.005
# Business failures, latency and cost each need this many times the evidence, which makes 2% for all four.
SECONDARY_FACTOR = 9
# A window with this much of the candidate is not widened, which bounds the work.
ENOUGH_VISITS = 50_000

MIN_FAILED_USERS = 2.5  # three users, who may have had a few successes
MIN_HEALTHY_USERS = 50
DOUBT_RATIO = 10
# Business failures and cancellations are normal, so it takes this many recent users to cast doubt by them.
MIN_RECENT_USERS = 10
# Traffic has stopped after a silence of this many of its usual gaps, within these bounds.
QUIET_GAPS = 5
QUIET_US = (10 * MINUTE, 6 * HOUR)


class Assessment(models.TextChoices):
    NOT_ENOUGH_DATA = "not_enough_data", _("Not enough data")
    HEALTHY = "healthy", _("Healthy")
    WORSE = "worse", _("Worse")
    UNGUARDED = "unguarded", _("Unguarded")


Cause = Literal[
    "worse_than_stable", "over_limit", "more_business_failures", "over_business_limit", "too_slow",
    "too_costly", "like_stable", "within_limit", "no_version", "no_traffic", "no_production_traffic",
    "stopped", "paused", "few_users", "suspect", "suspect_business", "suspect_latency", "suspect_cost",
    "mostly_failing", "often_cancelled", "latency_unknown", "cost_unknown", "outage", "queue", "storage",
]  # fmt: skip
ASSESSMENTS = {
    "worse_than_stable": Assessment.WORSE,
    "over_limit": Assessment.WORSE,
    "more_business_failures": Assessment.WORSE,
    "over_business_limit": Assessment.WORSE,
    "too_slow": Assessment.WORSE,
    "too_costly": Assessment.WORSE,
    "like_stable": Assessment.HEALTHY,
    "within_limit": Assessment.HEALTHY,
    "no_version": Assessment.UNGUARDED,
}
BUSINESS_CAUSES = ("more_business_failures", "over_business_limit", "suspect_business", "mostly_failing")


class LimitCauses(NamedTuple):
    proven: Cause
    suspect: Cause
    unknown: Cause


LIMIT_CAUSES: dict[Measure, LimitCauses] = {
    "latency": LimitCauses("too_slow", "suspect_latency", "latency_unknown"),
    "cost": LimitCauses("too_costly", "suspect_cost", "cost_unknown"),
}


class CheckedWindow(Window):
    """A window with its latency and cost checked too."""

    @cached_property
    def checks(self) -> dict[Measure, LimitCheck]:
        return {measure: LimitCheck(self, measure) for measure in LIMIT_CAUSES}


@dataclass(frozen=True)
class Analysis:
    cause: Cause
    window: CheckedWindow | None = None  # the one that shows the fault, else the widest

    @property
    def assessment(self) -> Assessment:
        return ASSESSMENTS.get(self.cause, Assessment.NOT_ENOUGH_DATA)

    @property
    def weighed(self) -> FailureTests | None:
        """The failures that the cause is about."""
        if self.window is None:
            return None
        return self.window.failures if self.cause in BUSINESS_CAUSES else self.window.faults

    @property
    def check(self) -> LimitCheck | None:
        """The limit that the cause is about."""
        checks = self.window.checks.values() if self.window else ()
        return next((one for one in checks if self.cause in LIMIT_CAUSES[one.measure]), None)


def analyse(trial: Trial, evidence: Evidence, now_us: int, *, complete: bool = True) -> Analysis:
    """`complete` is whether all that was accepted until `now_us` is in the evidence."""
    windows = list(_windows(trial, evidence, now_us - GRACE_US))
    for window in reversed(windows):
        if cause := _proven_cause(window):
            return Analysis(cause, window)
    return _unproven_analysis(trial, windows) if complete else Analysis("queue", windows[-1])


def needed_ratio(trial: Trial, start_us: int) -> float:
    """The nth start has 1/(n(n+1)) of LATER_RISK, and those shares add up to one."""
    nth = start_us // GRID_US - trial.since_us // GRID_US
    return nth * (nth + 1) / LATER_WINDOWS_ALPHA if nth else 1 / WHOLE_ROLLOUT_ALPHA


def _windows(trial: Trial, evidence: Evidence, end_us: int) -> Iterator[CheckedWindow]:
    for width in WINDOW_WIDTHS_US:
        start_us = (end_us - width) // GRID_US * GRID_US
        whole = start_us <= trial.start_us
        try:
            window = CheckedWindow(trial, evidence, trial.since_us if whole else start_us, end_us)
        except QueryTooHeavy:
            # Too many calls to read at once must not blind the guard to the recent ones.
            if width == WINDOW_WIDTHS_US[0]:
                raise
            return
        yield window
        if whole or window.candidate.visits >= ENOUGH_VISITS:
            return


def _proven_cause(window: CheckedWindow) -> Cause | None:
    needed, fewest_alone = (
        needed_ratio(window.trial, window.start_us),
        _min_failed_without_stable(window.trial),
    )

    def fails(weighed: FailureTests | None, enough: float, beside: Cause, limited: Cause) -> Cause | None:
        if weighed and weighed.beside >= enough and weighed.candidate.failed >= MIN_FAILED_USERS:
            return beside
        alone = weighed.alone if weighed else None
        return limited if alone and alone.ratio >= enough and alone.counted.failed >= fewest_alone else None

    if cause := (
        fails(window.faults, needed, "worse_than_stable", "over_limit")
        or fails(window.failures, SECONDARY_FACTOR * needed, "more_business_failures", "over_business_limit")
    ):
        return cause
    for measure, check in window.checks.items():
        fewest = fewest_alone if check.uses_past else MIN_FAILED_USERS
        if check.proof.ratio >= SECONDARY_FACTOR * needed and check.proof.users_over >= fewest:
            return LIMIT_CAUSES[measure].proven
    return None


def _min_failed_without_stable(trial: Trial) -> float:
    """So many that, in an outage, a call to the stable version would almost surely have come between."""
    if trial.has_stable and 0 < trial.share < 1:
        return max(MIN_FAILED_USERS, min(log(0.001) / log(trial.share) - 0.5, 20))
    return MIN_FAILED_USERS


def _unproven_analysis(trial: Trial, windows: list[CheckedWindow]) -> Analysis:
    widest = windows[-1]
    latest = next((window for window in windows if window.slices), widest)
    if not latest.candidate.visits and latest.unversioned.visits > latest.stable.visits:
        return Analysis("no_version", widest)
    if trial.paused:
        return Analysis("paused", widest)
    timed = next((window for window in windows if window.profile.users >= MIN_RECENT_USERS), widest)
    if _is_often_cancelled(timed):
        return Analysis("often_cancelled", timed)
    if not widest.candidate.visits:
        elsewhere = widest.evidence.left_out(widest.start_us, widest.end_us).other_environments
        return Analysis("no_production_traffic" if elsewhere else "no_traffic", widest)
    if _has_stopped(widest):
        return Analysis("stopped", widest)
    if doubt := _doubt_about_failures(windows) or _doubt_about_limits(windows):
        return doubt
    alone = widest.faults.alone
    if round((alone.counted if alone else widest.candidate).users) < MIN_HEALTHY_USERS:
        return Analysis("few_users", widest)
    if alone and alone.is_over:
        return Analysis("suspect", widest)
    for measure, check in widest.checks.items():
        if check.is_one_sided:
            return Analysis(LIMIT_CAUSES[measure].unknown, widest)
    return Analysis("within_limit" if alone else "like_stable", widest)


def _doubt_about_failures(windows: list[CheckedWindow]) -> Analysis | None:
    widest, latest = windows[-1], next(window for window in windows if window.candidate.visits)
    if _is_in_outage(latest):
        return Analysis("outage", widest)
    if _mostly_fails(latest.candidate) or any(window.faults.ratio >= DOUBT_RATIO for window in windows):
        return Analysis("suspect", widest)
    recent = next((window for window in windows if window.candidate.users >= MIN_RECENT_USERS), widest)
    for window in (widest, recent):
        if failures := window.failures:
            usual = window.past.with_business() if failures.alone else failures.stable
            rate, mostly = (
                failures.candidate.failed / failures.candidate.users,
                _mostly_fails(failures.candidate),
            )
            if rate >= NEARLY_ALL or (mostly and usual.rate is None):
                return Analysis("mostly_failing", window)
            is_over = failures.alone is not None and rate > failures.alone.limit
            if is_over or failures.ratio >= DOUBT_RATIO or (mostly and rate > 1.5 * (usual.rate or 0)):
                return Analysis("suspect_business", window)
    return None


def _doubt_about_limits(windows: list[CheckedWindow]) -> Analysis | None:
    for window in reversed(windows):
        for measure, check in window.checks.items():
            if check.status != "over":
                continue
            # The tail of a short window is a call or two, so on its own it casts no doubt.
            is_telling = window is windows[-1] or (
                check.statistic != "p95" and window.profile.users >= MIN_FAILED_USERS
            )
            if is_telling or check.proof.ratio >= DOUBT_RATIO:
                return Analysis(LIMIT_CAUSES[measure].suspect, window)
    return None


def _is_often_cancelled(window: CheckedWindow) -> bool:
    """Whether callers may be giving up on the candidate sooner than its latency limit could show."""
    own = window.profile
    if own.cancelled < MIN_FAILED_USERS:
        return False
    other, share = window.checks["latency"].baseline, own.cancelled / own.users
    if share <= 0.1 + (2 * other.cancelled / other.users if other.users else 0) and share < NEARLY_ALL:
        return False
    return share > 0.5 or (other.latency.users > 0 and own.cancelled_after_ms > other.latency.p95)


def _has_stopped(window: Window) -> bool:
    called = [one.at_us for one in window.slices if one.candidate.visits]
    usual_us = (called[-1] - called[0]) / len(called)
    return window.end_us - called[-1] > min(max(QUIET_US[0], QUIET_GAPS * usual_us), QUIET_US[1])


def _is_in_outage(window: Window) -> bool:
    last = next(one for one in reversed(window.finished.strata) if one.candidate.visits)
    alone = window.faults.alone
    excused = alone is not None and alone.counted.failed < last.candidate.failed / 2
    return _mostly_fails(last.candidate) and (_mostly_fails(last.stable) or excused)


def _mostly_fails(tally: Tally) -> bool:
    return tally.users > 0 and 2 * tally.failed >= tally.users
