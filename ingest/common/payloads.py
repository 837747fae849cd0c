"""Inspecting a call's stored params and result. For speed, text is searched before it is parsed."""

import re
from typing import Any

import msgspec

from skillops.core.escaped_json import readable

MAX_QUOTE_LENGTH = 200  # of the text that a finding quotes from a call

_decode = msgspec.json.Decoder(float_hook=float).decode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode
_decode_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode

_ERROR_TEXT = re.compile(
    r"\s*(?:[\w.]{0,60}(?:Error|Exception)\s?:|(?i:error|exception|fatal)(?: \d{3})?\s?[:：]"
    r"|Traceback \(most recent call last\)|(?i:an error occurred|error (?:executing|calling|while))"
    r"|(?:HTTP )?[45]\d\d (?:Bad|Internal|Service|Gateway|Unauthorized|Forbidden|Not Found|Too Many)"
    r"|Internal Server Error|(?:系统|服务器?|调用|请求|查询|执行|操作)?(?:错误|异常|失败)(?:[:：，,]|$))"
)
_NO_ERROR_VALUES = {"", "0", "200", "ok", "success", "none", "null", "false", "no error", "成功", "[]", "{}"}
_ERROR_KEYS = ("error", "errors", "exception", "error_code", "errorCode", "errcode", "error_message")
_ENVELOPE_KEYS = {"status", "code", "message", "msg", "reason", "detail"}  # a reply with no business data
# The first text block of an MCP result.
_FIRST_BLOCK = re.compile(r'(?:\{"content":)?\[\{(?:"type":"text",)?"text":("(?:[^"\\]|\\.){0,200})')
# Params that hold the id of the user whom the call acts for. Others, such as `to_user_id` or `recipient`,
# name someone else on purpose.
_CALLER_PARAMS = {"userid", "uid", "currentuserid", "callerid", "calleruserid", "fromuserid", "用户id"}
_IDEMPOTENCY_KEY_NAMES = ("idempotencykey", "idempotencytoken", "clienttoken", "dedupekey")


def parse(json_text: str) -> Any:
    """Parse stored JSON, or return the text if that fails."""
    try:
        return _decode(json_text)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return json_text


def canonical(json_text: str) -> bytes:
    """Encode stored JSON with sorted keys, so that equal values give equal bytes."""
    return _encode_sorted(parse(json_text))


def _normalized(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")


def split_idempotency_key(skill: str, json_text: str, attributes: str) -> tuple[bytes, bytes]:
    """Return the call's effect (its skill and other params), and its idempotency key or else b""."""
    params, key = parse(json_text), None
    containers = [parse(attributes)] if "dempoten" in attributes else []  # "idempoten" or "Idempoten"
    for container in (*containers, params):
        if isinstance(container, dict):
            for name in [name for name in container if _normalized(name).endswith(_IDEMPOTENCY_KEY_NAMES)]:
                key = container.pop(name) or key
    return _encode_sorted([skill, params]), _encode_sorted(key) if key else b""


def error_in(result: str, depth: int = 2) -> str:
    """Return the error that a result reports about the call itself, or "".

    A business record whose own status is "failed", such as a failed payment, is not an error of the call.
    `depth` is how many levels to look at, going down through `data`.
    """
    result = readable(result)  # decodes \u escapes
    if result[0] == '"':
        message = result[1 : MAX_QUOTE_LENGTH + 1].removesuffix('"')
        return message.partition("\\n")[0] if _ERROR_TEXT.match(message) else ""
    if (block := _FIRST_BLOCK.match(result)) and (error := error_in(block[1])):
        return error
    # The fragments match "error" and "Error", "code" and "Code", and so on.
    if result[0] != "{" or not (
        "rror" in result or "false" in result or 'ode":' in result or "xception" in result or "fail" in result
    ):
        return ""
    members = _decode_members(result)

    def member_text(key: str) -> str:
        if key not in members:
            return ""
        return bytes(memoryview(members[key])[: 4 * MAX_QUOTE_LENGTH]).decode(errors="ignore")

    for key in filter(members.__contains__, _ERROR_KEYS):
        value = member_text(key)
        # A number is an error only under a `code` key: `errors` would be a count, `error` a measurement.
        if value.strip('"').lower() not in _NO_ERROR_VALUES and ("ode" in key or value[0] in '"{[t'):
            return value.strip('"')[:MAX_QUOTE_LENGTH]
    if (
        "false" in (member_text("success"), member_text("ok"))
        or "true" in (member_text("isError"), member_text("is_error"))
        or member_text("status") == '"error"'
        or (member_text("status") in ('"failed"', '"fail"', '"failure"') and members.keys() <= _ENVELOPE_KEYS)
        or member_text("result") in ('"failed"', '"error"')
        or re.fullmatch(r'"?[45]\d\d"?', member_text("status_code") or member_text("statusCode"))
        or (re.fullmatch(r"[45]\d\d", member_text("code")) and ("message" in members or "msg" in members))
    ):
        return result[:MAX_QUOTE_LENGTH]
    return error_in(bytes(members["data"]).decode(), depth - 1) if depth > 1 and "data" in members else ""


def caller_params(params: Any) -> dict[str, str]:
    """Return the params that hold the id of the user whom the call acts for."""
    members = params.items() if isinstance(params, dict) else ()
    return {
        name: str(value).strip()
        for name, value in members
        if type(value) in (str, int) and _normalized(name) in _CALLER_PARAMS
    }


def may_name_caller(params: str) -> bool:
    """A cheap test that is true whenever `caller_params` could find something."""
    text = params.lower()
    return "user" in text or "uid" in text or "caller" in text or "用户" in text
