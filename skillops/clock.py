"""The time that governance records. The demo sets it, to act out its past through the real rules."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime

from django.utils import timezone

_pretended: ContextVar[datetime | None] = ContextVar("pretended", default=None)


def now() -> datetime:
    return _pretended.get() or timezone.now()


@contextmanager
def at(moment: datetime) -> Iterator[None]:
    token = _pretended.set(moment)
    try:
        yield
    finally:
        _pretended.reset(token)
