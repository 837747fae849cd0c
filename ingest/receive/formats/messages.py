"""Reading chat messages in every format: OpenAI chat and Responses, Anthropic, Bedrock, Gemini, LangChain,
the AI SDK and the GenAI conventions.

The formats differ in their names and wrappers more than in their structure, so nothing here asks which
format a message has. This runs for every model call, on short lists, where plain loops are fastest.
"""

import re
from decimal import Decimal
from functools import lru_cache
from typing import Any

import msgspec

from ingest.common import json_text
from ingest.common.values import MAX_SHORT_TEXT
from ingest.receive.formats import streams

# Numbers count as text: a message that is only an order number has been parsed as JSON.
NUMBER_TYPES = (int, float, Decimal)
TEXT_TYPES = (str, int, Decimal)
TEXT_PARTS = ("text", "input_text", "output_text", None)
CALL_PARTS = ("tool_call", "tool-call", "tool_use", "function_call", "custom_tool_call", "function")
RESULT_PARTS = (
    *("tool_call_response", "tool-result", "tool-error", "tool_result"),
    *("function_call_output", "custom_tool_call_output"),
)
# Gemini and Bedrock give a part no type, and put it under one of these keys.
CALL_KEYS = ("function_call", "functionCall", "toolUse")
RESULT_KEYS = ("function_response", "functionResponse", "toolResult")
ID_KEYS = ("tool_call_id", "call_id", "tool_use_id", "toolCallId", "toolUseId", "id")
USAGE_KEYS = ("usage", "usage_metadata", "usageMetadata", "token_usage")
# Keys under which a request or a response holds its messages. Of choices and candidates, the first counts.
_WRAPPER_KEYS = ("messages", "contents", "generations", "choices", "candidates", "message", "output", "input")
_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "function": "tool", "developer": "system"}
_CREWAI_TASK = ("Current Task: ", "\n\nThis is the expected criteria")  # before and after the request
_ADK_CONTEXT = ("For context:\n[", "For context: below is a transcript of what another agent did")
MAX_WRAPPERS = 8  # how deep messages may lie

_FLAT_KEY = re.compile(
    r"\.(\d{1,6})\.(?:message\.)?(?:(role|content|name|tool_call_id)"
    r"|tool_calls\.(\d{1,6})\.(?:tool_call\.)?(?:function\.)?(id|name|arguments)"
    r"|contents\.(\d{1,6})\.message_content\.(type|text))"
)


class ToolCall(msgspec.Struct, gc=False):
    id: str
    name: str
    params: Any  # parsed, unless the model wrote invalid JSON


class ToolResult(msgspec.Struct, gc=False):
    id: str
    name: str
    result: Any
    failed: bool  # whether the message itself says so; `results.judge` also reads the result


class Message(msgspec.Struct, gc=False):
    role: str  # "user", "assistant", "tool" or "system", another word as it was sent, or "" for none
    text: str = ""
    calls: list[ToolCall] = []
    results: list[ToolResult] = []


class Prompt(msgspec.Struct, gc=False):
    request: str = ""  # the user's latest text
    # The results that came after the model's last reply, each with its call if the prompt holds it.
    answered: list[tuple[ToolCall | None, ToolResult]] = []


class Reply(msgspec.Struct, gc=False):
    text: str = ""  # the model's last text
    calls: list[ToolCall] = []
    # What the provider says about the response, such as its id and usage, from the outside in.
    envelopes: list[dict[str, Any]] = []


def read_prompt(value: Any) -> Prompt:
    """Read a model's or an agent's input from its end, since a long history has nothing new."""
    if isinstance(value, TEXT_TYPES):
        return Prompt(str(value))
    request, in_last_step = "", True
    calls: list[ToolCall] = []
    results: list[ToolResult] = []
    for item in reversed(_unwrap(value, [], [])):
        message = read_message(item)
        if message.role == "user" and not request:
            request = _own_words(message.text)
            if request and not (results or message.results):  # a new turn, and so earlier results are history
                break
        if in_last_step:
            if calls and (message.role != "assistant" or message.results):
                in_last_step = False
            else:
                results[:0], calls[:0] = message.results, message.calls
                in_last_step = bool(results) or message.role != "assistant"
        if request and not in_last_step:
            break
    return Prompt(request, _pair(calls, results) if results else [])


