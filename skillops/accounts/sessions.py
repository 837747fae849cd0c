"""Django's sessions in the database, except that an outage shows as one."""

from django.contrib.sessions.backends import db
from django.contrib.sessions.backends.base import UpdateError
from django.db import OperationalError


class SessionStore(db.SessionStore):
    def save(self, must_create: bool = False) -> None:
        try:
            super().save(must_create)
        except UpdateError as error:
            # Django takes any failed update for a session that was deleted meanwhile, and answers 400.
            if isinstance(error.__context__, OperationalError):
                raise error.__context__ from None
            raise
