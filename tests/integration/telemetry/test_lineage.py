"""The graph of skills: its edges, how failures travel along the edges, and the drawing.

`event` takes a span id and a skill. It is by default in the trace "t1", and starts `at` seconds after T0.
"""

import random
import re
from datetime import timedelta
from html import unescape

from dashboards.common import lineage_graph
from skillops.core import times
from skillops.telemetry.queries import lineage
from skillops.telemetry.scope import Scope
from tests.support.members import T0, event


def checkout(trace_id, at=0, status="success"):
    """order calls pay, which calls bank. Then notify fails, and sms is its alternate."""
    fields = {"trace_id": trace_id, "status": status}
    return [
        event("o", "order", at=at, **fields),
        event("w", kind="other", at=at + 1, parent_span_id="o", trace_id=trace_id),
        event("p", "pay", at=at + 1, parent_span_id="w", **fields),
        event("b", "bank", at=at + 2, parent_span_id="p", **fields),
        event("n", "notify", at=at + 3, trace_id=trace_id, status="failed", error_class="business"),
        event("s", "sms", at=at + 4, trace_id=trace_id, fallback="alternate", fallback_of="n"),
    ]


def edges(graph):
    return {(edge["source"], edge["kind"], edge["target"]): edge["count"] for edge in graph["edges"]}


def drawn_titles(html, shape):
    return [unescape(title) for title in re.findall(rf'<a class="{shape} [^>]*><title>(.*?)</title>', html)]


def test_the_three_kinds_of_edge_over_a_period_and_in_one_trace(admin):
    admin.send(*checkout("t1"), *checkout("t2", at=60, status="failed"))
    graph = admin.get("lineage")
    assert edges(graph) == {
        ("order", "calls", "pay"): 2,
        ("pay", "calls", "bank"): 2,
        ("order", "then", "notify"): 2,
        ("notify", "fallback", "sms"): 2,
    }
    health = {node["skill"]: node["health"] for node in graph["nodes"]}
    assert (health["bank"], health["sms"], health["notify"]) == ("failing", "healthy", "unknown")
    assert list(edges(admin.get("lineage", kind="fallback"))) == [("notify", "fallback", "sms")]
    assert list(edges(admin.get("lineage", skill="bank"))) == [("pay", "calls", "bank")]
    assert admin.get("lineage", **{"from": (T0 + timedelta(seconds=30)).isoformat()}) == admin.get(
        "lineage/traces/t2"
    )
    assert admin.api.get("/api/v1/lineage?kind=other").status_code == 400


def test_a_late_parent_replaces_the_edge_that_was_there(admin):
    admin.send(event("a", "first", at=3600), event("b", "second", at=3601, parent_span_id="p"))
    assert edges(admin.get("lineage")) == {("first", "then", "second"): 1}
    admin.send(event("p", "outer", at=0))
    assert edges(admin.get("lineage")) == {("outer", "calls", "second"): 1, ("outer", "then", "first"): 1}


def test_failures_are_followed_from_where_they_start_to_every_caller(admin):
    pay_failure = event("p", "pay", trace_id="t3", status="failed")
    admin.send(*checkout("t1"), *checkout("t2", at=60, status="failed"), pay_failure)
    bank, pay = admin.get("lineage/skills/bank"), admin.get("lineage/skills/pay")
    assert bank["reaches"] == [  # `directly`: failures from calling bank itself; `started`: at any depth
        {"skill": "pay", "directly": 1, "started": 1},
        {"skill": "order", "directly": 0, "started": 1},
    ]
    assert (pay["started_here"], pay["passed_up"], pay["origins"]) == (1, 1, [{"skill": "bank", "count": 1}])
    assert "Affected callers" in admin.page("lineage", skill="bank")


def test_a_failure_does_not_reach_a_caller_that_failed_for_another_reason(admin):
    admin.send(
        event("o", "order"),
        event("p", "pay", parent_span_id="o", status="failed"),
        event("b", "bank", parent_span_id="p", status="failed"),
        event("o", "order", trace_id="t2", status="failed"),
        event("p", "pay", trace_id="t2", parent_span_id="o", status="failed"),
    )
    assert [caller["skill"] for caller in admin.get("lineage/skills/bank")["reaches"]] == ["pay"]


def test_callers_are_found_through_cycles(admin):
    chain = enumerate(["a", "b", "a", "c", "c"])
    admin.send(*(event(f"s{n}", skill, at=n, parent_span_id=f"s{n - 1}") for n, skill in chain))
    assert lineage.callers(Scope(admin.project.id, 0, times.now_us()), "c") == {"a": 1, "b": 2}
    assert len(drawn_titles(admin.page("lineage"), "edge")) == 4


def test_an_edge_leads_to_its_failed_traces_first(admin):
    admin.send(
        *checkout("old", status="failed"), *(e for n in range(1, 8) for e in checkout(f"t{n}", at=n * 3600))
    )
    edge = {"source": "pay", "target": "bank", "kind": "calls"}
    examples = admin.get("lineage/examples", **edge)["results"]
    assert [example["trace_id"] for example in examples] == ["old", "t7", "t6", "t5", "t4", "t3"]
    assert "/traces/old?span=b" in admin.page("lineage", **edge)


def test_the_page_switches_kinds_searches_and_focuses(admin):
    assert "No calls match" in admin.page("lineage")
    admin.send(*checkout("t1"), event("x", "<b>查/天气</b>", trace_id="alone"))
    html = admin.page("lineage", hide=["then", "fallback"])
    assert [title.split(".")[0] for title in drawn_titles(html, "edge")] == [
        "order calls pay",
        "pay calls bank",
    ]
    assert "sms" in html.partition('id="unconnected"')[2] and "<b>查" not in html
    assert len(drawn_titles(admin.page("lineage", skill="bank", focus=1), "node")) == 3
    assert drawn_titles(admin.page("lineage", q="天气"), "node") == ["<b>查/天气</b> · 1 · 100%"]
    assert "No call of gone" in admin.page("lineage", skill="gone")
    html = admin.page("traces/t1", view="graph")
    assert len(drawn_titles(html, "edge")) == 4 and "/traces/t1?span=b" in html


def test_a_dense_graph_is_thinned_and_says_so(admin):
    rng = random.Random(1)
    many_calls = [event(f"s{n}", f"k{rng.randrange(200)}", at=n, trace_id="busy") for n in range(1000)]
    admin.send(*many_calls, *checkout("t1"))
    html = admin.page("lineage")
    drawn_count, total = len(drawn_titles(html, "edge")), len(admin.get("lineage")["edges"])
    assert f"the {drawn_count} busiest of {total:,} edges" in html and drawn_count <= 40 < total
    assert len(drawn_titles(html, "node")) <= 30
    assert any(title.startswith("pay calls bank") for title in drawn_titles(html, "edge"))


def test_long_names_keep_both_ends():
    assert lineage_graph.shorten("mcp__github__create_pull_request") == "mcp__git…_pull_request"
    assert lineage_graph.shorten("查询用户最近三十天的订单物流状态") == "查询用户…订单物流状态"
