"""From a rollout and its evidence to a verdict. This reads no database, so the simulation runs it too."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import log
from typing import Literal

from django.db import models
from django.utils.translation import gettext_lazy as _

from skillops.guard.weighing import Evidence, Trial, Window
from skillops.telemetry.outcomes import Tally
from skillops.telemetry.times import DAY, HOUR, MINUTE, SECOND

# Exporters send in batches. In an outage one version's failures may arrive seconds before the other's.
GRACE_US = 10 * SECOND
# A long healthy past would hide a new fault, so recent windows are tested too. They start on a grid.
WIDTHS_US = (10 * MINUTE, HOUR, 6 * HOUR, 2 * DAY, 14 * DAY)
GRID_US = 5 * MINUTE
# The chance of blaming an equal version: over the whole rollout, and over all later starts together.
WHOLE_RISK = 0.01
LATER_RISK = 0.005
# A window with this much of the candidate is not widened, which bounds the work.
PLENTY_VISITS = 50_000

FEWEST_FAILED = 2.5  # three users, who may have had a few successes
HEALTHY_USERS = 50
SUSPECT_RATIO = 10
# Traffic has stopped after a silence of this many of its usual gaps, within these bounds.
QUIET_GAPS = 5
QUIET_US = (10 * MINUTE, 6 * HOUR)


class Verdict(models.TextChoices):
    NOT_ENOUGH_DATA = "not_enough_data", _("Not enough data")
    HEALTHY = "healthy", _("Healthy")
    WORSE = "worse", _("Worse")
    UNGUARDED = "unguarded", _("Unguarded")


Cause = Literal[
    "worse_than_stable", "over_limit", "like_stable", "within_limit", "no_version",
    "no_traffic", "stopped", "paused", "few_users", "suspect", "outage", "queue", "storage",
]  # fmt: skip
VERDICTS = {
    "worse_than_stable": Verdict.WORSE,
    "over_limit": Verdict.WORSE,
    "like_stable": Verdict.HEALTHY,
    "within_limit": Verdict.HEALTHY,
    "no_version": Verdict.UNGUARDED,
}


@dataclass(frozen=True)
class Judgement:
    cause: Cause
    window: Window | None = None  # the one that shows the fault, else the widest

    @property
    def verdict(self) -> Verdict:
        return VERDICTS.get(self.cause, Verdict.NOT_ENOUGH_DATA)


def judge(trial: Trial, evidence: Evidence, now_us: int, *, complete: bool = True) -> Judgement:
    """`complete` is whether all that was accepted until `now_us` is in the evidence."""
    windows = list(_windows(trial, evidence, now_us - GRACE_US))
    for window in reversed(windows):
        needed = needed_ratio(trial, window.start_us)
        if window.beside >= needed and window.candidate.failed >= FEWEST_FAILED:
            return Judgement("worse_than_stable", window)
        if (alone := window.alone) and alone.ratio >= needed and alone.counted.failed >= _fewest_alone(trial):
            return Judgement("over_limit", window)
    return Judgement(_short_of_worse(trial, windows) if complete else "queue", windows[-1])


def needed_ratio(trial: Trial, start_us: int) -> float:
    """The nth start has 1/(n(n+1)) of LATER_RISK, and those shares add up to one."""
    nth = start_us // GRID_US - trial.since_us // GRID_US
    return nth * (nth + 1) / LATER_RISK if nth else 1 / WHOLE_RISK


def _windows(trial: Trial, evidence: Evidence, end_us: int) -> Iterator[Window]:
    for width in WIDTHS_US:
        start_us = (end_us - width) // GRID_US * GRID_US
        whole = start_us <= trial.start_us
        yield (window := Window(trial, evidence, trial.since_us if whole else start_us, end_us))
        if whole or window.candidate.visits >= PLENTY_VISITS:
            return


def _fewest_alone(trial: Trial) -> float:
    """So many that, in an outage, a call to the stable version would almost surely have come between."""
    if trial.has_stable and 0 < trial.share < 1:
        return max(FEWEST_FAILED, min(log(0.001) / log(trial.share) - 0.5, 20))
    return FEWEST_FAILED


def _short_of_worse(trial: Trial, windows: list[Window]) -> Cause:
    widest = windows[-1]
    latest = next((window for window in windows if window.slices), widest)
    if not latest.candidate.visits and latest.unversioned.visits > latest.stable.visits:
        return "no_version"
    if trial.paused:
        return "paused"
    if not widest.candidate.visits:
        return "no_traffic"
    if _has_stopped(widest):
        return "stopped"
    latest = next(window for window in windows if window.candidate.visits)
    if _is_in_outage(latest):
        return "outage"
    if _mostly_fails(latest.candidate) or any(window.ratio >= SUSPECT_RATIO for window in windows):
        return "suspect"
    alone = widest.alone
    if round((alone.counted if alone else widest.candidate).users) < HEALTHY_USERS:
        return "few_users"
    if alone:
        return "suspect" if alone.counted.failed > alone.limit * alone.counted.users else "within_limit"
    return "like_stable"


def _has_stopped(window: Window) -> bool:
    called = [one.at_us for one in window.slices if one.candidate.visits]
    usual_us = (called[-1] - called[0]) / len(called)
    return window.end_us - called[-1] > min(max(QUIET_US[0], QUIET_GAPS * usual_us), QUIET_US[1])


def _is_in_outage(window: Window) -> bool:
    last = next(one for one in reversed(window.strata) if one.candidate.visits)
    excused = window.alone is not None and window.alone.counted.failed < last.candidate.failed / 2
    return _mostly_fails(last.candidate) and (_mostly_fails(last.stable) or excused)


def _mostly_fails(tally: Tally) -> bool:
    return tally.users > 0 and 2 * tally.failed >= tally.users
