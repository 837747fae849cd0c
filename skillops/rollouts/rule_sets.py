"""A project's releases and groups as runtimes fetch them. Each process caches them until they change."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

import msgspec
from django.db import transaction

from skillops.accounts.models import Project
from skillops.core.environment_names import PRODUCTION
from skillops.registry import assignment, environments
from skillops.registry.models import Catalogue
from skillops.registry.release import Release, Stage
from skillops.rollouts import lookups

FORMAT = 1  # the version of the rule set's JSON format

# The project's creation time (ids repeat after a restore), and its revision counter, kept in `Catalogue`.
CacheKey = tuple[datetime, int]


@dataclass(frozen=True)
class RuleSet:
    cache_key: CacheKey
    releases: Mapping[str, Release]
    members: Mapping[str, frozenset[str]]  # user ids by group name
    environment: str = PRODUCTION  # production also for an environment with no release of its own
    other_environments: tuple[str, ...] = ()  # in production's rule set: those that have a release

    def assign(self, skill: str, user_id: str) -> assignment.Assignment:
        return assignment.assign(skill, self.releases[skill], self.members, user_id)

    @cached_property
    def json(self) -> bytes:
        """The rule set in the format that docs/integrate/enforcing.md describes."""
        # A skill that keeps the agent's default has no rule, so runtimes treat it as unregistered.
        skills = {
            name: _rule(release)
            for name, release in self.releases.items()
            if release.candidate or not release.uses_default
        }
        names = {group for rule in skills.values() for group in (rule["internal_group"], *rule["groups"])}
        groups = {name: sorted(self.members.get(name, ())) for name in sorted(names - {None})}
        return msgspec.json.encode({"format": FORMAT, "skills": skills, "groups": groups})

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.json).hexdigest()


def _rule(release: Release) -> dict[str, Any]:
    """One skill's rule. It lists users and groups only while they get the candidate."""
    is_running = bool(release.candidate) and not (release.switched_off or release.paused)
    whitelist_applies = is_running and release.reaches(Stage.WHITELIST) and not release.whitelist_off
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
        "internal_group": release.internal_group if is_running else None,
        "whitelist": sorted(release.whitelist) if whitelist_applies else [],
        "groups": sorted(release.groups) if whitelist_applies else [],
        "threshold": assignment.threshold(release.percent) if is_running else 0,
    }


_cache: dict[tuple[int, str], RuleSet] = {}  # by project id and environment


def current(project: Project, environment: str = PRODUCTION) -> RuleSet:
    """Return the up-to-date rule set of an environment, given by its canonical name.

    That costs one small query, and a reload if anything has changed.
    """
    production = _current(project, PRODUCTION, _cache_key(project))
    # Names without a release share production's entry, so that no client can grow the cache.
    if environment not in production.other_environments:
        return production
    return _current(project, environment, production.cache_key)


def _current(project: Project, environment: str, cache_key: CacheKey) -> RuleSet:
    if (cached := _cache.get((project.pk, environment))) and cached.cache_key == cache_key:
        return cached
    # A transaction would take SQLite's write lock. Instead, read again if the revision changed meanwhile.
    while (rule_set := _load(project, environment, cache_key)).cache_key != (
        cache_key := _cache_key(project)
    ):
        pass
    # Cache only on commit: if the transaction is rolled back, its revision will be reused for other rules.
    transaction.on_commit(lambda: _cache.update({(project.pk, environment): rule_set}))
    return rule_set


def _cache_key(project: Project) -> CacheKey:
    revision = Catalogue.objects.filter(pk=project.pk).values_list("revision", flat=True).first()
    return project.created_at, revision or 0


def _load(project: Project, environment: str, cache_key: CacheKey) -> RuleSet:
    releases = {skill.name: skill.release for skill in environments.bind(project.skills.all(), environment)}
    names = {group for release in releases.values() if release.candidate for group in release.named_groups}
    members = {name: frozenset(ids) for name, ids in lookups.group_members(project, names).items()}
    others = environments.with_own_release(skill__project=project) if environment == PRODUCTION else ()
    return RuleSet(cache_key, releases, members, environment, others)
