"""What is particular to each framework: its control flow, its MCP client and its sub-agents."""

import asyncio
import re
import sys

import pytest

import skillops_sdk as ops
from skillops_sdk.adapters import offers, tools_for
from skillops_sdk.tool_names import qualified_name
from tests.sdk.adapters import shop
from tests.sdk.adapters.test_every_adapter import NARROW, refusals, stamps
from tests.support.obedient_model import script
from tests.support.paths import ROOT

pytestmark = pytest.mark.slow

MCP_SERVER = '''
from mcp.server import MCPServer
server = MCPServer("crm")

@server.tool()
def refund(order: str) -> str:
    """Own words."""
    return {"A1": "refunded"}[order]

server.run()
'''


def statuses(server):
    return [(call["skill"], call.get("version"), call.get("status", "success")) for call in server.calls()]


def test_a_langgraph_interrupt_is_a_pause_and_resumes_as_the_version_that_was_shown(llm, rules, fake_server):
    from langchain.agents import create_agent
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.types import Command, interrupt

    from skillops_sdk.adapters.langchain import SkillOps

    def refund(order: str) -> str:
        """Own words."""
        return interrupt("Sure?") + ops.version_for("refund")

    model = shop.langchain_model(llm.url)
    agent = create_agent(model, [refund], middleware=[SkillOps()], checkpointer=InMemorySaver())
    config = {"configurable": {"thread_id": "t", "user_id": "ann"}}
    assert agent.invoke({"messages": [("user", script("refund"))]}, config)["__interrupt__"]
    rules(whitelist=())
    agent.invoke(Command(resume="yes to "), config)
    assert llm.requests[-1].results == ["yes to 2"] and "skillops" not in str(llm.requests[-1])
    assert statuses(fake_server) == [("refund", "2", "paused"), ("refund", "2", "success")]


def test_a_langgraph_handoff_is_no_failure(llm, rules, fake_server):
    from langchain.agents import create_agent
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.types import Command

    from skillops_sdk.adapters.langchain import SkillOps

    def escalate(order: str) -> Command:
        """Pass on to a person."""
        return Command(goto="person", graph=Command.PARENT)

    graph = StateGraph(MessagesState)
    graph.add_node("agent", create_agent(shop.langchain_model(llm.url), [escalate], middleware=[SkillOps()]))
    graph.add_node("person", lambda state: {"messages": [("ai", "Hello")]}).add_edge(START, "agent")
    assert (
        graph.compile().invoke({"messages": [("user", script("escalate"))]})["messages"][-1].text == "Hello"
    )
    assert statuses(fake_server) == [("escalate", None, "success")]


@pytest.mark.parametrize("framework", [shop.langchain, shop.openai_agents, shop.pydantic_ai])
def test_a_sub_agent_has_the_user_of_the_call_that_runs_it(framework, llm, rules, fake_server):
    def billing(order: str) -> str:
        """Ask the billing agent."""
        framework(llm.url)(script("refund"), None)
        return "asked"

    framework(llm.url, [billing])(script("billing"), "ann")
    outer, inner = fake_server.calls()
    assert stamps(fake_server) == [("billing", None, "ann"), ("refund", "2", "ann")]
    assert inner["parent_span_id"] == outer["span_id"]


def test_pydantic_ais_retry_is_no_failure_unless_an_error_caused_it(llm, rules, fake_server):
    from pydantic_ai import Agent, ModelRetry

    from skillops_sdk.adapters.pydantic_ai import SkillOps

    agent = Agent(shop.pydantic_model(llm.url), capabilities=[SkillOps()], retries=3)

    @agent.tool_plain
    def refund(order: str) -> str:
        raise ModelRetry("Give the whole number.") from (TimeoutError() if order == "slow" else None)

    agent.run_sync(script("refund", ["refund", {"order": "slow"}]), deps=shop.Context("ann"))
    assert statuses(fake_server) == [("refund", "2", "paused"), ("refund", "2", "failed")]
    assert fake_server.calls()[1]["error_code"] == "TimeoutError"


@pytest.mark.parametrize(
    ("change", "result"), [({"whitelist": ()}, "refunded by 2"), ({"state": "offline"}, "nothing was done")]
)
def test_pydantic_ai_resumes_an_approved_call_as_shown_unless_it_is_off(llm, rules, change, result):
    from pydantic_ai import Agent, DeferredToolRequests, Tool
    from pydantic_ai.messages import ModelMessagesTypeAdapter

    from skillops_sdk.adapters.pydantic_ai import SkillOps

    agent = Agent(
        shop.pydantic_model(llm.url),
        tools=[Tool(shop.refund, requires_approval=True)],
        output_type=[str, DeferredToolRequests],
        capabilities=[SkillOps()],
    )
    paused = agent.run_sync(script("refund"), user_id="ann")
    rules(**change)
    history = ModelMessagesTypeAdapter.validate_json(paused.all_messages_json())
    approvals = paused.output.build_results(approve_all=True)
    agent.run_sync(message_history=history, deferred_tool_results=approvals, user_id="ann")
    assert result in llm.requests[-1].results[0]


