"""Compares what a server holds with what was sent. `charges` holds model calls, and `turns` traces."""

import math
from collections import Counter

from benchmarks.workload import Totals
from tests.support.server import Api, Server

IN_PROJECT = "project = 1"  # the default project
UNDELETED = f"FINAL WHERE {IN_PROJECT} AND NOT deleted"
SKILLS_FROM_CALLS = f"SELECT skill, count(), countIf(status = 'failed') FROM calls {UNDELETED} GROUP BY 1"
SKILLS_FROM_ROLLUP = f"""
SELECT c.skill, sum(c.calls), sum(c.failed) FROM skill_hours FINAL ARRAY JOIN cell AS c
WHERE {IN_PROJECT} GROUP BY 1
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
    tables = f"spans FINAL WHERE {IN_PROJECT}", f"charges {UNDELETED}", f"turns {UNDELETED}"
    spans, model_calls, traces = (server.sql(f"SELECT count() FROM {table}")[0][0] for table in tables)
    skills = server.sql(SKILLS_FROM_CALLS)
    calls, failed = (Counter({row[0]: row[column] for row in skills}) for column in (1, 2))
    return Totals(spans, model_calls, calls, failed, traces)


def verify(server: Server, api: Api, sent: Totals) -> None:
    """Fails unless the default project holds everything that was sent exactly once, and nothing else."""
    tables = {
        f"spans FINAL WHERE {IN_PROJECT}": sent.spans,
        f"charges {UNDELETED}": sent.model_calls,
        f"turns {UNDELETED}": sent.traces,
    }
    for table, expected in tables.items():
        [(count,)] = server.sql(f"SELECT count() FROM {table}")
        assert count == expected, f"{table}: {count} rows, not {expected}"

    expected = {(skill, calls, sent.failed[skill]) for skill, calls in sent.calls.items()}
    api_rows = api.read("metrics/skills", **{"from": "2020-01-01", "to": "2100-01-01"})["results"]
    for name, actual in {
        "calls": set(server.sql(SKILLS_FROM_CALLS)),
        "rollups": set(server.sql(SKILLS_FROM_ROLLUP)),
        "the API": {(row["skill"], row["calls"], row["failed"]) for row in api_rows},
    }.items():
        assert actual == expected, f"{name}: has {actual - expected}, lacks {expected - actual}"
    verify_rollups(server)


def verify_rollups(server: Server) -> None:
    for table, (total, recount) in HOURLY.items():
        from_rollup = dict(server.sql(f"SELECT hour, {total} FROM {table} FINAL WHERE {IN_PROJECT}"))
        from_source = dict(server.sql(f"SELECT {_HOUR}, {recount} {UNDELETED} GROUP BY 1"))
        for hour in from_rollup | from_source:
            actual, expected = from_rollup.get(hour) or 0, from_source.get(hour) or 0
            assert math.isclose(actual, expected), f"{table}, hour {hour}: {actual}, not {expected}"
