"""Member management for a project's admins, with permission checks. Commands call `users` directly."""

from django.db import transaction
from django.utils.translation import gettext as _

from skillops.accounts import projects, tokens, users
from skillops.accounts.models import Role, Token, User
from skillops.accounts.roles import Actor, Right, role_of
from skillops.core.errors import Conflict, Forbidden, NotFound


@transaction.atomic
def change_role(*, actor: Actor, user_id: int, role: str, reason: str = "") -> User:
    user = _lock_member(actor, user_id)
    users.refuse_machine(user)
    users.require_role_for_people(role)
    if role != Role.ADMIN:
        _require_another_admin(actor, user)
    users.set_role(user=user, project=actor.project, role=role, by=actor.user, reason=reason)
    return user


@transaction.atomic
def remove(*, actor: Actor, user_id: int, reason: str = "") -> None:
    user = _lock_member(actor, user_id)
    _require_another_admin(actor, user)
    users.remove(user=user, project=actor.project, by=actor.user, reason=reason)


@transaction.atomic
def issue_machine_token(
    *, actor: Actor, name: str, role: str = Role.RUNTIME, label: str = "", environment: str = ""
) -> tuple[Token, str]:
    """A token for a machine account, which is created and added to the project if necessary."""
    actor.require(Right.ADMINISTER)
    if role != Role.RUNTIME:
        raise Forbidden(_("A machine account's token can only have the runtime role."), field="role")
    machine = users.get_or_create(name, machine=True)
    # Compare without case, so that a machine "Ann" cannot pass for the person "ann".
    if User.objects.filter(username__iexact=machine.username, is_machine=False).exists():
        message = _("%s is a person's name, and people make their own tokens. Choose another.") % machine
        raise Forbidden(message, field="machine")
    users.grant_at_least(user=machine, project=actor.project, role=role, by=actor.user)
    return tokens.issue_as(actor, user=machine, role=role, label=label, environment=environment)


def _lock_member(actor: Actor, user_id: int) -> User:
    actor.require(Right.ADMINISTER)
    projects.lock(actor.project)  # otherwise two admins could demote each other at once
    for user, _role in users.members(actor.project):
        if user.id == user_id:
            users.refuse_superuser(user)
            return user
    raise NotFound(_("This project has no such member."))


def _require_another_admin(actor: Actor, member: User) -> None:
    if role_of(member, actor.project) != Role.ADMIN:
        return
    for user, role in users.members(actor.project):
        cannot_sign_in = (user.is_superuser and not user.has_credentials) or user.is_suspended
        if role == Role.ADMIN and user != member and user.is_active and not cannot_sign_in:
            return
    raise Conflict(_("%s is the last admin. Make someone else an admin first.") % member)
