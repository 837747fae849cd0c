"""Reads and writes `NAME/skill.yaml`, which can hold every field of a definition, and `NAME/SKILL.md`.

SKILL.md is Agent Skills' format: front matter with skill.yaml's keys, and then the instructions.
"""

import re
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

import msgspec
from django.utils.translation import gettext as _

from skillops.core.errors import InvalidRequest
from skillops.definitions import field_values, parser, schemas, yaml_json
from skillops.definitions.manifest import Manifest
from skillops.definitions.problems import ProblemLog
from skillops.definitions.schema_keywords import canonical_json
from skillops.definitions.skill_yaml_rules import with_plain_spaces

FILE = "skill.yaml"
MARKDOWN_FILE = "SKILL.md"
PROBABLY_SECONDS_UP_TO = 60  # a timeout of up to this many milliseconds was probably meant as seconds
# Keys that only the SDK reads. The server stores them like unknown keys, but without a warning.
RUNTIME_KEYS = ("permission", "identity", "other_users", "serial", "fallback", "max_result_bytes")
_FENCE = re.compile(r"^---[^\S\n]*$", re.M)
# A key with a value on its line, and the lines that continue the value.
_ENTRY = re.compile(r"^( *+)([\w-]++):[ \t]++([^\s#].*+(?>\n(?> *+\n)*+\1 ++\S.*+)*+)", re.M)
_PROSE_KEYS = ("description", "display_name", "instructions", "owner")
_INDENTED_KEY = re.compile(rf"\n +(?:{'|'.join(parser.KEYS)}):")


def read(path: str, data: Any, problems: ProblemLog) -> Manifest:
    manifest = parser.manifest(_with_folder_name(path, data), source=path)
    known_keys = (*parser.KEYS, *RUNTIME_KEYS, *(["upstream"] if manifest.behaviour.upstream else []))
    if unknown_keys := [key[:80] for key in data if key not in known_keys]:
        message = _("SkillOps keeps this with the version, but does not read it.")
        problems.warn(path, ", ".join(unknown_keys), message)
    if 0 < (timeout := manifest.behaviour.timeout_ms or 0) <= PROBABLY_SECONDS_UP_TO:
        message = _("This is %(n)d milliseconds. For seconds, write %(n)ds.")
        problems.warn(path, "timeout", message % {"n": timeout})
    return manifest


def _with_folder_name(path: str, data: Any) -> Any:
    """Use the folder's name as the skill's, unless the file gives a name."""
    file = PurePosixPath(path)
    if isinstance(data, dict) and data and file.stem.lower() == "skill" and file.parent.name:
        return {"name": file.parent.name} | data
    return data


def write(manifest: Manifest) -> str:
    details = {key: value for key, value in msgspec.to_builtins(manifest.details).items() if value}
    return _dump(_to_mapping(manifest) | details)


def _to_mapping(manifest: Manifest) -> dict[str, Any]:
    """The version's content in the shape of skill.yaml. A version derived from the content is left out."""
    fields = msgspec.json.decode(msgspec.json.encode(manifest.behaviour))
    head = {"name": manifest.name, "description": fields.pop("description", "")}
    if manifest.version != manifest.behaviour.digest[:12]:
        head["version"] = manifest.version
    api = {key: fields.pop(key) for key in ("endpoint", "method", "parameters") if key in fields}
    other_fields = {"timeout" if key == "timeout_ms" else key: value for key, value in fields.items()}
    return head | ({"api": api} if api else {}) | other_fields


def _dump(data: dict[str, Any]) -> str:
    """Write YAML, with type tags only if it would otherwise read back differently."""
    text = yaml_json.to_yaml(data)  # untagged, a string parameter's default of 5 would read back as "5"
    original, reread = (
        [document.get("api", {}).get("parameters"), document.get("result_schema")]
        for document in (data, yaml_json.from_yaml(text))
    )
    is_unchanged = canonical_json(original) == canonical_json(list(map(schemas.resolve_scalars, reread)))
    return text if is_unchanged else yaml_json.to_yaml(data, tagged=True)


def read_markdown(
    path: str, text: str, problems: ProblemLog, budget: yaml_json.SizeBudget | None = None
) -> Manifest:
    parts = _FENCE.split(re.sub(r"\r\n?", "\n", text), maxsplit=2)
    if len(parts) < 3 or parts[0].strip():
        raise InvalidRequest(_("The file must start with YAML front matter between two lines of `---`."))
    # Include the blank lines above the front matter, so that errors count lines from the top of the file.
    data = _with_folder_name(path, _front_matter(path, parts[0] + parts[1], problems, budget))
    if isinstance(data, dict):
        if parts[2].strip():
            if "instructions" in data:
                message = _("The text below the front matter is the instructions.")
                raise InvalidRequest(message, field="instructions")
            data["instructions"] = parts[2]
        if isinstance(metadata := data.get("metadata"), dict):
            # Agent Skills defines metadata values as text, and suggests keeping the version there.
            data["metadata"] = {
                key: str(item) if isinstance(item, str) else item for key, item in metadata.items()
            }
            if "version" in metadata:
                data.setdefault("version", metadata["version"])
    return parser.manifest(data, source=path)


def _front_matter(path: str, text: str, problems: ProblemLog, budget: yaml_json.SizeBudget | None) -> Any:
    """Parse front matter as leniently as agents do: prose that is not valid YAML is taken as it is."""
    with suppress(InvalidRequest):
        return yaml_json.from_yaml(text, budget)
    quoted_keys = []

    def quote_if_invalid(entry: re.Match[str]) -> str:
        indent, key, value = entry.groups()
        is_prose = key in _PROSE_KEYS or key not in parser.KEYS
        # A key that is indented by mistake must not vanish into the text above it.
        if is_prose and not _INDENTED_KEY.search(value) and not re.fullmatch(r"\*[\w-]+", value):
            try:
                yaml_json.from_yaml(entry[0], budget)
            except InvalidRequest:
                quoted_keys.append(key)
                return "{}{}: '{}'".format(indent, key, value.rstrip().replace("'", "''"))
        return entry[0]

    data = yaml_json.from_yaml(_ENTRY.sub(quote_if_invalid, with_plain_spaces(text)), budget)
    message = _(
        "This is not valid YAML, and was read as text. Put it in quotes: some agents would skip the skill."
    )
    problems.warn(path, ", ".join(quoted_keys), message)
    return data


def write_markdown(manifest: Manifest) -> str:
    data = _to_mapping(manifest)
    body, extra = data.pop("instructions", ""), data.pop("extra", {})
    metadata = extra.get("metadata")
    if isinstance(metadata, dict) and metadata.get("version") == manifest.version:
        data.pop("version", None)
    elif isinstance(metadata, dict) and "version" in metadata:
        data["version"] = manifest.version
    for key, value in extra.items():
        # Agents look for keys like `allowed-tools` at the top, so nest only those that would not read back.
        has_non_text = key == "metadata" and not _holds_only_text(value)
        must_nest = has_non_text or field_values.likely_misspelling(key, parser.KEYS)
        (data.setdefault("extra", {}) if must_nest else data)[key] = value
    return f"---\n{_dump(data)}---\n" + (f"\n{body}\n" if body else "")


def _holds_only_text(metadata: object) -> bool:
    """Whether the metadata has no numbers, flags or nulls. Reading front matter turns those into text."""
    return isinstance(metadata, dict) and all(isinstance(v, str | dict | list) for v in metadata.values())
