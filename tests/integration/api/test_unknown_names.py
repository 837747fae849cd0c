"""A field or parameter that a route does not know is refused, not ignored."""

import pytest

from tests.support.governance import GovernedSkill
from tests.support.members import event
from tests.support.other_project import OtherProject

INTAKE_PATHS = ("/api/v1/events", "/api/v1/feedback", "/api/v1/gateway/tools", "/api/v1/idempotency-keys")


def refusal_message(response):
    assert response.status_code == 400, response.content
    return response.json()["detail"]


def test_every_route_refuses_an_unknown_parameter_and_field_and_changes_nothing(admin):
    filled_project = OtherProject(admin)  # creates one of every object; its `rows` list every route
    before, route_count = filled_project.everything(), 0
    for method, address, *_ in filled_project.rows:
        if not address.startswith("/api/v1/") or address in INTAKE_PATHS:
            continue
        send = getattr(admin.api, method.lower())
        assert "“zzz”" in refusal_message(send(f"{address}{'&' if '?' in address else '?'}zzz=1")), address
        # A definition keeps unknown keys as part of its version.
        if method != "GET" and not address.endswith("/versions"):
            assert "“zzz”" in refusal_message(send(address, '{"zzz": 1}', content_type="application/json")), (
                address
            )
        route_count += 1
    assert route_count > 100 and filled_project.everything() == before


def test_a_rollout_with_a_misspelt_environment_does_not_reach_production(admin):
    skill = GovernedSkill(admin, "weather")
    skill.register("1")
    body = {"version": "1", "stage": "full", "enviroment": "staging"}
    assert "Did you mean “environment”?" in refusal_message(admin.post("skills/weather/rollout", body))
    assert admin.get("changes")["results"] == [] and not admin.get("skills/weather")["stable_version"]


@pytest.mark.parametrize(
    ("address", "expected_message"),
    [
        ("metrics/skills?enviroment=prod", "no query parameter “enviroment”. Did you mean “environment”?"),
        ("calls?userId=u1", "Did you mean “user_id”?"),
        ("calls.csv?STATUS=failed", "Did you mean “status”?"),
        ("tokens?环境=1", "This route takes: limit, cursor."),
        ("project?limit=1", "This route takes none."),
        ("calls?environment=a&environment=b", "“environment” takes one value"),
    ],
)
def test_a_refused_parameter_names_the_nearest_known_one(admin, address, expected_message):
    assert expected_message in refusal_message(admin.api.get(f"/api/v1/{address}"))


def test_naming_another_project_does_not_change_the_tokens_project(admin):
    body = {"model": "m", "input": 1, "output": 1}
    response = admin.post("prices?project=staging", body)
    assert (
        response.status_code == 404
        and f"reach the project “{admin.project.slug}”" in response.json()["detail"]
    )
    assert admin.get("prices", project=admin.project.slug)["results"] == []


def test_filters_in_the_body_of_a_get_are_refused(admin):
    assert "query string" in refusal_message(admin.api.generic("GET", "/api/v1/calls", "status=failed"))
    assert admin.api.generic("GET", "/api/v1/calls", "{}").status_code == 200


def test_a_scan_reads_its_query_beside_its_body(admin):
    assert "not both" in refusal_message(admin.post("suspects/scan?week=2026-12-01", {"period": "1d"}))


def test_a_parameter_that_takes_several_values_may_be_repeated(admin):
    admin.send(event())
    assert len(admin.get("calls", status=["failed", "success"])["results"]) == 1


def test_nested_fields_are_checked_in_json_and_in_forms(admin):
    GovernedSkill(admin, "weather").register("1")
    body = {"version": "1", "stage": "internal", "plan": [{"stage": "percent", "percnt": 5}]}
    expected_message = "There is no field “plan.percnt”. Did you mean “percent”?"
    assert refusal_message(admin.post("skills/weather/rollout", body)) == expected_message
    form = {"version": "1", "stage": "internal", "plan[0]stage": "percent", "plan[0]percnt": "5"}
    assert refusal_message(admin.api.post("/api/v1/skills/weather/rollout", form)) == expected_message


def test_a_read_only_field_cannot_be_set(admin):
    body = {"label": "ci", "role": "viewer", "rate_limit": 5}
    assert refusal_message(admin.post("tokens", body)) == "The field “rate_limit” cannot be set."


def test_intake_and_ofrep_accept_unknown_fields(admin):
    assert admin.post("events?via=proxy", event(pod="a")).status_code == 202
    body = {"context": {"targetingKey": "u1", "plan": "gold"}, "sdk": "go"}
    response = admin.api.post("/ofrep/v1/evaluate/flags?via=proxy", body, content_type="application/json")
    assert response.status_code == 200


def test_a_page_refuses_a_misspelt_filter_but_accepts_tracking_parameters(admin):
    calls_path = f"/p/{admin.project.slug}/calls"
    response = admin.browser.get(calls_path, {"enviroment": "staging"})
    assert response.status_code == 400 and "Did you mean “environment”?" in response.text
    assert (
        admin.browser.get(calls_path, {"utm_source": "mail", "dd_nav_bgcolor": "FF5E97F6"}).status_code == 200
    )


@pytest.mark.parametrize(
    ("route", "method", "create_body"),
    [
        ("project", "patch", None),
        ("masking", "patch", None),
        ("retention", "patch", None),
        ("findings/thresholds", "patch", None),
        ("cases", "patch", {"request": "rain?", "expected_skill": "weather"}),
        ("alert-rules", "patch", {"name": "failing", "metric": "failed", "threshold": 5}),
    ],
)
def test_an_object_may_be_sent_back_whole(admin, route, method, create_body):
    if create_body:
        route = f"{route}/{admin.post(route, create_body).json()['id']}"
    whole_object = admin.get(route)
    response = admin.post(route, whole_object, method)
    assert response.status_code == 200, response.content
    assert admin.post(route, whole_object | {"nmae": "x"}, method).status_code == 400