def _own_words(text: str) -> str:
    """Return a user's message without what the framework has added to it, which may be all of it."""
    if "<system-reminder>" in text:
        pieces = text.split("</system-reminder>")
        return "".join(piece.partition("<system-reminder>")[0] for piece in pieces).strip()
    if text.lstrip().startswith(_CREWAI_TASK[0]):
        return text.partition(_CREWAI_TASK[0])[2].partition(_CREWAI_TASK[1])[0]
    return "" if text.startswith(_ADK_CONTEXT) else text


def _pair(calls: list[ToolCall], results: list[ToolResult]) -> list[tuple[ToolCall | None, ToolResult]]:
    """Match results to calls by id. Without ids, as with Gemini, they come in the calls' order."""
    by_id, in_order = {call.id: call for call in calls if call.id}, len(calls) == len(results)
    return [
        (by_id.get(result.id) or (calls[n] if in_order and not (result.id and by_id) else None), result)
        for n, result in enumerate(results)
    ]


def read_reply(value: Any) -> Reply:
    """Read a model's or an agent's output, whole or as the chunks of a stream."""
    if isinstance(value, TEXT_TYPES):
        return Reply(str(value).strip())
    reply = Reply()
    for item in _unwrap(streams.join(value), [], reply.envelopes):
        message = read_message(item)
        if message.role in ("assistant", ""):
            reply.text = message.text or reply.text
            reply.calls += message.calls
            # Where LangChain and openai-agents keep what the provider said.
            if isinstance(metadata := first(item, ("response_metadata", "provider_data")), dict):
                reply.envelopes.append(metadata)
            reply.envelopes.append(item)
        elif message.role == "user" and message.text:  # an agent's output may repeat its whole history
            reply.text, reply.calls = "", []
    return reply


def _unwrap(value: Any, found: list[dict], envelopes: list[dict], depth: int = MAX_WRAPPERS) -> list[dict]:
    """Add the messages in `value` to `found`, and the objects around them to `envelopes`."""
    if not depth:
        return found
    if isinstance(value, list):
        if len(value) == 2 and isinstance(value[0], str):  # LangChain's shorthand, as in ["user", "Hello"]
            found.append({"role": value[0], "content": value[1]})
        else:
            for item in value:
                _unwrap(item, found, envelopes, depth - 1)
    elif isinstance(value, dict):
        if "role" not in value and value.get("type") not in (*CALL_PARTS, *RESULT_PARTS):
            for key in _WRAPPER_KEYS:
                if (inner := value.get(key)) and isinstance(inner, dict | list):
                    envelopes.append(value)
                    is_choice = key in ("choices", "candidates") and isinstance(inner, list)
                    return _unwrap(inner[0] if is_choice else inner, found, envelopes, depth - 1)
            if isinstance(value.get("content"), dict):  # Gemini's candidate
                envelopes.append(value)
                return _unwrap(value["content"], found, envelopes, depth - 1)
            if isinstance(text := value.get("input") or value.get("contents") or value.get("prompt"), str):
                value = {"role": "user", "content": text}
        found.append(unwrap_langchain(value))
    return found


