"""The adapter for Pydantic AI."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

from pydantic import ValidationError
from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import (
    ApprovalRequired,
    CallDeferred,
    ModelRetry,
    SkipToolExecution,
    ToolFailed,
    ToolFailedError,
    ToolRetriesExceeded,
    ToolRetryError,
)
from pydantic_ai.messages import ModelResponse, ToolCallPart, ToolReturn
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.tools import ToolDefinition

from skillops_sdk import client
from skillops_sdk.adapters import offers
from skillops_sdk.adapters.calls import ToolCall
from skillops_sdk.results import SkillError
from skillops_sdk.spans import Caller

# In the metadata of a tool's definition, and of a model's response, which the history keeps over an approval.
KEY = "skillops"


@dataclass
class SkillOps(AbstractCapability[Any]):
    """Pass it in an agent's `capabilities`. It covers every toolset of the agent."""

    async def prepare_tools(
        self, ctx: RunContext[Any], tool_defs: list[ToolDefinition]
    ) -> list[ToolDefinition]:
        await offers.rules_loaded()
        return (
            tool_defs if client.get().rules() is None else [_show(tool, _caller(ctx)) for tool in tool_defs]
        )

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        # Hidden only here: a call of a tool that the run does not know uses up retries, and ends the run.
        parameters = request_context.model_request_parameters
        visible = [tool for tool in parameters.function_tools if not _stamp(tool).get("withheld")]
        return replace(request_context, model_request_parameters=replace(parameters, function_tools=visible))

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        called = {call.tool_name for call in response.tool_calls}
        tools = request_context.model_request_parameters.function_tools
        if stamps := {
            tool.name: _stamp(tool) for tool in tools if tool.name in called and KEY in (tool.metadata or ())
        }:
            response.metadata = {**(response.metadata or {}), KEY: stamps}
        return response

    async def wrap_tool_validate(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: Any,
        handler: Callable[[Any], Awaitable[Any]],
    ) -> Any:
        # Refuse before anyone is asked to approve the call, or an external tool is handed out.
        span = _unrefused_call(ctx, call, tool_def)
        try:
            return await handler(args)
        except ValidationError as error:
            with span:
                span.fail(SkillError("ValidationError", str(error), error_class="param"))
            raise

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: Any,
        handler: Callable[[Any], Awaitable[Any]],
    ) -> Any:
        with _unrefused_call(ctx, call, tool_def) as span:
            result = await handler(args)
            span.set(result=result.return_value if isinstance(result, ToolReturn) else result)
            return result


def _caller(ctx: RunContext[Any]) -> Caller:
    return offers.caller_in(ctx, ctx.deps)


def _stamp(tool: ToolDefinition) -> dict[str, Any]:
    return (tool.metadata or {}).get(KEY, {})


def _show(tool: ToolDefinition, caller: Caller) -> ToolDefinition:
    shown = offers.offer(
        offers.skill_of(tool.name, tool.toolset_id), caller, lambda: tool.parameters_json_schema
    )
    return replace(
        tool,
        description=shown.description or tool.description,
        parameters_json_schema=shown.parameters or tool.parameters_json_schema,
        # Strict mode would make a version's optional parameters required. None leaves it to the schema.
        strict=None if shown.parameters and tool.strict else tool.strict,
        metadata={**(tool.metadata or {}), KEY: shown.stamp},
    )


def _unrefused_call(ctx: RunContext[Any], call: ToolCallPart, tool: ToolDefinition) -> ToolCall:
    """Return the call's span, not yet begun. To refuse, it raises ToolFailed, which uses up no retry."""
    caller, skill = _caller(ctx), offers.skill_of(tool.name, tool.toolset_id)
    response = next(
        (message for message in reversed(ctx.messages) if isinstance(message, ModelResponse)), None
    )
    stamps = ((response and response.metadata) or {}).get(KEY, {})
    shown = offers.recall(skill, caller, stamps.get(tool.name, _stamp(tool)))
    span = ToolCall("pydantic_ai", shown, caller, call.tool_call_id, call.args or {}).of_tool(tool.name)
    span.request, span.control_flow = ctx.prompt if isinstance(ctx.prompt, str) else "", _control_flow
    if refusal := span.refuse():
        raise ToolFailed(refusal)
    return span


def _control_flow(error: BaseException) -> dict[str, Any] | None:
    if isinstance(error, ApprovalRequired | CallDeferred):
        return {"status": "paused"}
    if isinstance(error, SkipToolExecution):
        return {"result": error.result}
    if isinstance(error, ToolRetryError | ToolFailedError | ToolRetriesExceeded) and error.__cause__:
        error = error.__cause__
    if not isinstance(error, ModelRetry | ToolFailed):
        return None
    # A timeout, an MCP server's error and a caught exception are failures, though the model may try again.
    cause = error.__cause__ or error.__context__
    if cause or isinstance(error, ToolFailed) or _raised_for_mcp(error):
        return {
            "status": "failed",
            "error_code": type(cause or error).__name__,
            "error_message": error.message,
        }
    return {"status": "paused", "result": error.message, "next_decision": {"action": "retry"}}


def _raised_for_mcp(error: BaseException) -> bool:
    """Whether this is how the framework passes on an MCP result with `isError`, which has no cause."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    return bool(last and last.tb_frame.f_globals.get("__name__") == "pydantic_ai.mcp")
