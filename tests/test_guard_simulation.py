"""A short run of benchmarks/guard.py, and the proof that it counts as ClickHouse does."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.guard import SCENARIOS, Traffic, is_rolled_back
from skillops.telemetry import outcomes
from skillops.telemetry.scope import Scope
from skillops.telemetry.times import MINUTE, SECOND, to_us
from tests.members import T0


def events(traffic):
    """Every request with its retries, which the guard must find by their order alone."""
    columns = (traffic.at, traffic.user, traffic.candidate, traffic.failed, traffic.tries)
    for number, (at, user, candidate, failed, tries) in enumerate(
        zip(*map(np.ndarray.tolist, columns), strict=True)
    ):
        for attempt in range(tries):
            yield {
                **{"trace_id": f"t{number}", "span_id": f"s{attempt}", "start_time": at + attempt * SECOND},
                **{
                    "skill": "refund",
                    "version": "2" if candidate else "1",
                    "caller": {"user_id": f"u{user}"},
                },
                "status": "failed" if failed and attempt < 3 else "success",
            }


def test_the_simulation_counts_as_clickhouse_does(admin):
    scenario = replace(SCENARIOS["outage"], candidate_calls=300, per_minute=200)
    traffic = Traffic(scenario, seed=1, start_us=to_us(T0) + 17 * SECOND)
    assert traffic.tries.max() == 4
    admin.send(*events(traffic))

    for first, last in [(-60, 60), (0, 3.5), (5, 6.7)]:
        start_us, end_us = (to_us(T0) + int(at * MINUTE) for at in (first, last))
        stored = outcomes.slices(Scope(admin.project.id, start_us, end_us, "refund"), "2", "1", traffic.cuts)
        simulated = traffic.slices(start_us, end_us)
        assert [one.at_us for one in stored] == [one.at_us for one in simulated] != []
        assert np.array([one[1:] for one in stored]) == pytest.approx(
            np.array([one[1:] for one in simulated])
        )


@pytest.mark.parametrize("name", ["independent", "clumps", "outage"])
def test_harmless_rollouts_are_left_alone(name):
    scenario = replace(SCENARIOS[name], candidate_calls=1000)
    assert sum(is_rolled_back(scenario, seed) for seed in range(50)) <= 1


def test_a_fall_is_caught():
    assert sum(is_rolled_back(SCENARIOS["fall"], seed) for seed in range(100)) >= 90
