"""Each metric's definition, on numbers that are easy to check by hand.

`event` is by default the span "s1" of the trace "t1": a call of the skill "weather", `at` seconds after T0,
which is two days ago. `admin.skills()` returns the API's metrics by skill.
"""

from datetime import timedelta

import pytest

from skillops.telemetry.pricing import prices
from tests.support.members import T0, event, model_call

HOUR = 3600


@pytest.fixture(autouse=True)
def a_dollar_a_token(project):
    prices.set_price(project=project, model="m", input=1e6, output=1e6, by="test")


def llm(span_id, tokens, **fields):
    return model_call(span_id, tokens, **{"model": "m", **fields})


def separate_traces(*variants):
    """A call for each set of fields, each in a trace of its own."""
    return [event(trace_id=f"t{n}", **fields) for n, fields in enumerate(variants)]


def between(start, end):
    return {name: (T0 + timedelta(seconds=at)).isoformat() for name, at in (("from", start), ("to", end))}


def assert_fields(row, **expected):
    assert {name: row[name] for name in expected} == pytest.approx(expected)


def test_success_rate_leaves_out_paused_calls_and_has_a_form_without_business_failures(admin):
    business, system = ({"status": "failed", "error_class": name} for name in ("business", "system"))
    admin.send(*separate_traces({}, {}, {}, business, system, {"status": "paused"}))

    row = admin.skills()["weather"]
    assert_fields(row, calls=6, failed=2, paused=1, success_rate=3 / 5, success_rate_excluding_business=3 / 4)


def test_a_rate_with_nothing_to_divide_by_is_null(admin):
    admin.send(
        event(1, "waiting", status="paused"),
        event(2, "sold_out", at=1, status="failed", error_class="business"),
        event(3, "stand_in", at=2, fallback="alternate", fallback_of=2),
    )

    skills = admin.skills()
    assert_fields(
        skills["waiting"], success_rate=None, fallback_rate=0, avg_ms=None, p50_ms=None, p99_ms=None
    )
    assert_fields(skills["sold_out"], success_rate=0, success_rate_excluding_business=None)
    assert_fields(skills["stand_in"], calls=1, first_attempts=0, fallback_rate=None)


def test_a_call_belongs_to_the_window_that_holds_its_start(admin):
    starts = [599.999999, 600, HOUR - 0.000001, HOUR, 1.5 * HOUR, 2 * HOUR, 2.5 * HOUR - 0.000001, 2.5 * HOUR]
    admin.send(*separate_traces(*({"at": at, "duration_ms": 60_000} for at in starts)))

    for start, end, calls in [
        (600, 2.5 * HOUR, 6),  # part of an hour, a whole hour, and part of the next
        (0, 3 * HOUR, 8),
        (HOUR, 2 * HOUR, 2),
        (599, 600, 1),
        (600, 600.000001, 1),
        (HOUR / 2, 1.5 * HOUR, 2),
    ]:
        assert admin.skills(**between(start, end))["weather"]["calls"] == calls
    assert admin.skills(**between(600, 600)) == admin.skills(**between(601, 700)) == {}


def test_the_default_window_is_the_last_seven_days(admin):
    admin.send(event(1, "recent", at=-4.9 * 24 * HOUR), event(2, "old", at=-5.1 * 24 * HOUR))

    assert list(admin.skills()) == ["recent"]
    assert list(admin.skills(period="8d")) == ["old", "recent"]


def test_an_offset_whose_plus_was_not_escaped_is_understood(admin):
    admin.send(event(start_time="2025-06-01T01:30:00Z"))

    answer = admin.api.get("/api/v1/metrics/skills?from=2025-06-01T09:30:00+08:00&to=2025-06-01T09:31+08:00")
    assert [row["calls"] for row in answer.json()["results"]] == [1]


def test_a_bad_query_names_its_parameter(admin):
    for query, name in [
        ({"from": "yesterday"}, "from"),
        ({"to": "2025-13-01"}, "to"),
        (between(10, 0), "start before"),
        ({"period": "week"}, "period"),
        ({"limit": 1001}, "limit"),
        ({"cursor": "-1"}, "cursor"),
    ]:
        answer = admin.api.get("/api/v1/metrics/skills", query)
        assert answer.status_code == 400
        assert name in answer.json()["detail"]


