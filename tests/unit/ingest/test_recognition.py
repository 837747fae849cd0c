"""Which spans are calls and model calls, by their own evidence and by the rest of their trace."""

import json
from collections import defaultdict
from datetime import UTC

import pytest

from ingest.process.assembly import AssemblyRules, assemble_all
from ingest.receive.otlp import conversion
from ingest.receive.otlp import json as otlp_json
from tests.support.otel import JSON, chat, encode, request, span, tool

OPERATION = "gen_ai.operation.name"
OTHER_TRACE = "ab" * 16
USER = {"role": "user", "content": "查天气"}


def convert(*spans, scope="tests", resource=None):
    export = request(*spans, resource=resource)
    export["resourceSpans"][0]["scopeSpans"][0]["scope"]["name"] = scope
    return conversion.convert(otlp_json.groups(encode(export, JSON)), UTC).spans


def assemble(spans):
    traces = defaultdict(list)
    for stored in spans:
        traces[stored.trace_id].append(stored)
    rows = assemble_all(traces.values(), AssemblyRules())
    return [[row for row in table if not row.deleted] for table in (rows.calls, rows.model_calls)]


def calls(*spans):
    return assemble(convert(*spans))[0]


def asking(*requests):
    calls = [
        {"id": call_id, "function": {"name": name, "arguments": json.dumps(params)}}
        for call_id, name, params in requests
    ]
    return {"role": "assistant", "tool_calls": calls}


def answer(call_id, content):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def model_call(prompt, reply, attributes=None, **fields):
    messages = {"gen_ai.input.messages": json.dumps(prompt), "gen_ai.output.messages": json.dumps([reply])}
    return chat(10, 1, messages | (attributes or {}), **fields)


DONE = {"role": "assistant", "content": "好了"}
USAGE = {"gen_ai.request.model": "gpt-4o", "gen_ai.usage.input_tokens": 10}


@pytest.mark.parametrize("operation", ["responses", "ai.run", "invoke_agent", None])
def test_a_model_and_tokens_make_a_model_call(operation):
    _, (row,) = assemble(convert(span(USAGE | ({OPERATION: operation} if operation else {}))))
    assert (row.model, row.input_tokens) == ("gpt-4o", 10)


@pytest.mark.parametrize("key", ["gen_ai.tool.name", "tool.name", "tool_name"])
def test_a_tools_name_makes_a_call(key):
    assert [call.skill for call in calls(span({OPERATION: "tool_call", key: "weather"}))] == ["weather"]


def test_spans_that_only_mention_a_call_do_not_repeat_it():
    mention = {"tool.name": "weather", "gen_ai.tool.call.id": "c1"}
    found = calls(
        span(mention, name="approve"),
        tool("weather", mention, id=2, at=1),
        span({"tool.name": "weather"}, id=3, parent=2, at=1),
    )
    assert len(found) == 1


@pytest.mark.parametrize(
    ("attributes", "role"),
    [
        ({"acme.llm.total_tokens": 9}, "unrecognised"),
        ({"gen_ai.tool.call.arguments": "{}"}, "unrecognised"),
        ({OPERATION: "agent_step"}, ""),
        ({"http.request.header.x-csrf-token": "a", "device.model.name": "b"}, ""),
    ],
)
def test_ai_traffic_that_is_not_understood_is_marked(attributes, role):
    assert [(stored.kind, stored.role) for stored in convert(span(attributes))] == [("other", role)]


def test_a_hand_off_is_no_call_unless_no_agent_has_that_name():
    billing = span({OPERATION: "invoke_agent", "gen_ai.agent.name": "Billing Agent"}, id=9)
    names = [
        "transfer_to_billing_agent",
        "handoff_to_billing_agent",
        "transfer_to_agent",
        "transfer_to_savings",
    ]
    found = calls(billing, *(tool(name, id=n) for n, name in enumerate(names, 1)))
    assert [call.skill for call in found] == ["transfer_to_savings"]


