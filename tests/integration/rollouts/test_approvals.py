"""Which changes need approval, and who may give it.

On a `GovernedSkill`, `do` asserts that an action applies at once, and `ask` that it waits for approval.
`GovernedSkill` is named "refund" and registers high-risk versions, unless a test says otherwise.
ann and bob are approvers. The status 202 means that a change waits for approval.
"""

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
    """A high-risk skill. Version 1 is stable, and version 2 is registered."""
    skill = GovernedSkill(ann)
    skill.register("1")
    skill.approved(bob, "rollout", version="1", stage="full")
    skill.register("2")
    return skill


@pytest.fixture
def in_rollout(refund, bob):
    """The skill `refund`, with version 2 rolled out to the whitelist of u1 and u2."""
    refund.approved(bob, "rollout", version="2", stage="whitelist", whitelist=["u1", "u2"])
    return refund


def decide(member, change_id, decision="approve", **body):
    """Approve or reject a request, and return the HTTP status."""
    return member.post(f"changes/{change_id}/{decision}", body).status_code


def request_state(member, change_id):
    return member.get(f"changes/{change_id}")["state"]


def test_registering_exposes_nothing(ann):
    skill = GovernedSkill(ann)
    skill.register("1", "low")

    details = skill.read()
    assert (details["state"], details["stable_version"], details["candidate_version"]) == (
        "offline",
        None,
        None,
    )
    assert skill.version_of("u1") == ""


def test_a_version_never_changes(refund):
    assert (
        refund.post("versions", version="2", description="Refunds an order", risk="high").status_code == 200
    )

    response = refund.post("versions", version="2", description="Refunds anything", risk="high")

    assert (response.status_code, "description" in response.json()["detail"]) == (409, True)
    with pytest.raises(IntegrityError):
        Version.objects.update(risk="low")


@pytest.mark.parametrize(("risk", "status"), [("low", 200), ("medium", 200), ("high", 202), (None, 202)])
def test_only_high_and_unrated_skills_wait(ann, risk, status):
    skill = GovernedSkill(ann)
    skill.register("1", risk)

    assert skill.post("rollout", version="1", stage="full").status_code == status


def test_a_second_person_approves(refund, ann, bob, member):
    change = refund.ask("rollout", version="2", stage="whitelist", whitelist=["u1"], reason="fewer timeouts")

    statuses = [decide(item, change) for item in (ann, member("editor"), member("runtime"))]
    assert (statuses, refund.version_of("u1")) == ([403] * 3, "1")
    assert decide(bob, change, comment="looks right") == 200
    assert (refund.version_of("u1"), refund.version_of("u2"), refund.read()["state"]) == ("2", "1", "grey")

    rollout, approval, request = ann.get("audit", subject="skill:refund")["results"][:3]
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
    assert (rollout["details"]["approved_by"], rollout["details"]["users_added"]) == ("bob", ["u1"])


def test_the_author_of_a_version_cannot_approve_its_release(refund, ann, bob, member):
    eve = member("editor", "eve")
    assert decide(ann, refund.by(eve).ask("rollout", version="2", stage="internal")) == 403

    eve.post("skills/refund/versions?author=BOB", {"version": "3", "description": "d", "risk": "high"})
    change = refund.by(eve).ask("rollout", version="3", stage="internal")
    assert (decide(bob, change), decide(ann, change)) == (403, 200)


def test_an_author_approves_neither_a_widening_nor_a_rating_of_their_version(in_rollout, ann, member):
    as_editor = in_rollout.by(member("editor"))
    assert decide(ann, as_editor.ask("rollout", stage="full")) == 403

    in_rollout.do("rollback")
    in_rollout.do("risk", risk="high")
    assert decide(ann, as_editor.ask("risk", risk="low")) == 403

    as_editor.do("offline")
    assert decide(ann, as_editor.by(member("editor", "eve")).ask("online")) == 200


def test_the_request_of_someone_who_left_cannot_be_approved(refund, ann, bob):
    change = refund.ask("rollout", version="2", stage="full")

    ann.user.memberships.all().delete()

    assert (decide(bob, change), decide(bob, change, "reject")) == (409, 200)


def test_the_answer_says_why_a_low_risk_skill_waits_and_who_is_barred(ann, member):
    skill = GovernedSkill(ann)
    skill.register("1", "low")
    skill.register("2", risk=None)

    detail = skill.by(member("editor")).post("rollout", version="2", stage="full").json()["detail"]

    assert ("first rating" in detail, "ann may not approve" in detail) == (True, True)


