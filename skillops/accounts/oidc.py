"""Talking to the OpenID Connect provider. Authlib is loaded only when someone signs in through it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.conf import settings
from django.http import HttpRequest
from django.urls import reverse
from django.utils.translation import gettext as _

from skillops import addresses
from skillops.accounts.identities import Claims
from skillops.errors import Forbidden, Refused

log = logging.getLogger(__name__)

TIMEOUT_S = 5


class ProviderFailed(Refused):
    status = 502


def begin(request: HttpRequest, purpose: dict[str, Any]) -> str:
    """Where to send the browser. The state, nonce, PKCE verifier and `purpose` wait in its session."""
    callback = addresses.reached_at(request) + reverse("oidc-callback")
    with _explaining():
        client = _client()
        flow = client.create_authorization_url(callback)
        if not flow["url"].startswith(("https://", "http://")):
            raise ValueError("its authorization_endpoint is not a web address")
    client.save_authorize_data(request, redirect_uri=callback, purpose=purpose, **flow)
    return flow["url"]


def finish(request: HttpRequest) -> tuple[Claims, dict[str, Any]]:
    """Who the provider says this is, and the `purpose` that `begin` was given."""
    from authlib.integrations.django_client import DjangoIntegration

    flow = DjangoIntegration("oidc").get_state_data(request.session, request.GET.get("state"))
    refusal = request.GET.get("error")
    if refusal and flow is None:  # a made-up link must not put its own words on the page as the provider's
        raise Forbidden(_("%s did not sign you in.") % settings.OIDC_LABEL)
    if flow is None:
        raise Refused(
            _("This sign-in has expired, or began in another browser or at another address. Start again.")
        )
    if refusal:
        reason = (request.GET.get("error_description") or refusal)[:300]
        raise Forbidden(
            _("%(provider)s did not sign you in: %(reason)s")
            % {"provider": settings.OIDC_LABEL, "reason": reason}
        )
    with _explaining():
        client = _client()
        token = client.authorize_access_token(request)
        if "id_token" not in token:
            raise ValueError("it sent no ID token")
        said = dict(token["userinfo"])
        # Some providers keep the profile out of the ID token.
        if (
            not said.keys() >= {"preferred_username", "email"}
            and "userinfo_endpoint" in client.server_metadata
        ):
            said = {**client.userinfo(token=token), **said}
        return Claims.read(said), flow["purpose"]


def _client() -> Any:
    """Discovered anew each time: keys may rotate, and an outage shows before the browser is sent away."""
    from authlib.integrations.django_client import OAuth

    client: Any = OAuth().register(
        "oidc",
        client_id=settings.OIDC_CLIENT_ID,
        client_secret=settings.OIDC_CLIENT_SECRET or None,
        server_metadata_url=f"{settings.OIDC_ISSUER.rstrip('/')}/.well-known/openid-configuration",
        client_kwargs={
            "scope": "openid profile email",
            "code_challenge_method": "S256",
            "default_timeout": TIMEOUT_S,
        },
    )
    methods = client.load_server_metadata().get("token_endpoint_auth_methods_supported") or []
    if (
        settings.OIDC_CLIENT_SECRET
        and "client_secret_post" in methods
        and "client_secret_basic" not in methods
    ):
        client.client_kwargs["token_endpoint_auth_method"] = "client_secret_post"
    return client


@contextmanager
def _explaining() -> Iterator[None]:
    import requests
    from authlib.common.errors import AuthlibBaseError
    from joserfc.errors import JoseError

    names = {"provider": settings.OIDC_LABEL}
    try:
        yield
    except (AuthlibBaseError, JoseError) as error:
        log.warning("The OIDC provider refused, or failed a check: %s", error)
        message = _("Signing in with %(provider)s failed (%(reason)s). The server's log has the details.")
        raise ProviderFailed(message % {**names, "reason": str(error.error)[:100]}) from error
    except (requests.ConnectionError, requests.Timeout) as error:
        log.warning("The OIDC provider cannot be reached: %s", error)
        raise ProviderFailed(_("%(provider)s is not answering. Try again in a moment.") % names) from error
    # Authlib passes on whatever a malformed document makes Python raise.
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
        log.warning("The OIDC provider's answer is unusable: %r", error)
        message = _("%(provider)s gave an answer that cannot be used. The server's log has the details.")
        raise ProviderFailed(message % names) from error
