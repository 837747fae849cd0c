"""Comparing what a server holds with what a workload sent."""

import math
from collections import Counter

from benchmarks.workload import Totals
from tests.support.server import Api, Server

OURS = "project = 1"
LIVE = f"FINAL WHERE {OURS} AND NOT deleted"
RECOUNT = f"SELECT skill, count(), countIf(status = 'failed') FROM calls {LIVE} GROUP BY 1"
ROLLUP = f"""
SELECT c.skill, sum(c.calls), sum(c.failed) FROM skill_hours FINAL ARRAY JOIN cell AS c
WHERE {OURS} GROUP BY 1
"""
_HOUR = "intDiv(start_us, 3600000000)"
_EDGES = "countIf(called_by != '') + countIf(came_after != '') + countIf(stood_in_for != '')"
# For each rollup table: a total read from it, and the same total computed from its source rows.
HOURLY = {
    "skill_hours": ("arraySum(cell.calls)", "count() FROM calls"),
    "error_hours": ("arraySum(cell.failed)", "countIf(status = 'failed') FROM calls"),
    "edge_hours": ("arraySum(cell.calls)", f"{_EDGES} + countIf(failed_below != '') FROM calls"),
    "skill_cost_hours": ("arraySum(cell.cost)", "sum(cost_usd + routing_cost_usd) FROM calls"),
    "answering_cost_hours": ("arraySum(cell.cost)", "sumIf(cost_usd, purpose = 'answering') FROM charges"),
}


def totals(server: Server) -> Totals:
    """What the default project holds before a run."""
    tables = f"spans FINAL WHERE {OURS}", f"charges {LIVE}", f"turns {LIVE}"
    spans, model_calls, traces = (server.sql(f"SELECT count() FROM {table}")[0][0] for table in tables)
    skills = server.sql(RECOUNT)
    calls, failed = (Counter({row[0]: row[column] for row in skills}) for column in (1, 2))
    return Totals(spans, model_calls, calls, failed, traces)


def verify(server: Server, api: Api, sent: Totals) -> None:
    """Fails unless the default project holds everything that was sent exactly once, and nothing else."""
    tables = {
        f"spans FINAL WHERE {OURS}": sent.spans,
        f"charges {LIVE}": sent.model_calls,
        f"turns {LIVE}": sent.traces,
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
    verify_rollups(server)


def verify_rollups(server: Server) -> None:
    for table, (total, recount) in HOURLY.items():
        rolled = dict(server.sql(f"SELECT hour, {total} FROM {table} FINAL WHERE {OURS}"))
        counted = dict(server.sql(f"SELECT {_HOUR}, {recount} {LIVE} GROUP BY 1"))
        for hour in rolled | counted:
            found, expected = rolled.get(hour) or 0, counted.get(hour) or 0
            assert math.isclose(found, expected), f"{table}, hour {hour}: {found}, not {expected}"
