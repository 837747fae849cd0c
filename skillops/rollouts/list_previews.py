"""What saving a list of users would do. Nothing here writes."""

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


def _amend_with_notes(saved: Collection[str], given: IdList, mode: str, awaited: Collection[str]) -> IdList:
    """With notes for a preview. `awaited` are the ids that pending requests would add to the list."""
    notes = []
    if mode == "remove":
        absent = set(given.ids).difference(map(trimmed, saved))
        if absent:
            notes.append(_("Not on the list, so not removed: %(count)d") % {"count": len(absent)})
        if count := len(absent.intersection(awaited)):
            text = _(
                "Of those, a pending request would add %(count)d. Withdraw or reject it to keep them out."
            )
            notes.append(text % {"count": count})
    elif awaited:
        text = _(
            "Users who already await approval for this list: %(count)d. Saving leaves that request open."
        )
        notes.append(text % {"count": len(awaited)})
    return IdList(apply_edit(saved, given.ids, mode), [*given.notes, *notes])


@dataclass(frozen=True)
class Preview:
    ids: list[str]
    added: list[str]
    removed: list[str]
    never_seen: list[str] | None  # unknown while ClickHouse is down
    notes: list[str]
    needs_approval: bool
    revision: int


def for_skill(skill: Skill, given: IdList, mode: str, named_groups: Collection[str] | None = None) -> Preview:
    before, risks = skill.release, skills.declared_risks(skill)
    waiting = list(lookups.pending_requests(skill.project).filter(skill=skill))
    awaited = {one for change in waiting for one in change.releases[1].whitelist} - before.whitelist
    reading = _amend_with_notes(before.whitelist, given, mode, awaited)
    after = replace(
        before,
        whitelist=frozenset(reading.ids),
        groups=before.groups if named_groups is None else frozenset(named_groups),
    )
    held = exposure.needs_approval(before, after, risks)
    if not held and not (after.whitelist <= before.whitelist and after.groups <= before.groups):
        reading.notes.extend(_joins_request_note(change) for change in waiting if _starts_rollout(change))
    return _preview(skill.project, reading, before.whitelist, held, skill.revision)


def for_group(project: Project, name: str, given: IdList, mode: str) -> Preview:
    group = groups.get_or_empty(project, names.validate(name, "group"))
    present, waiting = frozenset(group.members), list(lookups.pending_requests(project))
    awaited = {one for change in waiting if change.group == group.name for one in change.after} - present
    reading = _amend_with_notes(present, given, mode, awaited)
    grows = not present.issuperset(reading.ids)
    held = grows and bool(lookups.high_risk_rollouts_using(project, group.name))
    if grows and not held:
        starting = filter(_starts_rollout, waiting)
        reading.notes.extend(
            _joins_request_note(one) for one in starting if group.name in one.releases[1].named_groups
        )
    return _preview(project, reading, present, held, group.revision)


def _starts_rollout(change: Change) -> bool:
    return change.action == Action.ROLL_OUT and bool(change.releases[1].candidate)


def _joins_request_note(change: Change) -> str:
    return _("The added users become part of %s, which stays open.") % summaries.mention(change)


def _preview(
    project: Project, reading: IdList, present: frozenset[str], held: bool, revision: int
) -> Preview:
    try:
        seen = sessions.seen_users(project.pk, reading.ids)
        never_seen = [one for one in reading.ids if one not in seen]
    except Unavailable:
        never_seen = None
    added = [one for one in reading.ids if one not in present]
    removed = sorted(present.difference(reading.ids))
    return Preview(reading.ids, added, removed, never_seen, reading.notes, held, revision)
