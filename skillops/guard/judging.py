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
from skillops.guard.limits import Check
from skillops.guard.weighing import NEARLY_ALL, Weighed, Window
from skillops.storage.clickhouse.errors import QueryTooHeavy
from skillops.telemetry.queries.outcomes import Measure, Tally

# Exporters send in batches. In an outage one version's failures may arrive seconds before the other's.
GRACE_US = 10 * SECOND
# A long healthy past would hide a new fault, so recent windows are tested too. They start on a grid.
WIDTHS_US = (10 * MINUTE, HOUR, 6 * HOUR, 2 * DAY, 14 * DAY)
GRID_US = 5 * MINUTE
# The chance that faults blame an equal version: over the whole rollout, and over all later starts together.
WHOLE_RISK = 0.01
LATER_RISK = 0.005
# Business failures, latency and cost each need this many times the evidence, which makes 2% for all four.
STRICTER = 9
# A window with this much of the candidate is not widened, which bounds the work.
PLENTY_VISITS = 50_000

FEWEST_FAILED = 2.5  # three users, who may have had a few successes
HEALTHY_USERS = 50
SUSPECT_RATIO = 10
# Business failures and cancellations are normal, so it takes this many recent users to cast doubt by them.
RECENT_USERS = 10
# Traffic has stopped after a silence of this many of its usual gaps, within these bounds.
QUIET_GAPS = 5
QUIET_US = (10 * MINUTE, 6 * HOUR)


