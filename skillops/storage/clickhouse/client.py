"""The ClickHouse client. It scopes every query to a project, binds its values and sets its limits."""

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

from skillops.core.errors import Conflict, QueryTooHeavy, Unavailable

Code = errors.ErrorCodes
LIMIT_ERRORS = {Code.TIMEOUT_EXCEEDED, Code.MEMORY_LIMIT_EXCEEDED}
# These errors come from the server's state and not from the statement, so a retry may succeed.
TRANSIENT_ERRORS = {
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
    Code.ATTEMPT_TO_READ_AFTER_EOF,  # a shard was killed while answering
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
    # The tables drop duplicates themselves, and a block that is sent again after an erasure must be stored.
    "deduplicate_insert": "disable",
    "deduplicate_insert_select": "disable",
}

ADMIN_SETTINGS = {
    # Wait for every replica: a replica that has not yet applied the last ALTER refuses the next.
    "alter_sync": 2,
    # `restore --replace` drops tables, which ClickHouse refuses above 50 GB.
    "max_table_size_to_drop": 0,
}

# Settings for a FINAL query over few rows, where merging them all is faster than finding ranges to skip.
FEW_ROWS = {"split_parts_ranges_into_intersecting_and_non_intersecting_final": 0}

# Returns a row if a write to disk has failed since ClickHouse started.
LOST_WRITES = "SELECT 1 FROM system.events WHERE event = 'WriteBufferFromFileDescriptorWriteFailed'"

_thread_local = threading.local()


class NoKeeper(Unavailable):
    """The server is configured with neither ClickHouse Keeper nor ZooKeeper."""


class ExternalTable(NamedTuple):
    """A temporary table sent with a query, for lists that are too long to write into its text."""

    name: str
    columns: Sequence[tuple[str, str]]
    rows: Sequence[tuple[Any, ...]]

    @classmethod
    def of_strings(cls, name: str, column: str, values: Iterable[str]) -> "ExternalTable":
        return cls(name, [(column, "String")], [(value,) for value in values])


class Node(NamedTuple):
    """One ClickHouse server, and the database that holds its local (not `Distributed`) tables."""

    name: str  # HOST:PORT
    shard: int
    database: str

    @property
    def on_system_database(self) -> "Node":
        """The same server, for statements that must work before our database exists."""
        return self._replace(database="system")


def select(
    project_id: int,
    sql: str,
    values: Mapping[str, Any] | None = None,
    *,
    tables: Sequence[ExternalTable] = (),
    query_settings: Mapping[str, Any] | None = None,
) -> list[tuple[Any, ...]]:
    """Run a SELECT or an INSERT ... SELECT. It must use %(project)s; `values` fill its other placeholders."""
    _require_project(sql)
    bound_values = _bind(values) | {"project": project_id}
    limits = {"max_execution_time": settings.QUERY_TIMEOUT_S, "max_memory_usage": settings.QUERY_MEMORY_BYTES}
    limits |= query_settings or {}
    with _connect() as client:
        rows = client.execute(sql, bound_values, external_tables=_driver_tables(tables), settings=limits)
        if sql.lstrip().startswith("INSERT"):
            _require_written(client)
        return rows


def select_value(project_id: int, sql: str, values: Mapping[str, Any] | None = None) -> Any:
    """Run a query that returns exactly one value."""
    [(value,)] = select(project_id, sql, values)
    return value


def stream(project_id: int, sql: str, *, as_bytes: bool = False) -> Iterator[tuple[Any, ...]]:
    """Yield the rows of a query that is too large to hold in memory, with no time limit."""
    _require_project(sql)
    query_settings = {"strings_as_bytes": as_bytes, "max_block_size": 4096, "max_threads": 1}
    with _connect() as client:
        yield from client.execute_iter(sql, {"project": project_id}, settings=query_settings)


def insert(project_id: int, table: str, names: Sequence[str], columns: Sequence[Sequence[Any]]) -> None:
    sql = f"INSERT INTO {table} (project, {', '.join(names)}) VALUES"
    with _connect() as client:
        client.execute(sql, [[project_id] * len(columns[0]), *columns], columnar=True)
        _require_written(client)


def on_every_node(
    project_id: int,
    sql: str,
    values: Mapping[str, Any] | None = None,
    *,
    tables: Sequence[ExternalTable] = (),
) -> list[tuple[Any, ...]]:
    """Run `sql` on each node's local tables, without limits, and concatenate the results.

    Use it for mutations, and for `system` tables with `database = currentDatabase()`.
    """
    bound_values = _bind(values) | {"project": project_id}
    rows = []
    for node in nodes():
        with _connect(node) as client:
            rows += client.execute(sql, bound_values, external_tables=_driver_tables(tables))
    return rows


def execute_admin(
    sql: str, values: Mapping[str, Any] | None = None, *, node: Node | None = None
) -> list[tuple[Any, ...]]:
    """Run a statement that concerns no project's data: a migration or a health check."""
    with _connect(node) as client:
        return client.execute(sql, _bind(values) or None, settings=ADMIN_SETTINGS)


