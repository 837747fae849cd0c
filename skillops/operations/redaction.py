"""Removes secrets and end users' text from log lines and stored error messages."""

import re

_SECRETS = (
    (re.compile(r"sko_[0-9a-f]{16,}"), "sko_…"),
    (re.compile(r"(?i)\b(Bearer|Basic)( |%20)[\w.~+/=-]{16,}"), r"\1 …"),
    (re.compile(r"(://[^\s:/@]*:)\S*@"), r"\1…@"),
    (re.compile(r"(?i)\b(password ?= ?)[^\s&]+"), r"\1…"),
    # Paths that hold a link's key or an id that clients chose, and query strings, which may hold either.
    (
        re.compile(r"(/(?:join|welcome)/|/(?:p/[^\s/]{1,200}|api/v1)/(?:users|sessions|traces)/)[^\n]+"),
        r"\1…",
    ),
    (re.compile(r"(?<=[\w/])\?[^\s=]{0,100}=\S*"), "?…"),
    # How PostgreSQL shows the row that it refused.
    (re.compile(r"(\)=\(|Failing row contains \()[^\n]*"), r"\1…)"),
)
# Quoted text, up to its closing quote or, if the message was cut short, to the end.
_QUOTED = re.compile(r"""(?:(?<!\w)|(?<=\bb))(['"])((?>\\.|(?!\1).)*+)(?:\1|\Z)""", re.S)
_IDENTIFIER = re.compile(r"(?!.*\d{4})[A-Za-z_][\w.]{0,59}", re.A)


def hide_secrets(text: str) -> str:
    for pattern, replacement in _SECRETS:
        text = pattern.sub(replacement, text)
    return text


def hide_quoted(text: str, *, keep_names: bool = False) -> str:
    """Hide quoted text, since libraries quote the value that they failed on.

    `keep_names` keeps what looks like an identifier, which is usually a name from the code and not user data.
    """

    def redact(match: re.Match[str]) -> str:
        return match[0] if keep_names and _IDENTIFIER.fullmatch(match[2]) else f"{match[1]}…{match[1]}"

    return _QUOTED.sub(redact, text)
