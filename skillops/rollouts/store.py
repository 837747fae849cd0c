"""The only writer of releases, groups and change requests. Callers must hold the project's lock.

Each write is audited, and rebases the affected pending requests. `change.releases` is (before, after).
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import msgspec
from django.utils.functional import lazy
from django.utils.translation import gettext as _
from msgspec.structs import replace

from skillops import clock
from skillops.accounts import addresses, audit
from skillops.accounts.models import AuditEntry, Project, User
from skillops.alerts import outbox
from skillops.alerts.models import Topic
from skillops.core.environment_names import PRODUCTION
from skillops.definitions import risk
from skillops.registry import environments, exposure, release, skills, transitions
from skillops.registry.models import Skill
from skillops.registry.release import Action, Release
from skillops.rollouts import lookups, rebasing, summaries
from skillops.rollouts.models import Change, Group, RolloutAudit, Update


def write_release(
    skill: Skill,
    after: Release,
    action: Action,
    by: audit.By,
    reason: str = "",
    *,
    change: Change | None = None,
    details: Mapping[str, object] | None = None,
) -> None:
    """Store a skill's new release. `change` is the approved request that it comes from, if any."""
    before = skill.release
    if skill.other_environment and action != Action.RATE:
        after = _with_rating(after, before)  # the rating is shared, and changes only through production
    skill.restorable = _restorable(skill, before, after, by)
    skill.stored_release, skill.revision = release.to_stored(after), skill.revision + 1
    if skill.other_environment:
        _save_own_release(skill)
    else:
        if skill.launch_date is None and action == Action.ROLL_OUT and not before.stable:
            skill.launch_date = clock.now().astimezone(skill.project.zone).date()
        skill.save(update_fields=["restorable", "stored_release", "revision", "launch_date"])
    details = {**summaries.release_details(before, after), **_approval_details(change), **(details or {})}
    entry = _record_event(skill, before, action, by, reason, details, change)
    _rebase_on_release(skill, before, _Cause(entry, skill.title, change))
    if not skill.other_environment and _with_rating(before, after) != before:
        _share_rating(skill, by, reason)


def separate(skill: Skill, by: audit.By) -> None:
    """Give an environment a release of its own: a copy of production's, which governed it until now."""
    _save_own_release(skill)
    entry = _record_event(skill, skill.release, Action.SEPARATE, by)
    _rebase_on_release(skill, skill.release, _Cause(entry, skill.title, None))


def rejoin(skill: Skill, production: Release, by: audit.By, reason: str) -> None:
    """Give up an environment's own release. Its history stays."""
    for change in lookups.pending_for_skill(skill):
        _void(change, fulfilled=False)
    write_release(skill, production, Action.REJOIN, by, reason)
    skill.environment_releases.filter(environment=skill.environment).update(
        stored_release=None, restorable={}
    )
    renew_group_requests(skill.project)


def _save_own_release(skill: Skill) -> None:
    fields = audit.snapshot(skill, ("stored_release", "revision", "restorable"))
    skill.environment_releases.update_or_create(environment=skill.environment, defaults=fields)
    skill.governed_by = skill.environment


def _record_event(
    skill: Skill,
    before: Release,
    action: Action,
    by: audit.By,
    reason: str = "",
    details: Mapping[str, object] | None = None,
    change: Change | None = None,
) -> AuditEntry:
    details = {**environment_details(skill.environment), **(details or {})}
    entry = audit.record(skill.project, by, action, skill.subject, details, reason)
    skills.bump_revision(skill.project)
    old, new = (release.to_stored(replace(side, whitelist=frozenset())) for side in (before, skill.release))
    skill.events.create(
        environment=skill.environment,
        entry=entry,
        change=change,
        at=entry.at,
        action=action,
        before=old,
        after=new,
    )
    return entry


def _with_rating(target: Release, source: Release) -> Release:
    return replace(target, **audit.snapshot(source, rebasing.RATING_FIELDS))


def _share_rating(production: Skill, by: audit.By, reason: str) -> None:
    rated = production.release
    for skill in environments.own_releases(skill=production):
        after = skill.release
        if risk.rank(rated.risk) > risk.rank(after.risk):
            after = transitions.raise_risk(after, rated.risk)
        write_release(skill, _with_rating(after, rated), Action.RATE, by, reason)


