"""`/v1/logs`, and what the set-up page says about traffic that is not read."""

import gzip
import json

import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from dashboards.setup import frameworks
from ingest.receive import discards
from skillops.core.times import now_us
from skillops.operations import counters
from skillops.quality.suspects import choices
from tests.support.members import event
from tests.support.otel import (
    JSON,
    PROTOBUF,
    TRACE,
    any_value,
    chat,
    logs_request,
    record,
    request,
    span,
    span_id,
)
from tests.support.paths import CAPTURES

EVER = {"from": "2026-01-01"}
CALL = {"conversation.id": "c", "tool_name": "shell"}


@pytest.fixture(autouse=True)
def _no_earlier_warnings(monkeypatch):
    monkeypatch.setattr(discards, "_warned_at", {})


def post(member, body, content_type=JSON, path="/v1/logs", **headers):
    data = body if isinstance(body, bytes) else json.dumps(body)
    return member.api.post(path, data, content_type=content_type, headers=headers)


@pytest.mark.slow
def test_a_session_counts_once_in_any_order(admin):
    paths = sorted((CAPTURES / "coding-agents" / "claude-code-spans").iterdir())
    for some_paths in (paths[1::2], paths[::2], paths):
        for path in some_paths:
            body, signal = gzip.decompress(path.read_bytes()), path.suffixes[0][1:]
            assert post(admin, body, PROTOBUF, f"/v1/{signal}").status_code == 200
        admin.wait_until_stored()

    assert {name: (row["calls"], row["failed"]) for name, row in admin.skills(**EVER).items()} == {
        **dict.fromkeys(["release-notes", "triage", "get_ticket"], (1, 0)),
        **dict.fromkeys(["Bash", "Write", "close_ticket"], (1, 1)),
    }
    trace_id = admin.get("calls", skill="release-notes", **EVER)["results"][0]["trace_id"]
    assert "have just arrived" not in admin.page(f"traces/{trace_id}")
    total = admin.get("costs/summary", **EVER)["current"]
    assert (total["model_calls"], total["input_tokens"]) == (8, 8000)


@pytest.mark.slow
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (2, 3, 0, 1), (2, 0, 1, 3)])
def test_logs_that_name_no_trace_count_once_beside_the_spans(admin, order):
    usage = {"session.id": "s", "model": "m", "input_tokens": 9, "output_tokens": 2, "request_id": "r"}
    call = {"session.id": "s", "tool_name": "Read", "tool_use_id": "t"}
    exports = [
        logs_request(record("claude_code.api_request", usage)),
        logs_request(record("claude_code.tool_result", call | {"duration_ms": 5}, at=1)),
        request(span(usage | {"span.type": "llm_request"}, name="claude_code.llm_request", id=2, parent=1)),
        request(span(call | {"span.type": "tool"}, name="claude_code.tool", id=3, parent=1, at=1)),
    ]
    for index in order:
        post(admin, exports[index], path="/v1/logs" if index < 2 else "/v1/traces")
        admin.wait_until_stored()

    assert admin.skills(**EVER)["Read"]["calls"] == 1
    assert admin.get("costs/summary", **EVER)["current"]["input_tokens"] == 9


def test_only_the_models_own_choice_of_a_skill_can_be_a_mis_route(admin):
    kinds = {"chosen": {"trigger": "model"}, "typed": {"trigger": "user"}, "Read": {"server": "built-in"}}
    admin.send(*(event("1", name, trace_id=name, context=name, **fields) for name, fields in kinds.items()))

    assert [choice["skill"] for choice in choices.sample(admin.project, 0, now_us(), 9)] == ["chosen"]


def test_records_are_masked_and_a_bad_one_is_rejected_alone(admin):
    prompt = record("codex.user_prompt", {"conversation.id": "c", "prompt": "Mail ann@example.com"})
    too_old = record("codex.tool_result", CALL) | {"timeUnixNano": "5"}
    records = prompt, {"timeUnixNano": "soon"}, too_old, record("codex.tool_result", CALL, at=1)

    answer = post(admin, logs_request(*records)).json()["partialSuccess"]
    admin.wait_until_stored()

    assert answer["rejectedLogRecords"] == "2" and "`timeUnixNano` must be" in answer["errorMessage"]
    (call,) = admin.get("calls", **EVER)["results"]
    trace = json.dumps(admin.trace(call["trace_id"]))
    assert "Mail " in trace and "ann@example.com" not in trace


def test_logs_have_the_limits_of_traces(admin, settings):
    settings.MAX_REQUEST_SPANS = 2
    too_many = logs_request(*[record("x")] * 3)
    as_protobuf = ParseDict(too_many, ExportLogsServiceRequest()).SerializeToString()

    assert post(admin, too_many).status_code == post(admin, as_protobuf, PROTOBUF).status_code == 413
    assert b"not an OTLP logs export" in post(admin, b"\xff", PROTOBUF).content
    assert "`resourceLogs`" in post(admin, {"resource_logs": []}).json()["message"]
    assert post(admin, b"{}", "text/plain").status_code == 415


