"""The parts of a definition that an MCP tool list states: reading and comparing them."""

from hashlib import sha256
from typing import Any

import msgspec
from django.utils.translation import gettext as _
from msgspec.structs import replace

from skillops.core.errors import InvalidRequest
from skillops.definitions import field_values, tool_lists
from skillops.definitions.manifest import Behaviour, Manifest
from skillops.definitions.schema_keywords import canonical_json
from skillops.definitions.tool_schemas import canonical_schema
from skillops.masking.masker import Masker
from skillops.masking.masks import MASK

PARTS = ("description", "parameters", "result_schema", "hints")
MAX_BYTES = 100_000  # of one tool
# An upstream has no say in the other keys of a tool list, such as `risk`, `version` and `upstream`.
_KEYS = ("title", "description", "inputSchema", "outputSchema", "annotations")


def read(tool: dict[str, Any]) -> tuple[Manifest, str]:
    """Return an MCP tool's definition and "", or else as much as can be kept and what is wrong."""
    entry = {"name": "tool"} | {key: tool[key] for key in _KEYS if key in tool}
    if len(msgspec.json.encode(entry)) > MAX_BYTES:
        return Manifest("tool"), _("Its definition is over %d bytes.") % MAX_BYTES
    try:
        return tool_lists.read_mcp(entry, ""), ""
    except InvalidRequest as error:
        text = field_values.text(text) if isinstance(text := entry.get("description"), str) else ""
        return Manifest("tool", Behaviour(description=text)), str(error)


def masked(behaviour: Behaviour, masker: Masker | None) -> Behaviour:
    if masker is None:
        return behaviour
    texts = {part: msgspec.json.encode(getattr(behaviour, part)).decode() for part in PARTS}
    return replace(behaviour, **{part: msgspec.json.decode(masker.json(texts[part])) for part in PARTS})


def comparable(behaviour: Behaviour) -> dict[str, bytes]:
    """The parts that the definition states, each the same however a framework renders it."""
    values = {
        "description": " ".join(behaviour.description.split()),
        "parameters": behaviour.parameters and canonical_schema(behaviour.parameters),
        "result_schema": behaviour.result_schema and canonical_schema(behaviour.result_schema),
        "hints": {key: value for key, value in behaviour.hints.items() if value is not None},
    }
    return {part: canonical_json(value) for part, value in values.items() if value}


def fingerprint(behaviour: Behaviour) -> str:
    """A digest of each part, in one text."""
    parts = comparable(behaviour)
    return ":".join(sha256(parts.get(part, b"")).hexdigest()[:15] for part in PARTS)


def digest_in(fingerprint: str, part: str) -> str:
    return dict(zip(PARTS, fingerprint.split(":"), strict=False)).get(part, "")


def has_mask(value: Any) -> bool:
    return bool(MASK.search(msgspec.json.encode(value).decode()))
