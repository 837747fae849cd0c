"""What a call's params, result and error reveal. Each check looks for plain text before it parses."""

import re
from hashlib import blake2b
from typing import Any

import msgspec

from ingest.common.notes import Note
from skillops.core.escaped_json import readable
from skillops.masking.masker import Masker
from skillops.telemetry.rows import Call

QUOTED = 200

_decode = msgspec.json.Decoder(float_hook=float).decode
_sorted = msgspec.json.Encoder(order="sorted").encode
_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode

_ERROR_TEXT = re.compile(
    r"\s*(?:[\w.]{0,60}(?:Error|Exception)\s?:|(?i:error|exception|fatal)(?: \d{3})?\s?[:：]"
    r"|Traceback \(most recent call last\)|(?i:an error occurred|error (?:executing|calling|while))"
    r"|(?:HTTP )?[45]\d\d (?:Bad|Internal|Service|Gateway|Unauthorized|Forbidden|Not Found|Too Many)"
    r"|Internal Server Error|(?:系统|服务器?|调用|请求|查询|执行|操作)?(?:错误|异常|失败)(?:[:：，,]|$))"
)
_NO_ERROR = {"", "0", "200", "ok", "success", "none", "null", "false", "no error", "成功", "[]", "{}"}
_ERROR_KEYS = ("error", "errors", "exception", "error_code", "errorCode", "errcode", "error_message")
_ENVELOPE_KEYS = {"status", "code", "message", "msg", "reason", "detail"}
# The first text block of an MCP result.
_FIRST_BLOCK = re.compile(r'(?:\{"content":)?\[\{(?:"type":"text",)?"text":("(?:[^"\\]|\\.){0,200})')
_NO_SUCH_SKILL = re.compile(
    r"(?:unknown|no[ _]?such|undefined|unregistered|unrecogni[sz]ed|not a valid)[ _]?(?:tool|skill|function)"
    r"|(?:tool|skill|function)[ _]?(?:['\"`]?[\w.-]{1,80}['\"`]? )?(?:is |was )?"
    r"(?:not[ _]?(?:found|registered|defined)|does ?n[o']t exist)"
    r"|no (?:tool|skill|function) (?:is )?(?:named|called)"
    r"|(?:工具|技能|函数).{0,40}(?:不存在|未注册)|(?:未知|未找到|找不到)的?(?:工具|技能|函数)",
    re.IGNORECASE,
)
# Names by which a call says whom it acts for. `to_user_id` or `recipient` names someone else on purpose.
_CALLER_PARAMS = {"userid", "uid", "currentuserid", "callerid", "calleruserid", "fromuserid", "用户id"}
_ABOUT_OTHERS = re.compile(
    r"(?<![a-z])(?:share|invite|assign|mention|follow|block|ban|recipient|receiver|target|other)s?(?![a-z])"
    r"|接收|收件|收款|对方|目标",
    re.IGNORECASE,
)
_ONESELF = ("", "me", "self", "current")
_KEY_NAMES = ("idempotencykey", "idempotencytoken", "clienttoken", "dedupekey")


def parsed(stored: str) -> Any:
    try:
        return _decode(stored)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return stored


def canonical(stored: str) -> bytes:
    """The same bytes whatever the order of the keys."""
    return _sorted(parsed(stored))


def digest(data: bytes) -> int:
    return int.from_bytes(blake2b(data, digest_size=8).digest()) or 1


def _plain(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")


def effect(call: Call, note: Note, masker: Masker) -> tuple[int, int]:
    """Digests of what the call did, and of its idempotency key, which is 0 if it has none.

    They are keyed like the note's, because the same params may be masked in one trace and not in the next.
    """
    deed, key = effect_of(call.skill, call.params, call.attributes)
    keyed_deed, keyed_key = note.deed or masker.digest(deed), note.key or (masker.digest(key) if key else "")
    return digest(keyed_deed.encode()), digest(keyed_key.encode()) if keyed_key else 0


def effect_of(skill: str, stored: str, attributes: str) -> tuple[bytes, bytes]:
    params, key = parsed(stored), None
    places = [parsed(attributes)] if "dempoten" in attributes else []
    for place in (*places, params):
        if isinstance(place, dict):
            for name in [name for name in place if _plain(name).endswith(_KEY_NAMES)]:
                key = place.pop(name) or key
    return _sorted([skill, params]), _sorted(key) if key else b""


def says_no_such_skill(complaint: str) -> bool:
    return bool(_NO_SUCH_SKILL.search(complaint))


def error_in(result: str, depth: int = 2) -> str:
    """The error that a result reports about the call itself. A record with a failed status is data."""
    result = readable(result)
    if result[0] == '"':
        said = result[1 : QUOTED + 1].removesuffix('"')
        return said.partition("\\n")[0] if _ERROR_TEXT.match(said) else ""
    if (block := _FIRST_BLOCK.match(result)) and (error := error_in(block[1])):
        return error
    if result[0] != "{" or not (
        "rror" in result or "false" in result or 'ode":' in result or "xception" in result or "fail" in result
    ):
        return ""
    members = _members(result)

    def text(key: str) -> str:
        return bytes(memoryview(members[key])[: 4 * QUOTED]).decode(errors="ignore") if key in members else ""

    for key in filter(members.__contains__, _ERROR_KEYS):
        value = text(key)
        # A number under `errors` is a count, and under `error` a measurement.
        if value.strip('"').lower() not in _NO_ERROR and ("ode" in key or value[0] in '"{[t'):
            return value.strip('"')[:QUOTED]
    if (
        "false" in (text("success"), text("ok"))
        or "true" in (text("isError"), text("is_error"))
        or text("status") == '"error"'
        or (text("status") in ('"failed"', '"fail"', '"failure"') and members.keys() <= _ENVELOPE_KEYS)
        or text("result") in ('"failed"', '"error"')
        or re.fullmatch(r'"?[45]\d\d"?', text("status_code") or text("statusCode"))
        or (re.fullmatch(r"[45]\d\d", text("code")) and ("message" in members or "msg" in members))
    ):
        return result[:QUOTED]
    return error_in(bytes(members["data"]).decode(), depth - 1) if depth > 1 and "data" in members else ""


def claims(params: Any) -> dict[str, str]:
    """The params that say whom the call acts for."""
    members = params.items() if isinstance(params, dict) else ()
    return {
        name: str(value).strip()
        for name, value in members
        if type(value) in (str, int) and _plain(name) in _CALLER_PARAMS
    }


def other_identity(
    call: Call, schema: dict[str, Any] | None, note: Note, masker: Masker
) -> tuple[str, str] | None:
    """The param that names a user other than the caller, and its value."""
    if _ABOUT_OTHERS.search(call.skill):
        return None
    caller, properties = call.user_id.casefold(), (schema or {}).get("properties", {})
    claimed = claims(parsed(call.params))
    # Beside the caller's own id, another is the other party's.
    if any(value.casefold() == caller for value in claimed.values()):
        return None
    if note.callers:
        if masker.digest(caller.encode()) in note.callers.values():
            return None
        own = {masker.digest(word.encode()) for word in _ONESELF}
        claimed = {name: value for name, value in claimed.items() if note.callers.get(name) not in own}
    for name, value in claimed.items():
        described = properties.get(name)
        meaning = str(described.get("description", "")) if isinstance(described, dict) else ""
        if value.casefold() not in _ONESELF and not _ABOUT_OTHERS.search(meaning):
            return name, value[:QUOTED]
    return None


def may_name_caller(params: str) -> bool:
    text = params.lower()
    return "user" in text or "uid" in text or "caller" in text or "用户" in text
