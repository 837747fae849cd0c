"""Converting values to what their schema expects, where that loses nothing. Validation refuses the rest."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any

from skillops_sdk.loading import yaml_values
from skillops_sdk.loading.schemas import Schema
from skillops_sdk.loading.skill_yaml_rules import FLAGS

_RELATIVE_DAYS = {"前天": -2, "昨天": -1, "今天": 0, "明天": 1, "大后天": 3, "后天": 2, "大前天": -3}
_RELATIVE_DAYS |= {"the day before yesterday": -2, "yesterday": -1, "today": 0}
_RELATIVE_DAYS |= {"the day after tomorrow": 2, "tomorrow": 1}

DATE_PATTERN = rf"(?:(\d{{4}}) ?[-/.年] ?(\d\d?) ?[-/.月] ?(\d\d?) ?[日号]?|{'|'.join(_RELATIVE_DAYS)})"
# Accept a negative UTC offset only after seconds, because 14:00-15:00 is a range.
_TIME = r"\d\d?:\d\d(?: ?z| ?\+\d\d:?\d\d|:\d\d(?:\.\d+)?(?: ?z| ?[-+]\d\d:?\d\d)?)?"
_DATE_TIME = re.compile(rf"(?P<day>{DATE_PATTERN}|\d{{8}})(?:[t ]*(?P<time>{_TIME}))?")

_JSON_TYPES = {type(None): "null", bool: "boolean", int: "integer", float: "number", str: "string"}
_JSON_TYPES |= {list: "array", dict: "object"}
_DECIMAL = re.compile(r"[-+]?(?:[0-9]{1,100}|[1-9][0-9]{0,2}(?:,[0-9]{3}){1,9})(?:\.[0-9]{1,100})?")
_FLOAT_LIMIT = 2**53  # a larger float may have lost digits already
_STRING_CONSTRAINTS = {"format", "pattern", "minLength"}

FieldPath = tuple[str, ...]  # the keys that lead to a value, without list indexes


class Coercer:
    """Coerces params to a schema. `fill(path)` may supply a missing field, ahead of its default."""

    def __init__(self, root: Schema, fill: Callable[[FieldPath], Any] = lambda path: None) -> None:
        self._root, self._fill = root, fill

    def params(self, values: dict[str, Any], aliases: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
        return self._coerce_object(values, self.flatten(self._root), aliases, ())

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
        if options := schema.get("anyOf") or schema.get("oneOf"):
            common = {key: schema[key] for key in schema if key not in ("anyOf", "oneOf", "$ref", "allOf")}
            alternatives = [self.flatten({"allOf": [common, option]}) for option in options]
            return [branch for option in alternatives for branch in self._branches(option)]
        kinds = schema.get("type")
        return [schema | {"type": kind} for kind in kinds] if isinstance(kinds, list) else [schema]

    def _coerce(self, value: Any, schema: Any, aliases: Mapping[str, Any], path: FieldPath) -> Any:
        branches = self._branches(self.flatten(schema))
        value = _enum_value(value, aliases, [item for branch in branches for item in branch.get("enum", [])])
        matching = [branch for branch in branches if _has_type(value, branch)]
        for branch in [] if matching else branches:
            if _has_type(converted := _convert_type(value, branch.get("type")), branch):
                value, matching = converted, [branch]
                break
        if not matching:
            return value
        if isinstance(value, dict):
            # Use the best-matching branch, or a field that only this branch has would be dropped.
            return self._coerce_object(value, max(matching, key=partial(_match_score, value)), {}, path)
        if isinstance(value, list):
            return [self._coerce(item, matching[0].get("items"), aliases, path) for item in value]
        parse = {"date": as_date, "date-time": as_date_time}.get(matching[0].get("format", ""))
        return (parse(yaml_values.word(value)) or value) if parse and isinstance(value, str) else value

    def _coerce_object(
        self, values: dict[str, Any], schema: Schema, aliases: Mapping[str, Any], path: FieldPath
    ) -> dict[str, Any]:
        schema = max(self._branches(schema), key=partial(_match_score, values))
        properties, extras = schema.get("properties", {}), schema.get("additionalProperties")
        allows_extra = bool(extras or extras == {} or "patternProperties" in schema) or (
            extras is None and "properties" not in schema
        )
        coerced: dict[str, Any] = {}
        for name, value in values.items():
            if name not in properties:
                coerced |= {name: self._coerce(value, extras, {}, (*path, name))} if allows_extra else {}
            # Models send null or "" for a field that they mean to leave out.
            elif value not in (None, "") or self._allows_blank(value, properties[name]):
                coerced[name] = self._coerce(value, properties[name], aliases.get(name, {}), (*path, name))
        for name, field in properties.items():
            if name in coerced:
                continue
            if (supplied := self._fill((*path, name))) is not None:
                coerced[name] = self._coerce(supplied, field, {}, (*path, name))
            elif (default := self.flatten(field).get("default")) is not None:
                coerced[name] = deepcopy(default)
        return coerced

    def _allows_blank(self, blank: Any, schema: Any) -> bool:
        branches = self._branches(self.flatten(schema))
        return any(
            _has_type(blank, branch)
            and blank in branch.get("enum", [blank])
            and not (blank == "" and branch.keys() & _STRING_CONSTRAINTS)
            for branch in branches
        )


def as_date(word: str) -> str | None:
    """Return the date in ISO format, ignoring any time after it."""
    return parsed[0].isoformat() if (parsed := _parse_date(word)) else None


def as_date_time(word: str) -> str | None:
    """Return the time in ISO format. Without a UTC offset, it is read in this machine's time zone."""
    if (parts := _parse_date(word)) and parts[1]:
        with suppress(ValueError, OverflowError):
            clock = re.sub(r"^(\d):", r"0\1:", parts[1].upper().replace(" ", ""))
            moment = datetime.fromisoformat(f"{parts[0]}T{clock}")
            return (moment if moment.tzinfo else moment.astimezone()).isoformat()
    return None


