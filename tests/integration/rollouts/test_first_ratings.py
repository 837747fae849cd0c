"""A second approver confirms a skill's first rating, and later versions keep it.

On a `GovernedSkill`, `do` asserts that an action applies at once, and `ask` that it waits for approval.
A risk of None means that the definition declares none.
"""

import json

import pytest

from tests.support.governance import GovernedSkill, upgrade_from_release

VERSION_1_TO_EVERYONE = {"version": "1", "stage": "full"}


@pytest.fixture
def approver(member):
    return member("approver")


def registered_skill(member, name="weather", level="low"):
    skill = GovernedSkill(member, name)
    skill.register("1", level)
    return skill


def confirm(member, **levels):
    return member.post(
        "registry/ratings", {"skills": [{"name": name, "risk": level} for name, level in levels.items()]}
    )


def unconfirmed_ratings(member):
    return {item["name"]: item["risk"] for item in member.get("registry/ratings")["results"]}


@pytest.mark.parametrize("level", ["low", "medium"])
@pytest.mark.parametrize("stage", ["internal", "full"])
def test_a_new_skill_that_declares_a_low_risk_needs_approval_only_once(admin, approver, level, stage):
    skill = registered_skill(admin, level=level)

    change = skill.ask("rollout", version="1", stage=stage)

    assert skill.read()["state"] == "offline"  # no version is live yet
    # The request lowers the risk from unrated, so that later changes need no approval.
    (lowering,) = approver.get(f"changes/{change}/review")["terms"]["lowerings"]
    assert (lowering["after"], lowering["ends_approvals"]) == (level, True)
    assert "first rating" in approver.page(f"changes/{change}")
    assert approver.post(f"changes/{change}/approve").status_code == 200
    skill.register("2", level)
    skill.do("rollout", version="2", stage="full")


def test_its_author_cannot_confirm_the_rating_alone(admin, approver):
    skill = registered_skill(admin)

    approver.post(f"changes/{skill.ask('rollout', **VERSION_1_TO_EVERYONE)}/reject")
    skill.register("2", "medium")
    skill.ask("risk", risk="medium")
    skill.do("offline")
    skill.do("online")

    assert confirm(admin, weather="medium").status_code == 403
    skill.ask("rollout", **VERSION_1_TO_EVERYONE)


@pytest.mark.parametrize("later_risk", [None, "low"])
def test_a_colleagues_later_version_does_not_let_the_rater_confirm(admin, approver, later_risk):
    registered_skill(admin).by(approver).register("2", later_risk)

    assert admin.get("registry/ratings")["results"][0]["proposed_by"] == admin.user.username
    assert confirm(admin, weather="low").status_code == 403
    assert confirm(approver, weather="low").status_code == 200


def test_naming_the_other_approver_as_author_does_not_skip_them(admin, approver):
    admin.post("skills/weather/versions?author=approver", {"version": "1", "risk": "low"})

    GovernedSkill(admin, "weather").ask("rollout", **VERSION_1_TO_EVERYONE)


def test_several_ratings_are_confirmed_together_or_not_at_all(admin, approver):
    skills = [
        registered_skill(admin, "天气"),
        registered_skill(admin, "a=b", "medium"),
        registered_skill(admin, "listed", None),
    ]
    skills[2].ask("risk", risk="low")
    registered_skill(admin, "refund", "high")
    levels = {"天气": "low", "a=b": "medium", "listed": "low"}

    assert confirm(approver, **levels | {"a=b": "low"}).status_code == 409
    assert confirm(approver, **levels, refund="low").status_code == 409
    assert unconfirmed_ratings(approver) == levels

    form = {"skills": [f"{name}={level}" for name, level in levels.items()]}
    assert all(f'value="{item}"' in approver.page("changes") for item in form["skills"])
    assert approver.api.post("/api/v1/registry/ratings", form).status_code == 200
    assert unconfirmed_ratings(approver) == {}
    assert [item.do("rollout", **VERSION_1_TO_EVERYONE)["risk"] for item in skills] == list(levels.values())


