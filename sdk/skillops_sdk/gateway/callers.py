"""Who a request is from: its end user, its client, and the client's session if it has one."""

import asyncio
from dataclasses import dataclass, field
from typing import Any, get_args
from urllib.parse import unquote

from mcp import MCPError, types
from mcp.server.context import ServerRequestContext
from mcp.shared.inbound import decode_header_value
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

Json = dict[str, Any]

MAX_ID_LENGTH = 128  # SkillOps rejects an event with a longer id
LOG_LEVELS: tuple[str, ...] = get_args(types.LoggingLevel)  # from the least severe


@dataclass
class Session:
    """What a client of an old protocol revision has set up. The new revision has no sessions."""

    initialized: asyncio.Event = field(default_factory=asyncio.Event)
    log_level: str = ""
    subscriptions: dict[str, asyncio.Task[None]] = field(default_factory=dict)  # by URI


class Caller:
    def __init__(self, context: ServerRequestContext, session: Session, default_user: str) -> None:
        self.context, self.session = context, session
        self.user = self._id_header("X-User-Id") or default_user
        self.conversation = self._id_header("X-Session-Id")
        self.is_modern = context.protocol_version in MODERN_PROTOCOL_VERSIONS
        self.params: Json = dict(context.params or {})
        self.meta: Json = self.params.get("_meta") or {}

    def header(self, name: str) -> str:
        return header(self.context, name)

    @property
    def identity(self) -> tuple[str, str]:
        """Callers with the same identity may see each other's questions, logs and upstream sessions."""
        return self.user, "" if self.user else self.header("Mcp-Session-Id")

    @property
    def capabilities(self) -> types.ClientCapabilities:
        if self.context.method == "initialize":  # the session has them only afterwards
            return types.ClientCapabilities.model_validate(self.params["capabilities"])
        return self.context.session.client_capabilities or types.ClientCapabilities()

    @property
    def log_level(self) -> str:
        return self.meta.get(types.LOG_LEVEL_META_KEY, "") if self.is_modern else self.session.log_level

    def wants_log(self, level: str) -> bool:
        if self.log_level not in LOG_LEVELS:
            return not self.is_modern
        return LOG_LEVELS.index(level) >= LOG_LEVELS.index(self.log_level)

    def _id_header(self, name: str) -> str:
        """Read an id that is sent as UTF-8, percent-encoded, or in MCP's `=?base64?...?=` form."""
        values = set(self.context.request.headers.getlist(name)) if self.context.request else set()
        if len(values) > 1:
            raise MCPError(types.INVALID_REQUEST, f"{name} was sent twice, with different values")
        text = values.pop() if values else ""
        try:
            text = text.encode("latin-1").decode()
            if (text := unquote(text, errors="strict") if "%" in text else decode_header_value(text)) is None:
                raise MCPError(types.INVALID_REQUEST, f"{name} is not valid base64 of UTF-8")
        except UnicodeDecodeError:
            pass  # Latin-1, as JavaScript's fetch sends it, or a literal percent sign
        if len(text) > MAX_ID_LENGTH:
            raise MCPError(types.INVALID_REQUEST, f"{name} is longer than {MAX_ID_LENGTH} characters")
        return text.strip()


def header(context: ServerRequestContext, name: str) -> str:
    return context.request.headers.get(name, "") if context.request else ""
