"""Chat messages as OpenTelemetry, OpenAI, Anthropic, Bedrock, LangChain and the AI SDK shape them."""

import re
from decimal import Decimal
from typing import Any

from ingest.common.values import MAX_LABEL

USER = ("user", "human")
MODEL = ("assistant", "model", None)
TEXT_PARTS = ("text", "input_text", "output_text", None)
# A message of nothing but an order number parses as JSON, and is still text.
PLAIN = (str, int, Decimal)
CALL_PARTS = ("tool_call", "tool-call", "tool_use", "function_call", "function")


# These run for every model call. They loop plainly: a comprehension costs a call, and the lists are short.


def last_request(prompt: Any) -> str:
    """The latest thing the user said. Tool results also travel under the user's role, but have no text."""
    if not isinstance(prompt, list):
        if isinstance(prompt, PLAIN):
            return str(prompt)
        prompt = _listed(prompt)
    for message in prompt[::-1]:
        if isinstance(message, dict):
            if "data" in message:
                message = _lifted(message)
            if (message.get("role") or message.get("type")) in USER and (text := text_of(message)):
                return text
    return ""


def parse_reply(answer: Any) -> tuple[str, list[tuple[str, str]]]:
    """The last thing the model said, and the (call id, tool) pairs it asked for."""
    if not isinstance(answer, list):
        if isinstance(answer, PLAIN):
            return str(answer).strip(), []
        answer = _listed(answer)
    text = ""
    requested: list[tuple[str, str]] = []
    for message in answer:
        if not isinstance(message, dict):
            continue
        if "data" in message:
            message = _lifted(message)
        if message.get("role") not in MODEL:
            continue
        text = text_of(message) or text
        parts = message.get("parts") or message.get("content")
        for part in [message, *parts] if isinstance(parts, list) else [message]:
            if not isinstance(part, dict):
                continue
            if call := part.get("toolUse") or (part.get("type") in CALL_PARTS and part):
                _add_call(requested, call)
        if isinstance(calls := message.get("tool_calls"), list):
            for call in calls:
                _add_call(requested, call)
    return text, requested


def text_of(message: dict[str, Any]) -> str:
    if isinstance(content := message.get("content"), str):
        return content
    texts = []
    if isinstance(parts := message.get("parts") or content, list):
        for part in parts:
            if (
                isinstance(part, dict)
                and part.get("type") in TEXT_PARTS
                and isinstance(text := part.get("text") or part.get("content"), str)
            ):
                texts.append(text)
    return "\n".join(texts)


def unflatten(attributes: dict[str, Any], prefix: str) -> list[dict[str, Any]]:
    """Messages that were spread over keys such as `PREFIX.0.message.tool_calls.0.tool_call.id`."""
    found: dict[int, dict[str, Any]] = {}
    for key, value in attributes.items():
        if key.startswith(prefix) and (match := _FLAT.fullmatch(key, len(prefix))):
            place, field, call, call_field = match.groups()
            if (message := found.get(number := int(place))) is None:
                message = found[number] = {"calls": {}, "blocks": []}
            if field:
                message[field] = value
            elif call:
                message["calls"].setdefault(int(call), {})[call_field] = value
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


def _listed(value: Any) -> list[Any]:
    """The messages of an object that holds them, or that is one."""
    held = value.get("messages", [value]) if isinstance(value, dict) else None
    return held if isinstance(held, list) else []


def _lifted(message: dict[str, Any]) -> dict[str, Any]:
    """LangChain keeps a message's fields one level down."""
    return message | message["data"] if "type" in message and isinstance(message["data"], dict) else message


def _add_call(requested: list[tuple[str, str]], call: Any) -> None:
    if not isinstance(call, dict):
        return
    function = call["function"] if isinstance(call.get("function"), dict) else call
    if name := function.get("name") or call.get("toolName"):
        call_id = call.get("call_id") or call.get("id") or call.get("toolCallId") or call.get("toolUseId")
        requested.append((str(call_id or "")[:MAX_LABEL], str(name)[:MAX_LABEL]))
