"""Django's database sessions, changed to report a database outage and to sign out suspended users."""

from typing import Any

from django.contrib.auth import SESSION_KEY
from django.contrib.auth.middleware import get_user
from django.contrib.auth.models import AnonymousUser
from django.contrib.sessions.backends import db
from django.contrib.sessions.backends.base import UpdateError
from django.db import OperationalError
from django.http import HttpRequest
from django.utils.deprecation import MiddlewareMixin
from django.utils.functional import SimpleLazyObject


class SessionStore(db.SessionStore):
    def save(self, must_create: bool = False) -> None:
        try:
            super().save(must_create)
        except UpdateError as error:
            # Django assumes that a failed update means the session was deleted, and would answer 400.
            if isinstance(error.__context__, OperationalError):
                raise error.__context__ from None
            raise


class SignOutSuspended(MiddlewareMixin):
    """Makes a suspended user anonymous. It does so lazily, so a request with a token reads no session."""

    def process_request(self, request: HttpRequest) -> None:
        def user_unless_suspended() -> Any:
            user = get_user(request)
            if user.is_authenticated and user.is_suspended:
                # The rest of the session stays, since it may hold a sign-in that has just begun.
                request.session.pop(SESSION_KEY, None)
                return AnonymousUser()
            return user

        request.user = SimpleLazyObject(user_unless_suspended)  # type: ignore[assignment]
