"""Parsing a conversation in OpenAI's or Anthropic's chat format. `chat_events` makes events of it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from ingest.common import json_text, values
from ingest.importer.files import Timestamp
from ingest.receive.formats import messages as message_formats
from skillops.core import times
from skillops.core.errors import InvalidRequest

T = TypeVar("T")

ROLES = ("system", "developer", "user", "assistant", "tool", "function")
TIME_KEYS = ("timestamp", "created_at", "created", "start_time")


@dataclass
class ToolCall:
    id: str
    name: str
    arguments: Any


@dataclass
class Message:
    role: str
    text: str
    calls: list[ToolCall]
    tool_call_id: str  # for a tool's result: the call that it answers
    tool_name: str  # for a tool's result: the tool that gave it
    time: Timestamp | None
    usage: dict[str, Any]
    reasoning: str
    failed: bool = False  # for a tool's result: whether the log says so


@dataclass
class Conversation:
    id: str
    user_id: str
    environment: str
    started: Timestamp | None  # the time that the log gives for the whole conversation
    tools: dict[str, dict[str, Any]]  # each tool's definition, by its name
    messages: list[Message]
    system: str  # a system prompt that stands beside the messages

    @property
    def first_time(self) -> Timestamp | None:
        return next((message.time for message in self.messages if message.time), self.started)


def read(record: dict[str, Any] | list[Any]) -> Conversation:
    log = {"messages": record} if isinstance(record, list) else record
    # Exports from tables often hold a list as JSON text.
    messages = json_text.parse_if_structured(log["messages"])
    if not isinstance(messages, list) or not messages:
        raise InvalidRequest("`messages` must be a list of at least one message")
    timestamps, usages = (_per_message_list(log, key, len(messages)) for key in ("timestamps", "usage"))
    model = first_value(log, ("model",), values.short_text) or ""
    parsed_messages = []
    for index, message in enumerate(messages):
        try:
            parsed_messages += _split_blocks(
                _message(message, timestamps[index], usages[index], model), message
            )
        except InvalidRequest as error:
            raise InvalidRequest(f"message {index + 1}: {error}") from None
    if len({message.time.has_zone for message in parsed_messages if message.time}) > 1:
        raise InvalidRequest("some of its times have a zone and some have none, so their order is unknown")
    return Conversation(
        id=first_value(log, ("id", "conversation_id", "session_id"), values.identifier) or "",
        user_id=first_value(log, ("user_id",), values.identifier) or _end_user(log),
        environment=first_value(log, ("environment",), values.short_text) or "",
        started=first_value(log, TIME_KEYS, timestamp),
        tools=_tools(log),
        messages=parsed_messages,
        system=_text(log.get("system"), "system"),
    )


def first_value(owner: dict[str, Any], keys: tuple[str, ...], validate: Callable[[Any], T]) -> T | None:
    """Return the validated value of the first key that has one."""
    for key in keys:
        if owner.get(key) not in (None, ""):
            try:
                return validate(owner[key])
            except InvalidRequest as error:
                raise InvalidRequest(f"`{key}` {error}") from None
    return None


def _end_user(log: dict[str, Any]) -> str:
    """Return the log's `user` if it is an id, as at OpenAI. Other logs keep a whole profile there."""
    return "" if isinstance(log.get("user"), dict) else first_value(log, ("user",), values.identifier) or ""


def timestamp(value: Any) -> Timestamp:
    time = Timestamp.read(value)
    values.check_start_time(time.us, times.now_us())
    return time


def _per_message_list(log: dict[str, Any], key: str, count: int) -> list[Any]:
    entries = json_text.parse_if_structured(log.get(key))
    if not entries:
        return [None] * count
    if key == "usage" and isinstance(entries, dict):
        # Ignore a total: it cannot be divided among messages, and would count again once the log grows.
        return [None] * count
    if not isinstance(entries, list) or len(entries) != count:
        raise InvalidRequest(f"`{key}` must be a list with one entry for each of the {count} messages")
    return entries


def _message(message: Any, logged_time: Any, usage: Any, model: str) -> Message:
    if not isinstance(message, dict):
        raise InvalidRequest("must be an object")
    role = first_value(message, ("role",), lambda value: values.choice(value, ROLES))
    if role is None:
        raise InvalidRequest("`role` is required")
    calls = _objects(message, "tool_calls") or _objects(message, "function_call")
    return Message(
        role=role,
        text=_text(message.get("content"), role) or _text(message.get("refusal"), role),
        calls=[_tool_call(call) for call in calls] if role == "assistant" else [],
        tool_call_id=first_value(message, ("tool_call_id",), str) or "",
        tool_name=first_value(message, ("name", "tool_name"), str) or "",
        time=first_value({"timestamps": logged_time}, ("timestamps",), timestamp)
        or first_value(message, TIME_KEYS, timestamp),
        usage=usage_of(
            usage or message.get("usage"), first_value(message, ("model",), values.short_text) or model
        ),
        reasoning=_text(message.get("reasoning_content"), role),
        failed=role == "tool" and (message.get("status") == "error" or message.get("is_error") is True),
    )


