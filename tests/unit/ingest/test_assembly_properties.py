"""Properties of any trace: the order of arrival is irrelevant, and assembly takes linear time.

The builders take a span id, its parent's id, and then a skill (`call`, `failure`) or input tokens (`llm`).
`at` is in milliseconds. `rows` assembles spans, and `tangled_trace` makes a random, awkward trace.
"""

import random
import sys

import msgspec
import pytest

from skillops.core.times import HOUR
from tests.support.assembly import call, failure, llm, rows, span, tangled_trace

SEEDS = range(300)


def visible_rows(*results):
    """Return what the tables show after these assemblies: each key's highest revision, unless deleted."""
    tables = {}
    for result in results:
        for row in (*result.calls, *result.model_calls, *result.summaries):
            sort_key = (row.start_us // HOUR,) if row in result.summaries else (row.start_us, row.span_id)
            key = (type(row).__name__, *sort_key)
            if key not in tables or row.revision >= tables[key].revision:
                tables[key] = row
    return {key: row for key, row in tables.items() if not row.deleted}


def test_the_order_of_arrival_and_redelivery_change_nothing():
    for seed in SEEDS:
        rng = random.Random(seed)
        spans = tangled_trace(rng)
        encoded_before = msgspec.msgpack.encode(spans)
        redelivered = spans + rng.choices(spans, k=3)
        rng.shuffle(redelivered)
        assert visible_rows(rows(redelivered)) == visible_rows(rows(spans)), seed
        assert msgspec.msgpack.encode(spans) == encoded_before, seed


def test_late_spans_replace_every_earlier_row_whichever_worker_writes_last():
    for seed in SEEDS:
        rng = random.Random(seed)
        spans = tangled_trace(rng)
        rng.shuffle(spans)
        for number, arrived_span in enumerate(spans):
            arrived_span.stored_ns = number
        results = [rows(spans[:count]) for count in range(1, len(spans) + 1)]
        rng.shuffle(results)
        assert visible_rows(*results) == visible_rows(rows(spans)), seed


def test_the_calls_usage_adds_up_to_that_of_the_model_calls_spent_on_them():
    for seed in SEEDS:
        assembled = rows(tangled_trace(random.Random(seed)))
        inside = [row for row in assembled.model_calls if row.purpose == "inside"]
        assert sum(row.input_tokens for row in assembled.calls) == sum(
            row.input_tokens or 0 for row in inside
        ), seed
        attributed = sum(row.cost_usd + row.routing_cost_usd for row in assembled.calls)
        model_call_cost = sum(
            row.cost_usd or 0 for row in assembled.model_calls if row.purpose != "answering"
        )
        assert attributed == pytest.approx(model_call_cost), seed


def test_tokens_count_once_however_many_spans_repeat_them():
    for seed in SEEDS:
        rng, spans = random.Random(seed), []

        def add_subtree(parent, depth, rng=rng, spans=spans):
            """Add a subtree, and return the tokens and model calls really in it."""
            spans.append(node := span(f"s{len(spans)}", parent, at=rng.randrange(100), name="a"))
            if depth == 0 or rng.random() < 0.3:
                node.kind, node.input_tokens = "llm", (tokens := rng.choice([10, 20, 30]))
                if rng.random() < 0.5:
                    spans.append(llm(f"s{len(spans)}", node.span_id, rng.choice([None, tokens])))
                return tokens, 1
            tokens, count = map(
                sum,
                zip(*(add_subtree(node.span_id, depth - 1) for _ in range(rng.randint(1, 3))), strict=True),
            )
            node.kind, node.input_tokens = rng.choice(["agent", "skill", "other"]), rng.choice([None, tokens])
            return tokens, count

        true_totals = add_subtree("", 3)
        token_counts = [row.input_tokens for row in rows(spans).model_calls if not row.deleted]
        assert (sum(token_counts), len(token_counts)) == true_totals, seed


def chain_of(make_span):
    return lambda size: [make_span(f"s{n}", f"s{n - 1}", at=n) for n in range(size)]


def loop_under(parent_kind):
    def spans(size):
        steps = [
            call(f"s{n}", "root", at=20 * n)
            if n % 2
            else llm(f"s{n}", "root", 5, at=20 * n, asks=["weather"])
            for n in range(1, size)
        ]
        return [span("root", kind=parent_kind), *steps]

    return spans


TRACE_SHAPES = {
    "a chain of calls": chain_of(failure),
    "a chain of mcp spans": chain_of(lambda *ids, at: call(*ids, at=at, role="mcp_client")),
    "a chain of model calls": chain_of(lambda *ids, at: llm(*ids, 5, at=at)),
    "one cycle": lambda size: [call(f"s{n}", f"s{(n + 1) % size}") for n in range(size)],
    "orphans": lambda size: [call(f"s{n}", f"gone{n}") for n in range(size)],
    "retries": lambda size: [failure(f"s{n}", at=20 * n) for n in range(size)],
    "an agent's loop": loop_under("agent"),
    "a router's loop": loop_under("route"),
    "asked for at once": lambda size: [
        llm("m", "", 5, asks=[f"k{n}" for n in range(1, size)]),
        *(call(f"s{n}", "", f"k{n}", at=20) for n in range(1, size)),
    ],
}


def lines_run_to_assemble(spans):
    """Count the lines of Python that run. Unlike time, the count is the same on a busy machine."""
    line_count = 0

    def count(*_):
        nonlocal line_count
        line_count += 1
        return count

    previous_tracer = sys.gettrace()
    sys.settrace(count)
    try:
        rows(spans)
    finally:
        sys.settrace(previous_tracer)
    return line_count


@pytest.mark.parametrize("shape", TRACE_SHAPES.values(), ids=TRACE_SHAPES)
def test_work_is_linear_and_10000_spans_do_not_recurse(shape):
    # Four times the spans may take four times the work, with 5% to spare.
    assert lines_run_to_assemble(shape(800)) < 4.2 * lines_run_to_assemble(shape(200))
    assert rows(shape(10_000)).summaries[0].span_count == 10_000
