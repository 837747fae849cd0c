"""What saving a list of users would do. Nothing here writes."""

from collections.abc import Collection
from dataclasses import dataclass

from msgspec.structs import replace

from skillops.accounts.models import Project
from skillops.errors import Unavailable
from skillops.registry import names, risk
from skillops.registry.models import Skill
from skillops.rollouts import bases, exposure
from skillops.rollouts.whitelists import Reading
from skillops.telemetry import seen_users


@dataclass(frozen=True)
class Preview:
    ids: list[str]
    added: list[str]
    removed: list[str]
    never_seen: list[str] | None  # unknown while ClickHouse is down
    notes: list[str]
    needs_approval: bool


def of_skill(skill: Skill, reading: Reading, groups: Collection[str] | None = None) -> Preview:
    before = skill.release
    after = replace(
        before,
        whitelist=frozenset(reading.ids),
        groups=before.groups if groups is None else frozenset(groups),
    )
    level = exposure.risk_of_change(before, after, bases.risks(skill))
    held = risk.needs_approval(level) and exposure.widens(before, after)
    return _preview(skill.project, reading, before.whitelist, held)


def of_group(project: Project, name: str, reading: Reading) -> Preview:
    name = names.checked(name, "group")
    present = frozenset(bases.members(project, [name]).get(name, ()))
    held = not present.issuperset(reading.ids) and bool(bases.guarded_rollouts_naming(project, name))
    return _preview(project, reading, present, held)


def _preview(project: Project, reading: Reading, present: frozenset[str], held: bool) -> Preview:
    try:
        seen = seen_users.among(project.pk, reading.ids)
        never_seen = [one for one in reading.ids if one not in seen]
    except Unavailable:
        never_seen = None
    added = [one for one in reading.ids if one not in present]
    return Preview(
        reading.ids, added, sorted(present.difference(reading.ids)), never_seen, reading.notes, held
    )
