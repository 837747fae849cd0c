"""Bringing a value to what its schema expects, where that loses nothing. Validation refuses the rest."""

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

_DAYS = {"前天": -2, "昨天": -1, "今天": 0, "明天": 1, "大后天": 3, "后天": 2, "大前天": -3}
_DAYS |= {
    "the day before yesterday": -2,
    "yesterday": -1,
    "today": 0,
    "the day after tomorrow": 2,
    "tomorrow": 1,
}

DATE_PATTERN = rf"(?:(\d{{4}}) ?[-/.年] ?(\d\d?) ?[-/.月] ?(\d\d?) ?[日号]?|{'|'.join(_DAYS)})"
# Without seconds, 14:00-15:00 is a range and has no offset.
_TIME = r"\d\d?:\d\d(?: ?z| ?\+\d\d:?\d\d|:\d\d(?:\.\d+)?(?: ?z| ?[-+]\d\d:?\d\d)?)?"
_MOMENT = re.compile(rf"(?P<day>{DATE_PATTERN}|\d{{8}})(?:[t ]*(?P<time>{_TIME}))?")


def _moment(word: str) -> tuple[date, str] | None:
    if not (found := _MOMENT.fullmatch(word)):
        return None
    with suppress(ValueError):
        if found["day"] in _DAYS:
            day = datetime.now().astimezone().date() + timedelta(_DAYS[found["day"]])
        else:
            day = date(*map(int, found.groups()[1:4])) if found[2] else date.fromisoformat(found["day"])
        return day, found["time"] or ""
    return None


def as_date(word: str) -> str | None:
    """The day as it is written, whatever time follows it."""
    return found[0].isoformat() if (found := _moment(word)) else None


def as_date_time(word: str) -> str | None:
    """Without an offset, in this machine's time zone."""
    if (found := _moment(word)) and found[1]:
        with suppress(ValueError, OverflowError):
            clock = re.sub(r"^(\d):", r"0\1:", found[1].upper().replace(" ", ""))
            moment = datetime.fromisoformat(f"{found[0]}T{clock}")
            return (moment if moment.tzinfo else moment.astimezone()).isoformat()
    return None


_KINDS = {type(None): "null", bool: "boolean", int: "integer", float: "number", str: "string"}
_KINDS |= {list: "array", dict: "object"}
_DECIMAL = re.compile(r"[-+]?(?:[0-9]{1,100}|[1-9][0-9]{0,2}(?:,[0-9]{3}){1,9})(?:\.[0-9]{1,100})?")
# Above this, a number with a point or an exponent has already lost digits.
_EXACT = 2**53
_FORMS = {"format", "pattern", "minLength"}


# The names that lead to a value. A list adds none.
FieldPath = tuple[str, ...]


