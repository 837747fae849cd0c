"""Flattens a JSON Schema into rows for a table, with the same paths that a diff uses."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from skillops.definitions import schema_diff
from skillops.definitions.schema_keywords import BRANCHES, Schema

MAX_ROWS = 300
_NOT_RULES = ("type", "description", "title", "properties", "required", "items", "$defs", "definitions")


@dataclass(frozen=True)
class Row:
    path: str
    type: str
    required: bool
    description: str
    rules: Schema  # the keywords without a column of their own, such as `minimum` and `enum`


def rows(schema: Schema) -> tuple[list[Row], bool]:
    """Return a row for each field, and whether there were more than MAX_ROWS."""
    first_rows = list(islice(_walk(schema, schema, "", ()), MAX_ROWS + 1))
    return first_rows[:MAX_ROWS], len(first_rows) > MAX_ROWS


def _walk(schema: Any, root: Schema, path: str, ancestors: tuple[int, ...]) -> Iterator[Row]:
    node = schema_diff.normalise(schema, root)
    node_id = id(node.get("properties", schema))
    if node_id in ancestors or len(ancestors) > schema_diff.MAX_DEPTH:  # a recursive schema
        return
    ancestors = (*ancestors, node_id)
    fields, required = schema_diff.fields_of(node)
    for name, field in fields.items():
        field_path = schema_diff.join_path(path, name)
        yield _row(field_path, schema_diff.normalise(field, root), root, name in required)
        yield from _walk(field, root, field_path, ancestors)
    if isinstance(items := node.get("items"), dict):
        item_row = _row(f"{path}[]", schema_diff.normalise(items, root), root, False)
        if item_row.description or item_row.rules:
            yield item_row
        yield from _walk(items, root, item_row.path, ancestors)


def _row(path: str, schema: Schema, root: Schema, required: bool) -> Row:
    type_name = _type(schema, root)
    if type_name == "array" and (item_type := _type(schema_diff.normalise(schema.get("items"), root), root)):
        type_name = f"({item_type})[]" if "|" in item_type else f"{item_type}[]"
    rules = {keyword: value for keyword, value in schema.items() if keyword not in _NOT_RULES}
    return Row(path, type_name, required, str(schema.get("description") or ""), rules)


def _type(schema: Schema, root: Schema) -> str:
    branches = [branch for key in BRANCHES if isinstance(schema.get(key), list) for branch in schema[key]]
    kinds = [schema.get("type"), *(schema_diff.normalise(branch, root).get("type") for branch in branches)]
    names = [str(name) for kind in kinds if kind for name in (kind if isinstance(kind, list) else [kind])]
    return " | ".join(dict.fromkeys(names))
