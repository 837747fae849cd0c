"""The agent: its routers, gates and flows.

`skills.write(name, body, **yaml_keys)` writes a skill; by default it is read-only, low-risk and version 1,
and returns its params. In a body, `log_run()` adds a word to `skills.logged_runs()`, and
WAIT_FOR_GO_FILE blocks until `skills.create_go_file()`. `HERE` is a folder that handlers share.
"""

import asyncio
import json
import math
from types import SimpleNamespace

import pytest

from skillops_sdk import Caller
from skillops_sdk.agent import (
    Agent,
    Choice,
    Limits,
    OfflineRouter,
    OpenAIRouter,
    Session,
    Situation,
    branch,
    loop,
    parallel,
    sequence,
    step,
)
from skillops_sdk.runtime import Definition, Runtime
from skillops_sdk.runtime.params import tool_name
from tests.support.paths import ROOT
from tests.support.sdk import WAIT_FOR_GO_FILE, log_run
from tests.support.server import wait_until

ANN = Caller("ann", session_id="c1", permission="member")
EXAMPLE_SKILLS = ROOT / "examples" / "support" / "skills"


class ScriptedRouter:
    """Makes its nth choice after n calls, and then repeats the last choice."""

    def __init__(self, *choices):
        self.choices = choices

    async def route(self, situation):
        return self.choices[min(len(situation.steps), len(self.choices) - 1)]


def recorded_gates(fake_server):
    """The name and action of each gate that ended a request."""
    return [
        (span["name"], span["next_decision"]["action"])
        for span in fake_server.spans()
        if "gate" in span.get("name", "")
    ]


def saved_and_restored(session):
    return Session.from_json(session.to_json(), session.caller)


@pytest.mark.parametrize(
    ("messages", "skill", "params"),
    [
        (["Where is my parcel A1001?"], "parcel_status", {"order_id": "A1001"}),
        (["帮我查一下订单Ａ１００２的状态"], "order_status", {"order_id": "A1002"}),
        (["保修多久"], "shop_policy", {"topic": "保修"}),
        (["我的快递到哪了", "A1001"], "parcel_status", {"order_id": "A1001"}),
        (["parcel A1001 or A1002", "发票的问题"], "shop_policy", {"topic": "发票"}),
        (["hello", "track parcel A1001"], "parcel_status", {"order_id": "A1001"}),
    ],
)
def test_the_offline_router_finds_skill_and_params_or_asks_back(fake_server, messages, skill, params):
    with Runtime(EXAMPLE_SKILLS, governed=False) as runtime:
        session = Session(ANN)
        *questions, reply = [Agent(runtime).run(text, session) for text in messages]
    assert [(call.skill, call.params, call.result.ok) for call in reply.steps] == [(skill, params, True)]
    assert reply.text == reply.steps[0].result.user_message
    assert (
        [question.action for question in questions]
        == [action for _, action in recorded_gates(fake_server)]
        == ["ask_user"] * len(questions)
    )
    route_span = next(
        span for span in fake_server.spans() if span["kind"] == "route" and span["trace_id"] == reply.trace_id
    )
    assert (
        route_span["candidates"][0] == route_span["next_decision"]["skill"] == skill
        and route_span["confidence"] >= 0.5
    )


def test_low_confidence_asks_the_user_to_choose_among_the_likeliest_skills(skills, fake_server):
    skills.write("a", log_run(), display_name="查订单")
    skills.write("b", display_name="查快递")
    reply = Agent(
        skills.runtime(language="zh"), ScriptedRouter(Choice("a", confidence=0.4, candidates=("a", "b")))
    ).run("查", Session(ANN))
    assert (reply.text, skills.logged_runs()) == ("我还不确定您的需求，请问是要：查订单、查快递？", [])
    assert recorded_gates(fake_server) == [("gate: low_confidence", "ask_user")]


