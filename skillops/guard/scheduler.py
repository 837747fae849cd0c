"""Looking at the rollouts that are due. What cannot be judged stays as it is."""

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

# With the tick's own period, every 4 to 6 s and at least once a minute.
MIN_WAIT_S = 4
MAX_WAIT_S = 55
# A rollout that changed or had calls this recently is looked at soon...
ACTIVE_WITHIN_US = 10 * MINUTE
# ...as long as looking at it takes no more than this share of the time.
MAX_TIME_SHARE = 0.05


def check_due() -> None:
    """Raises Unavailable after trying them all, if storage failed."""
    now = clock.now()
    moved = Event.objects.filter(action=Action.ROLL_OUT, at__gt=now - watches.WATCH_AFTER_FULL)
    rolling = Q(stored_release__has_key="candidate") | Q(pk__in=moved.values("skill"))
    due = Q(look=None) | Q(look__next_at__lte=now) | Q(look__revision__lt=F("revision"))
    outage = None
    for skill in Skill.objects.filter(rolling & due).select_related("project"):
        # One rollout's failure, such as a query that is too large, must not leave the others unwatched.
        try:
            check(skill)
        except Unavailable as error:
            outage = error
        except Exception as error:
            logger.warning(
                "%s cannot be guarded: %s", skill, error, exc_info=not isinstance(error, InvalidRequest)
            )
            _schedule_next(skill, None, MAX_WAIT_S)
    if outage:
        raise outage


def check(skill: Skill) -> list[Analysis]:
    """Look once, at the calls before `clock.now()`, and act. One judgement for each rollout looked at."""
    skill.refresh_from_db()
    now, began, judgements, lively = clock.now(), time.monotonic(), [], False
    for watch in watches.watched(skill, now):
        judgements.append(judgement := watch.analyse(now))
        lively = lively or _is_active(watch, judgement, now)
        if judgement.assessment == Assessment.WORSE:
            rollback.roll_back_or_warn(watch, judgement)
    affordable_s = (time.monotonic() - began) / MAX_TIME_SHARE
    _schedule_next(
        skill,
        now if judgements else None,
        min(max(MIN_WAIT_S, affordable_s), MAX_WAIT_S) if lively else MAX_WAIT_S,
    )
    return judgements


def _is_active(watch: Watch, judgement: Analysis, now: datetime) -> bool:
    slices = judgement.window.slices if judgement.window else []
    last_us = max(
        [*watch.trial.cuts, watch.trial.start_us, *(one.at_us for one in slices if one.candidate.visits)]
    )
    return to_us(now) - last_us < ACTIVE_WITHIN_US


def _schedule_next(skill: Skill, looked_at: datetime | None, wait_s: float) -> None:
    plan = {"revision": skill.revision, "next_at": clock.now() + timedelta(seconds=wait_s)}
    Look.objects.update_or_create(skill=skill, defaults=plan | ({"at": looked_at} if looked_at else {}))
