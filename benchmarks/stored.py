"""Comparing what a server holds with what a workload sent."""

from benchmarks.workload import SPANS_PER_TRACE, Totals
from tests.server import Api, Server

RECOUNT = "SELECT skill, count(), countIf(status = 'failed') FROM calls FINAL WHERE NOT deleted GROUP BY 1"
ROLLUP = "SELECT c.skill, sum(c.calls), sum(c.failed) FROM skill_hours FINAL ARRAY JOIN cell AS c GROUP BY 1"


def verify(server: Server, api: Api, sent: Totals) -> None:
    """Fails unless the server, which has no other data, holds everything that was sent exactly once."""
    tables = {
        "spans FINAL": sent.spans,
        "charges FINAL WHERE NOT deleted": sent.model_calls,
        "turns FINAL WHERE NOT deleted": sent.spans // SPANS_PER_TRACE,
    }
    for table, expected in tables.items():
        [(count,)] = server.sql(f"SELECT count() FROM {table}")
        assert count == expected, f"{table}: {count} rows, not {expected}"

    expected = {(skill, calls, sent.failed[skill]) for skill, calls in sent.calls.items()}
    reported = api.read("metrics/skills", **{"from": "2020-01-01", "to": "2100-01-01"})["results"]
    for name, found in {
        "calls": set(server.sql(RECOUNT)),
        "rollups": set(server.sql(ROLLUP)),
        "the API": {(row["skill"], row["calls"], row["failed"]) for row in reported},
    }.items():
        assert found == expected, f"{name}: has {found - expected}, lacks {expected - found}"
