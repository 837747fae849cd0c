"""API tokens: issuing, limiting, revoking and authenticating them.

Functions that take an `actor` check its rights. The others are for commands and for the server itself.
"""

import hashlib
import secrets
from contextlib import suppress
from datetime import timedelta

from django.conf import settings
from django.db import OperationalError, transaction
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _
from rest_framework.exceptions import AuthenticationFailed

from skillops.accounts import audit, rate_limits
from skillops.accounts.models import AccountAudit, Project, Role, Token, User
from skillops.accounts.roles import RIGHTS, Actor, Right, lower_role, role_name, role_of
from skillops.core import environment_names
from skillops.core.errors import Forbidden, InvalidRequest, NotFound

PREFIX_LENGTH = 12  # how much of a secret's start is stored and shown, to recognise the token by
LAST_USED_RESOLUTION = timedelta(minutes=1)  # `last_used_at` is written at most this often


def digest(secret: str) -> str:
    # Secrets are 192 random bits, so a slow password hash would add nothing.
    return hashlib.sha256(secret.encode()).hexdigest()


@transaction.atomic
def issue(
    *,
    project: Project,
    user: User,
    role: str,
    label: str = "",
    environment: str = "",
    by: audit.By = audit.SERVER,
) -> tuple[Token, str]:
    """Return a new token and its secret. Only a digest of the secret is stored."""
    secret = f"sko_{secrets.token_hex(24)}"
    token = Token.objects.create(
        project=project,
        user=user,
        role=role,
        label=label,
        environment=environment_names.validate(environment) if environment else "",
        prefix=secret[:PREFIX_LENGTH],
        digest=digest(secret),
        issued_by=by if isinstance(by, User) else None,
    )
    _record(token, by, AccountAudit.TOKEN_CREATED)
    return token, secret


def grantable_roles(actor: Actor) -> list[str]:
    """The roles with no right that the actor lacks. A viewer outranks a runtime, but may not send."""
    return [role for role in Role.values if RIGHTS[role] <= RIGHTS[actor.role]]


def issue_own(*, actor: Actor, role: str, label: str = "", environment: str = "") -> tuple[Token, str]:
    """Issue a token to the actor. Pages and the API never issue one in another person's name."""
    actor.require(Right.READ)
    if role not in grantable_roles(actor):
        message = _("The %(held)s role may not make a token with the %(role)s role.")
        raise Forbidden(message % {"held": role_name(actor.role), "role": role_name(role)}, field="role")
    return issue_as(actor, user=actor.user, role=role, label=label, environment=environment)


def issue_as(actor: Actor, *, user: User, role: str, label: str, environment: str) -> tuple[Token, str]:
    """Like `issue`. A token that has an environment can only issue others for that environment."""
    environment = actor.environment_for(environment) if actor.environment else environment
    return issue(
        project=actor.project, user=user, role=role, label=label, environment=environment, by=actor.user
    )


def visible_to(actor: Actor) -> QuerySet[Token]:
    """The unrevoked tokens that the actor may see and revoke: their own, or everyone's for an admin."""
    unrevoked = actor.project.tokens.filter(revoked_at=None).select_related("user")
    return unrevoked if actor.may(Right.ADMINISTER) else unrevoked.filter(user=actor.user)


def revoke_as(*, actor: Actor, token_id: int) -> None:
    if not revoke_all(visible_to(actor).filter(id=token_id), by=actor.user):
        raise NotFound(_("There is no such live token, or it is not yours."))


def revoke(project: Project, prefix: str, by: audit.By = audit.SERVER) -> None:
    if not revoke_all(project.tokens.filter(prefix=prefix[:PREFIX_LENGTH]), by=by):
        raise NotFound(_("This project has no live token that starts with %s.") % prefix[:PREFIX_LENGTH])


def set_rate_limit_as(*, actor: Actor, token_id: int, rate_limit: int | None) -> Token:
    actor.require(Right.ADMINISTER)
    if token := _save_rate_limit(visible_to(actor).filter(id=token_id), rate_limit, actor.user):
        return token
    raise NotFound(_("There is no such live token, or it is not yours."))


def set_rate_limit(project: Project, prefix: str, rate_limit: int | None, by: audit.By) -> None:
    matching_tokens = project.tokens.filter(prefix=prefix[:PREFIX_LENGTH], revoked_at=None)
    if not _save_rate_limit(matching_tokens, rate_limit, by):
        raise NotFound(_("This project has no live token that starts with %s.") % prefix[:PREFIX_LENGTH])


@transaction.atomic
def _save_rate_limit(tokens: QuerySet[Token], rate_limit: int | None, by: audit.By) -> Token | None:
    if rate_limit is not None and not 0 < rate_limit <= rate_limits.MAX_LIMIT:
        message = _("A limit is 1 to %s requests a minute.") % rate_limits.MAX_LIMIT
        raise InvalidRequest(message, field="rate_limit")
    token = tokens.select_for_update(of=["self"]).first()
    if token and token.rate_limit != rate_limit:
        _record(token, by, AccountAudit.TOKEN_LIMITED, rate_limit=audit.change(token.rate_limit, rate_limit))
        token.rate_limit = rate_limit
        token.save(update_fields=["rate_limit"])
    return token


@transaction.atomic
def revoke_all(tokens: QuerySet[Token], *, by: audit.By) -> int:
    unrevoked = list(tokens.filter(revoked_at=None).select_for_update(of=["self"]))
    for token in unrevoked:
        token.revoked_at = timezone.now()
        token.save(update_fields=["revoked_at"])
        _record(token, by, AccountAudit.TOKEN_REVOKED)
    return len(unrevoked)


def _record(token: Token, by: audit.By, action: str, **more_details: object) -> None:
    details = {"user": token.user.username, "role": token.role, "label": token.label, **more_details}
    details |= {"environment": token.environment} if token.environment else {}
    audit.record(token.project, by, action, token.subject, details)


def authenticate(secret: str) -> Actor | None:
    """The actor for a secret, or None. A token never outranks its user, and ends with their membership."""
    unrevoked = Token.objects.select_related("project", "user__identity").filter(revoked_at=None)
    token = unrevoked.filter(digest=digest(secret)).first()
    if token and token.user.is_suspended:
        raise AuthenticationFailed(
            f"The token is suspended until its owner signs in with {settings.OIDC_LABEL} again."
        )
    if token is None or (user_role := role_of(token.user, token.project)) is None:
        return None
    role = lower_role(token.role, user_role)
    if not RIGHTS[role] <= RIGHTS[token.role]:
        return None  # a viewer's token must not start sending because its user became a runtime
    now = timezone.now()
    if token.last_used_at is None or now - token.last_used_at > LAST_USED_RESOLUTION:
        with suppress(OperationalError):  # a full disk must not fail a request that only reads
            Token.objects.filter(pk=token.pk).update(last_used_at=now)
    return Actor(token.user, token.project, role, token)
