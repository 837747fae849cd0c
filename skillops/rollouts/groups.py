"""Edits groups. Adding users to a group exposes them to every rollout that uses it, so may need approval."""

from collections.abc import Collection

from django.db import transaction
from django.utils.translation import gettext as _

from skillops.accounts import projects
from skillops.accounts.models import Project
from skillops.accounts.roles import Actor, Right
from skillops.core.errors import Conflict, NotFound
from skillops.definitions import names, risk
from skillops.registry import environments, exposure, skills
from skillops.registry.release import INTERNAL_GROUP, Action
from skillops.rollouts import holds, lookups, store, summaries
from skillops.rollouts.approval_gate import ActionResult
from skillops.rollouts.models import Change, Group
from skillops.rollouts.whitelists import id_lists


def named(project: Project, name: str) -> Group:
    if "\0" not in name and (group := project.user_groups.filter(name=name).first()):
        return group
    raise NotFound(_("There is no group named %s.") % name[:200])


def get_or_empty(project: Project, name: str) -> Group:
    """Return the group, or an unsaved empty one at revision 0."""
    return project.user_groups.filter(name=name).first() or Group(project=project, name=name, revision=0)


@transaction.atomic
def set_members(
    *,
    actor: Actor,
    name: str,
    members: Collection[str],
    mode: str = "replace",  # or "add" or "remove": what `members` does to the saved list
    revision: int | None = None,
    reason: str = "",
) -> ActionResult:
    """Edit or create a group. With a `revision`, it fails if the group has changed.

    While a high-risk rollout uses the group, removals apply at once and additions wait for approval.
    """
    actor.require(Right.EDIT)
    project, name = projects.lock(actor.project), names.validate(name, "name")
    group = get_or_empty(project, name)
    if revision not in (None, group.revision):
        raise Conflict(_("Someone has changed %s since you read it. Look again, then retry.") % name)
    old_ids = set(group.members)
    requested_ids = set(id_lists.apply_edit(old_ids, members, mode))
    if requested_ids - old_ids:
        holds.check_group(project, name)
    risky_skills = lookups.high_risk_rollouts_using(project, name)
    immediate_ids = requested_ids & old_ids if risky_skills else requested_ids
    applied = group.pk is None or immediate_ids != old_ids
    if applied:
        store.write_group(project, name, immediate_ids, actor.user, reason)
    if immediate_ids == requested_ids:
        return ActionResult(applied)
    levels = [exposure.governing_risk(skill.release, skills.declared_risks(skill)) for skill in risky_skills]
    change = Change(
        project=project,
        group=name,
        action=Action.SET_GROUP,
        risk=risk.highest(levels),
        before=sorted(immediate_ids),
        after=sorted(requested_ids),
        reason=reason,
        requested_by=actor.user,
    )
    return ActionResult(applied, store.open_request(change))


@transaction.atomic
def remove(*, actor: Actor, name: str, reason: str = "") -> None:
    actor.require(Right.EDIT)
    project = projects.lock(actor.project)
    group = named(project, name)
    releases = environments.every_release(project)
    skill_names = [skill.title for skill in releases if name in skill.release.named_groups]
    if skill_names and name != INTERNAL_GROUP:
        raise Conflict(_("Take the group out of these skills' rollouts first: %s") % ", ".join(skill_names))
    for change in lookups.pending_requests(project) if name != INTERNAL_GROUP else ():
        if change.group == name or (change.skill and name in change.releases[1].named_groups):  # [1]: after
            text = _("The group is needed by %s. Withdraw or reject it first.")
            raise Conflict(text % summaries.mention(change))
    store.remove_group(group, by=actor.user, reason=reason)
