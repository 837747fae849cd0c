"""How each framework records tools, model calls and identity, and the pitfalls of each.

`span(attributes)`, `tool(skill, attributes)` and `chat(input_tokens, output_tokens, attributes)` build OTLP
spans, by default with `id=1`, 100 ms and the skill "weather". OTLP's status codes are 0 (unset), 1 (OK) and
2 (error).
"""

import json
import random
import re
from datetime import UTC
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ingest.process import consumer
from ingest.process.assembly import AssemblyRules, assemble_all
from ingest.receive import formats
from ingest.receive.otlp import conversion, protobuf
from ingest.receive.otlp import json as otlp_json
from tests.support.otel import JSON, PROTOBUF, chat, encode, request, span, span_id, tool

ERROR_STATUS = {"code": 2}
ARGS, RESULT = '{"city":"北京"}', '{"rain":true}'
USER_REQUEST, ANSWER = "北京会下雨吗", "会下雨"
OPERATION = "gen_ai.operation.name"


def convert_export(*spans, resource=None):
    """Convert an export of these spans, and check that both OTLP encodings give the same result."""
    document = request(*spans, resource=resource)
    from_json = conversion.convert(otlp_json.groups(encode(document, JSON)), UTC)
    assert from_json == conversion.convert(protobuf.groups(encode(document, PROTOBUF)), UTC)
    return from_json


def convert_span(otel):
    return convert_export(otel).spans[0]


def assembled(*spans):
    return assemble_all([convert_export(*spans).spans], AssemblyRules())


def exception(kind, message=""):
    return {"exception": {"exception.type": kind, "exception.message": message}}


