"""What an action on a release or a group would do, so that a page can say so before the click.

Nothing here writes: `approval_gate` decides once the action is sent. `pending` is the pending change
requests, `voids` the ones that the action would void, and `change.releases` a request's (before, after).
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from django.utils.translation import gettext as _
from msgspec.structs import replace

from skillops.accounts.models import Project
from skillops.accounts.roles import Actor
from skillops.core.errors import Unavailable
from skillops.core.ids import trimmed
from skillops.definitions import names
from skillops.registry import exposure, skills, transitions
from skillops.registry.models import Skill
from skillops.registry.release import Action, Release, Step
from skillops.registry.transitions import Risks
from skillops.rollouts import approval_gate, groups, holds, lookups, rebasing, summaries
from skillops.rollouts.control import Audience
from skillops.rollouts.models import Change
from skillops.rollouts.whitelists.id_lists import IdList, apply_edit
from skillops.telemetry.queries import sessions


@dataclass(frozen=True)
class Switch:
    """The state of the skill's off switch, its pause or its whitelist's switch."""

    off: bool
    is_high_risk: bool
    restorable_until: datetime | None  # until then, whoever switched it off needs no approval to undo that
    voids: list[Change]  # the requests that switching it off would void

    @property
    def undo_needs_approval(self) -> bool:
        return self.off and self.is_high_risk and not self.restorable_until

    @property
    def note(self) -> str:
        if not self.is_high_risk:
            return _("This takes effect at once, and so does undoing it.")
        if not self.off:
            return _(
                "This takes effect at once. You may undo it yourself for an hour; "
                "after that it needs approval."
            )
        if self.restorable_until:
            text = _("You may undo this yourself until %(time)s; after that it needs approval.")
            return text % {"time": self.restorable_until.strftime("%H:%M")}
        return _("Undoing this needs another person's approval.")


def switches(
    actor: Actor, skill: Skill, release: Release, risks: Risks, pending: Sequence[Change], is_protected: bool
) -> dict[str, Switch]:
    """Each switch, by its field name in `Release`. `is_protected`: the environment needs approvals."""
    is_high_risk, states = exposure.is_high_risk(release, risks) and is_protected, {}
    for name in exposure.SWITCHES:
        until = approval_gate.restorable_until(skill, name, actor)
        voids = rebasing.voided_by(replace(release, **{name: True}), pending, risks)
        states[name] = Switch(getattr(release, name), is_high_risk, until, voids)
    return states


def rollback(release: Release, risks: Risks, pending: Sequence[Change]) -> dict[str, object] | None:
    """What a rollback would do. None if there is nothing to roll back."""
    if release.candidate and release.stable:
        effect = _("The candidate %(candidate)s and its plan are dropped. Everyone gets %(stable)s.")
    elif release.candidate and release.already_running:
        effect = _("The candidate %(candidate)s is dropped. Everyone gets the agent's own default again.")
    elif release.candidate:
        effect = _("The candidate %(candidate)s is dropped. With no stable version, the skill goes offline.")
    elif release.earlier:
        effect = _("The stable version %(stable)s is withdrawn. Everyone gets %(earlier)s again.")
    else:
        return None
    versions = {"candidate": release.candidate, "stable": release.stable, "earlier": release.previous}
    return {
        "version": release.newest,
        "effects": [effect % versions, *([_("The skill stays offline.")] if release.switched_off else [])],
        "voids": rebasing.voided_by(transitions.roll_back(release, risks), pending, risks),
    }


def stage_index(release: Release) -> int:
    """The position of the rollout's stage among the stages, or -1 if there is no rollout."""
    return release.step.width[0] if release.step else -1


def advance(skill: Skill, risks: Risks, pending: Sequence[Change]) -> dict[str, object] | None:
    """What taking the plan's next step would do. None if there is no plan."""
    if not (release := skill.release).plan:
        return None
    step, after = release.plan[0], transitions.next_step(release, risks)
    needs_approval = _needs_approval(skill, after, risks)
    return {
        "audience": summaries.step(step),
        "skips_a_stage": step.width[0] > stage_index(release) + 1,  # `width[0]` is the stage's position
        "needs_approval": needs_approval,
        "voids": [] if needs_approval else rebasing.voided_by(after, pending, risks),
    }


