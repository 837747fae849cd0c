"""Inputs that other tracing products got wrong, sent as OTLP and read back through the API.

Spans are in the trace TRACE, have `id=1` by default, and start `at` seconds after T0. `tool()` calls the
skill "weather". `chat(input_tokens, output_tokens)` calls gpt-4o-mini, at $0.15 a million input tokens and
$0.075 if cached. In OTLP, the status code 2 is an error, and the span kind 2 is a server.
"""

import json
from uuid import UUID

import pytest

from tests.support.members import T0, event
from tests.support.otel import JSON, PROTOBUF, TRACE, chat, encode, request, span, span_id, tool

ARGUMENTS, RESULT = "gen_ai.tool.call.arguments", "gen_ai.tool.call.result"
both_encodings = pytest.mark.parametrize("content_type", [JSON, PROTOBUF])


@pytest.fixture
def send(admin):
    """Export spans that must all be accepted, and return the trace."""

    def send(*spans, content_type=JSON, resource=None):
        response = admin.export(encode(request(*spans, resource=resource), content_type), content_type)
        assert response.status_code == 200 and response.content in (b"", b"{}"), response.content
        return admin.trace(TRACE)

    return send


def spans_of(admin):
    return admin.get(f"spans/{TRACE}")["results"]


def test_a_parent_span_reports_30_tokens_over_model_calls_of_10_and_20(send):
    agent = chat(30, 0, {"gen_ai.operation.name": "invoke_agent"})
    usage = send(agent, chat(10, id=2, parent=1), chat(20, id=3, parent=1))["usage"]
    assert (usage["input_tokens"], usage["llm_calls"]) == (30, 2)


def test_two_instrumentations_wrap_one_model_call(send):
    outer = span(
        {"openinference.span.kind": "LLM", "llm.token_count.prompt": 20, "llm.token_count.completion": 8}
    )
    usage = send(outer, chat(20, 8, id=2, parent=1))["usage"]
    assert (usage["input_tokens"], usage["output_tokens"], usage["llm_calls"]) == (20, 8, 1)


def test_100_input_tokens_90_of_them_cached(send):
    usage = send(chat(100, 0, {"gen_ai.usage.cache_read.input_tokens": 90}))["usage"]
    assert (usage["input_tokens"], usage["cached_input_tokens"]) == (100, 90)
    assert usage["cost_usd"] == pytest.approx((10 * 0.15 + 90 * 0.075) / 1e6)


def test_1970_output_tokens_956_of_them_reasoning(send):
    openinference = {
        "openinference.span.kind": "LLM",
        "llm.token_count.completion": 1970,
        "llm.token_count.completion_details.reasoning": 956,
    }
    details = {"completion_tokens": 1970, "completion_tokens_details": {"reasoning_tokens": 956}}
    langfuse = {
        "langfuse.observation.type": "generation",
        "langfuse.observation.usage_details": json.dumps(details),
    }
    genai = chat(0, 1970, {"gen_ai.usage.reasoning.output_tokens": 956})
    assert send(genai, span(openinference, id=2), span(langfuse, id=3))["usage"]["output_tokens"] == 3 * 1970


@pytest.mark.parametrize("int_value", ["25", 25])
def test_int_value_as_a_string_or_a_number(send, int_value):
    model_call = span({"gen_ai.operation.name": "chat"})
    model_call["attributes"].append({"key": "gen_ai.usage.input_tokens", "value": {"intValue": int_value}})
    assert send(model_call)["usage"]["input_tokens"] == 25


def test_a_tool_pauses_for_approval_by_raising_an_interrupt(send, admin):
    exception_event = {"exception": {"exception.type": "langgraph.errors.GraphInterrupt"}}
    (call,) = send(tool("refund", status={"code": 2}, events=exception_event))["calls"]
    metrics = admin.skills()["refund"]
    assert (call["status"], metrics["failed"], metrics["success_rate"]) == ("paused", 0, None)


