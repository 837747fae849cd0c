"""The one door for people's changes to a release: it applies them, or holds them for approval."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.utils.translation import gettext as _
from msgspec.structs import replace

from skillops import clock
from skillops.accounts import projects
from skillops.accounts.models import User
from skillops.accounts.roles import Actor, Right
from skillops.core.errors import Conflict
from skillops.definitions import risk
from skillops.definitions.risk import Risk
from skillops.quality.evals import release_checks
from skillops.registry import exposure, release, skills, transitions
from skillops.registry.models import Skill
from skillops.registry.release import Action, Release
from skillops.registry.transitions import Risks
from skillops.rollouts import approvers, lookups, store
from skillops.rollouts.models import Change


def is_confirmation_waived(skill: Skill, after: Release, risks: Risks, user: User) -> bool:
    """Whether a change would wait only because it settles the first rating, and there is nobody to ask."""
    before = skill.release
    releases_unrated_skill = before.risk == Risk.UNRATED and after.stable != before.stable
    return (
        exposure.risk_of_change(before, after, risks) == Risk.UNRATED
        and not risk.needs_approval(after.risk)
        and not releases_unrated_skill
        and not approvers.has_second_approver(skill.project, user)
    )


RESTORE_WITHIN = timedelta(hours=1)


@dataclass(frozen=True)
class ActionRequest:
    """Who asks, and why. With a `revision`, they ask only if the skill is still as they saw it."""

    actor: Actor
    name: str
    reason: str = ""
    revision: int | None = None


@dataclass(frozen=True)
class ActionResult:
    applied: bool  # whether anything took effect; with a change, that is the part which reduces exposure
    change: Change | None = None
    voided: Sequence[Change] = ()  # the pending requests that this contradicted or replaced
    note: str = ""  # what else the person who asked should know


def lock_skill(ask: ActionRequest) -> Skill:
    """Lock the project for the caller's transaction, and read the skill as it is now."""
    ask.actor.require(Right.EDIT)
    projects.lock(ask.actor.project)
    skill = skills.named(ask.actor.project, ask.name)
    check_revision(ask, skill)
    return skill


def check_revision(ask: ActionRequest, skill: Skill) -> None:
    if ask.revision not in (None, skill.revision):
        raise Conflict(_("Someone has changed %s since you read it. Look again, then retry.") % skill)


def submit(ask: ActionRequest, skill: Skill, action: Action, after: Release) -> ActionResult:
    waiting = pending_ids(skill)
    result = _submit(ask, skill, action, after)
    return dataclasses.replace(result, voided=voided_among(skill, waiting))


def pending_ids(skill: Skill) -> list[int]:
    return list(lookups.pending_requests(skill.project).filter(skill=skill).values_list("pk", flat=True))


def voided_among(skill: Skill, ids: Iterable[int]) -> list[Change]:
    """Leaves out those that were closed because they got what they asked for, which have a comment."""
    return list(skill.changes.filter(pk__in=ids, state=Change.State.VOID, comment="").order_by("id"))


def _submit(ask: ActionRequest, skill: Skill, action: Action, after: Release) -> ActionResult:
    before, risks, user = skill.release, skills.declared_risks(skill), ask.actor.user
    if after == before:
        return ActionResult(applied=False)
    overridden = release_checks.check(skill, before, after, user) if action == Action.ROLL_OUT else {}
    grounds = {}
    if exposure.needs_approval(before, after, risks):
        grounds = _approval_exemption(ask, skill, after, risks)
        if not grounds:
            return _hold_for_approval(
                ask, skill, action, after, exposure.risk_of_change(before, after, risks)
            )
    store.write_release(skill, after, action=action, by=user, reason=ask.reason, details=grounds | overridden)
    return ActionResult(applied=True)


def restorable_until(skill: Skill, switch: str, actor: Actor) -> datetime | None:
    mark = skill.restorable.get(switch)
    if mark is None or mark["user"] != actor.user.pk:
        return None
    until = datetime.fromisoformat(mark["at"]) + RESTORE_WITHIN
    return until if clock.now() <= until else None


def _approval_exemption(
    ask: ActionRequest, skill: Skill, after: Release, risks: transitions.Risks
) -> dict[str, object]:
    """Why no new approval is needed, for the audit log."""
    before = skill.release
    if is_confirmation_waived(skill, after, risks, ask.actor.user):
        return {"covered_by": "no second approver"}
    for switch in exposure.SWITCHES:
        if after == replace(before, **{switch: False}) and restorable_until(skill, switch, ask.actor):
            return {"covered_by": "restored within the hour"}
    return {"covered_by": "approved plan"} if is_next_planned_step(before, after, risks) else {}


def is_next_planned_step(before: Release, after: Release, risks: transitions.Risks) -> bool:
    # Going to everyone undoes a switch, which someone else may have had a reason for.
    if not before.plan or before.paused or (before.whitelist_off and not after.candidate):
        return False
    tightened = replace(before, limits=exposure.tightest(before.limits, after.limits))
    return after == transitions.roll_out(tightened, before.candidate, before.plan[0], None, risks)


def _hold_for_approval(
    ask: ActionRequest, skill: Skill, action: Action, after: Release, level: str
) -> ActionResult:
    before, user = skill.release, ask.actor.user
    narrower = exposure.narrowing_part(before, after)
    if narrower != before:
        only_names = (narrower.step, narrower.limits) == (before.step, before.limits)
        at_once = Action.SET_WHITELIST if only_names else Action.ROLL_OUT
        store.write_release(skill, narrower, action=at_once, by=user, reason=ask.reason)
    change = Change(
        project=skill.project,
        skill=skill,
        action=action,
        risk=level,
        before=release.to_stored(narrower),
        after=release.to_stored(after),
        reason=ask.reason,
        requested_by=user,
    )
    return ActionResult(applied=narrower != before, change=store.open_request(change))
