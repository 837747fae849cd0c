"""The adapter for LangChain's `create_agent`, and for a LangGraph graph with a `ToolNode`."""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.tools import BaseTool
from langchain_core.tracers.langchain import LangChainTracer
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.config import get_config
from langgraph.errors import GraphBubbleUp, ParentCommand
from langgraph.runtime import get_runtime
from langgraph.types import Command

from skillops_sdk import client
from skillops_sdk.adapters import offers, tool_lists
from skillops_sdk.adapters.calls import ToolCall
from skillops_sdk.adapters.offers import Offer
from skillops_sdk.spans import Caller

STAMPS_KEY = "skillops"  # in a model's `response_metadata`, which a checkpoint keeps over an interrupt
LANGSMITH_WAIT_S = 2


class SkillOps(AgentMiddleware[Any, Any, Any]):
    """Put it last in `middleware`, to see the tools that others add and each attempt that they make."""

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        tools, shown = _show(request.tools, _caller(request.runtime.context, get_config()))
        response = handler(request.override(tools=tools))
        response.result = [_stamped(message, shown) for message in response.result]
        return response

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        await offers.rules_loaded()
        tools, shown = _show(request.tools, _caller(request.runtime.context, get_config()))
        response = await handler(request.override(tools=tools))
        response.result = [_stamped(message, shown) for message in response.result]
        return response

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        call = _call(request)
        if refusal := call.refuse():
            return _refusal_message(request, refusal)
        with call:
            return _record_result(call, request, handler(request))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        call = await asyncio.to_thread(_call, request)  # it may wait for the first rules, or for LangSmith
        if refusal := call.refuse():
            return _refusal_message(request, refusal)
        with call:
            return _record_result(call, request, await handler(request))

    def bind_tools(self, model: BaseChatModel, tools: Sequence[Any], **options: Any) -> Runnable[Any, Any]:
        """Like `model.bind_tools`, for the current user. Call it inside your graph's node, each time."""
        shown_tools, shown = _show(tools, _caller(get_runtime().context, get_config()))
        bound: Runnable[Any, Any] = model.bind_tools(shown_tools, **options) if shown_tools else model
        return bound | (lambda message: _stamped(message, shown))


def _caller(context: Any, config: RunnableConfig) -> Caller:
    return offers.caller_in(context, config.get("configurable"), config.get("metadata"))


def _show(tools: Sequence[Any], caller: Caller) -> tuple[list[Any], dict[str, Offer]]:
    pairs = [_show_one(tool, caller) for tool in tools]
    visible = [tool for tool, shown in pairs if not (shown and shown.withheld)]
    return visible, {shown.skill: shown for _, shown in pairs if shown}


def _show_one(tool: Any, caller: Caller) -> tuple[Any, Offer | None]:
    if not isinstance(tool, BaseTool):
        return tool_lists.show(tool if isinstance(tool, Mapping) else convert_to_openai_tool(tool), caller)
    shown = offers.offer(
        tool.name, caller, lambda: convert_to_openai_tool(tool).get("function", {}).get("parameters", {})
    )
    changes = {"description": shown.description, "args_schema": shown.parameters}
    # Only the model sees the copy. The tool node runs the original.
    changes = {name: value for name, value in changes.items() if value}
    return tool.model_copy(update=changes) if changes else tool, shown


def _stamped(message: BaseMessage, shown: Mapping[str, Offer]) -> BaseMessage:
    if not isinstance(message, AIMessage) or client.get().rules() is None:
        return message
    stamps = {name: shown[name].stamp for call in message.tool_calls if (name := call["name"]) in shown}
    metadata = {**message.response_metadata, STAMPS_KEY: stamps}
    return message.model_copy(update={"response_metadata": metadata}) if stamps else message


def _call(request: ToolCallRequest) -> ToolCall:
    name, call_id, config = request.tool_call["name"], request.tool_call["id"], request.runtime.config
    caller, state = _caller(request.runtime.context, config), request.state
    messages = state.get("messages", ()) if isinstance(state, Mapping) else getattr(state, "messages", state)
    latest_first = messages[::-1] if isinstance(messages, Sequence) else []
    answer = next((message for message in latest_first if isinstance(message, AIMessage)), None)
    stamp = answer.response_metadata.get(STAMPS_KEY, {}).get(name) if answer else None
    call = ToolCall(
        "langchain", offers.recall(name, caller, stamp), caller, call_id, request.tool_call["args"]
    )
    call.request = next(
        (str(message.text) for message in latest_first if isinstance(message, HumanMessage)), ""
    )
    call.control_flow, call.otel_parent = _control_flow, _otel_span(config)
    return call


def _control_flow(error: BaseException) -> dict[str, Any] | None:
    if isinstance(error, ParentCommand):
        return {"status": "success", "next_decision": {"action": "handoff"}}
    return {"status": "paused"} if isinstance(error, GraphBubbleUp) else None


def _refusal_message(request: ToolCallRequest, text: str) -> ToolMessage:
    return ToolMessage(
        text, name=request.tool_call["name"], tool_call_id=request.tool_call["id"], status="error"
    )


def _record_result(call: ToolCall, request: ToolCallRequest, result: Any) -> Any:
    message = result
    if isinstance(result, Command) and isinstance(result.update, Mapping):
        added = result.update.get("messages")
        message = added[-1] if added and isinstance(added, list) else added
    if not isinstance(message, ToolMessage):
        return result
    if message.status == "error":  # LangGraph has turned an exception into a message
        is_invalid = request.tool is None or "Error invoking tool '" in message.text[:100]
        call.set(status="failed", error_message=message.text, error_class="param" if is_invalid else None)
    else:
        call.set(result=message.content)
    return result


def _otel_span(config: RunnableConfig) -> Any:
    """A span of this run's trace. Neither instrumentation of LangChain makes its spans the current one."""
    callbacks: Any = config.get("callbacks")
    run_id = getattr(callbacks, "parent_run_id", None)
    openinference = sys.modules.get("openinference.instrumentation.langchain")
    with suppress(
        Exception
    ):  # another release of either may keep its spans elsewhere, which must fail no call
        if openinference and (span := openinference.LangChainInstrumentor().get_span(run_id)):
            return span
        for handler in getattr(callbacks, "handlers", ()):
            if isinstance(handler, LangChainTracer) and (run := handler.run_map.get(str(run_id))):
                return _langsmith_span(handler.client, run.trace_id)
    return None


def _langsmith_span(langsmith: Any, root_run_id: Any) -> Any:
    """LangSmith's thread makes the spans, with random ids. It has nearly always made the root by now."""
    spans = getattr(getattr(langsmith, "otel_exporter", None), "_span_info", None)
    if spans is None or client.get().rules() is None:
        return None
    deadline = time.monotonic() + LANGSMITH_WAIT_S
    while (
        not spans.get(root_run_id)
        and langsmith.tracing_queue.unfinished_tasks
        and time.monotonic() < deadline
    ):
        time.sleep(0.01)
    return getattr(spans.get(root_run_id), "span", None)
