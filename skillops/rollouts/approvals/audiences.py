"""The lists of end users that a change request affects, and when each list would get the candidate."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from skillops.registry import exposure, skills
from skillops.registry.models import Skill
from skillops.registry.release import Action, Release, Stage
from skillops.rollouts import lookups
from skillops.rollouts.models import Change, Event, RolloutAudit

# When a list gets the candidate. `held`: once a switch is on again. `planned`: at a later step of the plan.
# `unplanned`: at a stage that needs another approval.
When = Literal["now", "held", "planned", "unplanned"]
Kind = Literal["internal", "whitelist", "group"]


@dataclass(frozen=True)
class UserList:
    """One whole list of users, as it would be after approval."""

    kind: Kind
    group: str
    added: list[str]
    kept: list[str]
    inherited: bool = False  # `kept` were listed for an earlier candidate, so this one is new to them too
    when: When | None = None

    @property
    def size(self) -> int:
        return len(self.added) + len(self.kept)


@dataclass(frozen=True)
class JoinedRollout:
    """A rollout that a group's new members would become part of."""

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
    members = _members_as_requested(change, after.named_groups)

    def user_list(kind: Kind, group: str, old: Collection[str], new: Collection[str]) -> UserList:
        when = _when(after, Stage.INTERNAL if kind == "internal" else Stage.WHITELIST)
        return UserList(kind, group, *_added_and_kept(old, new), after.candidate != before.candidate, when)

    internal = members[after.internal_group]
    was_internal = internal if after.internal_group == before.internal_group else ()
    lists = [
        user_list("internal", after.internal_group, was_internal, internal),
        user_list("whitelist", "", before.whitelist, after.whitelist),
    ]
    for name in sorted(after.groups):
        lists.append(user_list("group", name, members[name] if name in before.groups else (), members[name]))
    return lists


def joined_rollouts(change: Change) -> list[JoinedRollout]:
    joined = []
    for skill, release in [] if change.skill else _rollouts_as_requested(change):
        internal = release.internal_group == change.group
        level = exposure.governing_risk(release, skills.declared_risks(skill))
        when = _when(release, Stage.INTERNAL if internal else Stage.WHITELIST)
        joined.append(JoinedRollout(skill, release, level, internal, when))
    return joined


def _added_and_kept(before: Collection[str], after: Collection[str]) -> tuple[list[str], list[str]]:
    return sorted(set(after) - set(before)), sorted(set(after) & set(before))


def _when(release: Release, stage: Stage) -> When:
    if not release.reaches(stage):
        return "planned" if release.plan else "unplanned"
    off = release.switched_off or release.paused or (stage == Stage.WHITELIST and release.whitelist_off)
    return "held" if off else "now"


def _members_as_requested(change: Change, groups: Collection[str]) -> dict[str, set[str]]:
    """The groups' members: today's for a pending request, and for a closed one as they were at its time.

    A request does not store them, so this undoes the later entries of the audit log.
    """
    today = lookups.group_members(change.project, groups)
    members = {name: set(today.get(name, ())) for name in groups}
    if change.state == Change.State.PENDING:
        return members
    later = change.project.audit_entries.filter(
        id__gt=_request_entry(change),
        subject__in=[f"group:{name}" for name in groups],
        action__in=[Action.SET_GROUP, RolloutAudit.GROUP_REMOVED],
    )
    for subject, details in later.order_by("-id").values_list("subject", "details"):
        users = members[subject.removeprefix("group:")]
        users.difference_update(details.get("users_added", ()))
        users.update(details.get("users_removed", ()))
    return members


def _rollouts_as_requested(change: Change) -> list[tuple[Skill, Release]]:
    """The rollouts that name the request's group: today's if it is pending, else those at its time."""
    if change.state == Change.State.PENDING:
        return [(skill, skill.release) for skill in lookups.rollouts_using(change.project, change.group)]
    earlier = Event.objects.filter(skill__project=change.project, entry_id__lte=_request_entry(change))
    last = {event.skill: event for event in earlier.select_related("skill").order_by("skill__name", "id")}
    rolling = [(skill, event.release) for skill, event in last.items() if event.release.candidate]
    return [(skill, release) for skill, release in rolling if change.group in release.named_groups]


def _request_entry(change: Change) -> int:
    """The id of the audit entry at which the request was made or last updated."""
    if updates := change.updates:
        return updates[-1].entry
    entries = change.project.audit_entries.filter(subject=change.subject, details__change=change.pk)
    return entries.values_list("id", flat=True).get(action=RolloutAudit.CHANGE_REQUESTED)
