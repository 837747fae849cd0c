"""A cancelled call is neither a success nor a failure, however its sender reports it.

`call`, `failure`, `llm` and `span` build spans from (span id, parent id, skill), with times in milliseconds;
`calls` and `rows` assemble them. `event` is by default a call of the skill "weather" in the trace "t1".
"""

import pytest

from tests.support import otel
from tests.support.assembly import call, calls, failure, llm, rows, span
from tests.support.governance import GovernedSkill
from tests.support.members import event

# Each error is a code, or a pair of code and message.
CANCELLED = [
    *("CancelledError", "asyncio.exceptions.CancelledError", "trio.Cancelled", "KeyboardInterrupt"),
    *("GeneratorExit", "ClientDisconnect", "AbortError", "ABORT_ERR", "APIUserAbortError", "ERR_CANCELED"),
    *("java.util.concurrent.CancellationException", "JobCancellationException", "context.Canceled"),
    *("System.OperationCanceledException", "TaskCanceledException", "CANCELLED", "StatusCode.CANCELLED"),
    *("499", "HTTP_499", "-32800", "USER_CANCELLED", "用户取消"),
    ("", "context canceled"),
    ("*url.Error", 'Get "http://stock/items?timeout=5": context canceled'),
    ("*errors.errorString", "context canceled"),
    ("*status.Error", "rpc error: code = Canceled desc = grpc: the client connection is closing"),
    ("_InactiveRpcError", "<_InactiveRpcError of RPC that terminated with:\n\tstatus = StatusCode.CANCELLED"),
    ("Error", "1 CANCELLED: Cancelled on client"),
    ("DOMException", "This operation was aborted"),
    ("AxiosError", "Request failed with status code 499"),
    ("", "CancelledError: "),
    ("", "asyncio.exceptions.CancelledError()"),
]
FAILED = [
    *("ORDER_CANCELLED", "OrderCancelledError", "ALREADY_CANCELLED", "CANCEL_FAILED", "订单已取消", "4990"),
    *("ABORTED", "ECONNABORTED", "ConnectionAbortedError", "QueryCanceled", "TimeoutCancellationException"),
    ("", "context deadline exceeded"),
    ("", "Order 499 was cancelled"),
    ("", "Cancelled orders cannot be refunded"),
    ("REFUND_REFUSED", "The request was cancelled."),
    ("503", "context canceled"),
]
TIMED_OUT = [
    ("AbortError", "The operation was aborted due to timeout"),
    ("TaskCanceledException", "The request was canceled due to the configured HttpClient.Timeout of 100 s"),
    ("CancelledError", "Cancelled via cancel scope 7f3a; reason: deadline exceeded"),
]


def assembled_call(error, **fields):
    code, message = (error, "") if isinstance(error, str) else error
    return calls(failure("a", error_code=code, error_message=message, **fields))["a"]


@pytest.mark.parametrize("error", CANCELLED, ids=str)
def test_an_error_that_reports_a_cancellation_makes_the_call_cancelled(error):
    row = assembled_call(error)
    assert (row.status, row.outcome, row.error_class, row.error_group) == ("cancelled", "cancelled", "", "")


@pytest.mark.parametrize("error", FAILED, ids=str)
def test_an_error_that_only_resembles_a_cancellation_stays_a_failure(error):
    assert assembled_call(error).status == "failed"


@pytest.mark.parametrize("error", TIMED_OUT, ids=str)
def test_a_cancellation_that_mentions_a_timeout_is_a_system_failure(error):
    assert (assembled_call(error).status, assembled_call(error).error_class) == ("failed", "system")


def test_an_error_class_from_the_sender_keeps_it_a_failure():
    assert assembled_call("CANCELLED", error_class="business").error_class == "business"


@pytest.mark.parametrize("status", ["failed", "cancelled"])
def test_a_call_that_is_cancelled_by_the_timeout_around_it_timed_out(status):
    call_rows = calls(
        span("agent", ms=5000, status="failed", error_code="TimeoutError"),
        call("early", "agent", "air", ms=100, status=status, error_code="CancelledError"),
        span("step", "agent", at=200, ms=4799),
        call("slow", "step", at=200, ms=4798, status=status, error_code="CancelledError"),
    )
    assert [(row.status, row.error_code, row.error_class) for row in call_rows.values()] == [
        ("cancelled", "CancelledError", ""),
        ("failed", "TimeoutError", "system"),
    ]


