"""Which spans are calls, what surrounds them, and how they are linked.

The builders take a span id and then its parent's id ("" for a root). `call` and `failure` next take a skill,
by default "weather". A span starts `at` milliseconds into the trace "t", and lasts `ms`, by default 10.
`llm` is a model call that `asks` for skills. `calls` assembles spans, and returns the calls by span id.
`skillops.telemetry.rows.Call` explains a call's fields, and the values of `outcome`.
"""

import pytest

from skillops.telemetry.spans import SpanTree
from tests.support.assembly import call, calls, failure, llm, rows, span

CLIENT, SERVER = {"role": "mcp_client"}, {"role": "mcp_server"}


def test_the_first_copy_stored_wins_and_the_others_row_is_deleted():
    first, later = call("a", stored_ns=1), failure("a", "p", at=5, stored_ns=2)
    assembled = rows([later, first, later])
    assert {(row.start_us, row.deleted) for row in assembled.calls} == {
        (first.start_us, False),
        (later.start_us, True),
    }
    assert (assembled.summaries[0].span_count, assembled.summaries[0].failed) == (1, 0)


@pytest.mark.parametrize("layers", [[CLIENT, SERVER], [{}, CLIENT, SERVER], [{}, CLIENT, CLIENT, SERVER]])
def test_the_nested_spans_of_an_mcp_call_are_one_call(layers):
    by_id = calls(*(call(f"s{n}", f"s{n - 1}", at=n, ms=20 - 2 * n, **role) for n, role in enumerate(layers)))
    assert [(row.span_id, row.duration_ms, row.called_by) for row in by_id.values()] == [("s0", 20, "")]


def test_a_merged_call_takes_what_only_its_server_knows():
    server = failure(
        "s", "http", error_code="TimeoutError", params="{}", version="2", confirmed=False, **SERVER
    )
    (row,) = calls(call("c", **CLIENT), span("http", "c"), server).values()
    assert (row.status, row.error_class, row.params, row.version, row.confirmed) == (
        "failed",
        "system",
        "{}",
        "2",
        False,
    )


def test_a_server_that_finished_does_not_undo_its_clients_timeout():
    by_id = calls(call("t"), failure("c", "t", error_code="Timeout", **CLIENT), call("s", "c", **SERVER))
    assert (by_id["t"].status, by_id["t"].error_code) == ("failed", "Timeout")


def test_a_client_that_sends_again_decides_the_status():
    first_send = [failure("c1", "t", **CLIENT), failure("s1", "c1", error_code="E", **SERVER)]
    (row,) = calls(
        call("t"), *first_send, call("c2", "t", at=20, **CLIENT), call("s2", "c2", at=21, **SERVER)
    ).values()
    assert (row.status, row.error_code) == ("success", "")


def test_a_server_span_whose_parent_never_comes_is_a_call():
    assert list(calls(call("s", "gone", **SERVER))) == ["s"]


def test_recursive_calls_other_skills_and_onward_mcp_calls_are_not_merged():
    assert calls(call("a"), call("b", "a"))["b"].called_by == "weather"
    assert calls(call("a"), call("b", "a", "geocode", **CLIENT))["b"].called_by == "weather"
    assert list(calls(call("a", **SERVER), call("b", "a", **CLIENT), call("c", "b", **SERVER))) == ["a", "b"]


def test_two_instrumentations_of_one_tool_are_one_call():
    assert list(calls(call("a", call_id="c1"), call("b", "a", call_id="c1"))) == ["a"]


def test_identity_comes_from_the_nearest_ancestor_then_from_the_trace():
    by_id = calls(
        span("root", session_id="s1"),
        span("sub", "root", session_id="s2", user_id="u1"),
        call("deep", "sub"),
        call("own", "sub", user_id="u2"),
        call("orphan", "gone", at=1),
    )
    assert {key: (row.session_id, row.user_id) for key, row in by_id.items()} == {
        "deep": ("s2", "u1"),
        "own": ("s2", "u2"),
        "orphan": ("s1", "u1"),
    }


def test_a_calls_own_context_and_next_decision_are_kept():
    with_own_values = call("a", at=20, context="mine", next_action="handoff")
    row = calls(llm("m1", context="theirs"), with_own_values, llm("m2", at=40, next_action="respond"))["a"]
    assert (row.context, row.next_action) == ("mine", "handoff")


def test_a_call_before_any_model_call_takes_its_context_from_the_next():
    row = calls(call("a"), llm("m", at=20, context="asked", next_action="respond", next_text="said"))["a"]
    assert (row.context, row.chosen_by, row.next_text) == ("asked", "", "said")


