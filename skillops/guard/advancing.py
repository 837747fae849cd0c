"""Takes a plan's next step once the candidate is healthy, and the current step's minimums are met."""

from contextlib import suppress
from datetime import datetime, timedelta

from django.db import transaction
from django.utils.functional import lazy
from django.utils.translation import gettext_lazy as _
from msgspec.structs import replace

from skillops.accounts import projects
from skillops.core.errors import Conflict
from skillops.core.times import to_us
from skillops.guard import queries, rollback
from skillops.guard.analysis import MIN_HEALTHY_USERS, Analysis, Assessment
from skillops.guard.watches import Watch
from skillops.quality.evals import release_checks
from skillops.registry import skills, transitions
from skillops.registry.models import Skill
from skillops.registry.release import Action, Step
from skillops.rollouts import approval_gate, enforcement, holds, lookups, store, summaries

# Time with a switch off shows nothing about the candidate, so these start a step's wait again.
_RESTARTS = (Action.RESUME, Action.SWITCH_ON, Action.WHITELIST_ON)


def awaited(step: Step) -> Step:
    """The step with the minimums that the guard waits for. Time alone is never enough."""
    return replace(step, min_users=step.min_users or MIN_HEALTHY_USERS)


def advance_if_due(watch: Watch, analysis: Analysis) -> None:
    """`analysis` is the watch's latest. Raises Unavailable or QueryTooHeavy if calls cannot be read."""
    skill, release, version = watch.skill, watch.skill.release, watch.rollout.version
    if not (release.step and release.advances_by_itself and version == release.candidate):
        return
    if analysis.assessment != Assessment.HEALTHY or not analysis.window or release.whitelist_off:
        return
    # In either case, the healthy calls do not show what the candidate does to its users.
    if analysis.lacks_users or enforcement.for_skill(skill).status == enforcement.Status.DISOBEYED:
        return
    since = _waiting_since(watch)
    # The window ends at the last call that the guard has judged, a little before now.
    if to_us(since + timedelta(minutes=release.step.min_minutes)) > analysis.window.end_us:
        return
    scope = watch.scope(to_us(since), analysis.window.end_us)
    users = round(queries.measurements(scope, version, watch.compared_with).candidate.users)
    if users >= awaited(release.step).min_users:
        with suppress(Conflict):  # a hold or the version's eval blocks it, and the page says so
            _advance(skill, users)


def _waiting_since(watch: Watch) -> datetime:
    step_start = watch.rollout.periods[-1].start
    restart = watch.skill.events.filter(action__in=_RESTARTS, at__gt=step_start).last()
    return restart.at if restart else step_start


def _advance(skill: Skill, users: int) -> None:
    assessed_revision, version = skill.revision, skills.version(skill, skill.release.candidate)
    with release_checks.queue_missing_eval(version.registered_by), transaction.atomic():
        projects.lock(skill.project)
        skill.refresh_from_db()
        if skill.revision != assessed_revision:
            return
        before, risks = skill.release, skills.declared_risks(skill)
        after = transitions.next_step(before, risks)
        details: dict[str, object] = {"users": users}
        if lookups.change_needs_approval(skill, after, risks):
            if approval_gate.has_expired(before):
                return
            details["covered_by"] = "approved plan"
        holds.check(skill, after)
        details |= release_checks.check(skill, before, after, version.registered_by)
        reason = _("The candidate is healthy, and the step's minimums are met.")
        store.write_release(skill, after, Action.ROLL_OUT, rollback.ACTOR, str(reason), details=details)
        title = _("Advanced automatically: %(skill)s %(version)s to %(audience)s")
        words = {
            "skill": skill.title,
            "version": version,
            "audience": lazy(summaries.step, str)(before.plan[0]),
        }
        rollback.notify(skill, lazy(lambda: title % words, str)(), reason, tone="success")
