"""What waits for a second person, and who that may be."""

from datetime import timedelta

import pytest
from django.db import IntegrityError

from skillops import clock
from skillops.accounts.roles import Actor
from skillops.core.errors import Conflict
from skillops.publishing import baseline
from skillops.registry import assignment, history
from skillops.registry.models import Version
from tests.support.governance import GovernedSkill


@pytest.fixture
def refund(ann, bob):
    """High-risk, with 1 stable and 2 registered."""
    skill = GovernedSkill(ann)
    skill.register("1")
    skill.approved(bob, "rollout", version="1", stage="full")
    skill.register("2")
    return skill


@pytest.fixture
def rolling(refund, bob):
    refund.approved(bob, "rollout", version="2", stage="whitelist", whitelist=["u1", "u2"])
    return refund


def close(member, change_id, how="approve", **body):
    return member.post(f"changes/{change_id}/{how}", body).status_code


def state(member, change_id):
    return member.get(f"changes/{change_id}")["state"]


def test_registering_exposes_nothing(ann):
    skill = GovernedSkill(ann)
    skill.register("1", "low")

    found = skill.read()
    assert (found["state"], found["stable_version"], found["candidate_version"]) == ("offline", None, None)
    assert skill.version_of("u1") == ""


def test_a_version_never_changes(refund):
    assert (
        refund.post("versions", version="2", description="Refunds an order", risk="high").status_code == 200
    )

    edit = refund.post("versions", version="2", description="Refunds anything", risk="high")

    assert (edit.status_code, "description" in edit.json()["detail"]) == (409, True)
    with pytest.raises(IntegrityError):
        Version.objects.update(risk="low")


@pytest.mark.parametrize(("risk", "status"), [("low", 200), ("medium", 200), ("high", 202), (None, 202)])
def test_only_high_and_unrated_skills_wait(ann, risk, status):
    skill = GovernedSkill(ann)
    skill.register("1", risk)

    assert skill.post("rollout", version="1", stage="full").status_code == status


def test_a_second_person_approves(refund, ann, bob, member):
    change = refund.ask("rollout", version="2", stage="whitelist", whitelist=["u1"], reason="fewer timeouts")

    refused = [close(one, change) for one in (ann, member("editor"), member("runtime"))]
    assert (refused, refund.version_of("u1")) == ([403] * 3, "1")
    assert close(bob, change, comment="looks right") == 200
    assert (refund.version_of("u1"), refund.version_of("u2"), refund.read()["state"]) == ("2", "1", "grey")

    done, approval, request = ann.get("audit", subject="skill:refund")["results"][:3]
    assert (request["action"], request["actor"], request["reason"]) == (
        "change.requested",
        "ann",
        "fewer timeouts",
    )
    assert (approval["action"], approval["actor"], approval["reason"]) == (
        "change.approved",
        "bob",
        "looks right",
    )
    assert (done["details"]["approved_by"], done["details"]["users_added"]) == ("bob", ["u1"])


def test_the_author_of_a_version_cannot_approve_its_release(refund, ann, bob, member):
    eve = member("editor", "eve")
    assert close(ann, refund.by(eve).ask("rollout", version="2", stage="internal")) == 403

    eve.post("skills/refund/versions?author=BOB", {"version": "3", "description": "d", "risk": "high"})
    change = refund.by(eve).ask("rollout", version="3", stage="internal")
    assert (close(bob, change), close(ann, change)) == (403, 200)


def test_an_author_approves_neither_a_widening_nor_a_rating_of_their_version(rolling, ann, member):
    theirs = rolling.by(member("editor"))
    assert close(ann, theirs.ask("rollout", stage="full")) == 403

    rolling.do("rollback")
    rolling.do("risk", risk="high")
    assert close(ann, theirs.ask("risk", risk="low")) == 403

    theirs.do("offline")
    assert close(ann, theirs.by(member("editor", "eve")).ask("online")) == 200


def test_the_request_of_someone_who_left_cannot_be_approved(refund, ann, bob):
    change = refund.ask("rollout", version="2", stage="full")

    ann.user.memberships.all().delete()

    assert (close(bob, change), close(bob, change, "reject")) == (409, 200)


def test_the_answer_says_why_a_low_risk_skill_waits_and_who_is_barred(ann, member):
    skill = GovernedSkill(ann)
    skill.register("1", "low")
    skill.register("2", None)

    detail = skill.by(member("editor")).post("rollout", version="2", stage="full").json()["detail"]

    assert ("first rating" in detail, "ann may not approve" in detail) == (True, True)


def test_only_one_of_two_decisions_wins(refund, bob, member):
    change = refund.ask("rollout", version="2", stage="full")

    assert close(bob, change, "reject") == 200
    assert (close(member("admin"), change), refund.version_of("u1")) == (409, "1")


