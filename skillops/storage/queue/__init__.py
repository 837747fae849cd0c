"""The durable queue between intake and the consumer."""

from functools import cache
from pathlib import Path

from django.conf import settings

from skillops.storage.queue.base import Queue
from skillops.storage.queue.sqlite import SqliteQueue


def get(*, unbounded: bool = False) -> Queue:
    """Return the Redis queue if one is configured, or else SQLite's. `unbounded` lifts the size limit."""
    return _open(settings.REDIS_URL, settings.DATA_DIR, 2**53 if unbounded else settings.QUEUE_MAX_BYTES)


def is_consumed(project_id: int, until_us: int) -> bool:
    """Whether every batch accepted by `until_us` is stored or parked, so that no worker still holds one."""
    oldest_us = get().backlog(project_id).oldest_pending_us
    return oldest_us is None or oldest_us > until_us


@cache
def _open(redis_url: str, folder: Path, max_bytes: int) -> Queue:
    if not redis_url:
        return SqliteQueue(folder / "queue.sqlite3", max_bytes=max_bytes)
    from skillops.storage.queue.redis import RedisQueue

    return RedisQueue(redis_url, max_bytes=max_bytes)
