"""Searching text: `GET traces?q=`, the find box and the call explorer.

`event` is by default the span "s1" of the trace "t1": a call to a skill, `at` seconds after a fixed time.
"""

import html
import json
import random
import re

import pytest

from dashboards.traces import search_views
from skillops.masking.masker import DEFAULT_MASKER
from skillops.storage.clickhouse import client
from skillops.telemetry.queries.search import Bindings, Search
from tests.support.members import event, model_call

HOUR, DAY = 3600, 86_400
ESCAPED_BEI = "u5317"  # 北 as JSON escapes it, without the backslash


def api_trace_ids(member, **query):
    return [trace["trace_id"] for trace in member.get("traces", **query)["results"]]


def api_call_trace_ids(member, **query):
    return [call["trace_id"] for call in member.get("calls", **query)["results"]]


def page_trace_ids(page):
    return re.findall(r'<tr data-href="[^"]*/traces/([^"?]+)', page)


def link(page, pattern):
    return html.unescape(re.search(pattern, page)[1])


def events_holding(text):
    """A trace for each place that can hold the text, named after the place."""
    fields_by_place = {
        "request": {"kind": "agent", "context": f"where is {text}?"},
        "long": {"kind": "agent", "context": "well, " * 500 + text},
        "answer": {"kind": "agent", "result": f"{text} left today"},
        "tagged": {"kind": "other", "attributes": {"ticket": text}},
        "reply": {"next_decision": {"action": "respond", "text": f"{text} left today"}},
        "params": {"params": {"about": text}},
        "result": {"result": [{"about": text}]},
        "error": {"status": "failed", "error_message": f"cannot refund {text}"},
        "attribute": {"attributes": {"ticket": {"about": text}}},
    }
    return [event(trace_id=name, at=-n, **fields) for n, (name, fields) in enumerate(fields_by_place.items())]


@pytest.mark.parametrize(
    ("sent", "spellings"),
    [
        ("SO-1", ["so-1", "#SO-1", "＃ＳＯ－１", "“SO-1”。", " (#SO-1), ", "\u200bSO-1"]),
        ("13800138000", ["13800138000", "+86 138 0013 8000", "#13800138000"]),
    ],
)
def test_an_order_or_phone_number_is_found_wherever_it_is(admin, member, make_project, sent, spellings):
    events = events_holding(sent)
    admin.send(*events, event(trace_id="decoy", context="SO-2 13900139000"))
    expected = [item["trace_id"] for item in events]

    for spelling in spellings:
        assert api_trace_ids(admin, q=spelling) == expected, spelling
        assert api_call_trace_ids(admin, q=spelling) == expected[4:], spelling  # the first four are not calls
    page = admin.page("find", q=spellings[1])
    assert page_trace_ids(page) == expected
    assert page.count("<mark>") == len(expected)
    assert "<mark>13800138000" not in page
    assert api_trace_ids(member("admin", "outsider", make_project()), q=sent) == []


def test_the_explorer_finds_an_error_as_pages_print_it(admin):
    message = "Upstream said:\n    订单A1001不存在 " + "and so on " * 30
    admin.send(
        event(status="failed", error_message=message),
        event(trace_id="code", status="failed", error_code="E_LOCKED"),
        event(trace_id="group", status="failed", error_message="库存B7不足"),
    )
    printed_text = re.search(r'hint bad">(Upstream[^<]*)', admin.page("calls"))[1]

    assert printed_text.endswith("…")
    assert api_call_trace_ids(admin, q=" ".join(printed_text.split())) == ["t1"]
    assert api_call_trace_ids(admin, q="e_locked") == api_trace_ids(admin, q="e_locked") == ["code"]
    assert api_call_trace_ids(admin, q="库存…不足") == ["group"]


def test_escaped_chinese_is_found_and_shown_decoded(admin):
    body = json.dumps({"city": "北京"})
    admin.send(
        event(result={"body": body, "n": 1}),
        event(trace_id="error", at=-1, status="failed", error_message=f"HTTP 400: {body}"),
        event(trace_id="attribute", at=-2, attributes={"body": body}),
        event(trace_id="context", at=-3, context=body),
    )
    expected = ["t1", "error", "attribute", "context"]

    assert api_trace_ids(admin, q="北京") == api_call_trace_ids(admin, q="北京") == expected
    assert ESCAPED_BEI not in b"".join(admin.api.get("/api/v1/calls.csv").streaming_content).decode()
    for path in ("find", "calls"):
        assert admin.page(path, q="北京").count("<mark>北京</mark>") == 4
    for trace_id in expected:
        trace_page = admin.page(f"traces/{trace_id}", q="北京")
        assert " match" in trace_page, trace_id
        assert ESCAPED_BEI not in trace_page.partition("Raw span")[0], trace_id
        assert ESCAPED_BEI not in admin.page(f"traces/{trace_id}", view="replay"), trace_id


def test_any_text_is_found_under_any_encoder_and_depth(project):
    rng = random.Random(1)
    encoders = [
        json.dumps,
        lambda text: json.dumps(text, ensure_ascii=False),
        lambda text: json.dumps(text).replace("/", "\\/"),
        lambda text: json.dumps(text, ensure_ascii=False).replace("<", "\\u003C"),
    ]
    for _ in range(60):
        text = "x" + "".join(rng.choices('aZ7 \n"\\/<%{}(.*|退款É😀', k=rng.randint(1, 8))) + "y"
        stored = f"before {text} after"
        for _ in range(rng.randint(0, 3)):
            stored = rng.choice(encoders)(stored)
        search, bindings = Search(text.swapcase(), DEFAULT_MASKER), Bindings()
        rows = bindings.add([stored, stored.replace("x", "w"), stored.replace("y", "w")])
        condition = search.condition(["text"], bindings)
        sql = f"SELECT {condition} FROM (SELECT arrayJoin({rows}) AS text, %(project)s)"

        assert client.select(project.id, sql, bindings) == [(1,), (0,), (0,)], (text, stored)
        assert search.locate(stored), (text, stored)


