"""What the routes that runtimes poll share: their credentials, their ETags, and never waiting to write."""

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

WRITE_PATIENCE_MS = 100
IF_NONE_MATCH = OpenApiParameter(
    "If-None-Match", str, OpenApiParameter.HEADER, description="The `ETag` of an earlier answer."
)


class KeyAuthentication(authentication.BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[User, Actor] | None:
        if "X-API-Key" not in request.headers:
            return None
        actor = tokens.authenticate(request.headers["X-API-Key"].strip())
        if actor is None:
            raise exceptions.AuthenticationFailed("The token is unknown or has been revoked.")
        return actor.user, actor

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


class KeyScheme(OpenApiAuthenticationExtension):
    target_class = KeyAuthentication
    name = "apiKey"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {"type": "apiKey", "in": "header", "name": "X-API-Key"}


class PolledView(ProjectView):
    authentication_classes = [KeyAuthentication, TokenAuthentication]  # type: ignore[list-item]
    read_right = write_right = Right.POLL

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        with connection.execute_wrapper(_impatiently):
            return super().dispatch(request, *args, **kwargs)

    def note_fetch(self, rules: RuleSet, how: Fetch.How, skill: str = "") -> None:
        """Someone looking through a signed-in browser enforces nothing."""
        if "Authorization" in self.request.headers or "X-API-Key" in self.request.headers:
            enforcement.record_fetch(self.actor, rules, how, skill)

    def tagged(self, body: bytes, digest: str) -> HttpResponse:
        """Django's own conditional responses answer a POST with 412, where OFREP wants 304."""
        tag = digest[:32]
        sent = self.request.headers.get("If-None-Match", "").split(",")
        # Proxies that compress make a tag weak, and OFREP's own example has no quotes.
        known = {one.strip().removeprefix("W/").strip('"') for one in sent} & {tag, "*"}
        response = HttpResponseNotModified() if known else HttpResponse(body, content_type="application/json")
        response["ETag"], response["Cache-Control"] = f'"{tag}"', "private, no-cache"
        return response


def _impatiently(execute: Callable[..., Any], sql: str, *rest: Any) -> Any:
    """These routes write only when a token or the rules were last used. No runtime should wait for that."""
    if connection.vendor != "sqlite" or sql.startswith("SELECT"):
        return execute(sql, *rest)
    (usual,) = connection.connection.execute("PRAGMA busy_timeout").fetchone()
    connection.connection.execute(f"PRAGMA busy_timeout = {WRITE_PATIENCE_MS}")
    try:
        return execute(sql, *rest)
    finally:
        connection.connection.execute(f"PRAGMA busy_timeout = {usual}")