def test_tool_arguments_that_are_a_bare_string(send):
    texts = ["北京", "{'city': '北京'}", "007", '{"cut": "sho']
    trace = send(*(tool("a", {ARGUMENTS: text}, id=n) for n, text in enumerate(texts, 1)))
    assert [call["params"] for call in trace["calls"]] == texts


@both_encodings
def test_a_nul_a_lone_surrogate_or_a_bare_nan_in_a_result(send, content_type):
    results = {"a\0b": "a\0b", '"a\\ud83db"': "a\ufffdb", '{"x": NaN}': {"x": "NaN"}, "fine": "fine"}
    if content_type == JSON:  # protobuf's strings cannot hold a lone surrogate
        results["a\ud83db"] = "a\ufffdb"
    spans = [tool("a", {RESULT: text, "score": float("nan")}, id=n) for n, text in enumerate(results, 1)]
    calls = send(*spans, content_type=content_type)["calls"]
    assert [call["result"] for call in calls] == list(results.values())
    assert calls[0]["attributes"]["score"] == "NaN"


def test_an_emoji_at_the_point_where_a_field_is_cut(send, settings):
    settings.MAX_FIELD_BYTES = 100
    texts = ["x" * padding + "😀" * 50 for padding in range(4)]
    trace = send(*(tool("a", {RESULT: text, "note": text}, id=n) for n, text in enumerate(texts, 1)))
    for text, call in zip(texts, trace["calls"], strict=True):
        kept_text, _, mark = call["result"].partition("…")
        assert kept_text.endswith("😀") and text.startswith(kept_text) and mark.startswith("[cut")
        assert call["attributes"]["note"] == call["result"]


@both_encodings
def test_the_order_number_9007199254740993(send, content_type):
    number = 9007199254740993
    attributes = {ARGUMENTS: f'{{"order": {number}}}', RESULT: {"order": number}, "order": number}
    (call,) = send(tool("a", attributes), content_type=content_type)["calls"]
    assert [call[part]["order"] for part in ("params", "result", "attributes")] == [number] * 3


def test_chinese_sent_as_escapes_inside_a_json_string(send):
    escaped = json.dumps({"text": "你好"})
    (call,) = send(tool("a", {ARGUMENTS: escaped, RESULT: json.dumps({"body": escaped}), "raw": escaped}))[
        "calls"
    ]
    assert call["params"] == {"text": "你好"}
    assert call["result"]["body"] == call["attributes"]["raw"] == escaped


def test_a_trace_whose_root_or_middle_span_never_arrives(send, admin):
    trace = send(tool("plan", id=2, parent=1), tool(id=4, parent=3))
    assert trace["missing_parents"] == [span_id(1), span_id(3)]
    assert [row["name"] for row in spans_of(admin)] == ["plan", "weather"]


def test_a_child_that_arrives_before_its_parent_and_starts_an_hour_after_it(send, admin):
    before_parent = send(chat(1000, id=2, parent=1, at=3600), tool("geocode", id=3, parent=1, at=3601))
    assert before_parent["calls"][0]["routing_cost_usd"] == pytest.approx(0.00015)
    _, geocode = send(tool("plan", {"session.id": "c7"}, ms=3_700_000))["calls"]
    assert (geocode["called_by"], geocode["session_id"]) == ("plan", "c7")
    skills = admin.skills()
    assert (skills["plan"]["cost_usd"], skills["geocode"]["routing_cost_usd"]) == (pytest.approx(0.00015), 0)


def test_late_duplicates_in_other_hours_count_once(send, admin):
    """Span 1 is the MCP client's record of the server's span 2, and span 4 repeats model call 3."""
    server = tool("weather", {"mcp.method.name": "tools/call"}, id=2, parent=1, at=3600, kind=2)
    assert len(send(server, chat(28, id=3, parent=2, at=3601))["calls"]) == 1
    trace = send(tool("weather", at=3599, ms=5000), chat(28, id=4, parent=3, at=7200))
    assert [call["span_id"] for call in trace["calls"]] == [span_id(1)]
    metrics = admin.skills()["weather"]
    assert (metrics["calls"], metrics["input_tokens"], trace["usage"]["llm_calls"]) == (1, 28, 1)


