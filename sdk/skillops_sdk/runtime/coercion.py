"""Converting values to what their schema expects, where that loses nothing. Validation refuses the rest."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any

from skillops_sdk.loading import yaml_values
from skillops_sdk.loading.schemas import Schema
from skillops_sdk.loading.skill_yaml_rules import FLAGS

_RELATIVE_DAYS = {"前天": -2, "昨天": -1, "今天": 0, "明天": 1, "大后天": 3, "后天": 2, "大前天": -3}
_RELATIVE_DAYS |= {"the day before yesterday": -2, "yesterday": -1, "today": 0}
_RELATIVE_DAYS |= {"the day after tomorrow": 2, "tomorrow": 1}

DATE_PATTERN = rf"(?:(\d{{4}}) ?[-/.年] ?(\d\d?) ?[-/.月] ?(\d\d?) ?[日号]?|{'|'.join(_RELATIVE_DAYS)})"
# A negative offset needs seconds before it, because 14:00-15:00 is a range.
_TIME = r"\d\d?:\d\d(?: ?z| ?\+\d\d:?\d\d|:\d\d(?:\.\d+)?(?: ?z| ?[-+]\d\d:?\d\d)?)?"
_DATE_TIME = re.compile(rf"(?P<day>{DATE_PATTERN}|\d{{8}})(?:[t ]*(?P<time>{_TIME}))?")

_JSON_TYPES = {type(None): "null", bool: "boolean", int: "integer", float: "number", str: "string"}
_JSON_TYPES |= {list: "array", dict: "object"}
_DECIMAL = re.compile(r"[-+]?(?:[0-9]{1,100}|[1-9][0-9]{0,2}(?:,[0-9]{3}){1,9})(?:\.[0-9]{1,100})?")
# Above this, a number with a point or an exponent has already lost digits.
_MAX_EXACT = 2**53
_STRING_CONSTRAINTS = {"format", "pattern", "minLength"}

# The keys that lead to a value. List indexes are left out.
FieldPath = tuple[str, ...]


class Coercer:
    """Coerces params to a schema. `fill(path)` may supply a missing field, ahead of its default."""

    def __init__(self, root: Schema, fill: Callable[[FieldPath], Any] = lambda path: None) -> None:
        self._root, self._fill = root, fill

    def params(self, given: dict[str, Any], aliases: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
        return self._object(given, self.flatten(self._root), aliases, ())

    def flatten(self, schema: Any) -> Schema:
        """Return the schema with its `$ref` followed and its `allOf` merged."""
        if not isinstance(schema, dict):
            return {}
        parts = [self._follow_reference(schema["$ref"])] if "$ref" in schema else []
        merged: Schema = {}
        for part in (*map(self.flatten, [*parts, *schema.get("allOf", [])]), schema):
            properties = merged.get("properties", {}) | part.get("properties", {})
            required = [*merged.get("required", []), *part.get("required", [])]
            merged |= part
            merged |= {"properties": properties, "required": required} if "properties" in merged else {}
        return merged

    def _follow_reference(self, reference: str) -> Any:
        node: Any = self._root
        for step in reference.split("/")[1:]:
            node = node.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(node, dict) else None
        return node

    def _branches(self, schema: Schema) -> list[Schema]:
        """Split a schema into one for each type or alternative that it allows."""
        if others := schema.get("anyOf") or schema.get("oneOf"):
            shared = {key: schema[key] for key in schema if key not in ("anyOf", "oneOf", "$ref", "allOf")}
            alternatives = [self.flatten({"allOf": [shared, each]}) for each in others]
            return [branch for each in alternatives for branch in self._branches(each)]
        kinds = schema.get("type")
        return [schema | {"type": kind} for kind in kinds] if isinstance(kinds, list) else [schema]

    def _coerce(self, value: Any, schema: Any, aliases: Mapping[str, Any], path: FieldPath) -> Any:
        branches = self._branches(self.flatten(schema))
        value = _enum_value(value, aliases, [option for each in branches for option in each.get("enum", [])])
        matching = [each for each in branches if _has_type(value, each)]
        for branch in [] if matching else branches:
            if _has_type(converted := _converted(value, branch.get("type")), branch):
                value, matching = converted, [branch]
                break
        if not matching:
            return value
        if isinstance(value, dict):
            # Use the best-matching branch, so that a field which only that one has is not dropped.
            return self._object(value, max(matching, key=lambda each: _match_score(value, each)), {}, path)
        if isinstance(value, list):
            return [self._coerce(item, matching[0].get("items"), aliases, path) for item in value]
        read = {"date": as_date, "date-time": as_date_time}.get(matching[0].get("format", ""))
        return (read(yaml_values.word(value)) or value) if read and isinstance(value, str) else value

    def _object(
        self, given: dict[str, Any], schema: Schema, aliases: Mapping[str, Any], path: FieldPath
    ) -> dict[str, Any]:
        schema = max(self._branches(schema), key=lambda each: _match_score(given, each))
        known, others = schema.get("properties", {}), schema.get("additionalProperties")
        is_open = bool(others or others == {} or "patternProperties" in schema) or (
            others is None and "properties" not in schema
        )
        coerced: dict[str, Any] = {}
        for name, value in given.items():
            if name not in known:
                coerced |= {name: self._coerce(value, others, {}, (*path, name))} if is_open else {}
            # Models send null or "" for a field that they mean to leave out.
            elif value not in (None, "") or self._allows_blank(value, known[name]):
                coerced[name] = self._coerce(value, known[name], aliases.get(name, {}), (*path, name))
        for name, field in known.items():
            if name in coerced:
                continue
            if (filled := self._fill((*path, name))) is not None:
                coerced[name] = self._coerce(filled, field, {}, (*path, name))
            elif (default := self.flatten(field).get("default")) is not None:
                coerced[name] = deepcopy(default)
        return coerced

    def _allows_blank(self, blank: Any, schema: Any) -> bool:
        branches = self._branches(self.flatten(schema))
        return any(
            _has_type(blank, each)
            and blank in each.get("enum", [blank])
            and not (blank == "" and each.keys() & _STRING_CONSTRAINTS)
            for each in branches
        )


def as_date(word: str) -> str | None:
    """Return the date in ISO format, ignoring any time after it."""
    return found[0].isoformat() if (found := _parse_date(word)) else None


def as_date_time(word: str) -> str | None:
    """Return the time in ISO format. One without an offset is taken in this machine's time zone."""
    if (found := _parse_date(word)) and found[1]:
        with suppress(ValueError, OverflowError):
            clock = re.sub(r"^(\d):", r"0\1:", found[1].upper().replace(" ", ""))
            parsed = datetime.fromisoformat(f"{found[0]}T{clock}")
            return (parsed if parsed.tzinfo else parsed.astimezone()).isoformat()
    return None


