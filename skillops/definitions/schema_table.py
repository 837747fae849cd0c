"""Flattens a JSON Schema into rows for a table, with the same paths that a diff uses."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from skillops.definitions import schema_diff
from skillops.definitions.schema_keywords import BRANCHES, Schema

MAX_ROWS = 300
_IN_COLUMNS = ("type", "description", "title", "properties", "required", "items", "$defs", "definitions")


@dataclass(frozen=True)
class Row:
    path: str
    type: str
    required: bool
    description: str
    rules: Schema  # every other keyword


def rows(schema: Schema) -> tuple[list[Row], bool]:
    """Return a row for each field, and whether there were more than MAX_ROWS."""
    first_rows = list(islice(_walk(schema, schema, "", ()), MAX_ROWS + 1))
    return first_rows[:MAX_ROWS], len(first_rows) > MAX_ROWS


def _walk(schema: Any, root: Schema, path: str, ancestors: tuple[int, ...]) -> Iterator[Row]:
    normalised = schema_diff.normalise(schema, root)
    identity = id(normalised.get("properties", schema))
    if identity in ancestors or len(ancestors) > schema_diff.MAX_DEPTH:  # it refers to itself
        return
    ancestors = (*ancestors, identity)
    fields, required = schema_diff.fields_of(normalised)
    for name, field in fields.items():
        field_path = schema_diff.join_path(path, name)
        yield _row(field_path, schema_diff.normalise(field, root), root, name in required)
        yield from _walk(field, root, field_path, ancestors)
    if isinstance(items := normalised.get("items"), dict):
        item = _row(f"{path}[]", schema_diff.normalise(items, root), root, False)
        if item.description or item.rules:
            yield item
        yield from _walk(items, root, item.path, ancestors)


def _row(path: str, schema: Schema, root: Schema, required: bool) -> Row:
    kind = _type(schema, root)
    if kind == "array" and (item := _type(schema_diff.normalise(schema.get("items"), root), root)):
        kind = f"({item})[]" if "|" in item else f"{item}[]"
    rules = {keyword: value for keyword, value in schema.items() if keyword not in _IN_COLUMNS}
    return Row(path, kind, required, str(schema.get("description") or ""), rules)


def _type(schema: Schema, root: Schema) -> str:
    branches = [branch for key in BRANCHES if isinstance(schema.get(key), list) for branch in schema[key]]
    kinds = [schema.get("type"), *(schema_diff.normalise(branch, root).get("type") for branch in branches)]
    names = [str(name) for kind in kinds if kind for name in (kind if isinstance(kind, list) else [kind])]
    return " | ".join(dict.fromkeys(names))
