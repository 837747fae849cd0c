"""How runtimes get assignments: OFREP, the rule set, and the code in docs/integrate/enforcing.md."""

import json
import random
import re
import socket
import sqlite3
import threading
from contextlib import closing
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

import httpx
import jsonschema
import pytest
import yaml
from django.db import connection, transaction
from django.test import Client
from django.test.utils import CaptureQueriesContext
from openfeature import api as openfeature
from openfeature.evaluation_context import EvaluationContext
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from skillops import clock
from skillops.registry import assignment, release, skills
from skillops.registry.models import Skill
from skillops.registry.release import Release, Step
from skillops.rollouts import enforcement, rule_sets
from skillops.rollouts.models import Group
from tests.support.enforcing import DOC, EVALUATOR, FLAGS, RECIPE, evaluate, poll, run
from tests.support.governance import GovernedSkill
from tests.support.members import event


@pytest.fixture
def runtime(member):
    return member("runtime")


@pytest.fixture
def refund(admin):
    """As in the manual's example."""
    skill = GovernedSkill(admin)
    for version in ("1.0", "2.0"):
        skill.register(version, "low")
    for name, user in (("internal", "ann"), ("beta", "u8"), ("unused", "u9")):
        admin.post("groups", {"name": name, "members": [user]})
    skill.do("rollout", version="1.0", stage="full")
    skill.do("rollout", version="2.0", stage="percent", percent=20, whitelist=["007"], groups=["beta"])
    return skill


def in_bucket(low, high):
    return next(f"u{n}" for n in range(100, 10**6) if low <= assignment.bucket("refund", f"u{n}") <= high)


def test_each_kind_of_user_gets_a_version_a_reason_and_a_sentence(refund, runtime):
    def check(user, value, variant, reason, why, words):
        flag = evaluate(runtime, "refund", user).json()
        assert (flag["value"], flag["variant"], flag["reason"]) == (value, variant, reason)
        said = refund.member.get("skills/refund/decision", user_id=user or "")
        assert (said["version"] or "", said["why"], flag["metadata"]["why"]) == (value, why, why)
        assert words in said["sentence"]

    check("ann", "2.0", "candidate", "TARGETING_MATCH", "internal", "gets the candidate, 2.0")
    check("007", "2.0", "candidate", "TARGETING_MATCH", "whitelist", "on the whitelist")
    check("u8", "2.0", "candidate", "TARGETING_MATCH", "group", "the group beta")
    check(in_bucket(1999, 1999), "2.0", "candidate", "SPLIT", "percent", "19.99, is below 20%")
    check(in_bucket(2000, 2000), "1.0", "stable", "SPLIT", "outside", "20.00, is not below 20%")
    check(None, "1.0", "stable", "STATIC", "anonymous", "without a user id")
    refund.do("rollout", stage="whitelist")
    check(7, "1.0", "stable", "STATIC", "outside", "neither")
    refund.do("whitelist/off")
    check("u8", "1.0", "stable", "STATIC", "outside", "on the whitelist, but it is switched off")
    refund.do("rollout", stage="internal")
    check("007", "1.0", "stable", "STATIC", "outside", "but the rollout has only reached internal")
    refund.do("pause")
    check("ann", "1.0", "stable", "STATIC", "paused", "paused")
    refund.do("rollback")
    check("ann", "1.0", "stable", "STATIC", "stable", "No rollout")
    refund.do("offline")
    check(None, "", "none", "STATIC", "switched_off", "may run no version of refund")


def test_run_nothing_never_has_the_reason_that_makes_the_go_provider_use_its_default(refund, runtime):
    refund.do("offline")
    GovernedSkill(refund.member, "unreleased").register("1")
    first = GovernedSkill(refund.member, "first")
    first.register("1", "low")
    first.do("rollout", version="1", stage="internal")

    flags = evaluate(runtime).json()["flags"]

    assert [(flag["value"], flag["reason"]) for flag in flags] == [("", "STATIC")] * 3


ERRORS = [
    ("nothing", "{}", {}, 404, "FLAG_NOT_FOUND"),
    ("a/b%00", "{}", {}, 404, "FLAG_NOT_FOUND"),
    ("refund", "{", {}, 400, "PARSE_ERROR"),
    ("", '"\\ud800"', {}, 400, "PARSE_ERROR"),
    ("refund", "[]", {}, 400, "INVALID_CONTEXT"),
    ("", '{"context": 1}', {}, 400, "INVALID_CONTEXT"),
    ("refund", '{"context": {"targetingKey": 1.5}}', {}, 400, "INVALID_CONTEXT"),
    ("refund", " " * 2**21, {}, 413, "GENERAL"),
    ("refund", "{}", {"Authorization": ""}, 401, "GENERAL"),
    ("", "{}", {"X-API-Key": "wrong"}, 401, "GENERAL"),
]