def unwrap_langchain(item: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of a message that LangChain has serialised, in either of its two ways."""
    if "lc" in item and isinstance(item.get("kwargs"), dict) and (path := _as_list(item.get("id"))):
        return {"type": path[-1], **item["kwargs"]}
    if "type" in item and isinstance(item.get("data"), dict) and "content" in item["data"]:
        return {"type": item["type"], **item["data"]}
    return item


def read_message(item: dict[str, Any]) -> Message:
    type_name = item.get("type")
    role = item.get("role") or type_name
    message = Message(_role(role[:40]) if isinstance(role, str) else "")
    content = item.get("parts") or item.get("content") or item.get("blocks")
    if isinstance(content, str) and content.startswith('[{"') and '"type"' in content[:200]:
        content = json_text.parse_if_json(content)  # an instrumentation has flattened the blocks to text
    if type_name in CALL_PARTS and "content" not in item:  # Responses has calls and results as messages
        message.role, content = "assistant", [item]
    elif type_name in RESULT_PARTS:
        message.role, content = "tool", [item]
    elif content is None and type_name in TEXT_PARTS and "text" in item:
        message.role, content = message.role if "role" in item else "", [item]
    if isinstance(content, str):
        message.text = content
    elif isinstance(content, list):
        _read_parts(message, content)
    if message.role == "tool" and not message.results:
        message.results.append(_result(item, item.get("parts") or item.get("content")))
    elif message.role in ("assistant", ""):
        extra = item.get("additional_kwargs")
        listed = _as_list(item.get("tool_calls")) + _as_list(item.get("invalid_tool_calls"))
        if not listed and isinstance(extra, dict):
            listed = _as_list(extra.get("tool_calls"))
        # LangChain lists the calls that are also among the content's blocks.
        message.calls = _calls(listed or [item.get("function_call")]) or message.calls
    return message


@lru_cache(maxsize=256)
def _role(name: str) -> str:
    """`HumanMessage`, `human` and `MessageRole.USER` are all "user"."""
    word = name.lower().rpartition(".")[2].removesuffix("chunk").removesuffix("message")
    return _ROLES.get(word, word)


def _read_parts(message: Message, parts: list[Any]) -> None:
    texts = []
    for part in parts:
        if message.results and message.role == "assistant" and not _is_result(part):
            message.calls, message.results = [], []  # one message may hold many steps, and the last counts
        if not isinstance(part, dict):
            if isinstance(part, str):
                texts.append(part)
        elif (type_name := part.get("type")) in CALL_PARTS:
            message.calls += _calls([part])
        elif type_name in RESULT_PARTS:
            message.results.append(_result(part))
        elif type_name in TEXT_PARTS:
            if isinstance(text := part.get("text") or part.get("content"), str):
                if not part.get("thought"):
                    texts.append(text)
            elif isinstance(result := first(part, RESULT_KEYS), dict):
                message.results.append(_result(result))
            else:
                message.calls += _calls([first(part, CALL_KEYS)])
    message.text = "\n".join(texts)


def _is_result(part: Any) -> bool:
    return isinstance(part, dict) and (part.get("type") in RESULT_PARTS or bool(first(part, RESULT_KEYS)))


def _calls(items: list[Any]) -> list[ToolCall]:
    calls = []
    for item in items:
        if isinstance(item, dict):
            function = item["function"] if isinstance(item.get("function"), dict) else item
            if name := function.get("name") or item.get("toolName"):
                params = first(function, ("arguments", "args", "input"))
                params = {} if params == "" else json_text.parse_if_structured(params)
                calls.append(ToolCall(_short(first(item, ID_KEYS)), _short(name), params))
    return calls


def _result(item: dict[str, Any], value: Any = None) -> ToolResult:
    if value is None:
        value = first(item, ("response", "result", "output", "content", "error"))
    failed = item.get("status") == "error" or item.get("type") == "tool-error"
    failed = failed or first(item, ("is_error", "isError")) is True
    name = item.get("name") or item.get("toolName")
    return ToolResult(_short(first(item, ID_KEYS)), _short(name), value, failed)


def text_of(blocks: Any) -> str | None:
    """Return the text of one content block or a list of them, or None if they hold anything else."""
    texts = []
    for block in blocks if isinstance(blocks, list) else [blocks]:
        if not (isinstance(block, dict) and block.get("type") in TEXT_PARTS):
            return None
        if not isinstance(text := block.get("text"), str) or ("type" not in block and len(block) > 1):
            return None
        texts.append(text)
    return "\n".join(texts) if texts else None


def without_blocks(result: Any) -> Any:
    """Return the text of a result that is only text blocks, parsed if it is JSON. Else return the result."""
    return json_text.parse_if_json(text) if (text := text_of(result)) else result


def unflatten(attributes: dict[str, Any], prefix: str) -> list[dict[str, Any]]:
    """Rebuild messages from flat keys such as `PREFIX.0.message.tool_calls.0.tool_call.id`."""
    by_index: dict[int, dict[str, Any]] = {}
    for key, value in attributes.items():
        if key.startswith(prefix) and (match := _FLAT_KEY.fullmatch(key, len(prefix))):
            index, field, call_index, call_field, block_index, block_field = match.groups()
            message = by_index.setdefault(int(index), {"role": None, "tool_calls": {}, "blocks": {}})
            if field:
                message[field] = value
            elif call_index:
                message["tool_calls"].setdefault(int(call_index), {})[call_field] = value
            else:
                message["blocks"].setdefault(int(block_index), {})[block_field] = value
    for message in by_index.values():
        blocks = [*message.pop("blocks").values()]
        message["content"] = message.get("content") or blocks
        message["tool_calls"] = [*message["tool_calls"].values()]
    return [message for _, message in sorted(by_index.items())]


def first(item: dict[str, Any], keys: tuple[str, ...]) -> Any:
    """Return the first of these keys' values that is not None."""
    for key in keys:
        if (value := item.get(key)) is not None:
            return value
    return None


def _short(value: Any) -> str:
    return "" if value is None else str(value)[:MAX_SHORT_TEXT]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
