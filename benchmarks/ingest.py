"""How fast `skillops serve` takes OTLP in, and what it needs at idle: `python -m benchmarks.ingest`."""

import argparse
import os
import platform
import random
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

from benchmarks import stored, usage
from benchmarks.workload import Workload
from tests.server import Api, Server, wait_until

SPANS_PER_REQUEST = 500
CONNECTIONS = 4
IDLE_EVENTS = 20
IDLE_S = 10


def send(server: Server, token: str, bodies: list[bytes]) -> None:
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/x-protobuf"}

    def connection(share: list[bytes]) -> None:
        # The leanest client, since it shares the cores with the server.
        with closing(HTTPConnection(server.bind, timeout=300)) as client:
            for body in share:
                client.request("POST", "/v1/traces", body, headers)
                answer = client.getresponse()
                outcome = answer.status, answer.read()
                assert outcome == (200, b""), outcome

    with ThreadPoolExecutor(CONNECTIONS) as pool:
        list(pool.map(connection, [bodies[first::CONNECTIONS] for first in range(CONNECTIONS)]))


def measure_load(server: Server, api: Api, bodies: list[bytes], spans: int) -> None:
    before = usage.cpu_seconds(server)
    with usage.sampling_memory(server) as memory:
        started, own = time.perf_counter(), time.process_time()
        send(server, api.token, bodies)
        acknowledged = time.perf_counter() - started
        wait_until(lambda: api.read("status")["pending"] == 0, timeout=3600, pause=0.1)
        elapsed = time.perf_counter() - started
    cpu = usage.cpu_seconds(server) - before
    cpu["benchmark"] = time.process_time() - own

    report("throughput", f"{spans / elapsed:,.0f} spans/s ({elapsed:.1f} s until pending is 0)")
    report("acknowledged", f"{spans / acknowledged:,.0f} spans/s ({acknowledged:.1f} s)")
    for role, seconds in [*cpu.most_common(), ("total", cpu.total())]:
        report(f"CPU, {role}", f"{seconds:.1f} s ({seconds / spans * 1e6:.1f} µs a span)")
    report("peak memory", megabytes(max(memory)))


def measure_idle(server: Server, api: Api) -> None:
    before = usage.cpu_seconds(server).total()
    time.sleep(IDLE_S)
    report("idle CPU", f"{(usage.cpu_seconds(server).total() - before) / IDLE_S:.1%} of a core")
    report("idle memory", f"{megabytes(usage.memory_bytes(server))}, {IDLE_S} s after the load")

    delays, rng = [], random.Random(0)
    for number in range(IDLE_EVENTS):
        time.sleep(rng.uniform(0, 0.25))  # out of step with the worker's tick
        event = {"trace_id": f"idle-{number}", "span_id": "1", "skill": "ping", "start_time": time.time()}
        started = time.perf_counter()
        api.post("/api/v1/events", json=event).raise_for_status()
        wait_until(lambda: api.read("status")["pending"] == 0, pause=0.02)
        assert len(api.read(f"traces/idle-{number}")["calls"]) == 1
        delays.append(time.perf_counter() - started)
    report("visible at idle", f"median {statistics.median(delays):.2f} s, slowest {max(delays):.2f} s")


def measure_restart(server: Server) -> None:
    server.stop()
    started = time.perf_counter()
    server.start()
    report("restart", f"ready in {time.perf_counter() - started:.1f} s")
    report("memory, restarted", megabytes(usage.memory_bytes(server)))


def megabytes(count: int) -> str:
    return f"{count / 1e6:,.0f} MB"


def report(name: str, value: str) -> None:
    print(f"{name:<20}{value}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spans", type=int, default=500_000, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.spans <= 0 or options.spans % SPANS_PER_REQUEST:
        parser.error(f"--spans must be a positive multiple of {SPANS_PER_REQUEST}")

    workload = Workload(options.seed)
    bodies = [workload.request(SPANS_PER_REQUEST) for _ in range(options.spans // SPANS_PER_REQUEST)]
    spans = workload.totals.spans
    report("machine", f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    report("workload", f"{spans:,} spans, {sum(map(len, bodies)) / spans:.0f} bytes a span")
    with tempfile.TemporaryDirectory() as folder, Server(folder) as server:
        api = server.api()
        measure_load(server, api, bodies, spans)
        stored.verify(server, api, workload.totals)
        report("stored counts", "equal to those sent")
        measure_idle(server, api)
        measure_restart(server)


if __name__ == "__main__":
    main()
