"""A second approver confirms a skill's first rating, and later versions keep it."""

import json

import pytest

from tests.support.governance import GovernedSkill, upgrade_from_release

FULL = {"version": "1", "stage": "full"}


@pytest.fixture
def approver(member):
    return member("approver")


def low(member, name="weather", level="low"):
    skill = GovernedSkill(member, name)
    skill.register("1", level)
    return skill


def confirm(member, **levels):
    return member.post("registry/ratings", {"skills": [{"name": k, "risk": v} for k, v in levels.items()]})


def waiting(member):
    return {one["name"]: one["risk"] for one in member.get("registry/ratings")["results"]}


@pytest.mark.parametrize("level", ["low", "medium"])
@pytest.mark.parametrize("stage", ["internal", "full"])
def test_a_new_skill_that_rates_itself_waits_once(admin, approver, level, stage):
    skill = low(admin, level=level)

    change = skill.ask("rollout", version="1", stage=stage)

    assert skill.read()["state"] == "offline"
    (lowering,) = approver.get(f"changes/{change}/review")["terms"]["lowerings"]
    assert (lowering["after"], lowering["ends_approvals"]) == (level, True)
    assert "first rating" in approver.page(f"changes/{change}")
    assert approver.post(f"changes/{change}/approve").status_code == 200
    skill.register("2", level)
    skill.do("rollout", version="2", stage="full")


def test_its_author_cannot_confirm_the_rating_alone(admin, approver):
    skill = low(admin)

    approver.post(f"changes/{skill.ask('rollout', **FULL)}/reject")
    skill.register("2", "medium")
    skill.ask("risk", risk="medium")
    skill.do("offline")
    skill.do("online")

    assert confirm(admin, weather="medium").status_code == 403
    skill.ask("rollout", **FULL)


@pytest.mark.parametrize("later", [None, "low"])
def test_a_colleagues_later_version_does_not_let_the_rater_confirm(admin, approver, later):
    low(admin).by(approver).register("2", later)

    assert admin.get("registry/ratings")["results"][0]["proposed_by"] == admin.user.username
    assert confirm(admin, weather="low").status_code == 403
    assert confirm(approver, weather="low").status_code == 200


def test_naming_the_other_approver_as_author_does_not_skip_them(admin, approver):
    admin.post("skills/weather/versions?author=approver", {"version": "1", "risk": "low"})

    GovernedSkill(admin, "weather").ask("rollout", **FULL)


def test_many_are_confirmed_at_once_or_none(admin, approver):
    skills = [low(admin, "天气"), low(admin, "a=b", "medium"), low(admin, "listed", None)]
    skills[2].ask("risk", risk="low")
    low(admin, "refund", "high")
    levels = {"天气": "low", "a=b": "medium", "listed": "low"}

    assert confirm(approver, **levels | {"a=b": "low"}).status_code == 409
    assert confirm(approver, **levels, refund="low").status_code == 409
    assert waiting(approver) == levels

    form = {"skills": [f"{name}={level}" for name, level in levels.items()]}
    assert all(f'value="{one}"' in approver.page("changes") for one in form["skills"])
    assert approver.api.post("/api/v1/registry/ratings", form).status_code == 200
    assert waiting(approver) == {}
    assert [one.do("rollout", **FULL)["risk"] for one in skills] == list(levels.values())


def test_the_baseline_says_what_is_live_but_its_ratings_wait(admin, approver):
    skills = [low(admin), low(admin, "listed", None)]
    live = [{"name": "weather"}, {"name": "listed", "risk": "low"}]
    assert admin.post("registry/baseline", {"skills": live}).status_code == 200

    for skill in skills:
        assert skill.version_of("u1") == "1"
        skill.register("2", None)
        admin.post(f"changes/{skill.ask('rollout', version='2', stage='full')}/withdraw")
    assert confirm(admin, listed="low").status_code == 403
    assert confirm(approver, weather="low", listed="low").status_code == 200
    assert [skill.do("rollout", version="2", stage="full")["risk"] for skill in skills] == ["low", "low"]


def test_one_person_is_never_asked_for_a_second(admin, member):
    member("runtime")
    member("viewer")

    low(admin).do("rollout", **FULL)
    low(admin, "unreleased")
    assert waiting(admin) == {}
    listed = low(admin, "listed", None)
    listed.do("risk", risk="low")
    listed.do("rollout", **FULL)
    low(admin, "refund", "high").ask("risk", risk="low")


def test_the_only_approver_confirms_their_own_ratings_for_the_editors(admin, member):
    skill = low(admin).by(member("editor"))
    skill.member.post(f"changes/{skill.ask('rollout', **FULL)}/withdraw")

    assert confirm(admin, weather="low").status_code == 200
    skill.do("rollout", **FULL)


@pytest.mark.parametrize("upgraded", [False, True])
def test_only_skills_that_were_never_live_wait_for_an_approver_who_joins_later(admin, member, upgraded):
    live, baselined, unreleased = low(admin), low(admin, "baselined"), low(admin, "unreleased")
    live.do("rollout", **FULL)
    admin.post("registry/baseline", {"skills": [{"name": "baselined"}]})
    if upgraded:
        upgrade_from_release(admin.project)

    assert waiting(member("approver")) == {"unreleased": "low"}
    unreleased.ask("rollout", **FULL)
    for skill in (live, baselined):
        skill.register("2", "low")
        skill.do("rollout", version="2", stage="full")


SCHEMA = {"type": "object"}
WITHOUT_RISK = {
    "mcp.json": lambda text: json.dumps([{"name": "天气", "description": text, "inputSchema": SCHEMA}]),
    "openai.json": lambda text: json.dumps([{"name": "天气", "description": text, "parameters": SCHEMA}]),
    "claude.json": lambda text: json.dumps([{"name": "天气", "description": text, "input_schema": SCHEMA}]),
    "天气/skill.yaml": lambda text: f"description: {text}",
    "天气/SKILL.md": lambda text: f"---\ndescription: {text}\n---\n",
}


@pytest.mark.parametrize("path", WITHOUT_RISK)
@pytest.mark.parametrize("level", ["low", "high"])
def test_a_version_that_states_no_risk_keeps_the_rating(admin, approver, path, level):
    skill = low(admin, "天气", level)
    skill.approved(approver, "rollout", **FULL)

    for text in ("second", "third"):
        pushed = admin.post("registry/push", {"files": [{"path": path, "content": WITHOUT_RISK[path](text)}]})
        body = {"version": pushed.json()["results"][0]["version"], "stage": "full"}
        if level == "low":
            skill.do("rollout", **body)
        else:
            skill.approved(approver, "rollout", **body)
        assert skill.read()["risk"] == level
    assert skill.do("rollback", version=body["version"])["risk"] == level


def test_a_push_warns_when_a_rated_tools_hints_turn_destructive(admin):
    def warnings(description, **hints):
        tools = [{"name": "weather", "description": description, "inputSchema": SCHEMA, "annotations": hints}]
        pushed = admin.post("registry/push", {"files": [{"path": "t.json", "content": json.dumps(tools)}]})
        return [one["message"] for one in pushed.json()["warnings"]]

    warnings("first", readOnlyHint=True)
    GovernedSkill(admin, "weather").do("risk", risk="low")

    assert warnings("second", readOnlyHint=True) == []
    assert "may delete or overwrite" in warnings("third", destructiveHint=True)[0]
    assert warnings("fourth", destructiveHint=True) == []
