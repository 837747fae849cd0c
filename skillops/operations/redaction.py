"""Taking secrets and users' text out of messages that are kept or shipped elsewhere."""

import re

_SECRETS = (
    (re.compile(r"sko_[0-9a-f]{16,}"), "sko_…"),
    (re.compile(r"(?i)\b(Bearer|Basic)( |%20)[\w.~+/=-]{16,}"), r"\1 …"),
    (re.compile(r"(://[^\s:/@]*:)\S*@"), r"\1…@"),
    (re.compile(r"(?i)\b(password ?= ?)[^\s&]+"), r"\1…"),
    # A link's key, and ids that are users' own text. A query may hold either.
    (
        re.compile(r"(/(?:join|welcome)/|/(?:p/[^\s/]{1,200}|api/v1)/(?:users|sessions|traces)/)[^\n]+"),
        r"\1…",
    ),
    (re.compile(r"(?<=[\w/])\?[^\s=]{0,100}=\S*"), "?…"),
    # How PostgreSQL shows the row that it refused.
    (re.compile(r"(\)=\(|Failing row contains \()[^\n]*"), r"\1…)"),
)
# To the closing quote or, where a message was cut short, to the end.
_QUOTED = re.compile(r"""(?:(?<!\w)|(?<=\bb))(['"])((?>\\.|(?!\1).)*+)(?:\1|\Z)""", re.S)
_NAME = re.compile(r"(?!.*\d{4})[A-Za-z_][\w.]{0,59}", re.A)


def hide_secrets(text: str) -> str:
    for pattern, replacement in _SECRETS:
        text = pattern.sub(replacement, text)
    return text


def hide_quoted(text: str, *, keep_names: bool = False) -> str:
    """Libraries quote the value that they choked on. One shaped like a name in code is mostly that."""

    def shown(found: re.Match[str]) -> str:
        return found[0] if keep_names and _NAME.fullmatch(found[2]) else f"{found[1]}…{found[1]}"

    return _QUOTED.sub(shown, text)
