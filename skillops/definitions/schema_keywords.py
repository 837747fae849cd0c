"""Decides whether a change to one JSON Schema keyword accepts fewer values, more values, or both."""

import math
from typing import Any, NamedTuple

import msgspec

Schema = dict[str, Any]

TYPES = frozenset({"null", "boolean", "integer", "number", "string", "array", "object"})
BRANCHES = ("anyOf", "oneOf", "allOf")  # the keywords that hold a list of subschemas
# Each keyword that sets a lower bound, with the bound that applies when the keyword is absent.
_LOWER_BOUNDS = {"minimum": -math.inf, "exclusiveMinimum": -math.inf, "minLength": 0, "minItems": 0}
_LOWER_BOUNDS |= {"minProperties": 0, "minContains": 1}
_UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties", "maxContains")
# These keywords' values cannot be ranked by strictness, so a change counts as both narrowing and widening.
_UNORDERED = {"pattern", "format", "not", "if", "then", "else", "contains", "propertyNames", "$ref", "items"}
_UNORDERED |= {"dependencies", "dependentRequired", "dependentSchemas", "patternProperties", "prefixItems"}
_UNORDERED |= {"additionalItems", "unevaluatedItems", "unevaluatedProperties", "multipleOf", *BRANCHES}


class Effect(NamedTuple):
    narrows: bool = False  # some values that were valid no longer are
    widens: bool = False  # some values that were invalid are now valid


def canonical_json(value: Any) -> bytes:
    """Encode a value for comparing by JSON's rules: 1.0 equals 1, but unlike in Python, `true` does not."""
    is_whole = isinstance(value, float) and value.is_integer()
    return msgspec.json.encode(int(value) if is_whole else value, order="sorted")


def effect(keyword: str, old: Any, new: Any) -> Effect:
    """The effect of changing a keyword from `old` to `new`. None stands for an absent keyword."""
    if keyword == "type":
        return _compare_sets(_types(old), _types(new))
    if keyword in ("enum", *BRANCHES) and isinstance(old, list) and isinstance(new, list):
        narrows, widens = _compare_sets(set(map(canonical_json, old)), set(map(canonical_json, new)))
        return Effect(widens, narrows) if keyword == "allOf" else Effect(narrows, widens)
    if keyword in _LOWER_BOUNDS or keyword in _UPPER_BOUNDS:
        # Draft 4's `exclusiveMinimum: true` is a switch, not a bound.
        if isinstance(old, bool) or isinstance(new, bool):
            return Effect(new is True, old is True)
        default = _LOWER_BOUNDS.get(keyword, math.inf)
        before, after = (value if _is_number(value) else default for value in (old, new))
        rises, falls = after > before, after < before
        return Effect(rises, falls) if keyword in _LOWER_BOUNDS else Effect(falls, rises)
    if keyword == "multipleOf" and _is_number(old) and _is_number(new) and old and new:
        return Effect(bool(old % new), bool(new % old))
    if keyword in ("uniqueItems", "nullable"):
        turned_on, turned_off = bool(new) and not old, bool(old) and not new
        return Effect(turned_on, turned_off) if keyword == "uniqueItems" else Effect(turned_off, turned_on)
    if keyword == "additionalProperties":
        # From strictest to loosest: 0 allows no extra properties, 1 those that fit a schema, and 2 any.
        before, after = (
            0 if value is False else 2 if value in (None, True, {}) else 1 for value in (old, new)
        )
        return Effect(after < before, after > before)
    if keyword == "enum" or keyword in _UNORDERED:
        return Effect(new is not None, old is not None)
    return Effect()


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float)


def _types(value: Any) -> set[str]:
    names = set(TYPES) if value is None else set(map(str, value if isinstance(value, list) else [value]))
    return names | {"integer"} if "number" in names else names


def _compare_sets(old: set[Any], new: set[Any]) -> Effect:
    return Effect(bool(old - new), bool(new - old))
