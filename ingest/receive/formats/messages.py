"""Reading chat messages in the formats of OpenTelemetry, OpenAI, Anthropic, Bedrock, LangChain and AI SDK.

This runs for every model call, on very short lists, where a plain loop is faster than a comprehension.
"""

import re
from decimal import Decimal
from typing import Any

from ingest.common.values import MAX_SHORT_TEXT

USER_ROLES = ("user", "human")
MODEL_ROLES = ("assistant", "model", None)
TEXT_PART_TYPES = ("text", "input_text", "output_text", None)
# Numbers count as text: a message that is only an order number has been parsed as JSON.
TEXT_TYPES = (str, int, Decimal)
CALL_PART_TYPES = ("tool_call", "tool-call", "tool_use", "function_call", "function")

_FLAT_KEY = re.compile(
    r"\.(\d{1,6})\.(?:message\.)?(?:(role|content)"
    r"|tool_calls\.(\d{1,6})\.(?:tool_call\.)?(?:function\.)?(id|name)"
    r"|contents\.\d+\.message_content\.text)"
)


def last_request(prompt: Any) -> str:
    """Return the user's latest text. Tool results may have the user's role too, but have no text."""
    if isinstance(prompt, TEXT_TYPES):
        return str(prompt)
    for message in reversed(_messages(prompt)):
        if (message.get("role") or message.get("type")) in USER_ROLES and (text := text_of(message)):
            return text
    return ""


def parse_reply(answer: Any) -> tuple[str, list[tuple[str, str]]]:
    """Return the model's last text, and the (call id, tool name) of each call that it asked for."""
    if isinstance(answer, TEXT_TYPES):
        return str(answer).strip(), []
    text = ""
    requested: list[tuple[str, str]] = []
    for message in _messages(answer):
        if message.get("role") not in MODEL_ROLES:
            continue
        text = text_of(message) or text
        for part in [message, *_as_list(message.get("parts") or message.get("content"))]:
            if isinstance(part, dict) and (part.get("toolUse") or part.get("type") in CALL_PART_TYPES):
                _add_call(requested, part.get("toolUse") or part)
        for call in _as_list(message.get("tool_calls")):
            _add_call(requested, call)
    return text, requested


def text_of(message: dict[str, Any]) -> str:
    if isinstance(content := message.get("content"), str):
        return content
    texts = []
    for part in _as_list(message.get("parts") or content):
        is_text = isinstance(part, dict) and part.get("type") in TEXT_PART_TYPES
        if is_text and isinstance(text := part.get("text") or part.get("content"), str):
            texts.append(text)
    return "\n".join(texts)


def unflatten(attributes: dict[str, Any], prefix: str) -> list[dict[str, Any]]:
    """Rebuild messages from flat keys such as `PREFIX.0.message.tool_calls.0.tool_call.id`."""
    by_index: dict[int, dict[str, Any]] = {}
    for key, value in attributes.items():
        if key.startswith(prefix) and (match := _FLAT_KEY.fullmatch(key, len(prefix))):
            index, field, call_index, call_field = match.groups()
            message = by_index.setdefault(int(index), {"calls": {}, "blocks": []})
            if field:
                message[field] = value
            elif call_index:
                message["calls"].setdefault(int(call_index), {})[call_field] = value
            else:
                message["blocks"].append({"text": value})
    return [
        {
            "role": message.get("role"),
            "content": message.get("content") or message["blocks"],
            "tool_calls": [*message["calls"].values()],
        }
        for _, message in sorted(by_index.items())
    ]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _messages(value: Any) -> list[dict[str, Any]]:
    """Return the messages of a list, of `{"messages": [...]}`, or of a single message."""
    messages = []
    for item in _as_list(value.get("messages", [value]) if isinstance(value, dict) else value):
        if isinstance(item, dict):
            # LangChain keeps a message's fields under `data`.
            is_nested = "type" in item and isinstance(item.get("data"), dict)
            messages.append(item | item["data"] if is_nested else item)
    return messages


def _add_call(requested: list[tuple[str, str]], call: Any) -> None:
    if not isinstance(call, dict):
        return
    function = call["function"] if isinstance(call.get("function"), dict) else call
    if name := function.get("name") or call.get("toolName"):
        call_id = call.get("call_id") or call.get("id") or call.get("toolCallId") or call.get("toolUseId")
        requested.append((str(call_id or "")[:MAX_SHORT_TEXT], str(name)[:MAX_SHORT_TEXT]))
