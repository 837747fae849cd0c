"""Decides which version an end user gets, and why. The SDK does the same: see docs/integrate/enforcing.md."""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from skillops.registry.release import Release, Stage

BUCKETS = 10_000

Members = Mapping[str, Collection[str]]  # user ids by group name
Why = Literal[  # why a user gets their version; `outside` means that the rollout does not include them
    "switched_off",
    "unreleased",
    "stable",
    "paused",
    "internal",
    "whitelist",
    "group",
    "percent",
    "outside",
    "anonymous",
]


@dataclass(frozen=True)
class Assignment:
    version: str  # empty when no version is released to the user
    why: Why
    group: str = ""  # the group through which the user gets the candidate, if any
    uses_default: bool = False  # no version is released to the user, so the agent runs its default


def bucket(skill: str, user_id: str) -> int:
    """Hash a user into one of BUCKETS.

    The bucket is the same for every version and percentage, so raising the percentage only adds users.
    """
    return int.from_bytes(hashlib.sha256(f"{skill}:{user_id}".encode()).digest()[:8]) % BUCKETS


def threshold(percent: float) -> int:
    """The users whose bucket is below this get the candidate."""
    return round(percent * BUCKETS / 100)


def assign(skill: str, release: Release, members: Members, user_id: str) -> Assignment:
    assignment = _assign(skill, release, members, user_id)
    if release.uses_default and not assignment.version:
        return replace(assignment, uses_default=True)
    return assignment


def _assign(skill: str, release: Release, members: Members, user_id: str) -> Assignment:
    if release.switched_off:
        return Assignment("", "switched_off")
    if not release.candidate:
        return Assignment(release.stable, "stable" if release.stable else "unreleased")
    if release.paused:
        return Assignment(release.stable, "paused")
    if not user_id:
        return Assignment(release.stable, "anonymous")
    if user_id in members.get(release.internal_group, ()):
        return Assignment(release.candidate, "internal", release.internal_group)
    if release.reaches(Stage.WHITELIST) and not release.whitelist_off:
        if user_id in release.whitelist:
            return Assignment(release.candidate, "whitelist")
        for group in sorted(release.groups):
            if user_id in members.get(group, ()):
                return Assignment(release.candidate, "group", group)
    if bucket(skill, user_id) < threshold(release.percent):
        return Assignment(release.candidate, "percent")
    return Assignment(release.stable, "outside")
