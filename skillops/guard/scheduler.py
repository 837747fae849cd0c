"""Checks the rollouts that are due, and plans their next checks. A failed check never causes a rollback."""

import logging
import time
from datetime import datetime, timedelta

from django.db.models import F, Q

from skillops import clock
from skillops.core.errors import InvalidRequest, Unavailable
from skillops.core.times import MINUTE, to_us
from skillops.guard import rollback, watches
from skillops.guard.analysis import Analysis, Assessment
from skillops.guard.models import Look
from skillops.guard.watches import Watch
from skillops.registry.models import Skill
from skillops.registry.release import Action
from skillops.rollouts.models import Event

logger = logging.getLogger(__name__)

# With the task's own period added, a rollout is checked every 4 to 6 s at best, and at least once a minute.
MIN_WAIT_S = 4
MAX_WAIT_S = 55
ACTIVE_WITHIN_US = 10 * MINUTE  # a rollout that changed or had calls this recently is checked again soon
MAX_TIME_SHARE = 0.05  # the share of time spent on checking one rollout, unless that would exceed MAX_WAIT_S


def check_due() -> None:
    """Check every due rollout. If storage fails, try the remaining rollouts before raising Unavailable."""
    now = clock.now()
    recent_rollouts = Event.objects.filter(action=Action.ROLL_OUT, at__gt=now - watches.WATCH_AFTER_FULL)
    is_watched = Q(stored_release__has_key="candidate") | Q(pk__in=recent_rollouts.values("skill"))
    # A skill's `Look` holds the time of its next check, and the skill's revision at its last check.
    is_due = Q(look=None) | Q(look__next_at__lte=now) | Q(look__revision__lt=F("revision"))
    outage = None
    for skill in Skill.objects.filter(is_watched & is_due).select_related("project"):
        # One rollout's failure, such as a query that is too large, must not leave the others unwatched.
        try:
            check(skill)
        except Unavailable as error:
            outage = error
        except Exception as error:
            is_unexpected = not isinstance(error, InvalidRequest)
            logger.warning("%s cannot be guarded: %s", skill, error, exc_info=is_unexpected)
            _schedule_next(skill, None, MAX_WAIT_S)
    if outage:
        raise outage


def check(skill: Skill) -> list[Analysis]:
    """Analyse each of the skill's watched rollouts as of `clock.now()`, and act on any that is worse."""
    skill.refresh_from_db()
    now, start_s, analyses, is_active = clock.now(), time.monotonic(), [], False
    for watch in watches.watched(skill, now):
        analyses.append(analysis := watch.analyse(now))
        is_active = is_active or _is_active(watch, analysis, now)
        if analysis.assessment == Assessment.WORSE:
            rollback.roll_back_or_warn(watch, analysis)
    affordable_s = (time.monotonic() - start_s) / MAX_TIME_SHARE
    wait_s = min(max(MIN_WAIT_S, affordable_s), MAX_WAIT_S) if is_active else MAX_WAIT_S
    _schedule_next(skill, now if analyses else None, wait_s)
    return analyses


def _is_active(watch: Watch, analysis: Analysis, now: datetime) -> bool:
    slices = analysis.window.slices if analysis.window else []
    times_us = [part.at_us for part in slices if part.candidate.user_minutes]  # the minutes with calls
    return to_us(now) - max([watch.trial.start_us, *watch.trial.splits_us, *times_us]) < ACTIVE_WITHIN_US


def _schedule_next(skill: Skill, looked_at: datetime | None, wait_s: float) -> None:
    fields = {"revision": skill.revision, "next_at": clock.now() + timedelta(seconds=wait_s)}
    Look.objects.update_or_create(skill=skill, defaults=fields | ({"at": looked_at} if looked_at else {}))
