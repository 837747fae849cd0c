"""Every token is counted once: inside a skill, else as routing, else as answering.

`llm(span_id, parent, input_tokens)` is a model call that `asks` for skills. `call(span_id, parent, skill)`
calls "weather" by default. The parent "" makes a root, and `at` and `ms` are a start and a duration in
milliseconds. `calls` and `model_calls` assemble spans, and return the rows by span id.
"""

import pytest

from tests.support.assembly import call, calls, llm, model_calls, span


def purposes_and_tokens(*spans):
    return [(row.purpose, row.input_tokens) for row in model_calls(*spans).values()]


def test_inside_routing_and_answering():
    spans = [
        llm("choose", "", 100, cost_usd=0.5, asks=["plan", "air"]),
        call("plan", "", "plan", at=20, ms=50),
        call("air", "", "air", at=20),
        llm("think", "plan", 20, at=21, cost_usd=0.2, asks=["weather"]),
        call("weather", "plan", at=40),
        span("wrapper", "weather", at=40),
        llm("summarise", "wrapper", 3, at=41, cost_usd=0.03),
        llm("answer", "", 4000, at=90, cost_usd=4),
    ]
    assert purposes_and_tokens(*spans) == [
        ("routing", 100),
        ("inside", 20),
        ("inside", 3),
        ("answering", 4000),
    ]
    assert {
        key: (row.input_tokens, row.cost_usd, row.routing_cost_usd) for key, row in calls(*spans).items()
    } == {
        "plan": (20, 0.2, 0.25),
        "air": (0, 0, 0.25),
        "weather": (3, 0.03, 0),
    }


@pytest.mark.parametrize("kind", ["agent", "llm", "skill", "other"])
def test_totals_that_repeat_descendants_are_ignored_at_every_level(kind):
    totals = [span("top", kind="agent", input_tokens=30), span("mid", "top", kind=kind, input_tokens=30)]
    assert list(model_calls(*totals, llm("a", "mid", 10), llm("b", "mid", 20))) == ["a", "b"]


def test_a_skills_own_usage_is_added_to_that_of_its_model_calls():
    assert calls(call("a", input_tokens=5), llm("m", "a", 20))["a"].input_tokens == 25


def test_equal_model_calls_side_by_side_both_count():
    assert purposes_and_tokens(llm("a", "", 28), llm("b", "", 28)) == [("answering", 28)] * 2


@pytest.mark.parametrize(("outer_tokens", "inner_tokens"), [(28, 28), (28, None), (None, 28), (None, None)])
@pytest.mark.parametrize("span_that_asks", ["outer", "inner"])
def test_a_wrapped_model_call_counts_once_whichever_span_has_the_usage(
    outer_tokens, inner_tokens, span_that_asks
):
    asks = {span_that_asks: ["weather"]}
    spans = [
        llm("outer", "", outer_tokens, asks=asks.get("outer")),
        llm("inner", "outer", inner_tokens, at=1, ms=8, asks=asks.get("inner")),
        call("a", at=20),
    ]
    assert purposes_and_tokens(*spans) == [("routing", outer_tokens or inner_tokens)]


def test_a_wrapper_fills_the_gaps_in_a_model_calls_usage():
    outer = llm("outer", "", 100, output_tokens=8, cached_input_tokens=90, cost_usd=0.5, model="m")
    agent = span("agent", kind="agent", input_tokens=100, output_tokens=8)
    outer.parent_span_id = "agent"
    (row,) = model_calls(agent, outer, llm("inner", "outer", 100)).values()
    assert (row.model, row.input_tokens, row.output_tokens) == ("m", 100, 8)
    assert (row.cached_input_tokens, row.cost_usd) == (90, 0.5)


def test_a_model_call_under_a_routing_decision_is_routing():
    route = span("r", kind="route", next_skill="weather")
    assert purposes_and_tokens(
        route, llm("m", "r", 10, at=1, ms=5, next_skill="other"), call("a", at=20)
    ) == [("routing", 10)]


def test_a_runtimes_own_retry_does_not_share_the_routing_cost():
    by_id = calls(llm("m", cost_usd=1), call("a", at=20, status="failed"), call("b", at=40, fallback="retry"))
    assert [row.routing_cost_usd for row in by_id.values()] == [1, 0]


def test_a_model_call_under_a_merged_span_is_inside_its_call():
    by_id = calls(call("t"), call("s", "t", role="mcp_server"), llm("m", "s", 7))
    assert {key: row.input_tokens for key, row in by_id.items()} == {"t": 7}


def test_a_model_without_a_price_is_unpriced_and_not_free():
    spans = [
        llm("m1", "", 5, model="home-made"),
        call("a", at=20),
        llm("m2", "a", 5, at=21, model="home-made"),
    ]
    assert [row.cost_usd for row in model_calls(*spans).values()] == [None, None]
    row = calls(*spans)["a"]
    assert (row.priced, row.unpriced, row.routing_priced, row.routing_unpriced) == (0, 1, 0, 1)
