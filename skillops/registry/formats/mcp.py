"""A tool in the result of MCP's `tools/list`."""

from typing import Any

from django.utils.translation import gettext as _

from skillops.core.errors import InvalidRequest
from skillops.registry.formats import tools
from skillops.registry.formats.tools import Entry
from skillops.registry.manifest import Behaviour, Manifest
from skillops.registry.risk import Risk

_KEYS = {"inputSchema": "parameters", "outputSchema": "result_schema", "annotations": "hints"}
_HINTS = ("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint")
_AS_HINTS = {"read_only": {"readOnlyHint": True}, "idempotent": {"idempotentHint": True}}


def read(entry: Entry, source: str) -> Manifest:
    hints = entry.get("annotations") or {}
    if not isinstance(hints, dict):
        raise InvalidRequest(_("This must be a mapping of keys to values."), field="annotations")
    for key in _HINTS:
        if not isinstance(hints.get(key), bool | None):
            raise InvalidRequest(_("This must be true or false."), field=f"annotations.{key}")
    # A title changes no behaviour, so it makes no new version.
    title = entry.get("title") or hints.get("title") or None
    entry = entry | {"title": title, "annotations": {key: hints[key] for key in hints if key != "title"}}
    policy = (
        "read_only" if hints.get("readOnlyHint") else "idempotent" if hints.get("idempotentHint") else None
    )
    return tools.read(entry, source, _KEYS | {"title": "display_name"}, idempotency=policy)


def write(manifest: Manifest) -> Entry:
    behaviour, result = manifest.behaviour, manifest.behaviour.result_schema
    optional: dict[str, Any] = {
        "title": manifest.details.display_name,
        # Clients of the protocol's 2025 revisions refuse an output schema of any other type.
        "outputSchema": result if result and result.get("type") == "object" else None,
        "annotations": behaviour.hints or _AS_HINTS.get(behaviour.idempotency or ""),
    }
    entry = tools.write(manifest, "inputSchema", ("execution", "icons", "_meta"))
    return entry | {key: value for key, value in optional.items() if value}


def suggested_risk(behaviour: Behaviour) -> tuple[str, str] | None:
    """A level and why. MCP takes a tool to write, and to destroy, unless its hints say otherwise."""
    hints = behaviour.hints
    if all(hints.get(key) is None for key in _HINTS):
        return None
    if hints.get("readOnlyHint") is True:
        return Risk.LOW.value, _("Its MCP hints say that it only reads. They do not say whose data.")
    if hints.get("destructiveHint") is False:
        return Risk.MEDIUM.value, _("Its MCP hints say that it adds data and destroys none.")
    if hints.get("destructiveHint"):
        return Risk.HIGH.value, _("Its MCP hints say that it may delete or overwrite data.")
    return Risk.HIGH.value, _("Its MCP hints do not rule out that it deletes or overwrites data.")
