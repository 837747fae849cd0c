"""The guard's assessments, and what it does about them.

Times are minutes from the start of the rollout. `calls(minute, version, good, bad)` makes that many
successes and failures.
`GuardedSkill` is "refund", with version 1 stable. `roll_out(minute)` gives version 2 to 10% of users, and
`check(minute)` runs the guard and returns (assessment, cause). A call with no `user` counts as its own user.
"""

from datetime import UTC, datetime, timedelta

import pytest

from skillops import clock
from skillops.alerts.models import Delivery
from skillops.core.errors import Unavailable
from skillops.guard import figures, rollback, scheduler, watches
from skillops.guard.models import Look
from skillops.storage import queue
from tests.support.guard import (
    DAY,
    HEALTHY,
    ROLLED_BACK,
    GuardedSkill,
    calls,
    costing,
    minute,
    not_enough_data,
)
from tests.support.server import wait_until

pytestmark = pytest.mark.slow  # each scenario takes about a second, and there are dozens


def numbered_user(nth):
    return f"u{nth}"


@pytest.fixture
def refund(admin):
    admin.post("destinations", {"name": "Team", "url": "json://127.0.0.1", "topics": ["rollouts"]})
    return GuardedSkill(admin)


def test_the_report_compares_the_candidate_with_the_stable_version(admin, refund):
    assert refund.check(0) == (None, "no_rollout")
    refund.roll_out(0)
    assert refund.check(1) == not_enough_data("no_traffic")
    admin.send(*calls(1, "1", good=196, bad=4, duration_ms=100), *calls(1, "2", 10, duration_ms=300))
    assert refund.check(2) == not_enough_data("few_users")

    failed_calls = calls(2, "2", bad=1, duration_ms=300)
    retry = calls(2, "2", 1, fallback="retry", fallback_of="s1", span_id="s2", duration_ms=300)[0]
    costly_calls = calls(2, "2", 39, duration_ms=300, **costing(0.51))
    admin.send(
        *failed_calls,
        retry | {"trace_id": failed_calls[0]["trace_id"]},
        *costly_calls,
        *calls(2, "1", 100, **costing(0.9)),
    )

    assert refund.check(3) == HEALTHY
    report = refund.report(3)
    assert report["candidate"] == pytest.approx(
        {
            **{"version": "2", "calls": 51, "users": 50, "failed_users": 1, "success_rate": 50 / 51},
            "business_failed_users": 0,
            **{
                "success_rate_excluding_business": 50 / 51,
                "system_error_rate": 1 / 51,
                "fallback_rate": 0.02,
            },
            **{"p50_ms": 300, "p95_ms": 300, "cost_per_call_usd": 0.39},
        }
    )
    assert [report["stable"][name] for name in ("version", "users", "failed_users", "p95_ms")] == [
        "1",
        300,
        4,
        100,
    ]
    assert report["left_out"]["candidate"]["retries"] == 1
    assert report["example_traces"] == [failed_calls[0]["trace_id"]]
    assert datetime.fromisoformat(report["looked_at"]) == minute(3)
    assert refund.check(20) == not_enough_data("stopped")
    refund.act(3, "pause")
    assert refund.check(4) == not_enough_data("paused")


def test_a_worse_version_is_rolled_back_once_with_its_evidence(admin, refund):
    refund.roll_out(0)
    failed_calls = calls(1, "2", bad=10)
    admin.send(*calls(1, "1", good=196, bad=4), *calls(1, "2", 10), *failed_calls)

    assert refund.check(1) == not_enough_data("no_traffic")  # a replay sees only what had happened by then
    assert refund.check(2) == refund.check(3) == ROLLED_BACK
    assert refund.versions() == ("1", "")
    (entry,) = refund.entries()
    assert (entry.action, entry.at) == ("skill.rolled_back", minute(2))
    assert (
        entry.reason
        == "Version 2 failed for 50.0% of 20 users, and version 1 for 2.0% of 200 at the same time."
    )
    evidence = entry.details["guard"]
    assert (evidence["candidate"]["failed_users"], evidence["stable"]["calls"]) == (10, 200)
    assert len(set(evidence["example_traces"]) & {call["trace_id"] for call in failed_calls}) == 5
    (message,) = Delivery.objects.all()
    assert message.title.endswith("Rolled back automatically: refund 2")
    assert message.body.startswith(entry.reason)
    assert message.link.endswith("/rollouts/refund")
    assert refund.report(3)["candidate"] == evidence["candidate"]
    assert entry.reason in admin.page("settings/audit")


