"""What an action on a release or a group would do, so that a page can say so before the click.

Nothing here changes anything: `approval_gate` still decides when the action is sent. Throughout, `pending`
is the pending change requests, and `voids` is those of them that the action would make void.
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
from skillops.rollouts import approval_gate, groups, lookups, rebasing, summaries
from skillops.rollouts.control import Audience
from skillops.rollouts.models import Change
from skillops.rollouts.whitelists.id_lists import IdList, apply_edit
from skillops.telemetry.queries import sessions


@dataclass(frozen=True)
class Switch:
    """The state of the skill's off switch, its pause or its whitelist's switch."""

    off: bool
    is_high_risk: bool
    restorable_until: datetime | None  # until then, whoever switched it off may undo that alone
    voids: list[Change]  # if it were switched off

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
    actor: Actor, skill: Skill, release: Release, risks: Risks, pending: Sequence[Change]
) -> dict[str, Switch]:
    """Each switch, by its field name in `Release`."""
    is_high_risk, states = exposure.is_high_risk(release, risks), {}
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
    parts = {"candidate": release.candidate, "stable": release.stable, "earlier": release.previous}
    return {
        "version": release.newest,
        "effects": [effect % parts, *([_("The skill stays offline.")] if release.switched_off else [])],
        "voids": rebasing.voided_by(transitions.roll_back(release, risks), pending, risks),
    }


def stage_index(release: Release) -> int:
    """The position of the rollout's stage among the stages, or -1 if there is no rollout."""
    return release.step.width[0] if release.step else -1


def advance(release: Release, risks: Risks, pending: Sequence[Change]) -> dict[str, object] | None:
    """What taking the plan's next step would do. None if there is no plan."""
    if not release.plan:
        return None
    step, after = release.plan[0], transitions.next_step(release, risks)
    needs_approval = _needs_approval(release, after, risks)
    return {
        "audience": summaries.step(step),
        "skips_a_stage": step.width[0] > stage_index(release) + 1,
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
    """What `control.roll_out` would do with these arguments. Raises the errors that it would."""
    before, risks = skill.release, skills.declared_risks(skill)
    version = skills.version(skill, version or before.candidate).label
    regrouped = replace(before, internal_group=audience.internal_group or before.internal_group)
    after = transitions.roll_out(regrouped, version, step, plan, risks, limits)
    is_waived = approval_gate.is_confirmation_waived(skill, after, risks, actor.user)
    waits = _needs_approval(before, after, risks) and not is_waived
    # The part that reduces exposure takes effect even if the rest waits for approval.
    immediate = exposure.narrowing_part(before, after)
    pending = lookups.pending_for_skill(skill)
    voids = rebasing.voided_by(immediate if waits else after, pending, risks)
    # A member's new request replaces their earlier one.
    own = [other for other in pending if (other.requested_by, other.action) == (actor.user, Action.ROLL_OUT)]
    return {
        "unchanged": after == before,
        "needs_approval": waits,
        "narrows_stage": immediate.step != before.step,
        "tightens_limits": immediate.limits != before.limits,
        "voids": [other for other in pending if other in voids or (waits and other in own)],
        "plan": after.plan,
        "dropped": before.candidate if before.candidate != version else "",
        "promoted": version if after.stable != before.stable else "",
        "was_rolled_back": version != before.candidate and version in skills.rollback_times(skill),
        "reaches_nobody": after.switched_off or after.paused,
    }


def _needs_approval(before: Release, after: Release, risks: Risks) -> bool:
    needs_approval = exposure.needs_approval(before, after, risks)
    return needs_approval and not approval_gate.is_next_planned_step(before, after, risks)


@dataclass(frozen=True)
class ListPreview:
    """What saving a whitelist or a group would do."""

    ids: list[str]
    added: list[str]
    removed: list[str]
    never_seen: list[str] | None  # the ids with no calls; None while ClickHouse is down
    notes: list[str]
    needs_approval: bool
    revision: int


def whitelist_edit(skill: Skill, given: IdList, mode: str, named_groups: Iterable[str] | None) -> ListPreview:
    before, pending = skill.release, lookups.pending_for_skill(skill)
    requested = {user_id for change in pending for user_id in change.releases[1].whitelist}
    edited = _apply_edit(before.whitelist, given, mode, requested - before.whitelist)
    new_groups = before.groups if named_groups is None else frozenset(named_groups)
    after = replace(before, whitelist=frozenset(edited.ids), groups=new_groups)
    needs_approval = exposure.needs_approval(before, after, skills.declared_risks(skill))
    if not needs_approval and not (after.whitelist <= before.whitelist and after.groups <= before.groups):
        edited.notes.extend(_joins_request_note(change) for change in pending if _starts_rollout(change))
    return _preview(skill.project, edited, before.whitelist, needs_approval, skill.revision)


def group_edit(project: Project, name: str, given: IdList, mode: str) -> ListPreview:
    group = groups.get_or_empty(project, names.validate(name, "group"))
    current, pending = frozenset(group.members), list(lookups.pending_requests(project))
    requested = {user_id for change in pending if change.group == group.name for user_id in change.after}
    edited = _apply_edit(current, given, mode, requested - current)
    grows = not current.issuperset(edited.ids)
    needs_approval = grows and bool(lookups.high_risk_rollouts_using(project, group.name))
    if grows and not needs_approval:
        for change in filter(_starts_rollout, pending):
            if group.name in change.releases[1].named_groups:
                edited.notes.append(_joins_request_note(change))
    return _preview(project, edited, current, needs_approval, group.revision)


def _starts_rollout(change: Change) -> bool:
    return change.action == Action.ROLL_OUT and bool(change.releases[1].candidate)


def _joins_request_note(change: Change) -> str:
    return _("The added users become part of %s, which stays open.") % summaries.mention(change)


def _preview(
    project: Project, edited: IdList, current: frozenset[str], needs_approval: bool, revision: int
) -> ListPreview:
    try:
        seen = sessions.seen_users(project.pk, edited.ids)
        never_seen = [user_id for user_id in edited.ids if user_id not in seen]
    except Unavailable:
        never_seen = None
    added = [user_id for user_id in edited.ids if user_id not in current]
    removed = sorted(current.difference(edited.ids))
    return ListPreview(edited.ids, added, removed, never_seen, edited.notes, needs_approval, revision)


def _apply_edit(saved: Collection[str], given: IdList, mode: str, pending_ids: Collection[str]) -> IdList:
    """Apply the edit, with notes about it. `pending_ids` are the ids that pending requests would add."""
    notes = []
    if mode == "remove":
        if absent := set(given.ids).difference(map(trimmed, saved)):
            notes.append(_("Not on the list, so not removed: %(count)d") % {"count": len(absent)})
        if count := len(absent.intersection(pending_ids)):
            text = _(
                "Of those, a pending request would add %(count)d. Withdraw or reject it to keep them out."
            )
            notes.append(text % {"count": count})
    elif pending_ids:
        text = _(
            "Users who already await approval for this list: %(count)d. Saving leaves that request open."
        )
        notes.append(text % {"count": len(pending_ids)})
    return IdList(apply_edit(saved, given.ids, mode), [*given.notes, *notes])
