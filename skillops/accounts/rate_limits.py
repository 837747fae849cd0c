"""How many requests a token may make.

Each request puts its token 1/limit of a minute in debt, the debt drains with the clock, and a request that
would take it past a minute is refused. So a token's whole state is the time at which it owes nothing.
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

log = logging.getLogger(__name__)

MINUTE_US = 60_000_000
MAX_LIMIT = MINUTE_US
REDIS_TIMEOUT_S = 0.2
REDIS_RETRY_AFTER_S = 5


class RateLimited(Unavailable):
    status = 429


def limit_of(token: Token) -> int:
    return token.rate_limit or settings.TOKEN_RATE_LIMIT


def count_request(token: Token) -> None:
    """Count one request, or raise RateLimited. A refused request is not counted."""
    debts = _in_redis(settings.REDIS_URL) if settings.REDIS_URL else _in_memory
    limit = limit_of(token)
    # Named by its digest, since ids repeat where two installations share a Redis.
    if wait_us := debts.add(int(token.digest[:15], 16), MINUTE_US // limit):
        seconds = math.ceil(wait_us / 1e6)
        error = RateLimited(
            _("This token is over its limit of %(limit)s requests a minute. Try again in %(seconds)s s.")
            % {"limit": limit, "seconds": seconds}
        )
        error.retry_after_s = seconds
        raise error


class MemoryLimiter:
    """Shared with every process that is forked after this module is loaded, as `serve`'s web workers are.

    There is no lock for a killed worker to leave held. Two processes that count one token in the same
    microsecond, or two tokens in one slot, can only let a request too many through.
    """

    SLOTS = 2**16
    SLOT = struct.Struct("qq")

    def __init__(self) -> None:
        self.memory = mmap.mmap(-1, self.SLOTS * self.SLOT.size)

    def add(self, key: int, cost_us: int) -> int:
        """0 if the debt was added, or else how long to wait."""
        offset, now = key % self.SLOTS * self.SLOT.size, time.monotonic_ns() // 1000
        holder, clear_at = self.SLOT.unpack_from(self.memory, offset)
        debt = cost_us + (max(clear_at - now, 0) if holder == key else 0)
        if debt > MINUTE_US:
            return debt - MINUTE_US
        self.memory[offset : offset + self.SLOT.size] = self.SLOT.pack(key, now + debt)
        return 0


class RedisLimiter:
    # Kept out of the append-only file, which the queue needs synced to disk after every write.
    SCRIPT = """
        redis.set_repl(redis.REPL_NONE)
        local clock, cost, minute = redis.call('TIME'), tonumber(ARGV[1]), tonumber(ARGV[2])
        local now = clock[1] * 1000000 + clock[2]
        local debt = cost + math.max((tonumber(redis.call('GET', KEYS[1])) or 0) - now, 0)
        if debt > minute then return debt - minute end
        redis.call('SET', KEYS[1], string.format('%.0f', now + debt), 'PX', minute / 1000)
        return 0
    """

    def __init__(self, url: str) -> None:
        import redis

        self.script = redis_client.connect(url, REDIS_TIMEOUT_S).register_script(self.SCRIPT)
        self.failures = (redis.RedisError, OSError)
        self.resting_until = 0.0

    def add(self, key: int, cost_us: int) -> int:
        """Fails open, and then leaves Redis alone for a while, so that few requests wait for it."""
        if was_down := bool(self.resting_until):
            if time.monotonic() < self.resting_until:
                return 0
            self.resting_until = time.monotonic() + REDIS_RETRY_AFTER_S  # only this thread tries
        try:
            wait_us = self.script([f"skillops:rate:{key:x}"], [cost_us, MINUTE_US])
        except self.failures as error:
            if not was_down:
                log.warning("Rate limits are off until Redis answers: %s", error)
            self.resting_until = time.monotonic() + REDIS_RETRY_AFTER_S
            return 0
        self.resting_until = 0.0
        return int(wait_us)


_in_memory = MemoryLimiter()
_in_redis = cache(RedisLimiter)
