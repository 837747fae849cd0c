"""Kinds of input that tracing products are known to get wrong. Each test is named after its case.

`event(span_id="s1", skill="weather")` is a call in the trace "t1", `at` seconds after T0. The numbers given
to `model_call` are its input and output tokens. Its model, gpt-4o-mini, costs $0.15 and $0.60 a million.
"""

import html
import json

import pytest
from django.utils.html import strip_tags

from ingest.process.consumer import consume
from skillops.core.errors import Unavailable
from skillops.storage.clickhouse import client
from skillops.telemetry.pricing import prices
from tests.support.members import T0, event, model_call

HOUR_S = 3600


def usage(admin, *names):
    totals = admin.trace()["usage"]
    return tuple(totals[name] for name in names)


def panel_text(admin, span_id="s1"):
    """The text that the trace page shows for a span."""
    return html.unescape(strip_tags(admin.page("traces/t1", span=span_id, part="panel")))


def all_spans(admin, trace_id="t1"):
    spans, cursor = [], ""
    while cursor is not None:
        page = admin.get(f"spans/{trace_id}", limit=1000, cursor=cursor)
        spans, cursor = spans + page["results"], page["next"]
    return spans


def export(attributes, **span):
    """An OTLP JSON request with one span, in the trace "abab…"."""
    start = int(T0.timestamp()) * 10**9
    span |= {"traceId": "ab" * 16, "spanId": "cd" * 8, "name": "step"}
    span |= {"startTimeUnixNano": str(start), "endTimeUnixNano": str(start + 10**6)}
    span["attributes"] = [{"key": key, "value": value} for key, value in attributes.items()]
    return {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}


@pytest.mark.parametrize("kind", ["agent", "skill", "llm"])
def test_a_parent_span_reports_30_tokens_over_model_calls_of_10_and_20(admin, kind):
    admin.send(event("parent", kind=kind, usage={"model": "gpt-4o-mini", "input_tokens": 30}))
    admin.send(model_call("a", 10, parent_span_id="parent"), model_call("b", 20, parent_span_id="parent"))

    assert usage(admin, "input_tokens", "llm_calls") == (30, 2)
    assert [row["input_tokens"] for row in admin.skills().values()] == [30] * (kind == "skill")


def test_two_instrumentations_wrap_one_model_call(admin):
    admin.send(model_call("outer", 20, 8), model_call("inner", 20, 8, parent_span_id="outer"), event(at=1))

    assert usage(admin, "input_tokens", "output_tokens", "llm_calls") == (20, 8, 1)
    assert admin.skills()["weather"]["routing_cost_usd"] == pytest.approx(*usage(admin, "cost_usd"))


def test_100_input_tokens_90_of_them_cached(admin):
    prices.set_price(project=admin.project, model="m", input=10, output=0, cached_input=1, by="test")
    admin.send(event(usage={"model": "m", "input_tokens": 100, "cached_input_tokens": 90}))

    assert usage(admin, "input_tokens", "cached_input_tokens") == (100, 90)
    assert admin.skills()["weather"]["cost_usd"] == pytest.approx((10 * 10 + 90 * 1) / 1e6)


def test_1970_output_tokens_956_of_them_reasoning(admin):
    admin.send(event(usage={"model": "gpt-4o-mini", "output_tokens": 1970, "reasoning_tokens": 956}))

    assert usage(admin, "output_tokens", "cost_usd") == pytest.approx((1970, 1970 * 0.6 / 1e6))
    assert admin.calls()["s1"]["attributes"] == {"usage.reasoning_tokens": 956}


def test_otlp_json_with_an_int_value_in_quotes(admin):
    chat = {"gen_ai.operation.name": {"stringValue": "chat"}, "gen_ai.usage.input_tokens": {"intValue": "25"}}
    admin.export(export(chat))

    assert admin.trace("ab" * 16)["usage"]["input_tokens"] == 25


def test_a_tool_pauses_for_approval_by_raising_an_interrupt(admin):
    tool = {"openinference.span.kind": {"stringValue": "TOOL"}, "tool.name": {"stringValue": "refund"}}
    exception_attributes = [
        {"key": "exception.type", "value": {"stringValue": "langgraph.errors.GraphInterrupt"}}
    ]
    admin.export(
        export(tool, status={"code": 2}, events=[{"name": "exception", "attributes": exception_attributes}])
    )

    row = admin.skills()["refund"]
    assert (row["calls"], row["paused"], row["failed"], row["success_rate"]) == (1, 1, 0, None)


