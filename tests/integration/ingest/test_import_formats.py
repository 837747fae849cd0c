"""Importing Claude Code sessions, Jaeger and Tempo downloads and OTLP logs."""

import base64
import json
from datetime import timedelta

import httpx
import pytest

from ingest.importer.chat_events import DEFAULT_ERROR_PATTERN
from ingest.importer.runner import Importer
from skillops.core import api_client
from tests.support.members import T0

T0_US = int(T0.timestamp()) * 10**6


@pytest.fixture
def run_import(admin, tmp_path, monkeypatch):
    def answer(_transport, request):
        headers = {key: value for key, value in request.headers.items() if key == "content-encoding"}
        response = admin.api.generic(
            request.method, request.url.path, request.read(), "application/json", headers=headers
        )
        return httpx.Response(response.status_code, content=response.content)

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", answer)

    def run_import(files):
        """Import a folder of these files, each a list of records, and return the summary."""
        for name, records in files.items():
            (path := tmp_path / "projects" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text("".join(json.dumps(record) + "\n" for record in records))
        with api_client.Client("http://127.0.0.1", admin.token) as client:
            importer = Importer(client, [tmp_path / "projects"], DEFAULT_ERROR_PATTERN)
            importer.run()
        admin.wait_until_stored()
        assert importer.report.rejected == {}
        return importer.summary()

    return run_import


def lines(*contents, prefix="u", **fields):
    return [
        {"sessionId": "s1", "uuid": f"{prefix}{n}", "parentUuid": f"{prefix}{n - 1}" if n else None}
        | {"timestamp": (T0 + timedelta(seconds=n)).isoformat(), **content, **fields}
        for n, content in enumerate(contents)
    ]


def user(content, **fields):
    return {"type": "user", "message": {"role": "user", "content": content}, **fields}


def reply(message_id, block, output_tokens=10):
    usage = {"input_tokens": 5, "cache_read_input_tokens": 95, "output_tokens": output_tokens}
    message = {"role": "assistant", "id": message_id, "model": "claude-haiku-4-5", "usage": usage}
    return {"type": "assistant", "message": message | {"content": [block]}}


def text(words):
    return {"type": "text", "text": words}


def use(call_id, name, **params):
    return {"type": "tool_use", "id": call_id, "name": name, "input": params}


def result(call_id, content, is_error=False):
    return user([{"type": "tool_result", "tool_use_id": call_id, "content": content, "is_error": is_error}])


def command(name, args=""):
    return user(f"<command-name>/{name}</command-name>\n<command-args>{args}</command-args>")


SESSION = lines(
    command("model"),
    user("<local-command-stdout>Set model</local-command-stdout>"),
    user([text("<ide_opened_file>a.py</ide_opened_file>"), text("Ship it")]),
    reply("m1", text("On it."), output_tokens=1),
    reply("m1", use("a", "Skill", skill="release"), output_tokens=1),
    result("a", "Launching skill: release"),
    user([text("Base directory for this skill: /skills/release")], isMeta=True),
    reply("m1", use("b", "mcp__wiki__search", q="notes")),
    result("b", [text('{"ok": false, "error": "index is down"}')]),
    {"type": "system", "content": "Running a hook"},
    reply("m2", use("c", "Write")),
    result("c", "The user doesn't want to proceed with this tool use.", is_error=True),
    command("release", "2.0"),
    user([text("Base directory for this skill: /skills/release")], isMeta=True),
    reply("m3", use("d", "Bash", command="sleep 99")),
    result("d", "[Request interrupted by user for tool use]", is_error=True),
    user([text("[Request interrupted by user for tool use]")]),
)
SUB_AGENT = lines(
    user("Find the log"),
    reply("m4", use("e", "Read")),
    result("e", "Error calling tool: a line of the log"),
    prefix="a",
    isSidechain=True,
    agentId="a1",
)


def test_a_session_counts_once_however_it_grows_or_is_resumed(run_import, admin):
    run_import({"shop/s1.jsonl": SESSION[:5]})
    summary = run_import(
        {
            "shop/s1.jsonl": [{"type": "file-history-snapshot"}, *SESSION, SESSION[-3]],
            "shop/s2.jsonl": [{"type": "summary", "leafUuid": "u9"}, *lines(*SESSION[:12], sessionId="s2")],
            "shop/s1/subagents/agent-a1.jsonl": SUB_AGENT,
            "shop/s1/subagents/agent-a1.meta.json": [{"agentType": "Explore"}],
            "shop/s1/tool-results/b.json": [{"messages": "anything"}],
        }
    )
    assert "Skipped 1 file" in summary
    calls = sorted(admin.get("calls")["results"], key=lambda call: call["start_time"])
    calls = [admin.calls(call["trace_id"])[call["span_id"]] for call in calls]
    keys = ("skill", "server", "trigger", "status", "context")
    assert [tuple(call[key] or None for key in keys) for call in calls] == [
        ("Read", "built-in", None, "success", "Find the log"),
        ("release", None, "model", "success", "Ship it"),
        ("search", "wiki", None, "failed", "Ship it"),
        ("Write", "built-in", None, "failed", "Ship it"),
        ("release", None, "user", "success", "/release 2.0"),
        ("Bash", "built-in", None, "cancelled", "/release 2.0"),
    ]
    assert ({call["agent"] for call in calls}, calls[3]["error_class"]) == ({"claude-code"}, "permission")
    total = admin.get("costs/summary")["current"]
    assert (total["model_calls"], total["input_tokens"], total["output_tokens"]) == (4, 400, 40)


def test_jaeger_and_tempo_downloads_of_one_trace_count_once(run_import, admin):
    trace_id, span_id, tool = "0" + "a" * 31, "0" + "b" * 15, {"gen_ai.tool.name": "pods"}
    tags = [{"key": key, "value": value} for key, value in tool.items()]
    failure = [{"key": "event", "value": "exception"}, {"key": "exception.message", "value": "forbidden"}]
    jaeger_span = {
        **{"traceID": trace_id[1:], "spanID": span_id[1:], "startTime": T0_US, "duration": 90_000},
        **{"processID": "p1", "references": [{"refType": "CHILD_OF", "spanID": "c" * 16}]},
        "tags": [*tags, {"key": "error", "type": "bool", "value": True}],
        "logs": [{"timestamp": T0_US, "fields": failure}],
    }
    trace = {"traceID": trace_id, "spans": [jaeger_span], "processes": {"p1": {"serviceName": "ops"}}}
    run_import({"jaeger.json": [{"data": [trace]}]})

    def tempo_span(hex_id):
        ids = {"traceId": trace_id, "spanId": hex_id}
        return {key: base64.b64encode(bytes.fromhex(value)).decode() for key, value in ids.items()} | {
            **{"startTimeUnixNano": T0_US * 1000, "status": {"code": "STATUS_CODE_ERROR"}},
            "attributes": [{"key": key, "value": {"stringValue": value}} for key, value in tool.items()],
        }

    batch = {"instrumentationLibrarySpans": [{"spans": [tempo_span(span_id), tempo_span("d" * 16)]}]}
    run_import({"tempo.json": [{"batches": [batch]}, {"trace": {"resourceSpans": [batch]}}]})
    calls = admin.calls(trace_id)
    assert {key: call["status"] for key, call in calls.items()} == {span_id: "failed", "d" * 16: "failed"}
    keys = ("skill", "agent", "duration_ms", "error_message", "parent_span_id")
    assert [calls[span_id][key] for key in keys] == ["pods", "ops", 90, "forbidden", "c" * 16]


def test_log_records_are_read_and_a_repeated_export_counts_once(run_import, admin):
    attributes = {"event.name": "claude_code.tool_result", "tool_name": "Read", "session.id": "s1"}
    pairs = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
    record = {"timeUnixNano": str(T0_US * 1000), "attributes": pairs}
    export = {"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}]}]}
    assert "Imported 2 log records" in run_import({"logs.jsonl": [export, export]})
    assert admin.skills()["Read"]["calls"] == 1