def test_an_edit_voids_a_request_and_a_repeat_does_not(refund, bob):
    first = refund.ask("rollout", version="2", stage="percent", percent=5)
    assert refund.ask("rollout", version="2", stage="percent", percent=5) == first

    second = refund.ask("rollout", version="2", stage="percent", percent=50)

    assert (close(bob, first), state(bob, first), close(bob, second)) == (409, "void", 200)


def test_a_request_is_void_once_the_release_that_it_was_based_on_changes(rolling, bob):
    change = rolling.ask("rollout", stage="full")

    rolling.do("rollback")

    assert (close(bob, change), rolling.version_of("u1")) == (409, "1")


def test_a_stale_revision_is_refused(rolling):
    seen = rolling.read()["revision"]
    rolling.do("rollback", revision=seen)

    assert rolling.post("offline", revision=seen).status_code == 409


def test_removals_apply_at_once_while_additions_wait(rolling, bob):
    change = rolling.ask("whitelist", whitelist=["u2", "u3"])

    assert [rolling.version_of(user) for user in ("u1", "u2", "u3")] == ["1", "2", "1"]
    assert close(bob, change) == 200
    assert [rolling.version_of(user) for user in ("u1", "u2", "u3")] == ["1", "2", "2"]


@pytest.mark.parametrize("group", ["internal", "vips"])
def test_a_group_grows_only_with_approval_while_a_rollout_names_it(refund, ann, bob, group):
    assert ann.post("groups", {"name": group, "members": ["a", "b"]}).status_code == 200
    refund.approved(bob, "rollout", version="2", stage="whitelist", groups=[group])

    change = ann.post("groups", {"name": group, "members": ["b", "c"]}).json()["change_id"]

    assert [refund.version_of(user) for user in "abc"] == ["1", "2", "1"]
    assert (close(ann, change), close(bob, change), refund.version_of("c")) == (403, 200, "2")


def test_a_group_that_grows_under_a_request_is_read_again(refund, ann, bob):
    change = refund.ask("rollout", version="2", stage="internal")
    bob.page(f"changes/{change}")

    ann.post("groups", {"name": "internal", "members": ["stranger"]})

    assert close(bob, change) == 409


SWITCHES = [("pause", "resume"), ("whitelist/off", "whitelist/on"), ("offline", "online")]


@pytest.mark.parametrize(("off", "on"), SWITCHES)
def test_whoever_switched_off_may_restore_within_the_hour(rolling, bob, off, on):
    rolling.do(off)
    assert rolling.version_of("u1") == ("" if off == "offline" else "1")
    rolling.by(bob).ask(on)
    with clock.at(clock.now() + timedelta(minutes=61)):
        rolling.ask(on)

    rolling.do(on)

    assert rolling.version_of("u1") == "2"


@pytest.mark.parametrize(("off", "on"), SWITCHES)
def test_a_switch_that_is_off_hides_no_widening(rolling, bob, off, on):
    rolling.do(off)

    rolling.approved(bob, "whitelist", whitelist=["u1", "u9"])

    rolling.ask(on)


@pytest.mark.parametrize(("off", "on"), SWITCHES)
def test_what_two_people_switched_off_neither_restores_alone(rolling, bob, off, on):
    for person in (rolling, rolling.by(bob)):
        person.do(off)

    for person in (rolling, rolling.by(bob)):
        person.ask(on)


def test_a_plan_does_not_undo_the_whitelists_switch(refund, bob):
    refund.approved(bob, "rollout", version="2", stage="whitelist", plan=[{"stage": "full"}])

    refund.by(bob).do("whitelist/off")

    refund.ask("advance")


def test_one_approval_covers_a_plan(refund, bob):
    plan = [{"stage": "percent", "percent": 10}, {"stage": "percent", "percent": 50}, {"stage": "full"}]
    refund.approved(bob, "rollout", version="2", stage="internal", plan=plan)

    assert refund.do("advance")["percent"] == 10
    refund.ask("rollout", stage="full")
    assert refund.do("rollout", stage="percent", percent=50)["plan"] == [{"stage": "full", "percent": 0}]
    assert refund.do("advance")["stable_version"] == "2"

    stays = history.rollouts(refund.member.project.skills.get())[-1].periods
    assert [(stay.step.stage, stay.step.percent) for stay in stays] == [
        ("internal", 0),
        ("percent", 10),
        ("percent", 50),
        ("full", 0),
    ]


def test_stepping_back_or_pausing_stops_a_plan(refund, bob):
    refund.approved(bob, "rollout", version="2", stage="percent", percent=10, plan=[{"stage": "full"}])

    refund.by(bob).do("pause")
    assert refund.post("advance").status_code == 409
    refund.ask("rollout", stage="full")
    assert refund.do("rollout", stage="percent", percent=1)["plan"] == []


def test_a_plan_made_at_low_risk_ends_when_the_risk_rises(ann):
    skill = GovernedSkill(ann)
    skill.register("1", "low")
    skill.do("rollout", version="1", stage="internal", plan=[{"stage": "full"}])

    skill.do("risk", risk="high")

    assert skill.post("advance").status_code == 409


