"""The one door to ClickHouse: every statement is scoped to a project, bound and limited here."""

import os
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from clickhouse_driver import Client, errors
from django.conf import settings
from django.utils.translation import gettext as _

from skillops.core.errors import Conflict, Unavailable
from skillops.storage.clickhouse.errors import NoKeeper, QueryTooHeavy

Code = errors.ErrorCodes
TOO_HEAVY = {Code.TIMEOUT_EXCEEDED, Code.MEMORY_LIMIT_EXCEEDED}
# Faults of the server's state rather than of the statement: the same one may work later.
PASSING = {
    Code.CANNOT_WRITE_TO_FILE_DESCRIPTOR,
    Code.CANNOT_OPEN_FILE,
    Code.CANNOT_FSYNC,
    Code.NOT_ENOUGH_SPACE,
    Code.CORRUPTED_DATA,
    Code.CHECKSUM_DOESNT_MATCH,
    Code.CANNOT_READ_ALL_DATA,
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
    Code.ATTEMPT_TO_READ_AFTER_EOF,  # a shard was killed in mid-answer
    Code.TOO_LESS_LIVE_REPLICAS,
    Code.UNKNOWN_STATUS_OF_INSERT,
    Code.KEEPER_EXCEPTION,
    Code.NO_ZOOKEEPER,
    Code.READONLY,
    497,  # ACCESS_DENIED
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
    # Rows replace each other anyway, and a block that is sent again after an erasure must count.
    "deduplicate_insert": "disable",
    "deduplicate_insert_select": "disable",
}

FOR_ADMINISTRATION = {
    # Replicas are altered in turn, and one that has not yet applied the last change refuses the next.
    "alter_sync": 2,
    # `restore --replace` drops tables, which ClickHouse refuses above 50 GB.
    "max_table_size_to_drop": 0,
}

# For FINAL over few rows, where finding the ranges that need no merging takes longer than merging them.
FEW_ROWS = {"split_parts_ranges_into_intersecting_and_non_intersecting_final": 0}

LOST_WRITES = "SELECT 1 FROM system.events WHERE event = 'WriteBufferFromFileDescriptorWriteFailed'"

_local = threading.local()


class ExternalTable(NamedTuple):
    """Values sent beside a query, for lists too long to write into it."""

    name: str
    columns: Sequence[tuple[str, str]]
    rows: Sequence[tuple[Any, ...]]


class Node(NamedTuple):
    """A server, and its database of the tables that really hold rows."""

    name: str  # HOST:PORT
    shard: int
    database: str

    @property
    def on_system_database(self) -> "Node":
        """The same server, for when that database may not exist."""
        return self._replace(database="system")


def select(
    project_id: int,
    sql: str,
    values: Mapping[str, Any] | None = None,
    *,
    tables: Sequence[ExternalTable] = (),
    query_settings: Mapping[str, Any] | None = None,
) -> list[tuple[Any, ...]]:
    """Run `sql`, which must use %(project)s, with `values` bound to its other placeholders."""
    if "%(project)s" not in sql:
        raise ValueError("a query must be scoped to a project")
    bound = {name: _checked(value) for name, value in (values or {}).items()} | {"project": project_id}
    limits = {"max_execution_time": settings.QUERY_TIMEOUT_S, "max_memory_usage": settings.QUERY_MEMORY_BYTES}
    external = _external(tables)
    with _client() as client:
        rows = client.execute(
            sql, bound, external_tables=external, settings=limits | dict(query_settings or {})
        )
        if sql.lstrip().startswith("INSERT"):
            _require_written(client)
        return rows


def stream(project_id: int, sql: str, *, as_bytes: bool = False) -> Iterator[tuple[Any, ...]]:
    """The rows of a query that is too long to hold in memory or to limit in time."""
    if "%(project)s" not in sql:
        raise ValueError("a query must be scoped to a project")
    query_settings = {"strings_as_bytes": as_bytes, "max_block_size": 4096, "max_threads": 1}
    with _client() as client:
        yield from client.execute_iter(sql, {"project": project_id}, settings=query_settings)


def insert(project_id: int, table: str, names: Sequence[str], columns: Sequence[Sequence[Any]]) -> None:
    with _client() as client:
        client.execute(
            f"INSERT INTO {table} (project, {', '.join(names)}) VALUES",
            [[project_id] * len(columns[0]), *columns],
            columnar=True,
        )
        _require_written(client)


