"""A project's releases and groups as runtimes read them, parsed once for each revision."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

import msgspec
from django.db import transaction

from skillops.accounts.models import Project
from skillops.registry import assignment
from skillops.registry.models import Catalogue
from skillops.registry.release import Release, Stage
from skillops.rollouts import lookups

FORMAT = 1

# A project's id and a revision can both come again after a database is restored; its time of creation cannot.
CacheKey = tuple[datetime, int]


@dataclass(frozen=True)
class RuleSet:
    stamp: CacheKey
    releases: Mapping[str, Release]
    members: Mapping[str, frozenset[str]]

    def assign(self, skill: str, user_id: str) -> assignment.Assignment:
        return assignment.assign(skill, self.releases[skill], self.members, user_id)

    @cached_property
    def json(self) -> bytes:
        """The JSON that docs/integrate/enforcing.md describes."""
        # With no rule, a runtime treats a skill exactly as it did before the skill was registered.
        skills = {
            name: _rule(release)
            for name, release in self.releases.items()
            if release.candidate or not release.uses_default
        }
        named = {group for rule in skills.values() for group in (rule["internal_group"], *rule["groups"])}
        groups = {name: sorted(self.members.get(name, ())) for name in sorted(named - {None})}
        return msgspec.json.encode({"format": FORMAT, "skills": skills, "groups": groups})

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.json).hexdigest()


def _rule(release: Release) -> dict[str, Any]:
    """It names nobody whom it does not give the candidate just now."""
    running = bool(release.candidate) and not (release.switched_off or release.paused)
    listed = running and release.reaches(Stage.WHITELIST) and not release.whitelist_off
    return {
        "state": release.state.value,
        "risk": release.risk,
        "stable_version": release.stable or None,
        "candidate_version": release.candidate or None,
        "uses_default": release.uses_default,
        "stage": release.stage or None,
        "switched_off": release.switched_off,
        "paused": release.paused,
        "whitelist_off": release.whitelist_off,
        "internal_group": release.internal_group if running else None,
        "whitelist": sorted(release.whitelist) if listed else [],
        "groups": sorted(release.groups) if listed else [],
        "threshold": assignment.threshold(release.percent) if running else 0,
    }


_cache: dict[int, RuleSet] = {}


def current(project: Project) -> RuleSet:
    """Never stale: it costs one small query, and a reload when anything has changed."""
    stamp = _cache_key(project)
    if (known := _cache.get(project.pk)) and known.stamp == stamp:
        return known
    # A transaction would take SQLite's write lock, so read again if anything changed meanwhile.
    while (rules := _load(project, stamp)).stamp != (stamp := _cache_key(project)):
        pass
    # A revision that is rolled back will be used again, for other rules.
    transaction.on_commit(lambda: _cache.update({project.pk: rules}))
    return rules


def _cache_key(project: Project) -> CacheKey:
    revision = Catalogue.objects.filter(pk=project.pk).values_list("revision", flat=True).first()
    return project.created_at, revision or 0


def _load(project: Project, stamp: CacheKey) -> RuleSet:
    stored = project.skills.values_list("name", "stored_release")
    releases = {name: msgspec.convert(release, Release) for name, release in stored}
    named = {group for release in releases.values() if release.candidate for group in release.named_groups}
    members = {name: frozenset(ids) for name, ids in lookups.group_members(project, named).items()}
    return RuleSet(stamp, releases, members)
