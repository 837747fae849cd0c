"""Inputs that the first release misread: captures of real frameworks, and cases after public bug reports."""

import json
from collections import Counter, defaultdict
from datetime import UTC

import pytest

from ingest.process.assembly import AssemblyRules, assemble_all
from ingest.receive import events
from ingest.receive.otlp import conversion, protobuf
from ingest.receive.otlp import json as otlp_json
from skillops.telemetry.rows import TraceRows
from tests.support.paths import CAPTURES

REPORTED = {
    path.parent.name: case
    for path in sorted(CAPTURES.glob("reported/*/case.json"))
    if (case := json.loads(path.read_text()))["send"] in ("otlp", "events")
    and case["expect"].keys() <= {"skills", "calls", "usage"}
}


def otlp_spans(path):
    codec = otlp_json if path.suffix == ".json" else protobuf
    return conversion.convert(codec.groups(path.read_bytes()), UTC).spans


def assemble(spans):
    traces = defaultdict(list)
    for span in spans:
        traces[span.trace_id].append(span)
    rows = assemble_all(traces.values(), AssemblyRules())
    tables = (rows.calls, rows.model_calls, rows.summaries, rows.findings)
    return TraceRows(*([row for row in table if not row.deleted] for table in tables))


def usage(rows):
    names = ("input_tokens", "output_tokens", "cached_input_tokens", "cost_usd")
    totals = {name: sum(getattr(row, name) or 0 for row in rows.model_calls) for name in names}
    return totals | {"llm_calls": len(rows.model_calls)}


def misread(name):
    folder = CAPTURES / "misread" / name
    rows = assemble(span for path in sorted(folder.glob("0*")) for span in otlp_spans(path))
    return rows, json.loads((folder / "expected.json").read_text())["expected"]


@pytest.mark.parametrize("name", REPORTED)
def test_a_reported_case(name):
    case, path = REPORTED[name], CAPTURES / "reported" / name / "input.json"
    rows = assemble(otlp_spans(path) if case["send"] == "otlp" else events.read(path.read_bytes(), UTC)[0])
    expected = case["expect"]
    if "skills" in expected:
        failed = Counter(call.skill for call in rows.calls if call.status == "failed")
        counts = Counter(call.skill for call in rows.calls)
        assert {skill: {"calls": n, "failed": failed[skill]} for skill, n in counts.items()} == expected[
            "skills"
        ]
    for skill, fields in expected.get("calls", {}).items():
        call = next(call for call in rows.calls if call.skill == skill)
        assert {field: json.loads(getattr(call, field)) for field in fields} == fields
    expected_usage = expected.get("usage", {})
    assert {key: usage(rows)[key] for key in expected_usage} == pytest.approx(expected_usage, rel=0.005)


@pytest.mark.parametrize("name", ["langchain-openinference", "langchain-own-otel"])
def test_langchain(name):
    rows, expected = misread(name)
    calls = Counter((call.skill, call.params) for call in rows.calls)
    found = [[skill, json.loads(params), count] for (skill, params), count in calls.items()]
    assert sorted(found, key=str) == sorted(expected["calls_skill_params_count"], key=str)
    failures = [(call.skill, call.error_class) for call in rows.calls if call.status == "failed"]
    assert failures == [(skill, "system") for skill in expected["failed"]]
    assert {call.user_id for call in rows.calls} == {expected["user_id"]}
    assert {call.session_id for call in rows.calls} == set(expected["sessions"])
    assert {call.context for call in rows.calls} >= set(expected.get("contexts", ()))
    assert {call.skill: call.agent for call in rows.calls}.items() >= {
        ("invoice", "billing"),
        ("ask_billing", "support"),
    }
    assert Counter(kind for row in rows.findings for kind in row.kinds) == expected["findings"]
    expected["llm_calls"] = expected["model_calls"]
    assert usage(rows) == pytest.approx({key: expected[key] for key in usage(rows)})


def test_openai_agents_streams_a_reply_and_hands_off():
    rows, expected = misread("openai-agents")
    streamed, handed_off = expected
    assert {row.trace_id: row.reply for row in rows.summaries}[streamed] == expected[streamed]["reply"]
    (call,) = [call for call in rows.calls if call.trace_id == handed_off]
    assert (call.skill, call.agent) == ("invoice", "billing")
    assert call.routing_cost_usd == pytest.approx(expected[handed_off]["routing_cost_usd"])


def test_an_mcp_error_that_only_its_text_shows():
    rows, expected = misread("openai-agents-mcp")
    (call,) = [call for call in rows.calls if call.trace_id == expected["trace"]]
    assert (call.skill, call.status, call.error_class) == ("refund_order", "failed", "system")


def test_calls_that_the_ai_sdk_rejected():
    rows, expected = misread("aisdk-rejected-calls")
    for trace_id, facts in expected.items():
        (call,) = [call for call in rows.calls if call.trace_id == trace_id]
        assert (call.skill, call.status, call.error_class) == (facts["skill"], "failed", "param")
        assert (call.params, call.next_text) == ('{"order_id":"A1"}', "It is paid.")
        assert call.routing_cost_usd > 0
        assert [
            row.kinds for row in rows.findings if row.trace_id == trace_id and facts["finding"] in row.kinds
        ]
    assert len(rows.calls) == 9
