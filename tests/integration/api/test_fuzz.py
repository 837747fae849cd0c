"""Schemathesis runs every operation of the OpenAPI description against a project with data.

A `case` here is schemathesis's word for one generated request. Setting FUZZ=N makes a long run, with N times
the examples.
"""

import json
import sys
import threading
import traceback
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer
from random import Random
from urllib.parse import quote

import pytest
import schemathesis
from django.core.handlers.wsgi import WSGIHandler
from django.core.signals import got_request_exception, request_finished, request_started
from django.db import close_old_connections, transaction
from hypothesis import given
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.core.failures import FailureGroup
from schemathesis.specs.openapi import checks

from skillops.alerts import outbox
from skillops.quality.evals import worker
from tests.support import fuzzing, otel
from tests.support.governance import GovernedSkill
from tests.support.members import event, model_call
from tests.support.review import Reviewer

pytestmark = pytest.mark.slow

CONFORMANCE = [
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]


class StubEndpoint(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"skill": "refund", "choices": [{"message": {"content": "hi"}}]}')

    def log_message(self, *arguments):
        pass


@pytest.fixture
def stub_url(clickhouse, settings, monkeypatch):
    """The only address, beside ClickHouse's, that the test can reach."""
    with HTTPServer(("127.0.0.1", 0), StubEndpoint) as server:
        url = f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        fuzzing.confine(monkeypatch, url, settings.CLICKHOUSE_URL)
        yield url
        server.shutdown()


@pytest.fixture
def application():
    """As in Django's own test client, a request must not close the test's connection."""
    for signal in (request_started, request_finished):
        signal.disconnect(close_old_connections)
    yield WSGIHandler()
    for signal in (request_started, request_finished):
        signal.connect(close_old_connections)


@pytest.fixture
def real_values(admin, member, stub_url):
    """Fill the project, and return a real value for each parameter or field.

    A key is the parameter's name, or "SEGMENT NAME" if the value suits only paths with that segment.
    """

    def create(path, **body):
        response = admin.post(path, body)
        assert response.status_code < 300, response.content
        return response.json()

    editor, reviewer = member("editor"), Reviewer(admin)
    destination = create("destinations", name="chat", url=stub_url)
    refund, pay = GovernedSkill(admin, "refund"), GovernedSkill(editor, "pay")
    for version in "123":
        refund.register(version, "low", description=f"Refunds order {version}", parameters={"id": "string"})
    refund.do("rollout", version="1", stage="full")
    refund.do("rollout", version="2", stage="whitelist", whitelist=["u1"], plan=[{"stage": "full"}])
    pay.register("1", "high")
    change_id = pay.ask("rollout", version="1", stage="full")
    caller = {"user_id": "u1", "session_id": "c1"}
    admin.send(
        model_call("m", input_tokens=100, output_tokens=10, caller=caller, context="refund my order"),
        event("s1", "refund", at=1, version="2", duration_ms=5, caller=caller, params={"id": 1}, result="ok"),
        event("s2", "pay", at=2, parent_span_id="s1", status="failed", error_message="no 7", caller=caller),
        event("s3", "pay", at=3, parent_span_id="s1", fallback="retry", fallback_of="s2"),
        event("\0", "odd\0", trace_id="bare\0", context="a\0b"),
        reviewer.call("t2", "refund"),
        reviewer.call("t3", "refund"),
    )
    reviewer.scan({"trace_id": "t2", "skill": "refund"}, {"trace_id": "t3", "skill": "refund"})
    verdict = reviewer.wrong("t2", expected="pay")
    case = create("cases", request="pay my order", expected_skill="pay")
    run = create("evals", skill="refund", version="3")
    worker.run_due()
    outbox.notify(admin.project, "title", "body", topic="alerts")
    outbox.project_deliveries(admin.project).update(error="refused")
    rule = {"name": "slow", "metric": "p95_ms", "direction": "above", "threshold": 1}
    price = {"model": "m", "input": 1, "output": 1}
    values = {
        **rule,
        **price,
        **dict.fromkeys(("name", "skill", "expected_skill", "source", "key"), "refund"),
        **caller,
        "trace_id": "t1",
        "span_id": "s1",
        "version": "3",
        "url": stub_url,
        "week": str(reviewer.week),
        "description": "Gives money back",
        "request": "money back",
        "reason": "why not",
        "stage": "full",
        "score": 1,
        "pattern": "E2",
        "members": ["u1"],
        "time_zone": "Asia/Shanghai",
        "change_id": change_id,
        "case_id": case["id"],
        "run_id": run["id"],
        "batch": verdict["batch"],
        "destination_id": destination["id"],
        "delivery_id": outbox.project_deliveries(admin.project).first().id,
        "scan_id": admin.project.scans.get().id,
        "token_id": admin.project.tokens.get(user=editor.user).id,
        "invitation_id": create("invitations", role="viewer")["id"],
        "mute_id": create("findings/mutes", skill="pay", kind="loop")["id"],
        "job_id": create("resettlements")["id"],
        "alert-rules rule_id": create("alert-rules", **rule)["id"],
        "error-rules rule_id": create("error-rules", pattern="E1", error_class="param")["id"],
        "members user_id": editor.user.id,
        "queue key": reviewer.queue()["results"][0]["key"],
        "examples target": "pay",
        "diff from": "1",
        "diff to": "2",
        "router kind": "openai",
        "adopt skills": ["refund"],
        "baseline skills": [{"name": "pay"}],
        "groups name": "staff",
        "preview whitelist": "u1 u2",
        "similar calls": [{"trace_id": "t3", "span_id": "s1"}],
        "erasure_id": create("erasures", user_id="gone")["id"],
        "files": [{"path": "new/skill.yaml", "content": "description: New"}],
        "flags context": {"targetingKey": "u1"},
    }
    create("prices", **price)
    create("groups", name="staff", members=["u1"])
    return values


