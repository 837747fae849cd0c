"""Eval runs, their routers, and the releases that they block.

The fixture `model` is a fake model. It calls the last tool whose description has the request's first word,
with the request's last word as the param `id`. `model.seen` lists the requests that it got, and
`model.always` is a (status, headers, body) to answer with instead.
"""

import json
import re
import time

import httpx
import pytest
from django.core.management import CommandError

from skillops.accounts.roles import Actor
from skillops.core import api_client
from skillops.demo import catalogue, phrases
from skillops.quality.evals import cases, offline_router, remote_router, runs, scoring, worker
from skillops.quality.evals.models import Case, Router, Run
from tests.support.governance import GovernedSkill

API_KEY = "sk-very-secret-1234"


def add_case(admin, request, skill="", **fields):
    actor = Actor(admin.user, admin.project, "admin")
    return cases.add(actor=actor, request=request, expected_skill=skill, **fields)


def set_router(admin, **fields):
    response = admin.post("router", fields, "patch")
    assert response.status_code == 200, response.content
    return response.json()


def finished_run(member):
    """Let the worker finish every eval, and return the newest."""
    worker.run_due()
    return member.get("evals")["results"][0]


def run_eval(member, **body):
    """Request an eval, and return it once it has finished."""
    response = member.post("evals", body)
    assert response.status_code == 202, response.content
    return finished_run(member)


@pytest.fixture
def shop(admin, model):
    """The skill `weather`, live beside `parcel`, in a project with three cases and a fake model as router."""
    set_router(admin, kind="openai", url=model.url, model="m", key=API_KEY, system_prompt="Be brief")
    for name, description in (("parcel", "track delivery"), ("weather", "forecast")):
        GovernedSkill(admin, name).register("1", risk="low", description=description)
        GovernedSkill(admin, name).do("rollout", version="1", stage="full")
    add_case(admin, "track 7", "parcel", expected_params='{"id": "7"}')
    add_case(admin, "rain today", "weather")
    add_case(admin, "hello there")
    return GovernedSkill(admin, "weather")


def test_a_new_description_is_tried_on_the_neighbours_cases(shop, admin, model):
    shop.register("2", risk="low", description="forecast rain track")
    assert admin.get("status")["pending"] == 1
    run = finished_run(admin)
    assert [run[key] for key in ("result", "cases", "fixed", "broken", "stolen")] == ["regressed", 3, 1, 1, 1]
    assert (run["before"]["right"], run["before"]["params_accuracy"], run["stale"]) == (2, 1, [])
    stolen, fixed = admin.get(f"evals/{run['id']}/cases")["results"]
    assert (stolen["request"], stolen["after"]["skill"], fixed["kind"]) == ("track 7", "weather", "fixed")
    assert admin.get("status")["pending"] == 0
    model_request = model.seen[0]
    assert (model_request["path"], model_request["key"]) == ("/v1/chat/completions", f"Bearer {API_KEY}")
    assert model_request["messages"][0] == {"role": "system", "content": "Be brief"}
    assert [(case.request, chosen) for case, chosen in runs.failing_cases(admin.project)] == [
        ("rain today", "")
    ]
    for path in ("evals", f"evals/{run['id']}", "registry/weather", "rollouts/weather"):
        assert "Regressed" in admin.page(path)
    assert "Regressed" in admin.page(f"evals/{run['id']}", part="summary")


def test_without_cases_nothing_runs_and_nothing_passes_or_blocks(shop, admin, model):
    admin.project.cases.all().delete()
    shop.register("2", risk="low", description="track")
    assert not Run.objects.exists()
    assert "Not evaluated" in admin.page("rollouts/weather")
    assert run_eval(admin, skill="weather", version="2")["result"] == "not_evaluated"
    shop.do("rollout", version="2", stage="full")
    assert not model.seen


def test_a_version_that_looks_the_same_to_a_router_is_not_evaluated(shop):
    shop.register("2", risk="low", description="forecast", timeout_ms=5)
    shop.do("rollout", version="2", stage="full")
    assert not Run.objects.exists()


def test_a_large_push_is_one_run_and_later_runs_reuse_its_answers_for_the_live_catalogue(shop, admin, model):
    tools = [{"name": f"s{n}", "description": f"d{n}", "input_schema": {"type": "object"}} for n in range(20)]
    files = [{"path": "tools.json", "content": json.dumps(tools)}]
    admin.post("registry/push", {"files": files, "dry_run": True})
    assert not Run.objects.exists()
    admin.post("registry/push", {"files": files})
    # The model is asked the 3 cases before the change and after it. A later run asks only the 3 after.
    assert (len(finished_run(admin)["changed"]), Run.objects.count(), len(model.seen)) == (20, 1, 6)
    version = admin.project.skills.get(name="s1").versions.get().label
    assert admin.get("evals/evidence", skill="s1", version=version)["due"]
    assert (run_eval(admin, skill="s1", version=version)["result"], len(model.seen)) == ("passed", 9)


