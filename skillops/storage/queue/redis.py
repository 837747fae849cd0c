"""The queue as a Redis Stream, read by any number of consumers. redis.lua describes the keys."""

import logging
import re
import secrets
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from django.utils.translation import gettext as _
from redis import ConnectionError, Redis, RedisError, ResponseError, TimeoutError
from redis.exceptions import NoPermissionError

from skillops.core.errors import QueueFull, Unavailable
from skillops.core.times import now_us
from skillops.storage import redis_client
from skillops.storage.queue import base
from skillops.storage.queue.base import Backlog, Batch, Consumer, ParkedBatch, PayloadEdit

logger = logging.getLogger(__name__)

PREFIX = "skillops:queue:"
SCRIPT = Path(__file__).with_suffix(".lua").read_text(encoding="utf-8")
# Redis answers no one while a script runs, and Lua takes only a few thousand arguments.
MAX_BATCHES_PER_CALL = 1000
SCRUB_TIMEOUT_S = 30
_FORBIDDEN = re.compile(r"unknown (sub)?command|not (allowed|supported)|unsupported|disabled", re.IGNORECASE)


class RedisQueue:
    def __init__(self, url: str, *, max_bytes: int, lease_s: float = 10) -> None:
        self.redis = redis_client.connect(url, timeout_s=10)
        self.script: Any = self.redis.register_script(SCRIPT)
        # Every page reads the backlog, so a hung Redis must not block the page with the rollback button.
        self.short_timeout_redis = redis_client.connect(url, timeout_s=1)
        self.max_bytes = max_bytes
        self.lease_ms = round(lease_s * 1000)  # a consumer that is silent for this long loses its batches

    def put(self, project_id: int, batches: Sequence[tuple[bytes, int]]) -> None:
        pairs = [value for batch in batches for value in batch]
        if not self.run("put", self.max_bytes, project_id, now_us(), *pairs):
            raise QueueFull(base.FULL_MESSAGE)

    @contextmanager
    def consumer(self) -> Iterator[Consumer | None]:
        with _translating_errors():
            is_empty = not self.redis.xlen(f"{PREFIX}stream")
        if is_empty:
            yield None
            return
        consumer, closed = RedisConsumer(self), threading.Event()
        lease_key = f"{PREFIX}lease:{consumer.name}"

        def renew_lease() -> None:
            while not closed.wait(self.lease_ms / 4000):  # a quarter of the lease, in seconds
                with suppress(RedisError):
                    self.redis.pexpire(lease_key, self.lease_ms)

        threading.Thread(target=renew_lease, name="lease", daemon=True).start()
        try:
            yield consumer
        finally:
            closed.set()
            with suppress(RedisError):  # if this fails, the lease expires by itself
                self.redis.delete(lease_key)

    def backlog(self, project_id: int) -> Backlog:
        pending, parked, oldest_us = self.run("backlog", project_id, client=self.short_timeout_redis)
        return Backlog(int(pending), parked, int(oldest_us) if oldest_us else None)

    def parked(self, project_id: int) -> list[ParkedBatch]:
        return [
            ParkedBatch(int(batch_id), int(spans), int(accepted_us), reason.decode())
            for batch_id, spans, accepted_us, reason in self.run("parked", project_id)
        ]

    def replay(self, project_id: int, batch_id: int | None = None) -> int:
        return self.run("replay", project_id, *(("-inf", "inf") if batch_id is None else [batch_id] * 2))

    def rewrite(self, project_id: int, edit: PayloadEdit) -> int:
        changed_count = 0
        with _translating_errors():
            for key in self.redis.zunion([f"{PREFIX}waiting:{project_id}", f"{PREFIX}parked:{project_id}"]):
                payload = self.redis.get(f"{PREFIX}payload:{int(key)}")
                if payload is not None and (replacement := edit(payload)) is not None:
                    changed_count += self.run("replace", key, *replacement, base.REASON_ERASED)
        return changed_count

    def scrub(self) -> bool:
        """Rewrite the append-only file and the snapshot, which may both still hold old payloads.

        A managed Redis, such as ElastiCache, forbids the commands for that and looks after its files itself.
        """
        with _translating_errors():
            if self._is_saving():  # that save may have started before the payloads changed
                return False
            if self.redis.info("persistence").get("aof_enabled"):
                with _unless_forbidden("append-only file"):
                    self.redis.bgrewriteaof()
                    if not self._wait_for_save("aof_last_bgrewrite_status"):
                        return False
            if self._keeps_snapshots():
                with _unless_forbidden("snapshot"):
                    self.redis.bgsave()
                    return self._wait_for_save("rdb_last_bgsave_status")
            return True

    def clear(self) -> None:
        with _translating_errors():
            for key in self.redis.scan_iter(f"{PREFIX}*", count=1000):
                self.redis.delete(key)

    def check(self) -> None:
        if not self.run("has_room", self.max_bytes):
            raise QueueFull(base.FULL_MESSAGE)

    def run(self, operation: str, *arguments: object, client: Redis | None = None) -> Any:
        with _translating_errors():
            return self.script(args=[PREFIX, operation, *arguments], client=client)

    def _keeps_snapshots(self) -> bool:
        try:
            return bool(self.redis.config_get("save").get("save", "unknown"))
        except ResponseError as error:
            if _is_forbidden(error):
                return True  # the setting cannot be read, so assume that Redis keeps snapshots
            raise

    def _is_saving(self) -> bool:
        state = self.redis.info("persistence")
        flags = ("aof_rewrite_in_progress", "aof_rewrite_scheduled", "rdb_bgsave_in_progress")
        return any(state.get(name) for name in flags)

    def _wait_for_save(self, status_field: str) -> bool:
        deadline = time.monotonic() + SCRUB_TIMEOUT_S
        while self._is_saving():
            if time.monotonic() > deadline:
                return False
            time.sleep(0.05)
        return self.redis.info("persistence")[status_field] == "ok"


