"""Accounts, and the one-time links with which people choose their passwords."""

from django.contrib.auth.tokens import default_token_generator
from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils import timezone
from django.utils.http import urlsafe_base64_encode
from django.utils.translation import gettext as _

from skillops import addresses
from skillops.accounts.models import Membership, Project, Role, User
from skillops.accounts.roles import lower
from skillops.errors import Missing, Refused

FIRST_ADMIN = "admin"


@transaction.atomic
def get_or_create(name: str) -> User:
    name = User.normalize_username(name.strip())
    if existing := User.objects.filter(username=name).first():
        return existing
    user = User(username=name)
    user.set_unusable_password()
    try:
        user.full_clean()
    except ValidationError as error:
        raise Refused(f"{name!r}: {' '.join(error.messages)}", field="user") from error
    user.save()
    return user


def named(name: str) -> User:
    if user := User.objects.filter(username=User.normalize_username(name.strip())).first():
        return user
    raise Missing(f"there is no user named {name!r}; `user link NAME --role ROLE` creates one")


@transaction.atomic
def grant_at_least(*, user: User, project: Project, role: str) -> None:
    membership = Membership.objects.get_or_create(user=user, project=project, defaults={"role": role})[0]
    if lower(membership.role, role) != role:
        membership.role = role
        membership.save()


def set_role(*, user: User, project: Project, role: str) -> None:
    _refuse_superuser(user)
    Membership.objects.update_or_create(user=user, project=project, defaults={"role": role})


@transaction.atomic
def remove(*, user: User, project: Project) -> None:
    _refuse_superuser(user)
    if not project.memberships.filter(user=user).delete()[0]:
        raise Missing(_("%s is not a member of this project.") % user)
    # Otherwise they would work again if the user came back.
    project.tokens.filter(user=user, revoked_at=None).update(revoked_at=timezone.now())


def _refuse_superuser(user: User) -> None:
    if user.is_superuser:
        raise Refused(_("%s is an admin of every project.") % user, field="user")


def members(project: Project) -> list[tuple[User, str]]:
    """Everyone with a role in the project, by name."""
    roles = {member.user: member.role for member in project.memberships.select_related("user")}
    roles |= dict.fromkeys(User.objects.filter(is_superuser=True), Role.ADMIN.value)
    return sorted(roles.items(), key=lambda entry: entry[0].username)


@transaction.atomic
def unclaimed_admin() -> User | None:
    """The server's first admin, until someone has chosen a password for a superuser."""
    superusers = list(User.objects.filter(is_superuser=True))
    if any(user.has_usable_password() for user in superusers):
        return None
    if superusers:
        return superusers[0]
    # An existing account is never promoted: whoever holds it would gain every project.
    name, suffix = FIRST_ADMIN, 1
    while User.objects.filter(username=name).exists():
        suffix += 1
        name = f"{FIRST_ADMIN}{suffix}"
    return User.objects.create_superuser(name, password=None)


def password_link(user: User) -> str:
    """Works once, for three days."""
    uid = urlsafe_base64_encode(str(user.pk).encode())
    return f"{addresses.base_url()}/welcome/{uid}/{default_token_generator.make_token(user)}"
