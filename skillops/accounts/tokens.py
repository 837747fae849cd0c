import hashlib
import secrets
from contextlib import suppress
from datetime import timedelta

from django.db import OperationalError
from django.utils import timezone
from django.utils.translation import gettext as _

from skillops.accounts.models import Project, Token, User
from skillops.accounts.roles import RIGHTS, Actor, lower, role_of
from skillops.errors import Missing

PREFIX_LENGTH = 12
USE_RESOLUTION = timedelta(minutes=1)


def digest(secret: str) -> str:
    # Secrets are 192 random bits, so a slow password hash would add nothing.
    return hashlib.sha256(secret.encode()).hexdigest()


def issue(*, project: Project, user: User, role: str, label: str = "") -> tuple[Token, str]:
    """The new token and its secret, which cannot be read again."""
    secret = f"sko_{secrets.token_hex(24)}"
    token = Token.objects.create(
        project=project,
        user=user,
        role=role,
        label=label,
        prefix=secret[:PREFIX_LENGTH],
        digest=digest(secret),
    )
    return token, secret


def revoke(*, project: Project, prefix: str) -> None:
    live = project.tokens.filter(prefix=prefix[:PREFIX_LENGTH], revoked_at=None)
    if not live.update(revoked_at=timezone.now()):
        raise Missing(_("This project has no live token that starts with %s.") % prefix[:PREFIX_LENGTH])


def authenticate(secret: str) -> Actor | None:
    """A token never outranks its user's present role, and dies with their membership."""
    token = (
        Token.objects.select_related("project", "user").filter(digest=digest(secret), revoked_at=None).first()
    )
    if token is None or (held := role_of(token.user, token.project)) is None:
        return None
    role = lower(token.role, held)
    if not RIGHTS[role] <= RIGHTS[token.role]:
        return None  # a viewer's token must not start sending because its user became a runtime
    now = timezone.now()
    if token.last_used_at is None or now - token.last_used_at > USE_RESOLUTION:
        with suppress(OperationalError):  # a full disk must not stop reading
            Token.objects.filter(pk=token.pk).update(last_used_at=now)
    return Actor(token.user, token.project, role)