def test_calls_just_before_the_start_count_except_in_a_second_attempt(admin, refund):
    refund.roll_out(0)
    admin.send(*calls(-5, "1", 100), *calls(-5, "2", bad=10))
    assert refund.check(1) == ROLLED_BACK
    admin.send(*calls(2, "1", 100), *calls(2, "2", bad=10))
    refund.roll_out(3)
    assert refund.check(4) == not_enough_data("no_traffic")


def test_an_assessment_of_an_ended_rollout_does_not_touch_the_next(admin, refund):
    refund.roll_out(0)
    admin.send(*calls(1, "1", 100), *calls(1, "2", bad=10))
    (watch,) = watches.watched(refund.skill, minute(2))
    analysis = watch.analyse(minute(2))
    assert analysis.assessment == "worse"
    refund.act(2, "rollback")
    refund.roll_out(2)
    rollback.roll_back_or_warn(watch, analysis)
    assert (refund.versions(), refund.entries()) == (("1", "2"), [])


@pytest.mark.parametrize("code", ["FileNotFoundError", "NoSuchMethodError", "CERT_HAS_EXPIRED", "404"])
def test_a_crash_is_a_fault_whatever_its_code(admin, refund, code):
    refund.roll_out(0)
    admin.send(*calls(1, "1", 100), *calls(1, "2", bad=193, error_class=None, error_code=code))
    assert refund.check(2) == ROLLED_BACK
    candidate = refund.report(2)["candidate"]
    assert (candidate["failed_users"], candidate["business_failed_users"]) == (193, 0)
    assert refund.versions() == ("1", "")


@pytest.mark.parametrize(
    "ending", [{"status": "cancelled"}, {"status": "failed", "error_code": "CancelledError"}], ids=str
)
def test_users_who_leave_are_neither_successes_nor_failures(admin, refund, ending):
    refund.roll_out(0)
    admin.send(*calls(1, "1", 200), *calls(1, "2", 60), *calls(1, "2", 20, **ending))
    assert refund.check(2) == HEALTHY
    report = refund.report(2)
    assert [report["candidate"][name] for name in ("users", "failed_users", "success_rate")] == [60, 0, 1]
    assert report["left_out"]["candidate"]["cancelled"] == 20


@pytest.mark.parametrize("error_class", ["business", "system"])
def test_cancelled_calls_do_not_raise_the_failure_rate_of_the_rest(admin, refund, error_class):
    refund.roll_out(0)
    admin.send(
        *calls(1, "1", good=400, bad=100, error_class=error_class),
        *calls(1, "2", good=150, bad=100, error_class=error_class),
        *calls(1, "2", 250, status="cancelled"),
    )
    assert refund.check(2) == not_enough_data("often_cancelled")


def test_more_business_failures_than_the_stable_version_are_worse(admin, refund):
    refund.roll_out(0)
    declined_calls = calls(1, "2", bad=60, error_class="business")
    admin.send(*calls(1, "1", 200), *calls(1, "2", 20), *declined_calls)
    assert refund.check(2) == ROLLED_BACK
    report = refund.report(2)
    assert report["reason"] == (
        "Counting business failures, version 2 failed for 75.0% of 80 users, "
        "and version 1 for 0% of 200 at the same time."
    )
    assert [report["candidate"][name] for name in ("failed_users", "business_failed_users")] == [0, 60]
    assert len(set(report["example_traces"]) & {call["trace_id"] for call in declined_calls}) == 5