def on_every_node(
    project_id: int,
    sql: str,
    values: Mapping[str, Any] | None = None,
    *,
    tables: Sequence[ExternalTable] = (),
) -> list[tuple[Any, ...]]:
    """Run `sql` on the tables that really hold the rows, without limits, and join the nodes' answers.

    For mutations, and for `system` tables with `database = currentDatabase()`.
    """
    bound = {name: _checked(value) for name, value in (values or {}).items()} | {"project": project_id}
    rows = []
    for node in nodes():
        with _client(node) as client:
            rows += client.execute(sql, bound, external_tables=_external(tables))
    return rows


def execute_admin(
    sql: str, values: Mapping[str, Any] | None = None, *, node: Node | None = None
) -> list[tuple[Any, ...]]:
    """Run a statement that concerns no project's data: a migration or a health check."""
    bound = {name: _checked(value) for name, value in values.items()} if values else None
    with _client(node) as client:
        return client.execute(sql, bound, settings=FOR_ADMINISTRATION)


def database() -> str:
    return urlsplit(_url()).path.strip("/") or "default"


def nodes() -> list[Node]:
    """Every server of the cluster, by shard; or else the one server."""
    entry = Node(urlsplit(_url()).netloc.rpartition("@")[2], 1, database())
    if not (cluster := settings.CLICKHOUSE_CLUSTER):
        return [entry]
    members = execute_admin(
        "SELECT host_name, port, shard_num FROM system.clusters WHERE cluster = %(cluster)s"
        " ORDER BY shard_num, replica_num",
        {"cluster": cluster},
        node=entry.on_system_database,
    )
    if not members:
        raise Conflict(f"ClickHouse at {entry.name} knows no cluster named {cluster}")
    return [
        Node(f"[{host}]:{port}" if ":" in host else f"{host}:{port}", shard, f"{entry.database}_local")
        for host, port, shard in members
    ]


def _require_written(client: Client) -> None:
    """chdb's engine, unlike a ClickHouse server, only counts a write that fails, and reports success."""
    if settings.CLICKHOUSE_URL:
        return
    socket = client.connection.socket
    # On another connection it may be a restarted engine, whose count began again.
    if client.execute(LOST_WRITES) or client.connection.socket is not socket:
        raise Unavailable(_("ClickHouse could not write to its disk, which may be full."))


def _external(tables: Sequence[ExternalTable]) -> list[dict[str, Any]]:
    return [{"name": t.name, "structure": list(t.columns), "data": list(t.rows)} for t in tables]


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
def _client(node: Node | None = None) -> Iterator[Client]:
    url = _url()
    if node:
        parts = urlsplit(url)
        login, at, _address = parts.netloc.rpartition("@")
        url = parts._replace(netloc=f"{login}{at}{node.name}", path=f"/{node.database}").geturl()
    # A client is safe neither across threads nor across a fork.
    if getattr(_local, "pid", None) != os.getpid():
        _local.clients, _local.pid = {}, os.getpid()
    if (client := _local.clients.pop(url, None)) is None:
        client = Client.from_url(url)
        client.settings.update(SETTINGS)
        if settings.CLICKHOUSE_CLUSTER and not node:
            client.settings.update(_cluster_settings())
    try:
        with _translating_errors():
            yield client
    except BaseException:
        client.disconnect()
        raise
    _local.clients[url] = client


def _cluster_settings() -> dict[str, Any]:
    replicas = min(Counter(node.shard for node in nodes()).values())
    return {
        # A subquery may concern a session, whose traces lie on several shards.
        "distributed_product_mode": "global",
        # Settling and rollups read what was just written, from any replica. So every one must have it.
        "insert_quorum": replicas if replicas > 1 else 0,
        "insert_quorum_timeout": 20_000,
    }


@contextmanager
def _translating_errors() -> Iterator[None]:
    try:
        yield
    except errors.ServerException as error:
        # The whole server's memory limit has the same code, but strikes whichever query comes next.
        if error.code in TOO_HEAVY and "(total) memory limit" not in error.message:
            raise QueryTooHeavy(_("The query ran out of time or memory. Try a shorter period.")) from error
        if error.code == Code.NO_ZOOKEEPER and "without ZooKeeper" in error.message:
            raise NoKeeper(error.message.partition("Stack trace")[0].strip()) from error
        if error.code in PASSING | TOO_HEAVY:
            reason = error.message.partition("Stack trace")[0].strip()
            raise Unavailable(_("ClickHouse cannot work just now: %s") % reason) from error
        raise
    except (errors.NetworkError, errors.SocketTimeoutError, EOFError, OSError) as error:
        raise Unavailable(_("ClickHouse is not answering.")) from error


def in_ranges(column: str, ranges: Iterable[tuple[int, int]], unit: int = 1) -> str:
    """SQL for a column that lies in one of these half-open ranges of units."""
    return " OR ".join(f"({column} >= {a * unit} AND {column} < {b * unit})" for a, b in ranges) or "0"
