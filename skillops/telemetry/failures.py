"""Giving a failure its class, and grouping the messages that differ only in their details."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache

from skillops.masking import masks
from skillops.telemetry.models import ErrorRule

# Matched against the code in lower case, with separators removed. The first match wins.
BUILT_IN = [
    (
        "permission",
        r"permission|forbidden|unauthori[sz]ed|unauthenticated|denied|authentication|authorization"
        r"|^auth(?!or)|notallowed|(invalid|expired)(token|apikey|credential)|(token|session|apikey)expired"
        r"|insufficient(scope|privilege)|^(http)?40[13]$|权限|未授权|未登录",
    ),
    (
        "system",
        r"timeout|timedout|deadline|connect|network|unavailable$|internal|servererror|system|ratelimit"
        r"|toomanyrequests|overload|upstream|gateway|^oserror|^ioerror|^econn|memoryerror|runtimeerror"
        r"|^(http)?(5\d\d|408|429)$|^32603$|超时|系统"
        # Faults of the runtime that would otherwise read as business answers.
        r"|(module|class|host)notfound|^enotfound$|insufficient(quota|memory|storage)|resourceexhausted"
        r"|(内存|空间)不足",
    ),
    (
        "param",
        r"param|argument|validation|invalid|badrequest|schema|malformed|missing|valueerror|typeerror"
        r"|jsondecode|^(http)?(400|422)$|^3260[012]$|^32700$|参数",
    ),
    (
        "business",
        r"business|^biz|notfound|nosuch|outofstock|soldout|insufficient|already|expired|eligible|conflict"
        r"|duplicate|^(http)?(404|409|410)$|不存在|不足",
    ),
]
_BUILT_IN = [(name, re.compile(pattern)) for name, pattern in BUILT_IN]
_SEPARATORS = re.compile(r"[\s_.\-]")
_TYPE_IN_MESSAGE = re.compile(r"(?:Error: )?([A-Za-z_.]{1,80}(?:Error|Exception))\b")
# What varies between messages of one kind. Words are ASCII only, so that an id ends where Chinese begins.
_DETAIL = re.compile(
    r"""
    (?P<kept>
        (?:\b(?:http|status|code)|状态码|错误码)[\s:：="']{0,4}[1-5]\d\d\b  # a status says what went wrong
        | \b[a-z]{1,60}(?:error|exception):
        | ["'](?:error|message|msg|detail|reason|type|code)["']:\s?["']  # JSON holds its words in quotes
        | ["'][a-z_]{1,40}["']:
        | (?<=[^\s:,{\[(=])["'](?=[,}])  # where those words end
    )
    | (?P<host>\bhttps?://[\w.:-]+/)[\w/?&=%\#.~+:@-]+
    | [\w.+-]{1,64}@[\w.-]+
    | (?<!\w)'[^']*' | "[^"]*" | “[^”]*” | ‘[^’]*’ | 「[^」]*」 | 『[^』]*』 | 《[^》]*》
    | [\w\#.-]{0,64}[0-9０-９](?:[\w０-９.:-]*[\w０-９])?
    """,
    re.ASCII | re.IGNORECASE | re.VERBOSE,
)
# 1,000.50, a date with its time and a list of ids are each one detail.
_DETAILS = re.compile(r"…(?:[\s,，、/+]{0,2}…)+")
GROUP_LENGTH = 160


class Classifier:
    def __init__(self, rules: Iterable[ErrorRule] = ()) -> None:
        self.rules = [(rule.pattern.lower(), rule.error_class) for rule in rules]

    def classify(self, code: str, message: str) -> str:
        """By the code; failing that, by an exception type at the start of the message."""
        named = _TYPE_IN_MESSAGE.match(message)
        clues = [code, named[1]] if named else [code]
        for pattern, error_class in self.rules:
            if any(fnmatchcase(clue.lower(), pattern) for clue in (*clues, message[:500])):
                return error_class
        return next(filter(None, map(_built_in_class, clues)), "unknown")


@lru_cache(maxsize=4096)
def _built_in_class(code: str) -> str:
    # In `requests.exceptions.HTTPError`, only the last part describes the error.
    last = code.rpartition(".")[2] if code.endswith(("Error", "Exception")) else code
    plain = _SEPARATORS.sub("", last.lower())
    return next((name for name, pattern in _BUILT_IN if pattern.search(plain)), "")


def group(code: str, message: str) -> str:
    """`Order A1001 not found` and `Order B7 not found` both become `Order … not found`."""
    line = _DETAIL.sub(_blank, masks.blank(_headline(message.strip()))[: 4 * GROUP_LENGTH])
    line = _DETAILS.sub("…", line).strip()
    return (line if any(map(str.isalnum, line)) else code or line)[:GROUP_LENGTH]


def _headline(message: str) -> str:
    """The line that says what went wrong."""
    if message.startswith("Traceback (most recent call last)"):
        lines = message.splitlines()
        frames = [place for place, line in enumerate(lines) if line.startswith("  File ")] or [0]
        return next((line for line in lines[frames[-1] + 1 :] if line[:1].strip()), lines[0])
    if message.startswith("{"):
        return " ".join(message[: 8 * GROUP_LENGTH].split())
    return message.partition("\n")[0]


def _blank(detail: re.Match[str]) -> str:
    return detail["kept"] or f"{detail['host'] or ''}…"