def test_logged_messages_reach_their_model_call(admin):
    context = {"traceId": TRACE, "spanId": span_id(1)}
    reply = json.dumps({"message": {"role": "assistant", "content": "Yes"}})
    messages = logs_request(
        record("", eventName="gen_ai.user.message", body=any_value({"content": "Rain?"}), **context),
        record("gen_ai.choice", body=any_value(reply), **context),
    )
    for _ in range(2):
        assert post(admin, messages).json() == {}
    admin.export(request(chat(10, 2)))

    trace = admin.trace(TRACE)
    assert (trace["request"], trace["reply"], trace["span_count"]) == ("Rain?", "Yes", 2)


def test_discards_are_counted_and_the_sender_is_warned_once(admin):
    records = [record("cart.viewed", {"cart": "ann's", "ann@example.com": 1})] * 2
    records += [record("user 13800138000 left"), record("gen_ai.choice")]  # the last one names no span

    first, second = (post(admin, logs_request(*records)).json() for _ in range(2))
    metrics = post(admin, {}, path="/v1/metrics", **{"User-Agent": "OTel-Exporter/1.2 (host)"}).json()
    counters.flush()

    assert first["partialSuccess"]["errorMessage"].startswith("log records discarded: 4.")
    assert (first["partialSuccess"]["rejectedLogRecords"], second) == ("0", {})
    assert metrics["partialSuccess"]["errorMessage"].startswith("metrics discarded")
    rows = admin.get("metrics/discarded")["results"]
    assert [(row["signal"], row["name"], row["count"], row["example"]) for row in rows] == [
        ("logs", "cart.viewed", 4, "event.name, cart"),
        ("logs", None, 2, "event.name"),
        ("logs", "gen_ai.choice", 2, "event.name"),
        ("metrics", None, 1, "OTel-Exporter/1.2"),
    ]
    assert "cart.viewed" in admin.page("settings/setup")
    assert counters.recent_rejections(admin.project.id) == []


def test_the_names_of_discards_are_limited(admin):
    for batch in range(2):
        post(admin, logs_request(*(record(f"e{batch}.n{number}") for number in range(80))))
    counters.flush()

    rows = counters.recent_discards(admin.project.id)
    assert sum(row.total for row in rows) == 160 and len(rows) <= counters.MAX_DISCARD_NAMES + 1


def test_unrecognised_spans_are_shown_with_an_example_and_without_values(admin):
    odd_spans = [span({"acme.llm.text": "secret plan"}, name="<think>", id=n, at=n) for n in (1, 2)]
    for _ in range(2):
        admin.export(
            request(*odd_spans, span({"db.system": "mysql"}, id=3), resource={"service.name": "bot"})
        )

    (row,) = admin.get("metrics/unrecognised", **EVER)["results"]
    assert (row["name"], row["service"], row["count"]) == ("<think>", "bot", 2)
    assert (row["trace_id"], row["span_id"], row["attribute_keys"]) == (TRACE, span_id(2), ["acme.llm.text"])
    page = admin.page("settings/setup")
    assert "&lt;think&gt;" in page and f"traces/{TRACE}?span={span_id(2)}" in page
    assert "secret plan" not in page


def test_the_set_up_page_has_every_snippet_file(admin):
    page, snippets = admin.page("settings/setup"), frameworks.snippets()
    files = [path for path in frameworks.FOLDER.iterdir() if path.suffix in (".py", ".mjs")]

    assert sorted(snippet.code for snippet in snippets) == sorted(path.read_text().rstrip() for path in files)
    assert all(f'id="snippet-{snippet.key}"' in page for snippet in snippets)
    assert "pip install &#x27;pydantic-ai-slim[anthropic]&#x27; " in page


@pytest.mark.slow
@pytest.mark.parametrize("step", [1, -1])
def test_a_prompt_in_logs_and_spans_is_one_trace_even_without_a_model_call(admin, step):
    session = {"session.id": "s"}
    call = session | {"tool_name": "Read", "tool_use_id": "t"}
    logged = logs_request(
        record("claude_code.user_prompt", session | {"prompt": "Read it"}),
        record("claude_code.tool_result", call | {"duration_ms": 5}, at=1),
    )
    traced = request(
        span(session, name="claude_code.interaction", ms=2000),
        span(call, name="claude_code.tool", id=2, parent=1, at=0.9),
    )
    for body, path in [(logged, "/v1/logs"), (traced, "/v1/traces")][::step] * 2:
        post(admin, body, path=path)
        admin.wait_until_stored()

    assert admin.skills(**EVER)["Read"]["calls"] == 1
    assert [row["request"] for row in admin.get("traces", **EVER)["results"]] == ["Read it"]
    assert "these spans count in no figure" in admin.page(f"traces/{TRACE}")