class Coercer:
    """`fill(path)` gives a missing field its value in place of the schema's default, or None."""

    def __init__(self, root: Schema, fill: Callable[[FieldPath], Any] = lambda path: None) -> None:
        self._root, self._fill = root, fill

    def params(self, given: dict[str, Any], aliases: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
        return self._object(given, self.whole(self._root), aliases, ())

    def whole(self, schema: Any) -> Schema:
        """With its reference followed, and its `allOf` taken together."""
        if not isinstance(schema, dict):
            return {}
        parts = [self._referred(schema["$ref"])] if "$ref" in schema else []
        merged: Schema = {}
        for part in (*map(self.whole, [*parts, *schema.get("allOf", [])]), schema):
            properties = merged.get("properties", {}) | part.get("properties", {})
            required = [*merged.get("required", []), *part.get("required", [])]
            merged |= part
            merged |= {"properties": properties, "required": required} if "properties" in merged else {}
        return merged

    def _referred(self, reference: str) -> Any:
        node: Any = self._root
        for step in reference.split("/")[1:]:
            node = node.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(node, dict) else None
        return node

    def _branches(self, schema: Schema) -> list[Schema]:
        """A schema for each type or shape that the value may have."""
        if others := schema.get("anyOf") or schema.get("oneOf"):
            shared = {
                key: value for key, value in schema.items() if key not in ("anyOf", "oneOf", "$ref", "allOf")
            }
            return [leaf for one in others for leaf in self._branches(self.whole({"allOf": [shared, one]}))]
        kinds = schema.get("type")
        return [schema | {"type": kind} for kind in kinds] if isinstance(kinds, list) else [schema]

    def _fit(self, value: Any, schema: Any, aliases: Mapping[str, Any], path: FieldPath) -> Any:
        branches = self._branches(self.whole(schema))
        value = _listed(value, aliases, [option for one in branches for option in one.get("enum", [])])
        suiting = [one for one in branches if _is(value, one)]
        for branch in [] if suiting else branches:
            if _is(converted := _converted(value, branch.get("type")), branch):
                value, suiting = converted, [branch]
                break
        if not suiting:
            return value
        if isinstance(value, dict):
            # The shape that it is nearest to, so that a field which another shape has is not dropped.
            return self._object(value, max(suiting, key=lambda one: _nearness(value, one)), {}, path)
        if isinstance(value, list):
            return [self._fit(item, suiting[0].get("items"), aliases, path) for item in value]
        read = {"date": as_date, "date-time": as_date_time}.get(suiting[0].get("format", ""))
        return (read(yaml_values.word(value)) or value) if read and isinstance(value, str) else value

    def _object(
        self, given: dict[str, Any], schema: Schema, aliases: Mapping[str, Any], path: FieldPath
    ) -> dict[str, Any]:
        shapes = self._branches(schema)
        schema = max(shapes, key=lambda one: _nearness(given, one))
        known, others = schema.get("properties", {}), schema.get("additionalProperties")
        is_open = bool(others or others == {} or "patternProperties" in schema) or (
            others is None and "properties" not in schema
        )
        fitted: dict[str, Any] = {}
        for name, value in given.items():
            if name not in known:
                fitted |= {name: self._fit(value, others, {}, (*path, name))} if is_open else {}
            # Models fill in what they have nothing to say about.
            elif value not in (None, "") or self._takes(value, known[name]):
                fitted[name] = self._fit(value, known[name], aliases.get(name, {}), (*path, name))
        for name, field in known.items():
            if name in fitted:
                continue
            if (filled := self._fill((*path, name))) is not None:
                fitted[name] = self._fit(filled, field, {}, (*path, name))
            elif (default := self.whole(field).get("default")) is not None:
                fitted[name] = deepcopy(default)
        return fitted

    def _takes(self, blank: Any, schema: Any) -> bool:
        branches = self._branches(self.whole(schema))
        return any(
            _is(blank, one)
            and blank in one.get("enum", [blank])
            and not (blank == "" and one.keys() & _FORMS)
            for one in branches
        )


def _nearness(value: dict[str, Any], schema: Schema) -> tuple[bool, int]:
    fields = {name: one for name, one in schema.get("properties", {}).items() if name in value}
    fixed = {name: one["const"] for name, one in fields.items() if isinstance(one, dict) and "const" in one}
    return all(value[name] == const for name, const in fixed.items()), len(fields)


def _is(value: Any, schema: Schema) -> bool:
    kind, wanted = _KINDS[type(value)], schema.get("type")
    return wanted in (None, kind) or (wanted, kind) == ("number", "integer")


def _listed(value: Any, aliases: Mapping[str, Any], enum: list[Any]) -> Any:
    if isinstance(value, bool) or not isinstance(value, str | int | float) or value in enum:
        return value
    for spellings in (aliases.items(), ((option, option) for option in enum if isinstance(option, str))):
        meant = [
            meaning
            for spelling, meaning in spellings
            if yaml_values.word(spelling) == yaml_values.word(value)
        ]
        if meant and meant.count(meant[0]) == len(meant):
            return meant[0]
    return value


def _converted(value: Any, kind: Any) -> Any:
    if isinstance(value, float) and value.is_integer() and abs(value) < _EXACT and kind == "integer":
        return int(value)
    if kind == "string" and type(value) is int:  # 1.1 may have been 1.10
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
