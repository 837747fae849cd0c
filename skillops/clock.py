"""The current time for governance records. The demo overrides it, to create a history by the real rules."""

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
    token = _override.set(moment)
    try:
        yield
    finally:
        _override.reset(token)