@pytest.mark.parametrize("stable_class", ["business", "unknown"])
def test_versions_that_decline_equally_often_are_equal(admin, refund, stable_class):
    refund.roll_out(0)
    admin.send(
        *calls(1, "1", good=210, bad=90, error_class=stable_class),
        *calls(1, "2", good=70, bad=30, error_class="business"),
    )
    assert refund.check(2) == HEALTHY
    assert "30.0% of its users met business failures" in refund.report(2)["reason"]


def test_a_version_is_not_healthy_when_nearly_all_calls_fail_on_both(admin, refund):
    refund.roll_out(0)
    admin.send(
        *calls(1, "1", good=5, bad=95, error_class="business"),
        *calls(1, "2", good=3, bad=57, error_class="business"),
    )
    assert refund.check(2) == not_enough_data("mostly_failing")


@pytest.mark.parametrize(
    ("past_percent", "candidate_percent", "expected"),
    [
        (0, 75, ROLLED_BACK),
        (0, 33, not_enough_data("suspect_business")),
        (30, 35, ("healthy", "within_limit")),
        (None, 30, ("healthy", "within_limit")),
        (None, 75, not_enough_data("mostly_failing")),
        (None, 100, ROLLED_BACK),
    ],
)
def test_business_failures_when_the_stable_version_has_no_traffic(
    admin, refund, past_percent, candidate_percent, expected
):
    refund.roll_out(0, stage="full")
    past = (
        []
        if past_percent is None
        else calls(-100, "1", 100 - past_percent, past_percent, error_class="business")
    )
    admin.send(*past, *calls(1, "2", 100 - candidate_percent, candidate_percent, error_class="business"))
    assert refund.check(2) == expected


def test_what_is_left_out_does_not_decide_and_is_shown(admin, refund):
    refund.roll_out(0)
    admin.send(
        *calls(1, "1", 100, duration_ms=200, environment="cn-north"),
        *calls(1, "1", 2, environment="测试环境"),
        *calls(1, "2", 100, duration_ms=200, environment="production"),
        *calls(1, "2", bad=15, environment="staging"),
        *calls(1, "2", 20, duration_ms=60_000, environment="Dev"),
        *calls(1, "2", 40, status="paused"),
        *calls(1, "2", 30, status="cancelled", duration_ms=120),
        *calls(1, "2", 4, usage={"model": "unheard-of", "input_tokens": 1}),
        *calls(1, None, 7),
    )
    assert refund.check(2) == HEALTHY
    report = refund.report(2)
    assert [report["candidate"][name] for name in ("users", "calls", "success_rate")] == [104, 174, 1]
    assert report["example_traces"] == []
    assert report["left_out"]["candidate"] == {
        **{"other_environments": 35, "retries": 0, "paused": 40, "cancelled": 30},
        **{"no_duration": 4, "unpriced": 4},
    }
    assert (report["left_out"]["stable"]["other_environments"], report["left_out"]["no_version"]) == (2, 7)
    with clock.at(minute(2)):
        panel = admin.page("rollouts/refund", part="guard")
    for phrase in ("35 outside production", "40 paused", "30 cancelled", "4 unpriced", "7 with no version"):
        assert phrase in panel


def test_staging_calls_neither_make_a_version_healthy_nor_count_as_recent_traffic(admin, refund):
    refund.roll_out(0)
    admin.send(*calls(1, "1", 100, environment="staging"), *calls(1, "2", 100, environment="staging"))
    assert refund.check(2) == not_enough_data("no_production_traffic")
    assert refund.report(2)["outlook"]["cause"] == "no_production_traffic"
    admin.send(*calls(2, "1", 100), *calls(2, "2", 60), *calls(29, "2", 60, environment="qa"))
    assert refund.check(30) == not_enough_data("stopped")


