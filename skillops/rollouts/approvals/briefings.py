"""Gathers what an approver needs to know about a change request. A closed request is shown as it was made."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Literal

from django.utils.translation import gettext as _

from skillops.accounts.models import Project, Role, User
from skillops.accounts.roles import Actor
from skillops.alerts.models import Topic
from skillops.core.environment_names import PRODUCTION
from skillops.definitions import diff, risk
from skillops.definitions.diff import Diff
from skillops.quality.evals import release_checks
from skillops.quality.evals.catalogues import CurrentEvalInputs
from skillops.quality.evals.release_checks import EvalStatus
from skillops.registry import exposure, skills, transitions
from skillops.registry.models import Skill, Version
from skillops.registry.release import Action, Release, Stage, Step
from skillops.rollouts import lookups
from skillops.rollouts.approvals import change_requests
from skillops.rollouts.models import Change, Event, RolloutAudit

# When a list gets the candidate. `held`: once a switch is on again. `planned`: at a later step of the plan.
# `unplanned`: at a stage that needs another approval.
Timing = Literal["now", "held", "planned", "unplanned"]
ListKind = Literal["internal", "whitelist", "group"]


@dataclass(frozen=True)
class UserList:
    """One whole list of users, as it would be after approval."""

    kind: ListKind
    group: str  # the group's name; empty for the skill's own whitelist
    added: list[str]  # the user ids that the request adds
    kept: list[str]  # the user ids that are on the list already
    inherited: bool = False  # the candidate changes, so the users in `kept` get a new version too
    when: Timing | None = None  # None in a request to change a group

    @property
    def size(self) -> int:
        return len(self.added) + len(self.kept)


@dataclass(frozen=True)
class JoinedRollout:
    """A rollout that a group's new members would become part of."""

    skill: Skill
    release: Release
    risk: str
    as_internal: bool  # the group is the rollout's internal group, and not on its whitelist
    when: Timing


@dataclass(frozen=True)
class RiskLowering:
    """A fall in the risk level that governs a skill."""

    before: str
    after: str
    at_full: bool  # the risk falls when the plan reaches everyone, and not on approval

    @property
    def ends_approvals(self) -> bool:
        return not risk.needs_approval(self.after)


@dataclass(frozen=True)
class RequestedChange:
    """What a change to a skill asks for."""

    before: Release
    after: Release
    lowerings: list[RiskLowering]
    rated_versions: list[Version]  # versions whose declared risk the skill's rating would override
    version: Version | None = None  # the version that users would get; None for a rating
    compared_with: Version | None = None  # the stable version, which `diff` starts from
    diff: Diff | None = None

    @property
    def loosens_limits(self) -> bool:
        """Whether the requested guard limits are looser than those the version would otherwise have."""
        return exposure.loosens(self.before.limits_of(self.after.newest), self.after.limits)


@dataclass(frozen=True)
class Briefing:
    change: Change
    terms: RequestedChange | None  # what is asked for a skill; None for a group
    rosters: list[UserList]  # the lists of users who would get the candidate
    joins: list[JoinedRollout]  # for a group: the rollouts that its new members would join
    # The remaining fields describe the present, so they are empty for a closed request.
    affected_skills: list[Skill] = field(default_factory=list)  # the skill, or a group's high-risk skills
    objection: str = ""  # why the current member may not approve it
    approvers: list[User] = field(default_factory=list)  # the members who may approve it
    may_approve: bool = False
    evidence: EvalStatus | None = None  # the eval of the version to release
    advice: list[str] = field(default_factory=list)  # what has changed since, what it voids, why it waits


