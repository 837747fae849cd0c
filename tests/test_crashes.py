"""`kill -9` under load loses no acknowledged span and doubles none."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx
import psutil
from clickhouse_driver.errors import NetworkError

from benchmarks import stored
from benchmarks.workload import Workload
from tests.server import Api, Server, wait_until

SENDERS = 3


@contextmanager
def load(server, token, workload):
    """Senders that, like an exporter, repeat a request until it is acknowledged, and never after."""
    acknowledged, stop, making = [], threading.Event(), threading.Lock()

    def sender():
        with Api(server.url, token) as api:

            def deliver(body):
                with suppress(httpx.TransportError):
                    return api.export(body).raise_for_status()

            while not stop.wait(0.05):
                with making:
                    body = workload.request(100)
                acknowledged.append(wait_until(lambda body=body: deliver(body)))

    with ThreadPoolExecutor(SENDERS) as pool:
        senders = [pool.submit(sender) for _ in range(SENDERS)]
        try:
            yield acknowledged
        finally:
            stop.set()
    for finished in senders:
        finished.result()


def wait_for_a_half_stored_round(server):
    """Until the drain has written spans, since this call, whose calls are not yet in the rollups."""
    query = f"""
        SELECT (SELECT max(stored_ns) FROM spans) > {time.time_ns()}
            AND (SELECT count() FROM spans FINAL WHERE kind = 'skill')
                > (SELECT sum(arraySum(cell.calls)) FROM skill_hours FINAL)
    """

    def caught():
        with suppress(NetworkError, EOFError, OSError):  # ClickHouse may still be restarting
            return server.sql(query) == [(1,)]

    wait_until(caught, pause=0.01)


def test_killing_any_process_or_all_of_them_loses_and_doubles_nothing(tmp_path):
    workload = Workload(seed=1, period_s=3 * 3600)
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
        with load(server, api.token, workload) as acknowledged:
            for name, find in victims.items():
                enough = len(acknowledged) + 2 * SENDERS
                wait_until(lambda enough=enough: len(acknowledged) >= enough)
                processes = find()
                assert processes, name
                wait_for_a_half_stored_round(server)
                for process in processes:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
                if name in ("supervisor", "all"):
                    server.process.wait()
                    server.start()
        api.settle()
        assert workload.totals.spans == 100 * len(acknowledged)
        stored.verify(server, api, workload.totals)
