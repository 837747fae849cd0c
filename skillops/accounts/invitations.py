"""One-time links to join a project. A link grants a role, and never gives access to an existing account."""

import secrets
from datetime import timedelta

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from skillops.accounts import audit, projects, tokens, users
from skillops.accounts.models import AccountAudit, Invitation, Project, Role, User
from skillops.accounts.roles import Actor, Right, role_of
from skillops.core.errors import Conflict, NotFound

DEFAULT_DAYS = 7
MAX_DAYS = 30


@transaction.atomic
def create(*, actor: Actor, role: str, note: str = "", days: int = DEFAULT_DAYS) -> tuple[Invitation, str]:
    """Return the invitation and its key. Only a digest of the key is stored."""
    actor.require(Right.ADMINISTER)
    users.require_role_for_people(role)
    key = secrets.token_hex(24)
    invitation = Invitation.objects.create(
        project=actor.project,
        role=role,
        note=note,
        digest=tokens.digest(key),
        invited_by=actor.user,
        expires_at=timezone.now() + timedelta(days=days),
    )
    _record(invitation, actor.user, AccountAudit.INVITATION_CREATED, days=days)
    return invitation, key


def pending(project: Project) -> QuerySet[Invitation]:
    return Invitation.pending().filter(project=project)


@transaction.atomic
def revoke(*, actor: Actor, invitation_id: int) -> None:
    actor.require(Right.ADMINISTER)
    projects.lock(actor.project)
    if not (invitation := pending(actor.project).filter(id=invitation_id).first()):
        raise NotFound(_("This project has no such open invitation."))
    _close(invitation, actor.user, AccountAudit.INVITATION_REVOKED)


def find(key: str) -> Invitation:
    invitation = Invitation.pending().filter(digest=tokens.digest(key)).first()
    if invitation is None or role_of(invitation.invited_by, invitation.project) != Role.ADMIN:
        message = _("This invitation has been used, revoked or has expired. Ask an admin for a new one.")
        raise NotFound(message)
    return invitation


@transaction.atomic
def accept(*, key: str, user: User) -> Project:
    """Add `user` to the project. A new, unsaved user is saved only if the invitation is still valid."""
    projects.lock(find(key).project)
    invitation = find(key)  # read again: someone else may have accepted it before the lock was free
    project = invitation.project
    if user.pk is None:
        if User.objects.filter(username__iexact=user.username).exists():
            raise Conflict(_("The name %s is taken.") % user, field="username")
        user.save()
    elif user.is_machine or projects.visible_to(user).contains(project):
        raise Conflict(_("%s is a member already. The link still works for someone else.") % user)
    _close(invitation, user, AccountAudit.INVITATION_ACCEPTED, invited_by=invitation.invited_by.username)
    users.set_role(user=user, project=project, role=invitation.role, by=user)
    return project


def _close(invitation: Invitation, by: User, action: str, **details: object) -> None:
    invitation.closed_at = timezone.now()
    invitation.save(update_fields=["closed_at"])
    _record(invitation, by, action, **details)


def _record(invitation: Invitation, by: User, action: str, **details: object) -> None:
    audit.record(
        invitation.project,
        by,
        action,
        invitation.subject,
        {"role": invitation.role, "note": invitation.note, **details},
    )
