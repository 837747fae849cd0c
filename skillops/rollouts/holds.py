"""Keeps a rollout from widening while a shift in its routing waits for a person's judgement.

A hold and its acceptance are audit entries that name the rollout, so this works while ClickHouse is down.
"""

from dataclasses import dataclass

from django.db import transaction
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from skillops.accounts import audit, projects
from skillops.accounts.models import AuditActions, AuditEntry, Project
from skillops.accounts.roles import Actor, Right
from skillops.core.environment_names import PRODUCTION
from skillops.core.errors import Conflict, Forbidden, InvalidRequest
from skillops.registry import environments, exposure, history, skills
from skillops.registry.history import Rollout
from skillops.registry.models import Skill
from skillops.registry.release import Release
from skillops.rollouts import lookups, store


class HoldAudit(AuditActions):
    SHIFT_FOUND = "skill.shift_found", gettext_lazy("Routing shift found by the guard")
    SHIFT_ACCEPTED = "skill.shift_accepted", gettext_lazy("Routing shift accepted")


@dataclass(frozen=True)
class Holds:
    """The shifts found in one rollout. Each entry's details list the `skills` that gained or lost."""

    entries: list[AuditEntry]  # oldest first

    @property
    def open(self) -> AuditEntry | None:
        """The shift that nobody has judged yet."""
        return next((entry for entry in self.entries[-1:] if entry.action == HoldAudit.SHIFT_FOUND), None)

    @property
    def acceptances(self) -> list[AuditEntry]:
        return [entry for entry in self.entries if entry.action == HoldAudit.SHIFT_ACCEPTED]

    @property
    def accepted_skills(self) -> frozenset[str]:
        return frozenset(name for entry in self.acceptances for name in entry.details["skills"])


def of(skill: Skill, rollout: Rollout) -> Holds:
    entries = skill.project.audit_entries.filter(action__in=HoldAudit.values, subject=skill.subject)
    entries = entries.filter(details__rollout=rollout.first_event).order_by("id")
    # An environment that inherits a stable version watches it under the id of production's rollout.
    return Holds(
        [each for each in entries if each.details.get("environment", PRODUCTION) == skill.governed_by]
    )


def latest(skill: Skill) -> AuditEntry | None:
    """The open hold of the skill's latest rollout that is still live, if it has one."""
    live = [rollout for rollout in history.rollouts(skill) if not rollout.ended_at]
    return next(filter(None, (of(skill, rollout).open for rollout in reversed(live))), None)


def open_in(project: Project) -> list[AuditEntry]:
    """The open holds of the project's rollouts in progress."""
    subjects = set(
        project.audit_entries.filter(action=HoldAudit.SHIFT_FOUND).values_list("subject", flat=True)
    )
    in_progress = environments.in_progress(project) if subjects else []
    return [hold for skill in in_progress if skill.subject in subjects and (hold := latest(skill))]


def details(skill: Skill, rollout_id: int, version: str, shifted: list[str]) -> dict[str, object]:
    in_environment = store.environment_details(skill.governed_by)
    return {"rollout": rollout_id, "version": version, "skills": shifted, **in_environment}


def is_held(skill: Skill) -> bool:
    """Whether the candidate has an open hold."""
    hold = latest(skill) if skill.release.candidate else None
    return hold is not None and hold.details["version"] == skill.release.candidate


def check(skill: Skill, after: Release) -> None:
    """Refuse a change that would give a held candidate to more users."""
    before = skill.release
    if not before.candidate or before.candidate not in after.live:
        return
    widens = exposure.released_version(before, after) or exposure.names_more_users(before, after)
    if widens and is_held(skill):
        text = _(
            "Version %(version)s cannot reach more users while its routing shift needs review. "
            "Accept the shift on the Rollout tab, or roll the version back."
        )
        raise Conflict(text % {"version": before.candidate})


def check_group(project: Project, group: str) -> None:
    """Refuse new members while a held rollout uses the group. A test environment cannot block production."""
    for skill in lookups.rollouts_using(project, group):
        if lookups.is_protected(skill) and is_held(skill):
            text = _(
                "New members would get %(skill)s %(version)s, whose routing shift needs review. "
                "Accept the shift on its Rollout tab, or roll the version back."
            )
            raise Conflict(text % {"skill": skill.title, "version": skill.release.candidate})


def right_to_accept(skill: Skill) -> Right:
    """An approved plan widens with no further approval, so a high-risk skill's hold takes an approver."""
    is_high_risk = exposure.is_high_risk(skill.release, skills.declared_risks(skill))
    needs_approver = is_high_risk and environments.needs_approval(skill.project_id, skill.governed_by)
    return Right.APPROVE if needs_approver else Right.EDIT


@transaction.atomic
def accept(*, actor: Actor, skill: Skill, reason: str, version: str = "") -> None:
    """Lift the hold. `version` keeps a late request from accepting a newer rollout's shift."""
    projects.lock(actor.project)
    skill.refresh_from_db()
    actor.require(right_to_accept(skill))
    if actor.user.is_machine:
        raise Forbidden(_("Only a person may accept a routing shift."))
    if not reason.strip():
        raise InvalidRequest(_("Say why the shift is acceptable."), field="reason")
    # An environment that follows production may not judge for it.
    hold = None if skill.follows_production else latest(skill)
    if not hold or version not in ("", hold.details["version"]):
        raise Conflict(_("No routing shift of this version needs review."))
    judged = details(skill, hold.details["rollout"], hold.details["version"], hold.details["skills"])
    audit.record(actor.project, actor.user, HoldAudit.SHIFT_ACCEPTED, skill.subject, judged, reason)
