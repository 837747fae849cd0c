"""Gathers what an approver needs to know about a change request. A closed one is shown as it was made."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Literal

from django.utils.translation import gettext as _

from skillops.accounts.models import Project, Role, User
from skillops.accounts.roles import Actor
from skillops.alerts.models import Topic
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
When = Literal["now", "held", "planned", "unplanned"]
Kind = Literal["internal", "whitelist", "group"]


@dataclass(frozen=True)
class UserList:
    """One whole list of users, as it would be after approval."""

    kind: Kind
    group: str
    added: list[str]
    kept: list[str]
    inherited: bool = False  # `kept` were listed for an earlier candidate, so this one is new to them too
    when: When | None = None

    @property
    def size(self) -> int:
        return len(self.added) + len(self.kept)


@dataclass(frozen=True)
class JoinedRollout:
    """A rollout that a group's new members would become part of."""

    skill: Skill
    release: Release
    risk: str
    as_internal: bool
    when: When


@dataclass(frozen=True)
class RiskLowering:
    """A fall in the risk level that governs a skill."""

    before: str
    after: str
    at_full: bool  # it happens when the plan reaches everyone, not on approval

    @property
    def ends_approvals(self) -> bool:
        return not risk.needs_approval(self.after)


@dataclass(frozen=True)
class Terms:
    """What a change to a skill asks for."""

    before: Release
    after: Release
    lowerings: list[RiskLowering]
    rated_versions: list[Version]  # those whose declared risk the skill's rating would override
    version: Version | None = None  # the one that users would get; None for a rating
    compared_with: Version | None = None
    diff: Diff | None = None

    @property
    def loosens_limits(self) -> bool:
        """Whether the guard limits allow more than the version's current ones, or a new one's defaults."""
        return exposure.loosens(self.before.limits_of(self.after.newest), self.after.limits)


@dataclass(frozen=True)
class Briefing:
    change: Change
    terms: Terms | None  # None for a group
    rosters: list[UserList]
    joins: list[JoinedRollout]
    # The rest describes the present, so a closed request leaves it empty.
    affected_skills: list[Skill] = field(default_factory=list)
    objection: str = ""  # why the current member may not approve it
    approvers: list[User] = field(default_factory=list)
    may_approve: bool = False
    evidence: EvalStatus | None = None
    advice: list[str] = field(default_factory=list)


def build(change: Change, actor: Actor) -> Briefing:
    """Also records that `actor` has read the request."""
    terms = _terms(change, change.skill) if change.skill else None
    joins = _joined_rollouts(change)
    briefing = Briefing(change, terms, _user_lists(change), joins)
    if change.state != Change.State.PENDING:
        return briefing
    change_requests.record_read(actor, [change])
    high_risk = [joined.skill for joined in joins if risk.needs_approval(joined.risk)]
    objection = change_requests.why_cannot_approve(change, actor)
    return replace(
        briefing,
        affected_skills=[change.skill] if change.skill else high_risk,
        objection=objection,
        approvers=eligible_approvers(change, actor),
        may_approve=not objection,
        evidence=eval_evidence(change),
        advice=[*change_requests.notices(change), *advice(change)],
    )


def eval_evidence(change: Change, setup: CurrentEvalInputs | None = None) -> EvalStatus | None:
    """The eval result of the version that the request would release, if it releases one."""
    if change.skill is None or change.action != Action.ROLL_OUT:
        return None
    label = exposure.released_version(*change.releases)
    return release_checks.status(skills.version(change.skill, label), setup) if label else None


def eligible_approvers(change: Change, actor: Actor) -> list[User]:
    """The members who may approve this request."""
    allowed = {user for user in lookups.approvers(change.project) if _may_approve(change, user)}
    if not change_requests.why_cannot_approve(change, actor):
        allowed.add(actor.user)
    return sorted(allowed, key=lambda user: user.username)


def _may_approve(change: Change, approver: User) -> bool:
    return not change_requests.why_cannot_approve(change, Actor(approver, change.project, Role.APPROVER))


def advice(change: Change) -> list[str]:
    """Explain why a request waits, where that may surprise its requester."""
    sentences, project = [], change.project
    if change.skill and exposure.confirms_rating(*change.releases):
        sentences.append(_("This is the skill's first rating, so a second person confirms it."))
    others = [user for user in lookups.approvers(project) if user != change.requested_by]
    if others and not any(_may_approve(change, user) for user in others):
        text = _(
            "As its author, %s may not approve it. Withdraw it and let them ask, so that another can approve."
        )
        sentences.append(text % others[0])
    return sentences


def split_pending(actor: Actor) -> tuple[list[Change], list[Change]]:
    """The pending requests that this member may approve, and the others."""
    approvable, others = list[Change](), list[Change]()
    for change in change_requests.pending(actor.project):
        (others if change_requests.why_cannot_approve(change, actor) else approvable).append(change)
    return approvable, others


def are_announced(project: Project) -> bool:
    """Whether any destination is told about change requests."""
    return any(Topic.APPROVALS in topics for topics in project.destinations.values_list("topics", flat=True))


