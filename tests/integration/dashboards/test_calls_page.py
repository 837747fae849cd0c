"""The Calls page and its API: filters, search, paging, the scatter chart and exports.

Unless told otherwise, `event(span_id, skill)` is a call of "weather" with span id s1 in trace t1.
Its `at` is in seconds after T0, a whole hour two days ago.
"""

import csv
import html
import io
import json
import random
import re

import pytest

from skillops.core import cursors, tables
from skillops.core.errors import Unavailable
from skillops.core.times import to_us
from skillops.telemetry import writer
from skillops.telemetry.queries import call_list
from skillops.telemetry.rows import Call
from tests.support.members import T0, event, model_call


def matching_span_ids(member, **query):
    return sorted(call["span_id"] for call in member.get("calls", **query)["results"])


def download(member, name, **query):
    return b"".join(member.api.get(f"/api/v1/{name}", query).streaming_content)


def test_each_filter_selects_exactly_its_calls(admin):
    caller = {"user_id": "u1", "session_id": "c1", "channel": "app"}
    system_failure = {"status": "failed", "error_class": "system", "error_message": "down"}
    attributes = {"region": "north", "tier": 1, "vip": True, "big": 10**30, "rule": "a=b"}
    admin.send(
        event("outer", "refund", duration_ms=900, version="2", caller=caller, **system_failure),
        event("inner", "pay", at=0.1, parent_span_id="outer", duration_ms=100, **system_failure),
        event("first", trace_id="t2", status="failed", error_class="param", confidence=0.3),
        event("again", trace_id="t2", at=1, fallback="retry", status="failed", error_class="business"),
        event("other", "backup", trace_id="t2", at=2, fallback="alternate", fallback_of="first"),
        event("after", "send", trace_id="t2", at=3, status="paused"),
        event("plain", trace_id="t3", confidence=0.9, attributes=attributes, environment="test"),
        event("human", trace_id="t4", next_decision={"action": "handoff"}, attributes={"tier": 12}),
    )
    for query, expected in [
        ({"skill": "pay"}, "inner"),
        ({"version": "2"}, "outer"),
        ({"environment": "test"}, "plain"),
        ({"channel": "app"}, "inner outer"),
        ({"status": "Success"}, "human other plain"),
        ({"error_class": ["param", "business"]}, "again first"),
        ({"error_group": "down"}, "inner outer"),
        ({"outcome": ["alternate", "lost"]}, "first"),
        ({"fallback": "retry"}, "again"),
        ({"fallback": "(none)", "skill": "weather"}, "first human plain"),
        ({"next_action": "handoff"}, "human"),
        ({"user_id": "u1", "session_id": "c1"}, "inner outer"),
        ({"min_ms": 900}, "outer"),
        ({"max_ms": 100}, "inner"),
        ({"min_confidence": 0.9}, "plain"),
        ({"max_confidence": 0.3}, "first"),
        ({"attribute": ["region=north", "vip=true", f"big={10**30}", "rule=a=b"]}, "plain"),
        ({"attribute": "tier=1"}, "plain"),
        ({"attribute": ["region=north", "tier=12"]}, ""),
        ({"called_by": "refund"}, "inner"),
        ({"came_after": "backup"}, "after"),
        ({"stood_in_for": "weather"}, "other"),
        ({"failed_below": "pay"}, "outer"),
        ({"passed_up": "true"}, "outer"),
        ({"passed_up": "false", "error_class": "system"}, "inner"),
        ({"reached_caller": "true"}, "inner"),
        ({"period": "1h"}, ""),
    ]:
        assert matching_span_ids(admin, **query) == expected.split(), query


def test_calls_are_selected_by_what_their_model_calls_were_for(admin):
    admin.send(
        model_call("chooser", input_tokens=10),
        event("routed", at=1),
        event("thinks", trace_id="t2"),
        model_call("inner", input_tokens=10, trace_id="t2", parent_span_id="thinks"),
        event("free", trace_id="t3"),
    )
    assert matching_span_ids(admin, spent_on="routing") == ["routed"]
    assert matching_span_ids(admin, spent_on="inside") == ["thinks"]


def test_search_is_literal_ignores_case_and_sees_through_json_escapes(admin, member, make_project):
    text_with_escapes = 'say "hi" to C:\\new'
    admin.send(
        event("zh", context="北京明天会下雨吗 ABC"),
        event("accents", result={"city": "ÉVORA Москва"}),
        event("percent", params={"off": "50%", "key": "a_b"}),
        event("decoy", params={"off": "50 x", "key": "axb", "order": 9007199254740993}),
        event("once", params={"text": text_with_escapes}),
        event("twice", result={"body": json.dumps({"text": text_with_escapes})}),
    )
    for text, expected in {
        "下雨吗 abc": "zh",
        " 明天\u3000": "zh",
        "évora москва": "accents",
        "50%": "percent",
        "A_B": "percent",
        text_with_escapes.upper(): "once twice",
        '"order": 9007199254740993': "decoy",
        "%(project)s' \0": "",
    }.items():
        assert matching_span_ids(admin, q=text) == expected.split(), text
    assert matching_span_ids(member("admin", "outsider", make_project()), q="北京") == []


