"""Applies the numbered files in sql/.

Each file must be safe to run again, since a crash may come before it is recorded in the `migrations` table.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from django.conf import settings

from skillops.core.errors import Conflict
from skillops.storage.clickhouse import client, cluster
from skillops.storage.clickhouse.client import Node

FOLDER = Path(__file__).with_name("sql")
# These replace {durable} in the SQL. An insert is synced to disk before it is answered. A small part is
# written as one file, which takes one fsync and not hundreds, since it is merged within seconds anyway.
DURABILITY_SETTINGS = (
    "fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, "
    "min_bytes_for_wide_part = 134217728, old_parts_lifetime = 30"
)
CREATE_MIGRATIONS = "CREATE TABLE IF NOT EXISTS migrations (name String) ENGINE = MergeTree ORDER BY name"


def available() -> list[str]:
    return sorted(file.stem for file in FOLDER.glob("*.sql"))


def migrate() -> None:
    require_finished_restore()
    _migrate(available())


def require_finished_restore() -> None:
    if _on_first_node(f"EXISTS DATABASE {_restore_marker()}") == [(1,)]:
        raise Conflict("a restore did not finish; run `skillops restore FILE --replace`")


def _migrate(names: Collection[str]) -> None:
    """Apply the pending migrations among `names`, node by node, since ON CLUSTER would need a Keeper."""
    is_cluster, nodes = bool(settings.CLICKHOUSE_CLUSTER), client.nodes()
    for node in nodes:
        _prepare_node(node, nodes[-1].shard)
    if is_cluster:
        cluster.require_same_shards(nodes)
    for name in [name for name in pending() if name in names]:
        script = (FOLDER / f"{name}.sql").read_text("utf-8").replace("{durable}", DURABILITY_SETTINGS)
        # Run each statement on all nodes before the next: no replica can be created once another is altered.
        for statement in filter(str.strip, script.split(";\n")):
            for node in nodes:
                if is_cluster:
                    cluster.execute(statement, node, nodes)
                else:
                    client.execute_admin(statement, node=node)
        for node in nodes if is_cluster else []:
            cluster.distribute(node)
        for node in nodes:
            client.execute_admin("INSERT INTO migrations SELECT %(name)s", {"name": name}, node=node)


def pending() -> list[str]:
    """The migrations that some node lacks."""
    applied_by_node = [
        {name for (name,) in client.execute_admin("SELECT name FROM migrations", node=node)}
        for node in client.nodes()
    ]
    if unknown_names := set.union(*applied_by_node) - set(available()):
        raise Conflict(
            f"the data was written by a newer SkillOps (migration {max(unknown_names)}); upgrade this one"
        )
    return sorted(set(available()) - set.intersection(*applied_by_node))


def check() -> None:
    """Raise Unavailable unless ClickHouse, on every shard, can be queried."""
    client.execute_admin("SELECT count() FROM migrations")


def has_lost_writes() -> bool:
    """Whether a disk write has failed since the embedded engine started."""
    return bool(_on_first_node(client.LOST_WRITES))


def is_empty() -> bool:
    sql = "SELECT 1 FROM system.tables WHERE database IN %(ours)s"
    return not any(
        client.execute_admin(sql, {"ours": [client.database(), node.database]}, node=node.on_system_database)
        for node in client.nodes()
    )


@contextmanager
def recreate_for_restore(migrations: Collection[str]) -> Iterator[None]:
    """Recreate all tables, empty, with these migrations. No server starts until the `with` body finishes."""
    _on_first_node(f"CREATE DATABASE IF NOT EXISTS {_restore_marker()}")
    for node in client.nodes():
        for database in {client.database(), node.database}:
            client.execute_admin(f"DROP DATABASE IF EXISTS `{database}` SYNC", node=node.on_system_database)
    _migrate(migrations)
    yield
    _on_first_node(f"DROP DATABASE {_restore_marker()}")


def _on_first_node(sql: str) -> list[tuple]:
    return client.execute_admin(sql, node=client.nodes()[0].on_system_database)


def _restore_marker() -> str:
    """The name of an empty database that exists only during a restore, and survives dropping our tables."""
    return f"`{client.database()}_restoring`"


def _prepare_node(node: Node, shard_count: int) -> None:
    """Create the node's databases and its `migrations` table."""
    sql = "SELECT engine FROM system.tables WHERE database = %(database)s AND name = 'spans'"
    engines = client.execute_admin(sql, {"database": client.database()}, node=node.on_system_database)
    if engines and (engines == [("Distributed",)]) != bool(settings.CLICKHOUSE_CLUSTER):
        raise Conflict(
            f"the database {client.database()} was made "
            f"{'without' if settings.CLICKHOUSE_CLUSTER else 'with'} SKILLOPS_CLICKHOUSE_CLUSTER; "
            "to change that, restore a backup into a new database"
        )
    for database in {client.database(), node.database}:
        client.execute_admin(f"CREATE DATABASE IF NOT EXISTS `{database}`", node=node.on_system_database)
    comment = cluster.shard_label(node, shard_count)
    client.execute_admin(f"{CREATE_MIGRATIONS} SETTINGS {DURABILITY_SETTINGS} COMMENT '{comment}'", node=node)
