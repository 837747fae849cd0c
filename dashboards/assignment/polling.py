"""The base of the routes that runtimes poll: API keys, ETags, and a short wait for database locks."""

from collections.abc import Callable
from typing import Any

from django.db import connection
from django.http import HttpRequest, HttpResponse, HttpResponseBase, HttpResponseNotModified
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from drf_spectacular.utils import OpenApiParameter
from rest_framework import authentication, exceptions
from rest_framework.request import Request

from skillops.accounts import tokens
from skillops.accounts.models import User
from skillops.accounts.roles import Actor, Right
from skillops.api.access import ProjectView, TokenAuthentication
from skillops.rollouts import enforcement
from skillops.rollouts.models import Fetch
from skillops.rollouts.rule_sets import RuleSet

WRITE_TIMEOUT_MS = 100  # how long a write waits for SQLite's lock
IF_NONE_MATCH = OpenApiParameter(
    "If-None-Match", str, OpenApiParameter.HEADER, description="The `ETag` of an earlier answer."
)


class APIKeyAuthentication(authentication.BaseAuthentication):
    """A token in the header `X-API-Key`, which is one of the two ways that OFREP allows."""

    def authenticate(self, request: Request) -> tuple[User, Actor] | None:
        if "X-API-Key" not in request.headers:
            return None
        actor = tokens.authenticate(request.headers["X-API-Key"].strip())
        if actor is None:
            raise exceptions.AuthenticationFailed("The token is unknown or has been revoked.")
        return actor.user, actor

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


class APIKeyScheme(OpenApiAuthenticationExtension):
    target_class = APIKeyAuthentication
    name = "apiKey"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {"type": "apiKey", "in": "header", "name": "X-API-Key"}


class PolledView(ProjectView):
    authentication_classes = [APIKeyAuthentication, TokenAuthentication]  # type: ignore[list-item]
    read_right = write_right = Right.POLL  # OFREP reads with a POST

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        with connection.execute_wrapper(_with_short_busy_timeout):
            return super().dispatch(request, *args, **kwargs)

    def record_fetch(self, rules: RuleSet, how: Fetch.How, skill: str = "") -> None:
        """Record that a runtime read the rules. A signed-in browser does not count: it enforces nothing."""
        if "Authorization" in self.request.headers or "X-API-Key" in self.request.headers:
            enforcement.record_fetch(self.actor, rules, how, skill)

    def etag_response(self, body: bytes, digest: str) -> HttpResponse:
        """The body, or 304 if the client has it. Django's own ETag handling answers a POST with 412."""
        etag = digest[:32]
        client_etags = self.request.headers.get("If-None-Match", "").split(",")
        # Ignore "W/" and quotes: compressing proxies add the prefix, and OFREP's example has no quotes.
        matches = {item.strip().removeprefix("W/").strip('"') for item in client_etags} & {etag, "*"}
        response = (
            HttpResponseNotModified() if matches else HttpResponse(body, content_type="application/json")
        )
        response["ETag"], response["Cache-Control"] = f'"{etag}"', "private, no-cache"
        return response


def _with_short_busy_timeout(execute: Callable[..., Any], sql: str, *rest: Any) -> Any:
    """Give up quickly on a locked SQLite database.

    These routes write only the times at which a token and the rules were last used. No runtime should
    wait for those writes.
    """
    if connection.vendor != "sqlite" or sql.startswith("SELECT"):
        return execute(sql, *rest)
    (normal_timeout_ms,) = connection.connection.execute("PRAGMA busy_timeout").fetchone()
    connection.connection.execute(f"PRAGMA busy_timeout = {WRITE_TIMEOUT_MS}")
    try:
        return execute(sql, *rest)
    finally:
        connection.connection.execute(f"PRAGMA busy_timeout = {normal_timeout_ms}")
