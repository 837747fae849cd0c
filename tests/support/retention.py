"""Driving expiry and erasure in the test's own process, and looking at what is really stored."""

import re
from pathlib import Path

import pytest
from django.apps import apps
from django.core import serializers

from ingest.process import remasking
from ingest.process.consumer import consume
from skillops.core import jobs
from skillops.core.times import now_us
from skillops.masking.models import Remasking
from skillops.retention import erasure_steps, expiry_steps, vacuum
from skillops.storage.clickhouse import client
from skillops.storage.clickhouse.tables import TABLES
from tests.support.server import wait_until


def on_every_node(sql):
    """Run SQL on every ClickHouse node, on behalf of no project."""
    return client.on_every_node(0, sql)


def old_parts_last(seconds, ask=on_every_node):
    """Set for how many seconds ClickHouse keeps replaced parts on disk. `ask` runs the SQL."""
    for table in TABLES:
        ask(f"ALTER TABLE {table} MODIFY SETTING old_parts_lifetime = {seconds}")


@pytest.fixture(scope="module")
def fast_clickhouse_cleanup(clickhouse):
    old_parts_last(0)
    yield clickhouse
    old_parts_last(30)


@pytest.fixture
def in_process(fast_clickhouse_cleanup, monkeypatch):
    """Skip compacting the database, which cannot run in a test's transaction. test_scrubbing.py covers it."""
    monkeypatch.setattr(vacuum, "scrub", lambda models: True)


def sweep():
    """Run the erasure and expiry steps that are due, once."""
    erasure_steps.run_due()
    expiry_steps.run_due()


def finish(project):
    """Run the consumer, erasure and expiry until the project has no pending job."""

    def work_and_check():
        consume()
        sweep()
        return not jobs.count_pending(project.id)

    wait_until(work_and_check, timeout=120, pause=0.02)


def ten_minutes_later(monkeypatch):
    """Move remasking's clock forward, so that its next purge of replaced, unmasked rows is due."""
    later_us = now_us() + 2 * remasking.PURGE_EVERY_US
    monkeypatch.setattr(remasking, "now_us", lambda: later_us)
    monkeypatch.setattr(vacuum, "empty_sqlite_log", lambda: True)  # not possible in a test's transaction


def finish_remasking(monkeypatch):
    ten_minutes_later(monkeypatch)
    wait_until(lambda: remasking.purge_unmasked() or not Remasking.objects.exists())


def stored(project):
    """The project's rows in each ClickHouse table, replaced ones included, as text."""
    rows = {}
    for table in TABLES:
        sql = f"SELECT toString(tuple(*)) FROM {table} WHERE project = %(project)s"
        rows[table] = [text for (text,) in client.select(project.id, sql)]
    return rows


def database():
    """Every row of the relational database, as JSON text."""
    return "".join(serializers.serialize("json", model.objects.all()) for model in apps.get_models())


def files_with(folder, marker):
    """The files under `folder` whose bytes match the pattern `marker`."""
    paths = []
    for path in Path(folder).rglob("*"):
        try:
            if path.is_file() and re.search(marker, path.read_bytes()):
                paths.append(path)
        except FileNotFoundError:
            continue
    return paths
