"""Signing in through the OpenID Connect provider, and connecting an account to it."""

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


def step(view: Callable[..., HttpResponse]) -> Any:
    @never_cache
    @wraps(view)
    def taken(request: HttpRequest, **route: Any) -> HttpResponse:
        if not settings.OIDC_ISSUER:
            raise Http404
        try:
            return view(request, **route)
        except InvalidRequest as error:
            return error_pages.render_error(request, error, signing_in=True)

    return taken


@step
@require_POST
def start(request: HttpRequest) -> HttpResponse:
    wanted = request.POST.get("next", "")
    local = wanted.startswith("/") and url_has_allowed_host_and_scheme(wanted, allowed_hosts=None)
    return _leave(request, next=wanted if local and wanted.isprintable() else "/")


@step
@login_required
@require_POST
def connect(request: HttpRequest) -> HttpResponse:
    """It takes the password, or a browser left open would be enough to gain the account for good."""
    assert isinstance(request.user, User)
    with login_throttle.attempt(request, request.user.username):
        if not request.user.check_password(request.POST.get("password", "")):
            raise Forbidden(_("That is not your password."))
    proof = default_token_generator.make_token(request.user)
    return _leave(request, next=reverse("change-password"), user=request.user.pk, proof=proof)


@step
@require_POST
def claim(request: HttpRequest) -> HttpResponse:
    """From the page behind `skillops user link`, which has put that link's token in the session."""
    user = User.objects.filter(username=request.POST.get("name", "").replace("\0", "")).first()
    proof = request.session.get(INTERNAL_RESET_SESSION_TOKEN)
    return _leave(request, next="/", user=_proven(user, proof).pk, proof=proof)


@step
@require_GET
def callback(request: HttpRequest) -> HttpResponse:
    try:
        claims, purpose = oidc.finish(request)
    except oidc.OfflineRefused as refusal:
        return _leave(request, offline=False, **refusal.purpose)
    if "user" in purpose:
        user = _proven(User.objects.filter(pk=purpose["user"]).first(), purpose["proof"])
        identities.link(user, claims)
    else:
        user = identities.account_of(claims, invited_to=_inviting(purpose["next"]))
    login(request, user)
    response = HttpResponseRedirect(purpose["next"])
    login_throttle.remember_browser(response, user)
    return response


def _leave(request: HttpRequest, *, offline: bool = True, **purpose: object) -> HttpResponse:
    """Not by a redirect: browsers hold every redirect after a form to the policy's `form-action 'self'`."""
    return render(
        request, "accounts/redirect_to_provider.html", {"url": oidc.begin(request, purpose, offline=offline)}
    )


def _proven(user: User | None, proof: str | None) -> User:
    """A proof ends when the account next signs in or changes its password."""
    if user is None or not default_token_generator.check_token(user, proof):
        raise Forbidden(_("This link has been used or has expired"))
    return user


def _inviting(path: str) -> Project | None:
    try:
        return invitations.find(path.removeprefix("/join/")).project
    except NotFound:
        return None