@both_encodings
def test_its_own_parent_a_cycle_and_a_parent_id_equal_to_the_trace_id(send, content_type):
    spans = [tool(id=1, parent=1), tool(id=2, parent=3), tool(id=3, parent=2), tool(id=4, parentSpanId=TRACE)]
    trace = send(*spans, tool(id=5, parentSpanId="0" * 16), content_type=content_type)
    assert ([call["called_by"] for call in trace["calls"]], trace["missing_parents"]) == ([None] * 5, [])


def test_one_uuid_with_and_without_hyphens(send, admin):
    admin.send(event("s1", trace_id=str(UUID(TRACE))))
    send(tool(id=1, traceId=TRACE.upper()), tool(id=2, traceId=str(UUID(TRACE))))
    assert admin.trace(str(UUID(TRACE)).upper())["span_count"] == 3


def test_the_same_batch_three_times_and_one_span_id_with_two_parents(send, admin):
    batch = [tool("plan"), tool(id=2, parent=1), chat(10, id=3, parent=2)]
    for content_type in (JSON, PROTOBUF, JSON):
        send(*batch, content_type=content_type)
    trace = send(tool(id=2, parent=9, at=7200))
    assert (trace["span_count"], trace["calls"][1]["called_by"]) == (3, "plan")
    assert {name: (row["calls"], row["input_tokens"]) for name, row in admin.skills().items()} == {
        "plan": (1, 0),
        "weather": (1, 10),
    }


@pytest.mark.slow
def test_a_trace_of_10000_spans(send, admin):
    trace = send(*(span(id=n, parent=n - 1) for n in range(1, 10_000)), tool(id=10_000, parent=9_999))
    assert (trace["span_count"], len(trace["calls"])) == (10_000, 1)
    second_page = admin.get(f"spans/{TRACE}", cursor=admin.get(f"spans/{TRACE}")["next"])
    assert second_page["results"][0]["span_id"] == span_id(101)


def test_a_span_dated_1970_or_2199(admin):
    year_2199_ns = str(7_230_000_000 * 10**9)
    spans = [tool(id=1, startTimeUnixNano="0"), tool(id=2, startTimeUnixNano=year_2199_ns), tool(id=3)]
    partial = admin.export(request(*spans)).json()["partialSuccess"]
    assert partial["rejectedSpans"] == "2"
    assert "is in 1970" in partial["errorMessage"] and "days in the future" in partial["errorMessage"]
    assert [row["span_id"] for row in spans_of(admin)] == [span_id(3)]


def test_a_span_that_never_ended_has_no_duration(send):
    assert send(tool(endTimeUnixNano="0"))["calls"][0]["duration_ms"] is None


@both_encodings
def test_unknown_spans_and_attributes_stay_visible(send, admin, content_type):
    attributes = {
        "db.system": "mysql",
        "rows": 0,
        "hit": False,
        "empty": "",
        "tags": ["a", 1.5],
        "map": {"k": "v"},
    }
    link = {"traceId": TRACE, "spanId": span_id(7)}
    database_span = span(
        attributes, name="SELECT", kind=3, events={"slow": {"ms": 9}}, links=[link], traceState="a=b"
    )
    send(database_span, content_type=content_type, resource={"service.name": "shop"})
    (row,) = spans_of(admin)
    assert (row["kind"], row["name"], row["start_time"][:13]) == ("other", "SELECT", T0.isoformat()[:13])
    assert row["resource"] == {"service.name": "shop", "otel.scope.name": "tests"}
    assert row["attributes"] == attributes | {
        "otel.kind": "client",
        "otel.events": [{"name": "slow", "time_unix_nano": 0, "attributes": {"ms": 9}}],
        "otel.links": [{"trace_id": TRACE, "span_id": span_id(7)}],
        "otel.trace_state": "a=b",
    }