def _parse_date(word: str) -> tuple[date, str] | None:
    """Return the date and the time's text. Ambiguous forms, such as 03/04/2026, give None."""
    if not (found := _DATE_TIME.fullmatch(word)):
        return None
    with suppress(ValueError):
        if found["day"] in _RELATIVE_DAYS:
            day = datetime.now().astimezone().date() + timedelta(_RELATIVE_DAYS[found["day"]])
        else:
            day = date(*map(int, found.groups()[1:4])) if found[2] else date.fromisoformat(found["day"])
        return day, found["time"] or ""
    return None


def _match_score(value: dict[str, Any], schema: Schema) -> tuple[bool, int]:
    fields = {name: each for name, each in schema.get("properties", {}).items() if name in value}
    fixed = {
        name: each["const"] for name, each in fields.items() if isinstance(each, dict) and "const" in each
    }
    return all(value[name] == const for name, const in fixed.items()), len(fields)


def _has_type(value: Any, schema: Schema) -> bool:
    kind, wanted = _JSON_TYPES[type(value)], schema.get("type")
    return wanted in (None, kind) or (wanted, kind) == ("number", "integer")


def _enum_value(value: Any, aliases: Mapping[str, Any], enum: list[Any]) -> Any:
    """Return the enum value that this one stands for, by an alias or in another letter case."""
    if isinstance(value, bool) or not isinstance(value, str | int | float) or value in enum:
        return value
    for spellings in (aliases.items(), ((option, option) for option in enum if isinstance(option, str))):
        word = yaml_values.word(value)
        meant = [meaning for spelling, meaning in spellings if yaml_values.word(spelling) == word]
        if meant and meant.count(meant[0]) == len(meant):
            return meant[0]
    return value


def _converted(value: Any, kind: Any) -> Any:
    if kind == "integer" and isinstance(value, float) and value.is_integer() and abs(value) < _MAX_EXACT:
        return int(value)
    if kind == "string" and type(value) is int:  # not a float: 1.1 may have been 1.10
        return str(value)
    if kind in ("array", "object") and isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(ValueError):
            return json.loads(value)
        return value
    if kind == "array":
        return value if value is None else [value]
    word = yaml_values.narrow(str(value)).strip().lower() if isinstance(value, str | int) else ""
    if kind == "boolean" and word in FLAGS:
        return FLAGS[word]
    if kind in ("integer", "number") and _DECIMAL.fullmatch(word):
        number = Decimal(word.replace(",", ""))
        return int(number) if number == int(number) else float(number)
    return value