def test_a_definition_cannot_lower_the_risk_unseen(refund, bob):
    refund.register("3", "low")
    assert refund.read()["risk"] == "high"

    refund.approved(bob, "rollout", version="3", stage="full")
    assert refund.read()["risk"] == "low"
    assert refund.do("rollback", version="3")["risk"] == "high"


def test_lowering_the_risk_waits_and_holds_until_a_version_declares_more(refund, bob):
    refund.approved(bob, "risk", risk="low")

    refund.do("rollout", version="2", stage="full")
    refund.register("3", None)
    assert refund.read()["risk"] == "low"
    refund.do("rollout", version="3", stage="internal")
    refund.register("4", "high")
    refund.ask("rollout", version="4", stage="internal")
    refund.ask("risk", risk="low")


def test_rollback_drops_the_candidate_then_restores_then_names_the_off_switch(rolling, bob):
    rolling.approved(bob, "rollout", stage="full")
    rolling.register("3")
    rolling.approved(bob, "rollout", version="3", stage="internal")
    rolling.do("offline")

    answers = [rolling.do("rollback", version=version) for version in "32"]

    assert [(one["stable_version"], one["candidate_version"], one["state"]) for one in answers] == [
        ("2", None, "offline"),
        ("1", None, "offline"),
    ]
    refusal = rolling.post("rollback", version="1")
    assert (refusal.status_code, "off switch" in refusal.json()["detail"]) == (409, True)
    rolling.ask("online")


def test_raising_a_percentage_only_adds_users(ann):
    skill, users = GovernedSkill(ann), [f"u{number}" for number in range(300)]
    skill.register("1", "low")
    reached = []
    for percent in (0, 10, 50, 100):
        skill.do("rollout", version="1", stage="percent", percent=percent)
        reached.append({user for user in users if skill.version_of(user)})

    assert set() == reached[0] < reached[1] < reached[2] < reached[3] == set(users)
    assert (20 < len(reached[1]) < 40, 130 < len(reached[2]) < 170) == (True, True)
    # printf 'refund:u42' | sha256sum
    assert assignment.bucket("refund", "u42") == 0x0FE7DA03C496536C % 10_000


@pytest.mark.parametrize(
    "body",
    [
        {"stage": "percent"},
        {"stage": "percent", "percent": 101},
        {"stage": "percent", "percent": "NaN"},
        {"stage": "half"},
        {"stage": "full", "percent": 10},
        {"stage": "whitelist", "whitelst": ["u1"]},
        {"stage": "internal", "plna": []},
        {"stage": "percent", "percent": 50, "plan": [{"stage": "percent", "percent": 10}]},
    ],
)
def test_an_unusable_step_is_refused(refund, body):
    assert refund.post("rollout", version="2", **body).status_code == 400


def test_the_baseline_is_recorded_once_and_the_rules_hold_after_it(admin):
    actor, skills = Actor(admin.user, admin.project, "admin"), [GovernedSkill(admin, name) for name in "abc"]
    for skill in skills:
        skill.register("1", None)

    baseline.record(
        actor=actor, live=[baseline.LiveVersion("a", "1", "low"), baseline.LiveVersion("b", "1", "high")]
    )

    assert [(one.read()["risk"], one.version_of("u")) for one in skills] == [
        ("low", "1"),
        ("high", "1"),
        ("unrated", ""),
    ]
    with pytest.raises(Conflict):
        baseline.record(actor=actor, live=[baseline.LiveVersion("c", "1")])
    skills[1].register("2", None)
    assert close(admin, skills[1].ask("rollout", version="2", stage="full")) == 403


@pytest.mark.parametrize("looser", [{"latency": 10}, {"cost": None}])
def test_a_looser_limit_waits_and_its_approver_sees_it(rolling, bob, looser):
    change = rolling.ask("rollout", stage="whitelist", limits=looser)

    terms, page = bob.get(f"changes/{change}/review")["terms"], bob.page(f"changes/{change}")
    assert rolling.read()["limits"] == terms["before"]["limits"] == {"latency": 3, "cost": 3}
    assert (terms["after"]["limits"], terms["loosens_limits"]) == (rolling.read()["limits"] | looser, True)
    assert ("10× the stable" if "latency" in looser else "No limit") in page
    assert "Loosens the guard" in page
    assert (close(bob, change), rolling.read()["limits"]) == (200, terms["after"]["limits"])


def test_a_tighter_limit_applies_at_once_even_beside_a_looser_one(rolling, bob):
    assert rolling.do("rollout", stage="whitelist", limits={"cost": 2})["limits"]["cost"] == 2

    rolling.ask("rollout", stage="whitelist", limits={"latency": 2, "cost": 3})

    assert rolling.read()["limits"] == {"latency": 2, "cost": 2}


def test_the_stable_versions_limits_are_governed_too(refund):
    refund.do("rollout", version="1", stage="full", limits={"latency": 2})
    refund.ask("rollout", version="1", stage="full", limits={"latency": 3})