def test_filters_and_paging(admin):
    admin.send(*separate_traces({"version": "1"}, {"version": "it's"}, {}, {"skill": "b"}, {"skill": "a"}))

    for query in ({"version": "it's"}, {"version": "(none)", "skill": "weather"}):
        for window in ({}, between(-1, 1)):
            assert [row["calls"] for row in admin.skills(**query, **window).values()] == [1]
    first = admin.get("metrics/skills", limit=2)
    second_page = admin.get("metrics/skills", limit=2, cursor=first["next"])
    assert [row["skill"] for row in first["results"] + second_page["results"]] == ["weather", "a", "b"]
    assert second_page["next"] is None


def test_fallbacks_are_split_by_how_they_ended(admin):
    def failure_then(trace_id, *fallbacks):
        events = [event(n, at=n, trace_id=trace_id, fallback_of="0", **s) for n, s in enumerate(fallbacks, 1)]
        return [event("0", trace_id=trace_id, status="failed"), *events]

    retry, alternate = {"fallback": "retry"}, {"fallback": "alternate", "skill": "backup"}
    failed = {"status": "failed"}
    admin.send(
        event(trace_id="direct"),
        *failure_then("no fallback"),
        *failure_then("second retry works", retry | failed, retry),
        *failure_then("alternate works", retry | failed, alternate),
        *failure_then("nothing works", alternate | failed, {"fallback": "exhausted"}),
    )

    skills = admin.skills()
    assert_fields(skills["weather"], calls=8, failed=6, first_attempts=5, fallback_rate=3 / 5)
    assert_fields(skills["weather"], rescued_by_retry=1, rescued_by_alternate=1, lost=1, inferred_retries=0)
    assert_fields(skills["backup"], calls=2, failed=1, first_attempts=0, lost=0)


def test_a_fallback_counts_in_the_window_of_its_first_attempt(admin):
    admin.send(event(at=HOUR - 1, status="failed"))
    admin.send(event("s2", at=HOUR + 1, fallback="retry", fallback_of="s1"))

    assert_fields(admin.skills(**between(0, HOUR))["weather"], calls=1, fallback_rate=1, rescued_by_retry=1)
    assert_fields(admin.skills(**between(HOUR, 2 * HOUR))["weather"], calls=1, fallback_rate=None)


def test_a_retry_is_inferred_only_straight_after_a_failure_in_a_trace_without_markers(admin):
    def trace(trace_id, *variants):
        return [event(n, at=n, trace_id=trace_id, **fields) for n, fields in enumerate(variants)]

    def failed(skill):
        return {"skill": skill, "status": "failed"}

    admin.send(
        *trace("a", failed("again"), {"kind": "other"}, {"skill": "again"}),
        *trace("b", failed("detour"), {"skill": "x"}, {"skill": "detour"}),
        *trace("c", {"skill": "twice"}, {"skill": "twice"}),
        *trace("d", failed("marked"), {"skill": "marked"}, failed("y"), {"skill": "y", "fallback": "retry"}),
    )

    skills = admin.skills()
    assert_fields(skills["again"], calls=2, first_attempts=1, fallback_rate=1, inferred_retries=1)
    assert admin.calls("a")["2"]["fallback_inferred"] is True
    for skill in ("detour", "twice", "marked"):
        assert_fields(skills[skill], first_attempts=2, fallback_rate=0)


def test_latency_is_over_the_calls_with_a_known_duration(admin):
    admin.send(*separate_traces({}, *({"duration_ms": ms} for ms in (0, 10, 20, 40, 930))))

    row = admin.skills()["weather"]
    assert_fields(row, calls=6, avg_ms=200)
    # Ranks ceil(0.5·5) = 3, and ceil(0.95·5) = ceil(0.99·5) = 5.
    assert [row["p50_ms"], row["p95_ms"], row["p99_ms"]] == pytest.approx([20, 930, 930], rel=0.02)


