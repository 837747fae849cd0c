"""How runtimes get assignments: OFREP, the rule set, and the code in docs/integrate/enforcing.md.

The page has two code samples: the *recipe* asks through OpenFeature, and the *evaluator* reads a rule set.
`evaluate` asks OFREP (OpenFeature's remote evaluation protocol) about one skill, or all if none is named.
`poll` fetches the rule set, and `run` executes a code sample and returns its globals.
"""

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
from tests.support.server import wait_until


@pytest.fixture
def runtime(member):
    return member("runtime")


@pytest.fixture
def refund(admin):
    """The skill in the manual's example: 1.0 is stable, and 2.0 goes to 20% of users and a whitelist."""
    skill = GovernedSkill(admin)
    for version in ("1.0", "2.0"):
        skill.register(version, "low")
    for name, user in (("internal", "ann"), ("beta", "u8"), ("unused", "u9")):
        admin.post("groups", {"name": name, "members": [user]})
    skill.do("rollout", version="1.0", stage="full")
    skill.do("rollout", version="2.0", stage="percent", percent=20, whitelist=["007"], groups=["beta"])
    return skill


def user_in_bucket_range(low, high):
    return next(f"u{n}" for n in range(100, 10**6) if low <= assignment.bucket("refund", f"u{n}") <= high)


def test_each_kind_of_user_gets_a_version_a_reason_and_a_sentence(refund, runtime):
    def assert_assignment(user, value, variant, reason, why, phrase):
        flag = evaluate(runtime, "refund", user).json()
        assert (flag["value"], flag["variant"], flag["reason"]) == (value, variant, reason)
        explanation = refund.member.get("skills/refund/decision", user_id=user or "")
        assert (explanation["version"] or "", explanation["why"], flag["metadata"]["why"]) == (
            value,
            why,
            why,
        )
        assert phrase in explanation["sentence"]

    assert_assignment("ann", "2.0", "candidate", "TARGETING_MATCH", "internal", "gets the candidate, 2.0")
    assert_assignment("007", "2.0", "candidate", "TARGETING_MATCH", "whitelist", "on the whitelist")
    assert_assignment("u8", "2.0", "candidate", "TARGETING_MATCH", "group", "the group beta")
    assert_assignment(
        user_in_bucket_range(1999, 1999), "2.0", "candidate", "SPLIT", "percent", "19.99, is below 20%"
    )
    assert_assignment(
        user_in_bucket_range(2000, 2000), "1.0", "stable", "SPLIT", "outside", "20.00, is not below 20%"
    )
    assert_assignment(None, "1.0", "stable", "STATIC", "anonymous", "without a user id")
    refund.do("rollout", stage="whitelist")
    assert_assignment(7, "1.0", "stable", "STATIC", "outside", "neither")
    refund.do("whitelist/off")
    assert_assignment("u8", "1.0", "stable", "STATIC", "outside", "on the whitelist, but it is switched off")
    refund.do("rollout", stage="internal")
    assert_assignment(
        "007", "1.0", "stable", "STATIC", "outside", "but the rollout has only reached internal"
    )
    refund.do("pause")
    assert_assignment("ann", "1.0", "stable", "STATIC", "paused", "paused")
    refund.do("rollback")
    assert_assignment("ann", "1.0", "stable", "STATIC", "stable", "No rollout")
    refund.do("offline")
    assert_assignment(None, "", "none", "STATIC", "switched_off", "may run no version of refund")


def test_no_version_has_the_reason_static_so_that_the_go_provider_does_not_use_its_default(refund, runtime):
    refund.do("offline")
    GovernedSkill(refund.member, "unreleased").register("1")
    first_rollout = GovernedSkill(refund.member, "first")
    first_rollout.register("1", "low")
    first_rollout.do("rollout", version="1", stage="internal")

    flags = evaluate(runtime).json()["flags"]

    assert [(flag["value"], flag["reason"]) for flag in flags] == [("", "STATIC")] * 3


