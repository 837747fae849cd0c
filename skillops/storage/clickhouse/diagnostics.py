"""The size, disk space, clock and settings of each ClickHouse server, for the status page and `doctor`."""

from typing import NamedTuple

from skillops.storage.clickhouse import client
from skillops.storage.clickhouse.client import Node


class NodeStats(NamedTuple):
    version: str
    stored_bytes: int
    spans: int
    max_parts: int  # in one partition: at 1,000 inserts are slowed, and at 3,000 refused
    free_bytes: int  # on the node's fullest disk
    total_bytes: int  # the size of the fullest disk
    read_only_tables: int


def nodes() -> list[Node]:
    """The ClickHouse servers, for the `operations` package, which may not import the client."""
    return client.nodes()


def node_stats(node: Node) -> NodeStats:
    sql = """
        SELECT version(), sum(bytes), sumIf(rows, table = 'spans'), max(parts) FROM (
            SELECT table, sum(bytes_on_disk) AS bytes, sum(rows) AS rows, count() AS parts FROM system.parts
            WHERE database = currentDatabase() AND active GROUP BY table, partition_id
        )
    """
    [part_stats] = client.execute_admin(sql, node=node)
    sql = "SELECT unreserved_space, total_space FROM system.disks ORDER BY unreserved_space LIMIT 1"
    [disk_space] = client.execute_admin(sql, node=node)
    sql = "SELECT countIf(is_readonly) FROM system.replicas WHERE database = currentDatabase()"
    [read_only_count] = client.execute_admin(sql, node=node)
    return NodeStats(*part_stats, *disk_space, *read_only_count)


def clock_us(node: Node) -> int:
    return client.execute_admin("SELECT toUnixTimestamp64Micro(now64(6))", node=node)[0][0]


def unsynced_tables(node: Node) -> list[str]:
    """The tables that acknowledge an insert before it is on disk."""
    sql = """
        SELECT name FROM system.tables WHERE database = currentDatabase() AND endsWith(engine, 'MergeTree')
            AND NOT match(engine_full, 'fsync_after_insert = (1|true)')
        ORDER BY name
    """
    return [name for (name,) in client.execute_admin(sql, node=node)]


def count_span_rows(project_id: int) -> int:
    """Count the project's stored spans, including duplicates that no merge has dropped yet."""
    return client.select_value(project_id, "SELECT count() FROM spans WHERE project = %(project)s")
