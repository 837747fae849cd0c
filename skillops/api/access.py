"""Authentication and permissions for the API, and the base class of its views."""

import base64
from typing import Any, ClassVar

from django.utils.translation import gettext as _
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from rest_framework import authentication, exceptions, permissions
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from skillops.accounts import projects, rate_limits, tokens
from skillops.accounts.models import Project, User
from skillops.accounts.roles import Actor, Right, role_of
from skillops.api import rendering, unknown_names
from skillops.core.errors import LengthRequired, NotFound

# Stopping a bad version must work even if a runaway script has used up the token's rate limit.
ROUTES_WITHOUT_RATE_LIMIT = {
    f"api/v1/skills/<str:name>/{action}" for action in ("rollback", "pause", "offline", "whitelist/off")
}


class TokenAuthentication(authentication.BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[User, Actor]:
        if "Authorization" not in request.headers and "project" in request.query_params:
            return _authenticate_by_cookie(request)
        scheme, _, secret = request.headers.get("Authorization", "").strip().partition(" ")
        if scheme.lower() == "basic":
            secret = _basic_password(secret)
        elif scheme.lower() != "bearer":
            raise exceptions.NotAuthenticated("Send the header `Authorization: Bearer TOKEN`.")
        actor = tokens.authenticate(secret.strip())
        if actor is None:
            raise exceptions.AuthenticationFailed("The token is unknown or has been revoked.")
        return actor.user, actor

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


def _authenticate_by_cookie(request: Request) -> tuple[User, Actor]:
    """The pages' forms call the API with a cookie and `?project=SLUG`, so no rule is written twice."""
    user, _auth = authentication.SessionAuthentication().authenticate(request) or (None, None)
    if user is None:
        raise exceptions.NotAuthenticated(_("You are signed out. Sign in again in another tab, then retry."))
    return user, actor_in_project(user, request.query_params["project"])


def actor_in_project(user: User, slug: str) -> Actor:
    """A signed-in user with their role in a project. To a non-member, the project seems not to exist."""
    project = None if "\0" in slug else projects.visible_to(user).filter(slug=slug).first()
    if project is None or (role := role_of(user, project)) is None:
        raise NotFound(_("There is no such project, or you are not a member of it."))
    return Actor(user, project, role)


def _basic_password(credentials: str) -> str:
    try:
        return base64.b64decode(credentials).decode().partition(":")[2]
    except ValueError:
        return ""


class TokenScheme(OpenApiAuthenticationExtension):
    """Describes the bearer token in the OpenAPI document."""

    target_class = TokenAuthentication
    name = "token"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}


class ProjectView(APIView):
    """An API route within the caller's project. Writing needs an admin unless the view sets `write_right`."""

    authentication_classes = [TokenAuthentication]
    read_right: ClassVar[Right] = Right.READ
    write_right: ClassVar[Right] = Right.ADMINISTER
    accepts_chunked_body: ClassVar[bool] = False
    # Whether a token of an environment other than production may write here. Runtimes' routes always let it.
    writes_in_any_environment: ClassVar[bool] = False

    @property
    def actor(self) -> Actor:
        assert isinstance(self.request.auth, Actor)
        return self.request.auth

    @property
    def project(self) -> Project:
        return self.actor.project

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)
        # Django reads a chunked body as empty, which would silently drop a rollback's reason or a filter.
        is_chunked = request.META.get("wsgi.input_terminated") and not request.META.get("CONTENT_LENGTH")
        if is_chunked and not self.accepts_chunked_body and request.META["wsgi.input"].read(1):
            raise LengthRequired(_("This route needs the header Content-Length with a body."))
        # Runtimes' routes accept unknown fields: refusing loses data, and OTLP and OpenFeature allow them.
        if request.path_info.startswith("/api/v1/") and self.write_right != Right.SEND:
            unknown_names.check_request(self, request, self.project.slug)

    def check_permissions(self, request: Request) -> None:
        is_read = request.method in permissions.SAFE_METHODS
        self.actor.require(self.read_right if is_read else self.write_right)
        if not (is_read or self.writes_in_any_environment or self.write_right in (Right.POLL, Right.SEND)):
            self.actor.require_production()

    def check_throttles(self, request: Request) -> None:
        route = request.resolver_match.route if request.resolver_match else ""
        if self.actor.token and route not in ROUTES_WITHOUT_RATE_LIMIT:
            rate_limits.count_request(self.actor.token)

    def handle_exception(self, exc: Exception) -> Response:
        return super().handle_exception(rendering.as_outage(exc) or exc)