def test_a_high_risk_skill_waits_for_the_user_and_then_runs_once(skills, fake_server):
    skills.write("look", log_run("'look'") + "return {'total': 5}")
    skills.write(
        "pay", log_run("params['amount']"), risk="high", idempotency="key", parameters={"amount": "number"}
    )
    pay_choice = Choice("pay", '{"amount": "$step1.total", "confirmed": true}')
    agent = Agent(skills.runtime(), ScriptedRouter(Choice("look"), pay_choice, Choice(reply="Paid.")))
    reply = agent.run("pay my bill", session := Session(ANN))
    assert (reply.text, reply.gate, skills.logged_runs()) == (
        "Please confirm: pay (amount: 5).",
        "confirmation",
        ["look"],
    )
    for copy in (saved_and_restored(session), session):  # as if two processes each got the confirmation
        assert agent.confirm(copy, reply.question, said="ok").text == "Paid."
    assert agent.confirm(session, reply.question).text == "Nothing is waiting for your confirmation."
    assert skills.logged_runs() == ["look", "5"] and recorded_gates(fake_server) == [
        ("gate: confirmation", "ask_user")
    ]
    payments = [(call["status"], call["confirmed"]) for call in fake_server.calls() if call["skill"] == "pay"]
    assert payments == [("paused", False), ("success", True)]
    assert "confirmed" not in fake_server.calls()[0] and fake_server.calls()[-1]["context"] == "pay my bill"
    requests = [span.get("context") for span in fake_server.spans() if span["kind"] == "agent"]
    assert requests == ["pay my bill", "ok", "ok", None]


def test_with_nothing_released_the_log_and_the_trace_say_so(skills, fake_server, caplog):
    skills.write("weather")
    agent = Agent(skills.runtime(governed=True))
    assert [agent.run("weather", Session(ANN)).gate for _ in range(2)] == ["error"] * 2
    assert caplog.text.count("has not released them: weather.") == 1
    assert "no skill is released" in fake_server.spans()[-1]["why"]


def test_a_confirmation_expires_and_belongs_to_one_user(skills):
    skills.write("pay", log_run(), risk=None)  # an unrated skill counts as high-risk
    agent, session = Agent(skills.runtime(), ScriptedRouter(Choice("pay"))), Session(ANN)
    question = agent.run("pay", session).question
    with pytest.raises(ValueError, match="another user's"):
        Session.from_json(session.to_json(), Caller("bob"))
    Agent(agent.runtime, limits=Limits(confirm_within_s=0)).confirm(saved_and_restored(session), question)
    agent.run("never mind", session, hand_off="asked")
    agent.confirm(session, question)
    assert skills.logged_runs() == []


def test_the_agent_hands_off_after_two_failures_in_a_row_or_when_the_application_asks(skills, fake_server):
    skills.write("a", "raise SkillError('X', error_class=params['is'])", fallback=False)
    runtime, session = skills.runtime(), Session(ANN)

    def ask(error_class, **options):
        router = ScriptedRouter(Choice("a", {"is": error_class}), Choice(reply="Sorry."))
        return Agent(runtime, router).run("do it", session, **options).action

    assert [ask(error_class) for error_class in ("system", "business", "system", "param", "system")] == [
        *["respond"] * 3,
        "handoff",
        "respond",
    ]
    assert ask("system", hand_off="unhappy") == "handoff"
    assert recorded_gates(fake_server) == [("gate: failures", "handoff"), ("gate: signal", "handoff")]


def test_the_step_limit_stops_with_a_summary_and_a_repeated_write_runs_once(skills, fake_server):
    skills.write("a", log_run(), idempotency="key", display_name="Coupon")
    reply = Agent(skills.runtime(), ScriptedRouter(Choice("a"))).run("again", Session(ANN))
    assert reply.text == "I stopped at the limit of 6 steps. Done so far: Coupon."
    assert (len(reply.steps), len(skills.logged_runs()), recorded_gates(fake_server)) == (
        6,
        1,
        [("gate: step_limit", "stop")],
    )


def test_the_time_limit_interrupts_a_read_but_not_a_write(skills, fake_server, monkeypatch):
    skills.write("write", "time.sleep(0.1)", idempotency="none")  # longer than the limit
    skills.write("look", WAIT_FOR_GO_FILE)
    # The request's clock stands still until the first call has ended, however long that takes to start.
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    for module in ("agent.task", "runtime.call_context"):
        monkeypatch.setattr(f"skillops_sdk.{module}.time", clock)

    def call_twice(task):
        task.call(task.request)
        clock.now += 1
        return task.call(task.request)

    agent = Agent(skills.runtime(), flows={"twice": call_twice}, limits=Limits(seconds=0.01))
    replies = [agent.run(name, Session(ANN), flow="twice") for name in ("write", "look")]
    skills.create_go_file()
    assert [reply.text.partition(". ")[2] for reply in replies] == ["Done so far: write.", "Failed: look."]
    assert recorded_gates(fake_server) == [("gate: time_limit", "stop")] * 2