def test_the_baseline_says_what_is_live_but_its_ratings_wait(admin, approver):
    skills = [registered_skill(admin), registered_skill(admin, "listed", None)]
    live_versions = [{"name": "weather"}, {"name": "listed", "risk": "low"}]
    assert admin.post("registry/baseline", {"skills": live_versions}).status_code == 200

    for skill in skills:
        assert skill.version_of("u1") == "1"
        skill.register("2", risk=None)
        admin.post(f"changes/{skill.ask('rollout', version='2', stage='full')}/withdraw")
    assert confirm(admin, listed="low").status_code == 403
    assert confirm(approver, weather="low", listed="low").status_code == 200
    assert [skill.do("rollout", version="2", stage="full")["risk"] for skill in skills] == ["low", "low"]


def test_a_lone_editor_needs_no_confirmation_of_first_ratings(admin, member):
    member("runtime")
    member("viewer")

    registered_skill(admin).do("rollout", **VERSION_1_TO_EVERYONE)
    registered_skill(admin, "unreleased")
    assert unconfirmed_ratings(admin) == {}
    unrated = registered_skill(admin, "listed", None)
    unrated.do("risk", risk="low")
    unrated.do("rollout", **VERSION_1_TO_EVERYONE)
    registered_skill(admin, "refund", "high").ask("risk", risk="low")


def test_the_only_approver_confirms_their_own_ratings_for_the_editors(admin, member):
    skill = registered_skill(admin).by(member("editor"))
    skill.member.post(f"changes/{skill.ask('rollout', **VERSION_1_TO_EVERYONE)}/withdraw")

    assert confirm(admin, weather="low").status_code == 200
    skill.do("rollout", **VERSION_1_TO_EVERYONE)


@pytest.mark.parametrize("upgraded", [False, True])
def test_only_skills_that_were_never_live_wait_for_an_approver_who_joins_later(admin, member, upgraded):
    released, baselined, unreleased = (
        registered_skill(admin),
        registered_skill(admin, "baselined"),
        registered_skill(admin, "unreleased"),
    )
    released.do("rollout", **VERSION_1_TO_EVERYONE)
    admin.post("registry/baseline", {"skills": [{"name": "baselined"}]})
    if upgraded:
        upgrade_from_release(admin.project)  # as if stored by an earlier SkillOps, and then migrated

    assert unconfirmed_ratings(member("approver")) == {"unreleased": "low"}
    unreleased.ask("rollout", **VERSION_1_TO_EVERYONE)
    for skill in (released, baselined):
        skill.register("2", "low")
        skill.do("rollout", version="2", stage="full")


SCHEMA = {"type": "object"}
FILES_WITHOUT_RISK = {
    "mcp.json": lambda text: json.dumps([{"name": "天气", "description": text, "inputSchema": SCHEMA}]),
    "openai.json": lambda text: json.dumps([{"name": "天气", "description": text, "parameters": SCHEMA}]),
    "claude.json": lambda text: json.dumps([{"name": "天气", "description": text, "input_schema": SCHEMA}]),
    "天气/skill.yaml": lambda text: f"description: {text}",
    "天气/SKILL.md": lambda text: f"---\ndescription: {text}\n---\n",
}


@pytest.mark.parametrize("path", FILES_WITHOUT_RISK)
@pytest.mark.parametrize("level", ["low", "high"])
def test_a_version_that_states_no_risk_keeps_the_rating(admin, approver, path, level):
    skill = registered_skill(admin, "天气", level)
    skill.approved(approver, "rollout", **VERSION_1_TO_EVERYONE)

    for text in ("second", "third"):
        response = admin.post(
            "registry/push", {"files": [{"path": path, "content": FILES_WITHOUT_RISK[path](text)}]}
        )
        body = {"version": response.json()["results"][0]["version"], "stage": "full"}
        if level == "low":
            skill.do("rollout", **body)
        else:
            skill.approved(approver, "rollout", **body)
        assert skill.read()["risk"] == level
    assert skill.do("rollback", version=body["version"])["risk"] == level


def test_a_push_warns_when_a_rated_tools_hints_turn_destructive(admin):
    def warnings(description, **hints):
        tools = [{"name": "weather", "description": description, "inputSchema": SCHEMA, "annotations": hints}]
        response = admin.post("registry/push", {"files": [{"path": "t.json", "content": json.dumps(tools)}]})
        return [item["message"] for item in response.json()["warnings"]]

    warnings("first", readOnlyHint=True)
    GovernedSkill(admin, "weather").do("risk", risk="low")

    assert warnings("second", readOnlyHint=True) == []
    assert "may delete or overwrite" in warnings("third", destructiveHint=True)[0]
    assert warnings("fourth", destructiveHint=True) == []