def test_every_error_has_a_code_and_details(refund, runtime):
    for key, body, headers, status, code in ERRORS:
        response = evaluate(runtime, key, body=body, **headers)
        error = response.json()
        assert (response.status_code, error["errorCode"], "key" in error) == (status, code, bool(key))
        assert error["errorDetails"]


def test_answers_follow_the_protocols_schemas(refund, runtime, shared_data):
    spec = yaml.safe_load((shared_data / "protocols/ofrep/openapi.yaml").read_text())
    # The last alternative matches any object, so that no flag with a value could match exactly one.
    spec["components"]["schemas"]["evaluationSuccess"]["allOf"][1]["oneOf"].pop()
    GovernedSkill(refund.member, "new").register("1")
    for key, body in [("refund", None), ("new", None), ("", None), *(error[:2] for error in ERRORS[:7])]:
        response = evaluate(runtime, key, body=body)
        described = spec["paths"][FLAGS + "/{key}" * bool(key)]["post"]["responses"][
            str(response.status_code)
        ]
        jsonschema.validate(response.json(), spec | described["content"]["application/json"]["schema"])


def test_any_role_may_ask_with_either_header_and_any_content_type(refund, member):
    for role in ("runtime", "viewer"):
        client = Client(headers={"X-API-Key": member(role).token})
        body = '{"context": {"targetingKey": "007"}}'
        answer = client.post(f"{FLAGS}/refund", body, content_type="application/x-www-form-urlencoded")
        assert answer.json()["value"] == "2.0"
        assert client.post(FLAGS, "", content_type="application/json").json()["flags"][0]["value"] == "1.0"


@pytest.mark.parametrize("fetch", [poll, lambda member, **headers: evaluate(member, user="007", **headers)])
def test_an_etag_holds_until_the_answer_changes(refund, runtime, fetch):
    tag = fetch(runtime)["ETag"]
    refund.register("3.0", "low")
    for sent in (tag, f"W/{tag}", f'"other", {tag}', tag.strip('"'), "*"):
        response = fetch(runtime, **{"If-None-Match": sent})
        assert (response.status_code, response.content, response["ETag"]) == (304, b"", tag)
    refund.do("whitelist/off")
    assert fetch(runtime, **{"If-None-Match": tag}).status_code == 200


def test_the_manuals_examples_are_true(refund, runtime, member, make_project):
    refund.do("risk", risk="high")
    flag, rule_set = map(json.loads, re.findall(r"```json\n(.*?)```", DOC, re.S))
    assert poll(runtime).json() == rule_set
    assert evaluate(runtime, "refund", in_bucket(0, 1999)).json() == flag
    assert poll(member("viewer", project=make_project())).json()["skills"] == {}
    examples = re.findall(r"\| `(\w+):(\w+)` \| `\w{16}` \| (\d+) ", DOC)
    assert (
        [assignment.bucket(skill, user) for skill, user, _ in examples]
        == [int(one[2]) for one in examples]
        != []
    )


def test_the_manuals_evaluator_agrees_with_ofrep(project, runtime):
    dice, users, names = (
        random.Random(4),
        ["", "007", "张三", *map(str, range(17))],
        ["internal", "a", "b", "gone"],
    )
    for name in names[:3]:
        Group.objects.create(project=project, name=name, members=dice.sample(users[1:], 3))
    steps = [None, Step("internal"), Step("whitelist"), *(Step("percent", p) for p in (0, 0.29, 37.5, 100))]
    for number in range(200):
        step = dice.choice(steps)
        one = Release(
            stable=dice.choice(["", "1", "1"]),
            candidate="2" if step else "",
            step=step,
            internal_group=dice.choice(names),
            whitelist=frozenset(dice.sample(users[1:], 4)),
            groups=frozenset(dice.sample(names, dice.randrange(3))),
            **{switch: dice.random() < 0.2 for switch in ("switched_off", "paused", "whitelist_off")},
        )
        Skill.objects.create(project=project, name=f"技能{number}", stored_release=release.to_stored(one))
    skills.bump_revision(project)
    rule_set, version_for, reached = poll(runtime).json(), run(EVALUATOR)["version_for"], set()
    for user in users:
        for flag in evaluate(runtime, user=user).json()["flags"]:
            assert version_for(rule_set, flag["key"], user) == flag["value"]
            reached.add(flag["metadata"]["why"])
    assert reached == set(assignment.Why.__args__)


