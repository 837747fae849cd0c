"""Promotes a version from one environment to another, with the evidence that it gathered there.

The evidence is plain data, kept with the change request and in the audit log. It names no trace or end user.
"""

from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from django.utils.translation import gettext as _

from skillops import clock
from skillops.accounts.roles import Right
from skillops.core.environment_names import PRODUCTION
from skillops.core.errors import Conflict, InvalidRequest, QueryTooHeavy, Unavailable
from skillops.guard import figures, reasons, watches
from skillops.quality.evals import release_checks
from skillops.registry import history, skills
from skillops.registry.history import Rollout
from skillops.registry.models import Skill
from skillops.registry.release import Action
from skillops.rollouts import control
from skillops.rollouts.approval_gate import ActionRequest, ActionResult

KEPT_FIGURES = ("from", "to", "candidate", "stable")


def promote(request: ActionRequest, *, source: str, version: str = "", **terms: Any) -> ActionResult:
    """Start the version of the environment `source` in the request's. `terms` are for `control.roll_out`."""
    request.actor.require(Right.EDIT)
    if source == request.environment:
        raise InvalidRequest(_("Promote from another environment, such as staging."), field="from")
    if request.environment != PRODUCTION:  # only production's token may see another environment's evidence
        request.actor.environment_for(source)
    skill = skills.named(request.actor.project, request.name, source)
    rollout = _rollout_to_promote(skill, version)
    # Read ClickHouse before taking the lock, so that nobody's change waits for it.
    evidence = _evidence(skill, rollout, clock.now())
    result = control.roll_out(replace(request, promotion=evidence), version=rollout.version, **terms)
    if evidence["guard"] is None:
        return replace(
            result, note=_("The guard's evidence is missing, because calls could not be read at that time.")
        )
    return result


def promotable(skill: Skill) -> Rollout | None:
    """The rollout that `promote` takes from this skill's environment by default, if there is one."""
    try:
        return _rollout_to_promote(skill, "")
    except Conflict:
        return None


def _rollout_to_promote(skill: Skill, version: str) -> Rollout:
    values = {"skill": skill, "environment": skill.environment, "version": version[:200]}
    if skill.follows_production:
        text = _("%(environment)s has no release of %(skill)s of its own. Roll a version out there first.")
        raise Conflict(text % values, field="from")
    last_event = skill.events.filter(action__in=history.VERSION_ACTIONS).last()
    if not version and last_event and last_event.action == Action.ROLL_BACK:
        # The sender may not know of the rollback, and would promote the version before the one they mean.
        text = _("%(skill)s %(version)s was rolled back in %(environment)s. To promote another, name it.")
        raise Conflict(text % (values | {"version": last_event.releases[0].newest}), field="version")
    for rollout in history.rollouts(skill):
        if rollout.version == (version or skill.release.newest) and not rollout.ended_at:
            return rollout
    if version:
        text = _(
            "%(skill)s %(version)s has not been rolled out in %(environment)s, or is no longer live there."
        )
        raise Conflict(text % values, field="version")
    raise Conflict(
        _("No version of %(skill)s has been rolled out in %(environment)s.") % values, field="from"
    )


def _evidence(skill: Skill, rollout: Rollout, now: datetime) -> dict[str, Any]:
    release, step = skill.release, rollout.periods[-1].step
    run = release_checks.status(skills.version(skill, rollout.version)).run
    return {
        "from": skill.environment,
        "version": rollout.version,
        "at": now.isoformat(),
        "since": rollout.start.isoformat(),
        "seconds": round((now - rollout.start).total_seconds()),
        "stage": str(step.stage),
        "percent": step.percent,
        "withheld": release.switched_off or (release.paused and not rollout.full_at),
        "guard": _assess(skill, rollout, now),
        "eval": {"id": run.pk, "result": run.result} if run else None,
    }


def _assess(skill: Skill, rollout: Rollout, now: datetime) -> dict[str, Any] | None:
    """The guard's assessment: now, or at the end of its watch. None if the calls cannot be read."""
    if rollout.full_at:
        now = min(now, rollout.full_at + watches.WATCH_AFTER_FULL - timedelta(seconds=1))
    for watch in watches.watched(skill, now):
        if watch.rollout.first_event != rollout.first_event:
            continue
        try:
            analysis = watch.analyse(now)
            kept = {
                name: value for name, value in figures.build(watch, analysis).items() if name in KEPT_FIGURES
            }
            reason = reasons.reason(watch, analysis)
        except (Unavailable, QueryTooHeavy):
            return None
        return {"verdict": analysis.assessment.value, "cause": analysis.cause, "reason": reason, **kept}
    return None
