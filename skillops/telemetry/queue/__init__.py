"""The durable queue between intake and the drain."""

from functools import cache
from pathlib import Path

from django.conf import settings

from skillops.telemetry.queue.base import Queue
from skillops.telemetry.queue.sqlite import SqliteQueue


def get() -> Queue:
    return _open(settings.DATA_DIR / "queue.sqlite3", settings.QUEUE_MAX_BYTES)


@cache
def _open(path: Path, max_bytes: int) -> Queue:
    return SqliteQueue(path, max_bytes=max_bytes)
