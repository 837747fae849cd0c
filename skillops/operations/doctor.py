"""The checks of `skillops doctor`: the settings, the data folder, each store, the worker and the backlog."""

import difflib
import os
import re
import shlex
import shutil
from collections.abc import Callable, Generator, Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

from django.conf import settings
from django.db import connection

from skillops.accounts.models import Project
from skillops.core import formatting, times
from skillops.core.errors import Conflict, Unavailable
from skillops.operations import redaction, stores
from skillops.settings import variables
from skillops.storage import queue, relational
from skillops.storage.clickhouse import diagnostics, migrations

OK, WARN, FAIL = "ok", "warn", "FAIL"
MIN_FREE_BYTES = 10**9
LOW_FREE_SHARE = 0.1
# These lose their files at a restart, or lack the locks and shared memory that SQLite needs.
UNSAFE_FILE_SYSTEMS = ("tmpfs", "ramfs", "nfs", "nfs4", "cifs", "smb3", "9p", "fuse.sshfs")
LOSS_WARNING = "A power cut would lose what was already confirmed."
MAX_HEALTHY_PARTS = 300  # in one ClickHouse partition
BACKLOG_WARN_S, BACKLOG_FAIL_S = 60, 600
CHECK_TIMEOUT_S = 10


class Result(NamedTuple):
    level: str
    message: str
    advice: str = ""


Check = Iterator[Result]  # a generator, so it does nothing until it is read
ReportLine = tuple[str, Result]  # what was checked, and the result


def run() -> Iterator[ReportLine]:
    """Run every check. A check that raises counts as a failure, and the others still run."""
    yield from _run_check("Settings", _check_settings())
    yield from _run_check("Data folder", _check_data_folder())
    database_up = yield from _run_check("Database", _check_database(), _connection_advice("DATABASE_URL"))
    queue_up = yield from _run_check("Queue", _with_timeout(_check_queue()), _connection_advice("REDIS_URL"))
    yield from _run_clickhouse_checks()
    for subject, check, can_run in (
        ("Worker", _check_worker(), database_up),
        ("Backlog", _check_backlog(), database_up and queue_up),
    ):
        if can_run:
            yield from _run_check(subject, check, "Fix what failed above, and run this again.")
        else:
            yield subject, Result(WARN, "not checked, as a store above is not answering")


def _run_clickhouse_checks() -> Iterator[ReportLine]:
    advice, nodes = _connection_advice("CLICKHOUSE_URL"), []

    def find_nodes() -> Check:
        nodes.extend(diagnostics.nodes())
        yield from ()  # there is nothing to report unless it fails

    all_up = yield from _run_check("ClickHouse", _with_timeout(find_nodes()), advice)
    for node in nodes if all_up else []:
        subject = f"ClickHouse {node.name}" if settings.CLICKHOUSE_CLUSTER else "ClickHouse"
        all_up &= yield from _run_check(subject, _with_timeout(_check_clickhouse_node(node)), advice)
    if all_up:
        yield from _run_check("ClickHouse", _with_timeout(_check_migrations(migrations.pending)), advice)


def _run_check(subject: str, check: Check, advice: str = "") -> Generator[ReportLine, None, bool]:
    """Yield the check's results, and return whether it finished without raising."""
    try:
        for result in check:
            yield subject, result
    except Exception as error:
        message = " ".join(_without_passwords(str(error)).partition("Stack trace")[0].split())[:400]
        # A conflict's own message says what to do.
        yield subject, Result(FAIL, message or repr(error), "" if isinstance(error, Conflict) else advice)
        return False
    return True


def _with_timeout(check: Check) -> Check:
    yield from stores.start_with_timeout(lambda: list(check), CHECK_TIMEOUT_S)()


def _connection_advice(setting: str) -> str:
    if not getattr(settings, setting):
        return "Start `skillops serve`, or set SKILLOPS_DATA_DIR to the folder that it uses."
    return f"Start that server, or correct SKILLOPS_{setting}. A new one needs `skillops prepare`."


