"""Recording spans with the decorator and the context managers."""

import asyncio
import dataclasses
import random
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal

import numpy
import pytest
from opentelemetry.sdk.trace import TracerProvider

import skillops_sdk as ops
from skillops_sdk import spans
from tests.support.sdk import run_python
from tests.support.server import wait_until


@ops.skill
def weather(city, days=1):
    with ops.external():
        time.sleep(0.002)
    return {"city": city, "rain": True}


@ops.skill("行程规划", version="2.0", omit=["db"])
async def plan(db, *cities):
    return await asyncio.gather(*(asyncio.to_thread(weather, city) for city in cities))


def test_a_decorated_call_has_all_five_facts_on_the_real_server(server):
    api = server.api("sdk-facts")
    ops.configure(server.url, api.token, environment="production")
    with ops.trace(
        "北京明天会下雨吗",
        caller=ops.Caller(42, session_id="c7", permission="member", channel="app"),
        trace_id="req-1",
    ) as request:
        with ops.model_call("gpt-4o-mini") as model:
            model.usage(input_tokens=300, output_tokens=20)
        weather("北京")
        asyncio.run(plan(object(), "上海"))
        request.reply("明天有雨")
    assert ops.flush() and ops.stats() == ops.Stats(recorded=5, sent=5)
    api.wait_until_stored()
    trace = api.read("traces/req-1")
    facts = ("context", "skill", "params", "result", "next_decision")
    assert [[call[fact] for fact in facts] for call in trace["calls"]] == [
        [
            *("北京明天会下雨吗", "weather", {"city": "北京"}, {"city": "北京", "rain": True}),
            {"action": "call_skill", "skill": "行程规划"},
        ],
        [
            *("北京明天会下雨吗", "行程规划", {"cities": ["上海"]}, [{"city": "上海", "rain": True}]),
            {"action": "respond", "text": "明天有雨"},
        ],
        [
            *("北京明天会下雨吗", "weather", {"city": "上海"}, {"city": "上海", "rain": True}),
            {"text": "→ 行程规划"},
        ],
    ]
    first = trace["calls"][0]
    assert 2 <= first["external_ms"] <= first["duration_ms"] and first["environment"] == "production"
    assert (trace["user_id"], trace["usage"]["input_tokens"], trace["missing_parents"]) == ("42", 300, [])
    edges = {(edge["source"], edge["kind"], edge["target"]) for edge in api.read("lineage")["edges"]}
    assert edges == {("weather", "then", "行程规划"), ("行程规划", "calls", "weather")}


def test_the_agent_and_server_come_from_the_settings_unless_a_span_names_a_sub_agent(
    fake_server, monkeypatch
):
    monkeypatch.setenv("SKILLOPS_SERVER", "forecasts")
    ops.configure(fake_server.url, "token", agent="support")
    with ops.trace():
        weather("北京")
    with ops.trace().set(agent="billing"):
        weather("上海")

    recorded = [(call["agent"], call["server"]) for call in fake_server.calls()]
    assert recorded == [("support", "forecasts"), ("billing", "forecasts")]


def test_parents_are_linked_across_threads_and_kept_apart_across_tasks(fake_server):
    async def request(user):
        with ops.trace(caller=ops.Caller(user)), ThreadPoolExecutor(2) as pool:
            await asyncio.sleep(0)
            list(pool.map(ops.carry(weather), [user, user]))
            await plan(None, user)

    async def both():
        await asyncio.gather(request("ann"), request("bob"))

    asyncio.run(both())
    by_id = {span["span_id"]: span for span in fake_server.spans()}
    assert len(by_id) == 10 and len({span["trace_id"] for span in by_id.values()}) == 2
    for call in fake_server.calls():
        parent = by_id[call["parent_span_id"]]
        assert (parent["trace_id"], parent["caller"]) == (call["trace_id"], call["caller"])
        assert call["caller"]["user_id"] in str(call["params"])


def test_the_next_decision_is_what_followed_unless_it_is_given(fake_server):
    with ops.trace():
        with pytest.raises(KeyError), ops.record_call("a"):
            raise KeyError("x")
        with ops.record_call("a") as call:
            call.next("ask_user", text="Which?")
        with ops.record_call("b"):
            pass
        ops.decide("handoff")
        with ops.record_call("c"):
            pass
    actions = [(call["next_decision"] or {}).get("action") for call in fake_server.calls()]
    assert actions == ["retry", "ask_user", None, "stop"]  # the server takes b's from the `decide` span


def test_only_asking_again_or_with_corrected_params_is_a_retry(fake_server):
    with ops.trace():
        for item, error_class in (("A", "business"), ("B", "system"), ("B", "param"), ("C", "system")):
            with ops.record_call("stock", {"item": item}) as call:
                call.fail(ops.SkillError("NO", error_class=error_class))
    actions = [call["next_decision"]["action"] for call in fake_server.calls()]
    assert actions == ["call_skill", "retry", "retry", "stop"]


def test_a_call_in_a_trace_that_never_ends_is_sent_all_the_same(fake_server, monkeypatch):
    monkeypatch.setattr("skillops_sdk.sender.HOLD_S", 0.05)
    with ops.trace():
        weather("北京")
        assert wait_until(lambda: fake_server.events)[0]["skill"] == "weather"


