"""The one door to ClickHouse: every statement is scoped to a project, bound and limited here."""

import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from clickhouse_driver import Client, errors
from django.conf import settings
from django.utils.translation import gettext as _

from skillops.errors import Unavailable
from skillops.telemetry.errors import TooHeavy

Code = errors.ErrorCodes
TOO_HEAVY = {Code.TIMEOUT_EXCEEDED, Code.MEMORY_LIMIT_EXCEEDED}
# Faults of the server's state rather than of the statement: the same one may work later.
PASSING = {
    Code.CANNOT_WRITE_TO_FILE_DESCRIPTOR,
    Code.CANNOT_OPEN_FILE,
    Code.CANNOT_FSYNC,
    Code.NOT_ENOUGH_SPACE,
    Code.TOO_MANY_PARTS,
    Code.TOO_MANY_SIMULTANEOUS_QUERIES,
    Code.TABLE_IS_READ_ONLY,
    Code.UNKNOWN_DATABASE,
    Code.UNKNOWN_TABLE,
    Code.QUERY_WAS_CANCELLED,
    Code.ABORTED,
    Code.NETWORK_ERROR,
    Code.SOCKET_TIMEOUT,
    Code.ALL_CONNECTION_TRIES_FAILED,
    Code.STD_EXCEPTION,  # how the file system's errors, such as a full disk, arrive
    516,  # AUTHENTICATION_FAILED
}

SETTINGS = {
    # The server converts plain strings far faster than the driver builds dictionaries.
    "low_cardinality_allow_in_native_format": 0,
    "prefer_column_name_to_alias": 1,
    "do_not_merge_across_partitions_select_final": 1,
    # An import may reach back to 2000, which is more months than the default allows.
    "max_partitions_per_insert_block": 0,
    # The default hands each read to another thread, which costs more than reading a few granules.
    "local_filesystem_read_method": "pread",
    "async_insert": 0,
    "calculate_text_stack_trace": 0,
    "distributed_foreground_insert": 1,
}

# For FINAL over few rows, where finding the ranges that need no merging takes longer than merging them.
FEW_ROWS = {"split_parts_ranges_into_intersecting_and_non_intersecting_final": 0}

_local = threading.local()


class Table(NamedTuple):
    """Values sent beside a query, for lists too long to write into it."""

    name: str
    columns: Sequence[tuple[str, str]]
    rows: Sequence[tuple[Any, ...]]


def select(
    project_id: int,
    sql: str,
    values: Mapping[str, Any] | None = None,
    *,
    tables: Sequence[Table] = (),
    tuning: Mapping[str, Any] | None = None,
) -> list[tuple[Any, ...]]:
    """Run `sql`, which must use %(project)s, with `values` bound to its other placeholders."""
    if "%(project)s" not in sql:
        raise ValueError("a query must be scoped to a project")
    bound = {name: _checked(value) for name, value in (values or {}).items()} | {"project": project_id}
    limits = {"max_execution_time": settings.QUERY_TIMEOUT_S, "max_memory_usage": settings.QUERY_MEMORY_BYTES}
    external = [{"name": t.name, "structure": list(t.columns), "data": list(t.rows)} for t in tables]
    with _client() as client:
        return client.execute(sql, bound, external_tables=external, settings=limits | dict(tuning or {}))


def insert(project_id: int, table: str, names: Sequence[str], columns: Sequence[Sequence[Any]]) -> None:
    with _client() as client:
        client.execute(
            f"INSERT INTO {table} (project, {', '.join(names)}) VALUES",
            [[project_id] * len(columns[0]), *columns],
            columnar=True,
        )


def administer(sql: str, values: Mapping[str, Any] | None = None) -> list[tuple[Any, ...]]:
    """Run a statement that concerns no project's data: a migration or a health check."""
    with _client() as client:
        return client.execute(sql, {name: _checked(v) for name, v in values.items()} if values else None)


def on_every_node(
    project_id: int, sql: str, values: Mapping[str, Any] | None = None, *, tables: Sequence[Table] = ()
) -> list[tuple[Any, ...]]:
    """Run `sql` on the tables that really hold the rows, without limits, and join the nodes' answers.

    For mutations, and for `system` tables with `database = currentDatabase()`.
    """
    bound = {name: _checked(value) for name, value in (values or {}).items()} | {"project": project_id}
    external = [{"name": t.name, "structure": list(t.columns), "data": list(t.rows)} for t in tables]
    with _client() as client:
        return client.execute(sql, bound, external_tables=external)


def create_database() -> None:
    url = urlsplit(_url())
    if name := url.path.strip("/"):
        with _translating_errors(), Client.from_url(url._replace(path="/system").geturl()) as client:
            client.execute(f"CREATE DATABASE IF NOT EXISTS `{name}`")


def _checked(value: Any) -> Any:
    """The driver escapes only some types, and writes the rest into the statement as they are."""
    if isinstance(value, list | tuple):
        return type(value)(map(_checked, value))
    if type(value) not in (str, int, float, bool):
        raise TypeError(f"cannot bind a {type(value).__name__}")
    return value


def _url() -> str:
    if settings.CLICKHOUSE_URL:
        return settings.CLICKHOUSE_URL
    try:
        return (settings.DATA_DIR / "clickhouse" / "url").read_text()
    except FileNotFoundError:
        raise Unavailable(
            "ClickHouse is not configured: run `skillops serve`, or set SKILLOPS_CLICKHOUSE_URL"
        ) from None


@contextmanager
def _client() -> Iterator[Client]:
    # A client is safe neither across threads nor across a fork.
    owner = (os.getpid(), _url())
    if getattr(_local, "owner", None) != owner:
        _local.client, _local.owner = Client.from_url(_url()), owner
        _local.client.settings.update(SETTINGS)
    try:
        with _translating_errors():
            yield _local.client
    except BaseException:
        _local.owner = None
        _local.client.disconnect()
        raise


@contextmanager
def _translating_errors() -> Iterator[None]:
    try:
        yield
    except errors.ServerException as error:
        # The whole server's memory limit has the same code, but strikes whichever query comes next.
        if error.code in TOO_HEAVY and "(total) memory limit" not in error.message:
            raise TooHeavy(_("The query ran out of time or memory. Try a shorter period.")) from error
        if error.code in PASSING | TOO_HEAVY:
            reason = error.message.partition("Stack trace")[0].strip()
            raise Unavailable(_("ClickHouse cannot work just now: %s") % reason) from error
        raise
    except (errors.NetworkError, errors.SocketTimeoutError, EOFError, OSError) as error:
        raise Unavailable(_("ClickHouse is not answering.")) from error