def test_a_regression_blocks_until_an_approver_overrides_it(shop, admin, member):
    editor = member("editor")
    weather = shop.by(editor)
    weather.register("2", risk="low", description="forecast track")
    run_id = Run.objects.get().pk
    for words in ("has not finished", "breaks cases"):
        refused = weather.post("rollout", version="2", stage="percent", percent=10)
        assert refused.status_code == 409
        assert re.search(f"Eval {run_id} .*{words}", refused.json()["detail"])
        if words == "has not finished":
            admin.post(f"evals/{run_id}/override", {"reason": "before it was known"})
        worker.run_due()
    assert editor.post(f"evals/{run_id}/override", {"reason": "x"}).status_code == 403
    assert admin.post(f"evals/{run_id}/override", {"reason": " "}).status_code == 400
    assert member("approver").post(f"evals/{run_id}/override", {"reason": "Meant"}).status_code == 200
    weather.do("rollout", version="2", stage="percent", percent=10, plan=[{"stage": "full"}])
    assert admin.get("audit", action="eval.overridden")["results"][0]["reason"] == "Meant"
    assert admin.get("skills/weather/history")["results"][0]["details"]["eval_overridden_by"] == "approver"

    add_case(admin, "forecast now", "weather")
    assert admin.get(f"evals/{run_id}")["stale"] == ["cases"]
    assert weather.post("advance").status_code == 409
    assert finished_run(admin)["id"] > run_id
    assert not admin.get("evals/evidence", skill="weather", version="2")["blocks"]
    add_case(admin, "track 8", "parcel")
    assert run_eval(admin, skill="weather", version="2")["broken"] == 2
    assert weather.post("advance").status_code == 409
    weather.do("rollout", stage="percent", percent=5)
    for action in ("pause", "offline", "rollback"):
        weather.do(action)


def test_approval_needs_an_eval_that_is_not_stale(shop, admin, member):
    approver = member("approver")
    shop.register("2", risk="high", description="forecast rain delivery")
    assert finished_run(admin)["result"] == "passed"
    change = shop.ask("rollout", version="2", stage="full")
    assert approver.get(f"changes/{change}/review")["eval"]["run"]["fixed"] == 1
    assert "Passed" in approver.page("changes")
    add_case(admin, "delivery late", "parcel")
    assert "This result is stale" in approver.page(f"changes/{change}")
    assert approver.post(f"changes/{change}/approve").status_code == 409
    run = finished_run(admin)
    assert f"Eval {run['id']} found" in approver.post(f"changes/{change}/approve").json()["detail"]
    admin.post(f"evals/{run['id']}/override", {"reason": "Parcel is retiring"})
    assert "Parcel is retiring" in approver.page(f"changes/{change}")
    assert approver.post(f"changes/{change}/approve").status_code == 200
    assert admin.get(f"evals/{run['id']}")["stale"] == []


@pytest.mark.parametrize(
    ("fields", "status"),
    [({"kind": "offline"}, 200), ({"kind": "offline", "blocking": "on"}, 409), ({"blocking": "off"}, 200)],
)
def test_blocking_is_a_setting(shop, admin, fields, status):
    set_router(admin, **fields)
    shop.register("2", risk="low", description="track")
    assert shop.post("rollout", version="2", stage="full").status_code == status


def test_a_change_of_router_compares_the_two_and_then_forgets_the_old_key(shop, admin, model):
    set_router(admin, kind="http", url=f"{model.url}/route", remove_key=True)
    run = finished_run(admin)
    assert (run["result"], run["old_router"]["kind"], run["after"]["params_accuracy"]) == (
        "passed",
        "openai",
        1,
    )
    assert {request["key"] for request in model.seen if request["path"] == "/v1/route"} == {None}
    assert not Router.objects.exclude(key="").exists()
    set_router(admin, concurrency=2)
    assert Run.objects.count() == 1


def test_the_key_is_never_shown_or_sent_to_another_address(shop, admin, model):
    for path, method in (("router", "patch"), ("router/test", "post")):
        response = admin.post(path, {"url": f"{model.url}/other"}, method)
        assert (response.status_code, model.seen) == (400, [])
    assert admin.post("router/test").json()["skill"] == "parcel"
    model.always = (400, {}, {"error": f"bad {API_KEY}"})
    failed = admin.post("router/test")
    assert failed.status_code == 502
    responses = [failed.json(), run_eval(admin), admin.get("router"), admin.get("audit"), admin.page("evals")]
    assert API_KEY not in str(responses)


