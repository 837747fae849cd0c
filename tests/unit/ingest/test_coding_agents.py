"""Coding agents' logs and spans, from decoding to calls. The captures' README says what each agent did."""

import gzip
import json
from collections import defaultdict
from datetime import UTC
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ingest.process.assembly import AssemblyRules, assemble_all
from ingest.receive.formats import coding_agents
from ingest.receive.otlp import conversion, logs, protobuf
from ingest.receive.otlp import json as otlp_json
from tests.support.otel import TRACE, chat, logs_request, record, request, span, span_id
from tests.support.paths import CAPTURES

FIRST_PROMPT = "Write the release notes for ticket T-1"
CLAUDE_CALLS = [
    ("release-notes", "", "model", "success"),
    ("Bash", "built-in", "", "failed"),
    ("get_ticket", "tracker", "", "success"),
    ("Write", "built-in", "", "failed"),
    ("triage", "", "user", "success"),
    ("close_ticket", "tracker", "", "failed"),
]
CODEX_CALLS = [
    ("release-notes", "", "model", "success"),
    ("exec_command", "built-in", "", "failed"),
    ("get_ticket", "tracker", "", "success"),
    ("exec_command", "built-in", "", "failed"),
    ("exec_command", "built-in", "", "success"),
    ("triage", "", "user", "success"),
    ("close_ticket", "tracker", "", "failed"),
]
GEMINI_CALLS = [  # without a terminal, it passes a slash command to the model as text
    ("release-notes", "", "model", "success"),
    ("run_shell_command", "built-in", "", "failed"),
    ("get_ticket", "tracker", "", "success"),
    ("changelog", "", "model", "failed"),
    ("read_file", "built-in", "", "failed"),
    ("close_ticket", "tracker", "", "failed"),
]


def convert(codec, body, is_logs):
    result = conversion.convert(
        logs.read(codec.log_groups(body)).groups if is_logs else codec.groups(body), UTC
    )
    assert not result.messages
    return result.spans


@cache
def captured(name, signal=""):
    spans = []
    for path in sorted((CAPTURES / "coding-agents" / name).glob(f"*{signal}.*.gz")):
        codec = otlp_json if ".json" in path.suffixes else protobuf
        spans += convert(codec, gzip.decompress(path.read_bytes()), ".logs" in path.suffixes)
    return spans


def sent(document):
    return convert(otlp_json, json.dumps(document).encode(), "resourceLogs" in document)


def assembled(spans):
    """Return the calls, model calls and trace summaries, each in order of time."""
    traces = defaultdict(list)
    for stored in spans:
        traces[stored.trace_id].append(stored)
    rows = assemble_all(traces.values(), AssemblyRules())
    tables = rows.calls, rows.model_calls, rows.summaries
    return [
        sorted((row for row in table if not row.deleted), key=lambda row: row.start_us) for table in tables
    ]


def outline(calls):
    return [(call.skill, call.server, call.trigger, call.status) for call in calls]


@pytest.mark.parametrize(
    ("name", "expected_calls", "answered", "refused", "cost_of_each"),
    [
        ("claude-code", CLAUDE_CALLS, 7, 1, 0.002355),
        ("claude-code-spans", CLAUDE_CALLS, 8, 0, 0.002355),
        ("codex", CODEX_CALLS, 7, 1, 0.001075),
        ("codex-spans", CODEX_CALLS, 7, 1, 0.001075),
        ("gemini-cli", GEMINI_CALLS, 7, 1, None),
    ],
)
def test_a_real_agents_calls_and_tokens_count_once(name, expected_calls, answered, refused, cost_of_each):
    calls, model_calls, _ = assembled(captured(name) * 2)

    assert outline(calls) == expected_calls
    assert [call.context for call in calls if call.skill.endswith("_ticket")] == [
        FIRST_PROMPT,
        "$triage T-1" if "codex" in name else "/triage T-1",
    ]
    assert (calls[2].params, calls[-1].params) == ('{"id":"T-1"}', '{"id":"T-1"}')
    assert "the ticket is locked" in calls[-1].error_message
    assert len({(call.session_id, call.agent) for call in calls}) == 1 and calls[0].session_id
    usage = [(row.input_tokens, row.cached_input_tokens, row.output_tokens) for row in model_calls]
    assert usage == [(1000, 600, 50)] * answered + [(None, None, None)] * refused
    assert not cost_of_each or sum(row.cost_usd or 0 for row in model_calls) == pytest.approx(
        answered * cost_of_each
    )
    assert not [stored.name for stored in captured(name) if stored.role == "unrecognised"]