def _restorable(skill: Skill, before: Release, after: Release, by: audit.By) -> dict[str, object]:
    """Return who may undo each switch without approval: the member who turned it off.

    The right to undo ends when the release widens, since the switch would then expose more than before.
    """
    is_riskier = risk.rank(after.risk) > risk.rank(before.risk)
    if is_riskier or after.candidate != before.candidate or exposure.widens_ignoring_switches(before, after):
        return {}
    turned_off_by = {switch: who for switch, who in skill.restorable.items() if getattr(after, switch)}
    for switch in exposure.SWITCHES:
        if isinstance(by, User) and getattr(after, switch) and not getattr(before, switch):
            turned_off_by[switch] = {"user": by.pk, "at": clock.now().isoformat()}
    return turned_off_by


def write_group(
    project: Project, name: str, members: Collection[str], by: User, reason: str, change: Change | None = None
) -> None:
    group, _created = Group.objects.get_or_create(project=project, name=name, defaults={"revision": 0})
    details = summaries.list_details(group.members, members, "users") | _approval_details(change)
    group.members, group.revision = sorted(members), group.revision + 1
    group.save(update_fields=["members", "revision"])
    entry = audit.record(project, by, Action.SET_GROUP, group.subject, details, reason)
    skills.bump_revision(project)
    _rebase_on_group(project, members, _Cause(entry, name, change), grew="users_added" in details)


def remove_group(group: Group, *, by: audit.By, reason: str = "") -> None:
    details = summaries.list_details(group.members, (), "users")
    entry = audit.record(group.project, by, RolloutAudit.GROUP_REMOVED, group.subject, details, reason)
    group.delete()
    skills.bump_revision(group.project)
    _rebase_on_group(group.project, (), _Cause(entry, group.name, None), grew=False)


def open_request(change: Change) -> Change:
    """Save a change request, or return the requester's identical pending request.

    Several requests that add users to a list may be pending at once. Any other request voids its requester's
    earlier request for the same action.
    """
    own_requests = change.project.changes.filter(state=Change.State.PENDING, requested_by=change.requested_by)
    same_kind = audit.snapshot(change, ("skill", "environment", "group", "action"))
    for earlier in own_requests.filter(**same_kind):
        is_same = earlier.after == change.after
        # If others added users to the earlier request, replace it, so that the requester vouches for them.
        if is_same and earlier.reason == change.reason and not earlier.contributor_ids:
            earlier.promotion = change.promotion or earlier.promotion  # the later evidence
            earlier.save(update_fields=["promotion"])
            return earlier
        if is_same or change.action not in (Action.SET_WHITELIST, Action.SET_GROUP):
            close_request(earlier, Change.State.VOID, by=change.requested_by)
    change.base = lookups.precondition_digest(change)
    change.save()
    details = {"asks": change.action, **summaries.request_details(change)}  # for the audit log
    _record_request(change, RolloutAudit.CHANGE_REQUESTED, change.requested_by, change.reason, details)
    return change


def close_request(change: Change, state: Change.State, by: audit.By, comment: str = "") -> Change:
    change.state, change.comment, change.closed_at = state, comment, clock.now()
    change.closed_by = by if isinstance(by, User) else None
    change.save(update_fields=["state", "comment", "closed_at", "closed_by"])
    action = RolloutAudit(f"change.{state}")
    _record_request(change, action, by, comment, {"requested_by": change.requested_by.username})
    return change


def _record_request(change: Change, action: str, by: audit.By, reason: str, details: Mapping) -> None:
    """Audit what happened to a change request, and tell the destinations that subscribe to approvals."""
    details = {"change": change.pk, **environment_details(change.environment), **details}
    audit.record(change.project, by, action, change.subject, details, reason)
    outbox.notify(
        change.project,
        lazy(summaries.notice_title, str)(change),
        lazy(summaries.notice_body, str)(change),
        addresses.page_url(change.project, "change-request", change.pk),
        topic=Topic.APPROVALS,
        tone="success" if change.state == Change.State.APPROVED else "info",
        thread=f"change {change.pk}",
    )


def environment_details(environment: str) -> dict[str, object]:
    """Audit details that name an environment. An entry that names none is about production."""
    return {} if environment == PRODUCTION else {"environment": environment}


def _approval_details(change: Change | None) -> dict[str, object]:
    if change is None:
        return {}
    return {"change": change.pk, "approved_by": str(change.closed_by), **promotion_details(change.promotion)}


