"""The only writer of releases, groups and requests. Callers hold the project's lock."""

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from skillops import clock
from skillops.accounts import audit
from skillops.accounts.models import Project, User
from skillops.registry import risk, skills
from skillops.registry.models import Skill
from skillops.rollouts import bases, exposure, news, release, wording
from skillops.rollouts.models import Action, Change, Event, Group
from skillops.rollouts.release import Release


def write(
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
    skill.stored_release, skill.revision = release.stored(after), skill.revision + 1
    if skill.launch_date is None and action == Action.ROLL_OUT and not before.stable:
        skill.launch_date = clock.now().astimezone(skill.project.zone).date()
    skill.save(update_fields=["restorable", "stored_release", "revision", "launch_date"])
    entry = audit.record(
        project=skill.project,
        by=by,
        action=action,
        subject=skill.subject,
        reason=reason,
        details={**wording.details(before, after), **_approval(change), **(details or {})},
    )
    _changed(skill.project)
    first, second = (release.stored(replace(one, whitelist=frozenset())) for one in (before, after))
    return skill.events.create(
        entry=entry, change=change, at=entry.at, action=action, before=first, after=second
    )


def _restorable(skill: Skill, before: Release, after: Release, by: audit.By) -> dict[str, object]:
    """Who may undo each switch that is off. Nobody, once it would expose anything but what it hid."""
    if (
        exposure.widens_terms(before, after)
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
    group, _created = Group.objects.get_or_create(project=project, name=name)
    details = wording.additions(group.members, members, "users") | _approval(change)
    group.members = sorted(members)
    group.save(update_fields=["members"])
    audit.record(
        project=project, by=by, action=Action.SET_GROUP, subject=group.subject, reason=reason, details=details
    )
    _changed(project)


def remove_group(group: Group, *, by: audit.By, reason: str = "") -> None:
    audit.record(
        project=group.project,
        by=by,
        action="group.removed",
        subject=group.subject,
        reason=reason,
        details=wording.additions(group.members, (), "users"),
    )
    group.delete()
    _changed(group.project)


def propose(change: Change) -> Change:
    """Asking again for the same returns the open request; asking for something else voids it."""
    own = change.project.changes.filter(
        state=Change.State.PENDING,
        requested_by=change.requested_by,
        skill=change.skill,
        group=change.group,
        action=change.action,
    )
    for earlier in own:
        if (earlier.after, earlier.reason) == (change.after, change.reason):
            return earlier
        close(earlier, Change.State.VOID, by=change.requested_by)
    change.base = bases.of(change)
    change.save()
    asked = {"asks": change.action, **wording.effect(change)}
    _record(change, "change.requested", change.requested_by, change.reason, asked)
    return change


def close(change: Change, state: Change.State, *, by: audit.By, comment: str = "") -> None:
    change.state, change.comment, change.closed_at = state, comment, clock.now()
    change.closed_by = by if isinstance(by, User) else None
    change.save(update_fields=["state", "comment", "closed_at", "closed_by"])
    _record(change, f"change.{state}", by, comment, {"requested_by": change.requested_by.username})


def _record(change: Change, action: str, by: audit.By, reason: str, details: dict[str, object]) -> None:
    audit.record(
        project=change.project,
        by=by,
        action=action,
        subject=change.subject,
        reason=reason,
        details={"change": change.pk, **details},
    )
    news.announce(change)


def _approval(change: Change | None) -> dict[str, object]:
    return {"change": change.pk, "approved_by": str(change.closed_by)} if change else {}


def _changed(project: Project) -> None:
    skills.mark_changed(project)
    for change in project.changes.filter(state=Change.State.PENDING):
        if change.base != bases.of(change):
            close(change, Change.State.VOID, by=audit.SERVER)
