"""What a later request, or a later release, shows about spans that are already stored."""

import json

import msgspec
import pytest

from ingest.process import reprocessing
from ingest.process.consumer import consume
from ingest.receive import batches
from skillops.core.times import to_us
from skillops.telemetry import stored_spans
from skillops.telemetry.spans import Span
from tests.support.members import T0
from tests.support.otel import JSON, TRACE, chat, encode, request, span, tool

PHONE = "13812345678"
CALL = {"id": "c1", "function": {"name": "notify", "arguments": json.dumps({"phone": PHONE})}}
REPLY = {"role": "assistant", "tool_calls": [CALL]}
TOLD = [REPLY, {"role": "tool", "tool_call_id": "c1", "content": f"Error executing tool: {PHONE} timed out"}]
ASKS = chat(10, 1, {"gen_ai.output.messages": json.dumps([REPLY])}, id=1)
IS_TOLD = chat(20, 1, {"gen_ai.input.messages": json.dumps(TOLD)}, id=3, at=2)


def send(admin, *spans, resource=None):
    assert admin.export(encode(request(*spans, resource=resource), JSON), JSON).status_code == 200
    consume()


def counts(admin):
    return {row["skill"]: (row["calls"], row["failed"]) for row in admin.get("metrics/skills")["results"]}


def test_a_call_that_only_messages_show_gives_way_to_its_span(admin, project):
    send(admin, ASKS, IS_TOLD)
    (call,) = admin.trace(TRACE)["calls"]
    assert (call["skill"], call["error_class"], counts(admin)) == ("notify", "system", {"notify": (1, 1)})

    send(admin, tool("notify", {"gen_ai.tool.call.arguments": f'"{PHONE}"'}, id=2, at=1))
    trace = admin.trace(TRACE)
    assert (len(trace["calls"]), counts(admin)) == (1, {"notify": (1, 1)})
    assert list(trace["calls"][0]["params"]) == ["phone"]
    stored = stored_spans.read_spans(project.id, stored_spans.trace_hours(project.id, [TRACE]))
    assert PHONE not in msgspec.json.encode(stored).decode()


def test_a_call_that_only_log_records_show_gives_way_to_its_span(admin):
    details = {"gen_ai.client.inference.operation.details": {"gen_ai.input.messages": json.dumps(TOLD)}}
    logged = span({"otel.log.messages": True}, id=4, parent=3, at=2, events=details)
    send(admin, ASKS, chat(20, 1, id=3, at=2), logged)
    assert counts(admin) == {"notify": (1, 1)}
    send(admin, tool("notify", id=2, at=1))
    assert counts(admin) == {"notify": (1, 1)}


def test_messages_add_no_call_of_a_skill_whose_spans_come_in_other_traces(admin):
    send(admin, tool("notify", traceId="ab" * 16))
    send(admin, ASKS, IS_TOLD)
    assert counts(admin) == {"notify": (1, 0)}


def test_spans_that_a_skill_gains_later_take_away_none_of_its_past_calls(admin):
    send(admin, ASKS, IS_TOLD)
    send(admin, tool("notify", traceId="ab" * 16, at=36 * 3600))
    admin.post("resettlements", {})
    reprocessing.work()
    assert counts(admin) == {"notify": (2, 1)}


@pytest.mark.parametrize("order", [list, reversed])
def test_a_model_call_in_two_traces_counts_once_in_either_order(admin, order):
    response = {"gen_ai.response.id": "chatcmpl-7"}
    agent = [span(ms=1000), chat(1000, 1, response, id=2, parent=1)]
    gateway = [chat(1000, 1, response, id=3, at=0.01, traceId="ab" * 16)]
    for name, spans in order([("agent", agent), ("gateway", gateway)]):
        send(admin, *spans, resource={"service.name": name})

    def model_calls():
        return admin.get("costs/summary")["current"]["model_calls"], admin.trace(TRACE)["usage"]["llm_calls"]

    assert model_calls() == (1, 1)
    send(admin, span(id=4, traceId="ab" * 16))
    admin.post("resettlements", {})
    reprocessing.work()
    assert model_calls() == (1, 1)


def test_reprocessing_reads_the_spans_of_the_first_release_again(admin, project):
    def stored(span_id, attributes, **fields):
        texts = {"attributes": json.dumps(attributes), "resource": '{"service.name":"support"}'}
        return Span(TRACE, span_id, to_us(T0), **texts, **fields)

    usage = {"gen_ai.request.model": "gpt-4o", "gen_ai.usage.input_tokens": 1000}
    old_spans = [
        stored("1", {"gen_ai.tool.name": "stock"}, kind="other", name="running stock"),
        stored("2", {}, name="(merged tools)"),
        stored("3", {}, name="pay", result='{"ok":false,"error":"timed out"}'),
        stored("4", usage | {"gen_ai.operation.name": "responses"}, kind="other", name="responses"),
    ]
    batches.enqueue(project.id, old_spans)
    consume()
    assert counts(admin) == {"(merged tools)": (1, 0), "pay": (1, 0)}

    for _ in range(2):
        admin.post("resettlements", {})
        reprocessing.work()
        trace = admin.trace(TRACE)
        assert counts(admin) == {"stock": (1, 0), "pay": (1, 1)}
        assert (trace["span_count"], trace["usage"]["input_tokens"], trace["agent"]) == (4, 1000, "support")
