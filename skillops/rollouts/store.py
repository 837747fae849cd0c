"""The only writer of releases, groups and requests. Callers hold the project's lock."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import msgspec
from django.utils.translation import gettext as _
from msgspec.structs import replace

from skillops import clock
from skillops.accounts import audit
from skillops.accounts.models import AuditEntry, Project, User
from skillops.definitions import risk
from skillops.registry import exposure, release, skills
from skillops.registry.models import Skill
from skillops.registry.release import Action, Release
from skillops.rollouts import lookups, notifications, rebasing, summaries
from skillops.rollouts.models import Change, Event, Group, RolloutAudit, Update


def write_release(
    skill: Skill,
    after: Release,
    *,
    action: Action,
    by: audit.By,
    reason: str = "",
    change: Change | None = None,
    details: Mapping[str, object] | None = None,
) -> Event:
    before = skill.release
    skill.restorable = _restorable(skill, before, after, by)
    skill.stored_release, skill.revision = release.to_stored(after), skill.revision + 1
    if skill.launch_date is None and action == Action.ROLL_OUT and not before.stable:
        skill.launch_date = clock.now().astimezone(skill.project.zone).date()
    skill.save(update_fields=["restorable", "stored_release", "revision", "launch_date"])
    entry = audit.record(
        project=skill.project,
        by=by,
        action=action,
        subject=skill.subject,
        reason=reason,
        details={**summaries.release_details(before, after), **_approval_details(change), **(details or {})},
    )
    skills.bump_revision(skill.project)
    _rebase_on_release(skill, before, _Cause(entry, skill.name, change))
    first, second = (release.to_stored(replace(one, whitelist=frozenset())) for one in (before, after))
    return skill.events.create(
        entry=entry, change=change, at=entry.at, action=action, before=first, after=second
    )


def _restorable(skill: Skill, before: Release, after: Release, by: audit.By) -> dict[str, object]:
    """Who may undo each switch that is off. Nobody, once it would expose anything but what it hid."""
    if (
        exposure.widens_ignoring_switches(before, after)
        or after.candidate != before.candidate
        or risk.rank(after.risk) > risk.rank(before.risk)
    ):
        return {}
    marks = {switch: mark for switch, mark in skill.restorable.items() if getattr(after, switch)}
    for switch in exposure.SWITCHES:
        if isinstance(by, User) and getattr(after, switch) and not getattr(before, switch):
            marks[switch] = {"user": by.pk, "at": clock.now().isoformat()}
    return marks


def write_group(
    project: Project,
    name: str,
    members: Collection[str],
    *,
    by: audit.By,
    reason: str = "",
    change: Change | None = None,
) -> None:
    group, _created = Group.objects.get_or_create(project=project, name=name, defaults={"revision": 0})
    details = summaries.list_details(group.members, members, "users") | _approval_details(change)
    group.members, group.revision = sorted(members), group.revision + 1
    group.save(update_fields=["members", "revision"])
    entry = audit.record(
        project=project, by=by, action=Action.SET_GROUP, subject=group.subject, reason=reason, details=details
    )
    skills.bump_revision(project)
    _rebase_on_group(project, members, _Cause(entry, name, change), grew="users_added" in details)


def remove_group(group: Group, *, by: audit.By, reason: str = "") -> None:
    entry = audit.record(
        project=group.project,
        by=by,
        action=RolloutAudit.GROUP_REMOVED,
        subject=group.subject,
        reason=reason,
        details=summaries.list_details(group.members, (), "users"),
    )
    group.delete()
    skills.bump_revision(group.project)
    _rebase_on_group(group.project, (), _Cause(entry, group.name, None), grew=False)


def open_request(change: Change) -> Change:
    """Asking again for the same returns the open request.

    Additions to a list wait side by side. Any other request replaces its requester's last one of that kind.
    """
    own = change.project.changes.filter(
        state=Change.State.PENDING,
        requested_by=change.requested_by,
        skill=change.skill,
        group=change.group,
        action=change.action,
    )
    for earlier in own:
        same = earlier.after == change.after
        # By asking again, the requester takes the users that others added as their own.
        if same and earlier.reason == change.reason and not earlier.contributor_ids:
            return earlier
        if same or change.action not in (Action.SET_WHITELIST, Action.SET_GROUP):
            close_request(earlier, Change.State.VOID, by=change.requested_by)
    change.base = lookups.precondition_digest(change)
    change.save()
    asked = {"asks": change.action, **summaries.request_details(change)}
    _record_and_announce(change, RolloutAudit.CHANGE_REQUESTED, change.requested_by, change.reason, asked)
    return change


def close_request(change: Change, state: Change.State, *, by: audit.By, comment: str = "") -> None:
    change.state, change.comment, change.closed_at = state, comment, clock.now()
    change.closed_by = by if isinstance(by, User) else None
    change.save(update_fields=["state", "comment", "closed_at", "closed_by"])
    _record_and_announce(
        change, f"change.{state}", by, comment, {"requested_by": change.requested_by.username}
    )


def _record_and_announce(
    change: Change, action: str, by: audit.By, reason: str, details: dict[str, object]
) -> None:
    audit.record(
        project=change.project,
        by=by,
        action=action,
        subject=change.subject,
        reason=reason,
        details={"change": change.pk, **details},
    )
    notifications.announce(change)


def _approval_details(change: Change | None) -> dict[str, object]:
    return {"change": change.pk, "approved_by": str(change.closed_by)} if change else {}


@dataclass(frozen=True)
class _Cause:
    """The change that pending requests are being brought up to date with."""

    entry: AuditEntry
    target: str
    approved: Change | None


def _rebase_on_release(skill: Skill, before: Release, cause: _Cause) -> None:
    """Bring up to date the skill's pending requests, and those for the groups that it names."""
    current, risks, waiting = (
        skill.release,
        skills.declared_risks(skill),
        lookups.pending_requests(skill.project),
    )
    for change in waiting.filter(skill=skill):
        asked, after = change.releases[1], rebasing.rebased(change, current, risks)
        if after is None or after == current:
            _void(change, fulfilled=after is not None)
            continue
        # An addition exposes only the users that it names, and a rating exposes none.
        counting_users = change.action != Action.SET_WHITELIST
        # A write that changes nothing records that a second person wants a switch to stay off.
        if change.action != Action.RATE and (
            current == before or rebasing.is_broader(asked, after, counting_users=counting_users)
        ):
            _add_update(change, cause, adds_users=counting_users and rebasing.names_more_users(asked, after))
        change.risk = risk.highest([change.risk, exposure.risk_of_change(current, after, risks)])
        _save_rebased(change, release.to_stored(current), release.to_stored(after))
    broader = current.candidate and rebasing.is_broader(before, current, counting_users=False)
    for change in waiting.filter(group__in=before.named_groups | current.named_groups):
        if broader and change.group in current.named_groups and exposure.is_high_risk(current, risks):
            _add_update(change, cause, adds_users=False)
            change.risk = risk.highest([change.risk, exposure.governing_risk(current, risks)])
        _save_rebased(change, change.before, change.after)