def _split_blocks(message: Message, logged: dict[str, Any]) -> list[Message]:
    """Read the blocks of Anthropic, Bedrock and the AI SDK. Each result becomes a message, as in OpenAI's."""
    if message.role == "system" or not isinstance(blocks := logged.get("content"), list):
        return [message]
    blocks = [block for block in blocks if isinstance(block, dict)]
    thoughts = (str(block.get("thinking") or "") for block in blocks if block.get("type") == "thinking")
    message.reasoning = message.reasoning or "\n".join(thoughts)
    if not (tool_blocks := [block for block in blocks if _is_tool_block(block)]):
        return [message]
    parsed = message_formats.read_message({"role": "user", "content": tool_blocks})
    if len(parsed.calls) + len(parsed.results) < len(tool_blocks):
        raise InvalidRequest("a `tool_use` block has no `name`")
    message.calls = message.calls or [ToolCall(call.id, call.name, call.params) for call in parsed.calls]
    results = [
        replace(
            message, role="tool", text=result_text(r.result), calls=[], tool_call_id=r.id, failed=r.failed
        )
        for r in parsed.results
    ]
    if message.role == "assistant":
        return [message, *results]
    return [*results, message] if message.text and message.role == "user" else results


def _is_tool_block(block: dict[str, Any]) -> bool:
    is_typed = block.get("type") in (*message_formats.CALL_PARTS, *message_formats.RESULT_PARTS)
    return is_typed or any(key in block for key in (*message_formats.CALL_KEYS, *message_formats.RESULT_KEYS))


def result_text(content: Any) -> str:
    """Return the text of a `tool_result` block's content, with a placeholder for each image or document."""
    has_media = isinstance(content, list) and any(
        isinstance(block, dict) and block.get("type") in ("image", "document") and "source" in block
        for block in content
    )
    return _text(content, "user" if has_media else "tool")


def _objects(owner: dict[str, Any], key: str) -> list[dict[str, Any]]:
    """Like `values.objects`, but also takes JSON text, and a single object."""
    value = json_text.parse_if_structured(owner.get(key))
    return values.objects({key: [value] if value and isinstance(value, dict) else value}, key)


def _unwrapped_function(entry: dict[str, Any]) -> dict[str, Any]:
    """Return the function of a tool call or definition. The older format has no wrapper around it."""
    return next((entry[key] for key in ("function", "custom") if isinstance(entry.get(key), dict)), entry)


def _function_name(function: dict[str, Any]) -> str:
    return (first_value(function, ("name",), values.short_text) or "").strip()


def _tool_call(call: dict[str, Any]) -> ToolCall:
    function = _unwrapped_function(call)
    if not (name := _function_name(function)):
        raise InvalidRequest("a tool call has no `function.name`")
    arguments = next((function[key] for key in ("arguments", "input", "args") if key in function), None)
    return ToolCall(first_value(call, ("id",), str) or "", name, arguments)


def _tools(log: dict[str, Any]) -> dict[str, dict[str, Any]]:
    functions = map(_unwrapped_function, _objects(log, "tools") or _objects(log, "functions"))
    return {name: function for function in functions if (name := _function_name(function))}


def _text(content: Any, role: str) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list) and content and all(isinstance(part, dict) for part in content):
        if role not in ("tool", "function"):
            return "\n".join(_part_text(part) for part in content if not _is_tool_block(part))
        # Only join text parts: a tool's result may be a list of records that have a `type` too.
        if all(part.get("type") == "text" and isinstance(part.get("text"), str) for part in content):
            return "\n".join(part["text"] for part in content)
    return json_text.dumps(content)


def _part_text(part: dict[str, Any]) -> str:
    kind = part.get("type")
    text = part.get("text", part.get("refusal"))
    return text if isinstance(text, str) else f"[{kind}]" if kind else json_text.dumps(part)


def usage_of(usage: Any, model: Any) -> dict[str, Any]:
    if not isinstance(usage := usage or {}, dict):
        raise InvalidRequest("`usage` must be an object")
    return usage | {"model": model or ""}  # intake reads any provider's own object
