"""What every adapter does, on its real framework, as a model on loopback sees it."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import pytest

import skillops_sdk as ops
from skillops_sdk import Caller
from tests.sdk.adapters import shop
from tests.support.obedient_model import script

pytestmark = pytest.mark.slow

ORDER = {"order": {"type": "string", "description": "Such as A1"}}
NARROW = {"type": "object", "properties": ORDER, "required": ["order"]}
WIDE = NARROW | {"properties": ORDER | {"currency": {"type": "string"}}}
ADAPTERS = ["langchain", "openai_agents", "pydantic_ai", "chat"]
# The rest use one of those adapters, and differ only in how they show a tool and read a call.
in_every_form = pytest.mark.parametrize(
    "run", [*ADAPTERS, "langgraph", "responses", "anthropic"], indirect=True
)


@pytest.fixture(params=ADAPTERS)
def run(request, llm):
    return getattr(shop, request.param)(llm.url)


def stamps(server):
    return [(c["skill"], c.get("version"), c.get("caller", {}).get("user_id")) for c in server.calls()]


def refusals(server):
    return [
        (s["name"], s["error_code"], s["caller"]["user_id"]) for s in server.spans() if s["kind"] == "other"
    ]


def schema_of(tool):
    return tool.get("parameters") or tool["input_schema"]


@pytest.mark.parametrize(
    ("run", "mode"),
    [
        *product(["langchain", "openai_agents", "pydantic_ai"], ["sync", "async", "stream"]),
        *product(["langgraph"], ["sync", "stream"]),
        *product(["chat", "responses", "anthropic"], ["sync", "async"]),
    ],
    indirect=["run"],
)
def test_users_of_one_agent_each_see_and_run_their_own_version(run, llm, rules, fake_server, mode):
    both_asking = threading.Barrier(2, timeout=30)
    llm.on_request = lambda request: both_asking.wait()
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda user: run(script(["refund", {"order": user}]), user, mode), ["ann", "bob"]))
    for user, version in (("ann", "2"), ("bob", "1")):
        first, second = (request for request in llm.requests if user in request.prompt)
        assert {name: tool["description"] for name, tool in first.tools.items()} == {
            "refund": f"Words of {version}.",
            "track": "Track a parcel.",
            "weather": "Say whether rain will delay a parcel.",
        }
        assert f"refunded by {version} for {user}" in second.results[0]
        [call] = (call for call in fake_server.calls() if call["caller"]["user_id"] == user)
        assert (call["version"], call["params"], call["result"]) == (
            version,
            {"order": user},
            f"refunded by {version} for {user}",
        )


@pytest.mark.parametrize("framework", [shop.langchain, shop.openai_agents, shop.pydantic_ai])
def test_a_call_outside_any_trace_has_the_users_request(framework, llm, fake_server):
    framework(llm.url)(script("refund"), "ann")
    assert fake_server.calls()[0]["context"] == script("refund")


def test_the_user_may_come_from_the_sdks_trace(run, llm, rules, fake_server):
    with ops.trace("Refund A1", caller=Caller("ann", "s1")) as trace:
        run(script("refund"), None)
    [call] = fake_server.calls()
    assert llm.requests[0].tools["refund"]["description"] == "Words of 2."
    assert (call["parent_span_id"], call["caller"]) == (trace.span_id, {"user_id": "ann", "session_id": "s1"})


@in_every_form
def test_a_tool_that_is_off_is_hidden_and_each_call_of_it_is_refused(run, llm, rules, fake_server):
    rules(state="offline")
    run(script("refund", "refund", "refund"), "ann")
    assert all(list(request.tools) == ["track", "weather"] for request in llm.requests)
    assert ["Do not call it again" in result for result in llm.requests[-1].results] == [True] * 3
    assert stamps(fake_server) == []
    assert refusals(fake_server) == [("not released: refund", "NOT_RELEASED", "ann")] * 3


def test_a_tool_that_is_switched_off_while_the_model_thinks_is_refused(run, llm, rules, fake_server):
    llm.on_request = lambda request: rules(state="offline")
    run(script("refund"), "ann")
    shown, answered = llm.requests
    assert "refund" in shown.tools and "refund" not in answered.tools
    assert "nothing was done" in answered.results[0]
    assert stamps(fake_server) == [] and len(refusals(fake_server)) == 1


@in_every_form
def test_a_call_runs_as_the_version_that_was_shown(run, llm, rules, fake_server):
    llm.on_request = lambda request: rules(whitelist=())
    run(script("refund", "refund"), "ann")
    assert [request.tools["refund"]["description"] for request in llm.requests[:2]] == [
        "Words of 2.",
        "Words of 1.",
    ]
    assert ["by 2" in llm.requests[-1].results[0], "by 1" in llm.requests[-1].results[1]] == [True, True]
    assert stamps(fake_server) == [("refund", "2", "ann"), ("refund", "1", "ann")]


def test_a_version_that_was_rolled_back_since_it_was_shown_does_not_run(run, llm, rules, fake_server):
    llm.on_request = lambda request: rules(candidate=None)
    run(script("refund", "refund"), "ann")
    assert "call it again if it still fits" in llm.requests[-1].results[0]
    assert stamps(fake_server) == [("refund", "1", "ann")]


@in_every_form
def test_a_schema_that_the_tool_can_take_is_swapped_for_that_user_only(run, llm, rules):
    rules(parameters=(None, NARROW))
    for user in ("ann", "bob"):
        run(script("refund"), user)
    for_ann, for_bob = (schema_of(request.tools["refund"])["properties"] for request in llm.requests[::2])
    assert for_ann == ORDER and set(for_bob) == {"order", "note"} and "by 2" in llm.requests[1].results[0]


def test_a_versions_optional_parameter_stays_optional(run, llm, rules):
    rules(parameters=(None, NARROW | {"properties": ORDER | {"note": {"type": "string"}}}))
    run(script(), "ann")
    tool = llm.requests[0].tools["refund"]
    assert schema_of(tool)["properties"]["order"] == ORDER["order"]
    assert schema_of(tool)["required"] == ["order"] and not tool.get("strict")


def test_a_candidate_whose_schema_the_tool_cannot_take_is_neither_shown_nor_stamped(
    run, llm, rules, fake_server
):
    rules(parameters=(NARROW, WIDE))
    run(script("refund"), "ann")
    tool, [call] = llm.requests[0].tools["refund"], fake_server.calls()
    assert (tool["description"], schema_of(tool)["properties"]) == ("Words of 1.", ORDER)
    assert (call["version"], call["missing_version"]) == ("1", "2")


@in_every_form
def test_an_exception_and_invalid_params_are_failures_of_the_version(run, rules, fake_server):
    run(script(["refund", {"order": "broken"}], ["refund", {}]), "ann")
    raised, invalid = fake_server.calls()
    assert [(call["status"], call["version"]) for call in (raised, invalid)] == [("failed", "2")] * 2
    assert "the bank is away" in raised["error_message"]
    assert invalid.get("error_class") == "param" or invalid["error_code"] == "TypeError"  # in a plain loop


@pytest.mark.parametrize("server_state", ["none", "no rules", "down"])
def test_without_rules_the_agent_runs_as_before(run, llm, start_fake_server, server_state):
    if server_state != "none":
        ops.configure((server := start_fake_server()).url, "token")
        server.override = (lambda body: (503, {})) if server_state == "down" else None
    run(script("refund"), "ann")
    assert llm.requests[0].tools["refund"]["description"] == "Own words."
    assert "refunded by own" in llm.requests[1].results[0]
