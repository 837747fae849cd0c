"""Decodes JSON and URL escapes, and maps what is found in the decoded text back to the original."""

import re
from bisect import bisect_right
from urllib.parse import unquote

from skillops.masking.masks import Detection

_ESCAPE = re.compile(
    r'\\(?:["\\/bfnrt]|u(?i:d[89ab][0-9a-f]{2}(?-i:\\u)d[c-f][0-9a-f]{2}|[0-9a-f]{4}))', re.A
)
# One character of a URL, in valid UTF-8 or else in one byte.
PERCENT = re.compile(
    r"%(?:(?:c[2-9a-f]|d[0-9a-f]|e0%[ab][0-9a-f]|ed%[89][0-9a-f]|e[1-9a-cef]%[89ab][0-9a-f])%[89ab][0-9a-f]"
    r"|[0-9a-f]{2})",
    re.A | re.I,
)
_UNICODE_BACKSLASHES = re.compile(r"\\(?<!\\\\)\\++(?=u[0-9a-fA-F]{4})")  # multiplied by nested JSON
_FALSE_UNICODE_ESCAPE = re.compile(r"\\(?!u[0-9a-fA-F]{4})(?=[uU])")  # as in C:\users
_CONTROL = re.compile(r"\\[bfnrt]")
_SHORT_ESCAPES = dict(zip('"\\/bfnrt', '"\\/\b\f\n\r\t', strict=True))


def _decode_escape(escape: re.Match[str]) -> str:
    escaped = escape[0]
    if len(escaped) == 2:
        return _SHORT_ESCAPES[escaped[1]]
    return bytes.fromhex(escaped.replace("\\u", "")).decode("utf-16-be", errors="replace")


def unescape(escaped: str) -> str:
    return _ESCAPE.sub(_decode_escape, escaped) if "\\" in escaped else escaped


def percent_decode(escaped: str) -> str:
    return PERCENT.sub(lambda escape: unquote(escape[0]), escaped)


def decode_unicode_escapes(escaped: str) -> str:
    """Decode Unicode escapes at any depth of JSON. Fast, but positions cannot be mapped back."""
    text = _FALSE_UNICODE_ESCAPE.sub(" ", _UNICODE_BACKSLASHES.sub(r"\\", escaped))
    return text.encode("raw_unicode_escape").decode("raw_unicode_escape").encode(errors="replace").decode()


def roughly_unescape(escaped: str) -> str:
    """Like `decode_unicode_escapes`, for every kind of escape. Punctuation may come out wrong."""
    text = _CONTROL.sub(" ", decode_unicode_escapes(escaped) if "\\u" in escaped else escaped)
    return unquote(text)


def map_back(
    detections: list[Detection], escaped: str, offset: int = 0, pattern: re.Pattern[str] = _ESCAPE
) -> list[Detection]:
    """Move detections in decoded text to their positions in `escaped`, plus `offset`.

    `pattern` matches the escapes that were decoded.
    """
    if not detections:
        return detections
    ends, shifts = [0], [offset]  # each escape's end in the decoded text, and what to add from there on
    for escape in pattern.finditer(escaped):
        shifts.append(shifts[-1] + len(escape[0]) - 1)
        ends.append(escape.end() - shifts[-1] + offset)

    def restore(position: int) -> int:
        return position + shifts[bisect_right(ends, position) - 1]

    return [
        Detection(restore(start), restore(end), kind, value, quote.replace("\\", "\\\\").replace('"', '\\"'))
        for start, end, kind, value, quote in detections
    ]
