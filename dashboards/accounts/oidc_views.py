"""Signing in through the OpenID Connect provider, and connecting an account to it.

A sign-in's `purpose` is kept until the callback: the `next` path and, when connecting an account, the
`user` id and a password-reset token as `proof`. `offline` asks the provider for a refresh token.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.conf import settings
from django.contrib.auth import login
from django.contrib.auth.decorators import login_required
from django.contrib.auth.tokens import default_token_generator
from django.contrib.auth.views import INTERNAL_RESET_SESSION_TOKEN
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import render
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.translation import gettext as _
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET, require_POST

from dashboards.common import error_pages
from skillops.accounts import identities, invitations, login_throttle, oidc
from skillops.accounts.models import Project, User
from skillops.core.errors import Forbidden, InvalidRequest, NotFound


def oidc_view(view: Callable[..., HttpResponse]) -> Any:
    """Answer 404 unless single sign-on is configured, and show an error on a page that links to sign-in."""

    @never_cache
    @wraps(view)
    def wrapper(request: HttpRequest, **route: Any) -> HttpResponse:
        if not settings.OIDC_ISSUER:
            raise Http404
        try:
            return view(request, **route)
        except InvalidRequest as error:
            return error_pages.render_error(request, error, signing_in=True)

    return wrapper


@oidc_view
@require_POST
def start(request: HttpRequest) -> HttpResponse:
    next_path = request.POST.get("next", "")
    is_local = next_path.startswith("/") and url_has_allowed_host_and_scheme(next_path, allowed_hosts=None)
    return _redirect_to_provider(request, next=next_path if is_local and next_path.isprintable() else "/")


@oidc_view
@login_required
@require_POST
def connect(request: HttpRequest) -> HttpResponse:
    """Connect the signed-in account to the provider.

    The password is required. Otherwise anyone at an unattended browser could take the account for good.
    """
    assert isinstance(request.user, User)
    with login_throttle.attempt(request, request.user.username):
        if not request.user.check_password(request.POST.get("password", "")):
            raise Forbidden(_("That is not your password."))
    reset_token, next_path = default_token_generator.make_token(request.user), reverse("change-password")
    return _redirect_to_provider(request, next=next_path, user=request.user.pk, proof=reset_token)


@oidc_view
@require_POST
def claim(request: HttpRequest) -> HttpResponse:
    """Connect an account from its `skillops user link` page, which put the link's token in the session."""
    user = User.objects.filter(username=request.POST.get("name", "").replace("\0", "")).first()
    reset_token = request.session.get(INTERNAL_RESET_SESSION_TOKEN)
    user = _check_reset_token(user, reset_token)
    return _redirect_to_provider(request, next="/", user=user.pk, proof=reset_token)


@oidc_view
@require_GET
def callback(request: HttpRequest) -> HttpResponse:
    try:
        claims, purpose = oidc.finish(request)
    except oidc.OfflineRefused as refusal:
        return _redirect_to_provider(request, offline=False, **refusal.purpose)
    if "user" in purpose:
        user = _check_reset_token(User.objects.filter(pk=purpose["user"]).first(), purpose["proof"])
        identities.link(user, claims)
    else:
        user = identities.account_of(claims, invited_to=_invited_project(purpose["next"]))
    login(request, user)
    response = HttpResponseRedirect(purpose["next"])
    login_throttle.remember_browser(response, user)
    return response


def _redirect_to_provider(request: HttpRequest, *, offline: bool = True, **purpose: object) -> HttpResponse:
    """Redirect with a meta refresh. The CSP's `form-action 'self'` blocks an HTTP redirect after a POST."""
    url = oidc.begin(request, purpose, offline=offline)
    return render(request, "accounts/redirect_to_provider.html", {"url": url})


def _check_reset_token(user: User | None, reset_token: str | None) -> User:
    """A password-reset token expires when the account signs in or changes its password."""
    if user is None or not default_token_generator.check_token(user, reset_token):
        raise Forbidden(_("This link has been used or has expired"))
    return user


def _invited_project(path: str) -> Project | None:
    """The project that the member is invited to, if they started signing in from an invitation's page."""
    try:
        return invitations.find(path.removeprefix("/join/")).project
    except NotFound:
        return None
