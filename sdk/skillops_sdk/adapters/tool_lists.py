"""The adapter for a loop of your own, on OpenAI's chat or Responses API or on Anthropic's."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

from skillops_sdk.adapters import offers
from skillops_sdk.adapters.calls import ToolCall, parsed
from skillops_sdk.adapters.offers import Offer
from skillops_sdk.results import SkillError
from skillops_sdk.spans import Caller

Tool = Mapping[str, Any]

NOT_AN_OBJECT = "The arguments are not a JSON object, and nothing was done. Correct them and call again."


class ToolList(list[Any]):
    """The tools to send in one request, which also runs the calls that the model chooses from them."""

    def __init__(self, tools: Iterable[Tool] = (), caller: Caller | None = None) -> None:
        self._caller, self._offers = caller or offers.caller_in(), dict[str, Offer]()
        for tool in tools:
            swapped, shown = show(tool, self._caller)
            if shown:
                self._offers[shown.skill] = shown
            if not (shown and shown.withheld):
                self.append(swapped)
            elif "cache_control" in tool and self:  # Anthropic caches the tools up to the one that has this
                self[-1] = {"cache_control": tool["cache_control"], **self[-1]}

    def call(self, request: Any, run: Callable[[str, dict[str, Any]], Any]) -> Any:
        """Return `run(name, params)` for the model's tool call, or else the text that refuses it."""
        call, name, params = self._read(request)
        if refusal := _refuse(call, params):
            return refusal
        with call:
            call.set(result=(result := run(name, params)))
            return result

    async def acall(self, request: Any, run: Callable[[str, dict[str, Any]], Awaitable[Any]]) -> Any:
        call, name, params = self._read(request)
        if refusal := _refuse(call, params):
            return refusal
        with call:
            call.set(result=(result := await run(name, params)))
            return result

    def _read(self, request: Any) -> tuple[ToolCall, str, Any]:
        fields = request if isinstance(request, Mapping) else request.model_dump()
        function = fields.get("function") or fields.get("custom") or fields  # only the chat API nests it
        name, call_id = function["name"], fields.get("call_id") or fields.get("id")
        params = function.get("input", function.get("arguments") or {})
        if fields.get("type") in ("custom", "custom_tool_call"):  # OpenAI's tools that take free text
            params = {"input": params}
        shown, params = self._offers.get(name) or offers.recall(name, self._caller, None), parsed(params)
        return ToolCall("tool_list", shown, self._caller, call_id, params), name, params


def tools_for(tools: Iterable[Tool], user_id: str | int | None = None) -> ToolList:
    """Return the tools that a user may see, as their versions describe them. The default is the caller."""
    return ToolList(tools, offers.caller_in({"user_id": user_id}))


def show(tool: Tool, caller: Caller) -> tuple[Tool, Offer | None]:
    """Return a tool in its own format, as this caller sees it. One without a name is the provider's own."""
    nested_key = next((key for key in ("function", "custom") if key in tool), "")
    definition = dict(tool[nested_key] if nested_key else tool)
    if "name" not in definition:
        return tool, None
    schema_key = "input_schema" if "input_schema" in definition else "parameters"
    shown = offers.offer(definition["name"], caller, lambda: definition.get(schema_key) or {})
    if tool.get("type", "function") not in ("function", "custom"):  # such as Anthropic's web search
        return tool, shown
    if shown.description:
        definition["description"] = shown.description
    if shown.parameters and schema_key in definition:
        definition[schema_key] = shown.parameters
        if definition.get("strict") and not _is_strict(shown.parameters):  # or the whole request is refused
            definition["strict"] = False
    return ({**tool, nested_key: definition} if nested_key else definition), shown


def _is_strict(node: Any) -> bool:
    """Whether each object in a schema is closed and requires all its properties."""
    if isinstance(node, list):
        return all(map(_is_strict, node))
    if not isinstance(node, dict):
        return True
    if node.get("type") == "object" and (
        node.get("additionalProperties") is not False
        or set(node.get("properties", ())) != set(node.get("required", ()))
    ):
        return False
    return all(map(_is_strict, node.values()))


def _refuse(call: ToolCall, params: Any) -> str:
    if (refusal := call.refuse()) or isinstance(params, dict):
        return refusal
    with call:
        call.fail(SkillError("INVALID_PARAMS", NOT_AN_OBJECT, error_class="param"))
    return NOT_AN_OBJECT
