"""Asking the OpenID Connect provider whether the people who signed in through it are still there.

A provider refuses the refresh token of someone whom it has removed or disabled, and they are then suspended.
So is anyone whom it has not confirmed for OIDC_GRACE_DAYS: see `User.is_suspended`.
"""

from datetime import timedelta

from django.conf import settings
from django.db.models import Q
from django.utils import timezone

from skillops.accounts import identities, oidc
from skillops.accounts.models import Identity
from skillops.core.errors import Unavailable

EVERY = timedelta(minutes=5)


def run() -> None:
    """Raises Unavailable if the provider gave no usable answer, which suspends nobody."""
    if not settings.OIDC_ISSUER:
        return
    is_due = Q(asked_at=None) | Q(asked_at__lte=timezone.now() - EVERY)
    # A token is never sent to another provider than the one that issued it.
    issuer = settings.OIDC_ISSUER.rstrip("/")
    ours = Identity.objects.filter(issuer__in=[issuer, f"{issuer}/"])
    if not (due := list(ours.filter(is_due).exclude(refresh_token="").order_by("asked_at"))):
        return
    renew, problem = oidc.renewer(), None
    for identity in due:
        Identity.objects.filter(pk=identity.pk).update(asked_at=timezone.now())
        try:
            identities.note_renewal(identity, renew(identity.refresh_token))
        except oidc.Withdrawn as refusal:
            identities.note_refusal(identity, str(refusal))
        except Unavailable as error:  # which may concern this person alone
            problem = error
    if problem:
        raise problem