def test_only_one_of_two_decisions_wins(refund, bob, member):
    change = refund.ask("rollout", version="2", stage="full")

    assert decide(bob, change, "reject") == 200
    assert (decide(member("admin"), change), refund.version_of("u1")) == (409, "1")


def test_an_edit_voids_a_request_and_a_repeat_does_not(refund, bob):
    first = refund.ask("rollout", version="2", stage="percent", percent=5)
    assert refund.ask("rollout", version="2", stage="percent", percent=5) == first

    second = refund.ask("rollout", version="2", stage="percent", percent=50)

    assert (decide(bob, first), request_state(bob, first), decide(bob, second)) == (409, "void", 200)


def test_a_request_is_void_once_the_release_that_it_was_based_on_changes(in_rollout, bob):
    change = in_rollout.ask("rollout", stage="full")

    in_rollout.do("rollback")

    assert (decide(bob, change), in_rollout.version_of("u1")) == (409, "1")


def test_a_stale_revision_is_refused(in_rollout):
    revision = in_rollout.read()["revision"]
    in_rollout.do("rollback", revision=revision)

    assert in_rollout.post("offline", revision=revision).status_code == 409


def test_removals_apply_at_once_while_additions_wait(in_rollout, bob):
    change = in_rollout.ask("whitelist", whitelist=["u2", "u3"])

    assert [in_rollout.version_of(user) for user in ("u1", "u2", "u3")] == ["1", "2", "1"]
    assert decide(bob, change) == 200
    assert [in_rollout.version_of(user) for user in ("u1", "u2", "u3")] == ["1", "2", "2"]


@pytest.mark.parametrize("group", ["internal", "vips"])
def test_a_group_grows_only_with_approval_while_a_rollout_names_it(refund, ann, bob, group):
    assert ann.post("groups", {"name": group, "members": ["a", "b"]}).status_code == 200
    refund.approved(bob, "rollout", version="2", stage="whitelist", groups=[group])

    change = ann.post("groups", {"name": group, "members": ["b", "c"]}).json()["change_id"]

    assert [refund.version_of(user) for user in "abc"] == ["1", "2", "1"]
    assert (decide(ann, change), decide(bob, change), refund.version_of("c")) == (403, 200, "2")


def test_an_approver_must_read_again_after_a_group_in_the_request_grows(refund, ann, bob):
    change = refund.ask("rollout", version="2", stage="internal")
    bob.page(f"changes/{change}")

    ann.post("groups", {"name": "internal", "members": ["stranger"]})

    assert decide(bob, change) == 409


OFF_AND_ON_ACTIONS = [("pause", "resume"), ("whitelist/off", "whitelist/on"), ("offline", "online")]


@pytest.mark.parametrize(("off", "on"), OFF_AND_ON_ACTIONS)
def test_whoever_switched_off_may_restore_within_the_hour(in_rollout, bob, off, on):
    in_rollout.do(off)
    assert in_rollout.version_of("u1") == ("" if off == "offline" else "1")
    in_rollout.by(bob).ask(on)
    with clock.at(clock.now() + timedelta(minutes=61)):
        in_rollout.ask(on)

    in_rollout.do(on)

    assert in_rollout.version_of("u1") == "2"


@pytest.mark.parametrize(("off", "on"), OFF_AND_ON_ACTIONS)
def test_switching_back_on_needs_approval_if_the_release_widened_meanwhile(in_rollout, bob, off, on):
    in_rollout.do(off)

    in_rollout.approved(bob, "whitelist", whitelist=["u1", "u9"])

    in_rollout.ask(on)


