"""Checks the rollouts that are due, and plans their next checks. A failed check never causes a rollback."""

import logging
import time
from datetime import datetime, timedelta

from django.db.models import Exists, OuterRef, Q, Value

from skillops import clock
from skillops.core.environment_names import PRODUCTION
from skillops.core.errors import InvalidRequest, Unavailable
from skillops.core.times import MINUTE, to_us
from skillops.guard import advancing, holding, rollback, watches
from skillops.guard.analysis import Analysis, Assessment
from skillops.guard.models import Look
from skillops.guard.watches import Watch
from skillops.registry.models import EnvironmentRelease, Skill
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
    outage = None
    for skill in _due(clock.now()):
        # One rollout's failure, such as a query that is too large, must not leave the others unwatched.
        try:
            check(skill)
        except Unavailable as error:
            outage = error
        except Exception as error:
            is_unexpected = not isinstance(error, InvalidRequest)
            logger.warning("%s cannot be guarded: %s", skill.title, error, exc_info=is_unexpected)
            _schedule_next(skill, None, MAX_WAIT_S)
    if outage:
        raise outage


def _due(now: datetime) -> list[Skill]:
    """A skill for each release that is due. Usually there is none, which one query shows."""
    in_production = Skill.objects.filter(_is_due(now, OuterRef("pk"), PRODUCTION)).order_by()
    elsewhere = EnvironmentRelease.objects.filter(
        _is_due(now, OuterRef("skill"), OuterRef("environment")), stored_release__isnull=False
    )
    due = elsewhere.values_list("skill", "environment").union(
        in_production.values_list("pk", Value(PRODUCTION))
    )
    skills = Skill.objects.select_related("project").in_bulk({pk for pk, _environment in due})
    return [skills[pk].in_environment(environment) for pk, environment in due]


def _is_due(now: datetime, skill: OuterRef, environment: OuterRef | str) -> Q:
    """The condition for a stored release that is watched, and whose next check is due."""
    of_release, since = Q(skill=skill, environment=environment), now - watches.WATCH_AFTER_FULL
    starts = (Action.ROLL_OUT, Action.SEPARATE)  # an environment may inherit a version that is still watched
    recent_rollouts = Event.everywhere.filter(of_release, action__in=starts, at__gt=since)
    # A `Look` holds the time of the next check, and the release's revision at the last check.
    later_look = Look.objects.filter(of_release, next_at__gt=now, revision__gte=OuterRef("revision"))
    return (Q(stored_release__has_key="candidate") | Q(Exists(recent_rollouts))) & ~Q(Exists(later_look))


def check(skill: Skill) -> list[Analysis]:
    """Analyse each of the skill's watched rollouts as of `clock.now()`, and act on any that is worse."""
    skill.refresh_from_db()
    if skill.follows_production:
        return []  # it has just given up its release
    now, start_s, analyses, is_active = clock.now(), time.monotonic(), [], False
    for watch in watches.watched(skill, now):
        analyses.append(analysis := watch.analyse(now))
        is_active = is_active or _is_active(watch, analysis, now)
        if analysis.assessment == Assessment.WORSE:
            rollback.roll_back_or_warn(watch, analysis)
        elif analysis.assessment == Assessment.NEEDS_REVIEW:
            holding.hold(watch, analysis)
        else:
            advancing.advance_if_due(watch, analysis)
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
    fields |= {"at": looked_at} if looked_at else {}
    Look.objects.update_or_create(skill=skill, environment=skill.environment, defaults=fields)
