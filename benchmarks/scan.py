"""The time and memory that a scan of a busy week takes.

python -m benchmarks.scan [--calls 1000000] [--skills 60]

The week is seeded by SQL. Requests are 8 to 23 random words, a third of them Chinese, so nearly all differ.
One word in four is of its skill's subject. Sessions have four turns, and some are "好的" or have no call.
"""

import argparse
import tempfile
import time
from contextlib import suppress

import psutil

from benchmarks.seeding import DAY_US, count
from benchmarks.usage import memory_bytes
from tests.support.server import Server, wait_until

SECONDS_TARGET, BYTES_TARGET = 300, 2 * 10**9
BATCH = 100_000
WRONG_ONE_IN = 50
PROJECT_ID = "from skillops.accounts.models import Project; print(Project.objects.get(name='busy').id)"

TURNS = """
SELECT number, lower(hex(sipHash128(number))) AS trace_id, 'call' AS span_id,
    {first_us} + number * {gap_us} AS start_us, concat('c', toString(intDiv(number, 4))) AS session_id,
    number % 40 = 3 AS agrees, number % 11 = 10 AS chats,
    if(chats, {skills}, cityHash64(number - agrees) % {skills}) AS subject,
    cityHash64(number, 'slip') % {wrong} = 0 AS wrong,
    concat('skill_', toString((subject + wrong) % {skills})) AS skill,
    arrayMap(i -> if(i % 4 = 0, cityHash64(subject, floor(pow(200, cityHash64(number, i) % 1000 / 1000))),
        cityHash64(floor(pow(50000, cityHash64(number, i) % 100000 / 100000)))),
        range(8 + cityHash64(number, 'length') % 16)) AS words,
    multiIf(agrees, '好的', intDiv(number, 4) % 3 = 0,
        arrayStringConcat(arrayMap(
            w -> char(229, 128 + w % 59, 128 + w % 61, 230, 128 + w % 53, 128 + w % 47), words)),
        arrayStringConcat(arrayMap(w -> arrayStringConcat(arrayMap(
            i -> char(97 + cityHash64(w, i) % 26), range(3 + w % 6))), words), ' ')) AS request
FROM numbers({first}, {size})
"""
COPIES = {
    "spans": ("kind, name, context", "if(chats, 'agent', 'skill'), skill, request", "1"),
    "turns": ("calls, request, reply", "NOT chats, request, 'Done.'", "1"),
    "calls": ("skill, context, params", "skill, request, if(wrong, '{\"wrong\":true}', '{}')", "NOT chats"),
}


def seed(server: Server, calls: int, skills: int) -> None:
    turns = calls + calls // 10
    [project] = server.shell(PROJECT_ID).split()
    layout = {"first_us": time.time_ns() // 1000 - 69 * DAY_US // 10, "gap_us": 68 * DAY_US // 10 // turns}
    for first in range(0, turns, BATCH):
        size = min(BATCH, turns - first)
        rows = TURNS.format(**layout, first=first, size=size, skills=skills, wrong=WRONG_ONE_IN)
        server.sql(f"CREATE TABLE seed ENGINE = Memory AS SELECT * EXCEPT words FROM ({rows})")
        for table, (names, values, wanted) in COPIES.items():
            shared = "trace_id, span_id, start_us, session_id"
            server.sql(
                f"INSERT INTO {table} (project, {shared}, {names})"
                f" SELECT {project}, {shared}, {values} FROM seed WHERE {wanted}"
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
        # So that the memory which seeding took is not counted.
        server.stop()
        server.start()
        idle = peak = memory_bytes(server)
        began = time.monotonic()
        api.post("/api/v1/suspects/scan").raise_for_status()
        while api.read("status")["pending"]:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, memory_bytes(server))
            time.sleep(0.5)
        seconds = time.monotonic() - began
        answer = api.read("suspects", limit=1000)
        assert answer["scan"] and answer["scan"]["calls"] == count(server, "calls"), server.output
        [(distinct,)] = server.sql("SELECT uniqExact(context) FROM calls")
        planted = {trace_id for (trace_id,) in server.sql("SELECT trace_id FROM calls WHERE params != '{}'")}
    found = sum(row["trace_id"] in planted for row in answer["results"])
    print(f"{answer['scan']['calls']:,} calls with {distinct:,} distinct requests in {seconds:.0f} s")
    print(f"the whole server's memory: {idle / 1e6:,.0f} MB before, {peak / 1e6:,.0f} MB at the peak")
    print(f"{found} of the top {len(answer['results'])} suspects are planted mistakes")
    raise SystemExit(seconds > SECONDS_TARGET or peak > BYTES_TARGET)


if __name__ == "__main__":
    main()