def test_staging_neither_raises_the_limit_nor_excuses_production(admin, refund):
    for skill in (refund, GuardedSkill(admin, "pay")):
        assert admin.post(f"skills/{skill.name}", {"systems": ["bank"]}, "patch").status_code == 200
    refund.roll_out(0, stage="full")
    admin.send(
        *calls(-100, "1", bad=50, environment="staging"),
        *calls(1, "1", bad=5, environment="staging"),
        *calls(1, "1", bad=5, skill="pay", environment="staging"),
        *calls(1, "2", bad=30),
    )
    assert refund.check(2) == ROLLED_BACK


def test_the_stable_versions_past_is_found_even_after_a_long_time_at_100_percent(admin, refund):
    admin.send(*calls(-100, "1", good=70, bad=30))
    refund.roll_out(0, percent=100)
    refund.roll_out(3 * DAY, stage="full")
    admin.send(*calls(3 * DAY + 1, "2", good=70, bad=30))
    assert refund.check(3 * DAY + 2) == ("healthy", "within_limit")


def test_a_user_or_trace_counts_once(admin, refund):
    refund.roll_out(0)
    one_trace = [
        call | {"trace_id": "loop", "span_id": f"s{n}"} for n, call in enumerate(calls(1, "2", bad=40))
    ]
    one_user = [call for at in (1, 2) for call in calls(at, "2", bad=40, user=lambda nth: "stuck")]
    admin.send(
        *calls(1, "1", good=196, bad=4),
        *calls(2, "1", good=196, bad=4),
        *calls(1, "2", 60),
        *one_trace,
        *one_user,
    )
    assert refund.check(3) == HEALTHY
    assert [refund.report(3)["candidate"][name] for name in ("users", "failed_users")] == [62, 2]


def test_heavy_users_who_fail_as_often_as_anyone_are_not_worse(admin, refund):
    refund.roll_out(0, stage="whitelist", whitelist=["u0"])
    admin.send(
        *calls(1, "1", good=285, bad=15), *calls(1, "2", good=380, bad=20, user=lambda nth: f"u{nth % 20}")
    )
    assert refund.check(2) == not_enough_data("few_users")


def test_a_long_healthy_past_does_not_hide_a_new_fault(admin, refund):
    refund.roll_out(0)
    for at in (1, 60, 120):
        admin.send(*calls(at, "1", good=196, bad=4), *calls(at, "2", 300, user=lambda nth: f"u{nth % 50}"))
    assert refund.check(121) == HEALTHY
    admin.send(*calls(200, "1", good=196, bad=4), *calls(200, "2", bad=20, user=numbered_user))
    assert refund.check(201) == ROLLED_BACK


@pytest.mark.parametrize(
    ("users", "stable_calls", "expected"),
    [
        (3, 200, ROLLED_BACK),
        (3, 0, ROLLED_BACK),
        (2, 200, not_enough_data("suspect")),
        (1, 0, not_enough_data("suspect")),
    ],
)
def test_a_whitelist_whose_every_call_fails_is_rolled_back_from_three_users(
    admin, refund, users, stable_calls, expected
):
    refund.roll_out(0, stage="whitelist", whitelist=["u0", "u1", "u2"])
    admin.send(*calls(1, "1", stable_calls), *calls(1, "2", bad=30, user=lambda nth: f"u{nth % users}"))
    assert refund.check(2) == expected
    assert ("fewer than three users" in refund.report(2)["reason"]) == (users < 3)


@pytest.mark.parametrize(("version_before", "version_during"), [("0.9", "0.9"), (None, None), (None, "0.9")])
@pytest.mark.parametrize(
    ("default", "candidate", "expected"),
    [
        ({"good": 60, "duration_ms": 200}, {"good": 60, "duration_ms": 8000}, ROLLED_BACK),
        ({"good": 60}, {"good": 15, "bad": 45, "error_class": "business"}, ROLLED_BACK),
        ({"good": 45, "bad": 15}, {"good": 45, "bad": 15}, HEALTHY),
        ({"bad": 60}, {"bad": 60}, not_enough_data("outage")),
    ],
    ids=["slow", "declining", "as flaky as ever", "outage"],
)
def test_a_running_tools_first_rollout_is_compared_with_the_agents_default(
    admin, version_before, version_during, default, candidate, expected
):
    admin.send(*calls(-100, version_before, 5))
    with clock.at(minute(-1)):
        refund = GuardedSkill(admin, stable="")
    refund.roll_out(0, percent=50)
    admin.send(*calls(1, version_during, **default), *calls(1, "2", **candidate))

    assert refund.check(2) == expected
    assert refund.report(2)["stable"]["version"] == (version_during or "(default)")
    assert refund.read()["uses_default"]


