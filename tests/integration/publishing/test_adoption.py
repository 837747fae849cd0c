"""Registering a tool that is serving traffic never changes what its agents run.

On a `GovernedSkill`, `do` asserts that an action applies at once, and `ask` that it waits for approval.
The tool is named 天气 ("weather").
"""

import json

import pytest

from skillops.accounts.roles import Actor
from skillops.publishing import registration
from skillops_sdk import rollouts
from tests.support.enforcing import EVALUATOR, evaluate, poll, run
from tests.support.governance import GovernedSkill, upgrade_from_release
from tests.support.members import event

AGENT_DEFAULT = "the agent's own"


def version_run(member, user="u42", skill="天气"):
    """The version that an agent would run. Checks that every way of asking gives the same answer."""
    flag_response, rule_set = evaluate(member, skill, user), poll(member)  # OpenFeature, and the rule set
    flags = {flag["key"]: flag["value"] for flag in evaluate(member, user=user).json()["flags"]}
    rule = rollouts.parse(rule_set.content).get(skill)
    answers = [
        AGENT_DEFAULT
        if flag_response.json().get("errorCode") == "FLAG_NOT_FOUND"
        else flag_response.json()["value"],
        flags.get(skill, AGENT_DEFAULT),
        run(EVALUATOR)["version_for"](rule_set.json(), skill, user, AGENT_DEFAULT),
        rule.version_for(user, AGENT_DEFAULT) if rule else AGENT_DEFAULT,
    ]
    if member.project.skills.filter(name=skill).exists():
        explanation = member.get(f"skills/{skill}/decision", user_id=user)
        answers.append(AGENT_DEFAULT if explanation["uses_default"] else explanation["version"] or "")
    assert len(set(answers)) == 1, answers
    return answers[0]


def adopt(member):
    return member.post("registry/adopt", {"skills": ["天气"]}).json()["skills"]


def push(member, **fields):
    tools = [{"name": "天气", "description": "查天气", "inputSchema": {"type": "object"}, **fields}]
    answer = member.post("registry/push", {"files": [{"path": "tools.json", "content": json.dumps(tools)}]})
    return answer.json()


def record_baseline(member, **fields):
    return member.post("registry/baseline", {"skills": [{"name": "天气", **fields}]})


@pytest.fixture
def weather(admin):
    """An unregistered tool whose traffic has the versions 1, 2 and 3. Version 2 is the most called."""
    admin.send(*(event(f"s{n}", "天气", version=version) for n, version in enumerate(["1", "2", "2", "3"])))
    return GovernedSkill(admin, "天气")


@pytest.mark.parametrize(
    "register", [adopt, push, lambda member: GovernedSkill(member, "天气").register("4")]
)
def test_agents_keep_their_default_however_the_tool_is_registered(admin, weather, register):
    before = poll(admin).content

    register(admin)

    assert (version_run(admin), poll(admin).content, weather.read()["uses_default"]) == (
        AGENT_DEFAULT,
        before,
        True,
    )
    assert "Agent&#x27;s default" in admin.page("registry")
    assert "offline_called" not in {row["kind"] for row in admin.get("registry/drift")["results"]}


def test_a_first_rollout_changes_only_what_its_audience_runs(admin, weather):
    adopt(admin)
    weather.register("4", "low")

    weather.do("rollout", version="4", stage="whitelist", whitelist=["007"])
    assert [version_run(admin, user) for user in ("007", "u42", "")] == ["4", AGENT_DEFAULT, AGENT_DEFAULT]
    for action, undo, whitelisted_version, others_version in [
        ("pause", "resume", AGENT_DEFAULT, AGENT_DEFAULT),
        ("whitelist/off", "whitelist/on", AGENT_DEFAULT, AGENT_DEFAULT),
        ("offline", "online", "", ""),
    ]:
        weather.do(action)
        assert (version_run(admin, "007"), version_run(admin)) == (whitelisted_version, others_version)
        weather.do(undo)
    weather.do("rollback")
    assert version_run(admin, "007") == AGENT_DEFAULT
    weather.do("rollout", version="4", stage="full")
    assert version_run(admin) == "4"


def test_the_off_switch_stops_an_adopted_tool(admin, weather):
    adopt(admin)

    weather.do("offline")
    assert version_run(admin) == ""
    weather.do("online")
    assert version_run(admin) == AGENT_DEFAULT