@pytest.mark.parametrize(
    "url", ["", "ftp://127.0.0.1", "http://u:p@127.0.0.1", "http://[", "http://a b", "http://a..b"]
)
def test_a_bad_address_is_refused(admin, url):
    assert admin.post("router", {"kind": "http", "url": url}, "patch").status_code == 400


@pytest.mark.parametrize(
    ("answer", "message", "requests"),
    [  # 3 cases, each tried up to 4 times
        ((500, {}, "down"), "HTTP 500", 12),
        ((401, {}, ""), "key was refused", 3),
        ((307, {"Location": "/elsewhere"}, ""), "redirects are not followed", 3),
        ((429, {"Retry-After": "3600"}, ""), "HTTP 429", 3),
        ((200, {}, {"error": "x"}), "expected form", 3),
        ((200, {}, {"choices": [{"message": {}, "finish_reason": "length"}]}), "length", 3),
    ],
)
def test_a_router_error_is_not_a_pass(shop, admin, model, answer, message, requests):
    model.always = answer
    run = run_eval(admin)
    assert (run["result"], run["errors"], run["after"]["accuracy"]) == ("incomplete", 3, None)
    assert message in run["error"]
    assert len(model.seen) == requests
    assert message in admin.page(f"evals/{run['id']}")
    model.always = None
    assert run_eval(admin)["result"] == "measured"


def test_requests_are_bounded_retried_and_timed_out(model, monkeypatch):
    router = Router(kind="openai", url=model.url, model="m", concurrency=2)
    tools = {"查询.订单": {"description": "track", "parameters": None}}
    model.delay, model.script = 0.02, [(429, {"Retry-After": "7"}, "")]  # the first answer is a 429
    pauses, sleep = [], time.sleep
    monkeypatch.setattr(
        time, "sleep", lambda seconds: pauses.append(seconds) if seconds > 1 else sleep(seconds)
    )
    replies = remote_router.ask(router, tools, [Case(request=f"track {n}") for n in range(6)])
    assert ({reply.skill for reply in replies}, pauses) == ({"查询.订单"}, [7])
    assert model.busiest <= 2  # requests in progress at once
    assert re.fullmatch(r"[A-Za-z0-9_-]{1,64}", model.seen[0]["tools"][0]["function"]["name"])
    assert len(set(remote_router.function_names(["a.b", "a_b", "a b", "a" * 70, "a" * 71]).values())) == 5
    router.timeout_s = 0.01
    model.may_answer.clear()  # the model hangs
    assert (
        "No answer within" in remote_router.ask(router, tools, [Case(request="track")], attempts=1)[0].error
    )
    model.may_answer.set()


def test_a_killed_worker_asks_nothing_twice(shop, admin, model, monkeypatch):
    for number in range(17):
        add_case(admin, f"track {number} please", "parcel")
    admin.post("evals")
    monkeypatch.setattr(worker, "TIME_SLICE_S", 0)
    worker._advance(Run.objects.get())
    assert 0 < len(model.seen) < 20
    # Each of the 17 + 3 cases was asked once. Only "rain today" is wrong.
    assert (finished_run(admin)["after"]["right"], len(model.seen)) == (19, 20)


def test_a_dead_router_is_not_asked_every_case(shop, admin, model):
    for number in range(30):
        add_case(admin, f"track {number} please", "parcel")
    model.always = (401, {}, "")
    assert (run_eval(admin)["errors"], len(model.seen)) == (33, worker.MAX_CONSECUTIVE_ERRORS)  # 30 + 3 cases


@pytest.mark.parametrize(
    ("params", "grade"),
    [
        ('{"n": 1.0, "more": 2}', "right"),
        ("", "right"),
        ('{"n": true}', "wrong_params"),
        ('{"n": "1"}', "wrong_params"),
        ('{"n": ', "wrong_params"),
    ],
)
def test_params_are_compared_as_json_and_extra_or_absent_params_pass(params, grade):
    case = Case(expected_skill="a", expected_params='{"n": 1}')
    assert scoring.grade(case, scoring.Reply("a", params)) == grade


def offline_choice(request, descriptions, **fields):
    tools = {name: {"description": text, "parameters": None} for name, text in descriptions.items()}
    return offline_router.OfflineRouter(tools).route(Case(request=request, **fields)).skill