def _without_passwords(text: str) -> str:
    for url in map(urlsplit, (settings.DATABASE_URL, settings.REDIS_URL, settings.CLICKHOUSE_URL)):
        for password in filter(None, [url.password, *parse_qs(url.query).get("password", [])]):
            text = text.replace(password, "…").replace(unquote(password), "…")
    return redaction.hide_secrets(text)


def _check_settings() -> Check:
    yield Result(OK, "every value is usable")
    declared = {name.removeprefix("SKILLOPS_") for name in variables.declared}
    for name in sorted(name.removeprefix("SKILLOPS_") for name in os.environ if name.startswith("SKILLOPS_")):
        if name not in declared and (similar := difflib.get_close_matches(name, declared, 1, 0.8)):
            yield Result(WARN, f"SKILLOPS_{name} is not a setting", f"Did you mean SKILLOPS_{similar[0]}?")
    if settings.DEBUG:
        advice = "Unset it: its error pages show code and settings to anyone."
        yield Result(FAIL if settings.PUBLIC_URL else WARN, "SKILLOPS_DEBUG is on", advice)
    if re.match(r"http://(?!(localhost|127\.0\.0\.1|\[::1\])(:|/|$))", settings.PUBLIC_URL):
        advice = "Passwords and tokens cross the network in the clear. Put a proxy with TLS in front."
        yield Result(WARN, "SKILLOPS_PUBLIC_URL is plain HTTP", advice)
    secret_key = os.environ.get("SKILLOPS_SECRET_KEY", "")
    if 0 < len(secret_key) < 32:
        advice = "A short one can be guessed. Use at least 32 random characters in a new installation."
        yield Result(WARN, "SKILLOPS_SECRET_KEY is short", advice)
    if settings.DATABASE_URL and not secret_key:
        advice = "Each machine would make its own. Set it to the content of the data folder's `secret-key`."
        yield Result(WARN, "SKILLOPS_SECRET_KEY is not set", advice)


def _check_data_folder() -> Check:
    folder: Path = settings.DATA_DIR
    if settings.DATABASE_URL and settings.REDIS_URL and settings.CLICKHOUSE_URL:
        yield Result(OK, "not needed, as every store is a service")
        return
    if not folder.is_dir():
        advice = "Run `skillops serve` once, or set SKILLOPS_DATA_DIR to the folder that it uses."
        yield Result(FAIL, f"{folder} does not exist", advice)
        return
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        yield Result(FAIL, f"{folder} cannot be written", "Run this as the user who owns the folder.")
        return
    yield Result(OK, f"{folder} can be written")
    if folder.stat().st_mode & 0o007:  # the permissions of "others"
        yield Result(WARN, "every user of this machine may open it", f"Run `chmod 700 {folder}`.")
    if (kind := _file_system(folder)) in UNSAFE_FILE_SYSTEMS:
        yield Result(WARN, f"it is on {kind}, which cannot keep data safe", "Move it to a local disk.")
    total, _, free = shutil.disk_usage(folder)
    yield free_space_result(free, total)


def _file_system(folder: Path) -> str:
    try:
        mounts = [line.split() for line in Path("/proc/self/mounts").read_text(errors="replace").splitlines()]
    except OSError:  # not Linux
        return ""
    kind_by_mount = {Path(mount.replace("\\040", " ")): kind for _, mount, kind, *_ in mounts}
    return next((kind_by_mount[path] for path in (folder, *folder.parents) if path in kind_by_mount), "")