@pytest.mark.parametrize("order", call_list.SORT_RANKS)
def test_pages_neither_skip_nor_repeat_among_ties_and_replaced_rows(admin, order, monkeypatch):
    rng, latest_rows = random.Random(1), {}
    for revision in (1, 2, 3):
        rows = [
            Call(
                f"跟踪'{n % 5}", f"s{n}", to_us(T0) + n % 2, revision,
                deleted=rng.random() < 0.2,
                skill="weather",
                status=rng.choice(["success", "success", "failed"]),
                duration_ms=rng.choice([None, 0.0, 0.1, 0.3]),
                cost_usd=rng.choice([0.0, 0.1]),
                routing_cost_usd=rng.choice([0.0, 0.2]),
            )
            for n in rng.sample(range(40), 30)
        ]  # fmt: skip
        writer.write(admin.project.id, rows)
        latest_rows |= {row.span_id: row for row in rows}
    rank = {
        "newest": lambda call: 0,
        "slowest": lambda call: -1 if call.duration_ms is None else call.duration_ms,
        "costliest": lambda call: call.cost_usd + call.routing_cost_usd,
    }[order]
    matching_calls = [call for call in latest_rows.values() if not call.deleted and call.status == "success"]
    matching_calls.sort(
        key=lambda call: (rank(call), call.start_us, call.trace_id, call.span_id), reverse=True
    )
    expected, paged_ids, cursor = [call.span_id for call in matching_calls], [], ""
    while cursor is not None:
        answer = admin.get("calls", order=order, status="success", limit=3, cursor=cursor)
        paged_ids, cursor = paged_ids + [call["span_id"] for call in answer["results"]], answer["next"]
    assert paged_ids == expected
    if order == "newest":
        monkeypatch.setattr(call_list, "MAX_KEYS_PER_READ", 7)
        lines = download(admin, "calls.jsonl", status="success").splitlines()
        assert [json.loads(line)["span_id"] for line in lines] == expected
        assert sum(dot["calls"] for dot in admin.get("calls/scatter", status="success")["results"]) == len(
            paged_ids
        )


def test_the_error_names_the_bad_filter_or_cursor(admin):
    wrong_cursors = ["x", "你", "e30", cursors.encode("slowest", (0, 0, "t", "s"))]
    for name, value in [
        *(("cursor", cursor) for cursor in [*wrong_cursors, cursors.encode("newest", (0, 2**63, "t", "s"))]),
        *(("min_ms", number) for number in ("fast", "nan", "inf", "-1", "1,500")),
        ("max_confidence", "90"),
        ("status", "broken"),
        ("order", "oldest"),
        ("passed_up", "maybe"),
        ("attribute", "region"),
        ("q", "x" * 1001),
    ]:
        answer = admin.api.get("/api/v1/calls", {name: value})
        assert (answer.status_code, answer.json()["field"]) == (400, name), value
        assert admin.browser.get(admin.url("calls"), {name: value}).status_code == 400
    assert "is above" in admin.api.get("/api/v1/calls.csv", {"min_ms": 2, "max_ms": 1}).json()["detail"]


def test_the_page_escapes_text_and_shows_filters_as_chips(admin):
    markup = "<img src=x>"
    admin.send(event(skill=markup, context=markup, duration_ms=0, status="failed", error_class="system"))
    page = admin.page("calls", q=markup, error_class=["system", "param"], passed_up="false", period="30d")
    chips = [html.unescape(link) for link in re.findall(r'class="filter-chip" href="([^"]*)"', page)]
    assert [chip.count("error_class") for chip in chips] == [2, 1, 1, 2]  # each link drops its own filter
    assert all("period=30d" in chip for chip in chips)
    assert f"<mark>{html.escape(markup)}</mark>" in page
    assert markup not in page
    link = html.unescape(re.search(r'href="([^"]*calls\.csv[^"]*)"', page)[1])
    assert b"".join(admin.browser.get(link).streaming_content).count(b"\r\n") == 2
    figure = json.loads(
        html.unescape(re.search('data-figure="([^"]*)"', admin.page("calls", part="scatter"))[1])
    )
    assert figure["data"][1]["customdata"] == [admin.url("traces/t1?span=s1")]  # series 1 is the failed calls
    assert figure["data"][1]["hovertext"] == ["&lt;img src=x&gt; · 0 ms"]
    assert "No calls match" in admin.page("calls", q="absent")


def test_csv_escapes_spreadsheet_formulas(admin):
    formula_like_texts = [
        "=1+1",
        "+1",
        "-1",
        "@a",
        "\t=1",
        "\r=1",
        " =1",
        "'a",
        "007",
        "9007199254740993",
        "1.10",
        "12e3",
    ]
    plain_texts = ["你好，世界", 'a,"b"\nc', "a;=1", "42", "1.2.0"]
    admin.send(
        *(event(f"s{n}", at=-n, context=text) for n, text in enumerate(formula_like_texts + plain_texts))
    )
    data = download(admin, "calls.csv")
    rows = list(csv.DictReader(io.StringIO(data.decode("utf-8-sig"), newline="")))
    assert data.startswith(b"\xef\xbb\xbfstart_time,")
    assert [row["context"] for row in rows] == [f"'{text}" for text in formula_like_texts] + plain_texts
    assert rows[0]["duration_ms"] == rows[0]["cost_usd"] == ""
    assert len(tables.escape_cell("😀" * 20_000).encode("utf-16-le")) < 2 * 32_767  # Excel's limit for a cell
    lines = download(admin, "calls.jsonl").splitlines()
    assert [json.loads(line) for line in lines] == admin.get("calls")["results"]


def test_an_export_that_fails_midway_says_so_and_aborts(admin, settings, monkeypatch):
    monkeypatch.setattr(call_list, "MAX_BYTES_PER_READ", 1)
    admin.send(event("a", context="one"), event("b", context="two"))
    chunks = admin.api.get("/api/v1/calls.jsonl").streaming_content
    settings.CLICKHOUSE_URL = ""
    assert json.loads(next(chunks) + next(chunks))["span_id"] == "b"
    assert next(chunks).startswith(b"EXPORT INCOMPLETE")
    with pytest.raises(Unavailable):
        next(chunks)
    assert admin.api.get("/api/v1/calls.csv").status_code == 503
