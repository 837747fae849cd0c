"""Parsing a conversation in OpenAI's chat format. `chat_events` turns the result into events."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from ingest.common import json_text, values
from ingest.importer.files import Timestamp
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


@dataclass
class Conversation:
    id: str
    user_id: str
    environment: str
    started: Timestamp | None  # the time that the log gives for the whole conversation
    tools: dict[str, dict[str, Any]]  # each tool's definition, by its name
    messages: list[Message]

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
    model = _first_value(log, ("model",), values.short_text) or ""
    parsed_messages = []
    for index, message in enumerate(messages):
        try:
            parsed_messages.append(_message(message, timestamps[index], usages[index], model))
        except InvalidRequest as error:
            raise InvalidRequest(f"message {index + 1}: {error}") from None
    if len({message.time.has_zone for message in parsed_messages if message.time}) > 1:
        raise InvalidRequest("some of its times have a zone and some have none, so their order is unknown")
    return Conversation(
        id=_first_value(log, ("id", "conversation_id", "session_id"), values.identifier) or "",
        user_id=_first_value(log, ("user_id",), values.identifier) or _end_user(log),
        environment=_first_value(log, ("environment",), values.short_text) or "",
        started=_first_value(log, TIME_KEYS, _timestamp),
        tools=_tools(log),
        messages=parsed_messages,
    )


def _first_value(owner: dict[str, Any], keys: tuple[str, ...], validate: Callable[[Any], T]) -> T | None:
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
    return "" if isinstance(log.get("user"), dict) else _first_value(log, ("user",), values.identifier) or ""


def _timestamp(value: Any) -> Timestamp:
    timestamp = Timestamp.read(value)
    values.check_start_time(timestamp.us, times.now_us())
    return timestamp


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
    role = _first_value(message, ("role",), lambda value: values.choice(value, ROLES))
    if role is None:
        raise InvalidRequest("`role` is required")
    calls = _objects(message, "tool_calls") or _objects(message, "function_call")
    return Message(
        role=role,
        text=_text(message.get("content"), role) or _text(message.get("refusal"), role),
        calls=[_tool_call(call) for call in calls] if role == "assistant" else [],
        tool_call_id=_first_value(message, ("tool_call_id",), str) or "",
        tool_name=_first_value(message, ("name", "tool_name"), str) or "",
        time=_first_value({"timestamps": logged_time}, ("timestamps",), _timestamp)
        or _first_value(message, TIME_KEYS, _timestamp),
        usage=_usage(
            usage or message.get("usage"), _first_value(message, ("model",), values.short_text) or model
        ),
        reasoning=_text(message.get("reasoning_content"), role),
    )


def _objects(owner: dict[str, Any], key: str) -> list[dict[str, Any]]:
    """Like `values.objects`, but also takes JSON text, and a single object."""
    value = json_text.parse_if_structured(owner.get(key))
    return values.objects({key: [value] if value and isinstance(value, dict) else value}, key)


def _unwrapped_function(entry: dict[str, Any]) -> dict[str, Any]:
    """Return the function of a tool call or definition. The older format has no wrapper around it."""
    return next((entry[key] for key in ("function", "custom") if isinstance(entry.get(key), dict)), entry)


def _function_name(function: dict[str, Any]) -> str:
    return (_first_value(function, ("name",), values.short_text) or "").strip()


def _tool_call(call: dict[str, Any]) -> ToolCall:
    function = _unwrapped_function(call)
    if not (name := _function_name(function)):
        raise InvalidRequest("a tool call has no `function.name`")
    arguments = next((function[key] for key in ("arguments", "input", "args") if key in function), None)
    return ToolCall(_first_value(call, ("id",), str) or "", name, arguments)


def _tools(log: dict[str, Any]) -> dict[str, dict[str, Any]]:
    functions = map(_unwrapped_function, _objects(log, "tools") or _objects(log, "functions"))
    return {name: function for function in functions if (name := _function_name(function))}


def _text(content: Any, role: str) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list) and content and all(isinstance(part, dict) for part in content):
        if role not in ("tool", "function"):
            return "\n".join(map(_part_text, content))
        # Only join text parts: a tool's result may be a list of records that have a `type` too.
        if all(part.get("type") == "text" and isinstance(part.get("text"), str) for part in content):
            return "\n".join(part["text"] for part in content)
    return json_text.dumps(content)


def _part_text(part: dict[str, Any]) -> str:
    kind = part.get("type")
    if kind in ("tool_use", "tool_result"):
        raise InvalidRequest(
            f"`{kind}` blocks are Anthropic's format; convert them to `tool_calls` and tool messages"
        )
    text = part.get("text", part.get("refusal"))
    return text if isinstance(text, str) else f"[{kind}]" if kind else json_text.dumps(part)


def _usage(usage: Any, model: str) -> dict[str, Any]:
    if not isinstance(usage := usage or {}, dict):
        raise InvalidRequest("`usage` must be an object")
    details = usage.get("prompt_tokens_details")
    counts = usage | details if isinstance(details, dict) else usage
    cached_keys = ("cached_tokens", "prompt_cache_hit_tokens", "cached_input_tokens")
    return {
        "model": model,
        "input_tokens": _first_value(counts, ("prompt_tokens", "input_tokens"), values.count),
        "output_tokens": _first_value(counts, ("completion_tokens", "output_tokens"), values.count),
        "cached_input_tokens": _first_value(counts, cached_keys, values.count),
    }
