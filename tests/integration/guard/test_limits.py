"""The guard's limits on latency and cost, and calls that are cancelled.

Times are minutes from the start of the rollout. `calls(minute, version, good, bad)` makes that many
successes and failures.
`GuardedSkill` is "refund", with version 1 stable. `roll_out(minute)` gives version 2 to 10% of users, and
`check(minute)` runs the guard and returns (assessment, cause). A call with no `user` counts as its own user.
"""

import pytest

from skillops import clock
from skillops.alerts.models import Delivery
from tests.support.guard import HEALTHY, ROLLED_BACK, GuardedSkill, calls, costing, minute, not_enough_data

pytestmark = pytest.mark.slow  # each scenario takes about a second, and there are dozens

UNPRICED = {"usage": {"model": "unheard-of", "input_tokens": 1}}
WITHIN_LIMIT = ("healthy", "within_limit")


@pytest.fixture
def refund(admin):
    return GuardedSkill(admin)


def lasting_ms(ms):
    return {"duration_ms": ms}


def test_a_slow_version_is_rolled_back_with_its_evidence(admin, refund):
    admin.post("destinations", {"name": "Team", "url": "json://127.0.0.1", "topics": ["rollouts"]})
    refund.roll_out(0)
    slow_calls = calls(1, "2", 20, **lasting_ms(4000))
    admin.send(
        *calls(1, "1", 200, **lasting_ms(100)), *slow_calls, *calls(1, "2", good=5, bad=1, **lasting_ms(100))
    )

    assert refund.check(2) == ROLLED_BACK
    report, (entry,) = refund.report(2), refund.entries()
    assert entry.reason == (
        "The median latency of version 2 is 4 s. That is over its limit of 3 times the 100 ms of version 1."
    )
    assert report["reason"] == entry.reason
    assert Delivery.objects.get().body.startswith(entry.reason)
    assert report["limits"]["latency"] == {
        **{"limit": 3, "status": "over", "statistic": "p50"},
        **{"candidate": 4000, "stable": 100, "stable_from_past": False},
    }
    assert report["evidence"] >= report["evidence_needed"] == 900  # SECONDARY_FACTOR / WHOLE_ROLLOUT_ALPHA
    assert len(set(report["example_traces"]) & {call["trace_id"] for call in slow_calls}) == 5
    page = admin.page("rollouts/refund")
    assert "p50 is 4 s, compared with 100 ms" in page
    assert "Slow traces" in page


@pytest.mark.parametrize(
    ("stable", "candidate", "expected", "measure", "status"),
    [
        (lasting_ms(1000), lasting_ms(2500), HEALTHY, "latency", "within"),
        (lasting_ms(2), lasting_ms(80), HEALTHY, "latency", "trivial"),
        (costing(0.01), costing(0.04), ROLLED_BACK, "cost", "over"),
        (costing(0), costing(0.04), ROLLED_BACK, "cost", "over"),
        (costing(0.00001), costing(0.0004), HEALTHY, "cost", "trivial"),
        (lasting_ms(100), {}, not_enough_data("latency_unknown"), "latency", "unknown"),
        ({}, lasting_ms(4000), not_enough_data("latency_unknown"), "latency", "no_baseline"),
        (costing(0.01), UNPRICED, not_enough_data("cost_unknown"), "cost", "unknown"),
        (UNPRICED, costing(0.01), not_enough_data("cost_unknown"), "cost", "no_baseline"),
        (costing(0.01), {}, HEALTHY, "cost", "unknown"),
    ],
)
def test_limits_are_multiples_of_the_stable_versions_figures(
    admin, refund, stable, candidate, expected, measure, status
):
    refund.roll_out(0)
    admin.send(*calls(1, "1", 100, **stable), *calls(1, "2", 50, **candidate))
    refund.check(2)
    report = refund.report(2)
    assert (report["verdict"], report["cause"], report["limits"][measure]["status"]) == (*expected, status)


def test_a_rollout_is_held_to_its_own_limits_also_under_a_newer_candidate(admin, refund):
    refund.roll_out(0, stage="full", limits={"latency": None, "cost": 20})
    refund.roll_out(1, "3")
    admin.send(
        *calls(-100, "1", 100, **lasting_ms(100), **costing(0.01)),
        *calls(2, "2", 60, **lasting_ms(4000), **costing(0.1)),
    )
    refund.check(3)
    stable_report = refund.report(3)["previous"]
    assert (stable_report["verdict"], refund.versions()) == ("healthy", ("2", "3"))
    assert stable_report["reason"].endswith("Its latency is not checked.")


def test_a_slow_tail_and_a_rise_in_how_often_calls_cost_are_found(admin, refund):
    pay = GuardedSkill(admin, "pay")
    refund.roll_out(0)
    pay.roll_out(0)
    admin.send(
        *calls(1, "1", 200, **lasting_ms(100)),
        *calls(1, "2", 40, **lasting_ms(100)),
        *calls(1, "2", 10, **lasting_ms(4000)),
        *calls(1, "1", 10, skill="pay", **costing(0.1)),
        *calls(1, "1", 190, skill="pay"),
        *calls(1, "2", 70, skill="pay", **costing(0.1)),
        *calls(1, "2", 30, skill="pay"),
    )
    assert refund.check(2) == pay.check(2) == ROLLED_BACK
    assert refund.report(2)["reason"].startswith("The p95 latency of version 2 is 4 s.")
    assert pay.report(2)["reason"].startswith("Version 2 costs $0.070 per call.")