def _check_database() -> Check:
    if connection.vendor == "sqlite":
        if not connection.is_in_memory_db():  # type: ignore[attr-defined]
            _require_file(Path(connection.settings_dict["NAME"]))
        yield Result(OK, f"SQLite {_query_value('SELECT sqlite_version()')}")
        state = _query_value("PRAGMA quick_check(1)")
        yield Result(OK if state == "ok" else FAIL, f"integrity: {state}", "Restore the latest backup.")
        synced = _query_value("PRAGMA synchronous") >= 2  # 2 is FULL
        yield Result(OK if synced else FAIL, f"commits are {'' if synced else 'not '}synced", LOSS_WARNING)
    else:
        yield Result(OK, f"PostgreSQL {_query_value('SHOW server_version').split()[0]}")
        for name in ("fsync", "synchronous_commit"):
            value, advice = _query_value(f"SHOW {name}"), f"Set it to on. {LOSS_WARNING}"
            yield Result(FAIL if value == "off" else OK, f"{name} is {value}", advice)
        if _query_value("SHOW transaction_read_only") == "on":
            yield Result(FAIL, "it is read-only", "Point SKILLOPS_DATABASE_URL at the primary.")
        yield clock_result(lambda: times.to_us(_query_value("SELECT clock_timestamp()")))
    try:
        yield from _check_migrations(relational.pending)
    except Conflict:
        yield Result(FAIL, "it was written by a newer SkillOps", "Upgrade this one.")


def _check_queue() -> Check:
    if settings.REDIS_URL:
        with stores.redis() as client:
            yield from _check_redis(client)
    else:
        _require_file(settings.DATA_DIR / "queue.sqlite3")
        queue.get().backlog(0)  # raises if the queue cannot be read; any project id would do
        yield Result(OK, "SQLite, synced before each answer")


def _check_redis(client: Any) -> Check:
    from redis import ResponseError

    info = client.info()
    supported = _version_parts(info["redis_version"]) >= [6, 2]
    yield Result(OK if supported else FAIL, f"Redis {info['redis_version']}", "The queue needs 6.2 or later.")
    appendonly, policy = "yes" if info.get("aof_enabled") else "no", info["maxmemory_policy"]
    try:
        appendfsync = client.config_get("appendfsync")["appendfsync"]
    except (ResponseError, KeyError):
        appendfsync = None
        yield Result(WARN, "appendfsync cannot be read", "Ask Redis's operator whether it is `always`.")
    for name, actual, required, consequence in (
        ("appendonly", appendonly, "yes", "A restart would lose accepted spans."),
        ("appendfsync", appendfsync, "always", LOSS_WARNING),
        ("maxmemory-policy", policy, "noeviction", "A full Redis would drop accepted spans."),
    ):
        if actual is not None:
            advice = f"Set `{name} {required}` in redis.conf. {consequence}"
            yield Result(OK if actual == required else FAIL, f"{name} is {actual}", advice)
    if info.get("aof_last_write_status", "ok") != "ok":
        yield Result(FAIL, "it cannot write its append-only file", "Free space on Redis's disk.")
    if info["role"] != "master":
        yield Result(FAIL, "it is a replica", "Point SKILLOPS_REDIS_URL at the primary.")
    if 0 < info["maxmemory"] < settings.QUEUE_MAX_BYTES:
        advice = "Raise it, or lower SKILLOPS_QUEUE_MAX_BYTES, so that the queue is full before Redis is."
        yield Result(WARN, f"maxmemory is only {formatting.size(info['maxmemory'])}", advice)
    yield clock_result(lambda: (now := client.time())[0] * times.SECOND + now[1])