@pytest.mark.parametrize(("params", "count"), [("{}", 0), ('{"amount": 5}', 1)])
def test_a_frameworks_own_words_show_a_hand_off(params, count):
    content = {
        "gen_ai.tool.call.arguments": params,
        "gen_ai.tool.call.result": "Successfully transferred to x",
    }
    assert len(calls(tool("transfer_to_x", content))) == count


def test_a_call_centres_transfer_is_a_skill():
    assert len(calls(tool("transfer_to_agent", {"gen_ai.tool.call.arguments": '{"queue": "vip"}'}))) == 1


@pytest.mark.parametrize(
    "attributes",
    [
        {"mlflow.spanType": '"TOOL"', "mlflow.spanInputs": '{"a":1}', "mlflow.spanOutputs": '"rain"'},
        {"lmnr.span.type": "TOOL", "lmnr.span.input": '{"a":1}', "lmnr.span.output": "rain"},
        {"logfire.msg_template": "Function: {name}", "name": "work", "input": '{"a":1}', "output": "rain"},
        {"gen_ai.tool.name": "work", "gen_ai.tool.input": '{"a":1}', "gen_ai.tool.output": "rain"},
    ],
    ids=["mlflow", "laminar", "logfire", "sentry"],
)
def test_other_vendors_calls(attributes):
    assert [(call.skill, call.params, call.result) for call in calls(span(attributes))] == [
        ("work", '{"a":1}', '"rain"')
    ]


def test_an_agents_total_counts_if_none_of_its_own_model_calls_was_sent():
    agent = {OPERATION: "invoke_agent"}
    spans = convert(
        span(agent | USAGE),
        chat(1, 0, {OPERATION: "embeddings"}, id=2, parent=1),
        span(agent | USAGE, id=3),
        chat(7, id=4, parent=3),
    )
    assert sorted(row.input_tokens for row in assemble(spans)[1]) == [1, 7, 10]


def test_a_repeat_gives_its_stated_cost_to_the_report_that_counts():
    agent = convert(span(), chat(10, 1, {"gen_ai.response.id": "r"}, id=2, parent=1))
    gateway = convert(chat(10, 1, {"gen_ai.response.id": "r", "gen_ai.usage.cost": 0.5}, traceId=OTHER_TRACE))
    assert [(row.span_id, row.cost_usd) for row in assemble(agent + gateway)[1]] == [(agent[1].span_id, 0.5)]


def test_parallel_calls_get_back_the_params_that_their_spans_lost():
    reply = asking(("c1", "weather", {"city": "北京"}), ("c2", "weather", {"city": "上海"}))
    tools = [
        tool("weather", {"gen_ai.tool.call.arguments": city}, id=n, at=n)
        for n, city in ((2, "上海"), (3, "北京"))
    ]
    assert [call.params for call in calls(model_call([USER], reply), *tools)] == [
        '{"city":"上海"}',
        '{"city":"北京"}',
    ]


def test_a_failure_that_only_the_model_was_told_fails_the_call():
    reply = asking(("c1", "pay", {}))
    told = model_call([USER, reply, answer("c1", "Error executing tool: timed out")], DONE, id=3, at=2)
    (call,) = calls(model_call([USER], reply), tool("pay", id=2, at=1), told)
    assert (call.status, call.error_class) == ("failed", "system")


def test_with_no_tool_spans_the_messages_give_every_call():
    reply = asking(("c1", "weather", {"city": "北京"}), ("c2", "pay", {}))
    told = [USER, reply, answer("c1", '{"rain": true}'), answer("c2", "Error: no funds")]
    # The second model call is sent twice, as after a timeout.
    found = calls(
        model_call([USER], reply), model_call(told, DONE, id=2, at=1), model_call(told, DONE, id=3, at=2)
    )
    assert [(call.skill, call.status, call.context) for call in found] == [
        ("weather", "success", "查天气"),
        ("pay", "failed", "查天气"),
    ]
    assert (found[0].params, found[0].result) == ('{"city":"北京"}', '{"rain":true}')


