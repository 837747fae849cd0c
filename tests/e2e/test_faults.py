"""Faults under load lose no acknowledged span and double none. `--fault-rounds N` repeats them."""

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

POISON = """
from skillops.accounts.models import Project
from skillops.storage import queue
queue.get().put(Project.objects.get(name="default").id, [(b"no spans", 1)])
"""
PAGES = ("", "/calls", "/lineage", "/cost", "/rollouts", "/settings/status")


@pytest.fixture
def rounds(request):
    return range(request.config.option.fault_rounds)


def wait_for_a_half_stored_batch(server):
    """Until the consumer has written spans, since this call, whose calls are not yet in the rollups."""
    query = f"""
        SELECT (SELECT max(stored_ns) FROM spans) > {time.time_ns()}
            AND (SELECT count() FROM spans FINAL WHERE kind = 'skill')
                > (SELECT sum(arraySum(cell.calls)) FROM skill_hours FINAL)
    """

    def caught():
        with suppress(ClickHouseError, EOFError, OSError):  # ClickHouse may still be restarting
            return server.sql(query) == [(1,)]

    wait_until(caught, pause=0.03)


def poison(server, api):
    parked = api.read("status")["parked"]
    server.shell(POISON)
    wait_until(lambda: api.read("status")["parked"] > parked, pause=0.2)


def finish(server, api, load, *, poisoned):
    wait_until(lambda: api.read("status")["pending"] == 0, timeout=120, pause=0.3)
    assert [batch["span_count"] for batch in api.read("parked")["results"]] == [1] * poisoned
    assert load.workload.totals.spans == 50 * load.answers.count(200)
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
                for name, find in victims.items():
                    load.wait_for(200)
                    processes = find()
                    assert processes, name
                    wait_for_a_half_stored_batch(server)
                    for process in processes:
                        with suppress(psutil.NoSuchProcess):
                            process.kill()
                    if name in ("supervisor", "all"):
                        server.process.wait()
                        server.start()
        finish(server, api, load, poisoned=0)


def test_stopping_each_service_and_killing_each_program(tmp_path, rounds):
    with Deployment(tmp_path) as deployment, deployment.signed_in() as browser:
        api = deployment.api()
        assert "/welcome/" in deployment.greeting
        stores = [
            *((shard, "ClickHouse", 200) for shard in deployment.shards),
            (deployment.redis, "Redis", 503),
            (deployment.postgres, "database", 503),
        ]
        with Load(deployment.urls, api.token) as load:
            for _ in rounds:
                poison(deployment, api)
                for store, name, intake in stores:
                    wait_for_a_half_stored_batch(deployment)
                    store.stop()
                    load.wait_for(intake)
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
                load.wait_for(200)
        finish(deployment, api, load, poisoned=len(rounds))
        assert all(
            shard.sql("SELECT count() FROM skillops_local.spans") != [(0,)] for shard in deployment.shards
        )


@contextmanager
def small_volume(folder):
    """Mount a small private file system. Yields the command prefix to run in it, and a path to it."""
    mount = 'mount -t tmpfs -o size=600m volume "$0" && echo mounted && read _'
    command = [services.program("unshare"), "--map-root-user", "--mount", "sh", "-c", mount, folder]
    folder.mkdir()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            (pytest.fail if os.environ.get("CI") else pytest.skip)("user namespaces are not allowed here")
        enter = ["nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"]
        yield enter, Path(f"/proc/{holder.pid}/root{folder}")


def fill_during_a_merge(server, filler):
    """Fill the disk once a merge has begun, which makes chdb replace good parts with a broken one."""
    mark, engine = len(server.output), server.child("clickhouse")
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
        """Not every try does: the merge may get room that old parts give up at that moment."""
        filler.unlink(missing_ok=True)
        wait_until(freeze_in_a_merge)
        with filler.open("ab", buffering=0) as file, pytest.raises(OSError, match="No space left"):
            while True:
                file.write(bytes(2**20))
        engine.resume()
        with suppress(AssertionError):
            return wait_until(lambda: "restarting it to undo" in server.output[mark:], timeout=10)

    with ThreadPoolExecutor(1) as pool:
        wait_until(lose_a_write)


def test_a_full_disk_and_a_poison_batch(tmp_path, rounds):
    with small_volume(tmp_path / "data") as (enter, volume):
        server = Server(tmp_path, command=[*enter, sys.executable, "-m", "skillops"])
        server.data = volume
        with server, server.signed_in() as browser:
            api = server.api()
            with Load([server.url], api.token) as load:
                for _ in rounds:
                    poison(server, api)
                    wait_for_a_half_stored_batch(server)
                    fill_during_a_merge(server, volume / "filler")
                    load.wait_for(503)
                    assert {browser.get(f"/p/default{path}").status_code for path in PAGES} <= {200, 503}
                    server.child("worker").kill()
                    (volume / "filler").unlink()
                    load.wait_for(200)
            finish(server, api, load, poisoned=len(rounds))
