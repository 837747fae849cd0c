"""How fast the pages answer with millions of spans stored: `python -m benchmarks.pages`."""

import argparse
import itertools
import re
import statistics
import tempfile
import time
from collections.abc import Iterable

import httpx

from benchmarks import seeding, sending
from benchmarks.ingest import report, report_machine
from tests.support.server import Server

WARM_UP_S = 60
# A common Chinese word, a common English one, an order number and a word that is nowhere.
SEARCHES = ("退款", "Timed Out", "SO779", "不存在的词")


def measure(client: httpx.Client, name: str, paths: Iterable[str], requests: int) -> None:
    times_ms = []
    for path in itertools.islice(itertools.cycle(paths), requests):
        started = time.perf_counter()
        client.get(f"/p/demo-shop{path}").raise_for_status()
        times_ms.append(1000 * (time.perf_counter() - started))
    p95 = statistics.quantiles(times_ms, n=20, method="inclusive")[-1]
    report(name, f"median {statistics.median(times_ms):.0f} ms, p95 {p95:.0f} ms")


def run(server: Server, requests: int, name_pattern: str) -> None:
    skills = [row[0] for row in server.sql("SELECT skill FROM calls GROUP BY 1 ORDER BY count() DESC")]
    traces = [row[0] for row in server.sql(f"SELECT trace_id FROM turns ORDER BY rand() LIMIT {requests}")]
    counts = {table: seeding.count(server, table) for table in ("spans", "calls")}
    report("stored", f"{counts['spans']:,} spans, {counts['calls']:,} calls, {len(skills)} skills")
    pages = {}
    for period in ("24h", "7d", "30d"):
        pages |= {
            f"overview, {period}": [f"?period={period}"],
            f"skill, {period}": [f"/skills/{skill}?period={period}" for skill in skills[:10]],
            f"lineage, {period}": [f"/lineage?period={period}"],
            f"cost, {period}": [f"/cost?period={period}"],
            f"calls, {period}": [f"/calls?period={period}"],
        }
    pages["trace by id"] = [f"/traces/{trace_id}" for trace_id in traces]
    pages["search, 24h"] = [f"/calls?period=24h&q={text}" for text in SEARCHES]
    pages["find box"] = [f"/find?q={text}" for text in SEARCHES]
    with server.signed_in() as client:
        for name, paths in pages.items():
            if re.search(name_pattern, name):
                measure(client, name, paths, requests)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spans", type=int, default=10_000_000, help="at least; default: %(default)s")
    parser.add_argument("--requests", type=int, default=40, help="for each page; default: %(default)s")
    parser.add_argument("--folder", help="keep the data here, and use it again on the next run")
    parser.add_argument("--only", default="", help="measure the pages whose name matches this pattern")
    parser.add_argument("--ingest", type=int, default=0, metavar="RATE", help="spans a second meanwhile")
    options = parser.parse_args()
    report_machine()
    with tempfile.TemporaryDirectory() as temporary, Server(options.folder or temporary, "--demo") as server:
        server.wait_for_output("demo is ready", timeout=600)
        if seeding.count(server, "spans") < options.spans:
            seeding.multiply(server, "Demo shop", options.spans)
        seeding.wait_for_merges(server)  # a large merge starts over when the server restarts
        if not options.ingest:
            run(server, options.requests, options.only)
            return
        api = server.api("Demo shop")
        with sending.steadily(server, api.token, options.ingest) as sent:
            started = time.monotonic()
            time.sleep(WARM_UP_S)
            run(server, options.requests, options.only)
            rate, pending = sent.spans / (time.monotonic() - started), api.read("status")["pending"]
        report("meanwhile", f"{sent.spans:,} spans, {rate:,.0f} a second; {pending:,} pending at the end")


if __name__ == "__main__":
    main()
