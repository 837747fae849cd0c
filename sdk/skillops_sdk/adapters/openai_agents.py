"""The adapter for the OpenAI Agents SDK: a `Runner` to import in place of its own."""

import copy
import inspect
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import agents
from agents import FunctionTool, ModelBehaviorError, RunConfig, RunContextWrapper, Tool, UserError
from agents.agent_tool_state import get_agent_tool_state_scope, peek_agent_tool_run_result
from agents.run_config import ToolErrorFormatterArgs
from agents.strict_schema import ensure_strict_json_schema
from agents.tool import get_function_tool_origin
from agents.tool_context import ToolContext

from skillops_sdk import client, spans
from skillops_sdk.adapters import offers
from skillops_sdk.adapters.calls import ToolCall
from skillops_sdk.adapters.offers import Offer
from skillops_sdk.spans import Caller
from skillops_sdk.tool_schemas import canonical_schema

Invoke = Callable[[ToolContext[Any], str], Awaitable[Any]]

ADAPTER = "openai_agents"
TIMER_SLACK_S = 0.05  # the framework starts a tool's timer just before the adapter sees the call

_hidden = WeakKeyDictionary[RunContextWrapper[Any], dict[str, Offer]]()  # in each run's latest turn, by tool
_is_in_run = ContextVar("is_in_run", default=False)
_get_own_tools = agents.AgentBase.get_all_tools


class Runner(agents.Runner):
    """Makes every agent of a run obey rollouts: the first, those it hands off to, and agents as tools."""

    @classmethod
    async def run(cls, *arguments: Any, **options: Any) -> agents.RunResult:
        with _in_run():
            return await super().run(*arguments, **_refusing(options))

    @classmethod
    def run_sync(cls, *arguments: Any, **options: Any) -> agents.RunResult:
        with _in_run():
            return super().run_sync(*arguments, **_refusing(options))

    @classmethod
    def run_streamed(cls, *arguments: Any, **options: Any) -> agents.RunResultStreaming:
        with _in_run():  # the run's task starts here, and keeps a copy of the context
            return super().run_streamed(*arguments, **_refusing(options))


@contextmanager
def _in_run() -> Iterator[None]:
    token = _is_in_run.set(True)
    try:
        yield
    finally:
        _is_in_run.reset(token)


async def _get_all_tools(self: agents.AgentBase[Any], run_context: RunContextWrapper[Any]) -> list[Tool]:
    tools = await _get_own_tools(self, run_context)
    if not _is_in_run.get():
        return tools
    await offers.rules_loaded()
    if client.get().rules() is None:
        return tools
    for server in self.mcp_servers:  # once for each server. The recorder has no state
        if not isinstance(extractor := getattr(server, "custom_data_extractor", None), _McpErrorRecorder):
            server.custom_data_extractor = _McpErrorRecorder(extractor)
    caller = offers.caller_in(run_context.context)
    visible: list[Tool] = []
    hidden = _hidden[run_context] = {}
    for tool in tools:
        if not isinstance(tool, FunctionTool):
            visible.append(tool)
        elif (shown := _offer(tool, caller)).withheld:
            hidden[tool.qualified_name] = shown
        else:
            visible.append(_as_shown(tool, shown, caller))
    return visible


# The framework has no hook for a run's tools, and a subclass would miss an agent that another module built.
agents.Agent.get_all_tools = _get_all_tools  # type: ignore[method-assign]


def _refusing(options: dict[str, Any]) -> dict[str, Any]:
    """Refuse a call of a hidden tool, where the framework would end the run with an exception."""
    if not isinstance(client.get(), client.ConnectedClient):
        return options
    given = options.get("run_config") or {}
    config = RunConfig(**given) if isinstance(given, dict) else given

    async def format_error(error: ToolErrorFormatterArgs[Any]) -> str | None:
        if error.kind == "tool_not_found":
            caller = offers.caller_in(error.run_context.context)
            shown = _hidden.get(error.run_context, {}).get(error.tool_name) or Offer(error.tool_name)
            if refusal := ToolCall(ADAPTER, shown, caller, error.call_id, None).refuse():
                return refusal
        message = config.tool_error_formatter(error) if config.tool_error_formatter else None
        return await message if inspect.isawaitable(message) else message

    changed = replace(
        config, tool_not_found_behavior="return_error_to_model", tool_error_formatter=format_error
    )
    return options | {"run_config": changed}


