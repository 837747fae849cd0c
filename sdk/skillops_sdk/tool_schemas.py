"""Comparing tools' JSON Schemas without what frameworks add to them. The SDK and the server both use this.

The server's `skillops/definitions/tool_schemas.py` is a symlink to this file, and each wheel gets a copy, so
this file may import only the standard library.
"""

import json
from contextlib import suppress
from itertools import count
from typing import Any

Schema = dict[str, Any]

_BRANCHES = ("anyOf", "oneOf", "allOf")
_IGNORED_KEYWORDS = {"title", "$schema", "$id", "$defs", "definitions", "propertyOrdering", "nullable"}
_SUBSCHEMA_KEYWORDS = {"items", "prefixItems", "additionalProperties", "propertyNames", "not", *_BRANCHES}
_ZOD_LIMIT = 2**53 - 1  # Zod gives every integer this as its maximum, and its negative as the minimum


def canonical_schema(schema: Schema) -> Schema:
    """The same value for every framework's rendering of one schema. One too deep to rewrite is left as is."""
    with suppress(RecursionError):
        canonical = _Canonicaliser(schema, len(json.dumps(schema))).visit(schema)
        canonical.pop("description", None)  # pydantic repeats the tool's description here
        return canonical | {"type": "object"}
    return schema


class _Canonicaliser:
    """Rewrites a schema, with references inlined, so that every framework's rendering of it is the same."""

    def __init__(self, root: Schema, max_steps: int) -> None:
        self.root, self.max_steps, self.steps = root, max_steps, count()

    def visit(self, node: Any, open_references: tuple[str, ...] = ()) -> Any:
        if next(self.steps) > self.max_steps:  # nested references can expand exponentially
            raise RecursionError
        if isinstance(node, list):
            return [self.visit(item, open_references) for item in node]
        if not isinstance(node, dict):
            return node
        schema: Schema = {}
        for key, value in node.items():
            if key == "properties" and isinstance(value, dict):
                value = {name: self._field(name, field, open_references) for name, field in value.items()}
            elif key in _SUBSCHEMA_KEYWORDS:
                value = self.visit(value, open_references)
            if not _is_noise(key, value):
                schema[key] = _canonical_value(key, value)
        if isinstance(required := schema.pop("required", None), list):
            fields = node["properties"] if isinstance(node.get("properties"), dict) else {}
            if names := {name for name in map(str, required) if not _is_optional(fields.get(name))}:
                schema["required"] = sorted(names)
        for key in _BRANCHES:
            if isinstance(branches := schema.get(key), list):
                schema[key] = branches = [branch for branch in branches if branch != {"type": "null"}]
                if len(branches) == 1 and isinstance(branches[0], dict):
                    schema = schema.pop(key)[0] | schema
        if isinstance(reference := node.get("$ref"), str) and reference not in open_references:
            target: Any = self.root
            for key in reference.split("/")[1:]:
                target = target.get(key) if isinstance(target, dict) else None
            if isinstance(target, dict):
                del schema["$ref"]
                schema = self.visit(target, (*open_references, reference)) | schema
        return schema

    def _field(self, name: str, node: Any, open_references: tuple[str, ...]) -> Any:
        field = self.visit(node, open_references)
        if isinstance(field, dict) and field.get("description") == f"Parameter {name}":  # Strands's default
            del field["description"]
        return field


def _is_noise(keyword: str, value: Any) -> bool:
    if keyword in _IGNORED_KEYWORDS or value is None:
        return True
    if keyword == "additionalProperties":
        return isinstance(value, bool) or not value
    if keyword in ("minimum", "maximum"):
        return value in (_ZOD_LIMIT, -_ZOD_LIMIT)
    return keyword in ("properties", "items", "description") and not value


def _canonical_value(keyword: str, value: Any) -> Any:
    if keyword == "description" and isinstance(value, str):
        return " ".join(value.split())
    if keyword == "enum" and isinstance(value, list):
        return sorted((option for option in value if option is not None), key=_sort_key)
    if keyword == "type" and isinstance(value, list):
        types = sorted(set(map(str, value)) - {"null"})
        return types[0] if len(types) == 1 else types
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _is_optional(field: Any) -> bool:
    """Strict mode requires every field, so only null or a default shows that one was optional."""
    if not isinstance(field, dict):
        return False
    types, branches = field.get("type"), field.get("anyOf")
    return (
        "default" in field
        or field.get("nullable") is True
        or (isinstance(types, list) and "null" in types)
        or (isinstance(branches, list) and {"type": "null"} in branches)
    )


def _sort_key(value: Any) -> str:
    whole = int(value) if isinstance(value, float) and value.is_integer() else value
    return json.dumps(whole, ensure_ascii=False, separators=(",", ":"), sort_keys=True)
