"""Lists the changes between two JSON Schemas by path, and marks those that break a caller.

A change breaks callers if the parameters accept fewer values, or if the result can hold more values.
"""

from dataclasses import dataclass
from itertools import count
from typing import Any, Literal
from urllib.parse import unquote

import msgspec
from django.utils.translation import gettext as _

from skillops.definitions import schema_keywords
from skillops.definitions.schema_keywords import Schema, canonical_json

Side = Literal["parameters", "result_schema"]
Kind = Literal["added", "removed", "changed"]

MAX_STEPS = 10_000  # subschemas compared plus changes found, before the comparison gives up
MAX_DEPTH = 60
_STRUCTURE_KEYWORDS = ("properties", "required", "$defs", "definitions")


@dataclass(frozen=True)
class SchemaChange:
    side: Side
    path: str  # such as `items[].sku`; empty for the whole schema
    kind: Kind
    keyword: str  # empty when a whole field is added or removed
    before: Any
    after: Any
    breaking: bool
    reason: str  # a sentence that describes the change, whether or not it is breaking


def changes(side: Side, old: Schema | None, new: Schema | None) -> list[SchemaChange]:
    # An absent schema counts as having no fields and the other schema's type, so no change of type is listed.
    empty_schema = {key: value for key, value in (old or new or {}).items() if key == "type"}
    comparer = _Comparer(side, old or empty_schema, new or empty_schema)
    comparer.compare(*comparer.roots, "", 0)
    if comparer.gave_up:
        reason = _("The schemas are too large to compare in full, so more may break.")
        comparer.add("", "changed", "", None, None, True, reason)
    return comparer.changes


class _Comparer:
    """Walks two schemas together, and collects the changes."""

    def __init__(self, side: Side, old: Schema, new: Schema) -> None:
        self.side, self.roots, self.is_input = side, (old, new), side == "parameters"
        self.changes: list[SchemaChange] = []
        self.open_pairs: set[tuple[int, int]] = set()  # ids of the subschemas now being compared
        self.steps, self.gave_up = 0, False

    def add(self, *fields: Any) -> None:
        self.changes.append(SchemaChange(self.side, *fields))  # path, kind, keyword, before, after, ...

    def compare(self, raw_old: Any, raw_new: Any, path: str, depth: int) -> None:
        self.steps += 1
        if self.steps + len(self.changes) > MAX_STEPS or depth > MAX_DEPTH:
            self.gave_up = True
            return
        old, new = normalise(raw_old, self.roots[0]), normalise(raw_new, self.roots[1])
        # A schema that refers to itself is compared once.
        pair = id(old.get("properties", raw_old)), id(new.get("properties", raw_new))
        if pair in self.open_pairs:
            return
        self.open_pairs.add(pair)
        for keyword in {**old, **new}:
            if keyword not in _STRUCTURE_KEYWORDS:
                self.compare_keyword(keyword, old, new, path, depth + 1)
        self.compare_fields(old, new, path, depth + 1)
        self.open_pairs.remove(pair)

    def compare_keyword(self, keyword: str, old: Schema, new: Schema, path: str, depth: int) -> None:
        before, after = old.get(keyword), new.get(keyword)
        if keyword in ("items", "additionalProperties") and type(before) is type(after) is dict:
            self.compare(before, after, f"{path}[]" if keyword == "items" else join_path(path, "*"), depth)
        elif keyword in schema_keywords.BRANCHES and (pairs := _pair_branches(before, after)):
            for pair in pairs:
                self.compare(*pair, path, depth)
        elif canonical_json(before) != canonical_json(after):
            narrows, widens = schema_keywords.effect(keyword, before, after)
            # Extra properties in a result break nothing, since callers ignore fields that they do not know.
            breaking = narrows if self.is_input else widens and keyword != "additionalProperties"
            reason = self.explain(keyword, before, after, path, breaking)
            self.add(path, "changed", keyword, before, after, breaking, reason)

    def explain(self, keyword: str, before: Any, after: Any, path: str, breaking: bool) -> str:
        path = path or (_("The input") if self.is_input else _("The result"))
        words = {"path": path, "keyword": keyword, "before": _shorten(before), "after": _shorten(after)}
        if not breaking:
            return _("%(path)s: %(keyword)s changed from %(before)s to %(after)s.") % words
        if keyword == "enum" and isinstance(before, list) and isinstance(after, list):
            wider_enum, narrower_enum = (before, after) if self.is_input else (after, before)
            narrower_json = set(map(canonical_json, narrower_enum))
            extra_values = [value for value in wider_enum if canonical_json(value) not in narrower_json]
            words["values"] = _shorten(extra_values).strip("[]")
            if self.is_input:
                return _("%(path)s no longer accepts %(values)s.") % words
            return _("%(path)s may now be %(values)s, which callers have not seen.") % words
        if self.is_input:
            return _("%(path)s may refuse more values: %(keyword)s was %(before)s, and is %(after)s.") % words
        return _("%(path)s may hold new values: %(keyword)s was %(before)s, and is %(after)s.") % words

    def compare_fields(self, old: Schema, new: Schema, path: str, depth: int) -> None:
        (before, old_required), (after, new_required) = fields_of(old), fields_of(new)
        for name in {**before, **after}:
            field = join_path(path, name)
            was_required, is_required = name in old_required, name in new_required
            if name not in after:
                reason = self.explain_removed() % {"path": field}
                self.add(field, "removed", "", before[name], None, True, reason)
            elif name not in before:
                reason = self.explain_added(is_required) % {"path": field}
                self.add(field, "added", "", None, after[name], is_required and self.is_input, reason)
            else:
                if was_required != is_required:
                    reason = self.explain_required(is_required) % {"path": field}
                    breaking = is_required == self.is_input
                    self.add(field, "changed", "required", was_required, is_required, breaking, reason)
                self.compare(before[name], after[name], field, depth)

    def explain_removed(self) -> str:
        if self.is_input:
            return _("The parameter %(path)s is removed, but callers may still send it.")
        return _("The result no longer has %(path)s, but callers may still read it.")

    def explain_added(self, required: bool) -> str:
        if not self.is_input:
            return _("The result has a new field, %(path)s.")
        if required:
            return _("The new parameter %(path)s is required, so calls without it fail.")
        return _("The new parameter %(path)s is optional.")

    def explain_required(self, required: bool) -> str:
        if self.is_input and required:
            return _("The parameter %(path)s is now required, so calls without it fail.")
        if self.is_input:
            return _("The parameter %(path)s is now optional.")
        if required:
            return _("The result now always has %(path)s.")
        return _("The result may now lack %(path)s.")