def _parse_date(word: str) -> tuple[date, str] | None:
    """Return the date and the time's text. Ambiguous forms, such as 03/04/2026, give None."""
    if not (match := _DATE_TIME.fullmatch(word)):
        return None
    with suppress(ValueError):
        if match["day"] in _RELATIVE_DAYS:
            day = datetime.now().astimezone().date() + timedelta(_RELATIVE_DAYS[match["day"]])
        else:
            day = date(*map(int, match.groups()[1:4])) if match[2] else date.fromisoformat(match["day"])
        return day, match["time"] or ""
    return None


def _match_score(value: dict[str, Any], schema: Schema) -> tuple[bool, int]:
    fields = {name: field for name, field in schema.get("properties", {}).items() if name in value}
    consts = {
        key: item["const"] for key, item in fields.items() if isinstance(item, dict) and "const" in item
    }
    return all(value[name] == const for name, const in consts.items()), len(fields)


def _has_type(value: Any, schema: Schema) -> bool:
    actual, expected = _JSON_TYPES[type(value)], schema.get("type")
    return expected in (None, actual) or (expected, actual) == ("number", "integer")


def _enum_value(value: Any, aliases: Mapping[str, Any], enum: list[Any]) -> Any:
    """Return the enum option that `value` stands for, by an alias or in another letter case."""
    if isinstance(value, bool) or not isinstance(value, str | int | float) or value in enum:
        return value
    for spellings in (aliases.items(), ((option, option) for option in enum if isinstance(option, str))):
        word = yaml_values.word(value)
        meanings = [meaning for spelling, meaning in spellings if yaml_values.word(spelling) == word]
        if meanings and meanings.count(meanings[0]) == len(meanings):
            return meanings[0]
    return value


def _convert_type(value: Any, kind: Any) -> Any:
    if kind == "integer" and isinstance(value, float) and value.is_integer() and abs(value) < _FLOAT_LIMIT:
        return int(value)
    if kind == "string" and type(value) is int:  # not a float: 1.1 may have been 1.10
        return str(value)
    if kind in ("array", "object") and isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(ValueError):
            return json.loads(value)
        return value
    if kind == "array":
        return value if value is None else [value]
    word = yaml_values.half_width(str(value)).strip().lower() if isinstance(value, str | int) else ""
    if kind == "boolean" and word in FLAGS:
        return FLAGS[word]
    if kind in ("integer", "number") and _DECIMAL.fullmatch(word):
        number = Decimal(word.replace(",", ""))
        return int(number) if number == int(number) else float(number)
    return value
