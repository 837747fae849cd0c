"""The OpenID Connect client: signing in, and renewing refresh tokens. Authlib is imported only on use."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self

from django.conf import settings
from django.http import HttpRequest
from django.urls import reverse
from django.utils.crypto import salted_hmac
from django.utils.translation import gettext as _

from skillops.accounts import addresses
from skillops.accounts.models import User
from skillops.core.errors import Forbidden, InvalidRequest, Unavailable

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Claims:
    """What the provider says about the person who signed in."""

    issuer: str  # the provider's URL
    subject: str  # the provider's permanent id for the person
    name: str  # made into a valid user name
    email: str
    refresh_token: str = field(default="", repr=False)  # encrypted

    @classmethod
    def read(cls, claims: Mapping[str, Any]) -> Self:
        def claim_text(claim: str, max_length: int = 255) -> str:
            value = claims.get(claim)
            is_usable = isinstance(value, str) and len(value) <= max_length and value.isprintable()
            return str(value) if is_usable else ""

        if not claim_text("iss") or not claim_text("sub"):
            raise ValueError("iss and sub must each be 1 to 255 printable characters")
        email = "" if claims.get("email_verified") in (False, "false") else claim_text("email", 254).strip()
        spellings = (claim_text("preferred_username"), email, claim_text("name"), claim_text("sub"), "user")
        names = (re.sub(r"[^\w.@+-]+", "-", User.normalize_username(name)).strip("-") for name in spellings)
        return cls(claim_text("iss"), claim_text("sub"), next(filter(None, names))[:150], email)


TIMEOUT_S = 5
SCOPES = "openid profile email"
# Asks for a refresh token that outlasts the person's session at the provider.
OFFLINE_SCOPE = "offline_access"
# The errors that refuse OFFLINE_SCOPE. Keycloak sends "not_allowed" to a person without the role for it.
OFFLINE_REFUSALS = ("invalid_scope", "not_allowed")
# The errors that mean the person has lost access. Others, such as `invalid_client`, are about the set-up.
REFRESH_REFUSALS = ("invalid_grant", "access_denied", "interaction_required", "login_required")
# Authlib does not validate the provider's responses, so a malformed one may raise any of these.
_MALFORMED_ERRORS = (OSError, ValueError, LookupError, TypeError, AttributeError, RuntimeError)


class ProviderFailed(InvalidRequest):
    status = 502


class OfflineRefused(Exception):
    """The sign-in must begin again, without asking for offline access."""

    def __init__(self, purpose: dict[str, Any]) -> None:
        self.purpose = purpose  # as given to `begin`


class RefreshTokenRefused(Exception):
    """The provider has stopped accepting a person's refresh token."""


def begin(request: HttpRequest, purpose: dict[str, Any], *, offline: bool = True) -> str:
    """Return the provider's sign-in URL. `purpose`, what to do after signing in, is kept in the session."""
    callback_url = addresses.base_url_for(request) + reverse("oidc-callback")
    with _as_provider_failed():
        client = _client()
        supported_scopes = client.server_metadata.get("scopes_supported") or [OFFLINE_SCOPE]
        offline = offline and OFFLINE_SCOPE in supported_scopes
        # Google takes `access_type` in place of the scope, and other providers ignore it.
        scope = f"{SCOPES} {OFFLINE_SCOPE}" if offline else SCOPES
        flow = client.create_authorization_url(callback_url, scope=scope, access_type="offline")
        if not flow["url"].startswith(("https://", "http://")):
            raise ValueError("its authorization_endpoint is not a web address")
    client.save_authorize_data(request, redirect_uri=callback_url, purpose=purpose, offline=offline, **flow)
    return flow["url"]


def finish(request: HttpRequest) -> tuple[Claims, dict[str, Any]]:
    """Handle the provider's callback. Return the claims, and the `purpose` that `begin` was given."""
    from authlib.integrations.django_client import DjangoIntegration, OAuthError

    flow = DjangoIntegration("oidc").get_state_data(request.session, request.GET.get("state"))
    refusal = request.GET.get("error")
    if refusal and flow is None:  # a forged link must not show its text as the provider's message
        raise Forbidden(_("%s did not sign you in.") % settings.OIDC_LABEL)
    if flow is None:
        raise InvalidRequest(
            _("This sign-in has expired, or began in another browser or at another address. Start again.")
        )
    if refusal in OFFLINE_REFUSALS and flow.get("offline"):
        raise OfflineRefused(flow["purpose"])
    if refusal:
        reason = (request.GET.get("error_description") or refusal)[:300]
        message = _("%(provider)s did not sign you in: %(reason)s")
        raise Forbidden(message % {"provider": settings.OIDC_LABEL, "reason": reason})
    with _as_provider_failed():
        client = _client()
        try:
            token = client.authorize_access_token(request)
        except OAuthError as error:
            if error.error in OFFLINE_REFUSALS and flow.get("offline"):
                raise OfflineRefused(flow["purpose"]) from error
            raise
        if "id_token" not in token:
            raise ValueError("it sent no ID token")
        raw_claims = dict(token["userinfo"])
        # Some providers keep the profile out of the ID token.
        has_profile = raw_claims.keys() >= {"preferred_username", "email"}
        if not has_profile and "userinfo_endpoint" in client.server_metadata:
            raw_claims = {**client.userinfo(token=token), **raw_claims}
        encrypted = _encrypt(token["refresh_token"]) if token.get("refresh_token") else ""
        return replace(Claims.read(raw_claims), refresh_token=encrypted), flow["purpose"]


