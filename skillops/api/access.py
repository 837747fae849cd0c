"""Who is calling the API, and whether their role allows it."""

import base64
import binascii
from typing import Any, ClassVar

from drf_spectacular.extensions import OpenApiAuthenticationExtension
from rest_framework import authentication, exceptions, permissions
from rest_framework.request import Request
from rest_framework.views import APIView

from skillops.accounts import tokens
from skillops.accounts.models import Project, User
from skillops.accounts.roles import Actor, Right


class TokenAuthentication(authentication.BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[User, Actor]:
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


def _basic_password(credentials: str) -> str:
    try:
        return base64.b64decode(credentials).decode().partition(":")[2]
    except (binascii.Error, ValueError):
        return ""


class TokenScheme(OpenApiAuthenticationExtension):
    target_class = TokenAuthentication
    name = "token"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}


class RolePermission(permissions.BasePermission):
    def has_permission(self, request: Request, view: APIView) -> bool:
        if not isinstance(view, ProjectView):
            return False
        reading = request.method in permissions.SAFE_METHODS
        view.actor.require(view.to_read if reading else view.to_write)
        return True


class ProjectView(APIView):
    """A route inside the token's project. Writing takes an admin unless the view says otherwise."""

    authentication_classes = [TokenAuthentication]
    permission_classes = [RolePermission]
    to_read: ClassVar[Right] = Right.READ
    to_write: ClassVar[Right] = Right.ADMINISTER

    @property
    def actor(self) -> Actor:
        assert isinstance(self.request.auth, Actor)
        return self.request.auth

    @property
    def project(self) -> Project:
        return self.actor.project
