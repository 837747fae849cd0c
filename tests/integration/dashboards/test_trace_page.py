"""The trace page, and the search box that finds it.

Unless told otherwise, `event(span_id, skill)` is a call of "weather" with span id s1 in trace t1.
Its `at` is in seconds after T0, a whole hour two days ago.
"""

import html
import json
import re

import pytest
from playwright.sync_api import expect

from tests.support import otel
from tests.support.members import T0, event, model_call
from tests.support.paths import CAPTURES

CAPTURE_FOLDERS = sorted(path.parent for path in CAPTURES.glob("*/expected.json"))
UUID = "3F2504E0-4F89-11D3-9A0C-0305E82C3301"
REQUEST = "北京明天会下雨吗？订单 A1001 退款"

# The refund fails because the payment gateway does; the weather is rescued by another skill.
SUPPORT_TRACE = [
    event(
        "root", kind="agent", name="support", duration_ms=10_000, context=REQUEST, caller={"user_id": "u42"}
    ),
    model_call("think", input_tokens=1000, output_tokens=20, parent_span_id="root", duration_ms=1000),
    event(
        "refund",
        "refund",
        at=1,
        parent_span_id="root",
        duration_ms=4000,
        status="failed",
        confidence=0.998,
        candidates=["refund", "order_query"],
        params={"order": 12345678901234567890123},
        next_decision={"action": "handoff"},
    ),
    event(
        "pay",
        "gateway",
        at=2,
        parent_span_id="refund",
        duration_ms=2500,
        status="failed",
        error_class="system",
        error_message="网关超时",
    ),
    event("w1", at=5, parent_span_id="root", duration_ms=1000, status="failed", error_class="param"),
    event(
        "w2",
        "forecast",
        at=6,
        parent_span_id="root",
        duration_ms=1000,
        fallback="alternate",
        fallback_of="w1",
        result={"sky": "小雨"},
        next_decision={"action": "respond", "text": "明天有雨"},
    ),
]


