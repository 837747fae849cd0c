"""Each store: whether it answers, its version, its migrations, and whether it keeps what it confirms."""

from collections.abc import Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from django.conf import settings
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from skillops.core import formatting, times
from skillops.core.errors import Unavailable
from skillops.operations import stores
from skillops.operations.doctor import results
from skillops.operations.doctor.results import FAIL, OK, WARN, Result
from skillops.storage import queue
from skillops.storage.clickhouse import diagnostics, migrations

LOSES = "A power cut would lose what was already confirmed."
MANY_PARTS = 300


def database() -> Iterator[Result]:
    if connection.vendor == "sqlite":
        if not connection.is_in_memory_db():  # type: ignore[attr-defined]
            _require(Path(connection.settings_dict["NAME"]))
        yield Result(OK, f"SQLite {_one('SELECT sqlite_version()')}")
        state = _one("PRAGMA quick_check(1)")
        yield Result(OK if state == "ok" else FAIL, f"integrity: {state}", "Restore the latest backup.")
        synced = _one("PRAGMA synchronous") >= 2
        yield Result(OK if synced else FAIL, f"commits are {'' if synced else 'not '}synced", LOSES)
    else:
        yield Result(OK, f"PostgreSQL {_one('SHOW server_version').split()[0]}")
        for name in ("fsync", "synchronous_commit"):
            value = _one(f"SHOW {name}")
            yield Result(FAIL if value == "off" else OK, f"{name} is {value}", f"Set it to on. {LOSES}")
        if _one("SHOW transaction_read_only") == "on":
            yield Result(FAIL, "it is read-only", "Point SKILLOPS_DATABASE_URL at the primary.")
        yield results.clock(lambda: times.to_us(_one("SELECT clock_timestamp()")))
    executor = MigrationExecutor(connection)
    loader = executor.loader
    unknown = set(loader.applied_migrations) - set(loader.graph.nodes)
    if any(app in loader.migrated_apps for app, _ in unknown):
        yield Result(FAIL, "it was written by a newer SkillOps", "Upgrade this one.")
    yield results.migrations([str(step) for step, _ in executor.migration_plan(loader.graph.leaf_nodes())])


def waiting() -> Iterator[Result]:
    if settings.REDIS_URL:
        with stores.redis() as client:
            yield from _redis(client)
    else:
        _require(settings.DATA_DIR / "queue.sqlite3")
        queue.get().backlog(0)
        yield Result(OK, "SQLite, synced before each answer")


def _redis(client: Any) -> Iterator[Result]:
    from redis import ResponseError

    info = client.info()
    recent = _numbers(info["redis_version"]) >= [6, 2]
    yield Result(OK if recent else FAIL, f"Redis {info['redis_version']}", "The queue needs 6.2 or later.")
    found = {
        "appendonly": "yes" if info.get("aof_enabled") else "no",
        "maxmemory-policy": info["maxmemory_policy"],
    }
    try:
        found["appendfsync"] = client.config_get("appendfsync")["appendfsync"]
    except (ResponseError, KeyError):
        yield Result(WARN, "appendfsync cannot be read", "Ask Redis's operator whether it is `always`.")
    for name, needed, harm in (
        ("appendonly", "yes", "A restart would lose accepted spans."),
        ("appendfsync", "always", LOSES),
        ("maxmemory-policy", "noeviction", "A full Redis would drop accepted spans."),
    ):
        if name in found:
            advice = f"Set `{name} {needed}` in redis.conf. {harm}"
            yield Result(OK if found[name] == needed else FAIL, f"{name} is {found[name]}", advice)
    if info.get("aof_last_write_status", "ok") != "ok":
        yield Result(FAIL, "it cannot write its append-only file", "Free space on Redis's disk.")
    if info["role"] != "master":
        yield Result(FAIL, "it is a replica", "Point SKILLOPS_REDIS_URL at the primary.")
    if 0 < info["maxmemory"] < settings.QUEUE_MAX_BYTES:
        advice = "Raise it, or lower SKILLOPS_QUEUE_MAX_BYTES, so that the queue is full before Redis is."
        yield Result(WARN, f"maxmemory is only {formatting.size(info['maxmemory'])}", advice)
    yield results.clock(lambda: (now := client.time())[0] * times.SECOND + now[1])


def clickhouse_node(node: diagnostics.Node) -> Iterator[Result]:
    server, tested = diagnostics.node_stats(node), _numbers(version("chdb-core"))[0]
    advice = f"SkillOps is tested on version {tested}. Upgrade if queries fail."
    yield Result(OK if _numbers(server.version)[0] >= tested else WARN, f"version {server.version}", advice)
    if unsynced := diagnostics.unsynced_tables(node):
        advice = f"Run `ALTER TABLE name MODIFY SETTING fsync_after_insert = 1` on each. {LOSES}"
        yield Result(FAIL, f"inserts are not synced in: {', '.join(unsynced)}", advice)
    else:
        yield Result(OK, "inserts are synced")
    if server.read_only_tables:
        yield Result(FAIL, f"read-only tables: {server.read_only_tables}", "Check that Keeper is up.")
    if server.max_parts > MANY_PARTS:
        advice = "Merges are behind. Give ClickHouse more processor, memory or free disk."
        yield Result(WARN, f"a partition has {server.max_parts} parts", advice)
    advice = "Enlarge the disk, or shorten a project's retention."
    yield results.free_space(server.free_bytes, server.total_bytes, advice)
    yield results.clock(partial(diagnostics.clock_us, node))


def clickhouse_schema() -> Iterator[Result]:
    yield results.migrations(migrations.pending())


def _one(sql: str) -> Any:
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchone()[0]


def _require(path: Path) -> None:
    """Opening a missing file would create it."""
    if not path.exists():
        raise Unavailable(f"{path} does not exist")


def _numbers(text: object) -> list[int]:
    return [int(part) for part in str(text).split(".") if part.isdecimal()]