def test_nothing_is_invented_for_a_lone_call():
    row = calls(call("a"))["a"]
    assert (row.context, row.chosen_by, row.next_action) == ("", "", "")


def test_agents_that_run_side_by_side_keep_their_own_model_calls():
    spans = []
    for at, agent in enumerate("xy"):
        spans += [
            span(agent, kind="agent", ms=99),
            llm(f"{agent}1", agent, at=at, context=agent, asks=["weather"]),
            call(f"{agent}2", agent, at=20 + at),
            llm(f"{agent}3", agent, at=40 + at, next_action="respond", next_text=f"to {agent}"),
        ]
    assert [(row.chosen_by, row.context, row.next_text) for row in calls(*spans).values()] == [
        ("x1", "x", "to x"),
        ("y1", "y", "to y"),
    ]


def test_embeddings_failed_model_calls_and_those_inside_a_skill_decide_nothing():
    row = calls(
        llm("chooser"),
        llm("embedding", at=11, ms=1, role="embedding"),
        call("a", at=20),
        llm("inside", "a", at=29, ms=1, next_text="a summary"),
        llm("broken", at=31, status="failed"),
        llm("answer", at=50, next_text="said"),
    )["a"]
    assert (row.chosen_by, row.next_action, row.next_text) == ("chooser", "respond", "said")


def test_the_next_decision_is_found_under_a_wrapper_without_content():
    by_id = calls(
        call("a"),
        llm("outer", at=20),
        llm("inner", "outer", at=21, ms=8, asks=["air"]),
        call("b", "", "air", at=40),
    )
    assert (by_id["a"].next_action, by_id["a"].next_skill) == ("call_skill", "air")


def test_a_routing_decision_gives_its_call_its_confidence():
    route = span("r", kind="route", next_skill="weather", confidence=0.4, candidates='["weather","air"]')
    row = calls(route, call("a", at=20))["a"]
    assert (row.chosen_by, row.confidence, row.candidates) == ("r", 0.4, '["weather","air"]')
    for parent in ("", "r"):
        row = calls(route, llm("m", "r", at=1, ms=5), call("a", parent, at=20))["a"]
        assert (row.chosen_by, row.confidence) == ("m", 0.4)


@pytest.mark.parametrize("fallback_of", ["a", ""], ids=["named", "by order"])
@pytest.mark.parametrize(
    ("markers", "outcome"),
    [
        ([], "failed"),
        ([("retry", "success")], "retry"),
        ([("retry", "failed")], "lost"),
        ([("retry", "failed"), ("alternate", "success")], "alternate"),
        ([("retry", "failed"), ("alternate", "failed"), ("exhausted", "failed")], "lost"),
        ([("exhausted", "success")], "lost"),
        ([("retry", "paused")], "paused"),
        ([("retry", "paused"), ("retry", "success")], "retry"),
        ([("retry", "paused"), ("retry", "failed")], "lost"),
        ([("retry", "failed"), ("alternate", "cancelled")], "cancelled"),
    ],
)
def test_marked_fallbacks(markers, outcome, fallback_of):
    fallback_spans = [
        call(
            f"s{n}",
            "",
            "cache" if marker == "alternate" else "weather",
            at=20 * n,
            fallback=marker,
            fallback_of=fallback_of,
            status=status,
        )
        for n, (marker, status) in enumerate(markers, 1)
    ]
    first, *rest = calls(failure("a"), *fallback_spans).values()
    assert (first.outcome, first.fallback_inferred) == (outcome, False)
    assert [(row.fallback, row.fallback_of, row.outcome, row.stood_in_for) for row in rest] == [
        (marker, "a", "", "weather" if marker == "alternate" else "")
        for marker, _ in markers
        if marker != "exhausted"
    ]


def test_a_marker_that_names_the_attempt_before_is_linked_to_the_first():
    second = failure("b", at=20, fallback="retry", fallback_of="a")
    by_id = calls(failure("a"), second, call("c", at=40, fallback="retry", fallback_of="b"))
    assert (by_id["a"].outcome, by_id["c"].fallback_of) == ("retry", "a")


def test_a_fallback_whose_first_attempt_is_missing_has_no_outcome():
    assert calls(call("b", fallback="retry", fallback_of="gone"))["b"].outcome == ""


def test_a_marker_on_a_merged_span_marks_its_call():
    by_id = calls(
        failure("a"), call("b", at=20), call("c", "b", at=21, fallback="retry", fallback_of="a", **CLIENT)
    )
    assert (by_id["a"].outcome, by_id["b"].fallback, by_id["b"].fallback_inferred) == (
        "retry",
        "retry",
        False,
    )