def test_one_slow_user_proves_nothing_but_is_not_healthy_when_alone(admin, refund):
    refund.roll_out(0)
    admin.send(
        *calls(1, "1", 100, **lasting_ms(100)),
        *calls(1, "2", 100, user=lambda nth: "far", **lasting_ms(4000)),
    )
    assert refund.check(2) == not_enough_data("suspect_latency")
    admin.send(*calls(1, "2", 60, **lasting_ms(100)))
    assert refund.check(2) == HEALTHY


def test_one_very_expensive_call_is_not_proof_and_not_healthy(admin, refund):
    refund.roll_out(0)
    admin.send(*calls(1, "1", 100, **costing(0.01)), *calls(1, "2", 60, **costing(0.01)))
    admin.send(*calls(1, "2", 1, **costing(50)))
    assert refund.check(2) == not_enough_data("suspect_cost")


def test_fixing_a_version_that_fails_at_once_is_not_a_slowdown(admin, refund):
    refund.roll_out(0)
    admin.send(*calls(1, "1", bad=200, **lasting_ms(5)), *calls(1, "1", 8, **lasting_ms(900)))
    admin.send(*calls(1, "2", 60, **lasting_ms(900)))
    assert refund.check(2) == HEALTHY


def test_a_shared_slowdown_just_as_the_share_rises_causes_no_rollback(admin, refund):
    refund.roll_out(0, percent=5)
    refund.roll_out(2, percent=90)
    admin.send(*calls(1, "1", 380, **lasting_ms(100)), *calls(1, "2", 20, **lasting_ms(100)))
    admin.send(*calls(2, "1", 10, **lasting_ms(4000)), *calls(2, "2", 90, **lasting_ms(4000)))
    assert refund.check(3) == not_enough_data("suspect_latency")


@pytest.mark.parametrize(
    ("call_fields", "expected"),
    [
        (lasting_ms(4000) | costing(0.01), ROLLED_BACK),
        (lasting_ms(100) | costing(0.1), ROLLED_BACK),
        (lasting_ms(250) | costing(0.02), WITHIN_LIMIT),
        (lasting_ms(30_000) | {"status": "cancelled"}, ROLLED_BACK),
    ],
)
def test_after_full_the_limits_are_on_the_stable_versions_past(admin, refund, call_fields, expected):
    refund.roll_out(0, stage="full")
    admin.send(*calls(-30, "1", 100, **lasting_ms(100), **costing(0.01)), *calls(1, "2", 50, **call_fields))
    assert refund.check(2) == expected
    assert refund.report(2)["limits"]["latency"]["stable_from_past"]


def test_after_full_a_slowdown_shows_in_skills_that_share_a_system(admin, refund):
    for skill in (refund, GuardedSkill(admin, "pay")):
        assert admin.post(f"skills/{skill.name}", {"systems": ["bank"]}, "patch").status_code == 200
    refund.roll_out(0, stage="full")
    admin.send(
        *calls(-100, "1", 100, **lasting_ms(100)), *calls(-100, "1", 20, skill="pay", **lasting_ms(50))
    )
    admin.send(*calls(1, "2", 30, **lasting_ms(4000)), *calls(1, "1", 5, skill="pay", **lasting_ms(2000)))
    assert refund.check(2) == not_enough_data("suspect_latency")
    admin.send(*calls(6, "2", 30, **lasting_ms(4000)), *calls(6, "1", 5, skill="pay", **lasting_ms(50)))
    assert refund.check(7) == ROLLED_BACK


def test_after_full_a_few_slow_minutes_do_not_undo_a_good_hour(admin, refund):
    refund.roll_out(0, stage="full")
    admin.send(*calls(-100, "1", 100, **lasting_ms(100)), *calls(30, "2", 400, **lasting_ms(100)))
    admin.send(*calls(60, "2", 30, **lasting_ms(4000)))
    assert refund.check(61) == not_enough_data("suspect_latency")
    admin.send(*calls(70, "2", 100, **lasting_ms(4000)))
    assert refund.check(71) == ROLLED_BACK


@pytest.mark.parametrize(
    ("finished", "cancelled", "call_fields", "expected"),
    [
        (60, 30, lasting_ms(500), HEALTHY),  # users left during calls of the usual length
        (0, 30, lasting_ms(30_000), ROLLED_BACK),
        (60, 30, lasting_ms(2000), not_enough_data("often_cancelled")),  # callers gave up before the limit
        (0, 30, {}, not_enough_data("often_cancelled")),
    ],
)
def test_cancelled_calls_are_not_failures_but_a_hang_shows(
    admin, refund, finished, cancelled, call_fields, expected
):
    refund.roll_out(0)
    admin.send(
        *calls(1, "1", 100, **lasting_ms(1000)),
        *calls(1, "2", finished, **lasting_ms(1000)),
        *calls(1, "2", cancelled, status="cancelled", **call_fields),
    )
    assert refund.check(2) == expected
    assert refund.report(2)["candidate"]["failed_users"] == 0


def test_the_panel_says_what_it_could_not_check(admin, refund):
    refund.roll_out(0)
    admin.send(*calls(1, "1", 100, **UNPRICED), *calls(1, "2", 60, **UNPRICED))
    with clock.at(minute(2)):
        panel = admin.page("rollouts/refund", part="guard")
    assert "Its latency is not checked. Its cost is not checked." in panel
    assert "use a model with no price" in panel