def test_an_exception_is_recorded_and_raised_as_it_was(fake_server):
    for error in (ValueError("无效"), ops.SkillError("OUT_OF_STOCK", "缺货"), SystemExit(2)):
        with pytest.raises(type(error)) as raised, ops.record_call("a"):
            raise error
        assert raised.value is error
    assert [
        (call["status"], call["error_code"], call["error_message"], call.get("error_class"))
        for call in fake_server.calls()
    ] == [
        ("failed", "ValueError", "无效", None),
        ("failed", "OUT_OF_STOCK", "缺货", "business"),
        ("failed", "SystemExit", "2", None),
    ]


class UnprintableError(Exception):
    def __str__(self):
        raise RuntimeError

    __repr__ = __str__


@dataclasses.dataclass
class Order:
    day: date
    amount: Decimal
    secret: str = dataclasses.field(default="hidden", repr=False)


CYCLE = []
CYCLE.append(CYCLE)


@pytest.mark.parametrize(
    ("value", "recorded"),
    [
        (Order(date(2026, 3, 1), Decimal("9.90")), {"day": "2026-03-01", "amount": "9.90"}),
        ([10**30, {1}, b"x", UnprintableError()], [10**30, [1], "<bytes>", "<UnprintableError>"]),
        (CYCLE, ["…"]),
        ({(1, 2): UnprintableError()}, {"(1, 2)": "<UnprintableError>"}),
        ([numpy.float32(0.5), numpy.int64(3), 10**5000], [0.5, 3, "<int>"]),
        ("a\ud800\n", "a?\n"),
        (None, None),
        ("x" * (2**20 + 5), "x" * 2**20 + "…[cut from 1048581 characters]"),
    ],
    ids=range(8),
)
def test_any_value_is_recorded_and_returned(fake_server, value, recorded):
    assert ops.skill("echo")(lambda value: value)(value) is value
    assert fake_server.calls()[0]["result"] == recorded


def test_params_are_recorded_as_they_were_before_the_call(fake_server):
    @ops.skill
    def handle(params):
        params["items"].clear()
        raise UnprintableError

    with pytest.raises(UnprintableError):
        handle({"items": [1]})
    assert fake_server.calls()[0]["params"] == {"items": [1]}


def test_a_generator_is_refused_where_it_is_decorated():
    with pytest.raises(TypeError, match="generator"):
        ops.skill(lambda: (yield))


def test_ids_do_not_follow_the_applications_seed():
    state, ids = random.getstate(), set()
    for _ in range(2):
        random.seed(1)
        with ops.trace() as request:
            ids.add(request.trace_id)
    random.setstate(state)
    assert len(ids) == 2


def test_waits_that_overlap_count_once():
    assert spans._total_seconds([(5, 6), (1, 3), (2, 4), (2, 3)]) == 4


def test_a_call_joins_the_active_opentelemetry_trace(fake_server):
    tracer = TracerProvider().get_tracer("app")
    with tracer.start_as_current_span("execute_tool", attributes={"gen_ai.tool.call.id": "c1"}) as outer:
        asyncio.run(plan(None, "上海"))
    ids, (call, nested) = outer.get_span_context(), fake_server.calls()
    assert {call["trace_id"], nested["trace_id"]} == {f"{ids.trace_id:032x}"}
    assert (call["parent_span_id"], call["call_id"]) == (f"{ids.span_id:016x}", "c1")
    assert nested["parent_span_id"] == call["span_id"]


def test_observing_and_rollouts_need_no_other_package(fake_server):
    fake_server.release("refund", stable="1.0")
    process = run_python(f"""
        import sys
        before = set(sys.modules)
        import skillops_sdk as ops
        ops.configure({fake_server.url!r})
        with ops.record_call("refund"):
            print(ops.version_for("refund", "u1"))
        added = {{name.partition(".")[0] for name in set(sys.modules) - before}}
        print(*added - sys.stdlib_module_names)
    """)
    assert process.stdout.split() == ["1.0", "skillops_sdk"], process.stderr
    assert [(call["version"], call["caller"]) for call in fake_server.events] == [("1.0", {"user_id": "u1"})]


def test_a_frameworks_span_for_the_same_call_becomes_the_parent_even_inside_an_sdk_trace(fake_server):
    tracer = TracerProvider().get_tracer("app")
    with tracer.start_as_current_span("agent"), ops.trace():
        with tracer.start_as_current_span("tool", attributes={"gen_ai.tool.call.id": "c1"}) as tool:
            weather("北京")
        weather("上海")
    request, first, second = fake_server.spans()
    assert (first["parent_span_id"], first["call_id"]) == (f"{tool.get_span_context().span_id:016x}", "c1")
    assert second["parent_span_id"] == request["span_id"] and "call_id" not in second


def test_a_stream_that_ends_after_its_trace_leaves_no_caller_behind():
    def stream():
        with ops.record_call("a"):
            yield

    with ops.trace(caller=ops.Caller("ann", permission={"member", "admin"})):
        next(generator := stream())
        assert ops.caller().permission == "admin,member"
    list(generator)
    assert (ops.current(), ops.caller()) == (None, ops.Caller())


def test_what_is_omitted_is_left_out_however_it_is_passed(fake_server):
    ops.skill("a", omit=["api_key"])(lambda self, **options: None)(None, api_key="sk", n=1)
    ops.skill("b", omit="api_key")(lambda params: None)(params := {"api_key": "sk", "n": 1})
    assert [call["params"] for call in fake_server.calls()] == [{"n": 1}] * 2 and len(params) == 2


def test_a_lone_argument_named_params_can_be_omitted(fake_server):
    ops.skill("a", omit=["params"])(lambda params: None)({"api_key": "sk"})
    (call,) = fake_server.calls()
    assert not call.get("params")
