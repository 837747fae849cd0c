"""Which account belongs to whom at the OpenID Connect provider. Only issuer and subject decide that."""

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


def account_of(claims: Claims, *, invited_to: Project | None = None) -> User:
    """The account to sign in to, which a newcomer is given."""
    if (user := _holder(claims)) is None:
        try:
            user = _create(claims, invited_to)
        except (IntegrityError, Conflict):
            if (user := _holder(claims)) is None:  # unless another tab has just made it
                raise _taken(claims.name) from None
    _require_person(user)
    _note_sign_in(user, claims)
    return user


@transaction.atomic
def _create(claims: Claims, invited_to: Project | None) -> User:
    # A namesake is probably the same human, who with two accounts could approve their own changes.
    names = {claims.name, claims.email} - {""}
    for name in names:
        if User.objects.filter(Q(username__iexact=name) | Q(email__iexact=name)).exists():
            raise _taken(name)
    user = User.objects.create_user(claims.name, claims.email)
    Identity.objects.create(user=user, issuer=claims.issuer, subject=claims.subject)
    if (project := _default_project()) and project != invited_to:
        # Never more: anyone who could edit or approve unasked could be their own second person.
        users.set_role(user=user, project=project, role=Role.VIEWER, reason=settings.OIDC_LABEL)
    return user


def _taken(name: str) -> Conflict:
    return Conflict(
        _(
            "An account here already has the name or address of %(name)s. If it is yours, sign in with its "
            "password and connect %(provider)s from the menu. Otherwise ask the server's admin for a link."
        )
        % {"name": name, "provider": settings.OIDC_LABEL}
    )


def _default_project() -> Project | None:
    try:
        return projects.named(settings.OIDC_PROJECT) if settings.OIDC_PROJECT else None
    except NotFound:  # its message lists every project
        raise NotFound(_("SKILLOPS_OIDC_PROJECT names no project. Tell the server's admin.")) from None


@transaction.atomic
def link(user: User, claims: Claims) -> None:
    """For someone who has proved that the account is theirs. It replaces the identity that it had."""
    _require_person(user)
    if (holder := _holder(claims)) == user:
        _note_sign_in(user, claims)
        return
    if holder:
        _retire(holder, by=user)
    Identity.objects.filter(user=user).delete()
    try:
        Identity.objects.create(user=user, issuer=claims.issuer, subject=claims.subject)
    except IntegrityError:
        raise Conflict(_("Another sign-in got in the way. Start again.")) from None
    _note_sign_in(user, claims)
    # Approvals know an author by it, so a later address at the provider never replaces it.
    if not user.email:
        user.email = claims.email
        user.save(update_fields=["email"])
    _record(user, user, AccountAudit.MEMBER_LINKED, issuer=claims.issuer)


def _retire(holder: User, *, by: User) -> None:
    """Someone who tried the provider's button before connecting it has a spare account, never used."""
    used = AuditEntry.objects.filter(user=holder).exists() or holder.memberships.exclude(role=Role.VIEWER)
    if used or holder.has_usable_password() or holder.is_superuser or not holder.is_active:
        raise Conflict(
            _("That %(provider)s account is connected to %(name)s already.")
            % {"provider": settings.OIDC_LABEL, "name": holder}
        )
    for project in Project.objects.filter(memberships__user=holder):
        users.remove(user=holder, project=project, by=by)
    Identity.objects.filter(user=holder).delete()
    holder.is_active = False
    holder.save(update_fields=["is_active"])


@transaction.atomic
def unlink(user: User, *, by: audit.By) -> None:
    if user.is_suspended:  # disconnecting must not bring back what the provider has ended
        tokens.revoke_all(user.tokens.all(), by=by)
        user.set_unusable_password()  # which also ends their sessions
        user.save(update_fields=["password"])
    if not Identity.objects.filter(user=user).delete()[0]:
        raise NotFound(f"{user} is not connected to a sign-in provider")
    _record(user, by, AccountAudit.MEMBER_UNLINKED)


@transaction.atomic
def _note_sign_in(user: User, claims: Claims) -> None:
    identity, now = Identity.objects.filter(user=user), timezone.now()
    if identity.filter(refused=True).update(refused=False):
        _record(user, audit.SERVER, AccountAudit.MEMBER_RESUMED)
    # Some providers give a refresh token only the first time.
    token = {"refresh_token": claims.refresh_token} if claims.refresh_token else {}
    identity.update(confirmed_at=now, asked_at=now, **token)


def note_renewal(identity: Identity, refresh_token: str) -> None:
    """With an empty token, the stored one could not be read, and nothing is confirmed."""
    confirmed = {"confirmed_at": timezone.now()} if refresh_token else {}
    _unless_signed_in_since(identity).update(refresh_token=refresh_token, **confirmed)


@transaction.atomic
def note_refusal(identity: Identity, error: str) -> None:
    """Tokens are suspended and not revoked, since a changed password gets the same answer as a removal."""
    if _unless_signed_in_since(identity).update(refused=True, refresh_token=""):
        _record(identity.user, audit.SERVER, AccountAudit.MEMBER_SUSPENDED, error=error)


def _unless_signed_in_since(identity: Identity) -> QuerySet[Identity]:
    return Identity.objects.filter(pk=identity.pk, refresh_token=identity.refresh_token)


def _holder(claims: Claims) -> User | None:
    return User.objects.filter(identity__issuer=claims.issuer, identity__subject=claims.subject).first()


def _require_person(user: User) -> None:
    if user.is_machine or not user.is_active:
        raise Forbidden(_("The account %s cannot sign in. Ask an admin.") % user)


def _record(user: User, by: audit.By, action: str, **details: object) -> None:
    for project in projects.visible_to(user):
        audit.record(project=project, by=by, action=action, subject=user.subject, details=details)


RECHECK_INTERVAL = timedelta(minutes=5)


def recheck_due() -> None:
    """Raises Unavailable if the provider gave no usable answer, which suspends nobody."""
    if not settings.OIDC_ISSUER:
        return
    is_due = Q(asked_at=None) | Q(asked_at__lte=timezone.now() - RECHECK_INTERVAL)
    # A token is never sent to another provider than the one that issued it.
    issuer = settings.OIDC_ISSUER.rstrip("/")
    ours = Identity.objects.filter(issuer__in=[issuer, f"{issuer}/"])
    if not (due := list(ours.filter(is_due).exclude(refresh_token="").order_by("asked_at"))):
        return
    renew, problem = oidc.renewer(), None
    for identity in due:
        Identity.objects.filter(pk=identity.pk).update(asked_at=timezone.now())
        try:
            note_renewal(identity, renew(identity.refresh_token))
        except oidc.RefreshTokenRefused as refusal:
            note_refusal(identity, str(refusal))
        except Unavailable as error:  # which may concern this person alone
            problem = error
    if problem:
        raise problem
