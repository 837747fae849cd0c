"""How the schema differs when ClickHouse is a cluster.

Each node holds its local tables in a separate database. The database that queries use has a `Distributed`
table of the same name for each, so no query knows about shards.
"""

import re

from django.conf import settings

from skillops.core.errors import Conflict
from skillops.storage.clickhouse import client
from skillops.storage.clickhouse.client import Node, NoKeeper

_ENGINE = re.compile(r"(CREATE TABLE IF NOT EXISTS (\w+) .*?ENGINE = )(\w*MergeTree)(?:\((.*?)\))?", re.S)
# Rows that replace each other must be on one shard. A table is sharded by the first of these that it has.
_SHARDING = {"trace_id": "cityHash64(trace_id)", "trace_key": "trace_key", "hour": "hour"}


def execute(statement: str, node: Node, nodes: list[Node]) -> None:
    """Run a migration's statement with replicated tables, or with plain ones where there is no Keeper."""
    try:
        client.execute_admin(_replicated(statement, node), node=node)
    except NoKeeper:
        if len({node.shard for node in nodes}) < len(nodes):
            raise Conflict(f"{node.name} has no Keeper, without which replicas cannot copy data") from None
        client.execute_admin(statement, node=node)


def _replicated(statement: str, node: Node) -> str:
    def engine(match: re.Match[str]) -> str:
        start, table, kind, arguments = match.groups()
        path = f"/clickhouse/tables/{settings.CLICKHOUSE_CLUSTER}/{node.database}/{node.shard}/{table}"
        return f"{start}Replicated{kind}('{path}', '{node.name}'{f', {arguments}' if arguments else ''})"

    return _ENGINE.sub(engine, statement)


def require_same_shards(nodes: list[Node]) -> None:
    """Refuse a changed shard layout: a late span would miss its trace's shard, and be counted twice."""
    shards = nodes[-1].shard
    sql = "SELECT comment FROM system.tables WHERE database = currentDatabase() AND name = 'migrations'"
    for node in nodes:
        [(recorded,)] = client.execute_admin(sql, node=node)
        if recorded != shard_label(node, shards):
            raise Conflict(
                f"{node.name} was {recorded} and is now {shard_label(node, shards)}; "
                "to change the shards, restore a backup into a new database"
            )


def shard_label(node: Node, shards: int) -> str:
    """Stored as the comment of the node's `migrations` table."""
    return f"shard {node.shard} of {shards}"


def distribute(node: Node) -> None:
    """Make the node's `Distributed` tables match its local ones."""
    sql = """
        SELECT table, groupArray(name) FROM system.columns WHERE database = currentDatabase() AND table IN
            (SELECT name FROM system.tables WHERE database = currentDatabase() AND engine LIKE '%MergeTree')
        GROUP BY table ORDER BY table
    """
    for table, names in client.execute_admin(sql, node=node):
        key = next((key for column, key in _SHARDING.items() if column in names), "0")
        client.execute_admin(
            f"CREATE OR REPLACE TABLE `{client.database()}`.{table} AS {table} "
            f"ENGINE = Distributed('{settings.CLICKHOUSE_CLUSTER}', '{node.database}', '{table}', {key})",
            node=node,
        )
