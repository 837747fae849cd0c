"""Shared lists of end users. Adding to one adds exposure to every rollout that names it."""

from collections.abc import Collection

from django.db import transaction
from django.utils.translation import gettext as _

from skillops.accounts import projects
from skillops.accounts.models import Project
from skillops.accounts.roles import Actor, Right
from skillops.core.errors import Conflict, NotFound
from skillops.registry import names, risk
from skillops.rollouts import amending, bases, exposure, ledger, wording
from skillops.rollouts.gate import Result
from skillops.rollouts.models import Action, Change, Group
from skillops.rollouts.release import INTERNAL_GROUP


def named(project: Project, name: str) -> Group:
    if "\0" not in name and (group := project.user_groups.filter(name=name).first()):
        return group
    raise NotFound(_("There is no group named %s.") % name[:200])


def saved(project: Project, name: str) -> Group:
    """A group that does not exist yet is empty, at revision 0."""
    return project.user_groups.filter(name=name).first() or Group(project=project, name=name, revision=0)


@transaction.atomic
def set_members(
    *,
    actor: Actor,
    name: str,
    members: Collection[str],
    mode: str = "replace",
    revision: int | None = None,
    reason: str = "",
) -> Result:
    """Creates the group if need be. With a `revision`, only if the group is still as its sender saw it."""
    actor.require(Right.EDIT)
    project, name = projects.lock(actor.project), names.checked(name, "name")
    group = saved(project, name)
    if revision not in (None, group.revision):
        raise Conflict(_("Someone has changed %s since you read it. Look again, then retry.") % name)
    present = set(group.members)
    wanted = set(amending.amended(present, members, mode))
    guarded = bases.guarded_rollouts_naming(project, name)
    allowed = wanted & present if guarded else wanted
    applied = group.pk is None or allowed != present
    if applied:
        ledger.write_group(project, name, allowed, by=actor.user, reason=reason)
    if allowed == wanted:
        return Result(applied)
    change = Change(
        project=project,
        group=name,
        action=Action.SET_GROUP,
        risk=risk.highest(exposure.governing_risk(one.release, bases.risks(one)) for one in guarded),
        before=sorted(allowed),
        after=sorted(wanted),
        reason=reason,
        requested_by=actor.user,
    )
    return Result(applied, ledger.propose(change))


@transaction.atomic
def remove(*, actor: Actor, name: str, reason: str = "") -> None:
    actor.require(Right.EDIT)
    project = projects.lock(actor.project)
    group = named(project, name)
    users = [skill.name for skill in project.skills.all() if name in skill.release.named_groups]
    if users and name != INTERNAL_GROUP:
        raise Conflict(_("Take the group out of these skills' rollouts first: %s") % ", ".join(users))
    for change in bases.pending(project) if name != INTERNAL_GROUP else ():
        if change.group == name or (change.skill and name in change.releases[1].named_groups):
            raise Conflict(
                _("The group is needed by %s. Withdraw or reject it first.") % wording.mention(change)
            )
    ledger.remove_group(group, by=actor.user, reason=reason)
