"""Reading what the runtime needs from a skill.yaml.

The server has its own parser, which reads every key, limits sizes and lists all errors in the user's
language. Both take the meaning of values from `skill_yaml_rules`, and a test checks that they agree.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from skillops_sdk.loading import LoadError, folders, schemas, skill_yaml_rules, yaml_values
from skillops_sdk.loading.schemas import Schema

RISKS = ("low", "medium", "unrated", "high")  # from lowest to highest
MAX_NAME_LENGTH = 128

_REGISTRY_ONLY_KEYS = (
    *("api", "endpoint", "method", "result_version", "instructions", "hints", "extra", "owner", "systems"),
    "launch_date",
)


@dataclass(frozen=True)
class Fallback:
    retry: bool = True
    alternate: bool | tuple[str, ...] = True  # a tuple lists the only skills allowed as alternates
    explain: bool = True


@dataclass(frozen=True, kw_only=True)
class Definition:
    name: str
    version: str = ""
    display_name: str = ""
    description: str = ""
    risk: str = "unrated"
    parameters: Schema | None = None
    aliases: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    result_schema: Schema | None = None
    max_result_bytes: int = 256 * 1024
    timeout_ms: int = 30_000
    idempotency: str = ""
    retry_on_timeout: bool = True
    depends_on: tuple[str, ...] = ()
    permission: tuple[str, ...] = ()  # the caller needs any one of these
    identity: tuple[str, ...] = ()  # further parameters that hold the caller's user id
    other_users: tuple[str, ...] = ()  # parameters that may name someone else, at any depth
    serial: bool = False
    fallback: Fallback = Fallback()

    @property
    def title(self) -> str:
        return self.display_name or self.name

    @property
    def high_risk(self) -> bool:
        return self.risk in ("unrated", "high")

    @property
    def read_only(self) -> bool:
        """A skill that does not say so is taken to have side effects."""
        return self.idempotency == "read_only"

    @property
    def repeatable(self) -> bool:
        return self.idempotency in ("read_only", "idempotent")


def _name(value: Any) -> str:
    if not (name := yaml_values.text(value)).isprintable() or "/" in name or len(name) > MAX_NAME_LENGTH:
        raise LoadError(f"must be up to {MAX_NAME_LENGTH} printable characters without a slash")
    return name


def _risk(value: Any) -> str:
    if (word := skill_yaml_rules.risk(yaml_values.word(value))) not in RISKS:
        raise LoadError(f"must be low, medium or high, not {word!r}")
    return word


def _idempotency(value: Any) -> str:
    word = skill_yaml_rules.idempotency(yaml_values.word(value))
    if word not in skill_yaml_rules.IDEMPOTENCY_LEVELS:
        raise LoadError(f"must be read_only, idempotent, key or none, not {word!r}")
    return word


def _milliseconds(value: Any) -> int:
    # Unlike the server, the SDK takes the digits of any script.
    word = re.sub(r"\d", lambda digit: str(int(digit[0])), yaml_values.word(value))
    if amount := skill_yaml_rules.milliseconds(word):
        return amount
    raise LoadError(
        f"must be whole milliseconds (3000) or have a unit (3s), up to 7 days, not {str(value)!r}"
    )


def _bytes(value: Any) -> int:
    if not (word := yaml_values.word(value)).isdecimal() or not int(word):
        raise LoadError(f"must be a whole number of bytes, not {word!r}")
    return int(word)


def _fallback(value: Any) -> Fallback:
    if not isinstance(value, dict):
        return Fallback(*[yaml_values.flag(value)] * 3)
    if unknown := value.keys() - vars(Fallback()):
        raise LoadError(f"takes retry, alternate and explain, not {min(unknown)}")
    tiers: dict[str, Any] = {}
    for tier, setting in value.items():
        lists_skills = tier == "alternate" and isinstance(setting, list)
        tiers[tier] = yaml_values.names(setting) if lists_skills else yaml_values.flag(setting)
    return Fallback(**tiers)


def _parameters(value: Any) -> Schema:
    if (schema := schemas.read(value)).get("type", "object") != "object":
        raise LoadError("must be of the type `object` as a whole")
    return schema


_READERS: dict[str, Callable[[Any], Any]] = {
    "name": _name,
    "version": _name,
    "display_name": yaml_values.text,
    "description": yaml_values.text,
    "risk": _risk,
    "parameters": _parameters,
    "aliases": yaml_values.mapping,
    "result_schema": schemas.read,
    "max_result_bytes": _bytes,
    "timeout": _milliseconds,
    "idempotency": _idempotency,
    "retry_on_timeout": yaml_values.flag,
    "depends_on": yaml_values.names,
    "permission": yaml_values.names,
    "identity": yaml_values.names,
    "other_users": yaml_values.names,
    "serial": yaml_values.flag,
    "fallback": _fallback,
}
# The registry does not know these, and so exports them under `extra`.
_SDK_ONLY_KEYS = ("permission", "identity", "other_users", "serial", "fallback", "max_result_bytes")


def read_folder(folder: Path, folder_name: str) -> Definition:
    for name in folders.DEFINITION_FILES:
        if (folder / name).is_file():
            return read((folder / name).read_bytes(), folder_name)
    raise LoadError("the folder has no skill.yaml")


def read(content: bytes, folder_name: str) -> Definition:
    written = _known_keys(yaml_values.load(content))
    found: dict[str, Any] = {}
    key = ""
    try:
        for key, value in ({"name": folder_name} | written).items():
            found[key] = _READERS[key](value)
        key = "aliases"
        found[key] = schemas.aliases(written.get("parameters"), found.get(key, {}))
    except LoadError as error:
        raise LoadError(f"`{key}` in skill.yaml {error}") from error
    if not found["name"]:
        raise LoadError("`name` in skill.yaml is empty")
    found["timeout_ms"] = found.pop("timeout", Definition.timeout_ms)
    return Definition(**found)


def _similar_keys(key: str) -> list[str]:
    anagrams = [known for known in _READERS if sorted(known) == sorted(key)]
    return anagrams or get_close_matches(key, _READERS, 1, 0.85)


def _known_keys(document: Any) -> dict[str, Any]:
    """Return the values of the keys that the runtime reads, including those under `api` and `extra`."""
    if not isinstance(document, dict):
        raise LoadError("skill.yaml must be a mapping with keys such as `name` and `description`")
    api, extra = (part if isinstance(part := document.get(key), dict) else {} for key in ("api", "extra"))
    entries = [
        *document.items(),
        *((key, value) for key, value in api.items() if key not in ("name", "version", "description")),
        *((key, value) for key, value in extra.items() if key in _SDK_ONLY_KEYS),
    ]
    written: dict[str, Any] = {}
    for spelling, value in entries:
        if (key := skill_yaml_rules.KEY_SYNONYMS.get(spelling, spelling)) in written:
            raise LoadError(f"skill.yaml gives `{key}` twice")
        if key in _READERS:
            written |= {} if value is None else {key: value}
        # Refuse a likely typo, since ignoring a misspelt `permission` would let everyone in.
        elif key not in _REGISTRY_ONLY_KEYS and (meant := _similar_keys(spelling.lower())):
            raise LoadError(f"skill.yaml has the unknown key `{key}`; did you mean `{meant[0]}`?")
    return written
