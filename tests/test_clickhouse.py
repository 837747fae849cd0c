"""The embedded engine, the executor in front of it, and its migrations."""

import gc
import threading
from urllib.parse import urlsplit

import psutil
import pytest
from clickhouse_driver import Client, errors
from django.utils import translation

from skillops.errors import Conflict
from skillops.telemetry import ahead, schema
from skillops.telemetry import clickhouse as database

pytestmark = pytest.mark.usefixtures("clickhouse")


def test_a_thread_that_ends_closes_its_connection(settings):
    def connections():
        port = urlsplit(settings.CLICKHOUSE_URL).port
        return {c.laddr for c in psutil.Process().net_connections() if c.raddr and c.raddr.port == port}

    before = connections()
    gc.disable()  # the server's processes collect rarely
    try:
        for _ in range(5):
            (thread := threading.Thread(target=schema.check)).start()
            thread.join()
        assert connections() <= before
    finally:
        gc.enable()


def test_the_engines_own_login_cannot_read_the_data(settings):
    refusal = pytest.raises(errors.ServerException, match="Not enough privileges")
    with Client("127.0.0.1", urlsplit(settings.CLICKHOUSE_URL).port) as client, refusal:
        client.execute("SELECT count() FROM skillops.spans")


def test_a_query_must_name_its_project():
    with pytest.raises(ValueError, match="scoped to a project"):
        database.select(1, "SELECT count() FROM spans")


@pytest.mark.parametrize("value", [{"a": 1}, {"a"}, b"a", [b"a"], None])
def test_values_that_the_driver_would_not_escape_are_refused(value):
    with pytest.raises(TypeError, match="cannot bind"):
        database.select(1, "SELECT %(project)s, %(value)s", {"value": value})


def test_text_is_bound_as_text():
    text = "it's 100% \\ 订单 %(project)s"
    assert database.select(7, "SELECT %(project)s, %(text)s", {"text": text}) == [(7, text)]


def test_migrations_can_be_repeated():
    database.on_every_node(0, "TRUNCATE TABLE migrations")
    schema.migrate()
    applied = database.administer("SELECT DISTINCT name FROM migrations ORDER BY name")
    assert [name for (name,) in applied] == sorted(file.stem for file in schema.FOLDER.glob("*.sql"))


def test_data_from_a_newer_version_is_refused():
    database.administer("INSERT INTO migrations SELECT '9999_future'")
    try:
        with pytest.raises(Conflict, match="newer SkillOps"):
            schema.migrate()
    finally:
        database.on_every_node(0, "DELETE FROM migrations WHERE name = '9999_future'")


def test_a_query_started_ahead_speaks_the_requests_language():
    with translation.override("zh-hans"):
        assert ahead.start(translation.get_language).result() == "zh-hans"
    assert ahead.start(translation.get_language).result() != "zh-hans"
