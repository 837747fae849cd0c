"""Memory, queue, ClickHouse parts and disk under a steady load: `python -m benchmarks.steady`."""

import argparse
import tempfile
import time

from benchmarks import seeding, sending, stored, usage
from benchmarks.ingest import report, report_machine
from tests.support.server import Api, Server

SAMPLE_EVERY_S = 5
LINES = 6  # the run is reported in this many equal periods, one line each
PARTS_SQL = "SELECT max(n), sum(n) FROM (SELECT count() AS n FROM system.parts WHERE active GROUP BY table)"
DISK_SQL = "SELECT table, sum(bytes_on_disk) FROM system.parts WHERE active GROUP BY table ORDER BY 2 DESC"


def sample(server: Server, api: Api) -> tuple[float, ...]:
    status = api.read("status/details")
    [parts] = server.sql(PARTS_SQL)
    return usage.memory_bytes(server) / 1e6, status["queued_spans"], status["oldest_age_s"] or 0, *parts


def watch(server: Server, api: Api, seconds: float) -> str:
    end, samples = time.monotonic() + seconds, []
    while (remaining_s := end - time.monotonic()) > 0:
        time.sleep(min(SAMPLE_EVERY_S, remaining_s))
        samples.append(sample(server, api))
    mean = sum(memory for memory, *_ in samples) / len(samples)
    memory, queued, age_s, max_table_parts, parts = map(max, zip(*samples, strict=True))
    return (
        f"memory {mean:,.0f} MB; at most {memory:,.0f} MB, {queued:,} spans queued, a wait of {age_s:.0f} s, "
        f"{parts} parts, {max_table_parts} of one table"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30, help="default: %(default)s")
    parser.add_argument("--rate", type=int, default=10_000, help="spans a second; default: %(default)s")
    parser.add_argument("--folder", help="a new folder in which to keep the data")
    options = parser.parse_args()
    report_machine()
    with tempfile.TemporaryDirectory() as folder, Server(options.folder or folder) as server:
        api = server.api()
        with sending.steadily(server, api.token, options.rate) as sent:
            started, cpu_before = time.monotonic(), usage.cpu_seconds(server)
            for line in range(1, LINES + 1):
                text = watch(server, api, started + options.minutes * 60 * line / LINES - time.monotonic())
                report(f"to minute {options.minutes * line / LINES:g}", text)
        report("sent", f"{sent.spans:,} spans, {sent.spans / (time.monotonic() - started):,.0f} a second")
        for process, seconds in (usage.cpu_seconds(server) - cpu_before).most_common():
            report(f"CPU, {process}", f"{seconds / sent.spans * 1e6:.1f} µs a span")
        api.wait_until_stored()
        seeding.wait_for_merges(server)
        sizes = {table: size / sent.spans for table, size in server.sql(DISK_SQL)}
        largest = ", ".join(f"{table} {size:.0f}" for table, size in sizes.items() if size >= 1)
        report("disk", f"{sum(sizes.values()):.0f} bytes a span ({largest})")
        stored.verify(server, api, sent)
        report("stored counts", "equal to those sent")


if __name__ == "__main__":
    main()
