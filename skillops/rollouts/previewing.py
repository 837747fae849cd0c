"""What saving a list of users would do. Nothing here writes."""

from collections.abc import Collection
from dataclasses import dataclass

from django.utils.translation import gettext as _
from msgspec.structs import replace

from skillops.accounts.models import Project
from skillops.core.errors import Unavailable
from skillops.registry import names
from skillops.registry.models import Skill
from skillops.rollouts import amending, bases, exposure, groups, wording
from skillops.rollouts.models import Action, Change
from skillops.rollouts.whitelists import Reading
from skillops.telemetry.queries import sessions


@dataclass(frozen=True)
class Preview:
    ids: list[str]
    added: list[str]
    removed: list[str]
    never_seen: list[str] | None  # unknown while ClickHouse is down
    notes: list[str]
    needs_approval: bool
    revision: int


def of_skill(skill: Skill, given: Reading, mode: str, named_groups: Collection[str] | None = None) -> Preview:
    before, risks = skill.release, bases.risks(skill)
    waiting = list(bases.pending(skill.project).filter(skill=skill))
    awaited = {one for change in waiting for one in change.releases[1].whitelist} - before.whitelist
    reading = amending.amend(before.whitelist, given, mode, awaited)
    after = replace(
        before,
        whitelist=frozenset(reading.ids),
        groups=before.groups if named_groups is None else frozenset(named_groups),
    )
    held = exposure.needs_approval(before, after, risks)
    if not held and not (after.whitelist <= before.whitelist and after.groups <= before.groups):
        reading.notes.extend(_joins(change) for change in waiting if _starts_rollout(change))
    return _preview(skill.project, reading, before.whitelist, held, skill.revision)


def of_group(project: Project, name: str, given: Reading, mode: str) -> Preview:
    group = groups.saved(project, names.checked(name, "group"))
    present, waiting = frozenset(group.members), list(bases.pending(project))
    awaited = {one for change in waiting if change.group == group.name for one in change.after} - present
    reading = amending.amend(present, given, mode, awaited)
    grows = not present.issuperset(reading.ids)
    held = grows and bool(bases.guarded_rollouts_naming(project, group.name))
    if grows and not held:
        starting = filter(_starts_rollout, waiting)
        reading.notes.extend(_joins(one) for one in starting if group.name in one.releases[1].named_groups)
    return _preview(project, reading, present, held, group.revision)


def _starts_rollout(change: Change) -> bool:
    return change.action == Action.ROLL_OUT and bool(change.releases[1].candidate)


def _joins(change: Change) -> str:
    return _("The added users become part of %s, which stays open.") % wording.mention(change)


def _preview(
    project: Project, reading: Reading, present: frozenset[str], held: bool, revision: int
) -> Preview:
    try:
        seen = sessions.seen_users(project.pk, reading.ids)
        never_seen = [one for one in reading.ids if one not in seen]
    except Unavailable:
        never_seen = None
    added = [one for one in reading.ids if one not in present]
    removed = sorted(present.difference(reading.ids))
    return Preview(reading.ids, added, removed, never_seen, reading.notes, held, revision)