def test_releasing_the_default_itself_compares_it_with_no_older_version(admin):
    admin.send(*calls(-100, "2", 50, duration_ms=8000), *calls(-100, "1", 40, duration_ms=200))
    with clock.at(minute(-1)):
        refund = GuardedSkill(admin, stable="")
    refund.roll_out(0, percent=50)
    admin.send(*calls(1, "2", 60, duration_ms=8000), *calls(1, "1", 40, duration_ms=200))

    assert refund.check(2) == ("healthy", "within_limit")
    assert refund.report(2)["stable"] is None


def test_a_shared_outage_just_as_the_share_rises_causes_no_rollback(admin, refund):
    refund.roll_out(0, percent=5)
    admin.send(*calls(1, "1", 380), *calls(1, "2", 20))
    refund.roll_out(2, percent=90)
    admin.send(*calls(2, "1", bad=10), *calls(2, "2", bad=90))
    assert refund.check(3) == not_enough_data("outage")
    admin.send(*calls(4, "1", 30), *calls(4, "2", 270))
    assert refund.check(5) == HEALTHY


def test_with_no_stable_version_the_limit_is_absolute(admin):
    new_skill = GuardedSkill(admin, stable="")
    new_skill.roll_out(0)
    admin.send(*calls(1, "2", good=95, bad=5))
    assert new_skill.check(2) == ("healthy", "within_limit")
    assert [new_skill.report(2)[name] for name in ("stable", "failure_limit")] == [None, 0.1]
    admin.send(*calls(2, "2", good=60, bad=40))
    assert new_skill.check(3) == ROLLED_BACK
    assert new_skill.versions() == ("", "")


@pytest.mark.parametrize(("at", "expected"), [(DAY - 2, ("1", "")), (DAY, ("2", ""))])
def test_for_a_day_after_full_a_version_is_compared_with_its_predecessors_past(admin, refund, at, expected):
    admin.send(*calls(-100, "1", good=594, bad=6))
    refund.roll_out(0, stage="full")
    assert datetime.fromisoformat(refund.report(1)["watch_ends_at"]) == minute(DAY)
    admin.send(*calls(at, "2", good=364, bad=36))  # within the absolute limit, but not what version 1 did
    refund.check(at + 1)
    assert refund.versions() == expected


def test_after_full_an_outage_shows_in_skills_that_share_a_system(admin, refund):
    for skill in (refund, GuardedSkill(admin, "pay")):
        assert admin.post(f"skills/{skill.name}", {"systems": ["bank"]}, "patch").status_code == 200
    refund.roll_out(0, stage="full")
    admin.send(*calls(1, "2", bad=30), *calls(1, "1", bad=5, skill="pay"))
    assert refund.check(2) == not_enough_data("outage")
    admin.send(*calls(6, "2", bad=30), *calls(6, "1", 5, skill="pay"))
    assert refund.check(7) == ROLLED_BACK


def test_with_nothing_to_return_to_it_warns_once_and_stays_online(admin, refund):
    new_skill = GuardedSkill(admin, "new", stable="")
    new_skill.roll_out(0, stage="full")
    admin.send(*calls(1, "2", bad=20, skill="new"))
    assert new_skill.check(2) == new_skill.check(3) == ("worse", "over_limit")
    assert new_skill.read()["state"] == "online"
    assert [entry.action for entry in new_skill.entries()] == ["skill.found_worse"]
    assert ["off switch" in message.body for message in Delivery.objects.all()] == [True]