def _rebase_on_group(project: Project, members: Collection[str], cause: _Cause, *, grew: bool) -> None:
    """Bring up to date the group's pending requests, and those for the rollouts that name it."""
    for change in lookups.pending_requests(project):
        if change.group == cause.target:
            after = rebasing.rebased_members(change, members)
            if after is None or after == set(members):
                _void(change, fulfilled=after is not None)
            else:
                _save_rebased(change, sorted(members), sorted(after))
        elif change.skill and cause.target in (asked := change.releases[1]).named_groups and asked.candidate:
            if grew and _exposes_group(change, cause.target):
                _add_update(change, cause, adds_users=True)
            _save_rebased(change, change.before, change.after)


def _exposes_group(change: Change, group: str) -> bool:
    if change.action == Action.SET_WHITELIST:
        return group not in change.releases[0].named_groups
    return change.action != Action.RATE


def _add_update(change: Change, cause: _Cause, *, adds_users: bool) -> None:
    """Approvers who read the request earlier must read it again, except the one who made this change."""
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
    aware = str(cause.approved.closed_by_id if cause.approved else entry.user_id)
    if change.read_by.get(aware) == count:
        change.read_by[aware] = count + 1


def _save_rebased(change: Change, before: object, after: object) -> None:
    change.before, change.after = before, after
    change.base = lookups.precondition_digest(change)
    change.save(update_fields=["before", "after", "base", "risk", "stored_updates", "read_by"])


def _void(change: Change, *, fulfilled: bool) -> None:
    comment = _("What it asked for is already in effect.") if fulfilled else ""
    close_request(change, Change.State.VOID, by=audit.SERVER, comment=comment)
