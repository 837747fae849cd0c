"""JSON as runtimes really write it, and the clean text that is stored for it."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal, InvalidOperation
from typing import Any

import msgspec
from django.conf import settings

from ingest.receive import limits
from skillops.core import json_limits
from skillops.core.errors import InvalidRequest

# Decimal keeps a number's digits; NaN and Infinity become strings; raw control characters are allowed.
_decoder = json.JSONDecoder(parse_float=Decimal, parse_constant=str, strict=False)
_encode = msgspec.json.Encoder(decimal_format="number").encode

_SURROGATE_HINT = re.compile(r"\\u[dD][89a-fA-F]")
_LONE_SURROGATE = re.compile(
    r"\\ud(?:[89ab][0-9a-f]{2}(?!\\ud[c-f])|[c-f][0-9a-f]{2}(?<!\\ud[89ab]..\\u....))", re.I
)
_BETWEEN_PAIRS = re.compile(r"\\(?!ud[c-f])|(?<!\\ud[89ab]..)\\|\Z", re.I)
_STRUCTURE = re.compile(r'"(?>[^"\\]++|\\.)*+"?|[\[{]+|[\]}]+', re.S)
# Below this the parser is safe from Python's recursion limit; past the second, a body is not worth scanning.
PARSER_DEPTH = 600
HOPELESS_DEPTH = 1_000_000
# No text shorter than this is a risk to memory.
SAFE_LENGTH = 2**16


class NotJSON(InvalidRequest):
    def __init__(self, reason: str, line: int = 1) -> None:
        super().__init__(f"not valid JSON: {reason}")
        self.line = line


def _any_size(convert: Callable[[str], Any], instead: Callable[[str], Any]) -> Callable[[str], Any]:
    def number(digits: str) -> Any:
        try:
            return convert(digits)
        except (ValueError, InvalidOperation):
            return instead(digits)

    return number


# Slower, so only a second try: `int` and `Decimal` refuse some numbers for their size.
_patient_decoder = json.JSONDecoder(
    parse_int=_any_size(int, Decimal), parse_float=_any_size(Decimal, str), parse_constant=str, strict=False
)


def decode_utf8(data: bytes) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InvalidRequest(f"not UTF-8 (byte {error.start + 1}); save or send it as UTF-8") from error


def loads(text: str) -> Any:
    """Parse a request, unless it holds too many values."""
    if len(text) > SAFE_LENGTH and json_limits.has_too_many_values(text, settings.MAX_REQUEST_VALUES):
        raise limits.too_many_values()
    return loads_any_size(text)


def loads_any_size(text: str) -> Any:
    """Parse, with lone surrogates replaced and hopelessly deep values cut short of the parser's limit."""
    if "\\u" in text and _SURROGATE_HINT.search(text):
        text = "".join(_mended(text))
    try:
        try:
            return _decoder.decode(text)
        except json.JSONDecodeError:
            raise
        except (RecursionError, ValueError, InvalidOperation):
            return _patient_decoder.decode(_pruned(text))
    except json.JSONDecodeError as error:
        raise NotJSON(f"{error.msg.removesuffix(' at')} at column {error.colno}", error.lineno) from error


def _mended(text: str) -> Iterator[str]:
    """In pieces, since `sub` keeps an object for each match."""
    # Decoded text holds no surrogate of its own, so one can stand in for an escaped backslash.
    text, start = text.replace("\\\\", "\ud800"), 0
    while start < len(text) and (end := _BETWEEN_PAIRS.search(text, start + SAFE_LENGTH)):
        yield _LONE_SURROGATE.sub("\ufffd", text[start : end.start()]).replace("\ud800", "\\\\")
        start = end.start()


def _pruned(text: str) -> str:
    """What is nested past PARSER_DEPTH becomes null, so that only the event holding it is rejected."""
    kept, depth, resume = [], 0, 0
    for token in _STRUCTURE.finditer(text):
        first, width = text[token.start()], token.end() - token.start()
        if first in "[{":
            if depth <= PARSER_DEPTH < depth + width:
                kept += [text[resume : token.start() + PARSER_DEPTH - depth], "null"]
                resume = len(text)
            depth += width
            if depth > HOPELESS_DEPTH:
                raise NotJSON(f"it is nested more than {settings.MAX_NESTING} deep")
        elif first != '"':
            if depth - width <= PARSER_DEPTH < depth:
                resume = token.start() + depth - PARSER_DEPTH
            depth -= width
    return "".join([*kept, text[resume:]])


def parse_if_json(value: Any) -> Any:
    """A string that holds JSON as that JSON; anything else as it is."""
    if isinstance(value, str) and value:
        # With more values than a field has bytes, it will be cut into text anyway.
        if len(value) > SAFE_LENGTH and json_limits.has_too_many_values(value, settings.MAX_FIELD_BYTES):
            return value
        try:
            return loads_any_size(value)
        except NotJSON:
            pass
    return value


def parse_if_structured(value: Any) -> Any:
    """Like `parsed`, for senders that can tell a string from a number: "123" stays a string."""
    return parse_if_json(value) if isinstance(value, str) and value.lstrip()[:1] in ("{", "[", '"') else value


def dumps(value: Any) -> str:
    return _encode(value).decode()


def too_deep(value: Any) -> bool:
    return json_limits.is_too_deep(value, settings.MAX_NESTING)


class FieldEncoder:
    """Turns values into stored text, within the limits. Made per request, since reading settings is slow."""

    def __init__(self) -> None:
        self.max_bytes: int = settings.MAX_FIELD_BYTES
        self.max_nesting: int = settings.MAX_NESTING

    def text(self, value: Any) -> str:
        return self._cut(value if isinstance(value, str) else dumps(value))

    def json(self, value: Any) -> str:
        """A value that is too long becomes a JSON string of its beginning."""
        text = self._encoded(value, parts=(value,))
        if len(text) * 4 > self.max_bytes:
            whole = value if isinstance(value, str) else text
            if (cut := self._cut(whole)) is not whole:
                return dumps(cut)
        return text

    def mapping(self, values: dict[str, Any]) -> str:
        """A JSON object, each of whose values is limited by itself."""
        if not values:
            return ""
        text = self._encoded(values, parts=values.values())
        if len(text) * 4 > self.max_bytes:
            return dumps({self.text(key): msgspec.Raw(self.json(value)) for key, value in values.items()})
        return text

    def _encoded(self, value: Any, parts: Iterable[Any]) -> str:
        text = dumps(value)
        deep = len(text) > 2 * self.max_nesting and text.count("[") + text.count("{") > self.max_nesting
        if deep and any(map(too_deep, parts)):
            raise InvalidRequest(f"is nested more than {self.max_nesting} deep")
        return text

    def _cut(self, text: str) -> str:
        if len(text) * 4 <= self.max_bytes or len(data := text.encode()) <= self.max_bytes:
            return text
        mark = f"…[cut from {len(data)} bytes]"
        return data[: max(0, self.max_bytes - len(mark.encode()))].decode(errors="ignore") + mark
