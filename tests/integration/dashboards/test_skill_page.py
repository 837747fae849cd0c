"""A skill's page, and the API routes behind it.

Unless told otherwise, `event(span_id, skill)` is a call of "weather" with span id s1 in trace t1.
Its `at` is in seconds after T0, a whole hour two days ago.
"""

import html
import json
import random
import re
from datetime import timedelta
from urllib.parse import parse_qs, quote, urlsplit

import pytest

from tests.support.members import T0, event, model_call


def window(start=0, end=4 * 3600):
    """The query parameters for a period, from seconds after T0."""
    return {name: (T0 + timedelta(seconds=at)).isoformat() for name, at in (("from", start), ("to", end))}


def api_time(at):
    return (T0 + timedelta(seconds=at)).isoformat().replace("+00:00", "Z")


def failure(trace_id, message, skill="refund", span_id="s1", **fields):
    fields = {"status": "failed", "error_class": "system", "error_message": message, **fields}
    return event(span_id, skill, trace_id=trace_id, **fields)


def section_html(page, name):
    return page.partition(f'id="{name}">')[2].partition("</section>")[0]


def visible_text(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", markup)).split())


def links(markup):
    return [html.unescape(link) for link in re.findall(r' href="([^"]*)"', markup)]


def refund_metrics(admin, route, **query):
    return admin.get(f"metrics/{route}", **{"skill": "refund", **window(), **query})["results"]


def test_messages_are_grouped_exactly_in_a_window_that_ends_mid_hour(admin):
    admin.send(
        *(failure(f"t{at}", f"订单A{at}不存在", at=at) for at in (10, 600, 4000, 7300, 7400)),
        failure("other", "timed out", at=5000),
        failure("elsewhere", "订单A1不存在", skill="track", at=7300),
    )
    groups = refund_metrics(admin, "errors", **window(start=600, end=7400))
    assert [(g["error_group"], g["failed"], g["first_seen"], g["last_seen"]) for g in groups] == [
        ("订单…不存在", 3, api_time(600), api_time(7300)),
        ("timed out", 1, api_time(5000), api_time(5000)),
    ]
    assert (groups[0]["example"]["trace_id"], groups[0]["example"]["error_message"]) == (
        "t7300",
        "订单A7300不存在",
    )
    latest = refund_metrics(admin, "latest-failures", **window(start=600, end=7400))
    assert [call["trace_id"] for call in latest] == ["t7300", "other", "t4000", "t600"]


def test_a_late_span_moves_a_failure_to_the_nested_skill(admin):
    admin.send(failure("t1", "no refund", duration_ms=100), failure("t2", "no refund"))
    assert refund_metrics(admin, "failure-origins") == [{"failed_below": None, "failed": 2}]

    admin.send(failure("t1", "down", "pay/gateway", "s2", parent_span_id="s1", duration_ms=60))

    assert refund_metrics(admin, "failure-origins") == [
        {"failed_below": None, "failed": 1},
        {"failed_below": "pay/gateway", "failed": 1},
    ]
    origins = section_html(admin.page("skills/refund"), "origins")
    assert "In this skill 1 50.0% Passed up from pay/gateway 1 50.0%" in visible_text(origins)
    assert {admin.url("skills/pay%2Fgateway"), admin.url("lineage?skill=refund")} <= set(links(origins))
    assert "down" in section_html(admin.page("skills/pay%2Fgateway"), "errors")


def test_the_page_warns_when_success_relies_on_fallbacks(admin):
    admin.send(
        event(skill="refund", trace_id="direct"),
        event(skill="refund", trace_id="waiting", status="paused"),
        failure("alone", "x"),
        failure("again", "x"),
        event("s2", "refund", trace_id="again", at=1, fallback="retry", fallback_of="s1"),
        failure("other", "x"),
        event("s2", "credit", trace_id="other", at=1, fallback="alternate", fallback_of="s1"),
    )
    outcomes = section_html(admin.page("skills/refund"), "outcomes")
    assert "Fallbacks lift success from 25.0% to 75.0%" in visible_text(outcomes)
    assert "notice warn" in outcomes
    row = admin.skills()["refund"]
    assert (row["direct_rate"], row["served_rate"], row["paused_first_attempts"]) == (0.25, 0.75, 1)
    assert "an alternate for another skill" in section_html(admin.page("skills/credit"), "outcomes")


def test_the_page_shows_time_cost_result_size_and_hand_offs(admin):
    handoff = {"action": "handoff"}
    admin.send(
        event(skill="refund", duration_ms=1000, external_ms=300, result=[1, 2], next_decision=handoff),
        model_call("m", input_tokens=1_000_000, parent_span_id="s1", duration_ms=500),
    )
    page = admin.page("skills/refund")
    time_breakdown = (
        "Model calls 500 ms 50.0% External services 300 ms 30.0% Nested skills – Own time 200 ms 20.0%"
    )
    assert time_breakdown in visible_text(section_html(page, "time"))
    usage = visible_text(section_html(page, "usage"))
    assert "Cost inside the skill $0.150 Routing cost – Average result size 5 B" in usage
    assert "Handed off to a person 100% 1" in usage
    expected = {"model_ms": 500, "external_ms": 300, "own_ms": 200, "handoffs": 1, "max_result_bytes": 5}
    assert expected.items() <= admin.skills()["refund"].items()


def test_a_version_filter_narrows_the_page_but_not_the_table_of_versions(admin):
    admin.send(
        failure("a", "new bug", version="2.0"),
        failure("b", "old bug", version="1.0"),
        event(skill="refund", trace_id="c", version="1.0"),
        event(skill="refund", trace_id="d"),
    )
    page = admin.page("skills/refund", version="2.0")
    assert "new bug" in page
    assert "old bug" not in page
    assert re.search(
        r"1\.0 2 50\.0% .* No version 1 100% .* 2\.0 1 0%", visible_text(section_html(page, "versions"))
    )
    version_calls = [(row["version"], row["metrics"]["calls"]) for row in refund_metrics(admin, "versions")]
    assert version_calls == [("1.0", 2), (None, 1), ("2.0", 1)]


@pytest.mark.parametrize("spread", [0, 3])
def test_each_bar_of_the_histogram_links_to_the_durations_it_counts(admin, spread):
    rng = random.Random(1)
    durations = [0, 1, 1, *(round(rng.lognormvariate(0, spread), 4) for _ in range(80))]
    admin.send(*(event(f"s{n}", "refund", duration_ms=ms) for n, ms in enumerate(durations)))
    figure_json = re.search(r'data-figure="([^"]*)"', section_html(admin.page("skills/refund"), "histogram"))[
        1
    ]
    bars = json.loads(html.unescape(figure_json))["data"][0]
    for count, link in zip(bars["y"], bars["customdata"], strict=True):
        query = parse_qs(urlsplit(link).query)
        assert count == sum(float(query["min_ms"][0]) <= ms <= float(query["max_ms"][0]) for ms in durations)
    assert sum(bars["y"]) == len(durations)
    assert [band["calls"] for band in refund_metrics(admin, "latency")] == bars["y"]


def test_the_latest_failures_open_their_span_and_rare_messages_are_a_click_away(admin):
    admin.send(*(failure(f"t{n}", "bad " + "x" * n, span_id=f"s{n}", at=n * 1000) for n in range(1, 11)))
    page = admin.page("skills/refund")
    traces = [link for link in links(section_html(page, "latest")) if "/traces/" in link]
    assert traces == [admin.url(f"traces/t{n}?span=s{n}") for n in range(10, 2, -1)]
    assert "other messages: 2." in page
    assert section_html(admin.page("skills/refund", all=1), "errors").count("<tr data-href") == 10


def test_names_and_messages_are_escaped(admin):
    name = "<img src=x>/查询?"
    admin.send(
        failure("t1", "<script>a</script>", name, version="<i>v", error_code="<u>"),
        failure("t1", "", "<b>below", "s2", parent_span_id="s1"),
    )
    page = admin.page(f"skills/{quote(name, safe='')}")
    assert f"<h1>{html.escape(name)}</h1>" in page
    assert not re.search(r"<img src=x|<script>a|<i>v|<u>|<b>below", page)


def test_a_skill_without_calls_says_where_to_look(admin):
    admin.send(event(skill="refund"))
    assert "No call of this skill has arrived yet" in admin.page("skills/Refund")
    page = admin.page("skills/refund", period="1h")
    assert f"last called in the hour of {T0:%Y-%m-%d %H:%M}" in page
    week_page = admin.browser.get(links(page.partition("last called")[2])[0]).content.decode()
    assert "No call has a known duration" in week_page


def test_each_count_links_to_that_many_calls(admin):
    admin.send(
        failure("t1", "no refund", duration_ms=100),
        failure("t1", "down", "pay", "s2", parent_span_id="s1", duration_ms=60),
        failure("t2", "", error_class="business", next_decision={"action": "handoff"}),
        failure("t3", "order 7 & 8% gone"),
        event("s2", "refund", trace_id="t3", at=1, fallback="retry", fallback_of="s1"),
    )
    page = admin.page("skills/refund")
    for name in ("outcomes", "classes", "origins", "errors", "usage"):
        counts = re.findall(r'href="[^"]*/calls\?([^"]*)">(\d+)</a>', section_html(page, name))
        assert counts, name
        for query, count in counts:
            assert len(admin.get("calls", **parse_qs(html.unescape(query)))["results"]) == int(count), query


@pytest.mark.parametrize("name", [".", "..", "a/../b", "two\nlines"])
def test_a_name_that_no_path_can_hold_still_has_a_page(admin, name):
    admin.send(failure("t1", "boom", name, usage={"model": "gpt-4o-mini", "input_tokens": 9}))
    for path, query in (("", {}), ("cost", {}), ("traces/t1", {}), ("lineage", {"skill": name})):
        page_links = links(admin.page(path, period="7d", **query))
        address = urlsplit(next(link for link in page_links if "/skills" in link and "/api/" not in link))
        assert (address.path, parse_qs(address.query)["id"]) == (admin.url("skills"), [name])
    assert "boom" in admin.page("skills", id=name, period="7d")
