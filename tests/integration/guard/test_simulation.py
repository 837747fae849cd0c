"""A short run of benchmarks/guard.py, and a check that its simulated queries match ClickHouse's.

HARMLESS and WORSE are scenarios by name. `Calls` draws a scenario's requests as arrays, `Traffic` answers the
guard's queries from them, and `outcome` simulates a rollout and returns (assessment, cause, requests made).
"""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from benchmarks.guard import (
    DECLARED_BUSINESS_CODE,
    ENVIRONMENTS,
    GROWTH,
    HARMLESS,
    LONG_AND_SLOWLY_CHECKED,
    WORSE,
    Calls,
    Traffic,
    Version,
    guard_routing,
    outcome,
)
from skillops.core.errors import QueryTooHeavy
from skillops.core.times import MINUTE, SECOND, to_us
from skillops.guard import queries
from skillops.guard.analysis import analyse
from skillops.guard.queries import Threshold
from skillops.telemetry.scope import Scope
from tests.support.guard import costing
from tests.support.members import T0


def events(calls):
    """Every request with its retries, which the guard must find by their order alone."""
    for row in range(calls.row_count):
        code = calls.codes[calls.code[row]]
        failure = {
            "status": "failed",
            "error_code": code,
            "error_class": "business" if code == DECLARED_BUSINESS_CODE else None,
        }
        ending = {"status": "cancelled" if calls.cancelled[row] else "success"}
        for attempt in range(calls.tries[row]):
            yield {
                "trace_id": f"t{row}",
                "span_id": f"s{attempt}",
                "start_time": int(calls.at[row]) + attempt * SECOND,
                "skill": "refund",
                "version": "2" if calls.candidate[row] else "1",
                "environment": ENVIRONMENTS[calls.environment[row]],
                "caller": {"user_id": f"u{calls.user[row]}"},
                # A failure ends at once, so that the next try does not overlap it.
                "duration_ms": 1 if calls.failed[row] else GROWTH ** int(calls.powers["latency"][row]),
                **costing(GROWTH ** int(calls.powers["cost"][row])),  # amounts are stored as powers of GROWTH
                **(failure if calls.failed[row] and attempt < 3 else ending),
            }


def test_the_simulation_counts_as_clickhouse_does(admin):
    scenario = replace(HARMLESS["everything"], candidate_calls=300, per_minute=200)
    calls = Calls(scenario, seed=1, start_us=to_us(T0) + 17 * SECOND)
    traffic = Traffic(calls)
    assert calls.tries[: calls.row_count].max() == 4
    admin.send(*events(calls))

    for from_minute, to_minute in [(-60, 60), (0, 3.5), (5, 6.7)]:
        window = [to_us(T0) + int(at * MINUTE) for at in (from_minute, to_minute)]
        scope = Scope(admin.project.id, *window, "refund", production_only=True)
        for threshold in (
            None,
            Threshold("latency", candidate=900, stable=300),
            Threshold("cost", candidate=0.01, stable=0.01, proportional=True),
        ):
            stored = queries.slices(scope, candidate="2", stable="1", splits=calls.cuts, threshold=threshold)
            simulated = traffic.slices(*window, threshold)
            assert [part.at_us for part in stored] == [part.at_us for part in simulated] != []
            assert np.array([part[1:] for part in stored]) == pytest.approx(
                np.array([part[1:] for part in simulated])
            )
        measurements = queries.measurements(scope, candidate="2", stable="1")
        for stored, simulated in zip(measurements, traffic.measurements(*window), strict=True):
            assert (*stored[:4], *stored.latency, *stored.cost) == pytest.approx(
                (*simulated[:4], *simulated.latency, *simulated.cost), rel=2**-12
            )


def count_rollbacks(scenario, runs):
    return sum(outcome(scenario, seed)[0] == "worse" for seed in range(runs))


@pytest.mark.slow
def test_harmless_rollouts_are_left_alone():
    counts = {
        name: count_rollbacks(replace(scenario, candidate_calls=300), runs=15)
        for name, scenario in HARMLESS.items()
    }
    assert sum(counts.values()) <= 0.02 * 15 * len(HARMLESS), counts


def test_a_fall_in_the_success_rate_is_caught():
    assert count_rollbacks(WORSE["fall"], runs=100) >= 90


@pytest.mark.parametrize("name", WORSE)
def test_a_worse_version_never_ends_healthy(name):
    assessments = [outcome(WORSE[name], seed)[0] for seed in range(5)]
    assert "healthy" not in assessments
    assert assessments.count("worse") >= 3


def test_a_version_that_stays_just_over_a_limit_is_not_healthy():
    assessment, cause, _calls = outcome(replace(LONG_AND_SLOWLY_CHECKED, candidate=Version(cost=3.1)), seed=0)
    assert (assessment, cause) == ("not_enough_data", "suspect_cost")
    assessment, _cause, _calls = outcome(
        replace(LONG_AND_SLOWLY_CHECKED, candidate=Version(latency=3.2), spread=1.2), seed=0
    )
    assert assessment != "healthy"


def test_a_window_with_too_many_calls_to_read_leaves_the_narrower_ones():
    class TooHeavyTraffic(Traffic):
        def measurements(self, start_us, end_us):
            if end_us - start_us > 15 * MINUTE:
                raise QueryTooHeavy("The query ran out of memory.")
            return super().measurements(start_us, end_us)

    traffic = TooHeavyTraffic(Calls(replace(WORSE["crash"], per_minute=50), seed=0))
    now_us = traffic.check_times()[-1]
    assert now_us - traffic.calls.start_us > 30 * MINUTE
    assert analyse(traffic.trial(now_us), traffic, now_us).assessment == "worse"


def test_the_benchmark_runs_as_a_command_and_writes_no_data(tmp_path):
    env = {"PATH": os.environ["PATH"], "SKILLOPS_DATA_DIR": str(tmp_path / "data")}
    command = [sys.executable, "-m", "benchmarks.guard", "slow", "--rollouts", "1"]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[3], env=env, text=True)
    assert output.startswith("slow: 1 of 1 rolled back")
    assert not (tmp_path / "data").exists()


def count_flags(scenario, runs):
    return sum(guard_routing.outcome(scenario, seed)[0].status == "shifted" for seed in range(runs))


@pytest.mark.slow
def test_harmless_rollouts_are_not_flagged_for_their_routing():
    counts = {
        name: count_flags(replace(scenario, requests=1500, past=min(scenario.past, 1500)), runs=5)
        for name, scenario in guard_routing.HARMLESS.items()
    }
    assert sum(counts.values()) <= 0.02 * 5 * len(counts), counts


@pytest.mark.slow
@pytest.mark.parametrize("name", ["takes-one-each", "takes-habits", "takes-10%", "loses"])
def test_a_candidate_that_moves_half_of_a_skills_requests_is_caught_within_300(name):
    assert count_flags(guard_routing.SHIFTED[name], runs=10) >= 9