ERROR_CASES = [  # (flag key, body, headers, status, error code)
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
    for key, body, headers, status, code in ERROR_CASES:
        response = evaluate(runtime, key, body=body, **headers)
        error = response.json()
        assert (response.status_code, error["errorCode"], "key" in error) == (status, code, bool(key))
        assert error["errorDetails"]


def test_answers_follow_the_protocols_schemas(refund, runtime, shared_data):
    spec = yaml.safe_load((shared_data / "protocols/ofrep/openapi.yaml").read_text())
    # The last alternative matches any object, so that no flag with a value could match exactly one.
    spec["components"]["schemas"]["evaluationSuccess"]["allOf"][1]["oneOf"].pop()
    GovernedSkill(refund.member, "new").register("1")
    errors_with_a_schema = [
        (key, body) for key, body, _headers, status, _code in ERROR_CASES if status in (400, 404)
    ]
    for key, body in [("refund", None), ("new", None), ("", None), *errors_with_a_schema]:
        response = evaluate(runtime, key, body=body)
        response_spec = spec["paths"][FLAGS + "/{key}" * bool(key)]["post"]["responses"][
            str(response.status_code)
        ]
        jsonschema.validate(response.json(), spec | response_spec["content"]["application/json"]["schema"])


def test_any_role_may_ask_with_either_header_and_any_content_type(refund, member):
    for role in ("runtime", "viewer"):
        client = Client(headers={"X-API-Key": member(role).token})
        body = '{"context": {"targetingKey": "007"}}'
        answer = client.post(f"{FLAGS}/refund", body, content_type="application/x-www-form-urlencoded")
        assert answer.json()["value"] == "2.0"
        assert client.post(FLAGS, "", content_type="application/json").json()["flags"][0]["value"] == "1.0"


@pytest.mark.parametrize("fetch", [poll, lambda member, **headers: evaluate(member, user="007", **headers)])
def test_an_etag_holds_until_the_answer_changes(refund, runtime, fetch):
    etag = fetch(runtime)["ETag"]
    refund.register("3.0", "low")
    for header in (etag, f"W/{etag}", f'"other", {etag}', etag.strip('"'), "*"):
        response = fetch(runtime, **{"If-None-Match": header})
        assert (response.status_code, response.content, response["ETag"]) == (304, b"", etag)
    refund.do("whitelist/off")
    assert fetch(runtime, **{"If-None-Match": etag}).status_code == 200


def test_the_manuals_examples_are_true(refund, runtime, member, make_project):
    refund.do("risk", risk="high")
    user_tools, flag, rule_set, tools = map(json.loads, re.findall(r"```json\n(.*?)```", DOC, re.S))
    assert runtime.get("tools", user_id="u42")["tools"][0].keys() == user_tools["tools"][0].keys()
    assert runtime.get("rollouts", definitions="true")["tools"]["refund"].keys() == tools["search"].keys()
    assert poll(runtime).json() == rule_set
    assert evaluate(runtime, "refund", user_in_bucket_range(0, 1999)).json() == flag
    assert poll(member("viewer", project=make_project())).json()["skills"] == {}
    examples = re.findall(r"\| `(\w+):(\w+)` \| `\w{16}` \| (\d+) ", DOC)
    assert (
        [assignment.bucket(skill, user) for skill, user, _ in examples]
        == [int(row[2]) for row in examples]
        != []
    )


def test_the_manuals_evaluator_agrees_with_ofrep(project, runtime):
    rng, users, group_names = (
        random.Random(4),
        ["", "007", "张三", *map(str, range(17))],
        ["internal", "a", "b", "gone"],
    )
    for name in group_names[:3]:
        Group.objects.create(project=project, name=name, members=rng.sample(users[1:], 3))
    steps = [None, Step("internal"), Step("whitelist"), *(Step("percent", p) for p in (0, 0.29, 37.5, 100))]
    for number in range(200):
        step = rng.choice(steps)
        random_release = Release(
            stable=rng.choice(["", "1", "1"]),
            candidate="2" if step else "",
            step=step,
            internal_group=rng.choice(group_names),
            whitelist=frozenset(rng.sample(users[1:], 4)),
            groups=frozenset(rng.sample(group_names, rng.randrange(3))),
            **{switch: rng.random() < 0.2 for switch in ("switched_off", "paused", "whitelist_off")},
        )
        Skill.objects.create(
            project=project, name=f"技能{number}", stored_release=release.to_stored(random_release)
        )
    skills.bump_revision(project)
    rule_set, version_for, reasons_seen = poll(runtime).json(), run(EVALUATOR)["version_for"], set()
    for user in users:
        for flag in evaluate(runtime, user=user).json()["flags"]:
            assert version_for(rule_set, flag["key"], user) == flag["value"]
            reasons_seen.add(flag["metadata"]["why"])
    assert reasons_seen == set(assignment.Why.__args__)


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
        return [row.status for row in enforcement.for_skills(project, project.skills.all()).values()]

    GovernedSkill(admin, "weather").register("1")
    assert admin.browser.get("/api/v1/rollouts", {"project": project.slug}).status_code == 200
    assert admin.get("skills/refund/decision")["enforcement"]["fetched_at"] is None
    assert statuses() == ["not_enforced", "not_enforced"]
    evaluate(runtime, "refund")
    assert statuses() == ["unverified", "not_enforced"]
    poll(runtime)
    admin.post("groups", {"name": "unused", "members": []})
    assert statuses() == ["unverified", "unverified"]
    admin.post("groups", {"name": "beta", "members": []})
    assert statuses() == ["behind", "unverified"]
    evaluate(runtime)
    last_fetch = admin.get("skills/refund/decision")["enforcement"]
    assert (last_fetch["fetched_by"], last_fetch["fetched_how"], last_fetch["up_to_date"]) == (
        "runtime",
        "ofrep_bulk",
        True,
    )
    refund.do("pause")
    GovernedSkill(admin, "zebra").register("1")
    assert statuses() == ["behind", "unverified", "not_enforced"]
    with clock.at(clock.now() + timedelta(hours=25)):
        assert statuses() == ["not_enforced"] * 3


def test_a_fetch_is_written_once_a_minute(refund, runtime, project):
    etag = poll(runtime)["ETag"]
    with CaptureQueriesContext(connection) as queries:
        poll(runtime)
    assert {query["sql"].split()[0] for query in queries} == {"SELECT"}
    with clock.at(later := clock.now() + timedelta(seconds=61)):
        assert poll(runtime, **{"If-None-Match": etag}).status_code == 304
    assert project.fetches.get().at == later


@pytest.fixture(scope="module")
def live_api(server):
    """An API client of the real server, where 1.0 is stable and user 007 gets 2.0."""
    with server.api(project="enforcing") as api:
        for version, stage in (("1.0", "full"), ("2.0", "whitelist")):
            manifest = {"version": version, "description": "Refunds an order", "risk": "low"}
            api.post("/api/v1/skills/退款/versions", json=manifest).raise_for_status()
            body = {"version": version, "stage": stage, "whitelist": "007"}
            api.post("/api/v1/skills/退款/rollout", json=body).raise_for_status()
        yield api
    openfeature.clear_providers()


def test_the_recipe_picks_the_version_and_stamps_the_call(server, live_api):
    token = live_api.post("/api/v1/tokens", json={"role": "runtime"}).raise_for_status().json()["secret"]
    pick_version = run(RECIPE, URL=server.url, TOKEN=token)["pick_version"]
    provider = TracerProvider()
    exporter = OTLPSpanExporter(f"{server.url}/v1/traces", headers={"Authorization": f"Bearer {token}"})
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    for user in ("007", "7"):
        with provider.get_tracer("agent").start_as_current_span("tool"):
            pick_version("退款", user, "0.9")
    provider.shutdown()
    live_api.wait_until_stored()
    for user, version in (("007", "2.0"), ("7", "1.0")):
        (call,) = live_api.read("calls", user_id=user)["results"]
        assert (call["skill"], call["version"]) == ("退款", version)
    wait_until(lambda: live_api.read("skills/退款/decision")["enforcement"]["status"] == "enforced")


def test_the_real_provider_understands_every_answer(server, live_api):
    def ask(key, user):
        details = openfeature.get_client().get_string_details(key, "default", EvaluationContext(user))
        return details.value, details.variant, details.error_code or details.reason

    run(RECIPE, URL=server.url, TOKEN=live_api.token)
    assert ask("退款", "007") == ("2.0", "candidate", "TARGETING_MATCH")
    assert ask("退款", None) == ("1.0", "stable", "STATIC")
    assert ask("nothing", "007") == ("default", None, "FLAG_NOT_FOUND")
    assert ask("退款", 1.5) == ("default", None, "INVALID_CONTEXT")
    live_api.post("/api/v1/skills/退款/offline").raise_for_status()
    # Another writer holds the database for longer than the recipe waits.
    with closing(sqlite3.connect(server.folder / "data" / "skillops.sqlite3")) as other_writer:
        other_writer.execute("BEGIN IMMEDIATE")
        assert ask("退款", "007") == ("", "none", "STATIC")
    live_api.post("/api/v1/skills/退款/online").raise_for_status()
    run(RECIPE, URL=server.url, TOKEN="wrong")
    assert ask("退款", "007") == ("default", None, "GENERAL")


def test_the_recipe_gives_its_default_while_the_server_is_unreachable():
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        recipe = run(RECIPE, URL=f"http://127.0.0.1:{unlistening.getsockname()[1]}", TOKEN="any")
        assert recipe["pick_version"]("refund", "007", "1.0") == "1.0"
    openfeature.clear_providers()


@pytest.fixture
def proxy(server):
    """Passes requests on to the server, until its `fault` is "slow" or an HTTP status."""
    finished = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if proxy_server.fault == "slow":
                finished.wait()
            elif proxy_server.fault:
                self.send_error(proxy_server.fault)
            else:
                key = {"X-API-Key": self.headers["X-API-Key"]}
                answer = httpx.post(server.url + self.path, content=body, headers=key, timeout=60)
                self.send_response(answer.status_code)
                self.end_headers()
                self.wfile.write(answer.content)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy_server:
        proxy_server.fault, proxy_server.url = None, f"http://127.0.0.1:{proxy_server.server_port}"
        threading.Thread(target=proxy_server.serve_forever).start()
        yield proxy_server
        finished.set()
        proxy_server.shutdown()


def test_the_recipe_keeps_the_last_answer_while_the_server_is_slow_or_away(live_api, proxy):
    name = "退款 #2?"
    pick_version = run(RECIPE, URL=proxy.url, TOKEN=live_api.token)["pick_version"]

    def act(action, **body):
        live_api.post(f"/api/v1/skills/{quote(name)}/{action}", json=body).raise_for_status()

    def picked_versions(*users, fault=None):
        # Only a fault is left to the recipe's timeout, so a busy machine cannot fail the test.
        proxy.fault = fault
        openfeature.get_client().provider.timeout = 1 if fault == "slow" else 60
        return [pick_version(name, user, "default") for user in users]

    assert picked_versions("007") == picked_versions("007", fault=503) == ["default"]
    for version, stage in (("1.0", "full"), ("2.0", "whitelist")):
        act("versions", version=version, risk="low")
        act("rollout", version=version, stage=stage, whitelist="007")
    assert picked_versions("007", "u1") == picked_versions("007", "new", fault=503) == ["2.0", "1.0"]

    act("offline")
    assert picked_versions("u1") == picked_versions("u1", fault="slow") == [""]
    for fault in (401, 404, 502):
        assert picked_versions("007", "new", None, fault=fault) == [""] * 3

    act("online")
    assert picked_versions("007") == ["2.0"]
    act("rollback")
    assert picked_versions("u1") == picked_versions("007", fault=503) == ["1.0"]


def test_the_recipe_goes_back_to_its_default_when_skillops_says_so(server, live_api):
    pick_version = run(RECIPE, URL=server.url, TOKEN=live_api.token)["pick_version"]
    openfeature.get_client().provider.timeout = 60
    live_api.post("/api/v1/events", json=event(skill="adopted")).raise_for_status()
    live_api.wait_until_stored()

    for path, body, expected in [
        ("registry/adopt", {"skills": ["adopted"]}, "default"),
        ("skills/adopted/offline", {}, ""),
        ("skills/adopted/online", {}, "default"),
    ]:
        live_api.post(f"/api/v1/{path}", json=body).raise_for_status()
        assert pick_version("adopted", "u1", "default") == expected