@pytest.mark.parametrize(
    ("bad_version", "remaining_versions", "entry_count"), [("2", ("1", ""), 2), ("3", ("2", ""), 1)]
)
def test_the_bad_one_of_a_just_promoted_version_and_its_successor_is_rolled_back(
    admin, refund, bad_version, remaining_versions, entry_count
):
    refund.roll_out(0, stage="full")
    refund.roll_out(1, "3")
    assert (refund.report(2)["version"], refund.report(2)["previous"]["version"]) == ("3", "2")
    admin.send(*calls(2, bad_version, bad=60), *calls(2, "3" if bad_version == "2" else "2", 60))
    assert refund.check(3) == refund.check(4) == ROLLED_BACK
    assert (refund.versions(), len(refund.entries()), refund.report(4)["version"]) == (
        remaining_versions,
        entry_count,
        bad_version,
    )


def test_an_outage_that_hits_a_watched_version_and_its_successor_blames_neither(admin, refund):
    refund.roll_out(0, stage="full")
    refund.roll_out(1, "3")
    admin.send(*calls(2, "2", good=90, bad=90), *calls(2, "3", good=10, bad=10))
    assert refund.check(3) == not_enough_data("outage")
    assert (refund.report(3)["previous"]["cause"], refund.entries()) == ("outage", [])


@pytest.mark.parametrize(
    ("past_percent", "promoted_percent", "successor_percent", "stable_afterwards"),
    [(0, 8, 8, "2"), (20, 80, 20, "1")],
    ids=["a mild outage of a reliable skill", "a bad version of an unreliable skill"],
)
def test_a_successor_shows_an_outage_only_if_it_is_over_the_skills_own_limit(
    admin, refund, past_percent, promoted_percent, successor_percent, stable_afterwards
):
    admin.send(*calls(-60, "1", good=1000 - 10 * past_percent, bad=10 * past_percent))
    refund.roll_out(0, stage="full")
    refund.roll_out(1, "3")
    admin.send(*calls(2, "2", good=900 - 9 * promoted_percent, bad=9 * promoted_percent))
    admin.send(*calls(2, "3", good=100 - successor_percent, bad=successor_percent))
    refund.check(3)
    assert refund.versions()[0] == stable_afterwards


def test_traffic_without_versions_is_unguarded_before_and_during(admin, refund):
    def outlook(at):
        return [refund.report(at)["outlook"][name] for name in ("unguarded", "cause")]

    assert outlook(-10) == [True, "no_traffic"]
    admin.send(*calls(-9, None, 20), *calls(1, None, good=50, bad=50), *calls(100, "1", 5))
    assert outlook(-5) == [True, "no_version"]
    refund.roll_out(0)
    assert refund.check(2) == ("unguarded", "no_version")
    assert outlook(101) == [False, "versioned"]


@pytest.mark.parametrize(
    ("unversioned_failures", "expected"), [(0, ROLLED_BACK), (100, not_enough_data("outage"))]
)
def test_if_only_the_candidate_reports_its_version_other_calls_count_as_stable(
    admin, refund, unversioned_failures, expected
):
    refund.roll_out(0)
    admin.send(*calls(1, None, 100 - unversioned_failures, unversioned_failures), *calls(1, "2", bad=10))
    assert refund.check(2) == expected
    assert refund.report(2)["stable"]["calls"] == 100