def fields_of(schema: Schema) -> tuple[Schema, set[str]]:
    """An object schema's properties, and the names of the required ones."""
    properties, required = schema.get("properties"), schema.get("required")
    names = list(map(str, required)) if isinstance(required, list) else []
    fields = properties if isinstance(properties, dict) else {}
    return fields | {name: {} for name in names if name not in fields}, set(names)


def _pair_branches(before: Any, after: Any) -> list[tuple[Any, Any]]:
    """Pair the branches of an `anyOf` or the like, equal branches first. Empty if the counts differ."""
    if not (isinstance(before, list) and isinstance(after, list)):
        return []
    old, new = ({canonical_json(branch): branch for branch in side} for side in (before, after))
    if len(old) != len(new):
        return []
    changed = [old[key] for key in old if key not in new], [new[key] for key in new if key not in old]
    return [(old[key], new[key]) for key in old if key in new] + list(zip(*changed, strict=True))


def normalise(schema: Any, root: Schema) -> Schema:
    """Follow references, and rewrite `const` as `enum` and Pydantic's optional values as a list of types."""
    if not isinstance(schema, dict):
        return {"type": []} if schema is False else {}
    schema, nullable = dict(schema), False
    for _hop in range(10):  # bounded, since references may form a cycle
        branches = schema.get("anyOf")
        if isinstance(target := _resolve_reference(schema.get("$ref"), root), dict):
            del schema["$ref"]
            schema = target | schema
        elif isinstance(branches, list) and len(branches) == 2 and {"type": "null"} in branches:
            non_null = branches[branches[0] == {"type": "null"}]
            del schema["anyOf"]
            schema, nullable = (non_null if isinstance(non_null, dict) else {}) | schema, True
        else:
            break
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    if nullable and (json_type := schema.get("type")):
        schema["type"] = [*(json_type if isinstance(json_type, list) else [json_type]), "null"]
    return schema


def _resolve_reference(reference: Any, root: Schema) -> Any:
    if not isinstance(reference, str) or reference[:2] not in ("#", "#/"):
        return None
    target: Any = root
    for part in unquote(reference).split("/")[1:]:
        children = dict(zip(map(str, count()), target, strict=False)) if isinstance(target, list) else target
        key = part.replace("~1", "/").replace("~0", "~")  # JSON Pointer's escapes
        target = children.get(key) if isinstance(children, dict) else None
    return target


def join_path(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _shorten(value: Any) -> str:
    text = _("unset") if value is None else msgspec.json.format(msgspec.json.encode(value), indent=0).decode()
    return text if len(text) <= 80 else f"{text[:79]}…"
