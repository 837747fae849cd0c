"""The part of a definition that a model is shown, and comparing it without what frameworks add to it."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from itertools import count
from typing import Any

import msgspec

from skillops.definitions import diff
from skillops.definitions.manifest import Behaviour
from skillops.definitions.schema_keywords import BRANCHES, Schema, canonical_json
from skillops.masking.masks import MASK

_IGNORED_KEYWORDS = {"title", "$schema", "$id", "$defs", "definitions", "propertyOrdering", "nullable"}
_SUBSCHEMA_KEYWORDS = {"items", "prefixItems", "additionalProperties", "propertyNames", "not", *BRANCHES}
_ZOD_LIMIT = 2**53 - 1  # Zod gives every integer this as its maximum, and its negative as the minimum


@dataclass(frozen=True)
class ToolDefinition:
    """A description and a schema of the params. None is a part that the sender left out."""

    description: str | None = None
    parameters_json: str | None = None

    @classmethod
    def of(cls, behaviour: Behaviour) -> "ToolDefinition":
        schema = behaviour.parameters
        return cls(behaviour.description or None, msgspec.json.encode(schema).decode() if schema else None)

    @cached_property
    def parameters(self) -> Schema | None:
        return msgspec.json.decode(self.parameters_json) if self.parameters_json else None

    @cached_property
    def text(self) -> str | None:
        return self.description and " ".join(self.description.split())

    @cached_property
    def canonical_schema(self) -> Schema | None:
        if self.parameters is None:
            return None
        with suppress(RecursionError):
            schema = _Canonicaliser(self.parameters, len(self.parameters_json or "")).visit(self.parameters)
            schema.pop("description", None)  # pydantic repeats the tool's description here
            return schema | {"type": "object"}
        return self.parameters

    @cached_property
    def digest(self) -> str:
        return sha256(canonical_json([self.text, self.canonical_schema])).hexdigest()[:12]

    @property
    def known_parts(self) -> int:
        return (self.description is not None) + (self.parameters_json is not None)

    def agrees_with(self, other: "ToolDefinition") -> bool:
        """Whether both may be one definition: they differ only where one is unknown or masked."""
        if self.text is not None and other.text is not None and not _same(self.text, other.text):
            return False
        schemas = self.canonical_schema, other.canonical_schema
        with suppress(RecursionError):
            return None in schemas or _same(*schemas)
        return False

    def matches(self, other: "ToolDefinition") -> bool:
        """Whether both agree, and have a part in common to agree on."""
        share_a_part = None not in (self.text, other.text) or (self.parameters_json and other.parameters_json)
        return bool(share_a_part) and self.agrees_with(other)

    def diff_from(self, old: "ToolDefinition") -> diff.Diff:
        """What changed, in the parts that both have."""
        new_text = self.text is not None and old.text is not None and not _same(self.text, old.text)
        has_schemas = self.parameters_json and old.parameters_json
        before, after = (
            Behaviour(
                description=(side.description or "") if new_text else "",
                parameters=side.canonical_schema if has_schemas else None,
            )
            for side in (old, self)
        )
        return diff.compare(before, after)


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
        for key in BRANCHES:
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
        return sorted((option for option in value if option is not None), key=canonical_json)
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


def _same(first: Any, second: Any) -> bool:
    """Whether two values are equal, if a mask may stand for any text."""
    if first == second:
        return True
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_same(first[key], second[key]) for key in first)
    if isinstance(first, list) and isinstance(second, list):
        # Masks change how a list sorts, so the items without one are compared as a set.
        plain = [{text for item in side if not MASK.search(text := str(item))} for side in (first, second)]
        return len(first) == len(second) and (
            all(map(_same, first, second)) or plain[0] < plain[1] or plain[1] < plain[0]
        )
    return _fits(first, second) or _fits(second, first)


def _fits(masked: Any, original: Any) -> bool:
    if not isinstance(masked, str) or len(pieces := MASK.split(masked)) == 1:
        return False
    text, at = str(original), len(pieces[0])
    for piece in pieces[1:-1]:
        if (at := text.find(piece, at)) < 0:
            return False
        at += len(piece)
    return text.startswith(pieces[0]) and text.endswith(pieces[-1], at)