def test_tool_arguments_that_are_a_bare_string(admin):
    admin.send(event(params="北京 <tomorrow>"), event("s2", params='{"city": 北京'))

    assert [call["params"] for call in admin.trace()["calls"]] == ["北京 <tomorrow>", '{"city": 北京']
    assert "北京 <tomorrow>" in panel_text(admin)


def test_a_nul_a_lone_surrogate_or_a_bare_nan_in_a_result(admin):
    sent_results = ["a\0b", "a\ud83db", {"x": float("nan")}, '{"x": NaN, "y": "\\udc00"}', "fine"]
    admin.send(*(event(n, at=n, result=result) for n, result in enumerate(sent_results)))

    body = json.loads(admin.api.get("/api/v1/traces/t1").content, parse_constant=pytest.fail)
    expected_results = ["a\0b", "a\ufffdb", {"x": "NaN"}, {"x": "NaN", "y": "\ufffd"}, "fine"]
    assert [call["result"] for call in body["calls"]] == expected_results
    for span_id, text in enumerate(["a␀b", "a\ufffdb", "NaN", "NaN", "fine"]):
        assert text in panel_text(admin, span_id)


def test_a_nul_or_a_lone_surrogate_in_any_other_text(admin):
    odd_text = "a\0\ud83d"
    admin.send(
        event(
            odd_text,
            odd_text,
            version=odd_text,
            context=odd_text,
            caller={"user_id": odd_text},
            attributes={odd_text: odd_text},
        )
    )

    assert list(admin.calls()) == list(admin.skills(version="a\0\ufffd")) == ["a\0\ufffd"]


def test_an_emoji_at_the_point_where_a_field_is_cut(admin):
    # Across these four results, the size limit falls on each byte of an emoji in turn.
    admin.send(*(event(n, result="x" * n + "😀" * 300_000) for n in range(4)))

    for n, call in enumerate(admin.trace()["calls"]):
        kept_text, _, mark = call["result"].partition("…")
        assert (set(kept_text[n:]), mark) == ({"😀"}, f"[cut from {1_200_000 + n} bytes]")
        assert 2**20 - 4 < len(call["result"].encode()) <= 2**20


def test_the_order_number_9007199254740993(admin):
    admin.send(event(params={"order": 9007199254740993}, result='{"order": 9007199254740993}'))

    call = admin.calls()["s1"]
    assert call["params"] == call["result"] == {"order": 9007199254740993}
    assert panel_text(admin).count("9007199254740993") >= 2


def test_chinese_sent_as_escapes_inside_a_json_string(admin):
    escaped = json.dumps({"greeting": "你好😀"})
    admin.send(event(context="\\u4f60\\u597d", params=escaped, result={"body": escaped}))

    call = admin.calls()["s1"]
    assert (call["context"], call["params"]) == ("\\u4f60\\u597d", {"greeting": "你好😀"})
    assert call["result"] == {"body": escaped}
    assert "\\u" not in panel_text(admin).partition("Raw span")[0]
    admin.send(event("plain", "unrelated", at=-1))
    assert "你好" in html.unescape(admin.page("traces/t1", q="你好", part="panel"))
    admin.send(event("nested", at=1, result={"body": escaped}))
    assert [call["span_id"] for call in admin.get("calls", q="你好")["results"]] == ["nested", "s1"]
    assert admin.page("find", q="你好").count("<mark>你好</mark>") == 1  # a row for the trace


def test_a_trace_whose_root_or_middle_span_never_arrives(admin):
    admin.send(
        event("a", parent_span_id="root"),
        event("b", parent_span_id="a", at=1),
        event("c", parent_span_id="middle", at=2),
    )

    assert admin.trace()["missing_parents"] == ["middle", "root"]
    assert [span["span_id"] for span in all_spans(admin)] == list(admin.calls()) == ["a", "b", "c"]