def promotion_details(evidence: Mapping[str, object] | None) -> dict[str, object]:
    return {"promotion": evidence} if evidence else {}


@dataclass(frozen=True)
class _Cause:
    """The change that pending requests are being rebased on."""

    entry: AuditEntry
    target: str  # the name of the skill or group
    approved: Change | None  # the request that it came from, if any


def _rebase_on_release(skill: Skill, before: Release, cause: _Cause) -> None:
    """Rebase the skill's pending requests, and those for the groups that its release names."""
    current, risks = skill.release, skills.declared_risks(skill)
    pending = lookups.pending_requests(skill.project)
    for change in pending.filter(skill=skill, environment=skill.environment):
        goal, after = change.releases[1], rebasing.rebased(change, current, risks)
        if after is None or after == current:
            _void(change, fulfilled=after is not None)
            continue
        # A request to add to the whitelist exposes only the users that it names, and a rating exposes none.
        counting_users = change.action != Action.SET_WHITELIST
        # `current == before` means that a second person wants a switch to stay off: see `control.switch`.
        if change.action != Action.RATE and (
            current == before or rebasing.is_broader(goal, after, counting_users=counting_users)
        ):
            _add_update(change, cause, adds_users=counting_users and exposure.names_more_users(goal, after))
        change.risk = risk.highest([change.risk, exposure.risk_of_change(current, after, risks)])
        _save_rebased(change, release.to_stored(current), release.to_stored(after))
    is_broader = current.candidate and rebasing.is_broader(before, current, counting_users=False)
    for change in pending.filter(group__in=before.named_groups | current.named_groups):
        if is_broader and change.group in current.named_groups and lookups.needs_approvals(skill):
            _add_update(change, cause, adds_users=False)
            change.risk = risk.highest([change.risk, exposure.governing_risk(current, risks)])
        _save_rebased(change, change.before, change.after)


def renew_group_requests(project: Project) -> None:
    """Keep the groups' requests valid when the environments whose rollouts they wait for have changed."""
    for change in lookups.pending_requests(project).filter(skill=None):
        _save_rebased(change, change.before, change.after)


def _rebase_on_group(project: Project, members: Collection[str], cause: _Cause, *, grew: bool) -> None:
    """Rebase the group's pending requests, and those for the rollouts that name it."""
    for change in lookups.pending_requests(project):
        if change.group == cause.target:
            after = rebasing.rebased_members(change, members)
            if after is None or after == set(members):
                _void(change, fulfilled=after is not None)
            else:
                _save_rebased(change, sorted(members), sorted(after))
        elif change.skill and cause.target in (goal := change.releases[1]).named_groups and goal.candidate:
            if grew and _exposes_group(change, cause.target):
                _add_update(change, cause, adds_users=True)
            _save_rebased(change, change.before, change.after)


def _exposes_group(change: Change, group: str) -> bool:
    """Whether approving this request for a skill would give a version to the group's members."""
    if change.action == Action.SET_WHITELIST:
        return group not in change.releases[0].named_groups
    return change.action != Action.RATE


def _add_update(change: Change, cause: _Cause, *, adds_users: bool) -> None:
    """Record that the request now covers more.

    Approvers must then read the request again, except the member who made or approved `cause`.
    """
    entry, count = cause.entry, len(change.stored_updates)
    update = Update(
        entry=entry.pk,
        at=entry.at,
        actor=entry.actor,
        action=entry.action,
        target=cause.target,
        contributor_id=entry.user_id if adds_users and cause.approved is None else None,
    )
    change.stored_updates.append(msgspec.to_builtins(update))
    author_id = str(cause.approved.closed_by_id if cause.approved else entry.user_id)
    if change.read_by.get(author_id) == count:  # they had read all the earlier updates
        change.read_by[author_id] = count + 1


def _save_rebased(change: Change, before: object, after: object) -> None:
    change.before, change.after = before, after
    change.base = lookups.precondition_digest(change)
    change.save(update_fields=["before", "after", "base", "risk", "stored_updates", "read_by"])


def _void(change: Change, *, fulfilled: bool) -> None:
    comment = _("What it asked for is already in effect.") if fulfilled else ""
    close_request(change, Change.State.VOID, by=audit.SERVER, comment=comment)
