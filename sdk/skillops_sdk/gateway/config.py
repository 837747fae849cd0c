"""Reading the gateway's file of upstreams: `{"mcpServers": {NAME: {...}}}`, as MCP clients have it."""

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

TOKEN_VARIABLE = "SKILLOPS_GATEWAY_TOKEN"
# Under the 60 s after which many clients cancel, so that a hang is recorded as a failure.
DEFAULT_TIMEOUT_S = 55
MAX_TIMEOUT_IN_SECONDS = 3600  # some clients' files have seconds and others milliseconds
MAX_NAME_LENGTH = 128

_TRANSPORTS = {"stdio": "stdio", "sse": "sse", "http": "http", "streamablehttp": "http"}
_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")
# Editors allow comments and trailing commas in these files. Strings are matched so that they are kept.
_STRING = r'("(?>[^"\\\n]|\\.)*+"?)'
_COMMENT = re.compile(_STRING + r"|//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)")
_TRAILING_COMMA = re.compile(_STRING + r"|,(?=\s*+[}\]])")


@dataclass(frozen=True, repr=False)  # most fields may hold a secret
class UpstreamConfig:
    name: str
    transport: str  # "stdio", "http" or "sse"
    timeout_s: float = DEFAULT_TIMEOUT_S
    url: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    command: str = ""
    args: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    cwd: str = ""


def read(path: Path) -> list[UpstreamConfig]:
    """Return the enabled upstreams in the file's order. Raises ValueError or OSError."""
    document = _parse(path)
    servers = document.get("mcpServers", document.get("servers")) if isinstance(document, dict) else None
    if not isinstance(servers, dict):
        raise ValueError(f'{path} must have the form {{"mcpServers": {{NAME: {{...}}}}}}')
    upstreams = []
    for name, entry in servers.items():
        try:
            if not isinstance(entry, dict):
                raise ValueError("it must be an object")
            if entry.get("disabled") is not True and entry.get("enabled") is not False:
                upstreams.append(_upstream(name, entry))
        except ValueError as error:
            raise ValueError(f"{path}, server {name!r}: {error}") from None
    if not upstreams:
        raise ValueError(f"{path} has no enabled server")
    return upstreams


def _parse(path: Path) -> Any:
    content = path.read_bytes()
    try:
        text = content.decode(json.detect_encoding(content))
        for pattern in (_COMMENT, _TRAILING_COMMA):  # blanked, so that an error's position stays right
            text = pattern.sub(lambda match: match[1] or re.sub(r"[^\n]", " ", match[0]), text)
        return json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} cannot be read as JSON: {error}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in pairs:
        if key in result and isinstance(value, dict):  # a copied entry would silently replace its original
            raise ValueError(f"{key!r} appears twice")
        result[key] = value
    return result


def _upstream(name: str, entry: dict[str, Any]) -> UpstreamConfig:
    if not 0 < len(name) <= MAX_NAME_LENGTH or name != name.strip() or not name.isprintable():
        raise ValueError(f"a name is 1 to {MAX_NAME_LENGTH} printable characters, with no space at its ends")
    url = _text("url", entry.get("url") or entry.get("serverUrl") or entry.get("httpUrl") or "")
    command = _text("command", entry.get("command") or "")
    if bool(url) == bool(command):
        raise ValueError("it needs either `command` or `url`")
    usual = "stdio" if command else "sse" if urlsplit(url).path.rstrip("/").endswith("/sse") else "http"
    stated = _text("type", entry.get("type") or entry.get("transport") or usual)
    if not (transport := _TRANSPORTS.get(re.sub("[-_]", "", stated.lower()))):
        raise ValueError(f"`type` must be stdio, http or sse, not {stated!r}")
    if (transport == "stdio") != bool(command):
        raise ValueError(f"the type {stated} needs `{'url' if command else 'command'}`")
    if url and not (urlsplit(url).scheme in ("http", "https") and urlsplit(url).hostname):
        raise ValueError("`url` must start with http:// or https://, and name a host")
    if not isinstance(args := entry.get("args") or [], list):
        raise ValueError("`args` must be a list")
    headers = {key: value.strip() for key, value in _mapping("headers", entry).items()}
    for key, value in headers.items():
        if not ((key + value).isascii() and (key + value).isprintable()):
            raise ValueError(f"the header {key!r} must be printable ASCII")
    return UpstreamConfig(
        name,
        transport,
        _timeout_s(entry.get("timeout")),
        url,
        headers,
        os.path.expanduser(command),  # noqa: PTH111 - Path would turn ./server into server
        [_text("args", argument) for argument in args],
        _mapping("env", entry),
        os.path.expanduser(_text("cwd", entry.get("cwd") or "")),  # noqa: PTH111
    )


def _timeout_s(value: Any) -> float:
    if value is None:
        return DEFAULT_TIMEOUT_S
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < 2**53:
        raise ValueError("`timeout` must be a positive number of seconds")
    return value / 1000 if value > MAX_TIMEOUT_IN_SECONDS else value


def _mapping(key: str, entry: dict[str, Any]) -> dict[str, str]:
    if not isinstance(mapping := entry.get(key) or {}, dict):
        raise ValueError(f"`{key}` must be an object")
    return {name: _text(f"{key}.{name}", value) for name, value in mapping.items() if value is not None}


def _text(key: str, value: Any) -> str:
    if isinstance(value, int | float):  # such as a port
        return json.dumps(value)
    if not isinstance(value, str):
        raise ValueError(f"`{key}` must be text")

    def expand(match: re.Match[str]) -> str:
        variable, default = match.groups()
        if variable in ("SKILLOPS_TOKEN", TOKEN_VARIABLE):
            raise ValueError(f"`{key}` uses {variable}, which no upstream may have; give it its own token")
        if default is None and variable not in os.environ:
            raise ValueError(f"`{key}` uses the environment variable {variable}, which is not set")
        return os.environ.get(variable) or default or ""

    return _VARIABLE.sub(expand, value)