def test_a_fallback_to_another_model_is_not_a_fallback_of_a_skill():
    assert calls(failure("a"), llm("m", at=20, fallback="alternate"))["a"].outcome == "failed"


def test_retries_are_inferred_across_wrappers_and_model_calls():
    by_id = calls(
        *(span(f"w{n}", at=40 * n) for n in range(4)),
        *(llm(f"m{n}", at=40 * n + 20) for n in range(3)),
        failure("a", "w0"),
        failure("b", "w1", at=40),
        call("c", "w2", at=80),
        call("d", "w3", at=120),
    )
    assert [
        (row.outcome, row.fallback, row.fallback_of, row.fallback_inferred) for row in by_id.values()
    ] == [
        ("retry", "", "", True),
        ("", "retry", "a", True),
        ("", "retry", "a", True),
        ("direct", "", "", False),
    ]


TRACES_WITHOUT_A_RETRY = {
    "after a success": [call("a"), call("b", at=20)],
    "after a pause": [call("a", status="paused"), call("b", at=20)],
    "another skill between": [failure("a"), call("x", "", "air", at=11, ms=1), call("b", at=20)],
    "running together": [failure("a"), call("b", at=3)],
    "under another caller": [failure("a"), call("x", "", "plan", at=15), call("b", "x", at=20)],
    "asked for together": [
        llm("m", at=-20, asks=[("c1", "weather"), ("c2", "weather")]),
        failure("a", call_id="c1"),
        call("b", at=20, call_id="c2"),
    ],
    "the trace has markers": [failure("a"), call("b", at=20), call("x", "", "air", at=40, fallback="retry")],
}


@pytest.mark.parametrize("spans", TRACES_WITHOUT_A_RETRY.values(), ids=TRACES_WITHOUT_A_RETRY)
def test_what_is_not_an_inferred_retry(spans):
    assert calls(*spans)["b"].fallback == ""


@pytest.mark.parametrize(
    ("code", "before", "after", "retried"),
    [
        ("OUT_OF_STOCK", '{"sku":"A"}', '{"sku":"B"}', False),
        ("库存不足", '"苹果"', '"香蕉"', False),
        ("TIMEOUT", '{"sku":"A"}', '{"sku":"B"}', False),
        ("404", '{"sku":"A","store":1}', '{"sku":"B","store":1}', False),
        ("INVALID_PARAM", '{"day":"明天"}', '{"day":"2026-05-01"}', True),
        ("TIMEOUT", '{"sku":"A","n":1}', '{"n":1,"sku":"A"}', True),
        ("TIMEOUT", '{"sku":"A","idempotency_key":"1"}', '{"sku":"A","idempotency_key":"2"}', True),
        ("E1", '{"sku":"A"}', '{"sku":"A","store":1}', True),
        ("ToolRetryError", '{"city":"Bejing"}', '{"city":"Beijing"}', True),
        ("TIMEOUT", "", "", True),
    ],
)
def test_other_params_are_another_request_unless_the_params_were_at_fault(code, before, after, retried):
    by_id = calls(
        failure("a", error_code=code, params=before),
        llm("m", at=20, asks=["weather"]),
        call("b", at=40, params=after),
    )
    links = (by_id["a"].outcome, by_id["a"].next_action, by_id["b"].fallback, by_id["b"].outcome)
    assert links == (("retry", "retry", "retry", "") if retried else ("failed", "call_skill", "", "direct"))


def test_a_retry_belongs_to_the_item_that_it_asks_for_again():
    items = [failure("a", params='"A"'), failure("b", at=20, params='"B"'), call("c", at=40, params='"A"')]
    assert [(row.outcome, row.fallback_of) for row in calls(*items).values()] == [
        ("retry", ""),
        ("failed", ""),
        ("", "a"),
    ]


def test_an_inferred_retry_that_paused_rescues_nothing_until_it_succeeds():
    spans = [failure("a"), call("b", at=20, status="paused")]
    assert calls(*spans)["a"].outcome == "paused"
    assert calls(*spans, call("c", at=40))["a"].outcome == "retry"


@pytest.mark.parametrize("marker", ["retry", "alternate", ""])
def test_a_fallback_is_not_the_step_after_its_first_attempt(marker):
    skill = "cache" if marker == "alternate" else "weather"
    by_id = calls(
        call("x", "", "geocode"),
        failure("a", at=20),
        call("b", "", skill, at=40, fallback=marker),
        call("y", "", "send", at=60),
    )
    assert [row.came_after for row in by_id.values()] == ["", "geocode", "", skill]


