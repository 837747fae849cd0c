"""`skillops import` against a running server.

In a chat log, `asks("a")` is the assistant's call of the tool "weather" with the call id "a", `result` is the
tool's answer, and `says` is the assistant's text. T0 is the time of an `event()`.
"""

import gzip
import io
import json
import re
import subprocess

import pytest
from django.core.management import call_command

from ingest.importer import chat_logs, senders
from ingest.importer.chat_events import DEFAULT_ERROR_PATTERN, ChatConverter
from skillops.core import times
from skillops.core.errors import InvalidRequest
from tests.support.chat_logs import TOOLS, asks, result, says, user
from tests.support.members import T0, event
from tests.support.paths import CAPTURES

CAPTURE = CAPTURES / "vercel-ai-7"


@pytest.fixture(scope="module")
def api(server):
    return server.api(project="导入 Shop")


@pytest.fixture
def run_import(server, api, tmp_path):
    def run_import(content, *options, name="log.jsonl"):
        path, output, status = tmp_path / name, io.StringIO(), 0
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        try:
            call_command("import", str(path), *options, url=server.url, token=api.token, stdout=output)
        except SystemExit as stop:
            status = stop.code
        return status, output.getvalue().replace(f"{tmp_path}/", "")

    return run_import


def json_lines(*records):
    return "".join(
        f"{record if isinstance(record, str) else json.dumps(record, ensure_ascii=False)}\n"
        for record in records
    )


def traces_of(api, log):
    api.wait_until_stored()
    events = ChatConverter(re.compile(DEFAULT_ERROR_PATTERN)).events(chat_logs.read(log))
    return [api.read(f"traces/{trace}") for trace in dict.fromkeys(event["trace_id"] for event in events)]


def test_rejected_lines_are_named_and_the_rest_is_stored(run_import, api, monkeypatch):
    monkeypatch.setattr(senders, "BATCH_SPANS", 2)
    good_events = [
        event(f"s{n}", trace_id="mixed", at=n, params={"order": 9007199254740993}) for n in range(3)
    ]
    without_skill = event("bad", skill="")
    status, output = run_import(
        json_lines(
            '{"trace_id": "cut',
            good_events[0],
            "",
            without_skill,
            without_skill,
            good_events[1],
            7,
            good_events[2],
        )
    )
    assert status == 1
    assert "Imported 3 spans into 导入 Shop." in output
    assert f"From {T0:%FT%H}:00:00Z to {T0:%FT%H}:00:02Z" in output
    assert "/p/%E5%AF%BC%E5%85%A5-shop?from=" in output
    assert "log.jsonl, line 1: not valid JSON" in output
    assert "log.jsonl, lines 4-5: skill is required" in output
    assert "log.jsonl, line 7: not an event" in output
    api.wait_until_stored()
    assert [call["params"] for call in api.read("traces/mixed")["calls"]] == [{"order": 9007199254740993}] * 3


def test_an_item_of_a_document_is_named(run_import):
    events = [event(trace_id="document"), {"trace_id": "document"}]
    assert "line 1 (item 2): span_id is required" in run_import(json.dumps(events))[1]
    assert "line 9: span_id is required" in run_import(json.dumps({"events": events}, indent=2))[1]


def test_otlp_documents_and_lines(run_import, api):
    expected = json.loads((CAPTURE / "expected.json").read_text())
    export = json.loads((CAPTURE / "001.json").read_text())
    status, output = run_import(gzip.compress(json.dumps(export, indent=1).encode()), name="traces.json.gz")
    assert (status, f"Imported {expected['span_count']} spans" in output) == (0, True)

    def export_of(span):
        return {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}

    export_from_1970 = export_of({"traceId": "a" * 32, "spanId": "b" * 16, "startTimeUnixNano": "1"})
    status, output = run_import(
        json_lines(export, export_from_1970, {"resourceMetrics": []}, export_of({"name": 3}), export)
    )
    assert (status, f"Imported {2 * expected['span_count']} spans" in output) == (1, True)
    assert re.search(r"line 2: 1 of 1 span: .*1970", output)
    assert "line 4: 1 of 1 span: `name` must be a string" in output
    assert "Skipped 1 export" in output
    api.wait_until_stored()
    calls = api.read(f"traces/{expected['main_trace_id']}")["calls"]
    assert sorted(call["skill"] for call in calls) == ["order_query", "order_query", "weather_query"]


