"""User accounts, their roles in projects, and their password links. Callers check permissions."""

from typing import Any

from django.contrib.auth.tokens import default_token_generator
from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils import timezone
from django.utils.http import urlsafe_base64_encode
from django.utils.translation import gettext as _

from skillops.accounts import addresses, audit, projects, tokens
from skillops.accounts.models import AccountAudit, Invitation, Membership, Project, Role, User
from skillops.accounts.roles import lower_role
from skillops.core.errors import InvalidRequest, NotFound

FIRST_ADMIN_NAME = "admin"


@transaction.atomic
def get_or_create(name: str, *, machine: bool = False) -> User:
    """`machine` applies only to a new account."""
    name = User.normalize_username(name.strip())
    if existing_user := User.objects.filter(username=name).first():
        return existing_user
    user = User(username=name, is_machine=machine)
    user.set_unusable_password()
    try:
        user.full_clean()
    except ValidationError as error:
        raise InvalidRequest(f"{name!r}: {' '.join(error.messages)}", field="user") from error
    user.save()
    return user


def named(name: str) -> User:
    if user := User.objects.filter(username=User.normalize_username(name.strip())).first():
        return user
    raise NotFound(f"there is no user named {name!r}; `user link NAME --role ROLE` creates one")


@transaction.atomic
def grant_at_least(user: User, project: Project, role: str, by: audit.By = audit.SERVER) -> None:
    old_role = _current_role(user, project)
    if old_role is None or lower_role(old_role, role) != role:
        _assign_role(user, project, role, by)


@transaction.atomic
def set_role(user: User, project: Project, role: str, by: audit.By = audit.SERVER, reason: str = "") -> None:
    refuse_superuser(user)
    _assign_role(user, project, role, by, reason)


@transaction.atomic
def remove(user: User, project: Project, by: audit.By = audit.SERVER, reason: str = "") -> None:
    refuse_superuser(user)
    if (old_role := _current_role(user, project)) is None:
        raise NotFound(_("%s is not a member of this project.") % user)
    project.memberships.filter(user=user).delete()
    audit.record(project, by, AccountAudit.MEMBER_REMOVED, user.subject, {"role": old_role}, reason)
    # Otherwise the tokens would work again if the user rejoined.
    tokens.revoke_all(project.tokens.filter(user=user), by=by)
    _revoke_invitations(user, project, by)


def _current_role(user: User, project: Project) -> str | None:
    return project.memberships.filter(user=user).values_list("role", flat=True).first()


def _assign_role(user: User, project: Project, role: str, by: audit.By, reason: str = "") -> None:
    if (old_role := _current_role(user, project)) == role:
        return
    if user.is_machine and role != Role.RUNTIME:
        _make_person(user, by)
    Membership.objects.update_or_create(user=user, project=project, defaults={"role": role})
    action = AccountAudit.MEMBER_ROLE_CHANGED if old_role else AccountAudit.MEMBER_ADDED
    details = {"role": audit.change(old_role, role) if old_role else role}
    audit.record(project, by, action, user.subject, details, reason)
    if old_role == Role.ADMIN:
        _revoke_invitations(user, project, by)


def _make_person(user: User, by: audit.By) -> None:
    if by != audit.COMMAND_LINE:  # only a command may turn a machine account into a person's
        refuse_machine(user)
    user.is_machine = False
    user.save(update_fields=["is_machine"])
    for project in Project.objects.filter(memberships__user=user):
        audit.record(project, by, AccountAudit.MEMBER_MADE_PERSON, user.subject)
    # Admins have seen the tokens that they issued to the account, and must not act in a person's name.
    tokens.revoke_all(user.tokens.filter(issued_by__isnull=False), by=by)


def _revoke_invitations(user: User, project: Project, by: audit.By) -> None:
    """A former admin must not be able to rejoin through an invitation that they created."""
    invitations = Invitation.pending().filter(project=project, invited_by=user)
    for invitation in invitations:
        details = {"role": invitation.role, "note": invitation.note, "invited_by": user.username}
        audit.record(project, by, AccountAudit.INVITATION_REVOKED, invitation.subject, details)
    invitations.update(closed_at=timezone.now())


def require_role_for_people(role: str) -> None:
    if role == Role.RUNTIME:
        raise InvalidRequest(_("The runtime role is for machine accounts, not people."), field="role")


def refuse_machine(user: User) -> None:
    if user.is_machine:
        message = _("%s is a machine account, which only ever has the runtime role.") % user
        raise InvalidRequest(message, field="role")


def refuse_superuser(user: User) -> None:
    if user.is_superuser:
        raise InvalidRequest(_("%s is an admin of every project.") % user, field="user")


def members(project: Project) -> list[tuple[User, str]]:
    """Everyone with a role in the project, sorted by name."""
    roles = {member.user: member.role for member in project.memberships.select_related("user__identity")}
    roles |= dict.fromkeys(User.objects.filter(is_superuser=True), Role.ADMIN.value)
    return sorted(roles.items(), key=lambda entry: entry[0].username)


@transaction.atomic
def unclaimed_admin() -> User | None:
    """The first superuser, created if necessary, while no superuser can sign in yet. Otherwise None."""
    superusers = list(User.objects.filter(is_superuser=True))
    if any(user.has_credentials for user in superusers):
        return None
    if superusers:
        return superusers[0]
    # An existing account is never promoted: whoever holds it would gain every project.
    name, suffix = FIRST_ADMIN_NAME, 1
    while User.objects.filter(username=name).exists():
        suffix += 1
        name = f"{FIRST_ADMIN_NAME}{suffix}"
    return User.objects.create_superuser(name, password=None)


@transaction.atomic
def audited_password_link(user: User, *, by: audit.By) -> str:
    """`password_link`, recorded in each of the user's projects because it gives control of the account."""
    if user.is_machine:
        advice = "`--role ROLE` makes it a person's"
        raise InvalidRequest(f"{user} is a machine account, which has no password; {advice}")
    record_in_projects(user, by, AccountAudit.MEMBER_PASSWORD_LINK)
    return password_link(user)


def password_link(user: User) -> str:
    """A link to choose a password and sign in. It works once, within three days."""
    uid, token = urlsafe_base64_encode(str(user.pk).encode()), default_token_generator.make_token(user)
    return addresses.base_url() + addresses.route_path("welcome", uid, token)


def record_in_projects(user: User, by: audit.By, action: str, **details: Any) -> None:
    """Write an entry about the user to the audit log of every project that they can see."""
    for project in projects.visible_to(user):
        audit.record(project, by, action, user.subject, details)
