"""Enforcement from evidence: calls are compared with what each user should have got."""

from datetime import timedelta
from itertools import count

import pytest

from skillops import clock
from skillops.registry import assignment
from skillops.rollouts import obedience
from skillops_sdk import tools
from tests.support.governance import GovernedSkill
from tests.support.members import event

CHANGE = clock.now() - timedelta(minutes=50)
OLD, NEW = "Refunds an order", "Refunds an order or a parcel"
_ids = count()


@pytest.fixture
def refund(admin):
    """Since CHANGE, ann gets version 2 and everyone else version 1."""
    skill = GovernedSkill(admin)
    with clock.at(CHANGE):
        skill.register("1", "low", description=OLD)
        skill.register("2", "low", description=NEW)
        skill.do("rollout", version="1", stage="full", reason="test")
        skill.do("rollout", version="2", stage="whitelist", whitelist=["ann"], reason="test")
    return skill


def span(after_s, **fields):
    fields = {"trace_id": f"t{next(_ids)}", "agent": "shop", **fields}
    return event(
        f"s{next(_ids)}", "refund", start_time=(CHANGE + timedelta(seconds=after_s)).isoformat(), **fields
    )


def call(user, version, after_s=60, **fields):
    return span(after_s, caller={"user_id": user}, version=version, **fields)


def chosen_from(description, user, version, after_s=60):
    """A model call that was offered this description, and the call that it chose."""
    offer = {"gen_ai.tool.definitions": [{"name": "refund", "description": description}]}
    root = span(after_s - 2, kind="agent", duration_ms=5000)
    inside = {"trace_id": root["trace_id"], "parent_span_id": root["span_id"]}
    model = span(after_s - 1, kind="llm", duration_ms=100, attributes=offer, **inside)
    return root, model, call(user, version, after_s, **inside)


def enforcement(skill, *events):
    if events:
        skill.member.send(*events)
    skill.member.get("rollouts", **skill.where)
    obedience.check(skill.member.project)
    return skill.read()["enforcement"]


@pytest.mark.slow
def test_only_a_call_of_the_candidate_shows_that_a_rollout_is_enforced(refund):
    assert enforcement(refund)["status"] == "unverified"
    assert enforcement(refund, call("bob", "1"))["status"] == "unverified"
    assert enforcement(refund, call("ann", "2"))["status"] == "enforced"
    assert enforcement(refund, call("ann", "", agent="silent"))["status"] == "unverified"
    assert "Calls from silent do not show" in refund.member.page("rollouts/refund")
    refund.do("pause")
    assert refund.read()["enforcement"]["agents"] == []


@pytest.mark.slow
def test_an_agent_that_runs_the_wrong_version_is_named_until_it_is_fixed(refund):
    wrong = call("ann", "1", agent="<b>old</b>")
    found = enforcement(refund, call("ann", "2"), wrong, call("bob", "1", 70, agent="<b>old</b>"))
    assert found["status"] == "disobeyed"
    agent = found["agents"][0]
    assert (agent["agent"], agent["calls"], agent["wrong_version"]) == ("<b>old</b>", 2, 1)
    assert (agent["example"]["trace_id"], agent["example"]["expected_version"]) == (wrong["trace_id"], "2")
    for path in ("rollouts", "rollouts/refund", "registry/refund"):
        assert "&lt;b&gt;old" in refund.member.page(path)
    assert enforcement(refund, call("ann", "2", 80, agent="<b>old</b>"))["status"] == "enforced"


@pytest.mark.slow
def test_an_agent_with_one_old_replica_does_not_recover_at_each_good_call(refund):
    mixed = [call("ann", version, 60 + n) for n, version in enumerate("1212")]
    assert enforcement(refund, *mixed)["status"] == "disobeyed"
    assert enforcement(refund, call("ann", "2", 400))["status"] == "enforced"


def test_a_call_stamped_as_the_candidate_whose_model_saw_the_stable_description(refund):
    found = enforcement(refund, *chosen_from(OLD, "ann", "2"), *chosen_from(OLD, "bob", "1"))
    assert (found["status"], found["agents"][0]["wrong_definition"]) == ("disobeyed", 1)
    decorated = f"refund(order: str) - {NEW}"
    assert enforcement(refund, *chosen_from(decorated, "ann", "2", 90))["status"] == "enforced"


@pytest.mark.slow
def test_a_change_has_time_to_arrive(refund):
    request = span(-5, kind="agent", duration_ms=100_000)
    late = call("ann", "1", 90, trace_id=request["trace_id"], parent_span_id=request["span_id"])
    excused = [call("ann", "1", -60), call("ann", "1", 3), request, late, call("", "2")]
    assert enforcement(refund, *excused)["status"] == "unverified"
    assert enforcement(refund, call("ann", "1", 91))["agents"][0]["wrong_version"] == 1


def test_a_percentage_is_checked_with_each_users_bucket(refund):
    with clock.at(CHANGE):
        refund.do("rollout", version="2", stage="percent", percent=50)
    users = [f"用户{n}" for n in range(20)]
    right = [call(user, "2" if assignment.bucket("refund", user) < 5000 else "1") for user in users]
    found = enforcement(refund, *right)
    assert (found["status"], found["agents"][0]["obeyed"]) == ("enforced", 20)


@pytest.mark.slow
def test_a_refusal_obeys_the_off_switch_and_a_call_that_ran_does_not(refund):
    with clock.at(CHANGE):
        refund.do("offline")
    refusal = span(60, kind="other", name="not released: refund", caller={"user_id": "ann"})
    around = call("ann", "", trace_id=refusal["trace_id"])
    elsewhere = call("ann", "", result=tools.Assignment(skill="refund").refusal)
    assert enforcement(refund, refusal, around, elsewhere)["status"] == "enforced"
    found = enforcement(refund, call("bob", "", agent="rogue"))
    assert (found["status"], found["agents"][0]["ran_while_withheld"]) == ("disobeyed", 1)
    with clock.at(clock.now() + timedelta(minutes=30)):  # it has not called for over an hour
        assert enforcement(refund)["status"] == "enforced"


@pytest.mark.slow
def test_each_environment_is_held_to_its_own_release(refund):
    staging = refund.within("staging")
    with clock.at(CHANGE):
        staging.do("rollout", version="2", stage="full", reason="test")
    found = enforcement(staging, call("bob", "1", environment="staging"), call("ann", "2"))
    assert found["status"] == "disobeyed"
    assert refund.read()["enforcement"]["status"] == "not_enforced"  # only staging has fetched
    assert enforcement(refund)["status"] == "enforced"
    staging.member.send(call("bob", "2", environment="staging"))
    assert refund.member.get("registry/drift")["results"] == []


@pytest.mark.slow
def test_enforcement_is_unknown_while_calls_cannot_be_read(refund, settings):
    assert enforcement(refund, call("ann", "2"))["status"] == "enforced"
    url, settings.CLICKHOUSE_URL = settings.CLICKHOUSE_URL, ""
    found = enforcement(refund)
    assert (found["status"], found["agents"]) == ("unknown", None)
    settings.CLICKHOUSE_URL = url
    assert enforcement(refund)["status"] == "enforced"