class Verdict(models.TextChoices):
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
VERDICTS = {
    "worse_than_stable": Verdict.WORSE,
    "over_limit": Verdict.WORSE,
    "more_business_failures": Verdict.WORSE,
    "over_business_limit": Verdict.WORSE,
    "too_slow": Verdict.WORSE,
    "too_costly": Verdict.WORSE,
    "like_stable": Verdict.HEALTHY,
    "within_limit": Verdict.HEALTHY,
    "no_version": Verdict.UNGUARDED,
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


class Tested(Window):
    """A window with its latency and cost checked too."""

    @cached_property
    def checks(self) -> dict[Measure, Check]:
        return {measure: Check(self, measure) for measure in LIMIT_CAUSES}


@dataclass(frozen=True)
class Judgement:
    cause: Cause
    window: Tested | None = None  # the one that shows the fault, else the widest

    @property
    def verdict(self) -> Verdict:
        return VERDICTS.get(self.cause, Verdict.NOT_ENOUGH_DATA)

    @property
    def weighed(self) -> Weighed | None:
        """The failures that the cause is about."""
        if self.window is None:
            return None
        return self.window.failures if self.cause in BUSINESS_CAUSES else self.window.faults

    @property
    def check(self) -> Check | None:
        """The limit that the cause is about."""
        checks = self.window.checks.values() if self.window else ()
        return next((one for one in checks if self.cause in LIMIT_CAUSES[one.measure]), None)


def judge(trial: Trial, evidence: Evidence, now_us: int, *, complete: bool = True) -> Judgement:
    """`complete` is whether all that was accepted until `now_us` is in the evidence."""
    windows = list(_windows(trial, evidence, now_us - GRACE_US))
    for window in reversed(windows):
        if cause := _proven(window):
            return Judgement(cause, window)
    return _short_of_worse(trial, windows) if complete else Judgement("queue", windows[-1])


def needed_ratio(trial: Trial, start_us: int) -> float:
    """The nth start has 1/(n(n+1)) of LATER_RISK, and those shares add up to one."""
    nth = start_us // GRID_US - trial.since_us // GRID_US
    return nth * (nth + 1) / LATER_RISK if nth else 1 / WHOLE_RISK


def _windows(trial: Trial, evidence: Evidence, end_us: int) -> Iterator[Tested]:
    for width in WIDTHS_US:
        start_us = (end_us - width) // GRID_US * GRID_US
        whole = start_us <= trial.start_us
        try:
            window = Tested(trial, evidence, trial.since_us if whole else start_us, end_us)
        except QueryTooHeavy:
            # Too many calls to read at once must not blind the guard to the recent ones.
            if width == WIDTHS_US[0]:
                raise
            return
        yield window
        if whole or window.candidate.visits >= PLENTY_VISITS:
            return


def _proven(window: Tested) -> Cause | None:
    needed, fewest_alone = needed_ratio(window.trial, window.start_us), _fewest_alone(window.trial)

    def fails(weighed: Weighed | None, enough: float, beside: Cause, limited: Cause) -> Cause | None:
        if weighed and weighed.beside >= enough and weighed.candidate.failed >= FEWEST_FAILED:
            return beside
        alone = weighed.alone if weighed else None
        return limited if alone and alone.ratio >= enough and alone.counted.failed >= fewest_alone else None

    if cause := (
        fails(window.faults, needed, "worse_than_stable", "over_limit")
        or fails(window.failures, STRICTER * needed, "more_business_failures", "over_business_limit")
    ):
        return cause
    for measure, check in window.checks.items():
        fewest = fewest_alone if check.uses_past else FEWEST_FAILED
        if check.proof.ratio >= STRICTER * needed and check.proof.users_over >= fewest:
            return LIMIT_CAUSES[measure].proven
    return None


def _fewest_alone(trial: Trial) -> float:
    """So many that, in an outage, a call to the stable version would almost surely have come between."""
    if trial.has_stable and 0 < trial.share < 1:
        return max(FEWEST_FAILED, min(log(0.001) / log(trial.share) - 0.5, 20))
    return FEWEST_FAILED


def _short_of_worse(trial: Trial, windows: list[Tested]) -> Judgement:
    widest = windows[-1]
    latest = next((window for window in windows if window.slices), widest)
    if not latest.candidate.visits and latest.unversioned.visits > latest.stable.visits:
        return Judgement("no_version", widest)
    if trial.paused:
        return Judgement("paused", widest)
    timed = next((window for window in windows if window.profile.users >= RECENT_USERS), widest)
    if _is_often_cancelled(timed):
        return Judgement("often_cancelled", timed)
    if not widest.candidate.visits:
        elsewhere = widest.evidence.left_out(widest.start_us, widest.end_us).other_environments
        return Judgement("no_production_traffic" if elsewhere else "no_traffic", widest)
    if _has_stopped(widest):
        return Judgement("stopped", widest)
    if doubt := _doubt_about_failures(windows) or _doubt_about_limits(windows):
        return doubt
    alone = widest.faults.alone
    if round((alone.counted if alone else widest.candidate).users) < HEALTHY_USERS:
        return Judgement("few_users", widest)
    if alone and alone.is_over:
        return Judgement("suspect", widest)
    for measure, check in widest.checks.items():
        if check.is_one_sided:
            return Judgement(LIMIT_CAUSES[measure].unknown, widest)
    return Judgement("within_limit" if alone else "like_stable", widest)


def _doubt_about_failures(windows: list[Tested]) -> Judgement | None:
    widest, latest = windows[-1], next(window for window in windows if window.candidate.visits)
    if _is_in_outage(latest):
        return Judgement("outage", widest)
    if _mostly_fails(latest.candidate) or any(window.faults.ratio >= SUSPECT_RATIO for window in windows):
        return Judgement("suspect", widest)
    recent = next((window for window in windows if window.candidate.users >= RECENT_USERS), widest)
    for window in (widest, recent):
        if failures := window.failures:
            usual = window.past.with_business() if failures.alone else failures.stable
            rate, mostly = (
                failures.candidate.failed / failures.candidate.users,
                _mostly_fails(failures.candidate),
            )
            if rate >= NEARLY_ALL or (mostly and usual.rate is None):
                return Judgement("mostly_failing", window)
            is_over = failures.alone is not None and rate > failures.alone.limit
            if is_over or failures.ratio >= SUSPECT_RATIO or (mostly and rate > 1.5 * (usual.rate or 0)):
                return Judgement("suspect_business", window)
    return None


def _doubt_about_limits(windows: list[Tested]) -> Judgement | None:
    for window in reversed(windows):
        for measure, check in window.checks.items():
            if check.status != "over":
                continue
            # The tail of a short window is a call or two, so on its own it casts no doubt.
            is_telling = window is windows[-1] or (
                check.statistic != "p95" and window.profile.users >= FEWEST_FAILED
            )
            if is_telling or check.proof.ratio >= SUSPECT_RATIO:
                return Judgement(LIMIT_CAUSES[measure].suspect, window)
    return None


def _is_often_cancelled(window: Tested) -> bool:
    """Whether callers may be giving up on the candidate sooner than its latency limit could show."""
    own = window.profile
    if own.cancelled < FEWEST_FAILED:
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
