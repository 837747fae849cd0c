"""Lists skills with their release, versions, pending requests and enforcement, in a few queries in all."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from skillops.accounts.models import Project
from skillops.definitions import tool_lists
from skillops.definitions.manifest import Behaviour
from skillops.definitions.risk import Risk
from skillops.gateways.models import UPSTREAM_CHANGE
from skillops.registry.models import Skill, Version
from skillops.registry.release import Release
from skillops.rollouts import enforcement
from skillops.rollouts.enforcement import Enforcement
from skillops.rollouts.models import Change


@dataclass(frozen=True)
class SkillEntry:
    skill: Skill
    release: Release
    version: Version  # the stable version, else the candidate, else the latest
    labels: list[str]  # the labels of all the skill's versions, newest first
    pending_changes: list[int]  # the ids of its pending change requests
    enforcement: Enforcement

    @cached_property
    def behaviour(self) -> Behaviour:
        return self.version.behaviour

    @cached_property
    def suggestion(self) -> tuple[str, str] | None:
        """A suggested risk level and the reason for it, while the skill is unrated."""
        return tool_lists.suggested_risk(self.behaviour) if self.release.risk == Risk.UNRATED else None

    def mentions(self, text: str) -> bool:
        """Whether the skill matches every word of a search."""
        skill = self.skill
        fields = (skill.name, skill.display_name, skill.owner, *skill.systems, self.behaviour.description)
        haystack = "\n".join(fields).casefold()
        return all(word in haystack for word in text.casefold().split())


def entries(project: Project, skills: Iterable[Skill]) -> list[SkillEntry]:
    releases = {skill: skill.release for skill in skills}
    version_ids = defaultdict[int, dict[str, int]](dict)
    versions = Version.objects.filter(skill__in=list(releases)).order_by("-id")
    latest_ids: dict[int, int] = {}  # as in `skills.current_version`
    for skill_id, label, pk, source in versions.values_list("skill", "label", "pk", "source"):
        version_ids[skill_id][label] = pk
        if source != UPSTREAM_CHANGE:
            latest_ids.setdefault(skill_id, pk)
    current_ids = {}
    for skill, release in releases.items():
        ids = version_ids[skill.pk]
        current_ids[skill] = ids.get(release.stable or release.candidate) or latest_ids[skill.pk]
    # A definition may be large, so only each skill's current version is read.
    current_versions = Version.objects.in_bulk(current_ids.values())
    pending_ids = defaultdict[tuple[int | None, str], list[int]](list)
    pending = project.changes.filter(state=Change.State.PENDING)
    for change_skill_id, environment, pk in pending.values_list("skill", "environment", "pk"):
        pending_ids[change_skill_id, environment].append(pk)
    by_name = enforcement.for_skills(project, releases)
    rows = []
    for skill, release in releases.items():
        version, labels = current_versions[current_ids[skill]], list(version_ids[skill.pk])
        requests = pending_ids[skill.pk, skill.environment]
        rows.append(SkillEntry(skill, release, version, labels, requests, by_name[skill.name]))
    return rows


def entry(skill: Skill) -> SkillEntry:
    return entries(skill.project, [skill])[0]
