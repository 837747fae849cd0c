"""The actions that members take on a skill's release. Pages, the API and the demo all call these."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from django.db import transaction
from django.utils.translation import gettext as _
from msgspec.structs import replace

from skillops.accounts.models import Project
from skillops.core.errors import Conflict, NotFound
from skillops.quality.evals import release_checks
from skillops.registry import environments, history, skills, transitions
from skillops.registry.models import Skill
from skillops.registry.release import INTERNAL_GROUP, Action, Release, Step
from skillops.rollouts import approval_gate, lookups, store, summaries
from skillops.rollouts.approval_gate import ActionRequest, ActionResult
from skillops.rollouts.whitelists import id_lists
from skillops.telemetry.scope import is_production

SWITCH_ACTIONS = {  # for each action, the field of `Release` that it sets, and the value
    Action.SWITCH_OFF: ("switched_off", True),
    Action.SWITCH_ON: ("switched_off", False),
    Action.PAUSE: ("paused", True),
    Action.RESUME: ("paused", False),
    Action.WHITELIST_OFF: ("whitelist_off", True),
    Action.WHITELIST_ON: ("whitelist_off", False),
}


@dataclass(frozen=True)
class Audience:
    """A change to who gets the candidate first. None leaves that part as it is."""

    whitelist: Collection[str] | None = None
    groups: Collection[str] | None = None
    internal_group: str | None = None
    mode: str = "replace"  # what `whitelist` does to the saved list: one of `id_lists.MODES`


SAME_AUDIENCE = Audience()


def roll_out(
    request: ActionRequest,
    *,
    version: str,
    step: Step,
    audience: Audience = SAME_AUDIENCE,
    plan: Sequence[Step] | None = None,
    limits: Mapping[str, float | None] | None = None,
) -> ActionResult:
    """Start a rollout, or move it to another step. An empty `version` means the current candidate."""
    with release_checks.queue_missing_eval(request.actor.user), transaction.atomic():
        skill = approval_gate.lock_skill(request)
        label = skills.version(skill, version).label if version else _require_candidate(skill.release)
        with_audience = _with_audience(skill.project, skill.release, audience)
        after = transitions.roll_out(with_audience, label, step, plan, skills.declared_risks(skill), limits)
        return approval_gate.submit(request, skill, Action.ROLL_OUT, after)


def advance(request: ActionRequest, *, to: Step | None = None, version: str = "") -> ActionResult:
    """Take the next step of the plan.

    `to` makes a repeated request harmless, and `version` keeps a late request from advancing a newer rollout.
    """
    with release_checks.queue_missing_eval(request.actor.user), transaction.atomic():
        skill = approval_gate.lock_skill(request)
        release = skill.release
        if version and version != release.newest:
            raise Conflict(_("Version %s is not being rolled out.") % version, field="version")
        if to and _has_reached(skill, to):
            return ActionResult(applied=False, note=_("The rollout has already reached that step."))
        if not release.plan:
            raise Conflict(_("This rollout has no planned step left."))
        if to and to.width != release.plan[0].width:
            raise Conflict(_("The plan's next step is %s.") % summaries.step(release.plan[0]), field="stage")
        if release.paused:
            raise Conflict(_("The rollout is paused. Resume it first."))
        after = transitions.next_step(release, skills.declared_risks(skill))
        return approval_gate.submit(request, skill, Action.ROLL_OUT, after)


def _has_reached(skill: Skill, step: Step) -> bool:
    """Whether the latest rollout is at `step` or wider. False after a rollback, so that `advance` fails."""
    latest = next(reversed(history.rollouts(skill)), None)
    return latest is not None and not latest.ended_at and latest.periods[-1].step.width >= step.width


@transaction.atomic
def set_audience(request: ActionRequest, audience: Audience) -> ActionResult:
    skill = approval_gate.lock_skill(request)
    after = _with_audience(skill.project, skill.release, audience)
    return approval_gate.submit(request, skill, Action.SET_WHITELIST, after)


@transaction.atomic
def switch(request: ActionRequest, action: Action) -> ActionResult:
    """Turn a switch on or off. `action` is a key of SWITCH_ACTIONS."""
    skill = approval_gate.lock_skill(request)
    result = _switch(request, skill, action)
    if action == Action.SWITCH_OFF and not skill.other_environment:
        # In an emergency, one switch must stop every real user. Staging stays on, to try the fix.
        for other in environments.own_releases(skill=skill):
            if is_production(other.environment):
                _switch(request, other, action)
    return result


def _switch(request: ActionRequest, skill: Skill, action: Action) -> ActionResult:
    field, turns_off = SWITCH_ACTIONS[action]
    if field != "switched_off":
        _require_candidate(skill.release)
    if turns_off and skill.restorable.get(field, {}).get("user") not in (None, request.actor.user.pk):
        # A second member also wants the switch off, so now neither member may turn it on without approval.
        del skill.restorable[field]  # the record of who turned it off
        store.write_release(skill, skill.release, action, request.actor.user, request.reason)
    return approval_gate.submit(request, skill, action, replace(skill.release, **{field: turns_off}))


@transaction.atomic
def rate(request: ActionRequest, level: str) -> ActionResult:
    skill = approval_gate.lock_skill(request)
    after = transitions.rate(skill.release, level, skills.declared_risks(skill))
    return approval_gate.submit(request, skill, Action.RATE, after)


@transaction.atomic
def roll_back(request: ActionRequest, version: str = "") -> ActionResult:
    """Withdraw a version. It needs no approval, since it returns users to a version that everyone has had.

    A request may arrive twice, or just after the guard has acted. So the stable version is withdrawn only if
    the request names it, or proves with a `revision` that its sender saw no candidate.
    """
    skill = approval_gate.lock_skill(dataclasses.replace(request, revision=None))
    release = skill.release
    if version and skills.version(skill, version).label not in release.live:
        return _result_for_inactive_version(skill, version)
    approval_gate.check_revision(request, skill)
    if not (version or release.candidate) and request.revision is None and release.earlier:
        text = _("There is no candidate to drop. To withdraw the stable version, send `version`: %s.")
        raise Conflict(text % release.stable, field="version")
    pending, risks = lookups.pending_for_skill(skill), skills.declared_risks(skill)
    releases, note = [transitions.roll_back(release, risks)], ""
    if version == release.stable != "" and release.candidate:
        # The candidate was approved and is assessed against the stable version, so it is dropped too.
        releases.append(transitions.roll_back(releases[0], risks))
        note = summaries.also_dropped(release.candidate, version)
    for after in releases:
        store.write_release(skill, after, Action.ROLL_BACK, request.actor.user, request.reason)
    withdrawn = version or release.newest
    elsewhere = [] if request.actor.environment else lookups.left_behind(skill, withdrawn)
    note = " ".join(filter(None, [note, summaries.still_live(withdrawn, elsewhere)]))
    return ActionResult(applied=True, voided=approval_gate.voided_among(pending), note=note)


def _result_for_inactive_version(skill: Skill, version: str) -> ActionResult:
    """Answer a request to roll back a version that is neither stable nor the candidate."""
    last_rollback = skill.events.filter(action=Action.ROLL_BACK).last()
    just_dropped = last_rollback is not None and last_rollback.releases[0].candidate == version  # [0]: before
    if version in skill.release.earlier and not just_dropped:
        # The sender probably meant to return to this version, so a quiet success would mislead them.
        text = _("%(version)s is an earlier version. Name the one to withdraw, such as %(live)s.")
        raise Conflict(text % {"version": version, "live": skill.release.newest}, field="version")
    return ActionResult(applied=False, note=_("Version %s is not live, so nothing was changed.") % version)


def _require_candidate(release: Release) -> str:
    if not release.candidate:
        raise Conflict(_("No rollout is in progress. Start one by naming a version."), field="version")
    return release.candidate


def _with_audience(project: Project, release: Release, audience: Audience) -> Release:
    after = replace(release, internal_group=audience.internal_group or release.internal_group)
    if audience.whitelist is not None:
        whitelist = id_lists.apply_edit(release.whitelist, audience.whitelist, audience.mode)
        after = replace(after, whitelist=frozenset(whitelist))
    if audience.groups is not None:
        after = replace(after, groups=frozenset(audience.groups))
    new_groups = after.named_groups - release.named_groups - {INTERNAL_GROUP}
    if missing := new_groups - lookups.group_members(project, new_groups).keys():
        raise NotFound(_("There is no group named %s.") % min(missing), field="groups")
    return after