@pytest.mark.parametrize(("name", "params"), [("invented", {}), ("weather", {"city": 7})])
def test_a_call_that_the_offer_rules_out_was_rejected_whatever_the_framework_says(name, params):
    schema = {"type": "object", "properties": {"city": {"type": "string"}}}
    offer = {
        "gen_ai.tool.definitions": json.dumps(
            [{"name": "weather", "parameters": schema}, {"name": "final_result"}]
        )
    }
    reply = asking(("c1", "weather", {}), ("c2", name, params), ("c3", "final_result", {}))
    told = [USER, reply, answer("c1", "rain"), answer("c2", "请重试"), answer("c3", "Done.")]
    found = calls(
        model_call([USER], reply, offer),
        tool(
            "weather",
            {
                "gen_ai.tool.call.id": "c1",
                "gen_ai.tool.call.arguments": "{}",
                "gen_ai.tool.call.result": "rain",
            },
            id=2,
            at=1,
        ),
        model_call(told, DONE, offer, id=3, at=2),
    )
    assert [(call.skill, call.status, call.error_message) for call in found] == [
        ("weather", "success", ""),
        (name, "failed", "请重试"),
    ]


def test_a_rejected_call_counts_although_the_skills_other_calls_have_spans():
    reply = asking(("c1", "pay", {}))
    told = [USER, reply, answer("c1", "Error: 1 validation error for pay\n Please fix your mistakes.")]
    found = calls(
        tool("pay", traceId=OTHER_TRACE), model_call([USER], reply), model_call(told, DONE, id=2, at=1)
    )
    assert [(call.status, call.error_class) for call in found] == [("success", ""), ("failed", "param")]


def test_a_run_that_ends_over_an_invented_tool_has_that_call():
    run = span({OPERATION: "invoke_agent"}, status={"code": 2, "message": "Tool invented not found in agent"})
    (call,) = calls(run, model_call([USER], asking(("c1", "invented", {})), id=2, parent=1))
    assert (call.skill, call.status) == ("invented", "failed")


@pytest.mark.parametrize(
    ("first_id", "second_id", "scope", "at", "count"),
    [
        ("r1", "r1", "gateway", 0.01, 1),
        ("r1", "r1", "tests", 0.01, 1),
        ("r1", "", "sdk", 0.01, 1),
        ("r1", "r2", "sdk", 0.01, 2),
        ("", "", "tests", 0.01, 2),
        ("r1", "r1", "gateway", 60, 2),
    ],
    ids=["same id", "same instrumentation", "id lost", "other id", "parallel requests", "cached response"],
)
@pytest.mark.parametrize("trace", [{}, {"traceId": OTHER_TRACE}], ids=["siblings", "unlinked"])
def test_two_reports_of_a_model_call(first_id, second_id, scope, at, count, trace):
    first = convert(span(), chat(10, 1, {"gen_ai.response.id": first_id}, id=2, parent=1))
    second = convert(chat(10, 1, {"gen_ai.response.id": second_id}, id=3, at=at, **trace), scope=scope)
    model_calls = assemble(second + first)[1]
    assert len(model_calls) == count
    assert first[1].span_id in [row.span_id for row in model_calls]


def test_agent_and_server_names():
    mcp = {"mcp.method.name": "tools/call", "gen_ai.tool.name": "search"}
    gateway = convert(span(), resource={"service.name": "gateway"})
    agent = convert(span(mcp, id=2, parent=1, kind=3), resource={"service.name": "support"})
    server = convert(
        span(mcp | {"fastmcp.server.name": "FastMCP-1a2b"}, id=3, parent=2, kind=2),
        resource={"service.name": "wiki"},
    )
    assert [(call.agent, call.server) for call in assemble(gateway + agent + server)[0]] == [
        ("support", "wiki")
    ]
    assert [(call.agent, call.server) for call in assemble(server)[0]] == [("", "wiki")]
    unnamed = convert(tool(), resource={"service.name": "unknown_service:python"})
    assert assemble(unnamed)[0][0].agent == ""
