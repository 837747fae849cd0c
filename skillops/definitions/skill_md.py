"""Reads and writes Agent Skills' `NAME/SKILL.md`: front matter with skill.yaml's keys, then instructions."""

import re

from django.utils.translation import gettext as _

from skillops.core.errors import InvalidRequest
from skillops.definitions import field_values, parser, skill_yaml, yaml_json
from skillops.definitions.manifest import Manifest

FILE = "SKILL.md"
_FENCE = re.compile(r"^---[ \t]*$", re.M)


def read(path: str, text: str, budget: yaml_json.SizeBudget | None = None) -> Manifest:
    parts = _FENCE.split(re.sub(r"\r\n?", "\n", text), maxsplit=2)
    if len(parts) < 3 or parts[0].strip():
        raise InvalidRequest(_("The file must start with YAML front matter between two lines of `---`."))
    # Include the blank lines above it, so that errors count lines from the top of the file.
    data = skill_yaml.with_folder_name(path, yaml_json.from_yaml(parts[0] + parts[1], budget))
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


def write(manifest: Manifest) -> str:
    data = skill_yaml.to_mapping(manifest)
    body, extra = data.pop("instructions", ""), data.pop("extra", {})
    metadata = extra.get("metadata")
    if isinstance(metadata, dict) and metadata.get("version") == manifest.version:
        data.pop("version", None)
    elif isinstance(metadata, dict) and "version" in metadata:
        data["version"] = manifest.version
    for key, value in extra.items():
        # Agents look for keys like `allowed-tools` at the top, so nest only those that would not read back.
        is_odd_metadata = key == "metadata" and not _is_text(value)
        must_nest = is_odd_metadata or field_values.likely_misspelling(key, parser.KEYS)
        (data.setdefault("extra", {}) if must_nest else data)[key] = value
    return f"---\n{skill_yaml.dump(data)}---\n" + (f"\n{body}\n" if body else "")


def _is_text(metadata: object) -> bool:
    """Whether reading it back, which makes text of its numbers and flags, would leave it unchanged."""
    return isinstance(metadata, dict) and all(isinstance(one, str | dict | list) for one in metadata.values())
