"""The time and memory that a scan of a busy week takes.

python -m benchmarks.scan [--calls 1000000] [--skills 60]

The week is seeded by SQL. Requests are 8 to 23 random words, a third of them Chinese, so nearly all differ.
One word in four is about the request's skill. Sessions have four turns; some say only "OK" or have no call.
"""

import argparse
import tempfile
import time
from contextlib import suppress

import psutil

from benchmarks.ingest import megabytes
from benchmarks.seeding import DAY_US, count
from benchmarks.usage import memory_bytes
from tests.support.server import Server, wait_until

SECONDS_TARGET, BYTES_TARGET = 300, 2 * 10**9
TURNS_PER_INSERT = 100_000
WRONG_ONE_IN = 50  # one call in this many is a planted mis-route, marked by its params
PRINT_PROJECT_ID = "from skillops.accounts.models import Project; print(Project.objects.get(name='busy').id)"

TURNS_SQL = """
SELECT number, lower(hex(sipHash128(number))) AS trace_id, 'call' AS span_id,
    {first_us} + number * {gap_us} AS start_us, concat('c', toString(intDiv(number, 4))) AS session_id,
    number % 40 = 3 AS says_ok, number % 11 = 10 AS no_call,
    if(no_call, {skills}, cityHash64(number - says_ok) % {skills}) AS subject,
    cityHash64(number, 'slip') % {wrong} = 0 AS wrong,
    concat('skill_', toString((subject + wrong) % {skills})) AS skill,
    arrayMap(i -> if(i % 4 = 0, cityHash64(subject, floor(pow(200, cityHash64(number, i) % 1000 / 1000))),
        cityHash64(floor(pow(50000, cityHash64(number, i) % 100000 / 100000)))),
        range(8 + cityHash64(number, 'length') % 16)) AS words,
    multiIf(says_ok, '好的', intDiv(number, 4) % 3 = 0,
        arrayStringConcat(arrayMap(
            w -> char(229, 128 + w % 59, 128 + w % 61, 230, 128 + w % 53, 128 + w % 47), words)),
        arrayStringConcat(arrayMap(w -> arrayStringConcat(arrayMap(
            i -> char(97 + cityHash64(w, i) % 26), range(3 + w % 6))), words), ' ')) AS request
FROM numbers({first}, {size})
"""
TABLE_INSERTS = {  # by table: its columns, their values, and which turns get a row
    "spans": ("kind, name, context", "if(no_call, 'agent', 'skill'), skill, request", "1"),
    "turns": ("calls, request, reply", "NOT no_call, request, 'Done.'", "1"),
    "calls": ("skill, context, params", "skill, request, if(wrong, '{\"wrong\":true}', '{}')", "NOT no_call"),
}


def seed(server: Server, calls: int, skills: int) -> None:
    turns = calls + calls // 10
    [project] = server.shell(PRINT_PROJECT_ID).split()
    timing = {"first_us": time.time_ns() // 1000 - 69 * DAY_US // 10, "gap_us": 68 * DAY_US // 10 // turns}
    for first in range(0, turns, TURNS_PER_INSERT):
        size = min(TURNS_PER_INSERT, turns - first)
        rows = TURNS_SQL.format(**timing, first=first, size=size, skills=skills, wrong=WRONG_ONE_IN)
        server.sql(f"CREATE TABLE seed ENGINE = Memory AS SELECT * EXCEPT words FROM ({rows})")
        for table, (names, values, condition) in TABLE_INSERTS.items():
            ids = "trace_id, span_id, start_us, session_id"
            server.sql(
                f"INSERT INTO {table} (project, {ids}, {names})"
                f" SELECT {project}, {ids}, {values} FROM seed WHERE {condition}"
            )
        server.sql("DROP TABLE seed")
    wait_until(lambda: not count(server, "system.merges"), timeout=600, pause=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--skills", type=int, default=60)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Server(folder) as server:
        api = server.api("busy")
        seed(server, options.calls, options.skills)
        # Restart, so that the memory which seeding took is not counted.
        server.stop()
        server.start()
        idle_bytes = peak_bytes = memory_bytes(server)
        began = time.monotonic()
        api.post("/api/v1/suspects/scan").raise_for_status()
        while api.read("status")["pending"]:
            with suppress(psutil.NoSuchProcess):
                peak_bytes = max(peak_bytes, memory_bytes(server))
            time.sleep(0.5)
        seconds = time.monotonic() - began
        answer = api.read("suspects", limit=1000)
        assert answer["scan"] and answer["scan"]["calls"] == count(server, "calls"), server.output
        [(distinct,)] = server.sql("SELECT uniqExact(context) FROM calls")
        mistakes = {trace_id for (trace_id,) in server.sql("SELECT trace_id FROM calls WHERE params != '{}'")}
    hit_count = sum(row["trace_id"] in mistakes for row in answer["results"])
    print(f"{answer['scan']['calls']:,} calls with {distinct:,} distinct requests in {seconds:.0f} s")
    print(f"the whole server's memory: {megabytes(idle_bytes)} before, {megabytes(peak_bytes)} at the peak")
    print(f"{hit_count} of the top {len(answer['results'])} suspects are planted mistakes")
    raise SystemExit(seconds > SECONDS_TARGET or peak_bytes > BYTES_TARGET)


if __name__ == "__main__":
    main()