def build(change: Change, actor: Actor) -> Briefing:
    """Build the briefing, and record that `actor` has read the request."""
    terms = _requested_change(change, change.skill) if change.skill else None
    joins = _joined_rollouts(change)
    briefing = Briefing(change, terms, _user_lists(change), joins)
    if change.state != Change.State.PENDING:
        return briefing
    change_requests.record_read(actor, [change])
    risky_skills = [rollout.skill for rollout in joins if lookups.needs_approvals(rollout.skill)]
    objection = change_requests.why_cannot_approve(change, actor)
    return replace(
        briefing,
        affected_skills=[change.target] if change.target else risky_skills,
        objection=objection,
        approvers=eligible_approvers(change, actor),
        may_approve=not objection,
        evidence=eval_evidence(change),
        advice=[*change_requests.notices(change), *advice(change)],
    )


def eval_evidence(change: Change, eval_inputs: CurrentEvalInputs | None = None) -> EvalStatus | None:
    """The eval result of the version that the request would release, if any."""
    if change.skill is None or change.action != Action.ROLL_OUT:
        return None
    label = exposure.released_version(*change.releases)
    return release_checks.status(skills.version(change.skill, label), eval_inputs) if label else None


def eligible_approvers(change: Change, actor: Actor) -> list[User]:
    """The members who may approve this request."""
    approvers = {user for user in lookups.approvers(change.project) if _may_approve(change, user)}
    if not change_requests.why_cannot_approve(change, actor):
        approvers.add(actor.user)
    return sorted(approvers, key=lambda user: user.username)


def _may_approve(change: Change, approver: User) -> bool:
    return not change_requests.why_cannot_approve(change, Actor(approver, change.project, Role.APPROVER))


def advice(change: Change) -> list[str]:
    """Explain why a request waits, where that may surprise its requester."""
    sentences, project = [], change.project
    if change.skill and exposure.confirms_rating(*change.releases):
        sentences.append(_("This is the skill's first rating, so a second person confirms it."))
    approvers = [user for user in lookups.approvers(project) if user != change.requested_by]
    if approvers and not any(_may_approve(change, user) for user in approvers):
        text = _(
            "As its author, %s may not approve it. Withdraw it and let them ask, so that another can approve."
        )
        sentences.append(text % approvers[0])
    return sentences


def split_pending(actor: Actor) -> tuple[list[Change], list[Change]]:
    """Split the pending requests into those that this member may approve, and the rest."""
    approvable, blocked = list[Change](), list[Change]()
    for change in change_requests.pending(actor.project):
        (blocked if change_requests.why_cannot_approve(change, actor) else approvable).append(change)
    return approvable, blocked


def are_announced(project: Project) -> bool:
    """Whether any destination is told about change requests."""
    return any(Topic.APPROVALS in topics for topics in project.destinations.values_list("topics", flat=True))


def _requested_change(change: Change, skill: Skill) -> RequestedChange:
    (before, after), risks = change.releases, skills.declared_risks(skill)
    after_plan = after
    if after.plan and after.plan[-1].stage == Stage.FULL:
        after_plan = transitions.roll_out(after, after.candidate, Step(Stage.FULL), (), risks)
    approved_risk = exposure.governing_risk(after, risks)
    shifts = [
        RiskLowering(change.risk, approved_risk, at_full=False),
        RiskLowering(approved_risk, exposure.governing_risk(after_plan, risks), at_full=True),
    ]
    lowerings = [shift for shift in shifts if risk.rank(shift.after) < risk.rank(shift.before)]
    if change.environment != PRODUCTION:
        lowerings = []  # the rating changes only through production
    is_rating = change.action == Action.RATE
    rated_labels = after.rated if is_rating else after_plan.rated - before.rated
    rated_versions = list(skill.versions.filter(label__in=rated_labels))
    version = skills.version(skill, after.newest) if after.newest and not is_rating else None
    if version is None or version.label == before.stable:
        return RequestedChange(before, after, lowerings, rated_versions, version)
    stable = skills.version(skill, before.stable) if before.stable else None
    version_diff = diff.compare(stable.behaviour if stable else None, version.behaviour)
    return RequestedChange(before, after, lowerings, rated_versions, version, stable, version_diff)


