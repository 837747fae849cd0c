"""What the runtime needs of a skill.yaml. The registry reads the same file, and checks the rest."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from difflib import get_close_matches
from typing import Any

from skillops_sdk.loading import schemas, yaml_values
from skillops_sdk.loading.errors import LoadError
from skillops_sdk.loading.schemas import Schema

RISKS = ("low", "medium", "unrated", "high")  # rising
MAX_NAME = 128

_UNITS_MS = {
    **dict.fromkeys(("", "ms", "毫秒"), 1),
    **dict.fromkeys(("s", "sec", "second", "seconds", "秒"), 1000),
    **dict.fromkeys(("m", "min", "minute", "minutes", "分钟"), 60_000),
}
_REGISTRY_ONLY = (
    *("api", "endpoint", "method", "result_version", "instructions", "hints", "extra", "owner", "systems"),
    "launch_date",
)


@dataclass(frozen=True)
class Fallback:
    retry: bool = True
    alternate: bool | tuple[str, ...] = True  # or the only skills that may stand in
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
    permission: tuple[str, ...] = ()  # any one of them will do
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
    if not (name := yaml_values.text(value)).isprintable() or "/" in name or len(name) > MAX_NAME:
        raise LoadError(f"must be up to {MAX_NAME} printable characters without a slash")
    return name


def _risk(value: Any) -> str:
    word = yaml_values.word(value).removesuffix("风险")
    if (risk := {"低": "low", "中": "medium", "高": "high", "": "unrated"}.get(word, word)) not in RISKS:
        raise LoadError(f"must be low, medium or high, not {word!r}")
    return risk


def _idempotency(value: Any) -> str:
    word = re.sub(r"^read[- ]?only$", "read_only", yaml_values.word(value))
    if word in yaml_values.YES | yaml_values.NO:
        return "idempotent" if word in yaml_values.YES else "none"
    if word not in ("read_only", "idempotent", "key", "none"):
        raise LoadError(f"must be read_only, idempotent, key or none, not {word!r}")
    return word


def _milliseconds(value: Any) -> int:
    if found := re.fullmatch(r"(\d+|\d{1,3}(?:[,_ ]\d{3})+)(\.\d+)? *(\w*)", yaml_values.word(value)):
        whole, fraction, unit_ms = found[1], found[2] or "", _UNITS_MS.get(found[3], 0)
        amount = Decimal(re.sub(r"\D", "", whole) + fraction) * unit_ms
        # People read both `1,500 s` and `3.000` in two ways.
        if (
            not ("," in whole if unit_ms > 1 else len(fraction) == 4)
            and 0 < amount == int(amount) <= 604_800_000
        ):
            return int(amount)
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
    tiers: dict[str, Any] = {
        tier: yaml_values.names(setting)
        if tier == "alternate" and isinstance(setting, list)
        else yaml_values.flag(setting)
        for tier, setting in value.items()
    }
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
_SYNONYMS = {"timeout_ms": "timeout", "risk_level": "risk"}
# The registry does not know these, and so exports them under `extra`.
_OWN = ("permission", "identity", "other_users", "serial", "fallback", "max_result_bytes")


def read(content: bytes, folder_name: str) -> Definition:
    written = _flattened(yaml_values.load(content))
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


def _near(key: str) -> list[str]:
    return [known for known in _READERS if sorted(known) == sorted(key)] or get_close_matches(
        key, _READERS, 1, 0.85
    )


def _flattened(document: Any) -> dict[str, Any]:
    if not isinstance(document, dict):
        raise LoadError("skill.yaml must be a mapping with keys such as `name` and `description`")
    api, extra = (part if isinstance(part := document.get(key), dict) else {} for key in ("api", "extra"))
    entries = [
        *document.items(),
        *((key, value) for key, value in api.items() if key not in ("name", "version", "description")),
        *((key, value) for key, value in extra.items() if key in _OWN),
    ]
    written: dict[str, Any] = {}
    for spelling, value in entries:
        if (key := _SYNONYMS.get(spelling, spelling)) in written:
            raise LoadError(f"skill.yaml gives `{key}` twice")
        if key in _READERS:
            written |= {} if value is None else {key: value}
        # A misspelt `permission` would let everyone in.
        elif key not in _REGISTRY_ONLY and (meant := _near(spelling.lower())):
            raise LoadError(f"skill.yaml has the unknown key `{key}`; did you mean `{meant[0]}`?")
    return written
