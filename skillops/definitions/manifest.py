"""The manifest: a skill's definition once it is parsed, whichever format it came in."""

import hashlib
from datetime import date
from typing import Any, Literal

import msgspec

from skillops.definitions.risk import Risk

# read_only: no side effects. idempotent: a repeat changes nothing. key: safe with an idempotency key.
Idempotency = Literal["read_only", "idempotent", "key", "none"]


class Behaviour(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The immutable content of a version. Defaults are not stored, so adding a field changes no digest."""

    description: str = ""
    risk: str = Risk.UNRATED.value
    parameters: dict[str, Any] | None = None  # JSON Schema
    result_schema: dict[str, Any] | None = None
    result_version: str = ""  # the version of `result_schema`
    endpoint: str = ""
    method: str = ""  # the endpoint's method, such as POST
    timeout_ms: int | None = None
    idempotency: Idempotency | None = None
    retry_on_timeout: bool | None = None
    depends_on: tuple[str, ...] = ()  # the skills that this skill calls
    aliases: dict[str, dict[str, Any]] = {}  # for each parameter, other spellings of its enum's values
    instructions: str = ""  # the body of a SKILL.md
    hints: dict[str, Any] = {}  # MCP's annotations
    upstream: str = ""  # the server in a gateway's file that runs this version
    extra: dict[str, Any] = {}  # keys that SkillOps does not know

    @property
    def digest(self) -> str:
        # Some stored versions have `upstream` among their unknown keys, and their files must still match.
        extra = self.extra | ({"upstream": self.upstream} if self.upstream else {})
        content = msgspec.structs.replace(self, upstream="", extra=extra)
        return hashlib.sha256(msgspec.json.encode(content, order="sorted")).hexdigest()


class Details(msgspec.Struct, frozen=True, kw_only=True):
    """Facts about a skill that can change without a new version. None means that a field was not given."""

    display_name: str | None = None
    owner: str | None = None
    systems: list[str] | None = None  # the backend systems that the skill uses
    launch_date: date | None = None


class Manifest(msgspec.Struct, frozen=True):
    name: str
    behaviour: Behaviour = Behaviour()
    details: Details = Details()
    declared_version: str = ""  # the label that the definition gives, such as 1.2.0, if any
    source: str = ""  # the file or route that it came from
    server: str | None = None  # for a tool in an MCP list: its server's name, or "" if the list gives none

    @property
    def version(self) -> str:
        """The declared version label, or else the start of the content's digest."""
        return self.declared_version or self.behaviour.digest[:12]
