"""What the entries of MCP, OpenAI and Anthropic tool lists share."""

from collections.abc import Collection, Mapping
from typing import Any

from django.utils.translation import gettext as _

from skillops.registry import reading, schemas, values
from skillops.registry.manifest import Manifest
from skillops.registry.problems import Invalid, Notes

Entry = dict[str, Any]

NO_PARAMETERS = {"type": "object", "properties": {}}
# No tool list has a version or a risk, but a team may add them to its own.
_SHARED = {key: key for key in ("name", "description", "version", "risk")}
_SCHEMA_KEYS = ("inputSchema", "input_schema", "parameters")


def read(entry: Entry, source: str, keys: Mapping[str, str], **known: Any) -> Manifest:
    """`keys` gives the skill.yaml key for each of the format's own. Errors name the format's."""
    keys, notes, data, extra = {**_SHARED, **keys}, Notes(), {}, {}
    has_schema = any(key in entry for key in _SCHEMA_KEYS)
    for key, value in values.keyed(entry).items():
        with notes.at(source, key):
            if key not in keys:
                values.refuse_near_miss(key, [*keys, *(() if has_schema else _SCHEMA_KEYS)])
                extra[key] = value
            elif keys[key] in ("parameters", "result_schema") and not (
                value is None or schemas.is_schema(value)
            ):
                notes.error(source, key, _("This must be a JSON Schema of the type `object`."))
            else:
                data[keys[key]] = value
    try:
        found = reading.manifest({**known, **data, "extra": extra}, source=source)
    except Invalid as invalid:
        own = {ours: theirs for theirs, ours in keys.items()}
        for problem in invalid.problems:
            head, dot, rest = problem.field.partition(".")
            notes.error(source, own.get(head, head) + dot + rest, problem.message)
    notes.refuse_if_any()
    return found


def write(manifest: Manifest, schema_key: str, kept: Collection[str]) -> Entry:
    """Providers refuse keys that they do not know, so only the format's own are `kept`."""
    behaviour = manifest.behaviour
    return {
        "name": manifest.name,
        "description": behaviour.description,
        schema_key: {"type": "object", **(behaviour.parameters or NO_PARAMETERS)},
        **{key: value for key, value in behaviour.extra.items() if key in kept},
    }
