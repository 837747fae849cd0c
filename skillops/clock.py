"""The current time for governance records. The demo overrides it to backdate the history that it creates."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime

from django.utils import timezone

_override: ContextVar[datetime | None] = ContextVar("override", default=None)


def now() -> datetime:
    return _override.get() or timezone.now()


@contextmanager
def at(moment: datetime) -> Iterator[None]:
    """Make `now` return `moment` inside this block."""
    reset_token = _override.set(moment)
    try:
        yield
    finally:
        _override.reset(reset_token)
