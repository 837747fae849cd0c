"""Applies a member's change to a release, or holds it for approval. Only a rollback bypasses this."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.utils.translation import gettext as _
from msgspec.structs import replace

from skillops import clock
from skillops.accounts import audit, projects
from skillops.accounts.models import User
from skillops.accounts.roles import Actor, Right
from skillops.core import environment_names
from skillops.core.errors import Conflict
from skillops.definitions import risk
from skillops.definitions.risk import Risk
from skillops.quality.evals import release_checks
from skillops.registry import exposure, history, release, skills, transitions
from skillops.registry.models import Skill
from skillops.registry.release import Action, Release
from skillops.registry.transitions import Risks
from skillops.rollouts import holds, lookups, store
from skillops.rollouts.models import Change

RESTORE_WITHIN = timedelta(hours=1)  # how long whoever turned a switch off may turn it on without approval


@dataclass(frozen=True)
class ActionRequest:
    """Who acts on which skill, and why. With a `revision`, the action fails if the skill has changed."""

    actor: Actor
    name: str  # of the skill
    reason: str = ""
    revision: int | None = None
    environment: str = environment_names.PRODUCTION  # from `actor.environment_for`
    promotion: dict[str, Any] | None = None  # the evidence from the environment that a version comes from


@dataclass(frozen=True)
class ActionResult:
    applied: bool  # whether anything took effect; with a `change`, only the part that reduces exposure
    change: Change | None = None  # the request that now waits for approval, if any
    voided: Sequence[Change] = ()  # the pending requests that this contradicted or replaced
    note: str = ""  # what else the person who asked should know


def lock_skill(request: ActionRequest) -> Skill:
    """Lock the project for the caller's transaction, and read the skill as it is now.

    An environment that followed production gets a release of its own, unless the transaction fails.
    """
    request.actor.require(Right.EDIT)
    projects.lock(request.actor.project)
    skill = skills.named(request.actor.project, request.name, environment_names.validate(request.environment))
    check_revision(request, skill)
    if skill.follows_production:
        _separate(skill, request.actor.user)
    return skill


def _separate(skill: Skill, by: User) -> None:
    hold = holds.latest(skill)
    store.separate(skill, by)
    # Otherwise the copy of an approved plan could widen a held candidate to real users.
    if hold and hold.details["version"] == skill.release.candidate and lookups.is_protected(skill):
        inherited = {"rollout": history.rollouts(skill)[-1].first_event, "environment": skill.environment}
        audit.record(
            skill.project, hold.actor, hold.action, skill.subject, hold.details | inherited, hold.reason
        )


def check_revision(request: ActionRequest, skill: Skill) -> None:
    if request.revision not in (None, skill.revision):
        raise Conflict(_("Someone has changed %s since you read it. Look again, then retry.") % skill)


def submit(request: ActionRequest, skill: Skill, action: Action, after: Release) -> ActionResult:
    """Make `after` the skill's release, or open a change request if that needs approval."""
    before, risks, user = skill.release, skills.declared_risks(skill), request.actor.user
    if after == before:
        return ActionResult(applied=False)
    holds.check(skill, after)
    pending = lookups.pending_for_skill(skill)
    # `release_checks.check` raises if the version's eval blocks its release.
    audit_details = release_checks.check(skill, before, after, user) if action == Action.ROLL_OUT else {}
    audit_details |= store.promotion_details(request.promotion)
    if lookups.change_needs_approval(skill, after, risks):
        if not (exemption := _exemption(request.actor, skill, after, risks)):
            change = _hold_for_approval(request, skill, action, after, risks)
            return ActionResult(skill.release != before, change, voided_among(pending))
        audit_details = {"covered_by": exemption, **audit_details}
    store.write_release(skill, after, action, user, request.reason, details=audit_details)
    return ActionResult(applied=True, voided=voided_among(pending))


def voided_among(requests: Iterable[Change]) -> list[Change]:
    """The requests that have since become void, except those already fulfilled, which get a comment."""
    ids = [change.pk for change in requests]
    return list(Change.objects.filter(pk__in=ids, state=Change.State.VOID, comment="").order_by("id"))


def restorable_until(skill: Skill, switch: str, actor: Actor) -> datetime | None:
    """Until when this member may turn the switch back on without approval. None if they may not."""
    turned_off = skill.restorable.get(switch)  # who turned it off, and when
    if turned_off is None or turned_off["user"] != actor.user.pk:
        return None
    until = datetime.fromisoformat(turned_off["at"]) + RESTORE_WITHIN
    return until.astimezone(actor.project.zone) if clock.now() <= until else None


def _exemption(actor: Actor, skill: Skill, after: Release, risks: Risks) -> str:
    """Why this change needs no new approval, for the audit log. Empty if it needs approval."""
    before = skill.release
    if is_confirmation_waived(skill, after, risks, actor.user):
        return "no second approver"
    for switch in exposure.SWITCHES:
        if after == replace(before, **{switch: False}) and restorable_until(skill, switch, actor):
            return "restored within the hour"
    return "approved plan" if is_next_planned_step(before, after, risks) else ""


def is_next_planned_step(before: Release, after: Release, risks: Risks) -> bool:
    """Whether `after` is just the next step of the plan that was approved, and a member may take it."""
    # The approver agreed to a step's minimums too, and only the guard can tell that they are met.
    if before.advances_by_itself or has_expired(before):
        return False
    # Going to everyone would undo a pause or a whitelist switch, which someone may have set for a reason.
    if not before.plan or before.paused or (before.whitelist_off and not after.candidate):
        return False
    with_tighter_limits = replace(before, limits=exposure.tightest(before.limits, after.limits))
    return after == transitions.next_step(with_tighter_limits, risks)


def has_expired(release: Release) -> bool:
    """Whether the approval of the release's plan has run out."""
    return release.plan_expires_at is not None and release.plan_expires_at <= clock.now()


def _hold_for_approval(
    request: ActionRequest, skill: Skill, action: Action, after: Release, risks: Risks
) -> Change:
    """Apply the part of the change that reduces exposure at once, and open a request for the rest."""
    before, user = skill.release, request.actor.user
    narrowed = exposure.narrowing_part(before, after)
    if narrowed != before:
        only_whitelist = (narrowed.step, narrowed.limits) == (before.step, before.limits)
        immediate_action = Action.SET_WHITELIST if only_whitelist else Action.ROLL_OUT
        store.write_release(skill, narrowed, immediate_action, user, request.reason)
    change = Change(
        project=skill.project,
        skill_id=skill.pk,
        environment=skill.environment,
        promotion=request.promotion,
        action=action,
        risk=exposure.risk_of_change(before, after, risks),
        before=release.to_stored(narrowed),
        after=release.to_stored(after),
        reason=request.reason,
        requested_by=user,
    )
    return store.open_request(change)


def is_confirmation_waived(skill: Skill, after: Release, risks: Risks, user: User) -> bool:
    """Whether a change needs approval only to confirm a first rating, and nobody else can approve."""
    before = skill.release
    releases_unrated_skill = before.risk == Risk.UNRATED and after.stable != before.stable
    return (
        exposure.risk_of_change(before, after, risks) == Risk.UNRATED
        and not risk.needs_approval(after.risk)
        and not releases_unrated_skill
        and not lookups.has_second_approver(skill.project, user)
    )
