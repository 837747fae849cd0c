"""Reading text through its escapes, so that what is found can be replaced where it was written."""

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
_UNICODE_BACKSLASHES = re.compile(r"\\(?<!\\\\)\\++(?=u[0-9a-fA-F]{4})")
_NOT_UNICODE = re.compile(r"\\(?!u[0-9a-fA-F]{4})(?=[uU])")
_CONTROL = re.compile(r"\\[bfnrt]")
_SHORT = dict(zip('"\\/bfnrt', '"\\/\b\f\n\r\t', strict=True))


def _character(escape: re.Match[str]) -> str:
    written = escape[0]
    if len(written) == 2:
        return _SHORT[written[1]]
    return bytes.fromhex(written.replace("\\u", "")).decode("utf-16-be", errors="replace")


def unescape(written: str) -> str:
    return _ESCAPE.sub(_character, written) if "\\" in written else written


def percent_decode(written: str) -> str:
    return PERCENT.sub(lambda escape: unquote(escape[0]), written)


def decode_unicode_escapes(written: str) -> str:
    """At any depth of JSON and quickly, for ruling text out. Places in the text are lost."""
    single = _NOT_UNICODE.sub(" ", _UNICODE_BACKSLASHES.sub(r"\\", written))
    return single.encode("raw_unicode_escape").decode("raw_unicode_escape").encode(errors="replace").decode()


def roughly_unescape(written: str) -> str:
    """The same for every sort of escape, keeping only the words right."""
    text = _CONTROL.sub(" ", decode_unicode_escapes(written) if "\\u" in written else written)
    return unquote(text)


def map_back(
    found: list[Detection], written: str, offset: int = 0, form: re.Pattern[str] = _ESCAPE
) -> list[Detection]:
    """What was found in `read(written)`, at its place in a text that holds `written` from `offset`."""
    if not found:
        return found
    ends, shifts = [0], [offset]
    for escape in form.finditer(written):
        shifts.append(shifts[-1] + len(escape[0]) - 1)
        ends.append(escape.end() - shifts[-1] + offset)
    return [
        Detection(
            start + shifts[bisect_right(ends, start) - 1],
            end + shifts[bisect_right(ends, end) - 1],
            kind,
            value,
            quote.replace("\\", "\\\\").replace('"', '\\"'),
        )
        for start, end, kind, value, quote in found
    ]
