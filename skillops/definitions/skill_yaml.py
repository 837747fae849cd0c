"""Reads and writes `NAME/skill.yaml`, the format that can hold every field of a definition."""

from pathlib import PurePosixPath
from typing import Any

import msgspec
from django.utils.translation import gettext as _

from skillops.definitions import parser, schemas, yaml_json
from skillops.definitions.manifest import Manifest
from skillops.definitions.problems import ProblemLog
from skillops.definitions.schema_keywords import canonical_json

FILE = "skill.yaml"
PROBABLY_SECONDS_UP_TO = 60  # a timeout of so few milliseconds gets a warning
# Keys that only the SDK reads. The server stores them like unknown keys, but without a warning.
RUNTIME_KEYS = ("permission", "identity", "other_users", "serial", "fallback", "max_result_bytes")


def read(path: str, data: Any, problems: ProblemLog) -> Manifest:
    manifest = parser.manifest(with_folder_name(path, data), source=path)
    if unknown := [key[:80] for key in data if key not in (*parser.KEYS, *RUNTIME_KEYS)]:
        message = _("SkillOps keeps this with the version, but does not read it.")
        problems.warn(path, ", ".join(unknown), message)
    if 0 < (timeout := manifest.behaviour.timeout_ms or 0) <= PROBABLY_SECONDS_UP_TO:
        message = _("This is %(n)d milliseconds. For seconds, write %(n)ds.")
        problems.warn(path, "timeout", message % {"n": timeout})
    return manifest


def with_folder_name(path: str, data: Any) -> Any:
    """Use the folder's name as the skill's, unless the file gives one."""
    file = PurePosixPath(path)
    if isinstance(data, dict) and data and file.stem.lower() == "skill" and file.parent.name:
        return {"name": file.parent.name} | data
    return data


def write(manifest: Manifest) -> str:
    details = {key: value for key, value in msgspec.to_builtins(manifest.details).items() if value}
    return dump(to_mapping(manifest) | details)


def to_mapping(manifest: Manifest) -> dict[str, Any]:
    """The version's content in the shape of skill.yaml. A version derived from the content is left out."""
    fields = msgspec.json.decode(msgspec.json.encode(manifest.behaviour))
    head = {"name": manifest.name, "description": fields.pop("description", "")}
    if manifest.version != manifest.behaviour.digest[:12]:
        head["version"] = manifest.version
    api = {key: fields.pop(key) for key in ("endpoint", "method", "parameters") if key in fields}
    rest = {"timeout" if key == "timeout_ms" else key: value for key, value in fields.items()}
    return head | ({"api": api} if api else {}) | rest


def dump(data: dict[str, Any]) -> str:
    """Write YAML that reads back the same: a number as a string parameter's default needs a type tag."""
    text = yaml_json.to_yaml(data)
    original, reread = (
        [document.get("api", {}).get("parameters"), document.get("result_schema")]
        for document in (data, yaml_json.from_yaml(text))
    )
    same = canonical_json(original) == canonical_json(list(map(schemas.resolve_scalars, reread)))
    return text if same else yaml_json.to_yaml(data, tagged=True)
