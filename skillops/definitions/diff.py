"""Compares two versions of a definition. The result is plain data, with texts in the active language."""

import math
from dataclasses import dataclass, replace
from typing import Any

from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from skillops.definitions import risk, schema_diff, text_diff
from skillops.definitions.manifest import Behaviour
from skillops.definitions.schema_diff import SchemaChange
from skillops.definitions.schema_keywords import canonical_json
from skillops.definitions.text_diff import Piece

FIELD_LABELS = {
    "description": gettext_lazy("Description"),
    "risk": gettext_lazy("Risk"),
    "parameters": gettext_lazy("Parameters"),
    "result_schema": gettext_lazy("Result schema"),
    "result_version": gettext_lazy("Result schema version"),
    "endpoint": gettext_lazy("Endpoint"),
    "method": gettext_lazy("Method"),
    "timeout_ms": gettext_lazy("Timeout (ms)"),
    "idempotency": gettext_lazy("Idempotency"),
    "retry_on_timeout": gettext_lazy("Retry on timeout"),
    "depends_on": gettext_lazy("Depends on"),
    "aliases": gettext_lazy("Enum aliases"),
    "instructions": gettext_lazy("Instructions"),
    "hints": gettext_lazy("MCP hints"),
    "upstream": gettext_lazy("Upstream"),
    "extra": gettext_lazy("Other keys"),
}
_PROSE_KEYS = ("description", "instructions")
_SCHEMA_KEYS = ("parameters", "result_schema")
# How safe it is to repeat a call, by idempotency. Higher is safer.
_REPEAT_SAFETY = {None: 0, "none": 0, "key": 1, "idempotent": 2, "read_only": 3}


@dataclass(frozen=True)
class FieldChange:
    field: str
    label: str
    before: Any
    after: Any
    pieces: list[Piece]  # the word diff of a description or of instructions
    caution: str  # a warning for the approver, or empty


@dataclass(frozen=True)
class Diff:
    fields: list[FieldChange]  # a changed schema is here only if the two lists below show no change to it
    parameters: list[SchemaChange]
    result_schema: list[SchemaChange]

    @property
    def changed(self) -> bool:
        return bool(self.fields or self.parameters or self.result_schema)

    @property
    def breaking(self) -> list[SchemaChange]:
        return [change for change in (*self.parameters, *self.result_schema) if change.breaking]

    @property
    def cautions(self) -> list[str]:
        return [change.caution for change in self.fields if change.caution]


def compare(old: Behaviour | None, new: Behaviour) -> Diff:
    """Compare two versions. With no `old` version nothing breaks, since the skill has no callers yet."""
    base = old or Behaviour()
    parameters = schema_diff.changes("parameters", base.parameters, new.parameters)
    results = schema_diff.changes("result_schema", base.result_schema, new.result_schema)
    if old is None:
        parameters, results = _additions_only(parameters), _additions_only(results)
    diffed_by_path = {key for key, found in zip(_SCHEMA_KEYS, (parameters, results), strict=True) if found}
    fields = []
    for name in Behaviour.__struct_fields__:
        before, after = getattr(base, name), getattr(new, name)
        if name not in diffed_by_path and canonical_json(before) != canonical_json(after):
            pieces = text_diff.compare(before, after) if name in _PROSE_KEYS else []
            caution = _caution(name, old, new) if old else ""
            fields.append(FieldChange(name, str(FIELD_LABELS[name]), before, after, pieces, caution))
    return Diff(fields, parameters, results)


def _additions_only(changes: list[SchemaChange]) -> list[SchemaChange]:
    return [replace(change, breaking=False) for change in changes if change.kind == "added"]


def _caution(field: str, old: Behaviour, new: Behaviour) -> str:
    if field == "idempotency" and _REPEAT_SAFETY[new.idempotency] < _REPEAT_SAFETY[old.idempotency]:
        return _("Idempotency is weaker, so a call is less safe to repeat.")
    if field == "retry_on_timeout" and new.retry_on_timeout:
        if _REPEAT_SAFETY[new.idempotency]:
            return _("A call that times out is now retried, which adds load and waiting.")
        return _("A call that times out is now retried. The skill is not idempotent, so it may act twice.")
    if field == "timeout_ms" and new.timeout_ms and new.timeout_ms < (old.timeout_ms or math.inf):
        return _("The timeout is shorter: calls that take over %(ms)d ms now fail.") % {"ms": new.timeout_ms}
    if field == "upstream":
        return _("A gateway sends this version's calls to another server.")
    if field == "risk" and new.risk in risk.RATINGS and risk.rank(new.risk) < risk.rank(old.risk):
        return _("This version declares a lower risk, so later changes may need no approval.")
    return ""