def visible_text(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def waterfall_rows(page):
    matches = re.finditer(r'<a class="span [^>]*data-id="([^"]*)".*?</a>', page, re.DOTALL)
    return {html.unescape(row[1]): row[0] for row in matches}


def selected_span_id(page):
    return re.search(r'data-id="([^"]*)" id="selected"', page)[1]


def panel_html(page):
    return page.partition('<aside id="panel"')[2]


def use_search_box(member, search_text):
    return member.browser.get(member.url("find"), {"q": search_text}, follow=True)


def test_the_header_sums_up_the_request_in_the_projects_zone(make_project, member):
    project = make_project(time_zone="Asia/Shanghai")
    admin = member("admin", project=project)
    admin.send(
        *SUPPORT_TRACE, model_call("own", input_tokens=500, model="in-house", at=8, parent_span_id="root")
    )
    page = visible_text(admin.page("traces/t1"))
    assert f"{REQUEST} Waterfall Replay Graph Started {T0.astimezone(project.zone):%Y-%m-%d %H:%M:%S}" in page
    assert "Duration 10 s Calls 4 3 failed Tokens 1,500 in · 20 out" in page
    assert "Cost $0.000162 1 model call unpriced User u42 Session –" in page
    assert "incomplete" not in page
    trace = admin.trace()
    assert (trace["request"], trace["reply"], trace["duration_ms"]) == (REQUEST, "明天有雨", 10_000)


def test_rows_show_time_status_confidence_and_fallbacks(admin):
    admin.send(*SUPPORT_TRACE)
    rows = waterfall_rows(admin.page("traces/t1"))
    assert list(rows) == ["root", "think", "refund", "pay", "w1", "w2"]
    assert "left:20.00%;width:25.00%" in rows["pay"]
    assert visible_text(rows["refund"]) == "refund Unknown 1 failure inside 0.99 4 s"
    assert visible_text(rows["w1"]) == "weather Parameter Rescued by an alternate 1 s"
    assert visible_text(rows["w2"]) == "forecast Alternate 1 s"


def test_an_inferred_retry_says_so_and_a_span_without_a_duration_has_no_bar(admin):
    admin.send(event("a", status="failed"), event("b", at=1))
    page = admin.page("traces/t1")
    assert visible_text(waterfall_rows(page)["a"]) == "weather Unknown Rescued by a retry (inferred) –"
    assert visible_text(waterfall_rows(page)["b"]) == "weather Retry (inferred) –"
    assert "No durations were sent" in page
    assert "left:" not in page
    admin.send(event("c", "other", at=2, duration_ms=2000))
    rows = waterfall_rows(admin.page("traces/t1"))
    assert '<i class="instant" style="left:25.00%">' in rows["b"]
    assert "width" not in rows["b"]


def test_the_panel_opens_where_the_first_failure_started_or_on_the_first_call(admin):
    admin.send(*SUPPORT_TRACE)
    assert selected_span_id(admin.page("traces/t1")) == "pay"
    admin.send(model_call("m", input_tokens=1, trace_id="fine"), event("a", at=1, trace_id="fine"))
    assert selected_span_id(admin.page("traces/fine")) == "a"
    page = admin.page("traces/t1", span="gone")
    assert selected_span_id(page) == "pay"
    assert "This trace has no span gone" in visible_text(page)


@pytest.mark.parametrize("caller_message", ["HTTP503", "网关返回503", "Order 140417 was not released: 503"])
def test_the_panel_opens_on_the_failure_that_the_caller_passed_up(admin, caller_message):
    def failed_call(skill, at, code, **fields):
        return event(skill, skill, at=at, status="failed", error_code=code, **fields)

    admin.send(
        failed_call("search", 0, "429"),
        event("again", "search", at=1, fallback="retry", fallback_of="search"),
        failed_call("checkout", 2, "FAILED", error_message=caller_message, duration_ms=9000),
        failed_call("coupon", 3, "COUPON_EXPIRED", parent_span_id="checkout"),
        failed_call("charge", 4, "503", parent_span_id="checkout"),
        failed_call("release", 5, "404", parent_span_id="checkout"),
    )
    assert selected_span_id(admin.page("traces/t1")) == "charge"


def test_the_panel_has_the_five_facts_and_links_to_related_spans(admin):
    admin.send(*SUPPORT_TRACE)
    refund = panel_html(admin.page("traces/t1", span="refund"))
    assert (
        f"Context {REQUEST} Chosen skill refund Confidence 0.99 Candidates refund order_query "
        'Chosen by gpt-4o-mini Params {"order": 12345678901234567890123} Result Not sent '
        "Next decision Hand off to a person"
    ) in visible_text(refund)
    assert "The failure started in gateway" in visible_text(refund)
    assert '"span_id": "refund"' in visible_text(refund)
    assert 'data-span="w2"' in panel_html(admin.page("traces/t1", span="w1"))
    assert 'data-span="w1"' in admin.page("traces/t1", span="w2", part="panel")
    assert "Cost $0.000162 Counted as Routing" in visible_text(
        panel_html(admin.page("traces/t1", span="think"))
    )


def test_a_span_that_ends_the_request_shows_its_next_action(admin):
    admin.send(event("g", kind="other", name="gate: failures", next_decision={"action": "handoff"}))
    assert (
        visible_text(waterfall_rows(admin.page("traces/t1"))["g"]) == "gate: failures Hand off to a person –"
    )


@pytest.mark.parametrize("status", ["success", "failed"])
def test_an_exhausted_marker_neither_fails_nor_succeeds(admin, status):
    admin.send(
        event("a", status="failed"), event("end", at=1, fallback="exhausted", fallback_of="a", status=status)
    )
    page = admin.page("traces/t1")
    assert "Lost after fallbacks" in waterfall_rows(page)["a"]
    assert visible_text(waterfall_rows(page)["end"]) == "weather Nothing left to try –"
    assert page.count("data-failure") == 1
    assert "mark success" not in page


def test_the_replay_ends_with_the_whole_reply(admin):
    reply = "雨" * 3000
    admin.send(model_call("m", input_tokens=1, result=reply))
    assert f"No skill was called The agent answered {reply}" in visible_text(
        admin.page("traces/t1", view="replay")
    )


def test_orphans_and_cycles_stay_visible(admin):
    parents = {"orphan": "lost", "a": "b", "b": "a", "own": "own"}
    admin.send(*(event(span, span, parent_span_id=parent) for span, parent in parents.items()))
    page = admin.page("traces/t1")
    assert "This trace is incomplete: 1 span" in page
    assert set(waterfall_rows(page)) == set(parents)
    assert [span for span, row in waterfall_rows(page).items() if "parent missing" in row] == ["orphan"]


def test_a_search_keeps_matches_and_the_spans_above_them(admin):
    admin.send(*SUPPORT_TRACE)
    page = admin.page("traces/t1", q=" 超时 GATEWAY ")
    assert list(waterfall_rows(page)) == ["root", "refund", "pay"]
    assert "1 of 6 spans" in page
    assert "No span of this trace matches" in admin.page("traces/t1", q="snow")


def test_the_replay_lists_its_steps_in_order(admin):
    admin.send(*SUPPORT_TRACE)
    replay_text = visible_text(admin.page("traces/t1", view="replay"))
    expected_phrases = [
        f"The user asked {REQUEST}",
        "The model chose refund confidence 0.99 With params",
        "refund called gateway",
        "Failed with 网关超时",
        "Back in refund",
        "Then decided Hand off to a person",
        "forecast ran as the alternate for weather",
        'Got {"sky": "小雨"} Then decided Respond The agent answered 明天有雨',
    ]
    assert re.search(".*".join(map(re.escape, expected_phrases)), replay_text), replay_text


@pytest.mark.slow
def test_every_span_of_a_chain_10000_deep_can_be_reached(admin):
    admin.send(
        *(event(f"s{n}", at=n / 1000, parent_span_id=f"s{n - 1}" if n else None) for n in range(10_000))
    )
    page = admin.page("traces/t1", span="s9999")
    assert len(waterfall_rows(page)) == 10_000
    assert selected_span_id(page) == "s9999"
    assert "level 10000" in waterfall_rows(page)["s9999"]
    assert "Steps 19,901 to 19,999 of 19,999" in admin.page("traces/t1", view="replay", page=200)


def test_everything_in_a_trace_is_escaped(admin):
    markup = '"><img src=x>{0}%s'
    fields = (
        "context",
        "params",
        "raw_params",
        "result",
        "error_code",
        "error_message",
        "version",
        "next_decision",
    )
    hostile_fields = dict.fromkeys((*fields, "trace_id", "parent_span_id"), markup + "!")
    hostile_fields |= {"candidates": [markup], "attributes": {markup: markup}, "caller": {"user_id": markup}}
    admin.send(
        event(markup, markup, **hostile_fields, status="failed", usage={"model": markup, "input_tokens": 1}),
        event("b", markup, at=1, **hostile_fields, fallback="alternate", fallback_of=markup),
    )
    address = use_search_box(admin, markup + "!").redirect_chain[-1][0]
    for query in ({}, {"view": "replay"}, {"q": markup}, {"span": "b"}, {"span": markup * 2}):
        page = admin.browser.get(address, query).content.decode()
        assert "<img src=x" not in page
        assert html.escape(markup) in page
    assert b"<img src=x" not in use_search_box(admin, markup).content


def without_raw_span(page):
    return re.sub(r'<pre id="raw-span">.*?</pre>', "", page, flags=re.S)


def test_chinese_is_never_shown_as_escapes(admin):
    escaped = json.dumps({"city": "北京😀"})
    admin.send(event(params=escaped, result={"body": escaped}, attributes={"arguments": escaped}))
    for query in ({}, {"view": "replay"}):
        page = admin.page("traces/t1", **query)
        assert "北京😀" in page
        assert "u5317" not in without_raw_span(page)


@pytest.mark.slow
@pytest.mark.parametrize("folder", CAPTURE_FOLDERS, ids=lambda folder: folder.name)
def test_every_kind_of_span_in_a_frameworks_trace_opens(admin, folder):
    expected = json.loads((folder / "expected.json").read_text())
    for request in expected["requests"]:
        admin.export((folder / request["file"]).read_bytes(), request["headers"]["content-type"])
    path = f"traces/{expected['main_trace_id']}"
    spans = waterfall_rows(admin.page(path))
    assert len(spans) == admin.trace(expected["main_trace_id"])["span_count"]
    span_by_row_class = {re.search(r'class="([^"]*)', row)[1]: span for span, row in spans.items()}
    pages = [admin.page(path, view="replay")]
    pages += (admin.page(path, span=span, part="panel") for span in span_by_row_class.values())
    assert "order_query" in pages[0]
    assert not re.findall(r"\\u[4-9][0-9a-f]{3}", "".join(map(without_raw_span, pages)))


def test_the_search_box_finds_any_id_however_it_is_written(admin):
    odd_ids = ["a/b.json", "/a//b/", ".", "..", "a/../b", "订单 #1?x=%2F", " padded ", "two\nlines"]
    admin.send(*(event(trace_id=trace_id) for trace_id in (UUID, 42, *odd_ids)))
    canonical_uuid = UUID.replace("-", "").lower()
    spellings = {
        f" {UUID}\u3000": canonical_uuid,
        canonical_uuid.upper(): canonical_uuid,
        UUID.lower(): canonical_uuid,
        "42\n": "42",
    }
    for search_text, trace_id in (spellings | {name: name for name in odd_ids}).items():
        response = use_search_box(admin, search_text)
        assert f'<code id="trace-id">{html.escape(trace_id)}</code>' in response.content.decode()
    assert use_search_box(admin, "..").redirect_chain[-1][0] == admin.url("traces?id=..")


def test_a_missing_trace_is_distinguished_from_one_still_in_the_queue(admin):
    assert "No such trace" in admin.page("find", q="t1")
    assert admin.browser.get(admin.url("traces/t1")).status_code == 404
    assert "at most 128 characters" in admin.page("find", q="x" * 129)
    admin.post("events", event())
    assert "1 span is still in the queue" in admin.page("find", q="t1")
    admin.wait_until_stored()
    assert list(waterfall_rows(admin.page("find", q="t1"))) == ["s1"]


def test_a_trace_is_seen_only_in_its_own_project(admin, member, make_project, client):
    admin.send(*SUPPORT_TRACE)
    outsider = member("admin", "outsider", project=make_project())
    assert "No such trace" in outsider.page("find", q="t1")
    for path in ("traces/t1", "traces/t1?part=panel", "find?q=t1"):
        assert outsider.browser.get(admin.url(path)).status_code in (403, 404)
        assert client.get(admin.url(path)).url.startswith("/sign-in")


def test_an_engineer_walks_a_trace_by_keyboard(server, new_page):
    api = server.api(project="walk", user="walker")
    api.post("/api/v1/events", json=SUPPORT_TRACE).raise_for_status()
    api.wait_until_stored()
    page = server.sign_in(new_page(), "walker")
    page.fill("#lookup", " t1 ")
    page.press("#lookup", "Enter")
    title, visible_rows = page.locator("#panel h2"), page.locator(".span:visible")
    expect(title).to_have_text("gateway")
    page.wait_for_load_state()

    for key, name in (("j", "weather"), ("ArrowDown", "forecast"), ("n", "refund")):
        page.keyboard.press(key)
        expect(title).to_have_text(name)
    assert page.url.endswith("/traces/t1?span=refund")
    page.keyboard.press("ArrowLeft")
    expect(visible_rows).to_have_count(5)
    expect(page.get_by_text("1 failure inside")).to_be_visible()
    page.click("#panel [data-span=pay]")
    expect(title).to_have_text("gateway")
    expect(visible_rows).to_have_count(6)

    page.keyboard.press("f")
    page.keyboard.type("小雨")
    page.keyboard.press("Enter")
    expect(title).to_have_text("forecast")
    page.reload()
    expect(title).to_have_text("forecast")
    expect(visible_rows).to_have_count(2)
    page.get_by_role("link", name="Replay").click()
    expect(page.locator("blockquote")).to_have_text([REQUEST, "明天有雨"])


def test_a_call_that_only_the_messages_show_is_drawn_but_is_no_received_span(admin):
    messages = [
        {
            "role": "assistant",
            "parts": [{"type": "tool_call", "id": "c1", "name": "wether", "arguments": {}}],
        },
        {
            "role": "tool",
            "parts": [{"type": "tool_call_response", "id": "c1", "response": "Error: no such tool"}],
        },
    ]
    admin.export(otel.request(chat := otel.chat(10, 1, {"gen_ai.input.messages": json.dumps(messages)})))
    path = f"traces/{chat['traceId']}"

    trace = admin.get(path)
    assert ([call["skill"] for call in trace["calls"]], trace["span_count"]) == (["wether"], 1)
    assert [span["kind"] for span in admin.get(f"spans/{chat['traceId']}")["results"]] == ["llm"]
    page = admin.page(path)
    assert "The framework recorded no span for this call." in page
    assert "have just arrived" not in page and "Raw span" not in page
    assert "wether" in admin.page(path, view="replay") and "wether" in admin.page(path, view="graph")