def mcp_agent(framework, url):
    if framework == "pydantic_ai":
        from fastmcp.client.transports import StdioTransport
        from pydantic_ai import Agent
        from pydantic_ai.mcp import MCPToolset

        from skillops_sdk.adapters.pydantic_ai import SkillOps

        server = MCPToolset(StdioTransport(sys.executable, ["-c", MCP_SERVER], keep_alive=False), id="crm")
        agent = Agent(shop.pydantic_model(url), toolsets=[server], capabilities=[SkillOps()])
        return server, agent.run
    from agents import Agent
    from agents.mcp import MCPServerStdio

    from skillops_sdk.adapters.openai_agents import Runner

    command = {"command": sys.executable, "args": ["-c", MCP_SERVER]}
    server = MCPServerStdio(command, name="crm", client_session_timeout_seconds=60)
    agent = Agent(name="shop", model=shop.openai_agents_model(url), mcp_servers=[server])
    return server, lambda prompt: Runner.run(agent, prompt)


@pytest.mark.parametrize("framework", ["openai_agents", "pydantic_ai"])
def test_an_mcp_servers_tools_are_governed(framework, llm, rules, fake_server):
    async def main():
        server, run = mcp_agent(framework, llm.url)
        async with server:
            await run(script("refund", ["refund", {"order": "Z9"}]))
            rules(name="crm__refund", candidate=None)  # another server's `refund` has the plain name
            await run(script("refund"))
            rules(name="crm__refund", state="offline")
            await run(script("refund"))

    with ops.trace(caller=ops.Caller("ann")):
        asyncio.run(main())
    shown = [
        request.tools.get("refund", {}).get("description") for request in llm.requests if not request.results
    ]
    assert shown == ["Words of 2.", "Words of 1.", None] and "nothing was done" in llm.requests[-1].results[0]
    assert statuses(fake_server) == [
        ("refund", "2", "success"),
        ("refund", "2", "failed"),
        ("refund", "1", "success"),
    ]
    assert fake_server.calls()[2]["server"] == "crm"


def test_openai_agents_own_runner_is_left_as_it_is(llm, rules):
    import agents

    shop.openai_agents(llm.url)(script(), "ann")
    tools = [agents.function_tool(shop.refund)]
    agent = agents.Agent(name="shop", model=shop.openai_agents_model(llm.url), tools=tools)
    asyncio.run(agents.Runner.run(agent, script(), context={"user_id": "ann"}))
    assert [request.tools["refund"]["description"] for request in llm.requests] == [
        "Words of 2.",
        "Own words.",
    ]


@pytest.mark.parametrize(
    ("change", "result"), [({}, "refunded by 2"), ({"state": "offline"}, "nothing was done")]
)
def test_openai_agents_resumes_an_approved_call_unless_it_is_off(llm, rules, change, result):
    from agents import Agent, RunState, function_tool

    from skillops_sdk.adapters.openai_agents import Runner

    async def main():
        tools = [function_tool(shop.refund, needs_approval=True)]
        agent = Agent(name="shop", model=shop.openai_agents_model(llm.url), tools=tools)
        paused = await Runner.run(agent, script("refund"), context={"user_id": "ann"})
        rules(**change)
        state = await RunState.from_json(agent, paused.to_state().to_json())
        state.approve(state.get_interruptions()[0])
        await Runner.run(agent, state)

    asyncio.run(main())
    assert result in llm.requests[-1].results[0]


def test_openai_agents_governs_after_a_handoff_and_in_a_clone(llm, rules, fake_server):
    from agents import Agent, function_tool

    from skillops_sdk.adapters.openai_agents import Runner

    model, tool = shop.openai_agents_model(llm.url), function_tool(shop.refund)
    billing = Agent(name="template", model=model).clone(name="billing", tools=[tool])
    front = Agent(name="front", model=model, handoffs=[billing])
    prompt = script(["transfer_to_billing", {}], "refund")
    assert asyncio.run(Runner.run(front, prompt, context={"user_id": "ann"})).last_agent is billing
    assert (
        llm.requests[1].tools["refund"]["description"] == "Words of 2." and tool.description == "Own words."
    )
    assert statuses(fake_server) == [("refund", "2", "success")]


@pytest.mark.parametrize(
    ("change", "ending"),
    [
        ({}, [("billing", None, "success"), ("refund", "2", "success")]),
        ({"state": "offline"}, [("billing", None, "success")]),
    ],
)
def test_openai_agents_pauses_for_a_sub_agents_approval(llm, rules, fake_server, change, ending):
    from agents import Agent, RunState, function_tool

    from skillops_sdk.adapters.openai_agents import Runner

    async def main():
        model = shop.openai_agents_model(llm.url)
        billing = Agent(name="billing", model=model, tools=[function_tool(shop.refund, needs_approval=True)])
        front = Agent(name="front", model=model, tools=[billing.as_tool("billing", "Ask billing.")])
        paused = await Runner.run(
            front, script(["billing", {"input": script("refund")}]), context={"user_id": "ann"}
        )
        rules(**change)
        state = await RunState.from_json(front, paused.to_state().to_json())
        state.approve(state.get_interruptions()[0])
        assert (await Runner.run(front, state)).final_output == "Done."

    asyncio.run(main())
    assert statuses(fake_server) == [("billing", None, "paused"), *ending]
    assert len(refusals(fake_server)) == len(change)


