"""Per-token rate limit, using GCRA (the generic cell rate algorithm).

A token's only state is its theoretical arrival time. Each request moves that time forward by a minute divided
by the limit, and is refused if that would put it more than a minute ahead of the clock.
"""

import logging
import math
import mmap
import struct
import time
from functools import cache

from django.conf import settings
from django.utils.translation import gettext as _

from skillops.accounts.models import Token
from skillops.core.errors import Unavailable
from skillops.storage import redis_client

logger = logging.getLogger(__name__)

MINUTE_US = 60_000_000
MAX_LIMIT = MINUTE_US  # requests a minute, since a request costs at least one microsecond
REDIS_TIMEOUT_S = 0.2
REDIS_RETRY_AFTER_S = 5


class RateLimited(Unavailable):
    status = 429

    def __init__(self, limit: int, wait_us: int) -> None:
        self.retry_after_s = math.ceil(wait_us / 1e6)
        text = _("This token is over its limit of %(limit)s requests a minute. Try again in %(seconds)s s.")
        super().__init__(text % {"limit": limit, "seconds": self.retry_after_s})


def count_request(token: Token) -> None:
    """Count one request, or raise RateLimited. A refused request is not counted."""
    limiter = _redis_limiter(settings.REDIS_URL) if settings.REDIS_URL else _memory_limiter
    limit = token.rate_limit or settings.TOKEN_RATE_LIMIT
    # Keyed by digest, since two installations that share a Redis have the same token ids.
    if wait_us := limiter.acquire(int(token.digest[:15], 16), MINUTE_US // limit):
        raise RateLimited(limit, wait_us)


class MemoryLimiter:
    """Keeps the state in memory that all web workers share, since they fork after this module is loaded.

    It takes no lock, which a killed worker could leave held. A race between two processes, or two tokens that
    share a slot, can only let an extra request through.
    """

    SLOTS = 2**16
    SLOT = struct.Struct("qq")  # a token's key and its arrival time

    def __init__(self) -> None:
        self.memory = mmap.mmap(-1, self.SLOTS * self.SLOT.size)

    def acquire(self, key: int, cost_us: int) -> int:
        """Return 0 if the request is allowed, or else the microseconds to wait."""
        offset, now = key % self.SLOTS * self.SLOT.size, time.monotonic_ns() // 1000
        slot_key, arrival_time = self.SLOT.unpack_from(self.memory, offset)
        ahead_of_clock_us = cost_us + (max(arrival_time - now, 0) if slot_key == key else 0)
        if ahead_of_clock_us > MINUTE_US:
            return ahead_of_clock_us - MINUTE_US
        self.memory[offset : offset + self.SLOT.size] = self.SLOT.pack(key, now + ahead_of_clock_us)
        return 0


class RedisLimiter:
    """GCRA with its state in Redis, for web servers on several machines."""

    # REPL_NONE keeps these writes out of the append-only file, which is synced to disk after every write.
    SCRIPT = """
        redis.set_repl(redis.REPL_NONE)
        local clock, cost, minute = redis.call('TIME'), tonumber(ARGV[1]), tonumber(ARGV[2])
        local now = clock[1] * 1000000 + clock[2]
        local ahead = cost + math.max((tonumber(redis.call('GET', KEYS[1])) or 0) - now, 0)
        if ahead > minute then return ahead - minute end
        redis.call('SET', KEYS[1], string.format('%.0f', now + ahead), 'PX', minute / 1000)
        return 0
    """

    def __init__(self, url: str) -> None:
        import redis

        self.script = redis_client.connect(url, REDIS_TIMEOUT_S).register_script(self.SCRIPT)
        self.redis_errors = (redis.RedisError, OSError)
        self.retry_at = 0.0  # when to try Redis again after a failure; 0 while it works

    def acquire(self, key: int, cost_us: int) -> int:
        """If Redis fails, allow the request and skip Redis for a while, so that few requests wait for it."""
        if was_down := bool(self.retry_at):
            if time.monotonic() < self.retry_at:
                return 0
            self.retry_at = time.monotonic() + REDIS_RETRY_AFTER_S  # so that only this thread retries
        try:
            wait_us = self.script([f"skillops:rate:{key:x}"], [cost_us, MINUTE_US])
        except self.redis_errors as error:
            if not was_down:
                logger.warning("Rate limits are off until Redis answers: %s", error)
            self.retry_at = time.monotonic() + REDIS_RETRY_AFTER_S
            return 0
        self.retry_at = 0.0
        return int(wait_us)


_memory_limiter = MemoryLimiter()
_redis_limiter = cache(RedisLimiter)
