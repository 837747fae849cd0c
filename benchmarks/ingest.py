"""How fast `skillops serve` takes OTLP in, and what it needs at idle: `python -m benchmarks.ingest`."""

import argparse
import os
import platform
import random
import statistics
import tempfile
import time

from benchmarks import seeding, stored, usage
from benchmarks.sending import SPANS_PER_REQUEST, send
from benchmarks.workload import Workload
from tests.support.server import Api, Server, wait_until

IDLE_EVENTS = 20  # sent one at a time to an idle server, to time how soon each can be read
IDLE_S = 10


def measure_load(server: Server, api: Api, bodies: list[bytes], spans: int) -> float:
    cpu_before, unsent_bodies = usage.cpu_seconds(server), iter(bodies)
    with usage.sampling_memory(server) as memory:
        started, own_cpu_s = time.perf_counter(), time.process_time()
        send(server, api.token, lambda: next(unsent_bodies, None))
        acknowledged_s = time.perf_counter() - started
        wait_until(lambda: api.read("status")["pending"] == 0, timeout=3600, pause=0.1)
        elapsed_s = time.perf_counter() - started
    cpu = usage.cpu_seconds(server) - cpu_before
    cpu["benchmark"] = time.process_time() - own_cpu_s

    report("throughput", f"{spans / elapsed_s:,.0f} spans/s ({elapsed_s:.1f} s until pending is 0)")
    report("acknowledged", f"{spans / acknowledged_s:,.0f} spans/s ({acknowledged_s:.1f} s)")
    for role, seconds in [*cpu.most_common(), ("total", cpu.total())]:
        report(f"CPU, {role}", f"{seconds:.1f} s ({seconds / spans * 1e6:.1f} µs a span)")
    report("peak memory", megabytes(max(memory)))
    return spans / elapsed_s


def measure_raw_inserts(server: Server, since_ns: int, rate: float) -> None:
    """ClickHouse's own insert rate: the same rows, from memory, in inserts as large as the consumer's."""
    server.sql(f"CREATE TABLE sample ENGINE = Memory AS SELECT * FROM spans WHERE stored_ns >= {since_ns}")
    server.sql("CREATE TABLE raw AS spans")
    seeding.wait_for_merges(server)
    started = time.perf_counter()
    block_settings = "min_insert_block_size_rows = 25000, max_insert_threads = 2"
    server.sql(f"INSERT INTO raw SELECT * FROM sample SETTINGS {block_settings}")
    raw_rate = seeding.count(server, "raw") / (time.perf_counter() - started)
    report("raw inserts", f"{raw_rate:,.0f} spans/s, of which the throughput is {rate / raw_rate:.1%}")
    server.sql("DROP TABLE sample, raw")


def preload(server: Server, api: Api, spans: int) -> None:
    """Fill the last 30 days of the same project with traffic like the benchmark's."""
    workload = Workload(seed=2**64)  # a seed that no measured run uses
    bodies = iter([workload.request(SPANS_PER_REQUEST) for _ in range(100)])
    send(server, api.token, lambda: next(bodies, None))
    api.wait_until_stored()
    seeding.multiply(server, "default", spans)


def measure_idle(server: Server) -> None:
    seeding.wait_for_merges(server)
    before = usage.cpu_seconds(server).total()
    time.sleep(IDLE_S)
    report("idle CPU", f"{(usage.cpu_seconds(server).total() - before) / IDLE_S:.1%} of a core")
    report("idle memory", f"{megabytes(usage.memory_bytes(server))}, {IDLE_S} s after the load")


def measure_visibility(api: Api) -> None:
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


def report_machine() -> None:
    report("machine", f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spans", type=int, default=500_000, help="default: %(default)s")
    parser.add_argument("--stored", type=int, default=10_000_000, help="old spans; default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="use a new seed for each run in a --folder")
    parser.add_argument("--folder", help="keep the data here, and use it again on the next run")
    options = parser.parse_args()
    if options.spans <= 0 or options.spans % SPANS_PER_REQUEST:
        parser.error(f"--spans must be a positive multiple of {SPANS_PER_REQUEST}")

    workload = Workload(options.seed)
    bodies = [workload.request(SPANS_PER_REQUEST) for _ in range(options.spans // SPANS_PER_REQUEST)]
    spans = workload.totals.spans
    report_machine()
    report("workload", f"{spans:,} spans, {sum(map(len, bodies)) / spans:.0f} bytes a span")
    with tempfile.TemporaryDirectory() as folder, Server(options.folder or folder) as server:
        api = server.api()
        if seeding.count(server, "spans") < options.stored:
            preload(server, api, options.stored)
        totals, since_ns = stored.totals(server), time.time_ns()
        report("already stored", f"{totals.spans:,} spans")
        seeding.wait_for_merges(server)
        rate = measure_load(server, api, bodies, spans)
        totals.add(workload.totals)
        measure_idle(server)
        stored.verify(server, api, totals)
        report("stored counts", "equal to those sent")
        measure_raw_inserts(server, since_ns, rate)
        measure_visibility(server.api("idle"))
        measure_restart(server)


if __name__ == "__main__":
    main()
