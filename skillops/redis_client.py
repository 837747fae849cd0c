"""The one way to connect to Redis."""

from typing import Any


def connect(url: str, timeout_s: float) -> Any:
    """It never repeats a command: a `take` whose answer was lost would hold batches for nothing."""
    from redis import Redis  # which the embedded server need not load

    return Redis.from_url(url, socket_connect_timeout=min(2, timeout_s), socket_timeout=timeout_s, retry=None)
