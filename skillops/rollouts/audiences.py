"""The people whom a change names, and when each list of them would get the candidate."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from skillops.registry.models import Skill
from skillops.rollouts import bases, exposure, hindsight
from skillops.rollouts.models import Change
from skillops.rollouts.release import Release, Stage

# `held`: a switch is off. `planned`: at a later step of the plan. `unplanned`: it needs another approval.
When = Literal["now", "held", "planned", "unplanned"]


@dataclass(frozen=True)
class Roster:
    """A whole list of users, as approval leaves it."""

    kind: Literal["internal", "whitelist", "group"]
    group: str
    added: list[str]
    kept: list[str]
    inherited: bool = False  # those kept were listed before this candidate, so it is new to them too
    when: When | None = None

    @property
    def size(self) -> int:
        return len(self.added) + len(self.kept)


@dataclass(frozen=True)
class Joined:
    """A rollout that a group's new members become part of."""

    skill: Skill
    release: Release
    risk: str
    as_internal: bool
    when: When


def rosters(change: Change) -> list[Roster]:
    if change.skill is None:
        return [Roster("group", change.group, *_split(change.before, change.after))]
    before, after = change.releases
    if not after.candidate:
        return []
    members, inherited = hindsight.members(change, after.named_groups), after.candidate != before.candidate
    listed, internal = _when(after, Stage.WHITELIST), members[after.internal_group]
    was_internal = internal if after.internal_group == before.internal_group else ()
    found = [
        Roster(
            "internal",
            after.internal_group,
            *_split(was_internal, internal),
            inherited,
            _when(after, Stage.INTERNAL),
        ),
        Roster("whitelist", "", *_split(before.whitelist, after.whitelist), inherited, listed),
    ]
    for name in sorted(after.groups):
        known = members[name] if name in before.groups else ()
        found.append(Roster("group", name, *_split(known, members[name]), inherited, listed))
    return found


def joined(change: Change) -> list[Joined]:
    found = []
    for skill, release in [] if change.skill else hindsight.rollouts_naming(change):
        internal = release.internal_group == change.group
        level = exposure.governing_risk(release, bases.risks(skill))
        when = _when(release, Stage.INTERNAL if internal else Stage.WHITELIST)
        found.append(Joined(skill, release, level, internal, when))
    return found


def _split(before: Collection[str], after: Collection[str]) -> tuple[list[str], list[str]]:
    return sorted(set(after) - set(before)), sorted(set(after) & set(before))


def _when(release: Release, stage: Stage) -> When:
    if not release.reaches(stage):
        return "planned" if release.plan else "unplanned"
    off = release.switched_off or release.paused or (stage == Stage.WHITELIST and release.whitelist_off)
    return "held" if off else "now"
