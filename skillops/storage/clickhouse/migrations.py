"""Numbered ClickHouse migrations. Each is safe to repeat, since a crash may come before its ledger row."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from django.conf import settings

from skillops.core.errors import Conflict
from skillops.storage.clickhouse import client, cluster
from skillops.storage.clickhouse.client import Node

FOLDER = Path(__file__).with_name("sql")
# Fresh parts are merged again within seconds, so they are written as one file: one fsync, not hundreds.
DURABLE = (
    "fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, "
    "min_bytes_for_wide_part = 134217728, old_parts_lifetime = 30"
)
LEDGER = "CREATE TABLE IF NOT EXISTS migrations (name String) ENGINE = MergeTree ORDER BY name"


def available() -> list[str]:
    return sorted(file.stem for file in FOLDER.glob("*.sql"))


def migrate() -> None:
    require_finished_restore()
    _migrate(available())


def require_finished_restore() -> None:
    if client.execute_admin(f"EXISTS DATABASE {_restoring()}", node=client.nodes()[0].on_system_database)[0][
        0
    ]:
        raise Conflict("a restore did not finish; run `skillops restore FILE --replace`")


def _migrate(wanted: Collection[str]) -> None:
    """Each node is told directly, since ON CLUSTER needs a Keeper."""
    clustered, nodes = bool(settings.CLICKHOUSE_CLUSTER), client.nodes()
    for node in nodes:
        _open(node, nodes[-1].shard)
    if clustered:
        cluster.require_same_shards(nodes)
    for name in [name for name in pending() if name in wanted]:
        script = (FOLDER / f"{name}.sql").read_text(encoding="utf-8").replace("{durable}", DURABLE)
        # Statement by statement, since a replica cannot be created once another has been altered.
        for statement in filter(str.strip, script.split(";\n")):
            for node in nodes:
                if clustered:
                    cluster.execute(statement, node, nodes)
                else:
                    client.execute_admin(statement, node=node)
        for node in nodes if clustered else []:
            cluster.distribute(node)
        for node in nodes:
            client.execute_admin("INSERT INTO migrations SELECT %(name)s", {"name": name}, node=node)


def pending() -> list[str]:
    """The migrations that some node lacks."""
    ledgers = [
        {name for (name,) in client.execute_admin("SELECT name FROM migrations", node=node)}
        for node in client.nodes()
    ]
    if unknown := set.union(*ledgers) - set(available()):
        raise Conflict(
            f"the data was written by a newer SkillOps (migration {max(unknown)}); upgrade this one"
        )
    return sorted(set(available()) - set.intersection(*ledgers))


def check() -> None:
    """Raise Unavailable unless ClickHouse, on every shard, can be queried."""
    client.execute_admin("SELECT count() FROM migrations")


def has_lost_writes() -> bool:
    return bool(client.execute_admin(client.LOST_WRITES, node=client.nodes()[0].on_system_database))


def is_empty() -> bool:
    return not any(map(_tables, client.nodes()))


@contextmanager
def recreate_for_restore(migrations: Collection[str]) -> Iterator[None]:
    """Empty tables at that version of the schema. No server starts on them unless the block finishes."""
    nodes = client.nodes()
    client.execute_admin(f"CREATE DATABASE IF NOT EXISTS {_restoring()}", node=nodes[0].on_system_database)
    for node in nodes:
        for database in {client.database(), node.database}:
            client.execute_admin(f"DROP DATABASE IF EXISTS `{database}` SYNC", node=node.on_system_database)
    _migrate(migrations)
    yield
    client.execute_admin(f"DROP DATABASE {_restoring()}", node=nodes[0].on_system_database)


def _restoring() -> str:
    """An empty database that exists during a restore, out of reach of what that deletes."""
    return f"`{client.database()}_restoring`"


def _tables(node: Node) -> set[str]:
    sql = "SELECT name FROM system.tables WHERE database IN %(databases)s"
    values = {"databases": [client.database(), node.database]}
    return {name for (name,) in client.execute_admin(sql, values, node=node.on_system_database)}


def _open(node: Node, shards: int) -> None:
    """Create the node's databases and ledger."""
    engines = client.execute_admin(
        "SELECT engine FROM system.tables WHERE database = %(database)s AND name = 'spans'",
        {"database": client.database()},
        node=node.on_system_database,
    )
    if engines and (engines == [("Distributed",)]) != bool(settings.CLICKHOUSE_CLUSTER):
        raise Conflict(
            f"the database {client.database()} was made "
            f"{'without' if settings.CLICKHOUSE_CLUSTER else 'with'} SKILLOPS_CLICKHOUSE_CLUSTER; "
            "to change that, restore a backup into a new database"
        )
    for database in {client.database(), node.database}:
        client.execute_admin(f"CREATE DATABASE IF NOT EXISTS `{database}`", node=node.on_system_database)
    client.execute_admin(f"{LEDGER} SETTINGS {DURABLE} COMMENT '{cluster.place(node, shards)}'", node=node)
