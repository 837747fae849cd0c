"""What a request rests on. `ledger` keeps a digest of it up to date, which approval checks."""

import hashlib
from collections.abc import Iterable

import msgspec
from django.db.models import QuerySet

from skillops.accounts.models import Project
from skillops.registry import exposure
from skillops.registry.models import Skill
from skillops.registry.skills import declared_risks
from skillops.rollouts.models import Change


def group_members(project: Project, groups: Iterable[str]) -> dict[str, list[str]]:
    return dict(project.user_groups.filter(name__in=list(groups)).values_list("name", "members"))


def pending_requests(project: Project) -> QuerySet[Change]:
    """Oldest first."""
    found = project.changes.filter(state=Change.State.PENDING)
    return found.select_related("skill", "requested_by").order_by("id")


def rollouts_using(project: Project, group: str) -> list[Skill]:
    rolling = project.skills.filter(stored_release__has_key="candidate")
    return [skill for skill in rolling if group in skill.release.named_groups]


def high_risk_rollouts_using(project: Project, group: str) -> list[Skill]:
    named = rollouts_using(project, group)
    return [skill for skill in named if exposure.is_high_risk(skill.release, declared_risks(skill))]


def precondition_digest(change: Change) -> str:
    project, facts = change.project, list[object]()
    if change.skill_id:
        after = change.releases[1]
        facts.append(Skill.objects.values_list("revision", flat=True).get(pk=change.skill_id))
        facts.append(group_members(project, after.named_groups if after.candidate else ()))
    else:
        facts.append(group_members(project, [change.group]).get(change.group, []))
        reached = high_risk_rollouts_using(project, change.group)
        facts.append({skill.name: skill.release.candidate for skill in reached})
    return hashlib.sha256(msgspec.json.encode(facts, order="sorted")).hexdigest()