@pytest.mark.parametrize(
    ("client", "status"), [("TimeoutError", "failed"), ("CancelledError", "cancelled"), ("", "cancelled")]
)
def test_an_mcp_client_knows_why_its_server_was_cancelled(client, status):
    server = failure("s", "c", error_code="CancelledError", role="mcp_server")
    assert calls(failure("c", error_code=client, role="mcp_client"), server)["c"].status == status


def test_a_cancelled_call_has_no_retry_failure_origin_or_next_decision():
    spans = [
        failure("plan", "", "plan", ms=100),
        failure("a", "plan", error_code="CancelledError"),
        llm("m", "plan", at=20, next_text="said"),
        call("b", "plan", at=40),
    ]
    call_rows = calls(*spans)
    assert (call_rows["b"].fallback, call_rows["plan"].failed_below, call_rows["a"].next_action) == (
        "",
        "",
        "",
    )
    assert rows(spans).summaries[0].failed == 1


def test_metrics_count_cancelled_calls_separately(admin):
    statuses = ["success", "failed", "paused", "cancelled"]
    admin.send(
        *(event(trace_id=status, status=status) for status in statuses),
        event(trace_id="raised", status="failed", error_code="CancelledError"),
    )

    row = admin.skills()["weather"]
    assert [row[name] for name in ("calls", "succeeded", "failed", "paused", "cancelled")] == [5, 1, 1, 1, 2]
    assert (row["success_rate"], row["direct_rate"], row["served_rate"]) == (0.5, 0.5, 0.5)
    assert (row["paused_first_attempts"], row["cancelled_first_attempts"]) == (1, 2)
    for name in ("status", "outcome"):
        call_rows = admin.get("calls", **{name: "cancelled"})["results"]
        assert {row["trace_id"] for row in call_rows} == {"cancelled", "raised"}


def test_a_rule_that_names_the_code_keeps_it_a_failure_but_a_wildcard_does_not(admin):
    for pattern in ("AbortError", "*Error"):
        admin.post("error-rules", {"pattern": pattern, "error_class": "system"})
    admin.send(*(event(code, status="failed", error_code=code) for code in ("AbortError", "CancelledError")))

    assert {key: row["status"] for key, row in admin.calls().items()} == {
        "AbortError": "failed",
        "CancelledError": "cancelled",
    }


def test_each_way_that_opentelemetry_reports_a_cancellation_is_recognised(admin):
    error = {"status": {"code": 2}}  # OTLP's STATUS_CODE_ERROR
    spans = [
        otel.tool(id=1, attributes={"skillops.status": "cancelled"}),
        otel.tool(id=2, events={"exception": {"exception.type": "asyncio.exceptions.CancelledError"}}),
        otel.tool(id=3, attributes={"error.type": "AbortError"}, **error),
        otel.tool(id=4, attributes={"rpc.grpc.status_code": 1}, **error),  # gRPC's CANCELLED
        otel.tool(id=5, attributes={"http.response.status_code": 499}, **error),
        otel.tool(id=6, status={"code": 2, "message": "context canceled"}),
    ]
    admin.export(otel.request(*spans))

    assert [row["status"] for row in admin.trace(otel.TRACE)["calls"]] == ["cancelled"] * 6


def test_the_trace_page_shows_no_failure(admin):
    cancelled_error = {"status": "failed", "error_code": "CancelledError"}
    admin.send(
        event("root", kind="agent", **cancelled_error), event(parent_span_id="root", **cancelled_error)
    )

    page = admin.page("traces/t1")
    assert page.count('class="mark cancelled"') >= 2
    assert "data-failure" not in page and "badge bad" not in page and "badge good" not in page


def test_repeating_a_cancelled_write_is_a_duplicate_side_effect(admin):
    GovernedSkill(admin, "pay").register("1", risk="medium", idempotency="none")
    order = {"order": 7}
    admin.send(event("a", "pay", params=order, status="cancelled"), event("b", "pay", at=5, params=order))

    [finding] = admin.get("findings")["results"]
    assert (finding["kind"], finding["span_id"]) == ("duplicate_side_effect", "b")
    assert "after it was cancelled" in finding["message"]