def _terms(change: Change, skill: Skill) -> Terms:
    (before, after), risks = change.releases, skills.declared_risks(skill)
    final = after  # the release at the end of the plan
    if after.plan and after.plan[-1].stage == Stage.FULL:
        final = transitions.roll_out(after, after.candidate, Step(Stage.FULL), (), risks)
    approved_risk = exposure.governing_risk(after, risks)
    steps = [
        RiskLowering(change.risk, approved_risk, at_full=False),
        RiskLowering(approved_risk, exposure.governing_risk(final, risks), at_full=True),
    ]
    lowerings = [lowering for lowering in steps if risk.rank(lowering.after) < risk.rank(lowering.before)]
    is_rating = change.action == Action.RATE
    rated = list(skill.versions.filter(label__in=after.rated if is_rating else final.rated - before.rated))
    version = skills.version(skill, after.newest) if after.newest and not is_rating else None
    if version is None or version.label == before.stable:
        return Terms(before, after, lowerings, rated, version)
    stable = skills.version(skill, before.stable) if before.stable else None
    compared = diff.compare(stable.behaviour if stable else None, version.behaviour)
    return Terms(before, after, lowerings, rated, version, stable, compared)


def _user_lists(change: Change) -> list[UserList]:
    if change.skill is None:
        return [UserList("group", change.group, *_added_and_kept(change.before, change.after))]
    before, after = change.releases
    if not after.candidate:
        return []
    members = _members_as_requested(change, after.named_groups)

    def user_list(kind: Kind, group: str, old: Collection[str], new: Collection[str]) -> UserList:
        when = _when(after, Stage.INTERNAL if kind == "internal" else Stage.WHITELIST)
        return UserList(kind, group, *_added_and_kept(old, new), after.candidate != before.candidate, when)

    internal = members[after.internal_group]
    was_internal = internal if after.internal_group == before.internal_group else ()
    lists = [
        user_list("internal", after.internal_group, was_internal, internal),
        user_list("whitelist", "", before.whitelist, after.whitelist),
    ]
    for name in sorted(after.groups):
        lists.append(user_list("group", name, members[name] if name in before.groups else (), members[name]))
    return lists


def _joined_rollouts(change: Change) -> list[JoinedRollout]:
    joined = []
    for skill, release in [] if change.skill else _rollouts_as_requested(change):
        internal = release.internal_group == change.group
        level = exposure.governing_risk(release, skills.declared_risks(skill))
        when = _when(release, Stage.INTERNAL if internal else Stage.WHITELIST)
        joined.append(JoinedRollout(skill, release, level, internal, when))
    return joined


def _added_and_kept(before: Collection[str], after: Collection[str]) -> tuple[list[str], list[str]]:
    return sorted(set(after) - set(before)), sorted(set(after) & set(before))


def _when(release: Release, stage: Stage) -> When:
    if not release.reaches(stage):
        return "planned" if release.plan else "unplanned"
    off = release.switched_off or release.paused or (stage == Stage.WHITELIST and release.whitelist_off)
    return "held" if off else "now"


def _members_as_requested(change: Change, groups: Collection[str]) -> dict[str, set[str]]:
    """The groups' members: today's for a pending request, and for a closed one as they were at its time.

    A request does not store them, so this undoes the later entries of the audit log.
    """
    today = lookups.group_members(change.project, groups)
    members = {name: set(today.get(name, ())) for name in groups}
    if change.state == Change.State.PENDING:
        return members
    later = change.project.audit_entries.filter(
        id__gt=_request_entry(change),
        subject__in=[f"group:{name}" for name in groups],
        action__in=[Action.SET_GROUP, RolloutAudit.GROUP_REMOVED],
    )
    for subject, details in later.order_by("-id").values_list("subject", "details"):
        users = members[subject.removeprefix("group:")]
        users.difference_update(details.get("users_added", ()))
        users.update(details.get("users_removed", ()))
    return members


def _rollouts_as_requested(change: Change) -> list[tuple[Skill, Release]]:
    """The rollouts that name the request's group: today's if it is pending, else those at its time."""
    if change.state == Change.State.PENDING:
        return [(skill, skill.release) for skill in lookups.rollouts_using(change.project, change.group)]
    earlier = Event.objects.filter(skill__project=change.project, entry_id__lte=_request_entry(change))
    last = {event.skill: event for event in earlier.select_related("skill").order_by("skill__name", "id")}
    rolling = [(skill, event.release) for skill, event in last.items() if event.release.candidate]
    return [(skill, release) for skill, release in rolling if change.group in release.named_groups]


def _request_entry(change: Change) -> int:
    """The id of the audit entry at which the request was made or last updated."""
    if updates := change.updates:
        return updates[-1].entry
    entries = change.project.audit_entries.filter(subject=change.subject, details__change=change.pk)
    return entries.values_list("id", flat=True).get(action=RolloutAudit.CHANGE_REQUESTED)
