"""Parsing JSON as leniently as agent runtimes write it, and encoding values for storage."""

import ast
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any

import msgspec
from django.conf import settings

from ingest.common.errors import InvalidInput, too_deep
from skillops.core import json_limits
from skillops.operations.models import Reason

# Decimal keeps a number's digits; NaN and Infinity become strings; raw control characters are allowed.
_decoder = json.JSONDecoder(parse_float=Decimal, parse_constant=str, strict=False)
_decode_strictly = msgspec.json.Decoder(float_hook=Decimal).decode
_encode = msgspec.json.Encoder(decimal_format="number").encode

_JSON_STARTS = frozenset('{["-0123456789tfnNI \t\r\n')  # N and I start NaN and Infinity
_SURROGATE_HINT = re.compile(r"\\u[dD][89a-fA-F]")
_LONE_SURROGATE = re.compile(
    r"\\ud(?:[89ab][0-9a-f]{2}(?!\\ud[c-f])|[c-f][0-9a-f]{2}(?<!\\ud[89ab]..\\u....))", re.I
)
_SPLIT_POINT = re.compile(r"\\(?!ud[c-f])|(?<!\\ud[89ab]..)\\|\Z", re.I)  # never in a surrogate pair
_STRING_OR_BRACKETS = re.compile(r'"(?>[^"\\]++|\\.)*+"?|[\[{]+|[\]}]+', re.S)
MAX_PARSER_DEPTH = 600  # deeper values are pruned, so that parsing stays within Python's recursion limit
MAX_SCANNED_DEPTH = 1_000_000  # if anything is deeper than this, the whole text is refused
# Parsing a text up to this length cannot use much memory, so its values are not counted first.
SAFE_LENGTH = 2**16
MAX_PYTHON_LENGTH = 10_000  # Python's parser is slow, and takes far more memory than the text


class NotJSON(InvalidInput):
    def __init__(self, problem: str, line: int = 1) -> None:
        super().__init__(f"not valid JSON: {problem}", Reason.NOT_AN_EVENT, safe_message="not valid JSON")
        self.line = line


class TooDeepToParse(NotJSON):
    def __init__(self) -> None:
        error = too_deep(settings.MAX_NESTING, subject="it")
        super().__init__(str(error))
        self.reason, self.safe_message = error.reason, error.safe_message


def _with_fallback(convert: Callable[[str], Any], fallback: Callable[[str], Any]) -> Callable[[str], Any]:
    def parse_number(digits: str) -> Any:
        try:
            return convert(digits)
        except (ValueError, InvalidOperation):
            return fallback(digits)

    return parse_number


# `int` and `Decimal` refuse some very large numbers. This decoder takes such numbers, but is slower.
_big_number_decoder = json.JSONDecoder(
    parse_int=_with_fallback(int, Decimal),
    parse_float=_with_fallback(Decimal, str),
    parse_constant=str,
    strict=False,
)


def decode_utf8(data: bytes) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        message = f"not UTF-8 (byte {error.start + 1}); save or send it as UTF-8"
        raise InvalidInput(message, Reason.NOT_AN_EVENT, safe_message="not UTF-8") from error


def loads(text: str) -> Any:
    """Parse JSON. Lone surrogates become U+FFFD, and values too deep for the parser become null."""
    if "\\u" in text and _SURROGATE_HINT.search(text):
        text = "".join(_replace_lone_surrogates(text))
    try:
        try:
            return _decoder.decode(text)
        except json.JSONDecodeError:
            raise
        except (RecursionError, ValueError, InvalidOperation):
            return _big_number_decoder.decode(_prune_deep_values(text))
    except json.JSONDecodeError as error:
        raise NotJSON(f"{error.msg.removesuffix(' at')} at column {error.colno}", error.lineno) from error


def _replace_lone_surrogates(text: str) -> Iterator[str]:
    """Yield the repaired text in pieces, because `re.sub` holds an object in memory for each match."""
    # Text decoded from UTF-8 holds no surrogate, so one can be the placeholder for an escaped backslash.
    text, start = text.replace("\\\\", "\ud800"), 0
    while start < len(text) and (end := _SPLIT_POINT.search(text, start + SAFE_LENGTH)):
        yield _LONE_SURROGATE.sub("\ufffd", text[start : end.start()]).replace("\ud800", "\\\\")
        start = end.start()