# Bodies that fuzzing would not get right from their description.
FIXED_BODIES = {
    "events": event("s9"),
    "traces": otel.request(otel.tool()),
    "verdicts": {
        "kind": "wrong_skill",
        "trace_id": "t3",
        "span_id": "s1",
        "expected_skill": "pay",
        "note": "",
    },
    "versions": {"version": "4", "description": "Refunds", "risk": "low", "owner": "a", "timeout": 1},
}


def use_real_values(case, real_values, random):
    """Replace most generated values with real ones, since a random id or name would only get 404."""
    path_segments = case.path.split("/")
    real_value_chance = random.choice([1, 1, 0.9, 0.5]) if case.meta.generation.mode.is_positive else 0.9

    def real_or_generated(name, value):
        keys = [
            key for key in (*(f"{segment} {name}" for segment in path_segments), name) if key in real_values
        ]
        return real_values[keys[0]] if keys and random.random() < real_value_chance else value

    if (
        path_segments[-1] in FIXED_BODIES
        and case.media_type == otel.JSON
        and random.random() < real_value_chance
    ):
        case.body = dict(FIXED_BODIES[path_segments[-1]])
    elif isinstance(case.body, dict) and case.media_type == otel.JSON:
        case.body = {name: real_or_generated(name, value) for name, value in case.body.items()}
    elif case.media_type == "multipart/form-data":  # which can carry nothing but named text
        fields = case.body if isinstance(case.body, dict) else {}
        case.body = {name: str(real_or_generated(name, value)) for name, value in fields.items()}
    case.path_parameters = {
        name: real_or_generated(name, value) for name, value in case.path_parameters.items()
    }
    if isinstance(case.query, dict):
        # One bad filter among thirty would hide the others.
        required = {parameter.name for parameter in case.operation.query if parameter.is_required}
        kept_names = required | set(
            random.sample(sorted(case.query), min(len(case.query), random.randrange(3)))
        )
        case.query = {
            name: real_or_generated(name, value) for name, value in case.query.items() if name in kept_names
        }


def corrupt(case, random):
    """Replace one parameter or field of the generated request with a value that is hard to handle."""
    places = [(case.path_parameters, name) for name in case.path_parameters]
    if isinstance(case.query, dict):
        places += [(case.query, parameter.name) for parameter in case.operation.query]
    if isinstance(case.body, dict) and case.media_type == otel.JSON:
        case.body = json.loads(json.dumps(case.body))
        places += fuzzing.container_key_pairs(case.body)
    if places:
        container, key = random.choice(places)
        value = random.choice(fuzzing.AWKWARD)
        if container is case.path_parameters:
            # The client would resolve "" and "..", and so ask another route.
            value = "-" if value in ("", "..") else quote(str(value), safe="", errors="replace")
        elif container is case.query:
            value = str(value).encode(errors="replace").decode()
        container[key] = value


