"""Judging a call's result: whether it reports that the call failed, in any format.

A business record's own `status` says nothing about the call, and neither does text that merely looks like an
error. Such text gives the finding "Hidden error" instead.
"""

import re
from typing import Any

import msgspec

from ingest.common import json_text, values
from ingest.receive.formats import messages
from skillops.telemetry import spans
from skillops.telemetry.spans import Span

# What frameworks tell the model, in place of a result, when they refuse a call's name or params.
_REJECTED = re.compile(
    r"Error: .{1,256} is not a valid tool, try one of"  # LangChain
    r"|Error invoking tool '"
    r"|AI_(?:NoSuchTool|InvalidTool\w+)Error\b|Model tried to call unavailable tool|Invalid input for tool "
    r"|An error occurred while parsing tool arguments"  # openai-agents
    r"|An error occurred while running the tool\. Please try again\. Error: Invalid JSON input"
    r"|Unknown tool(?: name)?: |MCP error -3260[12]:"  # MCP, pydantic-ai and Strands
    r"|Input validation (?:error:|failed for tool) "
    r"|\d+ validation errors?:\n"
    r"|(?:Error: )?Tool (?:\S{1,256} )?not found\b"  # LlamaIndex, CrewAI and ADK
    r"|Invoking `\S{1,256}` failed as the following mandatory"  # ADK
    r"|Error: (?:Requested f|F)unction \S{1,256} not found|Error: Argument parsing failed"  # Microsoft's
    r"|Tool (?:input )?validation failed for "  # Mastra
    r"|tool parameters validation error: |there is not a tool named "  # Dify
    r"|Error: The requested tool does not exist"  # Agno
    r"|The tool call (?:with name `|arguments are malformed)"  # Semantic Kernel
    r"|Missing required argument\(s\): "
    r"|Received unexpected argument\(s\): |There are `\d+` tool call arguments required"
    r"|<tool_use_error>(?:Error: No such tool|InputValidationError)"  # Claude Code
)
# What they tell it when the tool has raised an exception.
_RAISED = re.compile(
    r"An error occurred while (?:running the tool|invoking the function)"  # openai-agents, Semantic Kernel
    r"|Error (?:calling|executing) tool\b|MCP error -?\d+:"
    r"|I encountered an error while trying to use the tool"  # CrewAI
    r"|tool invoke error: |There was an error: \""  # Dify and n8n
    r"|Error: Function failed\.|Error: Exception while invoking function|AI_\w+Error:|<tool_use_error>"
)
_RAISED_ENDINGS = (
    "\n Please fix your mistakes.",  # LangChain
    "\n\nFix the errors and try again.",  # pydantic-ai
    *(" isError=True", " isError=True)"),  # an MCP result, as Python prints it
)

# These are as `_plain_key` spells them.
_ERROR_KEYS = ("errormessage", "errormsg", "errmsg", "error", "errors", "errorcode")
_MESSAGE_KEYS = ("errormessage", "errormsg", "errmsg", "message", "msg", "error", "usermessage")
_FLAG_KEYS = frozenset(("success", "ok", "status", "result", "iserror", "error"))
# An object with only these keys holds no business record.
_ENVELOPE_KEYS = _FLAG_KEYS | {*_ERROR_KEYS, *_MESSAGE_KEYS, "code", "data", "errorclass", "retryable"}
_ENVELOPE_KEYS |= {"requestid", "traceid", "timestamp", "meta", "reason", "detail", "details"}
MAX_WRAPPERS = 4


class Verdict(msgspec.Struct, gc=False):
    result: Any  # without the framework's wrappers
    failed: bool = False
    details: dict[str, Any] = {}  # what the result says about the error, under the names of an event's fields
    call_id: str = ""


def judge(result: Any, *, failed: bool = False) -> Verdict:
    """Judge a parsed result. With `failed`, the call is known to have failed, and only details are read."""
    verdict = Verdict(result, failed)
    for _ in range(MAX_WRAPPERS):
        if not (isinstance(verdict.result, dict) and _unwrap(verdict)):
            break
    _read(verdict, verdict.result, MAX_WRAPPERS)
    return verdict


def apply(verdict: Verdict, span: Span, encoder: json_text.FieldEncoder, *, sets_status: bool) -> None:
    """Give a failed span the error's details that it lacks. With `sets_status`, the verdict can fail it."""
    if verdict.failed and sets_status:
        span.status = "failed"
    if span.status != "failed":
        return
    details = verdict.details
    if not span.error_code and isinstance(code := details.get("error_code"), str | int):
        span.error_code = str(code)[: values.MAX_SHORT_TEXT]
    if not span.error_message and (message := details.get("error_message")):
        span.error_message = encoder.text(message)
    if not span.error_class and details.get("error_class") in spans.ERROR_CLASSES:
        span.error_class = details["error_class"]
    if span.retryable is None and isinstance(details.get("retryable"), bool):
        span.retryable = details["retryable"]