@pytest.mark.parametrize(("off", "on"), OFF_AND_ON_ACTIONS)
def test_what_two_people_switched_off_neither_restores_alone(in_rollout, bob, off, on):
    for person in (in_rollout, in_rollout.by(bob)):
        person.do(off)

    for person in (in_rollout, in_rollout.by(bob)):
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

    periods = history.rollouts(refund.member.project.skills.get())[-1].periods
    assert [(period.step.stage, period.step.percent) for period in periods] == [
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


def test_a_definition_lowers_the_risk_only_through_an_approved_rollout(refund, bob):
    refund.register("3", "low")
    assert refund.read()["risk"] == "high"

    refund.approved(bob, "rollout", version="3", stage="full")
    assert refund.read()["risk"] == "low"
    assert refund.do("rollback", version="3")["risk"] == "high"


def test_lowering_the_risk_waits_and_holds_until_a_version_declares_more(refund, bob):
    refund.approved(bob, "risk", risk="low")

    refund.do("rollout", version="2", stage="full")
    refund.register("3", risk=None)
    assert refund.read()["risk"] == "low"
    refund.do("rollout", version="3", stage="internal")
    refund.register("4", "high")
    refund.ask("rollout", version="4", stage="internal")
    refund.ask("risk", risk="low")


def test_rollback_drops_the_candidate_then_restores_then_names_the_off_switch(in_rollout, bob):
    in_rollout.approved(bob, "rollout", stage="full")
    in_rollout.register("3")
    in_rollout.approved(bob, "rollout", version="3", stage="internal")
    in_rollout.do("offline")

    answers = [in_rollout.do("rollback", version=version) for version in "32"]

    assert [(item["stable_version"], item["candidate_version"], item["state"]) for item in answers] == [
        ("2", None, "offline"),
        ("1", None, "offline"),
    ]
    refusal = in_rollout.post("rollback", version="1")
    assert (refusal.status_code, "off switch" in refusal.json()["detail"]) == (409, True)
    in_rollout.ask("online")


def test_raising_a_percentage_only_adds_users(ann):
    skill, users = GovernedSkill(ann), [f"u{number}" for number in range(300)]
    skill.register("1", "low")
    users_by_step = []
    for percent in (0, 10, 50, 100):
        skill.do("rollout", version="1", stage="percent", percent=percent)
        users_by_step.append({user for user in users if skill.version_of(user)})

    assert set() == users_by_step[0] < users_by_step[1] < users_by_step[2] < users_by_step[3] == set(users)
    assert (20 < len(users_by_step[1]) < 40, 130 < len(users_by_step[2]) < 170) == (True, True)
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
def test_an_invalid_step_is_refused(refund, body):
    assert refund.post("rollout", version="2", **body).status_code == 400


def test_the_baseline_is_recorded_once_and_the_rules_hold_after_it(admin):
    actor, skills = Actor(admin.user, admin.project, "admin"), [GovernedSkill(admin, name) for name in "abc"]
    for skill in skills:
        skill.register("1", risk=None)

    baseline.record(
        actor=actor, live=[baseline.LiveVersion("a", "1", "low"), baseline.LiveVersion("b", "1", "high")]
    )

    assert [(item.read()["risk"], item.version_of("u")) for item in skills] == [
        ("low", "1"),
        ("high", "1"),
        ("unrated", ""),
    ]
    with pytest.raises(Conflict):
        baseline.record(actor=actor, live=[baseline.LiveVersion("c", "1")])
    skills[1].register("2", risk=None)
    assert decide(admin, skills[1].ask("rollout", version="2", stage="full")) == 403


@pytest.mark.parametrize("looser_limit", [{"latency": 10}, {"cost": None}])
def test_a_looser_limit_waits_and_its_approver_sees_it(in_rollout, bob, looser_limit):
    change = in_rollout.ask("rollout", stage="whitelist", limits=looser_limit)

    terms, page = bob.get(f"changes/{change}/review")["terms"], bob.page(f"changes/{change}")
    assert in_rollout.read()["limits"] == terms["before"]["limits"] == {"latency": 3, "cost": 3}
    assert (terms["after"]["limits"], terms["loosens_limits"]) == (
        in_rollout.read()["limits"] | looser_limit,
        True,
    )
    assert ("10× the stable" if "latency" in looser_limit else "No limit") in page
    assert "Loosens the guard" in page
    assert (decide(bob, change), in_rollout.read()["limits"]) == (200, terms["after"]["limits"])


def test_a_tighter_limit_applies_at_once_even_beside_a_looser_one(in_rollout, bob):
    assert in_rollout.do("rollout", stage="whitelist", limits={"cost": 2})["limits"]["cost"] == 2

    in_rollout.ask("rollout", stage="whitelist", limits={"latency": 2, "cost": 3})

    assert in_rollout.read()["limits"] == {"latency": 2, "cost": 2}


def test_the_stable_versions_limits_are_governed_too(refund):
    refund.do("rollout", version="1", stage="full", limits={"latency": 2})
    refund.ask("rollout", version="1", stage="full", limits={"latency": 3})
