"""Named locks across all processes that share the relational database. A lock is freed if its holder dies."""

import fcntl
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from django.conf import settings
from django.db import Error, connection


def exclusive(name: str, *, wait: bool) -> AbstractContextManager[bool]:
    """Hold the lock for a `with` block, whose value says whether it was acquired."""
    return (_advisory_lock if connection.vendor == "postgresql" else _file_lock)(name, wait)


@contextmanager
def _advisory_lock(name: str, wait: bool) -> Iterator[bool]:
    key = zlib.crc32(f"skillops {name}".encode())
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {'pg_advisory_lock' if wait else 'pg_try_advisory_lock'}(%s)", [key])
        acquired = wait or cursor.fetchone()[0]
    try:
        yield acquired
    finally:
        if acquired:
            with suppress(Error), connection.cursor() as cursor:  # a lost connection has released it
                cursor.execute("SELECT pg_advisory_unlock(%s)", [key])


@contextmanager
def _file_lock(name: str, wait: bool) -> Iterator[bool]:
    with (settings.DATA_DIR / f"{name}.lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            acquired = True
        except BlockingIOError:
            acquired = False
        yield acquired