def _offer(tool: FunctionTool, caller: Caller) -> Offer:
    origin = get_function_tool_origin(tool)
    skill = offers.skill_of(tool.qualified_name, origin.mcp_server_name if origin else None)
    return offers.offer(skill, caller, lambda: tool.params_json_schema)


def _as_shown(tool: FunctionTool, shown: Offer, caller: Caller) -> FunctionTool:
    """Return a copy of the tool, for one turn of one run."""
    tool = copy.copy(tool)
    tool.description = shown.description or tool.description
    if shown.parameters:
        strict = _as_strict(shown.parameters) if tool.strict_json_schema else None
        tool.params_json_schema, tool.strict_json_schema = strict or shown.parameters, bool(strict)
    tool.on_invoke_tool = _wrap_innermost(
        tool.on_invoke_tool, lambda run: _recorded(run, tool, shown, caller)
    )
    return tool


def _as_strict(schema: dict[str, Any]) -> dict[str, Any] | None:
    """The schema for strict mode, unless that would make the model invent an optional parameter."""
    with suppress(UserError):
        strict = ensure_strict_json_schema(copy.deepcopy(schema))
        if canonical_schema(strict) == canonical_schema(schema):
            return strict
    return None


def _wrap_innermost(invoke: Any, wrap: Callable[[Invoke], Invoke]) -> Any:
    """Wrap the tool's own code, inside the framework's invokers.

    They turn an exception into a result that looks like a success, and approval checks rely on their types.
    """
    for name in ("_invoke", "_invoke_tool_impl"):
        if type(invoke).__module__.startswith("agents.") and (inner := getattr(invoke, name, None)):
            setattr(invoke := copy.copy(invoke), name, _wrap_innermost(inner, wrap))
            return invoke
    wrapped = wrap(invoke)
    attributes = getattr(invoke, "__dict__", {})
    vars(wrapped).update({name: value for name, value in attributes.items() if name.startswith("__agents")})
    return wrapped


def _recorded(run: Invoke, tool: FunctionTool, shown: Offer, caller: Caller) -> Invoke:
    async def invoke(context: ToolContext[Any], arguments: str) -> Any:
        call = ToolCall(ADAPTER, shown, caller, context.tool_call_id, arguments).of_tool(tool.qualified_name)
        call.request, call.control_flow = _request(context), _invalid_arguments
        if refusal := call.refuse():
            return refusal
        timeout_s = tool.timeout_seconds or float("inf")
        # The framework cancels a tool that times out, which must not pass for the user's cancellation.
        token = spans.deadline.set(min(spans.deadline.get(), time.monotonic() + timeout_s - TIMER_SLACK_S))
        try:
            with call:
                call.set(result=(result := await run(context, arguments)))
                if _awaits_approval(context):
                    call.set(status="paused")
                return result
        finally:
            spans.deadline.reset(token)

    return invoke


def _awaits_approval(context: ToolContext[Any]) -> bool:
    """Whether this is an agent as a tool, which has returned early because one of its own calls waits."""
    scope = get_agent_tool_state_scope(context)
    inner_run = context.tool_call and peek_agent_tool_run_result(context.tool_call, scope_id=scope)
    return bool(getattr(inner_run, "interruptions", None))


class _McpErrorRecorder:
    """A server's `custom_data_extractor`, the only place where the framework shows a result's `isError`."""

    def __init__(self, extractor: Callable[[Any], Any] | None) -> None:
        self._extractor = extractor

    def __call__(self, result: Any) -> Any:
        if result.is_error and isinstance(call := spans.current(), ToolCall):
            output = result.tool_output
            call.set(status="failed", error_message=output.get("text") if isinstance(output, dict) else None)
        return self._extractor(result) if self._extractor else None


def _request(context: ToolContext[Any]) -> str:
    items: list[Any] = [item for item in context.turn_input if isinstance(item, dict)]
    contents = (item.get("content") for item in reversed(items) if item.get("role") == "user")
    return content if isinstance(content := next(contents, ""), str) else ""


def _invalid_arguments(error: BaseException) -> dict[str, Any] | None:
    if not (isinstance(error, ModelBehaviorError) and str(error).startswith("Invalid JSON input")):
        return None
    return {
        "status": "failed",
        "error_class": "param",
        "error_code": "INVALID_PARAMS",
        "error_message": str(error),
    }