def roll_out(
    actor: Actor,
    skill: Skill,
    *,
    version: str,
    step: Step,
    audience: Audience,
    plan: Sequence[Step] | None,
    limits: Mapping[str, float | None] | None,
) -> dict[str, object]:
    """What `control.roll_out` would do with these arguments. Raises the same errors as it does."""
    before, risks = skill.release, skills.declared_risks(skill)
    version = skills.version(skill, version or before.candidate).label
    with_group = replace(before, internal_group=audience.internal_group or before.internal_group)
    after = transitions.roll_out(with_group, version, step, plan, risks, limits)
    holds.check(skill, after)
    is_waived = approval_gate.is_confirmation_waived(skill, after, risks, actor.user)
    must_wait = _needs_approval(skill, after, risks) and not is_waived
    # The part that reduces exposure takes effect even if the rest waits for approval.
    narrowed = exposure.narrowing_part(before, after)
    pending = lookups.pending_for_skill(skill)
    voids = rebasing.voided_by(narrowed if must_wait else after, pending, risks)
    # A member's new request replaces their earlier request.
    replaced = [old for old in pending if (old.requested_by, old.action) == (actor.user, Action.ROLL_OUT)]
    return {
        "unchanged": after == before,
        "needs_approval": must_wait,
        "narrows_stage": narrowed.step != before.step,
        "tightens_limits": narrowed.limits != before.limits,
        "voids": [change for change in pending if change in voids or (must_wait and change in replaced)],
        "plan": after.plan,
        "dropped": before.candidate if before.candidate != version else "",
        "promoted": version if after.stable != before.stable else "",
        "was_rolled_back": version != before.candidate and version in skills.rollback_times(skill),
        "reaches_nobody": after.switched_off or after.paused,
    }


def _needs_approval(skill: Skill, after: Release, risks: Risks) -> bool:
    before = skill.release
    needs_approval = lookups.change_needs_approval(skill, after, risks)
    return needs_approval and not approval_gate.is_next_planned_step(before, after, risks)


@dataclass(frozen=True)
class ListPreview:
    """What saving a whitelist or a group would do."""

    ids: list[str]  # the whole list after saving
    added: list[str]
    removed: list[str]
    never_seen: list[str] | None  # the ids with no calls; None while ClickHouse is down
    notes: list[str]  # what was skipped or assumed, and how pending requests are affected
    needs_approval: bool
    revision: int  # of the skill or group, to send when saving


def whitelist_edit(skill: Skill, edit: IdList, mode: str, named_groups: Iterable[str] | None) -> ListPreview:
    before, pending = skill.release, lookups.pending_for_skill(skill)
    pending_ids = {user_id for change in pending for user_id in change.releases[1].whitelist}
    new_list = _apply_edit(before.whitelist, edit, mode, pending_ids - before.whitelist)
    new_groups = before.groups if named_groups is None else frozenset(named_groups)
    after = replace(before, whitelist=frozenset(new_list.ids), groups=new_groups)
    needs_approval = _needs_approval(skill, after, skills.declared_risks(skill))
    if not needs_approval and not (after.whitelist <= before.whitelist and after.groups <= before.groups):
        new_list.notes.extend(_added_to_request_note(change) for change in pending if _starts_rollout(change))
    return _preview(skill.project, new_list, before.whitelist, needs_approval, skill.revision)


def group_edit(project: Project, name: str, edit: IdList, mode: str) -> ListPreview:
    group = groups.get_or_empty(project, names.validate(name, "group"))
    saved_ids, pending = frozenset(group.members), list(lookups.pending_requests(project))
    pending_ids = {user_id for change in pending if change.group == group.name for user_id in change.after}
    new_list = _apply_edit(saved_ids, edit, mode, pending_ids - saved_ids)
    grows = not saved_ids.issuperset(new_list.ids)
    needs_approval = grows and bool(lookups.high_risk_rollouts_using(project, group.name))
    if grows and not needs_approval:
        for change in filter(_starts_rollout, pending):
            if group.name in change.releases[1].named_groups:
                new_list.notes.append(_added_to_request_note(change))
    return _preview(project, new_list, saved_ids, needs_approval, group.revision)


def _starts_rollout(change: Change) -> bool:
    return change.action == Action.ROLL_OUT and bool(change.releases[1].candidate)


def _added_to_request_note(change: Change) -> str:
    return _("The added users become part of %s, which stays open.") % summaries.mention(change)


def _preview(
    project: Project, new_list: IdList, saved_ids: frozenset[str], needs_approval: bool, revision: int
) -> ListPreview:
    try:
        seen_ids = sessions.seen_users(project.pk, new_list.ids)
        never_seen = [user_id for user_id in new_list.ids if user_id not in seen_ids]
    except Unavailable:
        never_seen = None
    added = [user_id for user_id in new_list.ids if user_id not in saved_ids]
    removed = sorted(saved_ids.difference(new_list.ids))
    return ListPreview(new_list.ids, added, removed, never_seen, new_list.notes, needs_approval, revision)


def _apply_edit(old_ids: Collection[str], edit: IdList, mode: str, pending_ids: Collection[str]) -> IdList:
    """Apply the edit, with notes about it. `pending_ids` are the ids that pending requests would add."""
    notes = []
    if mode == "remove":
        if unlisted := set(edit.ids).difference(map(trimmed, old_ids)):
            notes.append(_("Not on the list, so not removed: %(count)d") % {"count": len(unlisted)})
        if count := len(unlisted.intersection(pending_ids)):
            text = _(
                "Of those, a pending request would add %(count)d. Withdraw or reject it to keep them out."
            )
            notes.append(text % {"count": count})
    elif pending_ids:
        text = _(
            "Users who already await approval for this list: %(count)d. Saving leaves that request open."
        )
        notes.append(text % {"count": len(pending_ids)})
    return IdList(apply_edit(old_ids, edit.ids, mode), [*edit.notes, *notes])
