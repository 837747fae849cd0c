"""However events are repeated, shuffled and batched, the API agrees with an independent calculation."""

import math
from collections import Counter, defaultdict
from datetime import timedelta
from typing import NamedTuple

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from skillops.telemetry.pricing import prices
from tests.support.members import T0, event, model_call

pytestmark = pytest.mark.slow

PERIOD_S = 3 * 3600


class Attempt(NamedTuple):
    skill: str
    status: str
    duration_ms: float | None
    tokens: int  # input tokens of a model call inside the attempt, or 0 for none
    after_s: int  # seconds after the previous attempt, or after the trace's start


class PlannedTrace(NamedTuple):
    """A model call chooses the first attempt; the others are its fallbacks; a last model call answers."""

    at: int  # seconds after T0
    routing_tokens: int
    attempts: list[Attempt]


attempts = st.builds(
    Attempt,
    st.sampled_from(["天气", "orders", "refund"]),
    st.sampled_from(["failed", "success", "failed", "paused", "cancelled"]),
    st.none() | st.integers(0, 50) | st.floats(0.001, 1e6),
    st.integers(0, 100),
    st.sampled_from([1, 60, 2000]),
)


@st.composite
def planned_traces(draw):
    chain = [draw(attempts)]
    while chain[-1].status == "failed" and len(chain) < 3 and draw(st.booleans()):
        chain.append(draw(attempts))
    return PlannedTrace(draw(st.integers(0, 17)) * 600, draw(st.integers(1, 100)), chain)


def attempts_with_times(plan):
    at = plan.at
    for attempt in plan.attempts:
        at += attempt.after_s
        yield at, attempt


def events_of(plan, trace_id):
    first = plan.attempts[0]
    under_root = {"trace_id": trace_id, "parent_span_id": "root"}
    yield event("root", kind="agent", trace_id=trace_id, at=plan.at)
    yield model_call("choose", plan.routing_tokens, model="m", at=plan.at, **under_root)
    for n, (at, attempt) in enumerate(attempts_with_times(plan)):
        marker = {"fallback": "retry" if attempt.skill == first.skill else "alternate", "fallback_of": 0}
        fields = {"status": attempt.status, "duration_ms": attempt.duration_ms, **(marker if n else {})}
        yield event(n, attempt.skill, at=at, **under_root, **fields)
        if attempt.tokens:
            yield model_call(
                f"in{n}",
                attempt.tokens,
                output_tokens=1,
                model="m",
                at=at,
                trace_id=trace_id,
                parent_span_id=n,
            )
    yield model_call("answer", 1000, model="m", at=at + 1, **under_root)


def expected_metrics(plans, start, end):
    sums, durations = defaultdict(Counter), defaultdict(list)
    for plan in plans:
        last = plan.attempts[-1]
        for n, (at, attempt) in enumerate(attempts_with_times(plan)):
            if not start <= at < end:
                continue
            row = sums[attempt.skill]
            row.update({"calls": 1, attempt.status: 1})
            if attempt.duration_ms is not None:
                durations[attempt.skill].append(attempt.duration_ms)
            if attempt.tokens:
                row.update(input_tokens=attempt.tokens, output_tokens=1, cost_usd=attempt.tokens + 1)
            if n == 0:
                row.update(first_attempts=1, routing_cost_usd=plan.routing_tokens)
                if len(plan.attempts) > 1 and last.status in ("success", "failed"):
                    rescue = "rescued_by_retry" if last.skill == attempt.skill else "rescued_by_alternate"
                    row.update(["fallbacks", "lost" if last.status == "failed" else rescue])
    return sums, durations


def ratio(part, whole):
    return part / whole if whole else None


COUNTS = [
    *("calls", "failed", "paused", "cancelled", "first_attempts"),
    *("rescued_by_retry", "rescued_by_alternate", "lost"),
    *("input_tokens", "output_tokens", "cost_usd", "routing_cost_usd"),
]


# Each example goes through ClickHouse, so shrinking a failure would take minutes.
@settings(max_examples=8, phases=[Phase.generate])
@given(
    st.lists(planned_traces(), min_size=15, max_size=30),
    st.randoms(use_true_random=True),
    st.integers(0, PERIOD_S // 2),
    st.integers(PERIOD_S // 2, PERIOD_S),
)
def test_metrics_agree_with_an_independent_calculation(member, make_project, plans, random, start, end):
    admin = member("admin", project=make_project())
    # A dollar a token, so that the expected costs are token counts.
    prices.set_price(project=admin.project, model="m", input=1e6, output=1e6, by="test")
    events = [e for n, plan in enumerate(plans) for e in events_of(plan, f"t{n}")]
    events += random.choices(events, k=len(events) // 2)
    random.shuffle(events)
    for batch in range(3):
        admin.send(*events[batch::3])

    for window in ((start, end), (0, 2 * PERIOD_S)):
        sums, durations = expected_metrics(plans, *window)
        since, until = ((T0 + timedelta(seconds=at)).isoformat() for at in window)
        api_rows = admin.skills(**{"from": since, "to": until})
        assert api_rows.keys() == sums.keys()
        for skill, row in sums.items():
            ms = sorted(durations[skill])
            exact_values = {name: row[name] for name in COUNTS} | {
                "success_rate": ratio(row["success"], row["success"] + row["failed"]),
                "fallback_rate": ratio(row["fallbacks"], row["first_attempts"]),
                "avg_ms": ratio(sum(ms), len(ms)),
            }
            assert {name: api_rows[skill][name] for name in exact_values} == pytest.approx(exact_values)
            for q in (50, 95, 99):
                approximate = pytest.approx(ms[math.ceil(q * len(ms) / 100) - 1], rel=0.02) if ms else None
                assert api_rows[skill][f"p{q}_ms"] == approximate