@pytest.mark.parametrize(
    ("description", "request_"),
    [
        ("Shows orders. Not for parcel tracking. Lists invoices.", "parcel tracking"),
        ("Shows orders, invoices.\nWhen not to use:\n- refunds\n- parcel tracking", "parcel tracking"),
        ("Lists invoices\n## Do not use\nparcel tracking", "parcel tracking"),
        ("查询订单 invoices\n不适用：快递物流。", "快递物流"),
    ],
)
def test_the_offline_router_counts_not_for_clauses_against_a_skill(description, request_):
    assert offline_choice(request_, {"a": description}) == ""
    assert offline_choice("invoices", {"a": description}) == "a"


def test_the_offline_router_respects_candidates_and_history():
    skills = {"parcel": "查询快递到哪了", "carrier": "向承运商查询快递", "refund": "申请退款"}
    history = [{"role": "user", "content": "我要退款"}, {"role": "assistant", "content": "确认吗？"}]
    assert offline_choice("快递到哪了", skills) == "parcel"
    assert offline_choice("快递到哪了", skills, candidates=["carrier", "refund"]) == "carrier"
    assert offline_choice("好的", skills, history=history) == "refund"
    assert offline_choice("今天天气", skills) == ""


def test_the_offline_router_sees_the_demos_order_query_steal_parcel_requests(admin):
    def release(skill, version):
        governed = GovernedSkill(admin, skill.name)
        governed.register(
            version.number, risk="low", description=version.description, parameters=version.parameters
        )
        governed.do("rollout", version=version.number, stage="full")

    for skill in catalogue.SKILLS.values():
        release(skill, skill.first)
    for phrase in "|".join(phrases.REQUESTS["parcel_status"]).split("|"):
        add_case(admin, phrase.format(order="SO1234567890", product="", city=""), "parcel_status")
    orders = catalogue.SKILLS["order_query"]
    release(orders, orders.version("1.1.0"))
    release_run, revert_run = finished_run(admin), run_eval(admin, skill="order_query", version="1.0.0")
    assert (release_run["result"], release_run["router"]["approximation"], revert_run["result"]) == (
        "regressed",
        True,
        "passed",
    )
    assert 0 < release_run["stolen"] <= revert_run["fixed"]
    assert "approximation" in admin.page(f"evals/{revert_run['id']}")


@pytest.fixture
def evaluate(admin, command, monkeypatch):
    """`skillops eval` against the application in this process, whose worker runs between requests.

    Returns the exit status (1: a regression, 2: not evaluated) and the output.
    """

    def send(self, method, path, options):
        worker.run_due()
        if method == "GET":
            answer = admin.api.get(path, options["params"])
        else:
            answer = admin.api.post(path, options["json"], content_type="application/json")
        return httpx.Response(answer.status_code, content=answer.content)

    def run(*arguments):
        try:
            return 0, command("eval", *map(str, arguments), "--token", admin.token)
        except CommandError as error:
            return error.returncode, str(error)

    monkeypatch.setattr(api_client.Client, "_send", send)
    monkeypatch.setattr("skillops.quality.evals.management.commands.eval.POLL_S", 0)
    return run


@pytest.mark.slow
def test_the_commands_exit_status_tells_a_regression_from_a_failed_eval(
    shop, admin, model, evaluate, tmp_path
):
    file = tmp_path / "skill.yaml"
    file.write_text("name: weather\ndescription: forecast rain")
    status, printed = evaluate(file)
    assert status == 0
    assert "Accuracy: 66.7% -> 100.0%" in printed
    assert "'rain today': expected weather; none -> weather" in printed
    file.write_text("name: weather\ndescription: track")
    assert evaluate(file)[0] == 1
    assert admin.project.skills.get(name="weather").versions.count() == 1
    assert [evaluate()[0], evaluate("--min-accuracy", 0.9)[0], evaluate(tmp_path / "none")[0]] == [0, 1, 2]
    GovernedSkill(admin, "parcel").do("offline")  # switching it off breaks its case
    assert evaluate()[0] == 1
    model.always = (500, {}, "")
    assert evaluate(file)[0] == 2
    file.write_text("name: [")
    assert "skill.yaml" in evaluate(file)[1]
    admin.project.cases.all().delete()
    assert [evaluate()[0], evaluate("--allow-no-cases")[0]] == [2, 0]


def test_evals_need_the_right_role_and_are_hidden_from_other_projects(shop, admin, member, make_project):
    run = run_eval(admin)["id"]
    viewer, approver = member("viewer"), member("approver")
    assert {viewer.post(path).status_code for path in ("evals", f"evals/{run}/repeat")} == {403}
    assert approver.post("router", {}, "patch").status_code == approver.post("router/test").status_code == 403
    assert "Only an admin" in viewer.page("evals")
    assert admin.post(f"evals/{run}/repeat", {"fresh": True}).json()["id"] > run
    outsider = member("admin", "outsider", make_project())
    assert outsider.post(f"evals/{run}/repeat").status_code == 404