def test_tokens_belong_to_the_nearest_skill_above_them(admin):
    admin.send(
        event("outer", "plan", usage={"model": "m", "input_tokens": 1}),
        event("wrapper", kind="other", parent_span_id="outer"),
        llm("a", 10, output_tokens=2, parent_span_id="wrapper", at=1),
        event("inner", "search", parent_span_id="wrapper", at=2),
        llm("b", 100, parent_span_id="inner", at=3),
    )

    skills = admin.skills()
    assert_fields(skills["plan"], input_tokens=11, output_tokens=2, cost_usd=13, routing_cost_usd=0)
    # `a` chose `search`, but is already counted inside `plan`.
    assert_fields(skills["search"], input_tokens=100, cost_usd=100, routing_cost_usd=0)
    assert_fields(admin.trace()["usage"], llm_calls=3, cost_usd=113)


def test_routing_cost_is_split_equally_and_the_answer_belongs_to_no_skill(admin):
    admin.send(
        llm("choose", 30),
        event(1, "weather", at=1),
        event(2, "weather", at=2),
        event(3, "traffic", at=3),
        llm("answer", 7, at=4),
    )

    skills = admin.skills()
    assert_fields(skills["weather"], routing_cost_usd=20, cost_usd=0, input_tokens=0)
    assert_fields(skills["traffic"], routing_cost_usd=10)
    assert_fields(admin.trace()["usage"], llm_calls=2, input_tokens=37, cost_usd=37)


def test_a_model_without_a_price_is_unpriced_and_never_free(admin):
    admin.send(
        llm("choose", 5, model="home-made"),
        event("s1", "unknown", at=1, usage={"model": "home-made", "input_tokens": 9}),
        event("s1", "mixed", trace_id="t2", usage={"model": "home-made", "input_tokens": 9}),
        event("s2", "mixed", trace_id="t2", at=1, usage={"model": "m", "input_tokens": 4}),
    )

    skills = admin.skills()
    assert_fields(skills["unknown"], input_tokens=9, cost_usd=None, routing_cost_usd=None, unpriced_calls=2)
    assert_fields(skills["mixed"], input_tokens=13, cost_usd=4, unpriced_calls=1)
    assert_fields(admin.trace()["usage"], cost_usd=None, unpriced_calls=2)


def test_a_stated_cost_overrides_the_table(admin):
    admin.send(
        *separate_traces(*({"usage": {"model": "m", "input_tokens": 50, "cost_usd": c}} for c in (0.25, 0)))
    )

    assert_fields(admin.skills()["weather"], input_tokens=100, cost_usd=0.25, unpriced_calls=0)


@pytest.mark.parametrize(
    ("durations", "percentiles"),
    [([100, 9000], [100, 9000, 9000]), ([100, 101], [100, 101, 101]), (range(1, 21), [10, 19, 20])],
)
def test_a_percentile_is_the_nearest_rank(admin, durations, percentiles):
    admin.send(*(event(n, at=n, duration_ms=ms) for n, ms in enumerate(durations)))

    row = admin.skills()["weather"]
    assert [row["p50_ms"], row["p95_ms"], row["p99_ms"]] == pytest.approx(percentiles, rel=0.015)
    assert row["avg_ms"] < row["p99_ms"] == max(durations)


def test_an_unpriced_model_call_counts_once_however_many_calls_it_chose(admin):
    skills = ["weather", "weather", "air"]
    requested = [{"call_id": f"c{n}", "skill": skill} for n, skill in enumerate(skills)]
    admin.send(
        model_call("m", 100, model="home-made", requested=requested),
        *(event(n, skill, at=1, call_id=f"c{n}") for n, skill in enumerate(skills)),
    )

    rows = admin.skills()
    assert [(row["unpriced_calls"], row["routing_cost_usd"]) for row in rows.values()] == [(1, None)] * 2
    assert admin.get("metrics/summary")["current"]["unpriced_calls"] == 1
    assert admin.get("costs/summary")["current"]["unpriced_model_calls"] == 1
    assert "1 model call unpriced" in admin.page()
