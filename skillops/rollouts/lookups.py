"""Queries for groups, approvers, pending change requests and the rollouts that they affect."""

import hashlib
from collections.abc import Iterable

import msgspec
from django.db.models import QuerySet

from skillops.accounts import users
from skillops.accounts.models import Project, User
from skillops.accounts.roles import RIGHTS, Right
from skillops.registry import environments, exposure
from skillops.registry.models import Skill
from skillops.registry.release import Release
from skillops.registry.skills import declared_risks
from skillops.registry.transitions import Risks
from skillops.rollouts.models import Change, Event
from skillops.telemetry.scope import is_production


def group_members(project: Project, groups: Iterable[str]) -> dict[str, list[str]]:
    return dict(project.user_groups.filter(name__in=list(groups)).values_list("name", "members"))


def pending_requests(project: Project) -> QuerySet[Change]:
    """The project's pending change requests, oldest first."""
    pending = project.changes.filter(state=Change.State.PENDING)
    return pending.select_related("skill", "requested_by").order_by("id")


def pending_for_skill(skill: Skill) -> list[Change]:
    return list(pending_requests(skill.project).filter(skill=skill, environment=skill.environment))


def history(skill: Skill) -> QuerySet[Event]:
    """What was done in the skill's environment, newest first. Unlike `skill.events`, never production's."""
    events = Event.everywhere.filter(skill=skill, environment=skill.environment)
    return events.select_related("entry").order_by("-id")


def rollouts_using(project: Project, group: str) -> list[Skill]:
    """The skills, in any environment, with a rollout in progress that names this group."""
    return [skill for skill in environments.in_progress(project) if group in skill.release.named_groups]


def high_risk_rollouts_using(project: Project, group: str) -> list[Skill]:
    """The rollouts for which an addition to the group waits for approval."""
    return list(filter(needs_approvals, rollouts_using(project, group)))


def left_behind(skill: Skill, version: str) -> list[str]:
    """The environments whose real users keep a version when production rolls it back."""
    others = [] if skill.other_environment else environments.own_releases(skill=skill)
    return list(filter(is_production, (each.environment for each in others if version in each.release.live)))


def is_protected(skill: Skill) -> bool:
    """Whether high-risk changes wait for approval in the skill's environment."""
    return environments.needs_approval(skill.project_id, skill.environment)


def change_needs_approval(skill: Skill, after: Release, risks: Risks) -> bool:
    """Whether making `after` the release needs approval, leaving aside any exemption."""
    return exposure.needs_approval(skill.release, after, risks) and is_protected(skill)


def needs_approvals(skill: Skill) -> bool:
    """Whether adding exposure to this release waits for approval."""
    return is_protected(skill) and exposure.is_high_risk(skill.release, declared_risks(skill))


def precondition_digest(change: Change) -> str:
    """Hash the state that a request depends on. Rebasing renews the hash, and approval checks it."""
    project, state = change.project, list[object]()
    if change.skill_id:
        _before, after = change.releases
        state.append(Skill.objects.get(pk=change.skill_id).in_environment(change.environment).revision)
        state.append(group_members(project, after.named_groups if after.candidate else ()))
    else:
        state.append(group_members(project, [change.group]).get(change.group, []))
        skills = high_risk_rollouts_using(project, change.group)
        state.append({skill.title: skill.release.candidate for skill in skills})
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