@pytest.mark.parametrize("name", ["claude-code", "claude-code-spans"])
def test_each_prompt_of_claude_code_is_a_trace_with_its_reply(name):
    calls, model_calls, (first, second) = assembled(captured(name))

    assert (first.request, first.reply, first.calls) == (FIRST_PROMPT, "Here are the release notes.", 4)
    assert (second.request, second.calls) == ("/triage T-1", 2)
    assert [call.chosen_by for call in calls[:3]] == [row.span_id for row in model_calls[:3]]
    assert (calls[3].error_class, calls[3].error_code) == ("permission", "denied")


def test_no_model_call_is_charged_with_the_users_own_choice():
    calls, _, _ = assembled(captured("codex"))
    assert [call.chosen_by for call in calls if call.trigger == "user"] == [""]


def test_claude_codes_spans_alone_take_status_and_duration_from_the_execution():
    calls, model_calls, _ = assembled(captured("claude-code-spans", "traces"))

    assert outline(calls) == [call for call in CLAUDE_CALLS if call[2] != "user"]
    assert (round(calls[1].duration_ms), calls[1].error_message) == (111, "Shell command failed")
    assert (calls[2].result, calls[3].duration_ms) == ('"T-1: fix the login page"', None)
    assert [row.input_tokens for row in model_calls] == [1000] * 8


@pytest.mark.parametrize(("name", "count"), [("codex-spans", 6), ("gemini-cli", 5)])
def test_other_agents_spans_count_if_their_logs_do_not_arrive(name, count):
    assert len(assembled(captured(name, "traces"))[0]) == count


def test_what_claude_code_withholds_is_not_taken_for_content():
    calls, _, summaries = assembled(captured("claude-code-private"))

    names = ["custom_skill", "Bash", "mcp_tool", "Write", "custom_skill", "mcp_tool"]
    assert [(call.skill, call.trigger) for call in calls] == [
        (name, call[2]) for name, call in zip(names, CLAUDE_CALLS, strict=True)
    ]
    assert [(row.request, row.reply) for row in summaries] == [("", "")] * 2


def claude(name, at, **attributes):
    ids = {"session.id": "s", "prompt.id": "p", "user.id": "laptop", "user.account_uuid": "ann"}
    return record(f"claude_code.{name}", ids | attributes, at=at)


def test_logs_without_a_trace_id_count_once_beside_the_spans():
    tokens = {"model": "claude-sonnet-4-5", "input_tokens": 9, "output_tokens": 2, "request_id": "r"}
    tool = {"tool_name": "mcp__git__log", "tool_use_id": "t"}
    traced = request(
        span({"span.type": "interaction", "session.id": "s"}, name="claude_code.interaction", ms=3000),
        span({"span.type": "llm_request", **tokens}, name="claude_code.llm_request", id=2, parent=1),
        span({"span.type": "tool", "session.id": "s", **tool}, name="claude_code.tool", id=3, parent=1, at=1),
    )
    logged = logs_request(
        claude("api_request", 0.1, duration_ms=100, **tokens),
        claude("tool_result", 1.1, duration_ms=50, success="false", tool_input='{"n":1}', **tool),
    )

    (call,), model_calls, _ = assembled(sent(traced) + sent(logged))

    assert outline([call]) == [("log", "git", "", "failed")]
    assert (call.params, call.user_id) == ('{"n":1}', "ann")
    assert [row.trace_id for row in model_calls] == [call.trace_id] != [TRACE]


def test_claude_codes_spans_are_known_by_their_names():
    traced = request(
        span({"user_prompt": "List"}, name="claude_code.interaction", ms=3000),
        span({"tool_name": "Bash"}, name="claude_code.tool", id=2, parent=1, ms=900),
        span({"success": False}, name="claude_code.tool.execution", id=3, parent=2, ms=40),
    )

    (call,), _, _ = assembled(sent(traced))

    assert (call.server, call.status, call.duration_ms, call.context) == ("built-in", "failed", 40, "List")


@pytest.mark.parametrize(
    ("name", "at", "session", "count"),
    [
        ("search", 1, "s", 1),
        ("mcp_crm_search", 1, "s", 1),
        ("web_search", 1, "s", 2),
        ("search", 5, "s", 2),
        ("search", 1, "other", 2),
    ],
)
def test_without_ids_a_span_and_a_record_are_matched_by_session_name_and_time(name, at, session, count):
    traced = {"gen_ai.operation.name": "tool_call", "gen_ai.tool.name": name, "session.id": session}
    logged = {"session.id": "s", "function_name": "search", "mcp_server_name": "crm", "duration_ms": 100}
    spans = sent(logs_request(record("gemini_cli.tool_call", logged, at=1.1)))
    spans += sent(request(span(traced, name="tool_call", at=at), resource={"service.name": "gemini-cli"}))

    calls, _, _ = assembled(spans)

    assert sorted(call.server for call in calls) == ["", "crm"][-count:]


