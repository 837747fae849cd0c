"""Faults under load neither lose nor duplicate an acknowledged span. `--fault-rounds N` repeats them."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from clickhouse_driver.errors import Error as ClickHouseError

from benchmarks import stored
from tests.support import services
from tests.support.deployment import Deployment
from tests.support.load import Load
from tests.support.server import Server, wait_until

pytestmark = pytest.mark.slow

QUEUE_UNREADABLE_BATCH = """
from skillops.accounts.models import Project
from skillops.storage import queue
queue.get().put(Project.objects.get(name="default").id, [(b"no spans", 1)])
"""
PAGES = ("", "/calls", "/lineage", "/cost", "/rollouts", "/settings/status")


@pytest.fixture
def rounds(request):
    return range(request.config.option.fault_rounds)


def wait_for_a_half_stored_batch(server):
    """Wait until the consumer has written new spans whose calls are not yet in the rollups."""
    query = f"""
        SELECT (SELECT max(stored_ns) FROM spans) > {time.time_ns()}
            AND (SELECT count() FROM spans FINAL WHERE kind = 'skill')
                > (SELECT sum(arraySum(cell.calls)) FROM skill_hours FINAL)
    """

    def is_half_stored():
        with suppress(ClickHouseError, EOFError, OSError):  # ClickHouse may still be restarting
            return server.sql(query) == [(1,)]

    wait_until(is_half_stored, pause=0.03)


def park_unreadable_batch(server, api):
    parked = api.read("status")["parked"]
    server.shell(QUEUE_UNREADABLE_BATCH)
    wait_until(lambda: api.read("status")["parked"] > parked, pause=0.2)


def assert_all_stored(server, api, load, *, parked_count):
    wait_until(lambda: api.read("status")["pending"] == 0, timeout=120, pause=0.3)
    assert [batch["span_count"] for batch in api.read("parked")["results"]] == [1] * parked_count
    assert load.workload.totals.spans == 50 * load.answers.count(200)  # `Load` sends 50 spans a request
    stored.verify(server, api, load.workload.totals)


def test_killing_any_embedded_process_or_all_of_them(tmp_path, rounds):
    with Server(tmp_path) as server:
        victims = {
            "worker": lambda: [server.child("worker")],
            "clickhouse": lambda: [server.child("clickhouse")],
            "web workers": lambda: server.child("web").children(),
            "web": lambda: [server.child("web")],
            "supervisor": lambda: server.processes()[:1],
            "all": server.processes,
        }
        api = server.api()
        with Load([server.url], api.token) as load:
            for _ in rounds:
                for name, find_processes in victims.items():
                    load.wait_for(status=200)
                    processes = find_processes()
                    assert processes, name
                    wait_for_a_half_stored_batch(server)
                    for process in processes:
                        with suppress(psutil.NoSuchProcess):
                            process.kill()
                    if name in ("supervisor", "all"):
                        server.process.wait()
                        server.start()
        assert_all_stored(server, api, load, parked_count=0)


def test_stopping_each_service_and_killing_each_program(tmp_path, rounds):
    with Deployment(tmp_path) as deployment, deployment.signed_in() as browser:
        api = deployment.api()
        assert "/welcome/" in deployment.greeting
        # Each store, its name in error messages, and intake's HTTP status while it is down.
        stores = [
            *((shard, "ClickHouse", 200) for shard in deployment.shards),
            (deployment.redis, "Redis", 503),
            (deployment.postgres, "database", 503),
        ]
        with Load(deployment.urls, api.token) as load:
            for _ in rounds:
                park_unreadable_batch(deployment, api)
                for store, name, intake_status in stores:
                    wait_for_a_half_stored_batch(deployment)
                    store.stop()
                    load.wait_for(intake_status)
                    ready = api.get("/readyz")
                    assert (ready.status_code, name in ready.text) == (503, True), ready.text
                    pages = {path: browser.get(f"/p/default{path}") for path in PAGES}
                    assert {page.status_code for page in pages.values()} <= {200, 503}
                    assert all(name in page.text for page in pages.values() if page.status_code == 503)
                    assert name == "database" or pages["/rollouts"].is_success
                    store.start()
                    store.wait()
                for programs in deployment.programs.values():
                    wait_for_a_half_stored_batch(deployment)
                    for program in programs:
                        program.stop()
                    for program in programs:
                        program.start()
                load.wait_for(status=200)
        assert_all_stored(deployment, api, load, parked_count=len(rounds))
        assert all(
            shard.sql("SELECT count() FROM skillops_local.spans") != [(0,)] for shard in deployment.shards
        )


@contextmanager
def small_volume(folder):
    """Mount a small private file system. Yield the command prefix to run in it, and a path to it."""
    mount = 'mount -t tmpfs -o size=600m volume "$0" && echo mounted && read _'
    command = [services.program("unshare"), "--map-root-user", "--mount", "sh", "-c", mount, folder]
    folder.mkdir()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as namespace_process:
        if not namespace_process.stdout.readline():
            (pytest.fail if os.environ.get("CI") else pytest.skip)("user namespaces are not allowed here")
        command_prefix = [
            "nsenter",
            f"--target={namespace_process.pid}",
            "--user",
            "--mount",
            "--preserve-credentials",
        ]
        yield command_prefix, Path(f"/proc/{namespace_process.pid}/root{folder}")


def fill_during_a_merge(server, filler):
    """Fill the disk once a merge has begun, which makes chdb replace good parts with a broken one."""
    output_offset, engine = len(server.output), server.child("clickhouse")
    spans = server.data / "clickhouse/data/data/skillops/spans"

    def freeze_in_a_merge():
        merge = pool.submit(server.sql, "OPTIMIZE TABLE spans FINAL")
        while not merge.done():
            engine.suspend()
            if any(not (part / "checksums.txt").exists() for part in spans.glob("tmp_merge_*")):
                return True
            engine.resume()
            time.sleep(0.002)
        return False

    def lose_a_write():
        """Try to make a merge lose a write. It may not, if old parts free some room at that moment."""
        filler.unlink(missing_ok=True)
        wait_until(freeze_in_a_merge)
        with filler.open("ab", buffering=0) as file, pytest.raises(OSError, match="No space left"):
            while True:
                file.write(bytes(2**20))
        engine.resume()
        with suppress(AssertionError):
            return wait_until(lambda: "restarting it to undo" in server.output[output_offset:], timeout=10)

    with ThreadPoolExecutor(1) as pool:
        wait_until(lose_a_write)


def test_a_full_disk_and_an_unreadable_batch(tmp_path, rounds):
    with small_volume(tmp_path / "data") as (command_prefix, volume):
        server = Server(tmp_path, command=[*command_prefix, sys.executable, "-m", "skillops"])
        server.data = volume
        with server, server.signed_in() as browser:
            api = server.api()
            with Load([server.url], api.token) as load:
                for _ in rounds:
                    park_unreadable_batch(server, api)
                    wait_for_a_half_stored_batch(server)
                    fill_during_a_merge(server, volume / "filler")
                    load.wait_for(status=503)
                    assert {browser.get(f"/p/default{path}").status_code for path in PAGES} <= {200, 503}
                    server.child("worker").kill()
                    (volume / "filler").unlink()
                    load.wait_for(status=200)
            assert_all_stored(server, api, load, parked_count=len(rounds))
