"""Reading text through its backslash escapes, so that what is found can be replaced where it was written."""

import re
from bisect import bisect_right

from skillops.masking.masks import Found

_ESCAPE = re.compile(
    r'\\(?:["\\/bfnrt]|u(?i:d[89ab][0-9a-f]{2}(?-i:\\u)d[c-f][0-9a-f]{2}|[0-9a-f]{4}))', re.A
)
_SHORT = dict(zip('"\\/bfnrt', '"\\/\b\f\n\r\t', strict=True))


def _character(escape: re.Match[str]) -> str:
    written = escape[0]
    if len(written) == 2:
        return _SHORT[written[1]]
    return bytes.fromhex(written.replace("\\u", "")).decode("utf-16-be", errors="replace")


def read(written: str) -> str:
    return _ESCAPE.sub(_character, written) if "\\" in written else written


def placed(found: list[Found], written: str, offset: int = 0) -> list[Found]:
    """What was found in `read(written)`, at its place in a text that holds `written` from `offset`."""
    if not found:
        return found
    ends, shifts = [0], [offset]
    for escape in _ESCAPE.finditer(written):
        shifts.append(shifts[-1] + len(escape[0]) - 1)
        ends.append(escape.end() - shifts[-1] + offset)
    return [
        Found(
            start + shifts[bisect_right(ends, start) - 1],
            end + shifts[bisect_right(ends, end) - 1],
            kind,
            value,
            quote.replace("\\", "\\\\").replace('"', '\\"'),
        )
        for start, end, kind, value, quote in found
    ]
