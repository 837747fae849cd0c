"""Params that say whom a call acts for. They hold the caller's user id, whatever a model wrote."""

import json
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from skillops_sdk.loading.definitions import Definition
from skillops_sdk.results import SkillError

# A parameter for another person has another name, such as `to_user_id`.
_NAMES = {
    *("userid", "uid", "currentuserid", "callerid", "calleruserid", "fromuserid", "enduserid"),
    *("用户id", "用户编号", "当前用户id"),
}
# A key and its value, in text that only a lenient reader takes for JSON.
_PAIR = re.compile(r"""(?<![\w.-])([\w.-]++)\\*+["']?\s*+:\s*+\\*+["']?([^"'\\,}\]\s]*+)""")


def is_identity(definition: Definition | None, name: str, parent: str = "") -> bool:
    """In any spelling. `parent` is the name of the object that holds it, as in `{"user": {"id": 7}}`."""
    if definition and not parent and name in definition.other_users:
        return False
    names = _NAMES | {_plain(one) for one in definition.identity} if definition else _NAMES
    # A name may be a path, as `filter[user_id]` and `filter.user.id` are.
    steps = [_plain(step) for step in (parent, *re.split(r"[.\[/]", unicodedata.normalize("NFKC", name)))]
    return steps[-1] in names or "".join(steps[-2:]) in names or _plain(name) in names


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name)).casefold()


def without_identity_params(definition: Definition, schema: Any, parent: str = "") -> Any:
    """The schema without these params at any depth, since they are not a model's to fill in."""
    if isinstance(schema, list):
        return [without_identity_params(definition, one, parent) for one in schema]
    if not isinstance(schema, dict):
        return schema
    kept = dict(schema)
    for key in schema.keys() & {"items", "prefixItems", "additionalProperties", "allOf", "anyOf", "oneOf"}:
        kept[key] = without_identity_params(definition, schema[key], parent)
    if not definition.other_users:  # which may refer to the same definitions
        for key in schema.keys() & {"$defs", "definitions"}:
            kept[key] = {
                name: without_identity_params(definition, one, key) for name, one in schema[key].items()
            }
    if "properties" in schema:
        kept["properties"] = {
            name: one
            if not parent and name in definition.other_users
            else without_identity_params(definition, one, name)
            for name, one in schema["properties"].items()
            if not is_identity(definition, name, parent)
        }
    if isinstance(schema.get("required"), list):
        kept["required"] = [name for name in schema["required"] if not is_identity(definition, name, parent)]
    return kept


@dataclass(frozen=True)
class NestedIdentityCheck:
    """Checks the params below the top level."""

    definition: Definition
    user_id: str

    def value_for(self, path: tuple[str, ...]) -> str | None:
        """What to fill in for a declared field that was left out."""
        applies = len(path) > 1 and path[0] not in self.definition.other_users
        return self.user_id or None if applies and is_identity(self.definition, path[-1], path[-2]) else None

    def enforced(self, params: dict[str, Any], *, may_replace: bool) -> dict[str, Any]:
        """With the caller's id in each such param. Raises SkillError where another cannot be replaced."""
        return {
            name: value if name in self.definition.other_users else self._within(value, (name,), may_replace)
            for name, value in params.items()
        }

    def _within(self, value: Any, path: tuple[str, ...], may_replace: bool) -> Any:
        if isinstance(value, dict):
            return {name: self._field(item, (*path, name), may_replace) for name, item in value.items()}
        if isinstance(value, list):
            return [self._within(item, path, may_replace) for item in value]
        if isinstance(value, str):  # which is never rewritten
            for inner in _json_in(value):
                self._within(inner, path, may_replace=False)
        return value

    def _field(self, value: Any, path: tuple[str, ...], may_replace: bool) -> Any:
        if not is_identity(self.definition, path[-1], path[-2]):
            return self._within(value, path, may_replace)
        if type(value) in (str, int) and str(value) == self.user_id:
            return value
        if value in (None, "") or (may_replace and self.user_id):
            return self.user_id or value
        detail = (
            f"`{'.'.join(path)[:200]}` is not the caller's user id; if it may name someone else, "
            f"list `{path[0][:200]}` under `other_users` in skill.yaml"
        )
        raise SkillError("PERMISSION_DENIED", error_class="permission", detail=detail)


def _json_in(text: str) -> Iterator[Any]:
    """What a handler could read from the text."""
    if not (text := text.lstrip("\ufeff \t\r\n")).startswith(("{", "[", '"', "```")):
        return
    try:
        # Each pair apart, since readers differ in which of two equal keys they keep.
        yield json.loads(text, strict=False, object_pairs_hook=lambda pairs: [dict([one]) for one in pairs])
    except ValueError:
        if "{" in text:
            yield from ({name: value} for name, value in _PAIR.findall(text))