def test_a_child_that_arrives_an_hour_before_its_parent(admin):
    admin.send(
        model_call("think", 1_000_000, parent_span_id="parent", at=HOUR_S),
        event("child", "search", parent_span_id="parent", at=HOUR_S + 1),
    )
    assert admin.skills()["search"]["routing_cost_usd"] == pytest.approx(0.15)
    assert admin.calls()["child"]["called_by"] is None

    admin.send(event("parent", "plan", duration_ms=2 * HOUR_S * 1000))

    skills = admin.skills()
    assert (skills["plan"]["cost_usd"], skills["search"]["routing_cost_usd"]) == pytest.approx((0.15, 0))
    assert (admin.calls()["child"]["called_by"], admin.trace()["missing_parents"]) == ("plan", [])


def test_a_span_that_is_its_own_parent_a_cycle_or_a_parent_equal_to_the_trace_id(admin):
    parents = {"own": "own", "a": "b", "b": "c", "c": "a", "below": "a", "top": "t1"}
    admin.send(*(event(span_id, span_id, parent_span_id=parent) for span_id, parent in parents.items()))

    callers = {span_id: call["called_by"] for span_id, call in admin.calls().items()}
    assert callers == dict.fromkeys(parents) | {"below": "a"}
    assert admin.trace()["missing_parents"] == []


def test_one_uuid_with_and_without_hyphens(admin):
    spellings = ["0AF76519-16CD-43DD-8448-EB211C80319C", "0af7651916cd43dd8448eb211c80319c"]
    admin.send(*(event(n, trace_id=spelling) for n, spelling in enumerate(spellings)))

    assert [admin.trace(spelling)["span_count"] for spelling in spellings] == [2, 2]


def test_the_same_batch_delivered_three_times(admin):
    batch = [model_call("m", 10), event("a", at=1, status="failed", duration_ms=5), event("b", at=2)]
    admin.send(*batch)
    after_first_delivery = admin.trace(), admin.skills()

    admin.post("events", batch)
    admin.send(*batch)

    assert (admin.trace(), admin.skills()) == after_first_delivery
    assert (after_first_delivery[0]["span_count"], after_first_delivery[1]["weather"]["calls"]) == (3, 2)


def test_one_span_id_with_two_different_parents(admin):
    admin.send(event("a", "first"), event("b", "second"), event(parent_span_id="a", at=1))
    admin.send(event(parent_span_id="b", at=1))

    assert (admin.skills()["weather"]["calls"], admin.calls()["s1"]["called_by"]) == (1, "first")


@pytest.mark.slow
def test_a_trace_of_10000_spans(admin):
    # Half of them in one chain, which is far deeper than recursion could follow.
    admin.send(*(event(n, f"skill{n % 7}", at=n, parent_span_id=min(n - 1, 5000)) for n in range(10_000)))

    assert list(admin.calls()) == [str(n) for n in range(10_000)]
    assert admin.get("spans/t1", cursor=admin.get("spans/t1")["next"])["results"][0]["span_id"] == "100"
    assert "skill3" in panel_text(admin, "9999")


@pytest.mark.slow
def test_clickhouse_is_down_for_minutes(admin, clickhouse):
    clickhouse.stop()
    try:
        assert admin.post("events", [event("a"), event("b")]).status_code == 202
        # The worker tries once a second. No number of tries may give up on a batch.
        for _ in range(180):
            with pytest.raises(Unavailable):
                consume()
        assert admin.api.get("/api/v1/traces/t1").status_code == 503
    finally:
        clickhouse.start_and_wait()
    admin.wait_until_stored()

    assert list(admin.calls()) == ["a", "b"]


def test_a_span_dated_1970_or_2199(admin):
    out_of_range = [
        event(n, start_time=time) for n, time in enumerate([0, "1970-01-01", "2199-01-01", 7226582400])
    ]

    body = admin.post("events", [*out_of_range, event()]).json()
    admin.wait_until_stored()

    for rejection, reason in zip(body["rejected"], ["is in 1970"] * 2 + ["in the future"] * 2, strict=True):
        assert rejection["field"] == "start_time" and reason in rejection["message"]
    partitions = client.select(
        admin.project.id, "SELECT _partition_id FROM spans WHERE project = %(project)s"
    )
    assert partitions == [(f"{T0:%Y%m}",)]