def test_a_call_has_its_five_facts_and_a_grown_conversation_adds_only_the_new_part(run_import, api):
    messages = [user("北京下雨吗"), asks("a", "{oops"), result("a", "ValueError: no city")]
    log = {"id": "grown", "model": "gpt-4o", "user": "u1", "tools": TOOLS, "messages": messages}
    assert run_import(json_lines(log))[0] == 0
    messages += [asks("a", '{"city": "北京"}'), result("a", '{"rain": true}'), says("有雨")]
    messages += [user("谢谢"), says("不客气")]
    assert run_import(json_lines(log))[0] == 0

    first, second = traces_of(api, log)
    assert (first["session_id"], first["user_id"], first["span_count"]) == ("grown", "u1", 6)
    assert (second["session_id"], second["calls"], second["span_count"]) == ("grown", [], 2)
    failed, retry = first["calls"]
    assert (failed["status"], failed["error_class"], failed["params"]) == ("failed", "param", "{oops")
    assert failed["next_decision"] == {"action": "retry", "skill": "weather"}
    assert (retry["context"], retry["candidates"]) == ("北京下雨吗", ["weather", "orders"])
    assert (retry["params"], retry["result"]) == ({"city": "北京"}, {"rain": True})
    assert retry["next_decision"] == {"action": "respond", "text": "有雨"}
    assert (retry["fallback"], retry["duration_ms"]) == ("retry", None)
    assert retry["attributes"] == {"tool.json_schema": {"type": "object"}, "tool.description": "查天气"}


def test_a_call_gets_its_result_from_a_later_import(run_import, api):
    messages = [user("查"), asks("a", '{"city": "上海"}')]
    log = {"id": "cut short", "messages": messages}
    run_import(json_lines(log))
    assert [call["status"] for call in traces_of(api, log)[0]["calls"]] == ["paused"]

    longer_log = log | {"messages": [*messages, result("a", "晴")]}
    for version_of_log in (longer_log, log):
        run_import(json_lines(version_of_log))
        [trace] = traces_of(api, log)
        assert [(call["status"], call["result"]) for call in trace["calls"]] == [("success", "晴")]
        assert (trace["span_count"], len(api.read("calls", session_id="cut short")["results"])) == (3, 1)


def test_an_undated_log_keeps_the_date_of_its_first_import(run_import, api, monkeypatch):
    log = {"id": "undated", "messages": [user("查"), asks("a"), result("a", "ok"), says("好"), user("再见")]}
    days_ago = times.now_us() - 3 * times.DAY
    with monkeypatch.context() as patch:
        patch.setattr(times, "now_us", lambda: days_ago)
        run_import(json_lines(log))
    first_traces = traces_of(api, log)
    status, output = run_import(json_lines(log))
    assert traces_of(api, log) == first_traces
    assert [trace["span_count"] for trace in first_traces] == [4, 1]
    assert (status, "No times in 1 conversation" in output, "from=" in output) == (0, True, False)


def test_a_terminal_gets_a_progress_bar(run_import, monkeypatch, capsys):
    for name, value in {"TTY_COMPATIBLE": "1", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)
    content = json_lines(event(trace_id="progress")).encode()
    run_import(content, name="[b]日志.jsonl")
    assert re.search(rf"\[b\]日志.jsonl .*━.*{len(content)}/{len(content)} bytes", capsys.readouterr().err)


def test_the_error_pattern_can_be_set(run_import, api):
    log = [user("查"), asks("a"), result("a", "查询失败"), asks("b"), result("b", "Error: none")]
    assert run_import(json.dumps(log, indent=2), "--error-pattern", "失败")[0] == 0
    assert [call["status"] for call in traces_of(api, log)[0]["calls"]] == ["failed", "success"]
    with pytest.raises(InvalidRequest, match="not a regular expression"):
        run_import("[]", "--error-pattern", "(")


def test_a_batch_over_the_request_limit_is_split(run_import, monkeypatch):
    monkeypatch.setattr(senders, "BATCH_BYTES", 2**30)
    huge_event = event("huge", trace_id="limit", result="x" * 2**26)
    status, output = run_import(
        json_lines(event("a", trace_id="limit"), huge_event, event("b", trace_id="limit"))
    )
    assert (status, "Imported 2 spans" in output) == (1, True)
    assert re.search("line 2: a span of .* is over the server's request limit", output)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("", "holds nothing"),
        (json_lines(event()).encode("utf-16"), "not UTF-8"),
        ("a,b\n1,2\n", "not valid JSON"),
    ],
)
def test_an_unusable_file_gets_one_reason(run_import, content, reason):
    status, output = run_import(content)
    assert (status, output.count(reason)) == (1, 1)


def test_the_command_reads_its_environment_and_makes_no_data_folder(server, api, tmp_path):
    env = server.env | {"SKILLOPS_DATA_DIR": str(tmp_path / "data"), "SKILLOPS_URL": server.url}

    env["PYTHONIOENCODING"] = "ascii"  # a terminal that cannot show the project's name

    def import_with(token):
        command = [*server.command, "import", "/dev/stdin"]
        options = {"input": json_lines(event(trace_id="piped")), "env": env | {"SKILLOPS_TOKEN": token}}
        return subprocess.run(command, capture_output=True, text=True, **options)

    accepted_run = import_with(api.token)
    assert (
        accepted_run.returncode,
        accepted_run.stderr,
        accepted_run.stdout.startswith("Imported 1 span "),
    ) == (0, "", True)
    refused_run = import_with(server.api(project="导入 Shop", role="viewer", user="viewer").token)
    assert (refused_run.returncode, refused_run.stdout) == (1, "")
    assert re.fullmatch(r"skillops: The viewer role may not .*\n", refused_run.stderr)
    assert not (tmp_path / "data").exists()
