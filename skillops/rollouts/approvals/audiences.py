"""The people whom a change names, and when each list of them would get the candidate."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from skillops.registry import exposure, skills
from skillops.registry.models import Skill
from skillops.registry.release import Action, Release, Stage
from skillops.rollouts import lookups
from skillops.rollouts.models import Change, Event, RolloutAudit


def _members_as_requested(change: Change, groups: Collection[str]) -> dict[str, set[str]]:
    """Today's members. For a closed request, with every later entry of the audit log undone."""
    today = lookups.group_members(change.project, groups)
    found = {name: set(today.get(name, ())) for name in groups}
    if change.state == Change.State.PENDING:
        return found
    later = change.project.audit_entries.filter(
        id__gt=_request_entry(change),
        subject__in=[f"group:{name}" for name in groups],
        action__in=[Action.SET_GROUP, RolloutAudit.GROUP_REMOVED],
    )
    for subject, details in later.order_by("-id").values_list("subject", "details"):
        users = found[subject.removeprefix("group:")]
        users.difference_update(details.get("users_added", ()))
        users.update(details.get("users_removed", ()))
    return found


def _rollouts_as_requested(change: Change) -> list[tuple[Skill, Release]]:
    """Those that name the change's group. While it waits, that is today's, since approval would join them."""
    if change.state == Change.State.PENDING:
        return [(skill, skill.release) for skill in lookups.rollouts_using(change.project, change.group)]
    earlier = Event.objects.filter(skill__project=change.project, entry_id__lte=_request_entry(change))
    last = {event.skill: event for event in earlier.select_related("skill").order_by("skill__name", "id")}
    releases = [(skill, event.release) for skill, event in last.items()]
    return [(skill, one) for skill, one in releases if one.candidate and change.group in one.named_groups]


def _request_entry(change: Change) -> int:
    if updates := change.updates:
        return updates[-1].entry
    entries = change.project.audit_entries.filter(
        action=RolloutAudit.CHANGE_REQUESTED, subject=change.subject
    )
    return entries.values_list("id", flat=True).get(details__change=change.pk)


# `held`: a switch is off. `planned`: at a later step of the plan. `unplanned`: it needs another approval.
When = Literal["now", "held", "planned", "unplanned"]


@dataclass(frozen=True)
class UserList:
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
class JoinedRollout:
    """A rollout that a group's new members become part of."""

    skill: Skill
    release: Release
    risk: str
    as_internal: bool
    when: When


def user_lists(change: Change) -> list[UserList]:
    if change.skill is None:
        return [UserList("group", change.group, *_added_and_kept(change.before, change.after))]
    before, after = change.releases
    if not after.candidate:
        return []
    members, inherited = (
        _members_as_requested(change, after.named_groups),
        after.candidate != before.candidate,
    )
    listed, internal = _when(after, Stage.WHITELIST), members[after.internal_group]
    was_internal = internal if after.internal_group == before.internal_group else ()
    found = [
        UserList(
            "internal",
            after.internal_group,
            *_added_and_kept(was_internal, internal),
            inherited,
            _when(after, Stage.INTERNAL),
        ),
        UserList("whitelist", "", *_added_and_kept(before.whitelist, after.whitelist), inherited, listed),
    ]
    for name in sorted(after.groups):
        known = members[name] if name in before.groups else ()
        found.append(UserList("group", name, *_added_and_kept(known, members[name]), inherited, listed))
    return found


def joined_rollouts(change: Change) -> list[JoinedRollout]:
    found = []
    for skill, release in [] if change.skill else _rollouts_as_requested(change):
        internal = release.internal_group == change.group
        level = exposure.governing_risk(release, skills.declared_risks(skill))
        when = _when(release, Stage.INTERNAL if internal else Stage.WHITELIST)
        found.append(JoinedRollout(skill, release, level, internal, when))
    return found


def _added_and_kept(before: Collection[str], after: Collection[str]) -> tuple[list[str], list[str]]:
    return sorted(set(after) - set(before)), sorted(set(after) & set(before))


def _when(release: Release, stage: Stage) -> When:
    if not release.reaches(stage):
        return "planned" if release.plan else "unplanned"
    off = release.switched_off or release.paused or (stage == Stage.WHITELIST and release.whitelist_off)
    return "held" if off else "now"
