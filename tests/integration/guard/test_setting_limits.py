"""Setting the guard's limits on latency and cost with a rollout."""

import pytest

from skillops.registry.release import Limits
from tests.support.governance import GovernedSkill

DEFAULT_LIMITS = {"latency": 3, "cost": 3}


@pytest.fixture
def search(admin):
    skill = GovernedSkill(admin, "search")
    for version in "123":
        skill.register(version, "low")
    skill.do("rollout", version="1", stage="full")
    return skill


def test_limits_stay_with_their_version(search):
    def limits_after(action, **body):
        return search.do(action, **body)["limits"]

    loose_limits = {"latency": 5, "cost": None}
    assert limits_after("rollout", version="2", stage="internal", limits={"latency": 5}) == {
        "latency": 5,
        "cost": 3,
    }
    assert (
        limits_after("rollout", stage="whitelist", limits={"cost": None}, plan=[{"stage": "full"}])
        == loose_limits
    )
    assert limits_after("advance") == loose_limits
    assert limits_after("rollout", version="3", stage="internal") == DEFAULT_LIMITS
    assert search.member.project.skills.get().release.limits_of("2") == Limits(latency=5, cost=None)
    assert limits_after("rollback") == loose_limits
    assert limits_after("rollback", version="2") == DEFAULT_LIMITS
    assert limits_after("rollout", version="2", stage="internal") == DEFAULT_LIMITS


def test_history_and_audit_show_a_change_of_limits_also_after_full(search):
    search.do("rollout", version="2", stage="full", limits={"latency": 5})
    assert "Change the limits of 2" in search.member.page("rollouts/search")

    search.do("rollout", version="2", stage="full", limits={"latency": None})

    second_event, first_event = search.member.get("skills/search/history")["results"][:2]
    assert first_event["details"]["latency_limit"] == {"from": 3, "to": 5}
    assert second_event["details"] == {"latency_limit": {"from": 5, "to": None}}
    assert second_event["summary"] == "Limits of version 2 changed"
    assert "Guard limits: latency no limit, cost 3×" in search.member.page("rollouts/search")


def test_an_empty_field_of_the_form_means_no_limit(search):
    form = {"version": "2", "stage": "internal", "limits.latency": "2.5", "limits.cost": ""}

    answer = search.member.api.post("/api/v1/skills/search/rollout", form).json()

    assert answer["limits"] == {"latency": 2.5, "cost": None}
    html = search.member.page("rollouts/search")
    assert ('name="limits.latency" value="2.5"' in html, 'name="limits.cost" value=""' in html) == (
        True,
        True,
    )
    assert "This would change nothing" in search.member.page("rollouts/search", part="forecast", **form)


@pytest.mark.parametrize("limits", [{"latency": 1}, {"cost": 0}, {"cost": "NaN"}, {"cost": "inf"}, 3, None])
def test_an_unusable_limit_is_refused(search, limits):
    assert search.post("rollout", version="2", stage="internal", limits=limits).status_code == 400


def test_a_planned_step_may_tighten_a_limit_but_not_loosen_it(admin, member):
    refund = GovernedSkill(admin)
    refund.register("1")
    plan = [{"stage": "whitelist"}, {"stage": "full"}]
    refund.approved(member("approver"), "rollout", version="1", stage="internal", plan=plan)

    refund.ask("rollout", stage="whitelist", limits={"latency": 4})
    assert refund.do("rollout", stage="whitelist", limits={"latency": 2})["limits"]["latency"] == 2
