"""`skillops doctor`."""

import os
import subprocess
import sys
from datetime import timedelta

import psycopg
import pytest
import redis
from django.utils import timezone

from skillops.core import times
from skillops.operations import doctor
from skillops.operations.heartbeat.models import Pulse
from skillops.storage import queue
from skillops.storage.clickhouse import client
from tests.support.members import event
from tests.support.services import free_port

pytestmark = pytest.mark.slow


def faults():
    """Each failure, which must come with advice."""
    failed = [(subject, result) for subject, result in doctor.run() if result.level == doctor.FAIL]
    assert all(result.advice for _, result in failed)
    found = [f"{subject}: {result.message}" for subject, result in failed]
    return [line for line in found if line != "Database: fsync is off"]  # as it is with --postgres


def run_command(**env):
    command = [sys.executable, "-m", "skillops", "doctor"]
    return subprocess.run(command, env=os.environ | env, capture_output=True, text=True)


@pytest.fixture
def healthy(admin):
    admin.send(event())
    return Pulse.objects.create(id=1, at=timezone.now())


def test_beside_a_running_server_nothing_fails(server):
    printed = server.run("doctor", check=False, SKILLOPS_LOG_FORMT="json")
    assert (printed.returncode, "Failures: 0." in printed.stdout) == (0, True), printed.stdout
    for words in (
        "ok    ClickHouse: inserts are synced",
        "ok    Worker",
        "Did you mean SKILLOPS_LOG_FORMAT?",
    ):
        assert words in printed.stdout


def test_it_creates_nothing(tmp_path):
    printed = run_command(SKILLOPS_DATA_DIR=str(tmp_path))
    assert (printed.returncode, printed.stderr, list(tmp_path.iterdir())) == (1, "", [])
    assert "skillops.sqlite3 does not exist\n      → Start `skillops serve`" in printed.stdout


def test_a_dead_worker_an_old_queue_and_a_parked_batch(admin, healthy):
    assert faults() == []
    for span_id in "ab":
        admin.post("events", [event(span_id)])
    with queue.get().consumer() as consumer:
        consumer.park(consumer.take(max_spans=1, max_bytes=1)[0].id, "poison")
    with queue.get().writing() as db:
        db.execute("UPDATE batches SET accepted_us = accepted_us - ?", (3 * times.HOUR,))
    Pulse.objects.update(at=timezone.now() - timedelta(hours=3))
    assert faults() == [
        "Worker: one ran 3 h ago",
        "Backlog: spans waiting: 1, the oldest for 3 h",
        f"Backlog: parked batches in {admin.project.slug}: 1",
    ]


def test_a_clickhouse_without_fsync_or_migrations(healthy, settings):
    client.execute_admin("CREATE DATABASE IF NOT EXISTS unsafe")
    client.execute_admin(
        "CREATE OR REPLACE TABLE unsafe.migrations (name String) ENGINE = MergeTree ORDER BY name"
    )
    settings.CLICKHOUSE_URL = f"{settings.CLICKHOUSE_URL.rpartition('/')[0]}/unsafe"
    settings.CLICKHOUSE_CLUSTER = ""
    unsynced, behind = faults()
    assert unsynced == "ClickHouse: inserts are not synced in: migrations"
    assert behind.startswith("ClickHouse: pending migrations") and behind.endswith("from 0001_tables")


def test_a_redis_that_could_lose_spans(healthy, settings, redis_url):
    settings.REDIS_URL = redis_url
    assert faults() == []
    with redis.Redis.from_url(redis_url) as client:
        client.config_set("appendfsync", "everysec", "maxmemory-policy", "allkeys-lru")
        try:
            assert faults() == ["Queue: appendfsync is everysec", "Queue: maxmemory-policy is allkeys-lru"]
        finally:
            client.config_set("appendfsync", "always", "maxmemory-policy", "noeviction")


def test_unsafe_postgresql_settings_and_dead_services_are_reported_without_passwords(postgres_url):
    with psycopg.connect(postgres_url) as connection:
        connection.execute(f"ALTER DATABASE {postgres_url.rpartition('/')[2]} SET synchronous_commit = off")
    printed = run_command(
        SKILLOPS_DATABASE_URL=postgres_url.replace("@", ":hunter2@"),
        SKILLOPS_REDIS_URL=f"redis://:hunter2@127.0.0.1:{free_port()}/0",
        SKILLOPS_CLICKHOUSE_URL=f"clickhouse://me:hunter2@127.0.0.1:{free_port()}/skillops",
    )
    assert (printed.returncode, "hunter2" in printed.stdout + printed.stderr) == (1, False)
    for words in (
        "FAIL  Database: fsync is off",
        "FAIL  Database: synchronous_commit is off",
        "FAIL  Database: pending migrations",
        "ok    Database: its clock",
        "correct SKILLOPS_REDIS_URL",
        "correct SKILLOPS_CLICKHOUSE_URL",
    ):
        assert words in printed.stdout


def test_the_limits_of_clock_skew_and_free_space():
    skews = (0, 10, -10, 3600, -3600)
    levels = [doctor.clock_result(lambda s=s: times.now_us() + s * times.SECOND).level for s in skews]
    assert levels == ["ok", "warn", "warn", "FAIL", "FAIL"]
    levels = [doctor.free_space_result(free, 10**11).level for free in (5 * 10**10, 5 * 10**9, 5 * 10**8)]
    assert levels == ["ok", "warn", "FAIL"]
