"""One agent, built on each framework. Each function returns `run(prompt, user, mode)`."""

import asyncio
import json
from dataclasses import dataclass

import skillops_sdk as ops

MODEL = "gpt-4o-mini"


@dataclass
class Context:
    user_id: str | None


def refund(order: str, note: str = "") -> str:
    """Own words."""
    if order == "broken":
        raise ConnectionError("the bank is away")
    return f"refunded by {ops.version_for('refund', default='own')} for {ops.caller().user_id}"


def track(order: str) -> str:
    """Track a parcel."""
    return "in Hangzhou"


@ops.skill  # as in an agent that recorded its calls before it had an adapter
def weather(order: str) -> str:
    """Say whether rain will delay a parcel."""
    return "dry"


TOOLS = (refund, track, weather)


def in_mode(mode, sync, call, stream):
    async def drain():
        async for _ in stream():
            pass

    return sync() if mode == "sync" else asyncio.run(call() if mode == "async" else drain())


def langchain_model(url):
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(model=MODEL, base_url=f"{url}/v1", api_key="none", stream_usage=True)


def _graph_runner(graph):
    def run(prompt, user, mode="sync"):
        state, options = {"messages": [("user", prompt)]}, {"context": Context(user)}
        return in_mode(
            mode,
            lambda: graph.invoke(state, **options),
            lambda: graph.ainvoke(state, **options),
            lambda: graph.astream(state, stream_mode="messages", **options),
        )

    return run


def langchain(url, tools=TOOLS):
    from langchain.agents import create_agent
    from langchain.agents.middleware import ToolRetryMiddleware

    from skillops_sdk.adapters.langchain import SkillOps

    middleware = [ToolRetryMiddleware(max_retries=0), SkillOps()]  # the first hands exceptions to the model
    return _graph_runner(
        create_agent(langchain_model(url), tools, middleware=middleware, context_schema=Context)
    )


def langgraph(url, tools=TOOLS):
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    from skillops_sdk.adapters.langchain import SkillOps

    model, skillops, graph = langchain_model(url), SkillOps(), StateGraph(MessagesState, Context)
    wrappers = {"wrap_tool_call": skillops.wrap_tool_call, "awrap_tool_call": skillops.awrap_tool_call}
    graph.add_node(
        "model", lambda state: {"messages": skillops.bind_tools(model, tools).invoke(state["messages"])}
    )
    graph.add_node("tools", ToolNode(tools, handle_tool_errors=True, **wrappers))
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return _graph_runner(graph.compile())


def openai_agents_model(url):
    from agents import OpenAIResponsesModel
    from openai import AsyncOpenAI

    return OpenAIResponsesModel(MODEL, AsyncOpenAI(base_url=f"{url}/v1", api_key="none"))


def openai_agents(url, tools=TOOLS):
    from agents import Agent, function_tool

    from skillops_sdk.adapters.openai_agents import Runner

    agent = Agent(name="shop", model=openai_agents_model(url), tools=list(map(function_tool, tools)))

    def run(prompt, user, mode="async"):
        return in_mode(
            mode,
            lambda: Runner.run_sync(agent, prompt, context=Context(user)),
            lambda: Runner.run(agent, prompt, context=Context(user)),
            lambda: Runner.run_streamed(agent, prompt, context=Context(user)).stream_events(),
        )

    return run


def pydantic_model(url):
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    return AnthropicModel("claude-haiku-4-5", provider=AnthropicProvider(base_url=url, api_key="none"))


def pydantic_ai(url, tools=TOOLS):
    from pydantic_ai import Agent
    from pydantic_ai.capabilities import AbstractCapability
    from pydantic_ai.exceptions import ToolFailed

    from skillops_sdk.adapters.pydantic_ai import SkillOps

    class HandErrorsToModel(AbstractCapability):
        async def on_tool_execute_error(self, ctx, *, error, **call):
            raise ToolFailed(str(error)) from error

    agent = Agent(pydantic_model(url), tools=tools, capabilities=[HandErrorsToModel(), SkillOps()])

    def run(prompt, user, mode="async"):
        async def stream():
            async with agent.run_stream(prompt, user_id=user) as result:
                yield await result.get_output()

        return in_mode(
            mode,
            lambda: agent.run_sync(prompt, user_id=user),
            lambda: agent.run(prompt, user_id=user),
            stream,
        )

    return run


def _loop(api, url, functions=TOOLS):
    import openai

    from skillops_sdk.adapters import tools_for

    fields = {"order": {"type": "string"}, "note": {"type": "string"}}
    schema = {"type": "object", "properties": fields, "required": ["order"]}
    key = "input_schema" if api == "anthropic" else "parameters"
    own = [
        {"name": function.__name__, "description": function.__doc__, key: schema} for function in functions
    ]
    shape = {
        "chat": lambda t: {"type": "function", "function": t},
        "responses": lambda t: {"type": "function", **t},
    }
    own = list(map(shape.get(api, dict), own))
    gpt = openai.OpenAI(base_url=f"{url}/v1", api_key="none")
    if api == "anthropic":
        from anthropic import Anthropic

        claude = Anthropic(base_url=url, api_key="none")

    def dispatch(name, params):
        return {function.__name__: function for function in functions}[name](**params)

    def answer(tools, call, mode):
        try:
            if mode == "sync":
                return tools.call(call, dispatch)
            return asyncio.run(
                tools.acall(call.model_dump(), lambda *call: asyncio.to_thread(dispatch, *call))
            )
        except (ConnectionError, TypeError) as error:
            return json.dumps({"error": str(error)})

    def step(messages, tools, mode):
        if api == "chat":
            message = (
                gpt.chat.completions.create(model=MODEL, messages=messages, tools=tools).choices[0].message
            )
            return [message], [
                {"role": "tool", "tool_call_id": call.id, "content": answer(tools, call, mode)}
                for call in message.tool_calls or ()
            ]
        if api == "responses":
            output = gpt.responses.create(model=MODEL, input=messages, tools=tools).output
            return output, [
                {"type": "function_call_output", "call_id": call.call_id, "output": answer(tools, call, mode)}
                for call in output
                if call.type == "function_call"
            ]
        content = claude.messages.create(
            model="claude-haiku-4-5", max_tokens=99, messages=messages, tools=tools
        ).content
        results = [
            {"type": "tool_result", "tool_use_id": call.id, "content": answer(tools, call, mode)}
            for call in content
            if call.type == "tool_use"
        ]
        return [{"role": "assistant", "content": content}], results and [{"role": "user", "content": results}]

    def run(prompt, user, mode="sync"):
        messages, results = [], [{"role": "user", "content": prompt}]
        while results:
            messages += results
            said, results = step(messages, tools_for(own, user), mode)
            messages += said

    return run


def chat(url):
    return _loop("chat", url)


def responses(url):
    return _loop("responses", url)


def anthropic(url):
    return _loop("anthropic", url)