def test_a_cancelled_request_finishes_its_write_and_starts_no_other(skills, fake_server):
    skills.write("write", f"{log_run()}{WAIT_FOR_GO_FILE}", idempotency="none")
    agent = Agent(skills.runtime(), flows={"twice": sequence(step("write"), step("write"))})

    async def application():
        request_task = asyncio.create_task(agent.arun("x", Session(ANN), flow="twice"))
        await asyncio.to_thread(wait_until, skills.logged_runs)
        request_task.cancel()
        await asyncio.wait([request_task])

    asyncio.run(application())
    skills.create_go_file()
    wait_until(lambda: recorded_gates(fake_server))
    assert [call["status"] for call in fake_server.calls()] == ["success"]


def test_a_request_delivered_twice_writes_once(skills):
    skills.write("write", log_run(), idempotency="key")
    agent = Agent(skills.runtime(), flows={"twice": sequence(step("write"), step("write"))})
    for _ in range(2):
        assert agent.run("x", Session(ANN), flow="twice", request_id="r1").trace_id == "r1"
    assert len(skills.logged_runs()) == 2


def test_a_flow_runs_in_order_and_carries_on_after_each_confirmation(skills, fake_server):
    wait_for_both = "while len((HERE / 'runs').read_text().split()) < 2: time.sleep(0.005)\n"
    skills.write("meet", log_run("params['n']") + wait_for_both + "return params")
    skills.write("poll", f"{log_run(repr('poll'))}return (HERE / 'runs').read_text().count('poll')")
    skills.write("pay", log_run("params['to']"), risk="high", idempotency="key")
    flow = sequence(
        parallel(step("meet", {"n": "$user.city"}, save="left"), step("meet", {"n": "$5"})),
        loop(step("poll"), until=lambda workspace: workspace["poll"] == 2, at_most=3),
        branch(lambda workspace: workspace["poll"] > 2, step("absent"), step("pay", {"to": "$left.n"})),
        step("pay", lambda workspace: {"to": workspace["request"]}),
    )
    agent, session = Agent(skills.runtime(), flows={"f": flow}), Session(ANN, variables={"city": "杭州"})
    first = agent.run("go", session, flow="f")
    second = agent.confirm(session := saved_and_restored(session), first.question)
    assert [first.text, second.text] == ["Please confirm: pay (to: 杭州).", "Please confirm: pay (to: go)."]
    # A second click on the first question must not confirm the second.
    assert agent.confirm(session, first.question).steps == () and "go" not in skills.logged_runs()
    session = saved_and_restored(session)
    assert agent.confirm(session, second.question).text == "Done."
    assert sorted(skills.logged_runs()[:2]) == ["$5", "杭州"] and skills.logged_runs()[2:] == [
        "poll",
        "poll",
        "杭州",
        "go",
    ]
    assert session.variables == {"city": "杭州"}
    assert len({call["parent_span_id"] for call in fake_server.calls()[:4]}) == 1


@pytest.mark.parametrize(
    ("flow", "code", "calls"),
    [
        (sequence(step("no"), step("a")), "NO", 1),
        (parallel(step("a"), step("no")), "NO", 2),
        (loop(step("a"), until=lambda workspace: False, at_most=3), "LOOP_LIMIT", 3),
        (sequence(step("a"), step("a", {"x": "$a.absent"})), "INVALID_PARAMS", 1),
    ],
)
def test_a_flow_ends_at_its_first_failure(skills, flow, code, calls):
    skills.write("a")
    skills.write("no", "raise SkillError('NO')")
    results = []
    agent = Agent(skills.runtime(), flows={"f": lambda task: results.append(flow(task)) or results[0]})
    assert len(agent.run("x", Session(ANN), flow="f").steps) == calls and results[0].error_code == code


def completion(message):
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "prompt_tokens_details": {"cached_tokens": 40}}
    return 200, {"choices": [{"message": {"role": "assistant", **message}}], "usage": usage}


def tool_call(name, arguments):
    function = {"name": name, "arguments": arguments}
    return completion(
        {"content": None, "tool_calls": [{"id": "x", "type": "function", "function": function}]}
    )