def test_a_lagging_queue_a_parked_batch_or_storage_down_is_never_healthy(admin, refund, settings):
    now = (datetime.now(UTC) - minute(0)) / timedelta(minutes=1)
    refund.roll_out(now - 3)
    admin.send(*calls(now - 2, "1", 100), *calls(now - 2, "2", 60))
    assert refund.check(now + 1) == HEALTHY

    url, settings.CLICKHOUSE_URL = settings.CLICKHOUSE_URL, ""
    with pytest.raises(Unavailable), clock.at(minute(now + 2)):
        scheduler.check_due()
    report = refund.report(now + 2)
    assert (report["verdict"], report["cause"], report["candidate"]) == (*not_enough_data("storage"), None)
    assert report["outlook"]["unguarded"]
    settings.CLICKHOUSE_URL = url

    admin.post("events", calls(now, "2", 1))
    assert refund.check(now + 1) == not_enough_data("queue")
    with queue.get().consumer() as consumer:
        consumer.park(consumer.take(max_spans=1, max_bytes=1)[0].id, "unreadable")
    assert refund.check(now + 1) == not_enough_data("queue")


def test_an_active_rollout_is_checked_often_and_any_at_least_once_a_minute(refund, django_assert_num_queries):
    def is_checked_at(at):
        with clock.at(minute(at)):
            scheduler.check_due()
        return Look.objects.get().at == minute(at)  # the time of the guard's last check

    with django_assert_num_queries(1):
        scheduler.check_due()
    refund.roll_out(0)
    assert [is_checked_at(at) for at in (1, 1.01, 30, 30.5, 31)] == [True, False, True, False, True]
    refund.roll_out(31.1, percent=20)
    assert is_checked_at(31.2)
    assert Look.objects.get().next_at < minute(31.2) + timedelta(seconds=scheduler.MAX_WAIT_S)


def test_the_real_server_rolls_back_by_itself(server):
    api = server.api("guarded")
    for version, step in {"1": {"stage": "full"}, "2": {"stage": "percent", "percent": 10}}.items():
        manifest = {"version": version, "description": "Refunds an order", "risk": "low"}
        api.post("/api/v1/skills/refund/versions", json=manifest).raise_for_status()
        api.post("/api/v1/skills/refund/rollout", json={"version": version, **step}).raise_for_status()
    recent_start = {"start_time": (datetime.now(UTC) - timedelta(seconds=30)).isoformat()}
    api.post(
        "/api/v1/events",
        json=[call | recent_start for call in calls(0, "1", 100) + calls(0, "2", good=5, bad=15)],
    )

    wait_until(lambda: not api.read("skills/refund")["candidate_version"])
    assert api.read("skills/refund")["stable_version"] == "1"
    assert api.read("skills/refund/guard")["verdict"] == "worse"


def test_pages_show_the_rollback_apart_from_the_remaining_versions_assessment(admin):
    skill = GuardedSkill(admin, stable="")
    skill.roll_out(-30, "1", "full")
    skill.roll_out(0)
    admin.send(*calls(1, "1", 200), *calls(1, "2", good=5, bad=15))
    assert skill.check(3) == ("worse", "rolled_back")

    with clock.at(minute(3)):
        assert "Healthy" in admin.page("rollouts/refund", part="verdict")
        assert "Rolled back automatically" in admin.page()
        assert "rolled back before" in admin.page(
            "rollouts/refund", part="forecast", version="2", stage="internal"
        )
        chinese = admin.browser.get(admin.url("rollouts"), headers={"Accept-Language": "zh-hans"})
    assert "版本 2" in chinese.content.decode()


def test_a_rollback_recorded_before_there_were_limits_still_opens(admin, refund, monkeypatch):
    def build_old_figures(watch, analysis, build=figures.build):
        current_figures = build(watch, analysis)
        for side in ("candidate", "stable"):
            del current_figures[side]["business_failed_users"]
        newer_keys = ("business_limit", "limits", "left_out", "examples_of")
        return {name: value for name, value in current_figures.items() if name not in newer_keys}

    monkeypatch.setattr(figures, "build", build_old_figures)
    refund.roll_out(0)
    admin.send(*calls(1, "1", 200), *calls(1, "2", good=5, bad=15))
    assert refund.check(2) == ROLLED_BACK
    report = refund.report(2)
    assert [report["limits"], report["left_out"], report["candidate"]["business_failed_users"]] == [None] * 3
    assert "Failed traces" in admin.page("rollouts/refund")