@pytest.mark.parametrize("calls", [[], [{"status": "failed"}], [{"environment": "staging"}]])
def test_a_tool_that_never_worked_in_production_runs_for_nobody_until_it_is_released(admin, calls):
    admin.send(event("other"), *(event("a", "天气", **fields) for fields in calls))

    push(admin)

    assert version_run(admin) == ""


def test_a_first_push_changes_nothing_while_traffic_cannot_be_read(admin, weather, clickhouse):
    clickhouse.stop()
    try:
        push(admin)
        assert version_run(admin) == AGENT_DEFAULT
    finally:
        clickhouse.start_and_wait()


@pytest.mark.parametrize(("chosen", "live_version"), [("", "2"), ("1", "1"), ("3", "3")])
def test_any_version_in_the_traffic_can_be_the_live_one(admin, weather, chosen, live_version):
    adopt(admin)

    assert record_baseline(admin, version=chosen).status_code == 200
    assert version_run(admin) == live_version


def test_the_baseline_adopts_a_version_that_only_the_traffic_knows(admin, weather):
    weather.register("4")

    assert '<option value="2" selected>' in admin.page("baseline")
    assert record_baseline(admin, version="5").status_code == 404
    assert record_baseline(admin, version="3").status_code == 200
    assert (version_run(admin), weather.read()["versions"]) == ("3", ["3", "4"])


def test_adopting_again_adds_the_versions_that_have_appeared(admin, weather):
    adopt(admin)
    record_baseline(admin, risk="low")
    admin.send(event("later", "天气", version="9"), event("odd", "天气", version="a/b"))

    assert (adopt(admin), adopt(admin), version_run(admin)) == (["天气"], [], "2")
    weather.do("rollout", version="9", stage="full")
    assert version_run(admin) == "9"


def test_a_push_completes_an_adopted_version_once_and_keeps_the_others(admin, weather):
    adopt(admin)
    record_baseline(admin, risk="low")

    assert [push(admin, version="2")["results"][0]["outcome"] for _ in range(2)] == [
        "new_version",
        "unchanged",
    ]

    details = weather.read()
    assert (details["description"], details["risk"], details["versions"]) == (
        "查天气",
        "low",
        ["2", "3", "1"],
    )
    assert "Give it a new version" in push(admin, version="2", description="Something else")["detail"]


def test_an_unlabelled_definition_completes_a_version_adopted_from_unversioned_traffic(admin):
    admin.send(event("a", "天气"))
    adopt(admin)
    record_baseline(admin, risk="low")
    live_version = version_run(admin)

    pushes = [push(admin)["results"][0] for _ in range(2)]

    assert [(row["version"], row["stable"]) for row in pushes] == [(live_version, True)] * 2
    assert (version_run(admin), admin.get("skills/天气")["description"]) == (live_version, "查天气")
    assert not push(admin, description="Something else")["results"][0]["stable"]


def test_a_description_draft_is_a_new_version_and_completes_nothing(admin):
    admin.send(event("a", "天气"))
    adopt(admin)
    record_baseline(admin)

    registration.register_description(
        actor=Actor(admin.user, admin.project, "admin"), name="天气", description="查天气"
    )

    details = admin.get("skills/天气")
    assert (details["description"], len(details["versions"])) == ("", 2)


def test_completing_can_raise_the_risk_of_a_live_skill_but_not_lower_it(admin, weather):
    adopt(admin)
    record_baseline(admin)

    weather.register("2", "low")
    assert weather.read()["risk"] == "unrated"
    weather.register("3", "high")
    assert weather.read()["risk"] == "high"


def test_nobody_approves_a_definition_that_was_replaced_after_the_request(admin, weather, member):
    adopt(admin)
    change = weather.ask("rollout", version="2", stage="full")

    push(admin, version="2")

    assert member("approver").post(f"changes/{change}/approve").status_code == 409
    assert "completed the definition of 2" in admin.get(f"changes/{change}")["comment"]
    assert version_run(admin) == AGENT_DEFAULT


def test_upgrading_gives_an_adopted_tool_its_default_back(admin, weather, member):
    adopt(admin)
    change = weather.ask("rollout", version="2", stage="whitelist", whitelist=["007"])
    GovernedSkill(admin, "new").register("1")

    upgrade_from_release(admin.project)  # as if stored by an earlier SkillOps, and then migrated

    assert (version_run(admin), version_run(admin, skill="new")) == (AGENT_DEFAULT, "")
    assert member("approver").post(f"changes/{change}/approve").status_code == 200
    assert (version_run(admin, "007"), version_run(admin)) == ("2", AGENT_DEFAULT)
