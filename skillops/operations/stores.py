"""Reads the health and size of each store. An outage is reported in the result, never raised.

A `start_` function begins reading in a thread and returns a function that waits for the result, so that all
the stores are asked at the same time.
"""

import shutil
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from django.conf import settings
from django.db import Error, connection
from django.utils import timezone, translation
from django.utils.translation import gettext as _

from skillops.core import times
from skillops.core.errors import Conflict, QueueFull, Unavailable
from skillops.operations import redaction
from skillops.operations.heartbeat.models import HEARTBEAT_EVERY_S, Pulse
from skillops.storage import queue, redis_client
from skillops.storage.clickhouse import diagnostics
from skillops.storage.queue.base import Backlog

TIMEOUT_S = 4  # Prometheus gives up on a scrape after ten seconds
WORKER_LOST_AFTER_S = 6 * HEARTBEAT_EVERY_S
T = TypeVar("T")

# Bounds the threads that hang. With no slot free, a call is not started and simply times out.
_thread_slots = threading.Semaphore(64)


def start_with_timeout(function: Callable[[], T], seconds: float = TIMEOUT_S) -> Callable[[], T]:
    """Run `function` in a thread, and return a function that waits for its result or raises Unavailable.

    A call to a frozen or unplugged store can otherwise hang for minutes. `function` must not use Django's
    database, whose connections belong to their threads.
    """
    future: Future[T] = Future()

    @translation.override(translation.get_language())
    def run() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)
        finally:
            _thread_slots.release()

    if _thread_slots.acquire(blocking=False):
        # Not a thread pool, since Python waits for a pool's threads before it exits.
        threading.Thread(target=run, daemon=True).start()
    deadline = time.monotonic() + seconds

    def wait() -> T:
        try:
            return future.result(max(deadline - time.monotonic(), 0))
        except TimeoutError:
            raise Unavailable(_("No answer came within %d seconds.") % seconds) from None

    return wait


@dataclass
class StoreStatus:
    role: str  # database, queue or clickhouse
    product: str  # such as SQLite or Redis
    node: str = ""  # the node's name, in a ClickHouse cluster
    up: bool = True
    problem: str = ""  # why it is down, or what is wrong though it is up
    stored_bytes: int | None = None  # what SkillOps keeps in it
    free_bytes: int | None = None  # this and `total_bytes` are of its disk, or of Redis's maxmemory
    total_bytes: int | None = None
    server: diagnostics.NodeStats | None = None  # this and `shard` are only for ClickHouse
    shard: int = 1
    full: bool = False  # this and `backlogs` are only for the queue
    backlogs: dict[int, Backlog] = field(default_factory=dict)  # by project id

    def failed(self, problem: object) -> "StoreStatus":
        self.up, self.problem = False, redaction.hide_secrets(str(problem))
        return self

    def measure_files(self, file_prefix: str) -> None:
        self.stored_bytes = 0
        for path in settings.DATA_DIR.glob(f"{file_prefix}*"):
            with suppress(OSError):  # SQLite may delete its write-ahead log meanwhile
                self.stored_bytes += path.stat().st_size
        with suppress(OSError):
            self.total_bytes, _used, self.free_bytes = shutil.disk_usage(settings.DATA_DIR)


def database() -> StoreStatus:
    store = StoreStatus("database", connection.display_name)
    try:
        with connection.cursor() as cursor:
            if connection.vendor == "sqlite":
                cursor.execute("SELECT count(*) FROM django_migrations")
                store.measure_files("skillops.sqlite3")
            else:
                cursor.execute("SELECT pg_database_size(current_database())")
                [store.stored_bytes] = cursor.fetchone()
    except Error:
        return store.failed(_("The database is not answering."))
    return store


def worker_silence_s() -> float | None:
    """How long ago any worker last ran, if one ever did."""
    last_run_at = Pulse.objects.values_list("at", flat=True).first()  # the heartbeat's only row
    return max((timezone.now() - last_run_at).total_seconds(), 0) if last_run_at else None


def worker_alive(silence_s: float | None) -> bool:
    return silence_s is not None and silence_s < WORKER_LOST_AFTER_S


def oldest_age_s(backlog: Backlog) -> float:
    accepted_us = backlog.oldest_pending_us
    return max(times.now_us() - accepted_us, 0) / times.SECOND if accepted_us else 0


def redis() -> Any:
    return redis_client.connect(settings.REDIS_URL, TIMEOUT_S)


def start_queue(project_ids: Sequence[int]) -> Callable[[], StoreStatus]:
    template = StoreStatus("queue", "Redis" if settings.REDIS_URL else "SQLite")
    return _start_reading(template, partial(_read_queue, project_ids))


def start_clickhouse() -> Callable[[], list[StoreStatus]]:
    template = StoreStatus("clickhouse", "ClickHouse")
    try:
        nodes = start_with_timeout(diagnostics.nodes)()
    except (Unavailable, Conflict) as error:
        statuses = [template.failed(error)]
        return lambda: statuses
    waiters = []
    for node in nodes:
        # The embedded server's port changes at every start, which would make a poor label.
        store = replace(template, node=node.name if settings.CLICKHOUSE_CLUSTER else "", shard=node.shard)
        waiters.append(_start_reading(store, partial(_read_node, node)))
    return lambda: [wait() for wait in waiters]


def _start_reading(template: StoreStatus, read: Callable[[StoreStatus], None]) -> Callable[[], StoreStatus]:
    store = replace(template)  # a copy, since a thread that has timed out may still write to it
    wait_for_read = start_with_timeout(partial(read, store))

    def wait() -> StoreStatus:
        try:
            wait_for_read()
        except Exception as error:  # whatever a driver raises, such as for a missing grant
            return template.failed(str(error).partition("Stack trace")[0].strip()[:500])
        return store

    return wait


def _read_queue(project_ids: Sequence[int], store: StoreStatus) -> None:
    store.backlogs = {project_id: queue.get().backlog(project_id) for project_id in project_ids}
    try:
        queue.get().check()
    except QueueFull:
        store.full, store.problem = True, _("The queue is full, so new events are being refused.")
    if not settings.REDIS_URL:
        store.measure_files("queue.sqlite3")
        return
    with redis() as client:
        memory = client.info("memory")
    store.stored_bytes = memory["used_memory"]
    if max_bytes := memory.get("maxmemory"):
        store.total_bytes, store.free_bytes = max_bytes, max(max_bytes - memory["used_memory"], 0)


def _read_node(node: diagnostics.Node, store: StoreStatus) -> None:
    stats = store.server = diagnostics.node_stats(node)
    store.stored_bytes = stats.stored_bytes
    store.free_bytes, store.total_bytes = stats.free_bytes, stats.total_bytes
    if stats.read_only_tables:
        store.problem = _("Its tables are read-only, as they are while Keeper is not answering.")