def test_the_longest_search_is_accepted(admin):
    text = "".join(map(chr, range(0x4E00, 0x4E00 + 1000)))
    admin.send(event(result={"body": json.dumps([text]), "n": 1}))

    assert page_trace_ids(admin.page("find", q=text)) == api_call_trace_ids(admin, q=text) == ["t1"]
    assert "Too long to search" in admin.page("find", q=text + "x")
    assert admin.api.get("/api/v1/traces", {"q": text + "x"}).json()["field"] == "q"


def test_traces_are_listed_newest_first_and_filtered(admin):
    caller = {"user_id": "u1", "session_id": "c1", "channel": "app"}
    admin.send(
        event(trace_id="chat", kind="agent", context="hello", caller=caller),
        event(trace_id="good", at=-1, environment="staging"),
        event(trace_id="bad", at=-2, status="failed", context="hello", caller=caller),
        model_call("s1", input_tokens=1, trace_id="model", at=-3, status="failed"),
        event(trace_id="waits", at=-4, status="paused"),
        event(trace_id="left", at=-5, kind="agent", status="failed", error_code="CancelledError"),
        event("s2", trace_id="left", at=2 * HOUR, status="failed", error_code="CancelledError"),
        event(trace_id="old", at=-40 * DAY, context="hello", caller=caller),
    )
    for query, expected in [
        ({}, "chat good bad model waits left"),
        ({"status": "cancelled"}, "left"),
        ({"status": "failed"}, "bad model"),
        ({"status": "success"}, "chat good"),
        ({"status": ["paused", "failed"]}, "bad model waits"),
        ({"q": "hello", "status": "success", "period": "60d"}, "chat old"),
        ({"environment": "staging"}, "good"),
        ({"channel": "app", "q": "hello"}, "chat bad"),
        ({"user_id": "u1", "q": "hello"}, "chat bad old"),
        ({"user_id": "u1", "period": "7d"}, "chat bad"),
        ({"session_id": "c1", "status": "success"}, "old chat"),
    ]:
        assert api_trace_ids(admin, **query) == expected.split(), query
    assert admin.api.get("/api/v1/traces", {"status": "broken"}).json()["field"] == "status"
    answer = admin.get("traces", **{"q": "absent", "from": "2020-01-01T00:00Z", "to": "2020-02-01T00:00Z"})
    assert answer["searched"] == {"start_time": "2020-01-01T00:00:00Z", "end_time": "2020-02-01T00:00:00Z"}


def test_pages_hold_each_trace_once_also_when_the_match_is_days_after_its_start(admin):
    starts = {"a": 0, "b": 0, "c": -7 * HOUR, "d": -3 * DAY, "e": -200 * DAY}
    admin.send(*(event(trace_id=name, at=at) for name, at in starts.items()))
    admin.send(*(event("late", trace_id=name, at=DAY, context="SO-1") for name in starts))
    admin.send(event("early", trace_id="b", at=-DAY))

    paged_ids, cursor = [], ""
    while cursor is not None:
        answer = admin.get("traces", q="SO-1", period="365d", limit=2, cursor=cursor)
        paged_ids, cursor = paged_ids + [trace["trace_id"] for trace in answer["results"]], answer["next"]

    assert paged_ids == page_trace_ids(admin.page("find", q="SO-1")) == ["a", "c", "b", "d", "e"]


def test_a_search_that_runs_out_of_time_says_how_far_it_got_and_continues(admin, monkeypatch):
    monkeypatch.setattr(search_views, "SEARCH_TIMEOUT_S", 0)
    admin.send(event(), event(trace_id="old", at=-100 * DAY, context="SO-1"))

    page = admin.page("find", q="SO-1")
    assert "have not been searched yet" in page
    assert "No such trace" not in page
    further_link = link(page, r'href="([^"]*)">Search further back')
    assert page_trace_ids(admin.browser.get(admin.url("find") + further_link).content.decode()) == ["old"]


def test_a_trace_is_found_by_any_user_that_its_spans_name(admin):
    admin.send(event(caller={"user_id": "u1"}), event("s2", at=1, caller={"user_id": "u2"}))

    assert page_trace_ids(admin.page("find", q="u2")) == ["t1"]


def test_text_that_was_still_queued_is_found_when_the_page_looks_again(admin):
    def look_again(page):
        return admin.browser.get(admin.url("find") + link(page, r'content="5;url=([^"]*)"')).content.decode()

    admin.post("events", event(kind="agent", context="where is SO-1?"))
    waiting_page, no_match_page = admin.page("find", q="SO-1"), admin.page("find", q="SO-2")
    assert "Not stored yet" in look_again(waiting_page)

    admin.wait_until_stored()
    admin.post("events", event(trace_id="later"))
    assert page_trace_ids(look_again(waiting_page)) == ["t1"]
    assert "No such trace" in look_again(no_match_page)
    assert "http-equiv" not in look_again(no_match_page)
