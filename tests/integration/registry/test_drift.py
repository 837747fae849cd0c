"""Where traffic departs from the registry, and adopting what it lacks.

`event(span_id, skill)` is a call in one shared trace, `at` seconds after T0. Its default skill is "weather".
"""

from datetime import timedelta

import pytest

from skillops import clock
from tests.support.governance import GovernedSkill
from tests.support.members import T0, event


@pytest.fixture
def weather(admin):
    """A low-risk skill whose version 1 has been stable since before T0."""
    skill = GovernedSkill(admin, "weather")
    with clock.at(T0 - timedelta(hours=1)):
        skill.register("1", "low", depends_on=["geocode"])
        skill.do("rollout", version="1", stage="full")
    return skill


def drift_rows(member):
    rows = member.get("registry/drift")["results"]
    return [(row["kind"], row["skill"], row["version"] or row["depends_on"], row["calls"]) for row in rows]


def test_traffic_that_follows_the_registry_has_no_drift(admin, weather):
    admin.send(event("a", version="1"), event("b"))

    assert drift_rows(admin) == []


def test_unknown_skills_versions_and_dependencies_are_listed(admin, weather):
    weather.register("2", "low")
    admin.send(
        event("a", version="2"),
        event("b", version="9"),
        event("c", "geocode", parent_span_id="a"),
        event("d", "雷达", parent_span_id="a", version="3"),
        event("e", "雷达", parent_span_id="b"),
    )

    assert drift_rows(admin) == [
        ("unapproved_version", "weather", "2", 1),
        ("unapproved_version", "weather", "9", 1),
        ("unregistered", "雷达", "3", 2),
        ("unregistered", "geocode", None, 1),
        ("undeclared_dependency", "weather", "雷达", 2),
    ]


def test_only_calls_after_the_switch_or_the_rollback_count(admin, weather):
    weather.register("2", "low")
    for at, action, body in [
        (0, "rollout", {"version": "2", "stage": "full"}),
        (10, "rollback", {"version": "2"}),
        (30, "offline", {}),
    ]:
        with clock.at(T0 + timedelta(minutes=at)):
            weather.do(action, **body)

    admin.send(*(event(f"s{at}", version="2", at=at * 60) for at in (5, 12, 20, 40)))

    assert drift_rows(admin) == [
        ("offline_called", "weather", None, 1),
        ("rolled_back_version", "weather", "2", 2),
    ]


def test_adopting_takes_what_the_traffic_says_and_exposes_nothing(admin):
    attributes = {"gen_ai.tool.description": "查天气", "tool.json_schema": '{"type": "object"}'}
    admin.send(event("a", version="1.10", attributes=attributes), event("b", "geocode", parent_span_id="a"))

    for expected_adopted in (["weather"], []):
        assert admin.post("registry/adopt", {"skills": ["weather"]}).json() == {"skills": expected_adopted}

    details = admin.get("skills/weather")
    assert (details["risk"], details["state"]) == ("unrated", "offline")
    assert admin.get("skills/weather/versions/1.10")["definition"] == {
        "description": "查天气",
        "parameters": {"type": "object"},
        "depends_on": ["geocode"],
    }


def test_one_skill_that_cannot_be_adopted_stops_them_all(admin):
    admin.send(event("a"), event("b", "a/b"))

    answers = [admin.post("registry/adopt", {"skills": ["weather", name]}) for name in ("a/b", "unseen")]

    assert ([response.status_code for response in answers], admin.get("skills")["results"]) == (
        [400, 404],
        [],
    )


def test_a_definition_replaces_an_adoption_that_nobody_has_acted_on(admin):
    admin.send(event("a"))
    admin.post("registry/adopt", {"skills": ["weather"]})

    GovernedSkill(admin, "weather").register("1", "low")

    details = admin.get("skills/weather")
    assert (details["risk"], details["versions"]) == ("low", ["1"])


def test_the_baseline_takes_only_skills_that_were_never_released(admin, weather):
    GovernedSkill(admin, "refund").register("1", risk=None)
    assert admin.get("registry/baseline") == {"recorded_at": None, "eligible": ["refund"], "approvers": 1}

    response = admin.post("registry/baseline", {"skills": [{"name": "refund"}, {"name": "weather"}]})
    assert (response.status_code, admin.get("skills/refund")["state"]) == (409, "offline")

    assert (
        admin.post("registry/baseline", {"skills": [{"name": "refund", "risk": "high"}]}).status_code == 200
    )
    details = admin.get("skills/refund")
    assert (details["state"], details["risk"], admin.get("registry/baseline")["eligible"]) == (
        "online",
        "high",
        [],
    )