def _user_lists(change: Change) -> list[UserList]:
    if change.skill is None:
        return [UserList("group", change.group, *_added_and_kept(change.before, change.after))]
    before, after = change.releases
    if not after.candidate:
        return []
    members = _members_as_requested(change, after.named_groups)

    def user_list(kind: ListKind, group: str, old: Collection[str], new: Collection[str]) -> UserList:
        when = _timing(after, Stage.INTERNAL if kind == "internal" else Stage.WHITELIST)
        return UserList(kind, group, *_added_and_kept(old, new), after.candidate != before.candidate, when)

    new_internal = members[after.internal_group]
    old_internal = new_internal if after.internal_group == before.internal_group else ()
    lists = [
        user_list("internal", after.internal_group, old_internal, new_internal),
        user_list("whitelist", "", before.whitelist, after.whitelist),
    ]
    for name in sorted(after.groups):
        lists.append(user_list("group", name, members[name] if name in before.groups else (), members[name]))
    return lists


def _joined_rollouts(change: Change) -> list[JoinedRollout]:
    rollouts = []
    for skill, release in [] if change.skill else _rollouts_as_requested(change):
        is_internal = release.internal_group == change.group
        level = exposure.governing_risk(release, skills.declared_risks(skill))
        when = _timing(release, Stage.INTERNAL if is_internal else Stage.WHITELIST)
        rollouts.append(JoinedRollout(skill, release, level, is_internal, when))
    return rollouts


def _added_and_kept(before: Collection[str], after: Collection[str]) -> tuple[list[str], list[str]]:
    return sorted(set(after) - set(before)), sorted(set(after) & set(before))


def _timing(release: Release, stage: Stage) -> Timing:
    if not release.reaches(stage):
        return "planned" if release.plan else "unplanned"
    is_off = release.switched_off or release.paused or (stage == Stage.WHITELIST and release.whitelist_off)
    return "held" if is_off else "now"


def _members_as_requested(change: Change, groups: Collection[str]) -> dict[str, set[str]]:
    """The groups' members: as they are now or, for a closed request, as they were when it was made.

    A request does not store members, so this undoes the later entries of the audit log.
    """
    current_members = lookups.group_members(change.project, groups)
    members = {name: set(current_members.get(name, ())) for name in groups}
    if change.state == Change.State.PENDING:
        return members
    later_entries = change.project.audit_entries.filter(
        id__gt=_request_entry_id(change),
        subject__in=[f"group:{name}" for name in groups],
        action__in=[Action.SET_GROUP, RolloutAudit.GROUP_REMOVED],
    )
    for subject, details in later_entries.order_by("-id").values_list("subject", "details"):
        users = members[subject.removeprefix("group:")]
        users.difference_update(details.get("users_added", ()))
        users.update(details.get("users_removed", ()))
    return members


def _rollouts_as_requested(change: Change) -> list[tuple[Skill, Release]]:
    """The rollouts that name the request's group: now or, for a closed request, when it was made."""
    if change.state == Change.State.PENDING:
        return [(skill, skill.release) for skill in lookups.rollouts_using(change.project, change.group)]
    events = Event.everywhere.filter(skill__project=change.project, entry_id__lte=_request_entry_id(change))
    # An `Event` records a change of release, so each release's last event holds it as it was at that time.
    events = events.select_related("skill").order_by("skill__name", "id")
    latest = {(event.skill, event.environment): event for event in events}
    rollouts = [
        (skill.in_environment(environment), event.release)
        for (skill, environment), event in latest.items()
        if event.release.candidate and event.action != Action.REJOIN
    ]
    return [(skill, release) for skill, release in rollouts if change.group in release.named_groups]


def _request_entry_id(change: Change) -> int:
    """The id of the audit entry at which the request was made or last updated."""
    if updates := change.updates:
        return updates[-1].entry
    entries = change.project.audit_entries.filter(subject=change.subject, details__change=change.pk)
    return entries.values_list("id", flat=True).get(action=RolloutAudit.CHANGE_REQUESTED)
