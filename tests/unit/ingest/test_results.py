"""Which results fail a call, and with which error."""

import json
from datetime import UTC

import pytest

from ingest.receive import events
from ingest.receive.otlp import conversion
from ingest.receive.otlp import json as otlp_json
from tests.support.assembly import rows
from tests.support.members import T0
from tests.support.otel import JSON, encode, request, tool

TIMEOUT = "payment gateway timed out"


def blocks(text):
    return [{"type": "text", "text": text}]


FAILURES = {  # the result, and the class of its error
    "isError": ({"isError": True, "content": blocks(TIMEOUT)}, "system"),
    "ToolMessage": ({"type": "tool", "content": TIMEOUT, "status": "error"}, "system"),
    "serialised ToolMessage": (
        {"lc": 1, "id": ["ToolMessage"], "kwargs": {"content": "没有权限", "status": "error"}},
        "permission",
    ),
    "AgentScope": ({"content": blocks(TIMEOUT), "state": "error"}, "system"),
    "AI SDK": ({"type": "error-text", "value": "no idea why"}, "unknown"),
    "success": ({"success": False, "error": {"code": "OUT_OF_STOCK"}}, "business"),
    "success is 0": ({"success": 0, "errors": [{"message": "Connection refused"}], "rows": []}, "system"),
    "no errors listed": ({"success": False, "errors": [], "message": TIMEOUT}, "system"),
    ".NET's keys": ({"Success": False, "ErrorMessage": TIMEOUT}, "system"),
    "a status in an envelope": ({"status": "error", "error_message": TIMEOUT}, "system"),
    "Mastra": (
        {"error": True, "message": "Tool validation failed for pay.", "validationErrors": {}},
        "param",
    ),
    "ADK": ({"error": "Invoking `pay()` failed as the following mandatory input parameters"}, "param"),
    "after a line break": ("\nI encountered an error while trying to use the tool.", "unknown"),
    "Dify": ("tool invoke error: connection refused", "system"),
    "ok": ({"ok": False, "error": "rate limited"}, "system"),
    "success beside a message": ({"success": False, "msg": "请求超时", "data": None}, "system"),
    "as Python prints it": (str({"ok": False, "error": TIMEOUT}), "system"),
    "inside a block": ({"content": blocks(json.dumps({"ok": False, "error": TIMEOUT}))}, "system"),
    "FastMCP": (blocks(f"Error calling tool 'pay': {TIMEOUT}"), "system"),
    "openai-agents": (
        f"An error occurred while running the tool. Please try again. Error: {TIMEOUT}",
        "system",
    ),
    "LangChain": ("Error: KeyError('id')\n Please fix your mistakes.", "unknown"),
    "LangChain, no such tool": ("Error: pay is not a valid tool, try one of [weather].", "param"),
    "Semantic Kernel": (f"An error occurred while invoking the function shop-pay: {TIMEOUT}", "system"),
}
SUCCESSES = {
    "a record's status": {"order": 7, "status": "failed", "error": "card declined"},
    "a record with data": {"job": 7, "status": "failed", "data": {"to": "a"}},
    "a row of a log": {"id": 7, "message": "disk full", "isError": True, "host": "a"},
    "a record's result": {"inspection": 7, "result": "failed"},
    "a code search": "Function parse not found in src",
    "a record's state": {"job": 7, "state": "error", "content": "a build log"},
    "false without an error": {"ok": False, "error": None, "matches": []},
    "a record with a message": {"payment": 7, "success": False, "message": "declined"},
    "isError false": {"isError": False, "content": blocks("fine")},
    "text about an error": "The log says: Error calling tool 'pay'",
    "a count of successes": {"success": 3, "errors": 1},
}


def call_from_otlp(result):
    text = result if isinstance(result, str) else json.dumps(result)
    export = encode(request(tool("pay", {"gen_ai.tool.call.result": text})), JSON)
    return rows(conversion.convert(otlp_json.groups(export), UTC).spans).calls[0]


def call_from_event(result, **fields):
    event = {"trace_id": "t", "span_id": "1", "start_time": T0.isoformat(), "skill": "pay", "result": result}
    return rows(events.read(json.dumps(event | fields).encode(), UTC)[0]).calls[0]


@pytest.mark.parametrize("read", [call_from_otlp, call_from_event])
@pytest.mark.parametrize(("result", "error_class"), FAILURES.values(), ids=FAILURES)
def test_a_result_that_reports_a_failure(read, result, error_class):
    call = read(result)
    assert (call.status, call.error_class) == ("failed", error_class)
    assert call.error_message or call.error_code


@pytest.mark.parametrize("result", SUCCESSES.values(), ids=SUCCESSES)
def test_a_result_that_does_not(result):
    assert call_from_otlp(result).status == "success"


def test_an_events_own_status_wins():
    assert call_from_event({"ok": False, "error": TIMEOUT}, status="success").status == "success"


@pytest.mark.parametrize(
    ("code", "message", "error_class"),
    [
        ("", TIMEOUT, "system"),
        ("ToolException", "upstream returned HTTP 503", "system"),
        ("PERMISSION_DENIED", TIMEOUT, "permission"),
        ("", "1 validation error for pay: timeout must be positive", "param"),
        ("", "订单支付超时，已关闭", "unknown"),
        ("", "order 503 not found", "unknown"),
    ],
)
def test_the_message_classifies_a_failure_whose_code_does_not(code, message, error_class):
    call = call_from_event(None, status="failed", error_code=code, error_message=message)
    assert call.error_class == error_class