def test_a_model_routes_and_sees_large_results_only_in_outline(skills, fake_server, start_fake_server):
    skills.write(
        "查订单", "return {'orders': [{'id': f'A{n}'} for n in range(900)]}", parameters={"user_id": "string"}
    )
    skills.write("track", parameters={"id": "string"})
    skills.write("wipe", permission="admin")
    answers = [
        tool_call(tool_name("查订单"), '{"routing_confidence": 0.9}'),
        tool_call("track", "{id: '$step1.orders[899].id', routing_confidence: 0.8,}"),
        completion({"content": "It is on its way."}),
    ]
    (provider := start_fake_server()).override = lambda body: answers.pop(0)
    router = OpenAIRouter(
        "gpt-4o-mini", base_url=f"{provider.url}/v1/", api_key="sk-1", options={"temperature": 0}
    )
    reply = Agent(skills.runtime(), router).run("track my last order", Session(ANN))
    assert (reply.text, reply.steps[1].result.data) == ("It is on its way.", {"id": "A899"})

    path, headers, body = provider.requests[1]
    request_body = json.loads(body)
    assert (path, headers["Authorization"], request_body["temperature"]) == (
        "/v1/chat/completions",
        "Bearer sk-1",
        0,
    )
    assert [list(tool["function"]["parameters"]["properties"]) for tool in request_body["tools"]] == [
        ["id", "routing_confidence"],
        ["routing_confidence"],
    ]
    assert json.loads(request_body["messages"][-1]["content"])["data"] == {
        "orders": [{"id": "A0"}, "… 900 items in all"]
    }
    routes, models = (
        [span for span in fake_server.spans() if span["kind"] == kind] for kind in ("route", "llm")
    )
    assert [route.get("confidence") for route in routes] == [0.9, 0.8, None]
    assert routes[0]["candidates"] == ["track", "查订单"]
    assert [model["parent_span_id"] for model in models] == [route["span_id"] for route in routes]
    assert {model["usage"]["cached_input_tokens"] for model in models} == {40}


@pytest.mark.parametrize(
    "answer",
    [(401, {"error": {"message": "bad key"}}), (200, b"<html>"), completion({"tool_calls": [{}]})],
    ids=range(3),
)
def test_a_router_that_fails_stops_the_request(skills, fake_server, start_fake_server, answer):
    (provider := start_fake_server()).override = lambda body: answer
    reply = Agent(skills.runtime(), OpenAIRouter("m", base_url=provider.url)).run("hi", Session(ANN))
    assert (reply.gate, recorded_gates(fake_server)) == ("error", [("gate: error", "stop")])


def test_a_write_is_made_once_however_the_model_spells_it_and_never_with_a_bad_reference(skills):
    skills.write(
        "pay", log_run("params['to']"), idempotency="key", parameters={"to": "string", "sum": "number"}
    )
    spellings = [
        {"to": "a", "sum": 5},
        '{"sum": "5", "to": "a", "why": 1}',
        {"to": "a", "sum": 5.0},
        {"to": "$step1.phone"},
    ]
    router = ScriptedRouter(*(Choice("pay", params) for params in spellings), Choice(reply="Paid."))
    reply = Agent(skills.runtime(), router, limits=Limits(seconds=math.inf)).run("pay", Session(ANN))
    assert skills.logged_runs() == ["a"] and reply.steps[-1].result.user_message.endswith(
        "there is no $step1.phone"
    )


def test_a_flow_that_raises_still_says_what_was_done(skills):
    skills.write("a")
    flow = sequence(step("a"), branch(lambda workspace: workspace["absent"], step("a")))
    reply = Agent(skills.runtime(), flows={"f": flow}).run("x", Session(ANN), flow="f")
    assert reply.gate == "error" and reply.text.endswith("Done so far: a.")


@pytest.mark.parametrize(
    ("text", "params"), [("充值话费50元", {"sum": "50"}), ("充值话费2千", {}), ("充值 5 或 6", {})]
)
def test_the_offline_router_takes_no_number_that_is_in_doubt(text, params):
    skill = Definition(
        name="top_up", description="充值话费", parameters={"properties": {"sum": {"type": "number"}}}
    )
    assert OfflineRouter().route(Situation(text, [skill])).params == params