def test_rules_cost_one_query_and_are_never_stale(
    refund, project, django_capture_on_commit_callbacks, django_assert_num_queries
):
    def version():
        return rule_sets.current(project).assign("refund", "007").version

    with django_capture_on_commit_callbacks(execute=True):
        assert version() == "2.0"
    with django_assert_num_queries(1):
        assert version() == "2.0"
    with django_capture_on_commit_callbacks(execute=True), transaction.atomic():
        refund.do("offline")
        assert version() == ""
        transaction.set_rollback(True)
    refund.do("pause")  # the same revision as the one that was rolled back
    assert version() == "1.0"


def test_assignment_and_rollback_need_no_clickhouse(refund, runtime, clickhouse):
    clickhouse.stop()
    try:
        assert evaluate(runtime, "refund", "007").json()["value"] == "2.0"
        preview = refund.member.post("whitelists/preview", {"skill": "refund", "whitelist": "u1"}).json()
        assert (preview["added"], preview["never_seen"]) == (["u1"], None)
        refund.do("rollback")
        assert evaluate(runtime, user="007").json()["flags"][0]["value"] == "1.0"
        assert poll(runtime).json()["skills"]["refund"]["state"] == "online"
        assert refund.member.get("skills/refund/decision", user_id="007")["version"] == "1.0"
    finally:
        clickhouse.start_and_wait()


@pytest.mark.skipif(connection.vendor != "sqlite", reason="it makes SQLite read-only")
def test_assignment_works_while_the_database_cannot_be_written(refund, runtime, project):
    runtime.get("skills")
    connection.cursor().execute("PRAGMA query_only = ON")
    try:
        for fetch in (poll, lambda member: evaluate(member, "refund", "007")):
            assert b'"2.0"' in fetch(runtime).content
            assert connection.needs_rollback  # the write failed, inside the test's own transaction
            transaction.set_rollback(False)
    finally:
        connection.connection.execute("PRAGMA query_only = OFF")
    assert not project.fetches.exists()


def test_enforcement_follows_fetches_and_changes(refund, runtime, admin, project):
    def statuses():
        return [one.status for one in enforcement.for_skills(project, project.skills.all()).values()]

    GovernedSkill(admin, "weather").register("1")
    assert admin.browser.get("/api/v1/rollouts", {"project": project.slug}).status_code == 200
    assert admin.get("skills/refund/decision")["enforcement"]["fetched_at"] is None
    assert statuses() == ["not_enforced", "not_enforced"]
    evaluate(runtime, "refund")
    assert statuses() == ["enforced", "not_enforced"]
    poll(runtime)
    admin.post("groups", {"name": "unused", "members": []})
    assert statuses() == ["enforced", "enforced"]
    admin.post("groups", {"name": "beta", "members": []})
    assert statuses() == ["behind", "enforced"]
    evaluate(runtime)
    shown = admin.get("skills/refund/decision")["enforcement"]
    assert (shown["fetched_by"], shown["fetched_how"], shown["up_to_date"]) == ("runtime", "ofrep_bulk", True)
    refund.do("pause")
    GovernedSkill(admin, "zebra").register("1")
    assert statuses() == ["behind", "enforced", "not_enforced"]
    with clock.at(clock.now() + timedelta(hours=25)):
        assert statuses() == ["not_enforced"] * 3


def test_a_fetch_is_written_once_a_minute(refund, runtime, project):
    tag = poll(runtime)["ETag"]
    with CaptureQueriesContext(connection) as queries:
        poll(runtime)
    assert {query["sql"].split()[0] for query in queries} == {"SELECT"}
    with clock.at(later := clock.now() + timedelta(seconds=61)):
        assert poll(runtime, **{"If-None-Match": tag}).status_code == 304
    assert project.fetches.get().at == later


@pytest.fixture(scope="module")
def live(server):
    with server.api(project="enforcing") as api:
        for version, stage in (("1.0", "full"), ("2.0", "whitelist")):
            manifest = {"version": version, "description": "Refunds an order", "risk": "low"}
            api.post("/api/v1/skills/退款/versions", json=manifest).raise_for_status()
            body = {"version": version, "stage": stage, "whitelist": "007"}
            api.post("/api/v1/skills/退款/rollout", json=body).raise_for_status()
        yield api
    openfeature.clear_providers()


