"""How the schema differs when ClickHouse is a cluster.

Each node holds its local tables in a separate database. For each local table, the database that queries use
has a `Distributed` table of the same name, so no query knows about shards.
"""

import re

from django.conf import settings

from skillops.core.errors import Conflict
from skillops.storage.clickhouse import client
from skillops.storage.clickhouse.client import Node, NoKeeper

_ENGINE = re.compile(r"(CREATE TABLE IF NOT EXISTS (\w+) .*?ENGINE = )(\w*MergeTree)(?:\((.*?)\))?", re.S)
# A table is sharded by the first of these columns that it has. Rows that replace each other share a shard.
_SHARD_KEYS = {"trace_id": "cityHash64(trace_id)", "trace_key": "trace_key", "hour": "hour"}


def execute(statement: str, node: Node, nodes: list[Node]) -> None:
    """Run a migration's statement with replicated tables, or with plain ones where there is no Keeper."""
    try:
        client.execute_admin(_replicated(statement, node), node=node)
    except NoKeeper:
        if len({node.shard for node in nodes}) < len(nodes):
            raise Conflict(f"{node.name} has no Keeper, without which replicas cannot copy data") from None
        client.execute_admin(statement, node=node)


def _replicated(statement: str, node: Node) -> str:
    def replicated_engine(match: re.Match[str]) -> str:
        prefix, table, kind, arguments = match.groups()
        path = f"/clickhouse/tables/{settings.CLICKHOUSE_CLUSTER}/{node.database}/{node.shard}/{table}"
        return f"{prefix}Replicated{kind}('{path}', '{node.name}'{f', {arguments}' if arguments else ''})"

    return _ENGINE.sub(replicated_engine, statement)


def require_same_shards(nodes: list[Node]) -> None:
    """Refuse a changed shard layout: a late span would miss its trace's shard, and be counted twice."""
    shard_count = nodes[-1].shard
    sql = "SELECT comment FROM system.tables WHERE database = currentDatabase() AND name = 'migrations'"
    for node in nodes:
        [(stored_label,)] = client.execute_admin(sql, node=node)
        if stored_label != shard_label(node, shard_count):
            raise Conflict(
                f"{node.name} was {stored_label} and is now {shard_label(node, shard_count)}; "
                "to change the shards, restore a backup into a new database"
            )


def shard_label(node: Node, shard_count: int) -> str:
    """Describe the node's place in the cluster. This is stored as the comment of its `migrations` table."""
    return f"shard {node.shard} of {shard_count}"


def distribute(node: Node) -> None:
    """Make the node's `Distributed` tables match its local ones."""
    sql = """
        SELECT table, groupArray(name) FROM system.columns WHERE database = currentDatabase() AND table IN
            (SELECT name FROM system.tables WHERE database = currentDatabase() AND engine LIKE '%MergeTree')
        GROUP BY table ORDER BY table
    """
    for table, columns in client.execute_admin(sql, node=node):
        key = next((key for column, key in _SHARD_KEYS.items() if column in columns), "0")
        client.execute_admin(
            f"CREATE OR REPLACE TABLE `{client.database()}`.{table} AS {table} "
            f"ENGINE = Distributed('{settings.CLICKHOUSE_CLUSTER}', '{node.database}', '{table}', {key})",
            node=node,
        )