def database() -> str:
    return urlsplit(_url()).path.strip("/") or "default"


def nodes() -> list[Node]:
    """Return the cluster's servers in shard order, or the one server if there is no cluster."""
    entry_node = Node(urlsplit(_url()).netloc.rpartition("@")[2], 1, database())
    if not (cluster := settings.CLICKHOUSE_CLUSTER):
        return [entry_node]
    servers = execute_admin(
        "SELECT host_name, port, shard_num FROM system.clusters WHERE cluster = %(cluster)s"
        " ORDER BY shard_num, replica_num",
        {"cluster": cluster},
        node=entry_node.on_system_database,
    )
    if not servers:
        raise Conflict(f"ClickHouse at {entry_node.name} knows no cluster named {cluster}")
    return [
        Node(f"[{host}]:{port}" if ":" in host else f"{host}:{port}", shard, f"{entry_node.database}_local")
        for host, port, shard in servers
    ]


def without_stack_trace(message: str) -> str:
    return message.partition("Stack trace")[0]


def _require_written(client: Client) -> None:
    """Raise if a disk write failed. The embedded engine counts the failure, but still reports success."""
    if settings.CLICKHOUSE_URL:  # a separate server, which reports such failures itself
        return
    socket = client.connection.socket
    # If the driver reconnected, the engine may have restarted and reset its count.
    if client.execute(LOST_WRITES) or client.connection.socket is not socket:
        raise Unavailable(_("ClickHouse could not write to its disk, which may be full."))


def _driver_tables(tables: Sequence[ExternalTable]) -> list[dict[str, Any]]:
    return [{"name": t.name, "structure": list(t.columns), "data": list(t.rows)} for t in tables]


def _require_project(sql: str) -> None:
    if "%(project)s" not in sql:
        raise ValueError("a query must be scoped to a project")


def _bind(values: Mapping[str, Any] | None) -> dict[str, Any]:
    return {name: _check_type(value) for name, value in (values or {}).items()}


def _check_type(value: Any) -> Any:
    """Reject the types that the driver would write into the statement unescaped."""
    if isinstance(value, list | tuple):
        return type(value)(map(_check_type, value))
    if type(value) not in (str, int, float, bool):
        raise TypeError(f"cannot bind a {type(value).__name__}")
    return value


def _url() -> str:
    if settings.CLICKHOUSE_URL:
        return settings.CLICKHOUSE_URL
    try:
        return (settings.DATA_DIR / "clickhouse" / "url").read_text()
    except FileNotFoundError:  # the embedded engine writes that file when it starts
        message = "ClickHouse is not configured: run `skillops serve`, or set SKILLOPS_CLICKHOUSE_URL"
        raise Unavailable(message) from None


@contextmanager
def _connect(node: Node | None = None) -> Iterator[Client]:
    """Lend this thread's cached connection to the node, or to the configured server."""
    url = _url()
    if node:
        parts = urlsplit(url)
        login, at_sign, _address = parts.netloc.rpartition("@")
        url = parts._replace(netloc=f"{login}{at_sign}{node.name}", path=f"/{node.database}").geturl()
    # A client is safe neither across threads nor across a fork.
    if getattr(_thread_local, "pid", None) != os.getpid():
        _thread_local.clients, _thread_local.pid = {}, os.getpid()
    if (client := _thread_local.clients.pop(url, None)) is None:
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
    _thread_local.clients[url] = client


def _cluster_settings() -> dict[str, Any]:
    replicas = min(Counter(node.shard for node in nodes()).values())
    return {
        # A subquery may concern a session, whose traces lie on several shards.
        "distributed_product_mode": "global",
        # Trace assembly and rollups read fresh rows from any replica, so an insert waits for all replicas.
        "insert_quorum": replicas if replicas > 1 else 0,
        "insert_quorum_timeout": 20_000,
    }


@contextmanager
def _translating_errors() -> Iterator[None]:
    try:
        yield
    except errors.ServerException as error:
        reason = without_stack_trace(error.message).strip()
        # The server-wide memory limit has the same code, but is not this query's fault.
        if error.code in LIMIT_ERRORS and "(total) memory limit" not in error.message:
            raise QueryTooHeavy(_("The query ran out of time or memory. Try a shorter period.")) from error
        if error.code == Code.NO_ZOOKEEPER and "without ZooKeeper" in error.message:
            raise NoKeeper(reason) from error
        if error.code in TRANSIENT_ERRORS | LIMIT_ERRORS:
            raise Unavailable(_("ClickHouse cannot work just now: %s") % reason) from error
        raise
    except (errors.NetworkError, errors.SocketTimeoutError, EOFError, OSError) as error:
        raise Unavailable(_("ClickHouse is not answering.")) from error


def in_ranges(column: str, ranges: Iterable[tuple[int, int]], unit: int = 1) -> str:
    """Return SQL that is true if `column` is in one of the half-open ranges, each multiplied by `unit`."""
    return " OR ".join(f"({column} >= {lo * unit} AND {column} < {hi * unit})" for lo, hi in ranges) or "0"