class RedisConsumer:
    def __init__(self, queue: RedisQueue) -> None:
        self.queue = queue
        self.name = secrets.token_hex(8)

    def take(self, *, max_spans: int, max_bytes: int) -> list[Batch]:
        # Item n is the most batches to take if one of them has had n attempts already.
        limits = [*[MAX_BATCHES_PER_CALL] * base.ISOLATE_AFTER_ATTEMPTS, *base.ISOLATION_SIZES]
        rows = self.queue.run("take", self.name, self.queue.lease_ms, max_spans, max_bytes, *limits)
        if not rows:
            return []
        with _translating_errors():
            payloads = self.queue.redis.mget(f"{PREFIX}payload:{row[0]}" for row in rows)
        return [
            Batch(batch_id, project_id, payload, *counts)
            for (batch_id, project_id, *counts), payload in zip(rows, payloads, strict=True)
            if payload is not None  # erased meanwhile
        ]

    def ack(self, batch_ids: Sequence[int]) -> None:
        self._run_in_chunks(batch_ids, "ack")

    def nack(self, batch_ids: Sequence[int]) -> None:
        self._run_in_chunks(batch_ids, "nack", self.name)

    def park(self, batch_id: int, reason: str) -> None:
        self.queue.run("park", batch_id, reason.encode(errors="replace"))

    def _run_in_chunks(self, batch_ids: Sequence[int], *operation: str) -> None:
        for first in range(0, len(batch_ids), MAX_BATCHES_PER_CALL):
            self.queue.run(*operation, *batch_ids[first : first + MAX_BATCHES_PER_CALL])


def _is_forbidden(error: ResponseError) -> bool:
    """Whether the command is disabled on the server, or not granted to this user."""
    return isinstance(error, NoPermissionError) or bool(_FORBIDDEN.search(str(error)))


@contextmanager
def _unless_forbidden(file: str) -> Iterator[None]:
    try:
        yield
    except ResponseError as error:
        if not _is_forbidden(error):
            raise
        logger.warning("Redis does not let its %s be rewritten, where erased spans may stay: %s", file, error)


@contextmanager
def _translating_errors() -> Iterator[None]:
    try:
        yield
    except RedisError as error:
        # A connection error names the host, and this message may reach any client.
        reason = "" if isinstance(error, ConnectionError | TimeoutError) else f" ({error})"
        raise Unavailable(_("Redis, which holds the queue, is not available.") + reason) from error
