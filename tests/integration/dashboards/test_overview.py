"""The Overview page.

Unless told otherwise, `event(span_id, skill)` is a call of "weather" with span id s1 in trace t1.
Its `at` is in seconds after T0, a whole hour two days ago.
"""

import html
import json
import re
from datetime import timedelta

import pytest

from tests.support.members import T0, event, model_call

PERIOD = {"from": T0.isoformat(), "to": (T0 + timedelta(hours=2)).isoformat()}


def call_events(skill, count, *, failed=0, at=0, **fields):
    return [
        event(
            skill=skill,
            trace_id=f"{skill}-{at}-{n}",
            at=at + n / 10,
            **({"status": "failed", "error_class": "system"} if n < failed else {}),
            **fields,
        )
        for n in range(count)
    ]


def skill_table(page):
    """Each skill's ten figures: calls, two success rates, fallback rate, four latencies, tokens and cost."""
    body = page.partition('<table id="skills">')[2].partition("<tbody>")[2]
    rows = [re.findall(r"<a [^>]*>([^<]*)</a>", row) for row in body.split("<tr")[1:]]
    return {html.unescape(row[0]): row[1:11] for row in rows}


def first_figure(page):
    return json.loads(html.unescape(re.search(r'data-figure="([^"]*)"', page)[1]))


def test_a_row_holds_every_metric_of_its_skill(admin):
    admin.send(
        *call_events("天气", 4, failed=1, duration_ms=200),
        model_call("m", input_tokens=1_000_000, trace_id="天气-0-3", parent_span_id="s1"),
    )
    latencies = ["200 ms"] * 4
    assert skill_table(admin.page(**PERIOD)) == {
        "天气": ["4", "75.0%", "75.0%", "0%", *latencies, "1M", "$0.150"]
    }


@pytest.mark.parametrize(
    ("sort", "skills_in_order"),
    [
        ("", "cab"),
        ("calls", "bac"),
        ("-p95_ms", "abc"),
        ("p95_ms", "bac"),
        ("skill", "abc"),
        ("__dict__", "cab"),  # an unknown sort falls back to the default, most calls first
    ],
)
def test_sorting_puts_unknown_figures_last(admin, sort, skills_in_order):
    admin.send(
        *call_events("a", 2, duration_ms=900), *call_events("b", 1, duration_ms=5), *call_events("c", 3)
    )
    assert "".join(skill_table(admin.page(sort=sort))) == skills_in_order


def test_tiles_compare_with_the_previous_period_and_colour_better_or_worse(admin):
    admin.send(
        *call_events("a", 10, at=-3600, duration_ms=100), *call_events("a", 20, failed=5, duration_ms=50)
    )
    changes = re.findall(r'class="change (\w+)"[^>]*>([^<]*)', admin.page(**PERIOD))
    assert changes == [("muted", "↑ 100%"), ("bad", "↓ 25.0 pt"), ("muted", "no change"), ("good", "↓ 50%")]
    summary = admin.get("metrics/summary", **PERIOD)
    assert (summary["current"]["calls"], summary["previous"]["calls"]) == (20, 10)


def test_no_calls_is_a_gap_in_the_chart_and_times_follow_the_project(make_project, member):
    admin = member("admin", project=make_project(time_zone="Asia/Shanghai"))
    admin.send(*call_events("a", 2, failed=1), *call_events("a", 1, at=600))
    points = first_figure(admin.page(**PERIOD, metric="success_rate"))["data"][-1]
    assert points["y"][:3] == [0.5, None, 1]
    assert points["x"][0] == (T0 + timedelta(hours=8)).strftime("%Y-%m-%d %H:%M:%S")
    series = admin.get("metrics/series", **PERIOD)["results"]
    assert [bucket["metrics"]["calls"] for bucket in series[:3]] == [2, 0, 1]


@pytest.mark.parametrize(
    "metric", ["calls", "success_rate", "fallback_rate", "p95_ms", "total_cost_usd", "x"]
)
def test_every_tile_has_a_chart(admin, metric):
    admin.send(*call_events("a", 1))
    assert first_figure(admin.page(metric=metric))["data"]


def test_filters_narrow_the_table_and_can_select_calls_without_a_value(admin):
    admin.send(*call_events("a", 1, environment="prod"), *call_events("b", 1))
    assert list(skill_table(admin.page(environment="prod"))) == ["a"]
    assert list(skill_table(admin.page(environment="(none)"))) == ["b"]


def test_no_data_and_no_match_are_told_apart(admin):
    assert "No calls match" not in admin.page()
    admin.send(event(at=-90 * 86400))
    page = admin.page()
    assert "No calls match" in page
    link = html.unescape(re.search(r'href="([^"]*)">Show that week', page)[1])
    assert list(skill_table(admin.browser.get(link).content.decode())) == ["weather"]


def test_a_bad_period_is_explained(admin):
    response = admin.browser.get(admin.url(), {"from": "yesterday"})
    assert response.status_code == 400
    assert "ISO 8601" in response.content.decode()


def test_a_skill_name_is_escaped(admin):
    name = '<img src=x onerror="alert(1)">/..'
    admin.send(event(skill=name, environment=name), event("s2"))
    page = admin.page()
    assert "<img src=x" not in page
    assert name in skill_table(page)


def test_a_skill_that_broke_needs_attention(admin):
    admin.send(
        *call_events("a", 200, at=-3600, failed=2),
        *call_events("a", 200, failed=2),
        *call_events("a", 40, at=7000, failed=30),
    )
    (regression,) = admin.get("metrics/attention", **PERIOD)["results"]
    assert (regression["skill"], regression["before"], regression["after"], regression["ongoing"]) == (
        "a",
        0.99,
        0.25,
        True,
    )
    assert "Since about" in admin.page(**PERIOD)


def test_a_skill_that_broke_only_in_staging_needs_attention_only_there(admin):
    admin.send(
        *call_events("pay", 100, at=-3 * 86_400, environment="staging"),
        *call_events("pay", 40, failed=40, environment="staging"),
        *call_events("pay", 50, at=60, environment="production"),
    )

    assert admin.get("metrics/attention")["results"] == []
    assert "Only production is checked. Other environments:" in admin.page()
    assert [item["skill"] for item in admin.get("metrics/attention", environment="staging")["results"]] == [
        "pay"
    ]

    admin.send(*call_events("stock", 100, at=-3 * 86_400), *call_events("stock", 40, failed=40))
    assert [item["skill"] for item in admin.get("metrics/attention")["results"]] == ["stock"]


def test_pages_are_for_members_only(admin, member, make_project, client):
    assert client.get(admin.url()).url.startswith("/sign-in")
    assert member("admin", "outsider", make_project()).browser.get(admin.url()).status_code == 404
    assert member("runtime").browser.get(admin.url()).status_code == 404
