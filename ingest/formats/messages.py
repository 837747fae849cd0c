"""Chat messages as OpenTelemetry, OpenAI, Anthropic, Bedrock, LangChain and the AI SDK shape them."""

import re
from decimal import Decimal
from typing import Any

from ingest.values import MAX_LABEL

USER = ("user", "human")
TEXT_PARTS = (None, "text", "input_text", "output_text")
# A message of nothing but an order number parses as JSON, and is still text.
PLAIN = (str, int, Decimal)
CALL_PARTS = ("tool_call", "tool-call", "tool_use", "function_call", "function")


def last_request(prompt: Any) -> str:
    """The latest thing the user said. Tool results also travel under the user's role, but have no text."""
    if isinstance(prompt, PLAIN):
        return str(prompt)
    for message in reversed(_messages(prompt)):
        if (message.get("role") or message.get("type")) in USER and (text := text_of(message)):
            return text
    return ""


def reply(answer: Any) -> tuple[str, list[tuple[str, str]]]:
    """The last thing the model said, and the (call id, tool) pairs it asked for."""
    if isinstance(answer, PLAIN):
        return str(answer).strip(), []
    text, requested = "", []
    for message in _messages(answer):
        if message.get("role") in (None, "assistant", "model"):
            text = text_of(message) or text
            for part in (message, *_parts(message)):
                if call := part.get("toolUse") or (part.get("type") in CALL_PARTS and part):
                    requested.append(_call(call))
            requested += map(_call, _dicts(message.get("tool_calls")))
    return text, [pair for pair in requested if pair[1]]


def text_of(message: dict[str, Any]) -> str:
    if isinstance(content := message.get("content"), str):
        return content
    texts = [
        part.get("text") or part.get("content") for part in _parts(message) if part.get("type") in TEXT_PARTS
    ]
    return "\n".join([text for text in texts if isinstance(text, str)])


def unflatten(attributes: dict[str, Any], prefix: str) -> list[dict[str, Any]]:
    """Messages that were spread over keys such as `PREFIX.0.message.tool_calls.0.tool_call.id`."""
    found: dict[int, dict[str, Any]] = {}
    for key, value in attributes.items():
        if key.startswith(prefix) and (match := _FLAT.fullmatch(key, len(prefix))):
            message = found.setdefault(int(match[1]), {"calls": {}, "blocks": []})
            if match[2]:
                message[match[2]] = value
            elif match[3]:
                message["calls"].setdefault(int(match[3]), {})[match[4]] = value
            else:
                message["blocks"].append({"text": value})
    return [
        {
            "role": m.get("role"),
            "content": m.get("content") or m["blocks"],
            "tool_calls": [*m["calls"].values()],
        }
        for _, m in sorted(found.items())
    ]


_FLAT = re.compile(
    r"\.(\d{1,6})\.(?:message\.)?(?:(role|content)"
    r"|tool_calls\.(\d{1,6})\.(?:tool_call\.)?(?:function\.)?(id|name)"
    r"|contents\.\d+\.message_content\.text)"
)


def _messages(value: Any) -> list[dict[str, Any]]:
    if isinstance(value, dict):
        value = value.get("messages", [value])
    # LangChain keeps a message's fields one level down.
    return [m | m["data"] if "type" in m and isinstance(m.get("data"), dict) else m for m in _dicts(value)]


def _parts(message: dict[str, Any]) -> list[dict[str, Any]]:
    return _dicts(message.get("parts") or message.get("content"))


def _dicts(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _call(call: Any) -> tuple[str, str]:
    if not isinstance(call, dict):
        return "", ""
    function = call["function"] if isinstance(call.get("function"), dict) else call
    call_id = call.get("call_id") or call.get("id") or call.get("toolCallId") or call.get("toolUseId") or ""
    return str(call_id)[:MAX_LABEL], str(function.get("name") or call.get("toolName") or "")[:MAX_LABEL]
