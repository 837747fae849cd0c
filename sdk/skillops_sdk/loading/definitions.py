"""Reading what the runtime needs from a skill.yaml.

The server has its own parser, which reads every key, limits sizes and lists all errors in the user's
language. Both parsers interpret values with `skill_yaml_rules`, and a test checks that they agree.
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

_REGISTRY_ONLY_KEYS = (  # valid in skill.yaml, but read only by the server
    *("api", "endpoint", "method", "result_version", "instructions", "hints", "extra", "owner", "systems"),
    *("launch_date", "upstream"),
)


@dataclass(frozen=True)
class Fallback:
    retry: bool = True
    alternate: bool | tuple[str, ...] = True  # a tuple lists the only skills allowed as alternates
    explain: bool = True  # if every attempt fails, tell the user what was tried, with the trace id


@dataclass(frozen=True, kw_only=True)
class Definition:
    name: str
    version: str = ""
    display_name: str = ""
    description: str = ""
    risk: str = "unrated"
    parameters: Schema | None = None
    aliases: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # param → other spelling → value
    result_schema: Schema | None = None
    max_result_bytes: int = 256 * 1024
    timeout_ms: int = 30_000
    idempotency: str = ""  # read_only, idempotent, key (safe to repeat with a key), none, or "" if not stated
    retry_on_timeout: bool = True
    depends_on: tuple[str, ...] = ()
    permission: tuple[str, ...] = ()  # the caller needs any one of these
    identity: tuple[str, ...] = ()  # further parameters that hold the caller's user id
    other_users: tuple[str, ...] = ()  # parameters that may name someone else, at any depth
    serial: bool = False  # each user's calls to serial skills run one at a time
    fallback: Fallback = Fallback()

    @property
    def title(self) -> str:
        return self.display_name or self.name

    @property
    def high_risk(self) -> bool:
        return self.risk in ("unrated", "high")

    @property
    def read_only(self) -> bool:
        """A skill that does not declare `read_only` is assumed to have side effects."""
        return self.idempotency == "read_only"

    @property
    def repeatable(self) -> bool:  # safe to run again, even without an idempotency key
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
    # Convert digits of any writing system to ASCII. The server accepts only ASCII digits.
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
        return Fallback(*[yaml_values.flag(value)] * 3)  # one flag sets retry, alternate and explain
    if unknown_keys := value.keys() - vars(Fallback()):
        raise LoadError(f"takes retry, alternate and explain, not {min(unknown_keys)}")
    settings: dict[str, Any] = {}
    for name, setting in value.items():
        lists_skills = name == "alternate" and isinstance(setting, list)
        settings[name] = yaml_values.names(setting) if lists_skills else yaml_values.flag(setting)
    return Fallback(**settings)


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
# The server's registry does not know these keys, and so exports them under `extra`.
_SDK_ONLY_KEYS = ("permission", "identity", "other_users", "serial", "fallback", "max_result_bytes")


def read_folder(folder: Path, folder_name: str) -> Definition:
    for name in folders.DEFINITION_FILES:
        if (folder / name).is_file():
            return read((folder / name).read_bytes(), folder_name)
    raise LoadError("the folder has no skill.yaml")


def read(content: bytes, folder_name: str) -> Definition:
    raw_values = _runtime_values(yaml_values.load(content))
    fields: dict[str, Any] = {}
    key = ""
    try:
        for key, value in ({"name": folder_name} | raw_values).items():
            fields[key] = _READERS[key](value)
        key = "aliases"
        fields[key] = schemas.aliases(raw_values.get("parameters"), fields.get(key, {}))
    except LoadError as error:
        raise LoadError(f"`{key}` in skill.yaml {error}") from error
    if not fields["name"]:
        raise LoadError("`name` in skill.yaml is empty")
    fields["timeout_ms"] = fields.pop("timeout", Definition.timeout_ms)
    return Definition(**fields)


def _similar_keys(key: str) -> list[str]:
    anagrams = [known_key for known_key in _READERS if sorted(known_key) == sorted(key)]
    return anagrams or get_close_matches(key, _READERS, n=1, cutoff=0.85)


def _runtime_values(document: Any) -> dict[str, Any]:
    """Return the values of the keys that the runtime reads, including those under `api` and `extra`."""
    if not isinstance(document, dict):
        raise LoadError("skill.yaml must be a mapping with keys such as `name` and `description`")
    api, extra = (part if isinstance(part := document.get(key), dict) else {} for key in ("api", "extra"))
    entries = [
        *document.items(),
        *((key, value) for key, value in api.items() if key not in ("name", "version", "description")),
        *((key, value) for key, value in extra.items() if key in _SDK_ONLY_KEYS),
    ]
    raw_values: dict[str, Any] = {}
    for spelling, value in entries:
        if (key := skill_yaml_rules.KEY_SYNONYMS.get(spelling, spelling)) in raw_values:
            raise LoadError(f"skill.yaml gives `{key}` twice")
        if key in _READERS:
            raw_values |= {} if value is None else {key: value}
        # Refuse a likely typo, since ignoring a misspelt `permission` would let everyone in.
        elif key not in _REGISTRY_ONLY_KEYS and (suggestions := _similar_keys(spelling.lower())):
            raise LoadError(f"skill.yaml has the unknown key `{key}`; did you mean `{suggestions[0]}`?")
    return raw_values