def token_renewer() -> Callable[[str], str]:
    """Return a function that exchanges an encrypted refresh token for the next one.

    A failing provider raises Unavailable, here or in that function. A refusal raises RefreshTokenRefused.
    """
    with _as_renewal_error():
        client = _client()

    def renew(encrypted_token: str) -> str:
        if not (refresh_token := _decrypt(encrypted_token)):
            return ""
        with _as_renewal_error():
            # Without a scope, the provider grants the same scopes as before.
            token = client.fetch_access_token(grant_type="refresh_token", refresh_token=refresh_token)
            if not token.get("access_token"):
                raise ValueError("it sent no access token")
            return _encrypt(token.get("refresh_token") or refresh_token)

    return renew


@contextmanager
def _as_renewal_error() -> Iterator[None]:
    from authlib.common.errors import AuthlibBaseError

    try:
        yield
    except (AuthlibBaseError, *_MALFORMED_ERRORS) as error:
        code = str(error.error)[:100] if isinstance(error, AuthlibBaseError) else type(error).__name__
        if code in REFRESH_REFUSALS:
            raise RefreshTokenRefused(code) from error
        raise Unavailable(f"the OIDC provider does not say who may still sign in ({code})") from error


def _encrypt(refresh_token: str) -> str:
    """Encrypt with the server's secret key, which is not in backups."""
    from joserfc import jwe

    return jwe.encrypt_compact({"alg": "dir", "enc": "A256GCM"}, refresh_token, _encryption_key())


def _decrypt(encrypted_token: str) -> str:
    """Returns "" if the secret key has changed."""
    from joserfc import errors, jwe

    try:
        return (jwe.decrypt_compact(encrypted_token, _encryption_key()).plaintext or b"").decode()
    except errors.JoseError:
        return ""


def _encryption_key() -> Any:
    from joserfc.jwk import OctKey

    return OctKey.import_key(salted_hmac("oidc refresh token", "", algorithm="sha256").digest())


def _client() -> Any:
    """Fetches the provider's metadata anew: keys may rotate, and an outage should show before a redirect."""
    from authlib.integrations.django_client import OAuth

    client: Any = OAuth().register(
        "oidc",
        client_id=settings.OIDC_CLIENT_ID,
        client_secret=settings.OIDC_CLIENT_SECRET or None,
        server_metadata_url=f"{settings.OIDC_ISSUER.rstrip('/')}/.well-known/openid-configuration",
        client_kwargs={"code_challenge_method": "S256", "default_timeout": TIMEOUT_S},
    )
    methods = client.load_server_metadata().get("token_endpoint_auth_methods_supported") or []
    only_post = "client_secret_post" in methods and "client_secret_basic" not in methods
    if settings.OIDC_CLIENT_SECRET and only_post:
        client.client_kwargs["token_endpoint_auth_method"] = "client_secret_post"
    return client


@contextmanager
def _as_provider_failed() -> Iterator[None]:
    import requests
    from authlib.common.errors import AuthlibBaseError
    from joserfc.errors import JoseError

    provider = {"provider": settings.OIDC_LABEL}
    try:
        yield
    except (AuthlibBaseError, JoseError) as error:
        logger.warning("The OIDC provider refused, or failed a check: %s", error)
        message = _("Signing in with %(provider)s failed (%(reason)s). The server's log has the details.")
        raise ProviderFailed(message % {**provider, "reason": str(error.error)[:100]}) from error
    except (requests.ConnectionError, requests.Timeout) as error:
        logger.warning("The OIDC provider cannot be reached: %s", error)
        raise ProviderFailed(_("%(provider)s is not answering. Try again in a moment.") % provider) from error
    except _MALFORMED_ERRORS as error:
        logger.warning("The OIDC provider's answer is unusable: %r", error)
        message = _("%(provider)s gave an answer that cannot be used. The server's log has the details.")
        raise ProviderFailed(message % provider) from error