def _unwrap(verdict: Verdict) -> bool:
    """Replace the result with what is inside, if it is a framework's message. Return whether it was."""
    item = messages.unwrap_langchain(verdict.result)
    type_name = item.get("type")
    if "content" in item and (
        type_name in ("tool", "ToolMessage") or "tool_call_id" in item or "toolUseId" in item
    ):
        inner, verdict.failed = item["content"], verdict.failed or item.get("status") == "error"
        verdict.call_id = str(item.get("tool_call_id") or "")[: values.MAX_SHORT_TEXT]
    elif type_name in ("text", "json", "error-text", "error-json") and item.keys() == {
        "type",
        "value",
    }:  # AI SDK
        inner, verdict.failed = item["value"], verdict.failed or type_name.startswith("error")
    elif "raw_output" in item and "tool_name" in item:  # LlamaIndex
        inner, verdict.failed = item["raw_output"], verdict.failed or item.get("is_error") is True
    else:
        return False
    verdict.result = messages.without_blocks(json_text.parse_if_json(inner))
    return True


def _read(verdict: Verdict, result: Any, depth: int) -> None:
    if isinstance(result, str):
        _read_text(verdict, result, depth)
    elif isinstance(result, dict):
        fields = {_plain_key(key): value for key, value in result.items()}
        verdict.failed = verdict.failed or (not _FLAG_KEYS.isdisjoint(fields) and _reports_failure(fields))
        if depth and (text := messages.text_of(result.get("content", result))):  # MCP's content blocks
            verdict.failed = verdict.failed or "error" in (result.get("state"), result.get("status"))
            _read(verdict, json_text.parse_if_structured(text), depth - 1)
        elif verdict.failed:
            verdict.details = _details(fields)
    elif isinstance(result, list) and depth and (text := messages.text_of(result)):
        _read(verdict, json_text.parse_if_structured(text), depth - 1)


def _read_text(verdict: Verdict, text: str, depth: int) -> None:
    # Python frameworks often record a dict as `str` prints it.
    if ("False" in text or "rror" in text) and isinstance(record := json_text.parse_python(text), dict):
        _read(verdict, record, depth)
        return
    text = text.lstrip()
    is_rejected = _REJECTED.match(text) is not None
    if verdict.failed or is_rejected or _RAISED.match(text) or text.endswith(_RAISED_ENDINGS):
        verdict.failed = True
        verdict.details = {"error_message": text, "error_class": "param" if is_rejected else ""}


def _plain_key(key: str) -> str:
    """`error_message`, `errorMessage` and `ErrorMessage` are one key."""
    return key.lower().replace("_", "")


def _reports_failure(fields: dict[str, Any]) -> bool:
    if isinstance(error := fields.get("error"), str) and _REJECTED.match(error):
        return True
    is_envelope, has_error = fields.keys() <= _ENVELOPE_KEYS, any(map(fields.get, _ERROR_KEYS))
    if fields.get("iserror") is True:
        return is_envelope or has_error or "content" in fields or "structuredcontent" in fields
    has_message = any(map(fields.get, _MESSAGE_KEYS))
    if _word(fields, "success") in ("false", "0") or _word(fields, "ok") in ("false", "0"):
        return has_error or (is_envelope and has_message)
    if error is True:
        return "message" in fields
    if _word(fields, "result") == "failed":
        return is_envelope or has_error or has_message
    if (status := _word(fields, "status")) in ("error", "failed") and "data" in fields:
        return is_envelope or has_error or not fields["data"]
    return status == "error" and is_envelope and has_error


def _word(fields: dict[str, Any], key: str) -> str:
    return str(value)[:10].lower() if isinstance(value := fields.get(key), str | int) else ""


def _details(fields: dict[str, Any]) -> dict[str, Any]:
    error = fields.get("error") or fields.get("errors")
    error = error[0] if error and isinstance(error, list) else error
    inner = {_plain_key(key): value for key, value in error.items()} if isinstance(error, dict) else {}
    fields = fields | {"error": error} | inner
    texts = (fields.get(key) for key in _MESSAGE_KEYS)
    message = next((text for text in texts if text and isinstance(text, str)), "")
    return {
        "error_code": fields.get("errorcode") or fields.get("code"),
        "error_message": message,
        "error_class": fields.get("errorclass") or ("param" if _REJECTED.match(message) else ""),
        "retryable": fields.get("retryable"),
    }
