"""The embedded engine, the client, and the migrations."""

import gc
import threading
from urllib.parse import urlsplit

import psutil
import pytest
from clickhouse_driver import Client, errors
from django.utils import translation

from skillops.core.errors import Conflict
from skillops.storage.clickhouse import client, migrations, parallel, tables
from skillops.telemetry.rollups import definitions
from skillops.telemetry.rollups.rollup import Rollup

pytestmark = pytest.mark.usefixtures("clickhouse")


def test_a_thread_that_ends_closes_its_connection(settings):
    def connections():
        port = urlsplit(settings.CLICKHOUSE_URL).port
        return {c.laddr for c in psutil.Process().net_connections() if c.raddr and c.raddr.port == port}

    before = connections()
    gc.disable()  # the server's processes collect rarely
    try:
        for _ in range(5):
            (thread := threading.Thread(target=migrations.check)).start()
            thread.join()
        assert connections() <= before
    finally:
        gc.enable()


def test_the_engines_default_login_cannot_read_the_data(settings):
    refusal = pytest.raises(errors.ServerException, match="Not enough privileges")
    with Client("127.0.0.1", urlsplit(settings.CLICKHOUSE_URL).port) as client, refusal:
        client.execute("SELECT count() FROM skillops.spans")


def test_a_query_must_name_its_project():
    with pytest.raises(ValueError, match="scoped to a project"):
        client.select(1, "SELECT count() FROM spans")


@pytest.mark.parametrize("value", [{"a": 1}, {"a"}, b"a", [b"a"], None])
def test_values_that_the_driver_would_not_escape_are_refused(value):
    with pytest.raises(TypeError, match="cannot bind"):
        client.select(1, "SELECT %(project)s, %(value)s", {"value": value})


def test_text_is_bound_as_text():
    text = "it's 100% \\ 订单 %(project)s"
    assert client.select(7, "SELECT %(project)s, %(text)s", {"text": text}) == [(7, text)]


def test_the_lists_of_tables_match_the_rollups_and_the_schema():
    """Expiry and erasure go by these lists, so a table missing from them would keep its rows for ever."""
    rollups = [value for value in vars(definitions).values() if isinstance(value, Rollup)]
    assert {rollup.table for rollup in rollups} == {rollup.table for rollup in definitions.ALL}
    assert {rollup.table for rollup in rollups} == set(tables.ROLLUP_TABLES)
    assert {rollup.minute_table for rollup in rollups} == set(tables.MINUTE_TABLES)
    sql = "SELECT name FROM system.tables WHERE database = currentDatabase() AND engine != 'MaterializedView'"
    assert {name for (name,) in client.execute_admin(sql)} == {*tables.TABLES, "migrations"}


def test_migrations_can_be_repeated():
    client.on_every_node(0, "TRUNCATE TABLE migrations")  # 0 is a dummy project id
    migrations.migrate()
    applied_rows = client.execute_admin("SELECT DISTINCT name FROM migrations ORDER BY name")
    assert [name for (name,) in applied_rows] == sorted(file.stem for file in migrations.FOLDER.glob("*.sql"))


def test_a_repeated_insert_is_stored_even_on_a_table_that_deduplicates():
    node = client.nodes()[0]
    engine = "MergeTree ORDER BY n SETTINGS non_replicated_deduplication_window = 10"  # as replicas have
    client.execute_admin(f"CREATE TABLE repeats (n UInt8) ENGINE = {engine}", node=node)
    try:
        for insert in ["VALUES (1)", "SELECT 2 ORDER BY ALL"] * 2:
            client.execute_admin(f"INSERT INTO repeats {insert}", node=node)
        assert client.execute_admin("SELECT count() FROM repeats", node=node) == [(4,)]
    finally:
        client.execute_admin("DROP TABLE repeats", node=node)


def test_a_migration_waits_for_every_replica():
    assert client.execute_admin("SELECT value FROM system.settings WHERE name = 'alter_sync'") == [("2",)]


def test_a_restore_can_drop_a_database_above_the_size_limit(settings):
    settings.CLICKHOUSE_URL += "?max_table_size_to_drop=1"
    client.execute_admin("CREATE DATABASE large")
    client.execute_admin("CREATE TABLE large.t ENGINE = MergeTree ORDER BY n AS SELECT 1 AS n")
    with (
        Client.from_url(settings.CLICKHOUSE_URL) as plain_client,
        pytest.raises(errors.ServerException, match="not dropped"),
    ):
        plain_client.execute("DROP DATABASE large SYNC")

    client.execute_admin("DROP DATABASE large SYNC")

    assert client.execute_admin("EXISTS DATABASE large") == [(0,)]


def test_data_from_a_newer_version_is_refused():
    client.execute_admin("INSERT INTO migrations SELECT '9999_future'")
    try:
        with pytest.raises(Conflict, match="newer SkillOps"):
            migrations.migrate()
    finally:
        client.on_every_node(0, "DELETE FROM migrations WHERE name = '9999_future'")


def test_a_parallel_query_uses_the_requests_language():
    with translation.override("zh-hans"):
        assert parallel.start(translation.get_language).result() == "zh-hans"
    assert parallel.start(translation.get_language).result() != "zh-hans"