def test_the_recipe_picks_the_version_and_stamps_the_call(server, live):
    token = live.post("/api/v1/tokens", json={"role": "runtime"}).raise_for_status().json()["secret"]
    pick_version = run(RECIPE, URL=server.url, TOKEN=token)["pick_version"]
    provider = TracerProvider()
    exporter = OTLPSpanExporter(f"{server.url}/v1/traces", headers={"Authorization": f"Bearer {token}"})
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    for user in ("007", "7"):
        with provider.get_tracer("agent").start_as_current_span("tool"):
            pick_version("退款", user, "0.9")
    provider.shutdown()
    live.wait_until_stored()
    for user, version in (("007", "2.0"), ("7", "1.0")):
        (call,) = live.read("calls", user_id=user)["results"]
        assert (call["skill"], call["version"]) == ("退款", version)
    assert live.read("skills/退款/decision")["enforcement"]["status"] == "enforced"


def test_the_real_provider_understands_every_answer(server, live):
    def ask(key, user):
        found = openfeature.get_client().get_string_details(key, "default", EvaluationContext(user))
        return found.value, found.variant, found.error_code or found.reason

    run(RECIPE, URL=server.url, TOKEN=live.token)
    assert ask("退款", "007") == ("2.0", "candidate", "TARGETING_MATCH")
    assert ask("退款", None) == ("1.0", "stable", "STATIC")
    assert ask("nothing", "007") == ("default", None, "FLAG_NOT_FOUND")
    assert ask("退款", 1.5) == ("default", None, "INVALID_CONTEXT")
    live.post("/api/v1/skills/退款/offline").raise_for_status()
    # Another writer holds the database for longer than the recipe waits.
    with closing(sqlite3.connect(server.folder / "data" / "skillops.sqlite3")) as other:
        other.execute("BEGIN IMMEDIATE")
        assert ask("退款", "007") == ("", "none", "STATIC")
    live.post("/api/v1/skills/退款/online").raise_for_status()
    run(RECIPE, URL=server.url, TOKEN="wrong")
    assert ask("退款", "007") == ("default", None, "GENERAL")


def test_the_recipe_gives_its_default_while_the_server_is_unreachable():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        recipe = run(RECIPE, URL=f"http://127.0.0.1:{deaf.getsockname()[1]}", TOKEN="any")
        assert recipe["pick_version"]("refund", "007", "1.0") == "1.0"
    openfeature.clear_providers()


@pytest.fixture
def proxy(server):
    """Passes requests on to the server, until its `fault` is "slow" or an HTTP status."""
    finished = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if running.fault == "slow":
                finished.wait()
            elif running.fault:
                self.send_error(running.fault)
            else:
                key = {"X-API-Key": self.headers["X-API-Key"]}
                answer = httpx.post(server.url + self.path, content=body, headers=key, timeout=60)
                self.send_response(answer.status_code)
                self.end_headers()
                self.wfile.write(answer.content)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.fault, running.url = None, f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever).start()
        yield running
        finished.set()
        running.shutdown()


def test_the_recipe_keeps_the_last_answer_while_the_server_is_slow_or_away(live, proxy):
    name = "退款 #2?"
    pick_version = run(RECIPE, URL=proxy.url, TOKEN=live.token)["pick_version"]

    def act(action, **body):
        live.post(f"/api/v1/skills/{quote(name)}/{action}", json=body).raise_for_status()

    def picks(*users, fault=None):
        # Only a fault is left to the recipe's timeout, so a busy machine cannot fail the test.
        proxy.fault = fault
        openfeature.get_client().provider.timeout = 1 if fault == "slow" else 60
        return [pick_version(name, user, "default") for user in users]

    assert picks("007") == picks("007", fault=503) == ["default"]
    for version, stage in (("1.0", "full"), ("2.0", "whitelist")):
        act("versions", version=version, risk="low")
        act("rollout", version=version, stage=stage, whitelist="007")
    assert picks("007", "u1") == picks("007", "new", fault=503) == ["2.0", "1.0"]

    act("offline")
    assert picks("u1") == picks("u1", fault="slow") == [""]
    for fault in (401, 404, 502):
        assert picks("007", "new", None, fault=fault) == [""] * 3

    act("online")
    assert picks("007") == ["2.0"]
    act("rollback")
    assert picks("u1") == picks("007", fault=503) == ["1.0"]


def test_the_recipe_goes_back_to_its_default_when_skillops_says_so(server, live):
    pick_version = run(RECIPE, URL=server.url, TOKEN=live.token)["pick_version"]
    openfeature.get_client().provider.timeout = 60
    live.post("/api/v1/events", json=event(skill="adopted")).raise_for_status()
    live.wait_until_stored()

    for path, body, expected in [
        ("registry/adopt", {"skills": ["adopted"]}, "default"),
        ("skills/adopted/offline", {}, ""),
        ("skills/adopted/online", {}, "default"),
    ]:
        live.post(f"/api/v1/{path}", json=body).raise_for_status()
        assert pick_version("adopted", "u1", "default") == expected