def test_openai_agents_keeps_its_timeouts_and_its_checks_of_approval(llm, rules, fake_server):
    from agents import Agent, function_tool

    from skillops_sdk.adapters.openai_agents import Runner

    async def is_large(context, params, call_id):
        return params["amount"] in range(100, 10_000)

    @function_tool(timeout=0.2, needs_approval=is_large)
    async def refund(amount: int) -> str:
        await asyncio.Event().wait()

    agent = Agent(name="shop", model=shop.openai_agents_model(llm.url), tools=[refund])
    # The policy would miss the text "500", so the framework asks whenever validation changes a value.
    result = asyncio.run(Runner.run(agent, script(["refund", {"amount": 5}], ["refund", {"amount": "500"}])))
    [call] = fake_server.calls()
    assert (call["status"], call["error_code"], len(result.interruptions)) == ("failed", "TimeoutError", 1)


def test_a_call_inside_another_of_the_same_name_keeps_its_own_id_and_version(rules, fake_server):
    def call(user, call_id, run):
        return tools_for([{"name": "refund"}], user).call({"name": "refund", "id": call_id}, run)

    assert call("ann", "outer", lambda *_: call("bob", "inner", lambda *_: ops.version_for("refund"))) == "1"
    assert [(call["call_id"], call["version"]) for call in fake_server.calls()] == [
        ("outer", "2"),
        ("inner", "1"),
    ]


def test_a_tool_list_keeps_providers_own_tools_and_reads_any_arguments(rules, fake_server):
    rules(parameters=(None, NARROW))
    schema = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}
    own = [
        {"type": "web_search"},
        {"type": "function", "name": "refund", "parameters": schema, "strict": True},
    ]
    tools = tools_for(own, "ann")
    assert tools == [own[0], own[1] | {"description": "Words of 2.", "parameters": NARROW, "strict": False}]
    assert own[1]["parameters"] is schema and "description" not in own[1]
    results = [
        tools.call({"name": "refund", "arguments": text}, lambda _, params: params) for text in ("", "{", "7")
    ]
    assert results[0] == {} and results[1] == results[2] and "not a JSON object" in results[1]
    assert [call.get("error_class") for call in fake_server.calls()] == [None, "param", "param"]


def test_a_hidden_tools_cache_breakpoint_moves_to_the_tool_before_it(rules):
    rules(state="offline")
    cached = {"cache_control": {"type": "ephemeral"}}
    assert tools_for([{"name": "track"}, {"name": "refund"} | cached], "ann") == [{"name": "track"} | cached]


CITY = {"city": {"type": "string", "enum": ["京", "沪"]}}


@pytest.mark.parametrize(
    ("address", "version"),
    [
        ({"properties": {"city": {"type": "string", "enum": ["京"]}}, "required": ["city"]}, "2"),
        ({}, "2"),
        ({"properties": CITY | {"zip": {"type": "string"}}, "required": ["city"]}, "1"),
        ({"properties": CITY}, "1"),
        ({"properties": {"city": {"type": "integer"}}, "required": ["city"]}, "1"),
        ({"properties": {"city": {"type": "string", "enum": ["杭"]}}, "required": ["city"]}, "1"),
    ],
)
def test_a_candidates_nested_fields_must_fit_too(rules, address, version):
    def schema(item):
        return {"type": "object", "properties": {"to": {"type": "array", "items": item}}}

    rules(parameters=(None, schema({"type": "object"} | address)))
    own = schema({"$ref": "#/$defs/A"}) | {"$defs": {"A": {"properties": CITY, "required": ["city"]}}}
    assert (
        tools_for([{"name": "refund", "parameters": own}], "ann")[0]["description"] == f"Words of {version}."
    )


BLOCKS = re.findall(
    r"```python\n(.*?)```", (ROOT / "docs" / "integrate" / "adapters.md").read_text("utf-8"), re.S
)


@pytest.mark.parametrize("block", BLOCKS[1:], ids=["langchain", "langgraph", "agents", "pydantic", "loop"])
def test_the_manuals_examples(block, llm, rules, fake_server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{llm.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    exec(BLOCKS[0] + block, {"request": script("refund"), "user_id": "ann"})
    assert llm.requests[0].tools["refund"]["description"] == "Words of 2."
    assert llm.requests[1].results == ["Refunded A1 by version 2."]
    assert stamps(fake_server) == [("refund", "2", "ann")]


@pytest.mark.parametrize("server", ["my wiki", "知识库"])
def test_a_server_whose_name_providers_refuse_still_has_its_own_skill(server, rules):
    rules(name=(skill := qualified_name(server, "refund")), state="offline")

    assert offers.skill_of("refund", server) == skill