@pytest.mark.parametrize(
    ("key", "kinds"),
    [
        (
            OPERATION,
            {
                "skill": "execute_tool",
                "llm": "chat generate_content text_completion embeddings",
                "agent": "invoke_agent invoke_workflow",
                "other": "create_agent agent_step execute_task execute_event_loop_cycle",
            },
        ),
        ("mcp.method.name", {"skill": "tools/call", "other": "tools/list server/discover"}),
        (
            "openinference.span.kind",
            {"skill": "TOOL", "llm": "LLM EMBEDDING", "agent": "AGENT", "other": "CHAIN RETRIEVER GUARDRAIL"},
        ),
        ("traceloop.span.kind", {"skill": "tool", "agent": "workflow agent", "other": "task"}),
        ("llm.request.type", {"llm": "chat completion embedding", "other": "rerank"}),
        (
            "ai.operationId",
            {
                "skill": "ai.toolCall",
                "llm": "ai.generateText.doGenerate ai.streamText.doStream ai.embed.doEmbed",
                "agent": "ai.generateText ai.streamText",
                "other": "ai.embed",
            },
        ),
        (
            "langfuse.observation.type",
            {"skill": "tool", "llm": "generation embedding", "agent": "agent", "other": "span chain event"},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_span_types(key, kinds):
    expected = {word: kind for kind, words in kinds.items() for word in words.split()}
    assert {word: convert_span(span({key: word})).kind for word in expected} == expected


GENAI_CALL = {
    "gen_ai.tool.call.id": "c1",
    "gen_ai.tool.call.arguments": ARGS,
    "gen_ai.tool.call.result": RESULT,
}
OPENINFERENCE = {"openinference.span.kind": "TOOL", "tool.name": "weather"}
AI_SDK = {"ai.operationId": "ai.toolCall", "ai.toolCall.name": "weather"}
LANGFUSE = {"langfuse.observation.type": "tool"}
MCP = {"mcp.method.name": "tools/call"}
TOOLS = {
    "genai": tool("weather", GENAI_CALL),
    "genai, structured": tool(
        "weather",
        GENAI_CALL
        | {"gen_ai.tool.call.arguments": {"city": "北京"}, "gen_ai.tool.call.result": {"rain": True}},
    ),
    "genai, named by its span": span({OPERATION: "execute_tool"} | GENAI_CALL, name="execute_tool weather"),
    "strands": tool(
        "weather",
        {"gen_ai.tool.call.id": "c1"},
        events={
            "gen_ai.tool.message": {"content": ARGS},
            "gen_ai.choice": {"message": json.dumps([{"text": RESULT}])},
        },
    ),
    "openllmetry": tool(
        "weather",
        {
            "traceloop.span.kind": "tool",
            "traceloop.association.properties.lc_tool_call_id": "c1",
            "gen_ai.tool.call.arguments": json.dumps(
                {"input_str": "{'city': '北京'}", "inputs": {"city": "北京"}}
            ),
            "gen_ai.tool.call.result": json.dumps({"output": {"kwargs": {"content": RESULT}}}),
        },
    ),
    "openllmetry, decorator": span(
        {
            "traceloop.span.kind": "tool",
            "traceloop.entity.name": "weather",
            "traceloop.entity.input": json.dumps({"args": [], "kwargs": {"city": "北京"}}),
            "traceloop.entity.output": RESULT,
        }
    ),
    "mcp": span(MCP | GENAI_CALL | {"jsonrpc.request.id": "7"}, name="MCP send tools/call weather"),
    "openinference": span(
        OPENINFERENCE
        | {
            "tool.id": "c1",
            "tool.parameters": '{"type":"object"}',
            "input.value": ARGS,
            "output.value": RESULT,
        }
    ),
    "openinference, langchain": span(
        OPENINFERENCE
        | {
            "input.value": ARGS,
            "output.value": json.dumps({"type": "tool", "data": {"content": RESULT, "tool_call_id": "c1"}}),
        }
    ),
    "ai sdk 6": span(
        AI_SDK | {"ai.toolCall.id": "c1", "ai.toolCall.args": ARGS, "ai.toolCall.result": RESULT}
    ),
    "langfuse": span(
        LANGFUSE
        | {
            "langfuse.observation.input": json.dumps({"args": [], "kwargs": {"city": "北京"}}),
            "langfuse.observation.output": RESULT,
        },
        name="weather",
    ),
}


@pytest.mark.parametrize("name", TOOLS)
def test_a_tool_call_reads_the_same_in_every_format(name):
    call = convert_span(TOOLS[name])
    assert (call.kind, call.name, call.status, call.duration_ms) == ("skill", "weather", "success", 100)
    assert (call.params, call.result) == (ARGS, RESULT)
    assert call.call_id == ("" if name in ("langfuse", "openllmetry, decorator") else "c1")


TRACEBACK = 'Traceback (most recent call last):\n  File "a.py", line 1\nKeyError: 3'
FAILURES = {  # the span, and the error code and message that it should give
    "status alone": (tool(status=ERROR_STATUS), "", ""),
    "error.type alone": (tool("a", {"error.type": "TimeoutError"}), "TimeoutError", ""),
    "exception event alone": (span(AI_SDK, events=exception("TypeError", "bad")), "TypeError", "bad"),
    "exception before status": (
        tool(status=ERROR_STATUS | {"message": "ValueError: bad"}, events=exception("ValueError", "bad")),
        "ValueError",
        "bad",
    ),
    "empty exception text": (
        tool(status=ERROR_STATUS | {"message": "down"}, events=exception("E")),
        "E",
        "down",
    ),
    "text and traceback": (
        span(OPENINFERENCE, status=ERROR_STATUS | {"message": f"down{TRACEBACK}"}),
        "",
        "down",
    ),
    "traceback alone": (span(OPENINFERENCE, status=ERROR_STATUS | {"message": TRACEBACK}), "", "KeyError: 3"),
    "with a result": (tool("a", GENAI_CALL, status=ERROR_STATUS), "", ""),
    "strands": (tool("a", {"gen_ai.tool.status": "error"}), "", ""),
    "openllmetry": (tool("a", {"traceloop.span.kind": "tool", "gen_ai.task.status": "failure"}), "", ""),
    "mcp tool error": (span(MCP | {"error.type": "tool_error"}), "tool_error", ""),
    "mcp code": (span(MCP | {"rpc.response.status_code": "-32602"}), "-32602", ""),
    "mcp code, old key": (span(MCP | {"rpc.status_code": -32603}), "-32603", ""),
    "mcp result": (
        span(MCP | {"gen_ai.tool.call.result": '{"isError":true,"content":[{"type":"text","text":"down"}]}'}),
        "",
        "down",
    ),
    "handled by langchain, status OK": (
        span(
            OPENINFERENCE | {"output.value": '{"type":"tool","data":{"content":"down","status":"error"}}'},
            status={"code": 1},
        ),
        "",
        "down",
    ),
    "langfuse": (
        span(
            LANGFUSE | {"langfuse.observation.level": "ERROR", "langfuse.observation.status_message": "down"}
        ),
        "",
        "down",
    ),
    "envelope": (tool("a", {"gen_ai.tool.call.result": '{"result":"failed","error_code":"E1"}'}), "E1", ""),
    "not an interrupt": (
        tool(status=ERROR_STATUS, events=exception("InterruptedError", "x")),
        "InterruptedError",
        "x",
    ),
    "prose about an interrupt": (
        tool(status=ERROR_STATUS | {"message": "Interrupt line stuck"}),
        "",
        "Interrupt line stuck",
    ),
}


@pytest.mark.parametrize(("otel", "code", "message"), FAILURES.values(), ids=FAILURES)
def test_failures(otel, code, message):
    call = convert_span(otel)
    assert (call.status, call.error_code, call.error_message) == ("failed", code, message)


SUCCESSES = {
    "status unset": tool(status={"code": 0}),
    "status OK": tool(status={"code": 1}),
    "a caught exception": tool("a", GENAI_CALL, events=exception("TimeoutError")),
    "an exception, then OK": tool(status={"code": 1}, events=exception("TimeoutError")),
    "a record's own status": tool("a", {"gen_ai.tool.call.result": '{"order":1,"status":"failed"}'}),
    "langfuse warning": span(LANGFUSE | {"langfuse.observation.level": "WARNING"}),
}


@pytest.mark.parametrize("otel", SUCCESSES.values(), ids=SUCCESSES)
def test_successes(otel):
    assert convert_span(otel).status == "success"


PAUSES = {
    "langgraph": tool(status=ERROR_STATUS, events=exception("langgraph.errors.GraphInterrupt")),
    "in the status": span(
        OPENINFERENCE, status=ERROR_STATUS | {"message": "GraphInterrupt((Interrupt(value=1),))"}
    ),
    "in a traceback": tool(
        status=ERROR_STATUS | {"message": f"{TRACEBACK}\nlanggraph.errors.GraphInterrupt: ()"}
    ),
    "status OK": span(OPENINFERENCE, status={"code": 1}, events=exception("GraphInterrupt")),
    "pydantic-ai": tool(status=ERROR_STATUS, events=exception("pydantic_ai.exceptions.ApprovalRequired")),
    "strands": tool("a", {"error.type": "InterruptException"}),
}


@pytest.mark.parametrize("otel", PAUSES.values(), ids=PAUSES)
def test_an_interrupt_is_a_pause(otel):
    call = convert_span(otel)
    assert (call.status, call.error_code, call.error_message) == ("paused", "", "")


def prefixed(prefix, values):
    return {f"{prefix}.{key}": value for key, value in values.items()}


def genai_usage(counts):
    models = {"gen_ai.request.model": "openai/asked", "gen_ai.response.model": "m"}
    return {OPERATION: "chat"} | models | prefixed("gen_ai.usage", counts)


def langfuse_usage(**usage):
    observation = {"type": "generation", "model.name": "m", "usage_details": json.dumps(usage)}
    return prefixed("langfuse.observation", observation)


AI_SDK_MODEL_CALL = {"ai.operationId": "ai.streamText.doStream"}
USAGES = {
    "genai": genai_usage({"input_tokens": 100, "output_tokens": 7, "cache_read.input_tokens": 90}),
    "genai, old names": genai_usage(
        {"prompt_tokens": 100, "completion_tokens": 7, "cache_read_input_tokens": 90}
    ),
    "one count under two names": genai_usage(
        {"input_tokens": 100, "prompt_tokens": 100, "output_tokens": 7, "completion_tokens": 7}
        | {"cache_read.input_tokens": 90, "cache_read_input_tokens": 90}
    ),
    "cache counted apart": genai_usage(
        {"input_tokens": 10, "output_tokens": 7, "cache_read.input_tokens": 90}
    ),
    "counts as text": genai_usage(
        {"input_tokens": "100", "output_tokens": 7.0, "cache_read.input_tokens": "90"}
    ),
    "openinference": {"openinference.span.kind": "LLM", "llm.model_name": "m"}
    | prefixed("llm.token_count", {"prompt": 100, "completion": 7, "prompt_details.cache_read": 90}),
    "ai sdk 6": AI_SDK_MODEL_CALL
    | {"ai.model.id": "m"}
    | prefixed("ai.usage", {"inputTokens": 100, "outputTokens": 7, "cachedInputTokens": 90}),
    "ai sdk 6, with genai keys": AI_SDK_MODEL_CALL
    | {"gen_ai.request.model": "asked", "ai.response.model": "m", "gen_ai.usage.input_tokens": 100}
    | prefixed("ai.usage", {"inputTokens": 100, "outputTokens": 7, "inputTokenDetails.cacheReadTokens": 90}),
    "langfuse, openai": langfuse_usage(
        prompt_tokens=100, completion_tokens=7, prompt_tokens_details={"cached_tokens": 90}
    ),
    "langfuse, responses": langfuse_usage(
        input_tokens=100, output_tokens=7, input_tokens_details={"cached_tokens": 90}
    ),
    "langfuse, anthropic": langfuse_usage(input_tokens=10, output_tokens=7, cache_read_input_tokens=90),
    "langfuse, its own": langfuse_usage(input=10, input_cache_read=90, output=3, output_reasoning=4),
}


@pytest.mark.parametrize("attributes", USAGES.values(), ids=USAGES)
def test_usage_reads_the_same_in_every_format(attributes):
    call = convert_span(span(attributes))
    assert (call.model, call.input_tokens, call.output_tokens, call.cached_input_tokens) == ("m", 100, 7, 90)


@pytest.mark.parametrize(
    "attributes",
    [
        genai_usage({"cache_write.input_tokens": 40}),
        genai_usage({"cache_creation.input_tokens": 40}),
        {"openinference.span.kind": "LLM", "llm.token_count.prompt_details.cache_write": 40},
        AI_SDK_MODEL_CALL | {"ai.usage.inputTokenDetails.cacheWriteTokens": 40},
        langfuse_usage(cache_creation_input_tokens=40),
    ],
)
def test_cache_writes(attributes):
    assert convert_span(span(attributes)).cache_write_tokens == 40


@pytest.mark.parametrize("count", [-1, 2.5, "many", 2**40])
def test_an_unusable_count_is_unknown_and_stays_visible(count):
    call = convert_span(chat(count, 7))
    assert (call.input_tokens, call.output_tokens) == (None, 7)
    assert json.loads(call.attributes)["gen_ai.usage.input_tokens"] == count


@pytest.mark.parametrize(
    "totals",
    [
        {OPERATION: "invoke_agent", "gen_ai.request.model": "m", "gen_ai.usage.input_tokens": 30},
        {OPERATION: "invoke_agent", "gen_ai.aggregated_usage.input_tokens": 30},
        {"ai.operationId": "ai.generateText", "ai.model.id": "m", "ai.usage.inputTokens": 30},
        {"gen_ai.request.model": "m", "gen_ai.usage.input_tokens": 30},
    ],
)
def test_an_agents_totals_are_not_counted_even_while_a_model_call_is_missing(totals):
    rows = assembled(span(totals), chat(10, id=2, parent=1)).model_calls
    assert [row.input_tokens for row in rows if not row.deleted] == [10]


def test_a_prefixed_model_is_priced_whatever_the_provider_claims():
    attributes = {"gen_ai.request.model": "openai/gpt-4o-mini", "gen_ai.system": "strands-agents"}
    # gpt-4o-mini costs $0.15 for a million input tokens.
    assert assembled(chat(1000, 0, attributes)).model_calls[0].cost_usd == pytest.approx(0.00015)


@pytest.mark.parametrize(
    ("session_key", "user_key"),
    [
        ("gen_ai.conversation.id", "user.id"),
        ("session.id", "enduser.id"),
        ("traceloop.association.properties.session_id", "traceloop.association.properties.user_id"),
        ("traceloop.association.properties.thread_id", "traceloop.association.properties.userId"),
        ("ai.telemetry.metadata.sessionId", "ai.telemetry.metadata.userId"),
        ("ai.settings.context.sessionId", "ai.settings.context.userId"),
        ("skillops.session_id", "skillops.caller.user_id"),
    ],
)
def test_a_tool_inherits_session_and_user(session_key, user_key):
    (call,) = assembled(span({session_key: "c7", user_key: 42}), tool(id=2, parent=1)).calls
    assert (call.session_id, call.user_id) == ("c7", "42")


def test_an_mcp_session_is_not_a_conversation():
    assert convert_span(span(MCP | {"mcp.session.id": "abc"})).session_id == ""


@pytest.mark.parametrize("generic_tool", ["load_skill", "read_skill_resource", "run_skill_script"])
def test_an_agent_skill_is_named_by_its_attribute(generic_tool):
    attributes = {"gen_ai.skill.name": "pdf", "gen_ai.skill.resource.name": "a.py", "process.exit.code": 0}
    call = convert_span(
        tool(generic_tool, attributes | GENAI_CALL, name=f"execute_tool {generic_tool} pdf a.py")
    )
    assert (call.kind, call.name, call.status, call.params) == ("skill", "pdf", "success", ARGS)
    assert json.loads(call.attributes)["gen_ai.tool.name"] == generic_tool


def test_a_skills_script_fails_by_its_exit_code():
    call = convert_span(tool("shell", {"gen_ai.skill.name": "pdf", "process.exit.code": 2}))
    assert (call.status, call.error_code) == ("failed", "exit 2")


def test_a_graph_node_or_a_model_call_that_mentions_tools_is_no_call():
    node = span({"openinference.span.kind": "CHAIN"}, name="tools")
    model_call = chat(1, 1, {"gen_ai.tool.name": "weather", "gen_ai.skill.name": "pdf"}, id=2)
    assert assembled(node, model_call).calls == []


def test_nested_agent_spans_are_one_run():
    agent = {OPERATION: "invoke_agent"}
    (summary,) = assembled(span(agent), span(agent, id=2, parent=1), tool(id=3, parent=2)).summaries
    assert (summary.span_count, summary.calls) == (3, 1)


@pytest.mark.parametrize("attributes", [{OPERATION: "create_agent"}, {"mcp.method.name": "server/discover"}])
def test_a_trace_with_no_work_in_it_adds_to_no_count(attributes):
    rows = assembled(span(attributes | {"gen_ai.request.model": "m"}))
    assert (rows.calls, rows.model_calls) == ([], [])


def genai_model_call(text, tool_name):
    part = (
        {"type": "tool_call", "id": "c1", "name": tool_name}
        if tool_name
        else {"type": "text", "content": text}
    )
    history = [
        {"role": "user", "parts": [{"type": "text", "content": "an earlier request"}]},
        {"role": "user", "parts": [{"type": "text", "content": USER_REQUEST}]},
        {"role": "user", "parts": [{"type": "tool_call_response", "response": "a tool's result"}]},
    ]
    messages = {
        "input.messages": json.dumps(history),
        "output.messages": [{"role": "assistant", "parts": [part]}],
    }
    return {"attributes": {OPERATION: "chat"} | prefixed("gen_ai", messages)}


def strands_model_call(text, tool_name):
    block = {"toolUse": {"toolUseId": "c1", "name": tool_name}} if tool_name else {"text": text}
    events = {
        "gen_ai.user.message": {"content": json.dumps([{"text": USER_REQUEST}])},
        "gen_ai.choice": {"message": json.dumps([block])},
    }
    return {"attributes": {OPERATION: "chat"}, "events": events}


def openinference_model_call(text, tool_name):
    reply = {"tool_calls.0.tool_call.function.name": tool_name} if tool_name else {"content": text}
    user_message = {"role": "user", "contents.0.message_content.text": USER_REQUEST}
    flat_attributes = prefixed("llm.input_messages.0.message", user_message) | prefixed(
        "llm.output_messages.0.message", reply
    )
    return {"attributes": {"openinference.span.kind": "LLM"} | flat_attributes}


def old_openllmetry_model_call(text, tool_name):
    reply = {"tool_calls.0.name": tool_name} if tool_name else {"content": text}
    flat_attributes = prefixed("gen_ai.prompt.0", {"role": "user", "content": USER_REQUEST}) | prefixed(
        "gen_ai.completion.0", reply
    )
    return {"attributes": {"llm.request.type": "chat"} | flat_attributes}


def ai_sdk_model_call(text, tool_name):
    reply = (
        {"toolCalls": json.dumps([{"toolCallId": "c1", "toolName": tool_name}])}
        if tool_name
        else {"text": text}
    )
    prompt = json.dumps([{"role": "user", "content": [{"type": "text", "text": USER_REQUEST}]}])
    return {"attributes": AI_SDK_MODEL_CALL | {"ai.prompt.messages": prompt} | prefixed("ai.response", reply)}


def langfuse_model_call(text, tool_name):
    reply = {"role": "assistant", "tool_calls": [{"id": "c1", "function": {"name": tool_name}}]}
    observation = {
        "type": "generation",
        "input": json.dumps({"messages": [{"role": "user", "content": USER_REQUEST}]}),
        "output": json.dumps(reply) if tool_name else text,
    }
    return {"attributes": prefixed("langfuse.observation", observation)}


@pytest.mark.parametrize("answer", [ANSWER, "42"])
@pytest.mark.parametrize(
    "model_call",
    [
        genai_model_call,
        strands_model_call,
        openinference_model_call,
        old_openllmetry_model_call,
        ai_sdk_model_call,
        langfuse_model_call,
    ],
)
def test_context_and_next_decision_come_from_the_model_calls_around_a_tool(model_call, answer):
    first, second = assembled(
        span(**model_call("", "weather"), id=1),
        tool("weather", id=2, at=1),
        span(**model_call("", "alerts"), id=3, at=2),
        tool("alerts", id=4, at=3),
        span(**model_call(answer, None), id=5, at=4),
    ).calls
    assert (first.context, first.chosen_by, first.next_action, first.next_skill) == (
        USER_REQUEST,
        span_id(1),
        "call_skill",
        "alerts",
    )
    assert (second.context, second.chosen_by, second.next_action, second.next_text) == (
        USER_REQUEST,
        span_id(3),
        "respond",
        answer,
    )


def test_a_request_of_only_digits_is_a_context():
    agent = span({"openinference.span.kind": "AGENT", "input.value": "9007199254740993"})
    assert assembled(agent, tool(id=2, parent=1)).calls[0].context == "9007199254740993"


def test_skillops_attributes_set_fields_and_win_over_the_framework():
    fields = {
        "version": "1.2.0",
        "confidence": 0.5,
        "candidates": ["weather", "air"],
        "confirmed": True,
        "context": USER_REQUEST,
        "params": '{"city":"上海"}',
        "status": "failed",
        "error_class": "business",
        "fallback": "alternate",
        "fallback_of": "00000000000000AB",
        "next_decision": '{"action":"handoff","text":"转人工"}',
        "caller.channel": "app",
        "usage.cost_usd": 0.25,
        "external_ms": 30,
    }
    call = convert_span(tool("weather", GENAI_CALL | prefixed("skillops", fields)))
    assert (call.version, call.confidence, call.candidates) == ("1.2.0", 0.5, '["weather","air"]')
    assert (call.confirmed, call.context, call.params) == (True, USER_REQUEST, '{"city":"上海"}')
    assert (call.status, call.error_class) == ("failed", "business")
    assert (call.fallback, call.fallback_of) == ("alternate", span_id(0xAB))
    assert (call.next_action, call.next_text) == ("handoff", "转人工")
    assert (call.channel, call.cost_usd, call.external_ms) == ("app", 0.25, 30)
    assert "skillops." not in call.attributes


def test_skillops_skill_makes_any_span_a_call():
    call = convert_span(span({"skillops.skill": " refund "}, name="POST /refund"))
    assert (call.kind, call.name, json.loads(call.attributes)) == (
        "skill",
        "refund",
        {"otel.name": "POST /refund"},
    )


@pytest.mark.parametrize("order", [list, reversed])
def test_the_order_of_skillops_attributes_does_not_matter(order):
    route = convert_span(
        span(dict(order([("skillops.kind", "route"), ("skillops.skill", "weather")])), name="router")
    )
    assert (route.kind, route.name, route.next_skill) == ("route", "router", "weather")
    attributes = [("skillops.status", "success"), ("skillops.result", '{"result":"failed"}')]
    assert convert_span(tool("a", dict(order(attributes)))).status == "success"


def test_skillops_attributes_of_the_resource_are_defaults():
    resource = {"skillops.version": "1", "deployment.environment.name": "staging"}
    spans = convert_export(tool(), tool("a", {"skillops.version": "2"}, id=2), resource=resource).spans
    assert [(call.version, call.environment) for call in spans] == [("1", "staging"), ("2", "staging")]


def test_an_unusable_skillops_attribute_is_reported_and_kept():
    result = convert_export(
        tool("a", {"skillops.confidence": 93, "skillops.colour": "red", "skillops.version": "1"})
    )
    (call,), (warning,) = result.spans, result.messages
    assert (result.rejections.total(), call.confidence, call.version) == (0, None, "1")
    assert "skillops.confidence, which must be a number from 0 to 1" in warning
    assert (
        json.loads(call.attributes).items() >= {"skillops.confidence": 93, "skillops.colour": "red"}.items()
    )


# Every dotted key that the formats' source code mentions, and every `skillops.*` attribute.
ATTRIBUTE_KEYS = sorted(
    {
        key
        for folder in (Path(formats.__file__).parent, Path(conversion.__file__).parent)
        for source in folder.glob("*.py")
        for key in re.findall(r'"([a-z_]+(?:\.\w+)+)"', source.read_text())
    }
    | {f"skillops.{name}" for name in [*conversion.FieldSetter(UTC).by_field, "skill", "usage", "caller"]}
)
KIND_ATTRIBUTES = [
    *((OPERATION, word) for word in ("execute_tool", "chat", "invoke_agent")),
    *(("openinference.span.kind", word) for word in ("TOOL", "LLM", "AGENT")),
    *(("langfuse.observation.type", word) for word in ("tool", "generation")),
    *(("ai.operationId", word) for word in ("ai.toolCall", "ai.streamText.doStream", "ai.streamText")),
    ("traceloop.span.kind", "tool"),
    ("mcp.method.name", "tools/call"),
    *(("langsmith.span.kind", word) for word in ("tool", "llm", "chain")),
    ("spring.ai.kind", "tool_call"),
    ("gcp.vertex.agent.llm_request", "{}"),
    ("gen_ai.request.model", "m"),
]
EVENT_NAMES = ("gen_ai.choice", "gen_ai.user.message", "gen_ai.tool.message", "exception")
# Every plain word that they mention.
MEANINGFUL_WORDS = st.sampled_from(
    sorted(
        {
            word
            for source in Path(formats.__file__).parent.glob("*.py")
            for word in re.findall(r'"([\w-]+)"', source.read_text())
        }
    )
)
NESTED_VALUES = st.recursive(
    MEANINGFUL_WORDS | st.integers(-2, 2**40) | st.booleans() | st.floats(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(MEANINGFUL_WORDS, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=60)
@given(NESTED_VALUES, st.booleans())
def test_a_value_of_any_shape_under_any_key_loses_no_span(value, as_text):
    """A crash would lose the whole export, because exporters do not resend after a 500."""
    value = json.dumps(value) if as_text else value
    rng = random.Random(repr(value))
    events = {name: dict.fromkeys(("message", "content", "exception.type"), value) for name in EVENT_NAMES}
    spans = [
        span(
            dict.fromkeys(rng.sample(ATTRIBUTE_KEYS, len(ATTRIBUTE_KEYS) // 3), value) | {key: word},
            id=n,
            events=events,
        )
        for n, (key, word) in enumerate(KIND_ATTRIBUTES, 1)
    ]
    result = conversion.convert(otlp_json.groups(encode(request(*spans), JSON)), UTC)
    rows = assemble_all([consumer.decode_batch(msgspec.msgpack.encode(result.spans))], AssemblyRules())
    assert rows.summaries[0].span_count == len(KIND_ATTRIBUTES)
