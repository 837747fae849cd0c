"""Who had a rollout's candidate at a given time, from the history of its release, whitelist and groups.

The versions on calls cannot tell: a user whose requests all go to other skills never calls this one.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from enum import IntEnum
from typing import NamedTuple

from skillops.accounts.models import AuditEntry
from skillops.core.times import DAY, to_us
from skillops.registry import assignment
from skillops.registry.history import Rollout
from skillops.registry.models import Skill
from skillops.registry.release import Action, Release, Stage
from skillops.rollouts import lookups
from skillops.rollouts.models import RolloutAudit

PAST_US = 7 * DAY  # how far before a rollout its users' habits are read
_WHITELIST = ""  # its key among the groups, none of which has this name


class Role(IntEnum):
    """What a request is evidence of. A *listed* user gets the candidate by name, now or at another time."""

    IGNORED = 0  # during a pause, or another rollout of the skill
    PAST = 1  # before the rollout
    CONTROL = 2  # during it, without the candidate
    CANDIDATE = 3  # with the candidate, by the hash
    EVERYONE = 4  # once nobody is left without it
    LISTED_PAST = 5  # a listed user's, without the candidate
    LISTED = 6  # a listed user's, with the candidate


WITH_CANDIDATE = (Role.CANDIDATE, Role.EVERYONE, Role.LISTED)


class Phase(NamedTuple):
    """The time from one change of the release to the next."""

    start_us: int
    role: Role  # of a user whom neither the hash nor a list selects
    threshold: int = 0
    lists: frozenset[str] = frozenset()  # the groups that get the candidate, and perhaps `_WHITELIST`


class _List:
    """A whitelist or a group through time, from its present members and the audit entries that changed it."""

    def __init__(self, members: Collection[str], entries: Iterable[AuditEntry]) -> None:
        self.members = frozenset(members)
        self.changes: dict[str, list[tuple[int, bool]]] = defaultdict(list)  # each time, and whether added
        for entry in entries:
            for key in ("users_added", "users_removed"):
                for user_id in entry.details.get(key, ()):
                    self.changes[user_id].append((to_us(entry.at), key == "users_added"))

    def has(self, user_id: str, at_us: int) -> bool:
        later = (not is_added for when_us, is_added in self.changes.get(user_id, ()) if when_us > at_us)
        return next(later, user_id in self.members)


class Arms:
    def __init__(self, skill: Skill, rollout: Rollout, start_us: int) -> None:
        """`start_us` is when the rollout began by the runtimes' clocks, which may be behind."""
        self.skill_name, self.start_us = skill.name, start_us
        events = list(skill.events.select_related("entry"))
        earlier = [event for event in events if event.pk < rollout.first_event]
        during = events[len(earlier) :]
        self.phases = [Phase(0, Role.PAST)]
        self.phases += [_past_phase(min(to_us(e.at), start_us), e.release, rollout) for e in earlier]
        starts_us = [start_us, *(to_us(event.at) for event in during[1:])]
        self.phases += [_phase(at, e.release, rollout) for at, e in zip(starts_us, during, strict=True)]
        self._starts_us = [phase.start_us for phase in self.phases]

        names = frozenset[str]().union(*(phase.lists for phase in self.phases))
        members = lookups.group_members(skill.project, names)
        edits = skill.project.audit_entries.filter(
            action__in=[Action.SET_GROUP, RolloutAudit.GROUP_REMOVED], pk__gt=during[0].entry_id
        ).order_by("id")
        self._lists = {
            name: _List(members.get(name, ()), edits.filter(subject=f"group:{name}"))
            if name != _WHITELIST
            else _List(skill.release.whitelist, [event.entry for event in during[1:]])
            for name in names
        }
        self.listed = frozenset[str]().union(
            *(each.members | each.changes.keys() for each in self._lists.values())
        )

    @property
    def threshold(self) -> int:
        """The latest threshold that split the users."""
        return next((phase.threshold for phase in reversed(self.phases) if phase.threshold), 0)

    def of(self, user_id: str) -> Callable[[int], tuple[Role, int]]:
        """A function from the time of this user's request to its role, and to the threshold at that time."""
        bucket, is_listed = assignment.bucket(self.skill_name, user_id), user_id in self.listed

        def role_at(at_us: int) -> tuple[Role, int]:
            _start_us, role, threshold, lists = self.phases[bisect_right(self._starts_us, at_us) - 1]
            if is_listed and role in (Role.PAST, Role.CONTROL):
                has = bucket < threshold or any(self._lists[name].has(user_id, at_us) for name in lists)
                return Role.LISTED if has else Role.LISTED_PAST, threshold
            return Role.CANDIDATE if user_id and bucket < threshold else role, threshold

        return role_at


def _past_phase(start_us: int, release: Release, rollout: Rollout) -> Phase:
    """The past counts only while everyone had the version that the rollout replaces."""
    is_usual = release.stable == rollout.replaces and not (release.candidate or release.switched_off)
    return Phase(start_us, Role.PAST if is_usual else Role.IGNORED)


def _phase(start_us: int, release: Release, rollout: Rollout) -> Phase:
    if release.newest != rollout.version or release.switched_off or release.paused:
        return Phase(start_us, Role.IGNORED)
    if not release.candidate or release.percent == 100:
        return Phase(start_us, Role.EVERYONE)
    lists = {release.internal_group}
    if release.reaches(Stage.WHITELIST) and not release.whitelist_off:
        lists |= {_WHITELIST, *release.groups}
    return Phase(start_us, Role.CONTROL, assignment.threshold(release.percent), frozenset(lists))
