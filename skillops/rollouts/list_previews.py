"""Previews what saving a whitelist or a group would do. Nothing here writes."""

from collections.abc import Collection
from dataclasses import dataclass

from django.utils.translation import gettext as _
from msgspec.structs import replace

from skillops.accounts.models import Project
from skillops.core.errors import Unavailable
from skillops.core.ids import trimmed
from skillops.definitions import names
from skillops.registry import exposure, skills
from skillops.registry.models import Skill
from skillops.registry.release import Action
from skillops.rollouts import groups, lookups, summaries
from skillops.rollouts.models import Change
from skillops.rollouts.whitelists.id_lists import IdList, apply_edit
from skillops.telemetry.queries import sessions


@dataclass(frozen=True)
class Preview:
    """What saving a whitelist or a group would do."""

    ids: list[str]
    added: list[str]
    removed: list[str]
    never_seen: list[str] | None  # the ids with no calls; None while ClickHouse is down
    notes: list[str]
    needs_approval: bool
    revision: int


def for_skill(skill: Skill, given: IdList, mode: str, named_groups: Collection[str] | None = None) -> Preview:
    before, pending = skill.release, lookups.pending_for_skill(skill)
    requested = {user_id for change in pending for user_id in change.releases[1].whitelist}
    edited = _apply_edit(before.whitelist, given, mode, requested - before.whitelist)
    new_groups = before.groups if named_groups is None else frozenset(named_groups)
    after = replace(before, whitelist=frozenset(edited.ids), groups=new_groups)
    needs_approval = exposure.needs_approval(before, after, skills.declared_risks(skill))
    if not needs_approval and not (after.whitelist <= before.whitelist and after.groups <= before.groups):
        edited.notes.extend(_joins_request_note(change) for change in pending if _starts_rollout(change))
    return _preview(skill.project, edited, before.whitelist, needs_approval, skill.revision)


def for_group(project: Project, name: str, given: IdList, mode: str) -> Preview:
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
) -> Preview:
    try:
        seen = sessions.seen_users(project.pk, edited.ids)
        never_seen = [user_id for user_id in edited.ids if user_id not in seen]
    except Unavailable:
        never_seen = None
    added = [user_id for user_id in edited.ids if user_id not in current]
    removed = sorted(current.difference(edited.ids))
    return Preview(edited.ids, added, removed, never_seen, edited.notes, needs_approval, revision)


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
