"""Plans that advance by themselves, and approvals of plans that expire. Times are as in test_guard.py."""

import pytest

from skillops import clock
from skillops.alerts.models import Delivery
from skillops.guard import scheduler
from skillops.rollouts import obedience
from tests.support.guard import DAY, HEALTHY, ROLLED_BACK, GuardedSkill, calls, minute

pytestmark = pytest.mark.slow

HALF = {"stage": "percent", "percent": 50}
FULL = {"stage": "full"}


@pytest.fixture
def refund(admin):
    return GuardedSkill(admin)


@pytest.fixture
def risky(refund):
    refund.act(-10, "risk", risk="high")
    return refund


def serve(skill, at, users, **fields):
    """That many users call each version successfully."""
    skill.member.send(*calls(at, "1", users, **fields), *calls(at, "2", users, **fields))


def percent_after_check(skill, at):
    skill.check(at)
    return skill.skill.release.percent


def approve(skill, bob, at, action="rollout", **body):
    with clock.at(minute(at)):
        skill.approved(bob, action, **body)


def test_a_healthy_rollout_takes_each_step_once_its_time_and_users_are_reached(admin, refund):
    admin.post("destinations", {"name": "Team", "url": "json://127.0.0.1", "topics": ["rollouts"]})
    refund.roll_out(0, min_minutes=10, min_users=100, plan=[HALF | {"min_minutes": 5}, FULL])
    serve(refund, 8, 60)
    assert refund.check(11) == HEALTHY
    assert refund.skill.release.percent == 10  # the time is up, but 40 users are missing

    serve(refund, 11, 40)
    assert percent_after_check(refund, 12) == 50
    serve(refund, 13, 60)
    assert percent_after_check(refund, 16) == 50  # enough users, but a minute is missing
    refund.check(18)

    assert refund.versions() == ("2", "")
    assert [entry.details["users"] for entry in refund.entries()] == [100, 60]
    assert Delivery.objects.count() == 2


def test_time_alone_and_the_users_of_earlier_steps_are_not_enough(refund):
    refund.roll_out(0, min_minutes=1, plan=[HALF | {"min_minutes": 1}, FULL])
    serve(refund, 1, 49)
    assert percent_after_check(refund, 3) == 10
    serve(refund, 3, 200)
    assert percent_after_check(refund, 4) == 50
    serve(refund, 5, 3)

    assert refund.check(7) == HEALTHY
    assert refund.versions() == ("1", "2")


def test_a_small_minimum_or_one_busy_user_does_not_stand_in_for_a_healthy_verdict(refund):
    refund.roll_out(0, min_users=1, plan=[FULL])
    serve(refund, 1, 200, user=lambda nth: "u1")

    assert percent_after_check(refund, 3) == 10


def test_a_plan_waits_while_an_agent_disobeys(admin, refund):
    admin.project.skills.update(created_at=minute(-DAY))
    refund.roll_out(0, min_users=50, plan=[FULL])
    refund.member.send(*calls(1, "2", 100, user=lambda nth: f"u{nth}"))  # nine in ten should not have it
    with clock.at(minute(3)):
        admin.get("rollouts")
        obedience.check(admin.project)
        assert "The plan waits" in admin.page("rollouts/refund")

    assert refund.check(3)[0] == "healthy"
    assert refund.versions() == ("1", "2")


def test_a_step_without_a_minimum_waits_for_a_person(refund):
    refund.roll_out(0, plan=[FULL])
    serve(refund, 1, 100)

    assert refund.check(3) == HEALTHY
    assert refund.versions() == ("1", "2")


def test_a_failing_candidate_is_rolled_back_instead(admin, refund):
    refund.roll_out(0, min_users=50, plan=[FULL])
    admin.send(*calls(1, "1", 200), *calls(1, "2", good=60, bad=40))

    assert refund.check(3) == ROLLED_BACK


@pytest.mark.parametrize(
    ("off", "on"), [("pause", "resume"), ("offline", "online"), ("whitelist/off", "whitelist/on")]
)
def test_a_switch_stops_the_plan_and_starts_the_wait_again(refund, off, on):
    refund.roll_out(0, min_minutes=2, plan=[HALF])
    serve(refund, 1, 100)
    refund.act(2, off)
    assert percent_after_check(refund, 4) == 10
    refund.act(5, on)
    assert percent_after_check(refund, 8) == 10

    serve(refund, 8, 50)
    assert percent_after_check(refund, 9) == 50


def test_staging_advances_on_its_own_calls_only(refund):
    refund.roll_out(0, min_users=50, plan=[HALF])
    refund.roll_out(0, min_users=50, plan=[FULL], environment="staging")
    serve(refund, 1, 60, environment="staging")

    with clock.at(minute(3)):
        scheduler.check_due()

    assert refund.skill.release.percent == 10
    assert refund.skill.in_environment("staging").release.stable == "2"


def test_one_approval_covers_the_automatic_steps_but_no_shortcut(risky, bob):
    terms = {"version": "2", "stage": "percent", "percent": 10, "plan": [HALF, FULL]}
    approve(risky, bob, 0, min_minutes=5, **terms)
    with clock.at(minute(1)):
        risky.ask("advance")
        risky.ask("rollout", **HALF)
        risky.ask("rollout", min_minutes=1, **terms)
        risky.ask("rollout", **terms)
    serve(risky, 4, 60)

    assert percent_after_check(risky, 6) == 50
    assert risky.entries()[0].details["covered_by"] == "approved plan"
    assert risky.act(7, "advance")["stable_version"] == "2"  # this step has no minimum


def test_an_approved_plan_expires_and_a_new_approval_renews_it(risky, bob):
    start = -15 * DAY
    risky.register("4")
    plan = [{"stage": "percent", "percent": 10}, HALF, FULL]
    approve(risky, bob, start, version="4", stage="whitelist", plan=plan)
    assert risky.skill.release.plan_expires_at == minute(-DAY)
    assert risky.act(-DAY - 1, "advance")["percent"] == 10

    approve(risky, bob, -DAY, "advance")

    assert risky.skill.release.plan_expires_at == minute(13 * DAY)
    assert risky.act(0, "advance")["plan_expires_at"] is None


def test_an_expired_plan_does_not_advance_by_itself(admin, risky, bob):
    approve(risky, bob, 0, version="2", stage="percent", percent=10, min_minutes=60, plan=[FULL])
    assert risky.skill.release.plan_expires_at == minute(14 * DAY + 60)
    skill = risky.skill
    skill.stored_release["plan_expires_at"] = minute(61).isoformat()  # calls cannot be sent from the future
    skill.save()
    serve(risky, 60, 100)

    assert risky.check(62) == HEALTHY
    assert risky.versions() == ("1", "2")


@pytest.mark.parametrize("body", [{"min_users": 5}, {"plan": [FULL | {"min_minutes": 5}]}])
def test_a_minimum_needs_a_step_to_move_on_to(refund, body):
    response = refund.post("rollout", version="2", stage="internal", **body)

    assert response.status_code == 400
    assert "needs a planned step after it" in response.json()["detail"]


def test_an_approver_reads_a_number_and_a_day_beside_a_hashed_label(admin, risky, bob):
    with clock.at(minute(0)):
        label = risky.do("versions", description="Refunds an order in full", risk="high")["version"]
    change = bob.get(f"changes/{risky.ask('rollout', version=label, stage='internal')}")

    day = minute(0).astimezone(admin.project.zone).date()
    assert change["summary"] == f"Roll out refund #4 · {day} ({label}) to internal users"