def test_activations_are_paired_with_their_own_tool_calls():
    def tool(at, skill, success):
        params = json.dumps({"skill": skill})
        return claude("tool_result", at, tool_name="Skill", tool_input=params, success=success, duration_ms=5)

    def activated(at, skill, trigger="claude-proactive"):
        return claude("skill_activated", at, invocation_trigger=trigger, **{"skill.name": skill})

    records = [activated(1, "pdf", "user-slash"), tool(2, "pdf", "false"), activated(3, "pdf")]
    records += [activated(3, "csv"), tool(3.001, "csv", "true"), tool(4, "pdf", "true")]

    calls, _, _ = assembled(sent(logs_request(*records)))

    assert [(call.skill, call.trigger, call.status) for call in calls] == [
        ("pdf", "user", "success"),
        ("pdf", "model", "failed"),
        ("csv", "model", "success"),
        ("pdf", "model", "success"),
    ]


@pytest.mark.parametrize(
    ("decision", "status", "error_class"), [("denied", "failed", "permission"), ("abort", "cancelled", "")]
)
def test_a_denial_and_its_result_are_one_call(decision, status, error_class):
    ids = {"conversation.id": "c", "tool_name": "shell", "call_id": "1"}
    result = {"arguments": '{"cmd":"rm x"}', "duration_ms": "9", "success": "false", "output": "rejected"}
    records = (
        record("codex.tool_decision", ids | {"decision": decision}),
        record("codex.tool_result", ids | result),
    )

    (call,), _, _ = assembled(sent(logs_request(*records)))

    assert (call.status, call.error_class, call.params) == (status, error_class, '{"cmd":"rm x"}')


def test_gemini_clis_activation_before_its_prompt_is_the_users_and_equal_calls_stay_apart():
    def gemini(name, at, **attributes):
        return record(f"gemini_cli.{name}", {"prompt_id": "s########1", **attributes}, at=at)

    activation = gemini("tool_call", 0, function_name="activate_skill", function_args='{"name":"pdf"}')
    listing = gemini("tool_call", 2, function_name="list_directory", duration_ms=1)
    records = activation, gemini("user_prompt", 1, prompt="Use the skill pdf"), listing, listing

    calls, _, _ = assembled(sent(logs_request(*records, resource={"session.id": "s", "enduser.id": "ann"})))

    assert [(call.skill, call.trigger) for call in calls] == [("pdf", "user"), *[("list_directory", "")] * 2]
    assert {(call.context, call.session_id, call.user_id) for call in calls} == {
        ("Use the skill pdf", "s", "ann")
    }


KEYS = [
    *("prompt", "response", "response_text", "query_source", "duration_ms", "tool_name", "function_name"),
    *("tool_input", "tool_parameters", "output", "metadata", "decision", "success", "error", "skill.name"),
    *("request_id", "input_tokens", "input_token_count", "session.id", "call_id", "mcp_server", "model"),
]
VALUES = [
    0,
    -1,
    1.5,
    True,
    "",
    "Skill",
    "reject",
    "false",
    "mcp__",
    "[1]",
    '{"skill":[]}',
    [1],
    {"exitCode": []},
]


@settings(max_examples=60, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(sorted(coding_agents._READERS)),
            st.dictionaries(st.sampled_from(KEYS), st.sampled_from(VALUES), min_size=6),
        ),
        max_size=8,
    )
)
def test_attributes_of_any_type_are_read_without_an_error(records):
    context = {"traceId": TRACE, "spanId": span_id(1)}
    calls, _, _ = assembled(sent(logs_request(*(record(*fields, **context) for fields in records))))
    assert len(calls) <= len(records)


def test_a_model_call_that_is_traced_apart_with_the_same_tokens_counts_once():
    attributes = {"gen_ai.operation.name": "llm_call", "gen_ai.agent.name": "gemini-cli"}
    response = {"model": "gemini-2.5-pro", "input_token_count": 9, "output_token_count": 2, "duration_ms": 90}
    resource = {"service.name": "gemini-cli"}
    logged = logs_request(
        record("gemini_cli.api_request", traceId=TRACE, spanId=span_id(1)),
        record("gemini_cli.api_response", response, at=0.095),
        resource=resource,
    )

    _, model_calls, _ = assembled(sent(request(chat(9, 2, attributes), resource=resource)) + sent(logged))

    assert [(row.model, row.input_tokens) for row in model_calls] == [("gemini-2.5-pro", 9)]
