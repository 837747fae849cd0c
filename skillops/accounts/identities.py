"""Links accounts to identities at the OpenID Connect provider, and suspends people removed there.

An identity is matched only by its issuer and subject, never by name or e-mail address.
"""

from datetime import timedelta

from django.conf import settings
from django.db import IntegrityError, transaction
from django.db.models import Q, QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from skillops.accounts import audit, oidc, projects, tokens, users
from skillops.accounts.models import AccountAudit, AuditEntry, Identity, Project, Role, User
from skillops.accounts.oidc import Claims
from skillops.core.errors import Conflict, Forbidden, NotFound, Unavailable

RECHECK_INTERVAL = timedelta(minutes=5)


def account_of(claims: Claims, *, invited_to: Project | None = None) -> User:
    """The account to sign in to. Someone who signs in for the first time gets a new account."""
    if (user := _linked_user(claims)) is None:
        try:
            user = _create_account(claims, invited_to)
        except (IntegrityError, Conflict):
            if (user := _linked_user(claims)) is None:  # another tab may have just created the account
                raise _name_taken_error(claims.name) from None
    _require_person(user)
    _save_sign_in(user, claims)
    return user


@transaction.atomic
def _create_account(claims: Claims, invited_to: Project | None) -> User:
    # Refuse a name in use: it is probably the same person, who could then approve their own changes.
    for name in {claims.name, claims.email} - {""}:
        if User.objects.filter(Q(username__iexact=name) | Q(email__iexact=name)).exists():
            raise _name_taken_error(name)
    user = User.objects.create_user(claims.name, claims.email)
    Identity.objects.create(user=user, issuer=claims.issuer, subject=claims.subject)
    if (project := _default_project()) and project != invited_to:
        # Never a higher role: with a second identity at the provider, anyone could approve their own change.
        users.set_role(user=user, project=project, role=Role.VIEWER, reason=settings.OIDC_LABEL)
    return user


def _name_taken_error(name: str) -> Conflict:
    message = _(
        "An account here already has the name or address of %(name)s. If it is yours, sign in with its "
        "password and connect %(provider)s from the menu. Otherwise ask the server's admin for a link."
    )
    return Conflict(message % {"name": name, "provider": settings.OIDC_LABEL})


def _default_project() -> Project | None:
    try:
        return projects.named(settings.OIDC_PROJECT) if settings.OIDC_PROJECT else None
    except NotFound:  # replace the message, which would reveal every project's name
        raise NotFound(_("SKILLOPS_OIDC_PROJECT names no project. Tell the server's admin.")) from None


@transaction.atomic
def link(user: User, claims: Claims) -> None:
    """Link an identity to an account whose owner has signed in. It replaces any earlier identity."""
    _require_person(user)
    if (linked_user := _linked_user(claims)) == user:
        _save_sign_in(user, claims)
        return
    if linked_user:
        _deactivate_duplicate(linked_user, by=user)
    Identity.objects.filter(user=user).delete()
    try:
        Identity.objects.create(user=user, issuer=claims.issuer, subject=claims.subject)
    except IntegrityError:
        raise Conflict(_("Another sign-in got in the way. Start again.")) from None
    _save_sign_in(user, claims)
    # Approvals identify an author by e-mail address, so the provider never overwrites an address.
    if not user.email:
        user.email = claims.email
        user.save(update_fields=["email"])
    users.record_in_projects(user, user, AccountAudit.MEMBER_LINKED, issuer=claims.issuer)


def _deactivate_duplicate(duplicate: User, *, by: User) -> None:
    """Deactivate the unused account that someone got by signing in with the provider before linking it."""
    is_used = AuditEntry.objects.filter(user=duplicate).exists() or duplicate.has_usable_password()
    has_rights = duplicate.is_superuser or duplicate.memberships.exclude(role=Role.VIEWER)
    if is_used or has_rights or not duplicate.is_active:
        message = _("That %(provider)s account is connected to %(name)s already.")
        raise Conflict(message % {"provider": settings.OIDC_LABEL, "name": duplicate})
    for project in Project.objects.filter(memberships__user=duplicate):
        users.remove(user=duplicate, project=project, by=by)
    Identity.objects.filter(user=duplicate).delete()
    duplicate.is_active = False
    duplicate.save(update_fields=["is_active"])


