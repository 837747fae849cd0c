"""`NAME/skill.yaml`, which can say everything about a skill."""

from pathlib import PurePosixPath
from typing import Any

import msgspec
from django.utils.translation import gettext as _

from skillops.definitions import parser, schemas, yaml_json
from skillops.definitions.manifest import Manifest
from skillops.definitions.problems import ProblemLog
from skillops.definitions.schema_keywords import canonical_json

FILE = "skill.yaml"
PROBABLY_SECONDS_UP_TO = 60
# Read by the SDK, and kept like any other unknown key.
RUNTIME_KEYS = ("permission", "identity", "other_users", "serial", "fallback", "max_result_bytes")


def read(path: str, data: Any, notes: ProblemLog) -> Manifest:
    found = parser.manifest(with_folder_name(path, data), source=path)
    if unknown := [key[:80] for key in data if key not in (*parser.KEYS, *RUNTIME_KEYS)]:
        notes.warn(path, ", ".join(unknown), _("SkillOps keeps this with the version, but does not read it."))
    if 0 < (timeout := found.behaviour.timeout_ms or 0) <= PROBABLY_SECONDS_UP_TO:
        notes.warn(
            path, "timeout", _("This is %(n)d milliseconds. For seconds, write %(n)ds.") % {"n": timeout}
        )
    return found


def with_folder_name(path: str, data: Any) -> Any:
    file = PurePosixPath(path)
    if isinstance(data, dict) and data and file.stem.lower() == "skill" and file.parent.name:
        return {"name": file.parent.name} | data
    return data


def write(manifest: Manifest) -> str:
    details = {key: value for key, value in msgspec.to_builtins(manifest.details).items() if value}
    return dump(to_mapping(manifest) | details)


def to_mapping(manifest: Manifest) -> dict[str, Any]:
    """All that the version fixes. A version that was derived from the content is derived again."""
    fields = msgspec.json.decode(msgspec.json.encode(manifest.behaviour))
    head = {"name": manifest.name, "description": fields.pop("description", "")}
    if manifest.version != manifest.behaviour.digest[:12]:
        head["version"] = manifest.version
    api = {key: fields.pop(key) for key in ("endpoint", "method", "parameters") if key in fields}
    rest = {"timeout" if key == "timeout_ms" else key: value for key, value in fields.items()}
    return head | ({"api": api} if api else {}) | rest


def dump(data: dict[str, Any]) -> str:
    """A schema from JSON may give a string a number as its default, which only a tag keeps a number."""
    text = yaml_json.to_yaml(data)
    meant, reread = (
        [one.get("api", {}).get("parameters"), one.get("result_schema")]
        for one in (data, yaml_json.from_yaml(text))
    )
    same = canonical_json(meant) == canonical_json(list(map(schemas.resolve_scalars, reread)))
    return text if same else yaml_json.to_yaml(data, tagged=True)
