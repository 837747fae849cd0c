"""Queries for groups, approvers, pending change requests and the rollouts that they affect."""

import hashlib
from collections.abc import Iterable

import msgspec
from django.db.models import QuerySet

from skillops.accounts import users
from skillops.accounts.models import Project, User
from skillops.accounts.roles import RIGHTS, Right
from skillops.registry import exposure
from skillops.registry.models import Skill
from skillops.registry.skills import declared_risks
from skillops.rollouts.models import Change


def group_members(project: Project, groups: Iterable[str]) -> dict[str, list[str]]:
    return dict(project.user_groups.filter(name__in=list(groups)).values_list("name", "members"))


def pending_requests(project: Project) -> QuerySet[Change]:
    """The project's pending change requests, oldest first."""
    pending = project.changes.filter(state=Change.State.PENDING)
    return pending.select_related("skill", "requested_by").order_by("id")


def pending_for_skill(skill: Skill) -> list[Change]:
    return list(pending_requests(skill.project).filter(skill=skill))


def rollouts_using(project: Project, group: str) -> list[Skill]:
    """The skills with a rollout in progress that names this group."""
    skills = project.skills.filter(stored_release__has_key="candidate")
    return [skill for skill in skills if group in skill.release.named_groups]


def high_risk_rollouts_using(project: Project, group: str) -> list[Skill]:
    skills = rollouts_using(project, group)
    return [skill for skill in skills if exposure.is_high_risk(skill.release, declared_risks(skill))]


def precondition_digest(change: Change) -> str:
    """Hash the state that a request depends on. Rebasing renews the hash, and approval checks it."""
    project, state = change.project, list[object]()
    if change.skill_id:
        _before, after = change.releases
        state.append(Skill.objects.values_list("revision", flat=True).get(pk=change.skill_id))
        state.append(group_members(project, after.named_groups if after.candidate else ()))
    else:
        state.append(group_members(project, [change.group]).get(change.group, []))
        skills = high_risk_rollouts_using(project, change.group)
        state.append({skill.name: skill.release.candidate for skill in skills})
    return hashlib.sha256(msgspec.json.encode(state, order="sorted")).hexdigest()


def approvers(project: Project) -> list[User]:
    """The active members who may approve. The initial admin account counts once someone can sign in to it."""
    return [
        user
        for user, role in users.members(project)
        if Right.APPROVE in RIGHTS[role]
        and user.is_active
        and (user.has_credentials or not user.is_superuser)
    ]


def has_second_approver(project: Project, user: User) -> bool:
    """Whether someone other than `user` can approve."""
    return any(approver != user for approver in approvers(project))