@transaction.atomic
def unlink(user: User, *, by: audit.By) -> None:
    if user.is_suspended:  # unlinking must not restore the access that the provider took away
        tokens.revoke_all(user.tokens.all(), by=by)
        user.set_unusable_password()  # which also ends their sessions
        user.save(update_fields=["password"])
    if not Identity.objects.filter(user=user).delete()[0]:
        raise NotFound(f"{user} is not connected to a sign-in provider")
    users.record_in_projects(user, by, AccountAudit.MEMBER_UNLINKED)


@transaction.atomic
def _save_sign_in(user: User, claims: Claims) -> None:
    identity_row, now = Identity.objects.filter(user=user), timezone.now()
    if identity_row.filter(refused=True).update(refused=False):  # the person was suspended
        users.record_in_projects(user, audit.SERVER, AccountAudit.MEMBER_RESUMED)
    # Some providers give a refresh token only the first time.
    token_field = {"refresh_token": claims.refresh_token} if claims.refresh_token else {}
    identity_row.update(confirmed_at=now, asked_at=now, **token_field)


@transaction.atomic
def _suspend(identity: Identity, error: str) -> None:
    """API tokens are not revoked, since a provider also refuses after a mere change of password."""
    if _row_if_same_token(identity).update(refused=True, refresh_token=""):
        users.record_in_projects(identity.user, audit.SERVER, AccountAudit.MEMBER_SUSPENDED, error=error)


def _row_if_same_token(identity: Identity) -> QuerySet[Identity]:
    """The identity's row, unless a new sign-in has replaced its refresh token since it was read."""
    return Identity.objects.filter(pk=identity.pk, refresh_token=identity.refresh_token)


def _linked_user(claims: Claims) -> User | None:
    return User.objects.filter(identity__issuer=claims.issuer, identity__subject=claims.subject).first()


def _require_person(user: User) -> None:
    if user.is_machine or not user.is_active:
        raise Forbidden(_("The account %s cannot sign in. Ask an admin.") % user)


def recheck_due() -> None:
    """Renew the refresh tokens that are due, and suspend each person whose token the provider refuses.

    A provider refuses the token of someone whom it has removed or disabled. If it gives no usable answer,
    this raises Unavailable, and people keep their access for OIDC_GRACE_DAYS: see `User.is_suspended`.
    """
    if not settings.OIDC_ISSUER:
        return
    is_due = Q(asked_at=None) | Q(asked_at__lte=timezone.now() - RECHECK_INTERVAL)  # the last renewal attempt
    # A refresh token is sent only to the provider that issued it.
    issuer = settings.OIDC_ISSUER.rstrip("/")
    from_provider = Identity.objects.filter(issuer__in=[issuer, f"{issuer}/"])
    if not (due := list(from_provider.filter(is_due).exclude(refresh_token="").order_by("asked_at"))):
        return
    renew, outage = oidc.token_renewer(), None
    for identity in due:
        Identity.objects.filter(pk=identity.pk).update(asked_at=timezone.now())
        try:
            # An empty token means that the stored one could not be decrypted, so it confirms nothing.
            token = renew(identity.refresh_token)
            confirmation = {"confirmed_at": timezone.now()} if token else {}
            _row_if_same_token(identity).update(refresh_token=token, **confirmation)
        except oidc.RefreshTokenRefused as refusal:
            _suspend(identity, str(refusal))
        except Unavailable as error:  # go on with the others: the error may concern this person alone
            outage = error
    if outage:
        raise outage
