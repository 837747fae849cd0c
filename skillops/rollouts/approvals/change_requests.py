"""Approves, rejects and withdraws change requests. An *update* is a later change that widened a request."""

from collections.abc import Iterable

from django.db import transaction
from django.db.models import QuerySet
from django.utils.translation import gettext as _

from skillops import clock
from skillops.accounts import projects
from skillops.accounts.models import Project, User
from skillops.accounts.roles import RIGHTS, Actor, Right, role_of
from skillops.core.errors import Conflict, Forbidden, NotFound
from skillops.quality.evals import release_checks
from skillops.registry import skills, transitions
from skillops.registry.models import Version
from skillops.registry.release import Action
from skillops.rollouts import holds, lookups, rebasing, store, summaries
from skillops.rollouts.models import Change

State = Change.State
MAX_UPDATES_SHOWN = 5


def in_project(project: Project) -> QuerySet[Change]:
    return project.changes.select_related("skill", "requested_by", "closed_by")


def pending(project: Project) -> QuerySet[Change]:
    return in_project(project).filter(state=Change.State.PENDING)


def visible_to(actor: Actor) -> QuerySet[Change]:
    """The project's requests, or those of a token's environment. A group's request is production's."""
    changes = in_project(actor.project)
    return changes.filter(environment=actor.environment) if actor.environment else changes


def find(actor: Actor, change_id: int) -> Change:
    if change := in_project(actor.project).filter(pk=change_id).first():
        actor.environment_for(change.environment)
        return change
    raise NotFound(_("This project has no such change."))


def record_read(actor: Actor, requests: Iterable[Change]) -> None:
    """Record which updates an approver has seen, so that they cannot approve a request that grew since."""
    reader_id = str(actor.user.pk)
    counts = {
        change.pk: len(change.stored_updates)
        for change in requests
        if change.state == State.PENDING and change.read_by.get(reader_id) != len(change.stored_updates)
    }
    if counts and actor.may(Right.APPROVE):
        with transaction.atomic():
            projects.lock(actor.project)
            for change in actor.project.changes.filter(pk__in=counts).only("read_by"):
                change.read_by[reader_id] = counts[change.pk]
                change.save(update_fields=["read_by"])


def notices(change: Change) -> list[str]:
    """What has happened to a request since it was made, and which requests its approval would void."""
    sentences = [summaries.update(update) for update in change.updates[-MAX_UPDATES_SHOWN:]]
    if change.target:
        rivals = [rival for rival in lookups.pending_for_skill(change.target) if rival != change]
        for rival in rebasing.voided_by(change.releases[1], rivals, skills.declared_risks(change.target)):
            sentences.append(_("Approving this voids %s.") % summaries.mention(rival))
    return sentences


def why_cannot_approve(change: Change, actor: Actor) -> str:
    """The reason that this member may not approve the request. Empty if they may."""
    user = actor.user
    if user.is_machine or not actor.may(Right.APPROVE):
        return _("Only an approver or an admin may approve a change.")
    if user.pk == change.requested_by_id:
        return _("You requested this change, so someone else must approve it.")
    if user.pk in change.contributor_ids:
        text = _("You added users to this request, so someone else must approve it, or %s must ask again.")
        return text % change.requested_by
    for version in _versions_exposed(change):
        # Whoever registered the baseline must still be able to approve bringing a skill back online.
        is_new = version.label != version.skill.release.stable
        if is_named(user, version.author) or (is_new and version.registered_by_id == user.pk):
            text = _("You are the author of %(skill)s %(version)s, so someone else must approve it.")
            return text % {"skill": version.skill, "version": version}
    return ""


def is_named(user: User, name: str) -> bool:
    """Whether `name` is the user's username or e-mail address."""
    return bool(name) and name.casefold() in (user.username.casefold(), user.email.casefold())


def _versions_exposed(change: Change) -> list[Version]:
    """The versions that approval would expose, or that a lower rating would let anyone release."""
    if change.target is None:
        risky_skills = lookups.high_risk_rollouts_using(change.project, change.group)
        return [skills.version(skill, skill.release.candidate) for skill in risky_skills]
    _before, after = change.releases
    rated_labels = after.rated - set(after.earlier) if change.action == Action.RATE else frozenset()
    return list(change.target.versions.filter(label__in=rated_labels | {after.newest}))


def approve(*, actor: Actor, change_id: int, comment: str = "", updates_read: int | None = None) -> Change:
    """Approve a request and apply it.

    `updates_read` is how many updates the approver's copy of the request had. It defaults to the count at
    their last recorded read, which may have been in another tab or a script.
    """
    actor.require(Right.APPROVE)
    with release_checks.queue_missing_eval(actor.user), transaction.atomic():
        return _approve(actor, _lock_pending(actor, change_id), comment, updates_read)


def _approve(actor: Actor, change: Change, comment: str, updates_read: int | None) -> Change:
    if refusal := why_cannot_approve(change, actor):
        raise Forbidden(refusal)
    if change.base != lookups.precondition_digest(change):  # `base` is the digest as of the last rebase
        raise Conflict(_("It was edited, or what it was based on has changed."))
    if updates_read is None:
        updates_read = change.read_by.get(str(actor.user.pk), len(change.updates))
    if unread_updates := change.updates[updates_read:]:
        text = _("This request covers more than when you read it. Read it again before you approve it.")
        raise Conflict(f"{text} {summaries.update(unread_updates[-1])}")
    role = role_of(change.requested_by, change.project)
    if role is None or Right.EDIT not in RIGHTS[role]:
        text = _("%s may no longer make changes. Reject this, or ask for it anew.")
        raise Conflict(text % change.requested_by)
    if change.target:
        holds.check(change.target, change.releases[1])
    else:
        holds.check_group(change.project, change.group)
    eval_details = {}
    if change.skill and change.action == Action.ROLL_OUT:
        eval_details = release_checks.check(change.skill, *change.releases, actor.user)
    store.close_request(change, State.APPROVED, by=actor.user, comment=comment)
    by, reason = change.requested_by, change.reason
    if change.target:
        action, after = Action(change.action), change.releases[1]
        if action == Action.ROLL_OUT:
            after = transitions.approve_plan(after, clock.now())
        store.write_release(change.target, after, action, by, reason, change=change, details=eval_details)
    else:
        store.write_group(change.project, change.group, change.after, by, reason, change=change)
    return change


@transaction.atomic
def reject(*, actor: Actor, change_id: int, comment: str = "") -> Change:
    actor.require(Right.APPROVE)
    return store.close_request(_lock_pending(actor, change_id), State.REJECTED, actor.user, comment)


@transaction.atomic
def withdraw(*, actor: Actor, change_id: int, comment: str = "") -> Change:
    actor.require(Right.EDIT)
    change = _lock_pending(actor, change_id)
    if change.requested_by_id != actor.user.pk:
        raise Forbidden(_("Only the person who requested a change may withdraw it."))
    return store.close_request(change, State.WITHDRAWN, actor.user, comment)


def _lock_pending(actor: Actor, change_id: int) -> Change:
    """Lock the project and return the request, which must still be pending."""
    projects.lock(actor.project)  # of two people who decide at once, the second sees the first's decision
    change = find(actor, change_id)
    if change.state == State.VOID:
        text = _("This change is void: it was edited, or what it was based on has changed.")
        raise Conflict(change.comment or text)
    if change.state != State.PENDING:
        text = _("This change was closed by %(user)s: %(state)s.")
        raise Conflict(text % {"user": change.closed_by, "state": State(change.state).label})
    return change