def test_no_operation_fails_and_every_success_is_as_described(admin, real_values, stub_url, application):
    schema = schemathesis.openapi.from_wsgi("/api/v1/openapi.json", application)
    operations = [result.ok() for result in schema.get_all_operations()]
    headers = {"Authorization": f"Bearer {admin.token}", "X-API-Key": admin.token}
    faults, successes, crashes = set(), Counter(), []

    def record_crash(**_):
        crashes.append("".join(traceback.format_exception(sys.exception(), limit=-4))[-1500:])

    def call(case):
        if case.path.endswith("/test") and isinstance(case.body, dict):
            case.body["url"] = stub_url  # the routes that test a destination or router call this URL at once
        # Rebuild the request, or schemathesis would validate the changes, and fail on a lone surrogate.
        parts = ["path_parameters", "query", "headers", *(["body", "media_type"] if case.media_type else [])]
        case = case.operation.Case(**{part: getattr(case, part) for part in parts})
        with transaction.atomic():
            response = case.call(headers=headers)
            transaction.set_rollback(True)
        label, fault = case.operation.label, ""
        if response.status_code >= 500:
            fault = crashes.pop() if crashes else response.text
        elif response.status_code < 300:
            successes[label] += 1
            try:
                case.validate_response(response, checks=CONFORMANCE)
            except FailureGroup as group:
                fault = "\n".join(f"{failure.title}: {failure.message[:600]}" for failure in group.exceptions)
        if fault:
            request_summary = ascii((case.path_parameters, case.query, case.body))[:400]
            if (fault_key := (label, fault.strip().rpartition("\n")[2][:30])) not in faults:
                faults.add(fault_key)
                print(f"\n{label} {request_summary}\n{fault}")
        return response.status_code < 300

    got_request_exception.connect(record_crash)
    for operation in operations:
        modes = (
            [GenerationMode.POSITIVE, *GenerationMode]
            if fuzzing.FUZZ_MULTIPLIER
            else [GenerationMode.POSITIVE]
        )
        cases = st.one_of(operation.as_strategy(generation_mode=mode) for mode in modes)

        @fuzzing.unshrunk(count=2)  # two examples, and no shrinking of one that fails
        @given(cases, st.just(operation.label), st.integers())
        def run(case, label, seed):
            random = Random(f"{label} {seed}")
            use_real_values(case, real_values, random)
            # Corrupting a request reveals most when it was valid.
            corruption_count = 8 if call(case) and fuzzing.FUZZ_MULTIPLIER else 1
            valid_parts = case.path_parameters, case.query, case.body
            for _ in range(corruption_count):
                case.path_parameters, case.query, case.body = (
                    dict(part) if isinstance(part, dict) else part for part in valid_parts
                )
                corrupt(case, random)
                call(case)

        run()

    print(f"{len(successes)} of {len(operations)} operations succeeded, but not:")
    print(*(operation.label for operation in operations if operation.label not in successes), sep="\n")
    assert not faults, "the output shows each request"
    assert len(successes) > 0.7 * len(operations), "too few requests get past the first check"


def test_no_query_parameter_fails_on_an_awkward_value(admin, real_values):
    """Fuzzing seldom pairs `week` with the year 9999. Each parameter is tried on one of its routes."""
    paths = admin.api.get("/api/v1/openapi.json").json()["paths"]
    routes = {
        parameter["name"]: path
        for path, methods in paths.items()
        for parameter in methods.get("get", {}).get("parameters", ())
        if parameter["in"] == "query" and "{" not in path
    }
    admin.api.raise_request_exception = False
    values = [str(value).encode(errors="surrogatepass") for value in [*fuzzing.TEXTS, *fuzzing.NUMBERS]]
    failures = [
        (path, name, value[:30])
        for name, path in routes.items()
        for value in (values if fuzzing.FUZZ_MULTIPLIER else [b"\0"])
        if admin.api.get(path, {name: value}).status_code >= 500
    ]
    assert failures == []
