"""`skillops doctor` reports each fault of an installation, with advice."""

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


def failure_lines():
    """Run the doctor, check that each failure has advice, and return the failures as "subject: message"."""
    failures = [(subject, result) for subject, result in doctor.run() if result.level == doctor.FAIL]
    assert all(result.advice for _, result in failures)
    lines = [f"{subject}: {result.message}" for subject, result in failures]
    return [line for line in lines if line != "Database: fsync is off"]  # the tests' PostgreSQL has it off


def run_doctor(**env):
    command = [sys.executable, "-m", "skillops", "doctor"]
    return subprocess.run(command, env=os.environ | env, capture_output=True, text=True)


@pytest.fixture
def healthy_installation(admin):
    admin.send(event())
    return Pulse.objects.create(id=1, at=timezone.now())  # the worker's heartbeat


def test_beside_a_running_server_nothing_fails(server):
    process = server.run("doctor", check=False, SKILLOPS_LOG_FORMT="json")  # misspelt on purpose
    assert (process.returncode, "Failures: 0." in process.stdout) == (0, True), process.stdout
    for expected_text in (
        "ok    ClickHouse: inserts are synced",
        "ok    Worker",
        "Did you mean SKILLOPS_LOG_FORMAT?",
    ):
        assert expected_text in process.stdout


def test_the_doctor_creates_no_file(tmp_path):
    process = run_doctor(SKILLOPS_DATA_DIR=str(tmp_path))
    assert (process.returncode, process.stderr, list(tmp_path.iterdir())) == (1, "", [])
    assert "skillops.sqlite3 does not exist\n      → Start `skillops serve`" in process.stdout


def test_a_dead_worker_an_old_queue_and_a_parked_batch(admin, healthy_installation):
    assert failure_lines() == []
    for span_id in "ab":
        admin.post("events", [event(span_id)])
    with queue.get().consumer() as consumer:
        consumer.park(consumer.take(max_spans=1, max_bytes=1)[0].id, "poison")
    with queue.get().writing() as db:
        db.execute("UPDATE batches SET accepted_us = accepted_us - ?", (3 * times.HOUR,))
    Pulse.objects.update(at=timezone.now() - timedelta(hours=3))  # the worker's heartbeat
    assert failure_lines() == [
        "Worker: one ran 3 h ago",
        "Backlog: spans waiting: 1, the oldest for 3 h",
        f"Backlog: parked batches in {admin.project.slug}: 1",
    ]


def test_a_clickhouse_without_fsync_or_migrations(healthy_installation, settings):
    client.execute_admin("CREATE DATABASE IF NOT EXISTS unsafe")
    client.execute_admin(
        "CREATE OR REPLACE TABLE unsafe.migrations (name String) ENGINE = MergeTree ORDER BY name"
    )
    settings.CLICKHOUSE_URL = f"{settings.CLICKHOUSE_URL.rpartition('/')[0]}/unsafe"
    settings.CLICKHOUSE_CLUSTER = ""
    fsync_line, migrations_line = failure_lines()
    assert fsync_line == "ClickHouse: inserts are not synced in: migrations"
    assert migrations_line.startswith("ClickHouse: pending migrations") and migrations_line.endswith(
        "from 0001_tables"
    )


def test_a_redis_that_could_lose_spans(healthy_installation, settings, redis_url):
    settings.REDIS_URL = redis_url
    assert failure_lines() == []
    with redis.Redis.from_url(redis_url) as client:
        client.config_set("appendfsync", "everysec", "maxmemory-policy", "allkeys-lru")
        try:
            assert failure_lines() == [
                "Queue: appendfsync is everysec",
                "Queue: maxmemory-policy is allkeys-lru",
            ]
        finally:
            client.config_set("appendfsync", "always", "maxmemory-policy", "noeviction")


def test_unsafe_postgresql_settings_and_dead_services_are_reported_without_passwords(postgres_url):
    with psycopg.connect(postgres_url) as connection:
        connection.execute(f"ALTER DATABASE {postgres_url.rpartition('/')[2]} SET synchronous_commit = off")
    process = run_doctor(
        SKILLOPS_DATABASE_URL=postgres_url.replace("@", ":hunter2@"),
        SKILLOPS_REDIS_URL=f"redis://:hunter2@127.0.0.1:{free_port()}/0",
        SKILLOPS_CLICKHOUSE_URL=f"clickhouse://me:hunter2@127.0.0.1:{free_port()}/skillops",
    )
    assert (process.returncode, "hunter2" in process.stdout + process.stderr) == (1, False)
    for expected_text in (
        "FAIL  Database: fsync is off",
        "FAIL  Database: synchronous_commit is off",
        "FAIL  Database: pending migrations",
        "ok    Database: its clock",
        "correct SKILLOPS_REDIS_URL",
        "correct SKILLOPS_CLICKHOUSE_URL",
    ):
        assert expected_text in process.stdout


def test_the_limits_of_clock_skew_and_free_space():
    skews = (0, 10, -10, 3600, -3600)
    levels = [doctor.clock_result(lambda s=s: times.now_us() + s * times.SECOND).level for s in skews]
    assert levels == ["ok", "warn", "warn", "FAIL", "FAIL"]
    levels = [doctor.free_space_result(free, 10**11).level for free in (5 * 10**10, 5 * 10**9, 5 * 10**8)]
    assert levels == ["ok", "warn", "FAIL"]