def _check_clickhouse_node(node: diagnostics.Node) -> Check:
    stats, tested_major = diagnostics.node_stats(node), _version_parts(version("chdb-core"))[0]
    advice = f"SkillOps is tested on version {tested_major}. Upgrade if queries fail."
    is_recent = _version_parts(stats.version)[0] >= tested_major
    yield Result(OK if is_recent else WARN, f"version {stats.version}", advice)
    if unsynced := diagnostics.unsynced_tables(node):
        advice = f"Run `ALTER TABLE name MODIFY SETTING fsync_after_insert = 1` on each. {LOSS_WARNING}"
        yield Result(FAIL, f"inserts are not synced in: {', '.join(unsynced)}", advice)
    else:
        yield Result(OK, "inserts are synced")
    if stats.read_only_tables:
        yield Result(FAIL, f"read-only tables: {stats.read_only_tables}", "Check that Keeper is up.")
    if stats.max_parts > MAX_HEALTHY_PARTS:
        advice = "Merges are behind. Give ClickHouse more processor, memory or free disk."
        yield Result(WARN, f"a partition has {stats.max_parts} parts", advice)
    yield free_space_result(stats.free_bytes, stats.total_bytes)
    yield clock_result(partial(diagnostics.clock_us, node))


def _query_value(sql: str) -> Any:
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchone()[0]


def _require_file(path: Path) -> None:
    """Opening a missing file would create it."""
    if not path.exists():
        raise Unavailable(f"{path} does not exist")


def _version_parts(text: object) -> list[int]:
    return [int(part) for part in str(text).split(".") if part.isdecimal()]


def _check_worker() -> Check:
    silence_s = stores.worker_silence_s()  # since the last heartbeat
    text = "none has run" if silence_s is None else f"one ran {formatting.duration(silence_s * 1000)} ago"
    programs = "`skillops worker` and `skillops beat`" if settings.REDIS_URL else "`skillops serve`"
    yield Result(OK if stores.worker_alive(silence_s) else FAIL, text, f"Start {programs}, or read the log.")


def _check_backlog() -> Check:
    slugs = dict(Project.objects.values_list("id", "slug"))
    status = stores.start_queue(list(slugs))()
    if not status.up:
        raise Unavailable(status.problem)
    advice = "If the worker and ClickHouse are up, more arrives than they can store: add workers or cores."
    if status.full:
        yield Result(FAIL, "the queue is full, so intake answers 429", advice)
    span_count = sum(backlog.pending for backlog in status.backlogs.values())
    oldest_s = max(map(stores.oldest_age_s, status.backlogs.values()), default=0)
    age_note = f", the oldest for {formatting.duration(oldest_s * 1000)}" if span_count else ""
    level = FAIL if oldest_s > BACKLOG_FAIL_S else WARN if oldest_s > BACKLOG_WARN_S else OK
    yield Result(level, f"spans waiting: {span_count:,}{age_note}", advice)
    parked = {slugs[pk]: backlog.parked for pk, backlog in status.backlogs.items() if backlog.parked}
    for slug, count in parked.items():
        advice = f"`skillops parked --project {shlex.quote(slug)}` says why; add --replay once that is fixed."
        yield Result(FAIL, f"parked batches in {slug}: {count}", advice)
    if not parked:
        yield Result(OK, "no batch is parked")


def free_space_result(free: int, total: int) -> Result:
    advice = "Enlarge the disk, or shorten a project's retention."
    level = FAIL if free < MIN_FREE_BYTES else WARN if free < LOW_FREE_SHARE * total else OK
    return Result(level, f"{formatting.size(free)} free of {formatting.size(total)}", advice)


def clock_result(read_us: Callable[[], int]) -> Result:
    before_us, remote_us, after_us = times.now_us(), read_us(), times.now_us()
    # Count only the difference that the round trip cannot explain.
    skew_s = max(before_us - remote_us, remote_us - after_us, 0) / times.SECOND
    level = FAIL if skew_s > 30 else WARN if skew_s > 2 else OK
    advice = "Run NTP on both machines. Queue ages, alerts and guards compare times from several clocks."
    return Result(level, f"its clock is {skew_s:.1f} s from this machine's", advice)


def _check_migrations(list_pending: Callable[[], list[str]]) -> Check:
    if pending := list_pending():
        advice = "Restart `skillops serve` or, with services, run `skillops prepare`."
        yield Result(FAIL, f"pending migrations: {len(pending)}, from {pending[0]}", advice)
    else:
        yield Result(OK, "no migration is pending")