def _prune_deep_values(text: str) -> str:
    """Replace what is nested past MAX_PARSER_DEPTH with null, so that only its own event is rejected."""
    pieces, depth, copy_from = [], 0, 0
    for token in _STRING_OR_BRACKETS.finditer(text):
        character, width = text[token.start()], token.end() - token.start()
        if character in "[{":
            if depth <= MAX_PARSER_DEPTH < depth + width:
                pieces += [text[copy_from : token.start() + MAX_PARSER_DEPTH - depth], "null"]
                copy_from = len(text)
            depth += width
            if depth > MAX_SCANNED_DEPTH:
                raise TooDeepToParse
        elif character != '"':
            if depth - width <= MAX_PARSER_DEPTH < depth:
                copy_from = token.start() + depth - MAX_PARSER_DEPTH
            depth -= width
    return "".join([*pieces, text[copy_from:]])


def parse_if_json(value: Any) -> Any:
    """Parse a string that holds JSON. Return any other value unchanged."""
    if not isinstance(value, str) or not value or value[0] not in _JSON_STARTS:
        return value
    # Skip JSON that has more values than a field has bytes: it will be truncated and stored as text anyway.
    if len(value) > SAFE_LENGTH and json_limits.has_too_many_values(value, settings.MAX_FIELD_BYTES):
        return value
    try:
        return _decode_strictly(value)  # much faster than `loads`, and enough for well-formed JSON
    except (msgspec.DecodeError, ValueError, ArithmeticError, RecursionError):
        with suppress(NotJSON):
            return loads(value)
    return value


def parse_if_structured(value: Any) -> Any:
    """Like `parse_if_json`, but only for an object, array or quoted string: "123" stays text."""
    return parse_if_json(value) if isinstance(value, str) and value.lstrip()[:1] in ("{", "[", '"') else value


def parse_python(text: str) -> Any:
    """Parse a short dict as Python's `str` prints it. Return any other text unchanged."""
    if text.startswith("{'") and len(text) <= MAX_PYTHON_LENGTH:
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return loads(dumps(ast.literal_eval(text)))
    return text


def dumps(value: Any) -> str:
    return _encode(value).decode()


def is_too_deep(value: Any) -> bool:
    return json_limits.is_too_deep(value, settings.MAX_NESTING)


class FieldEncoder:
    """Encodes values as a span's fields, within the size and depth limits.

    Make an encoder for each request. It caches the limits, because Django's settings are slow to read.
    """

    def __init__(self) -> None:
        self.max_bytes: int = settings.MAX_FIELD_BYTES
        self.max_nesting: int = settings.MAX_NESTING

    def text(self, value: Any) -> str:
        return self._truncate(value if isinstance(value, str) else dumps(value))

    def json(self, value: Any) -> str:
        """Encode as JSON. A value that is too long becomes a JSON string that holds its beginning."""
        text = self._encode_within_depth(value, parts=(value,))
        if len(text) * 4 > self.max_bytes:  # a character takes at most four bytes
            full_text = value if isinstance(value, str) else text
            if (truncated := self._truncate(full_text)) is not full_text:
                return dumps(truncated)
        return text

    def mapping(self, values: dict[str, Any]) -> str:
        """Encode as a JSON object. The limits apply to each value, and not to the whole."""
        if not values:
            return ""
        text = self._encode_within_depth(values, parts=values.values())
        if len(text) * 4 > self.max_bytes:
            return dumps({self.text(key): msgspec.Raw(self.json(value)) for key, value in values.items()})
        return text

    def _encode_within_depth(self, value: Any, parts: Iterable[Any]) -> str:
        text, limit = dumps(value), self.max_nesting
        may_be_deep = len(text) > 2 * limit and text.count("[") + text.count("{") > limit
        if may_be_deep and any(map(is_too_deep, parts)):
            raise too_deep(limit)
        return text

    def _truncate(self, text: str) -> str:
        if len(text) * 4 <= self.max_bytes or len(data := text.encode()) <= self.max_bytes:
            return text
        mark = f"…[cut from {len(data)} bytes]"
        return data[: max(0, self.max_bytes - len(mark.encode()))].decode(errors="ignore") + mark