FAILED_CHARGE = {"skill": "charge", "error_code": "503", "error_message": "Service Unavailable"}
FAILED_CLEAN_UP = {"skill": "release", "error_code": "404", "error_message": "No such hold"}
GENERIC_CLEAN_UP = {"skill": "release", "error_code": "RuntimeError", "error_message": "no hold"}


@pytest.mark.parametrize(
    ("error", "nested", "blamed"),
    [
        ({}, [FAILED_CHARGE, FAILED_CLEAN_UP], "charge"),
        ({"error_code": "CHECKOUT_FAILED"}, [FAILED_CHARGE, FAILED_CLEAN_UP], "charge"),
        (
            {"error_code": "RuntimeError", "error_message": "checkout failed"},
            [FAILED_CHARGE, GENERIC_CLEAN_UP],
            "charge",
        ),
        # The first failure was tolerated, as the caller's own error shows.
        ({"error_code": "503"}, [FAILED_CLEAN_UP, FAILED_CHARGE], "charge"),
        (
            {"error_message": "支付失败：Service Unavailable"},
            [FAILED_CLEAN_UP, FAILED_CHARGE, FAILED_CLEAN_UP],
            "charge",
        ),
        ({"error_message": "could not charge the card"}, [FAILED_CLEAN_UP, FAILED_CHARGE], "charge"),
        (
            {"error_code": "TIMEOUT"},
            [FAILED_CLEAN_UP, FAILED_CHARGE, FAILED_CHARGE | {"error_code": "TIMEOUT"}],
            "charge",
        ),
    ],
)
def test_of_several_nested_failures_one_is_blamed(error, nested, blamed):
    nested_spans = (failure(f"n{n}", "top", at=20 * n, **fields) for n, fields in enumerate(nested))
    by_id = calls(failure("top", "", "checkout", ms=100, **error), *nested_spans)
    assert by_id["top"].failed_below == blamed
    assert [row.skill for row in by_id.values() if row.reached_caller] == [blamed]


def test_a_failure_that_the_caller_worked_around_is_not_blamed_before_another():
    by_id = calls(
        failure("top", "", "checkout", ms=100),
        failure("a", "top", "stock", params='"A"', error_code="OUT_OF_STOCK"),
        call("b", "top", "stock", at=20, params='"B"'),
        failure("c", "top", at=40, **FAILED_CHARGE),
    )
    assert by_id["top"].failed_below == "charge"


def test_lineage_skips_spans_that_are_not_calls():
    by_id = calls(
        call("plan", "", "plan", ms=100),
        span("w1", "plan"),
        call("a", "w1", "geocode", at=10, ms=30),
        span("w2", "plan"),
        call("b", "w2", at=20, ms=30),
        call("send", "", "send", at=200),
    )
    assert [(row.skill, row.called_by, row.came_after) for row in by_id.values()] == [
        ("plan", "", ""),
        ("geocode", "plan", ""),
        ("weather", "plan", "geocode"),
        ("send", "", "plan"),
    ]
    assert by_id["plan"].nested_ms == 40


def test_a_failure_is_traced_to_the_deepest_call_that_nothing_rescued():
    rescued = [failure("x", "a", "air", at=50), call("y", "a", "air", at=70)]
    by_id = calls(
        failure("a", "", "plan"), failure("b", "a", at=1), failure("c", "b", "geocode", at=2), *rescued
    )
    assert by_id["a"].failed_below == "geocode"
    assert [key for key, row in by_id.items() if row.reached_caller] == ["b", "c"]


@pytest.mark.parametrize("length", [1, 2, 5])
def test_the_members_of_a_cycle_are_roots_and_keep_their_children(length):
    ring = [call(f"s{n}", f"s{(n + 1) % length}", at=n) for n in range(length)]
    spans = [call("child", "s0", "air", at=9), *ring]
    assert {key: row.called_by for key, row in calls(*spans).items() if row.called_by} == {"child": "weather"}
    tree = SpanTree(spans)
    assert (len(tree.top_down), list(tree.parents)) == (length + 1, ["child"])
    assert not any(map(tree.lacks_parent, spans))


def test_a_root_may_share_the_traces_id():
    assert calls(call("t", "", "plan"), call("a", "t"))["a"].called_by == "plan"


def test_the_summary_sums_up_the_trace():
    (summary,) = rows(
        [
            llm("m1", context="asked", asks=["weather"], next_text="let me look"),
            failure("a", at=20),
            llm("m2", at=40, next_action="respond", next_text="said"),
        ]
    ).summaries
    assert (summary.request, summary.reply, summary.duration_ms, summary.calls, summary.failed) == (
        "asked",
        "said",
        50,
        1,
        1,
    )
