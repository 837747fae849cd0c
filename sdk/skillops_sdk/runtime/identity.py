"""Identity params, which say whom a call acts for. They get the caller's id, whatever a model wrote.

In skill.yaml, `identity` names further such params, and `other_users` those that may name someone else.
"""

import json
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from skillops_sdk.loading.definitions import Definition
from skillops_sdk.results import SkillError

# Names that always mean the caller. A param for another person needs another name, such as `to_user_id`.
_IDENTITY_NAMES = {
    *("userid", "uid", "currentuserid", "callerid", "calleruserid", "fromuserid", "enduserid"),
    *("用户id", "用户编号", "当前用户id"),
}
# A key and its value, in text that only a lenient parser would read as JSON.
_PAIR = re.compile(r"""(?<![\w.-])([\w.-]++)\\*+["']?\s*+:\s*+\\*+["']?([^"'\\,}\]\s]*+)""")


def is_identity(definition: Definition | None, name: str, parent: str = "") -> bool:
    """Whether a param holds the caller's id. `parent` is its object's name, as in `{"user": {"id": 7}}`."""
    if definition and not parent and name in definition.other_users:
        return False
    names = _IDENTITY_NAMES.union(map(_normalized, definition.identity if definition else ()))
    # A name may be a path, as `filter[user_id]` and `filter.user.id` are.
    path = re.split(r"[.\[/]", unicodedata.normalize("NFKC", name))
    parts = [_normalized(part) for part in (parent, *path)]
    return parts[-1] in names or "".join(parts[-2:]) in names or _normalized(name) in names


def _normalized(name: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name)).casefold()


def without_identity_params(definition: Definition, schema: Any, parent: str = "") -> Any:
    """Remove identity params from a schema at any depth, since a model must not fill them in."""
    if isinstance(schema, list):
        return [without_identity_params(definition, item, parent) for item in schema]
    if not isinstance(schema, dict):
        return schema
    pruned = dict(schema)
    for key in schema.keys() & {"items", "prefixItems", "additionalProperties", "allOf", "anyOf", "oneOf"}:
        pruned[key] = without_identity_params(definition, schema[key], parent)
    if not definition.other_users:  # params under `other_users` may refer to these definitions
        for key in schema.keys() & {"$defs", "definitions"}:
            pruned[key] = {
                name: without_identity_params(definition, item, key) for name, item in schema[key].items()
            }
    if "properties" in schema:
        pruned["properties"] = {
            name: item
            if not parent and name in definition.other_users
            else without_identity_params(definition, item, name)
            for name, item in schema["properties"].items()
            if not is_identity(definition, name, parent)
        }
    if isinstance(schema.get("required"), list):
        pruned["required"] = [key for key in schema["required"] if not is_identity(definition, key, parent)]
    return pruned


@dataclass(frozen=True)
class NestedIdentityCheck:
    """Enforces identity params below the top level."""

    definition: Definition
    user_id: str

    def value_for(self, path: tuple[str, ...]) -> str | None:
        """Return the caller's id if a missing field at this path is an identity param, else None."""
        applies = len(path) > 1 and path[0] not in self.definition.other_users
        return self.user_id or None if applies and is_identity(self.definition, path[-1], path[-2]) else None

    def enforce(self, params: dict[str, Any], *, may_replace: bool) -> dict[str, Any]:
        """Put the caller's id in each identity param. Another id raises SkillError, unless `may_replace`."""
        names = [name for name in params if name not in self.definition.other_users]
        return params | {name: self._check_value(params[name], (name,), may_replace) for name in names}

    def _check_value(self, value: Any, path: tuple[str, ...], may_replace: bool) -> Any:
        if isinstance(value, dict):
            return {name: self._check_field(item, (*path, name), may_replace) for name, item in value.items()}
        if isinstance(value, list):
            return [self._check_value(item, path, may_replace) for item in value]
        if isinstance(value, str):  # JSON inside a string is checked, but never rewritten
            for inner in _json_in(value):
                self._check_value(inner, path, may_replace=False)
        return value

    def _check_field(self, value: Any, path: tuple[str, ...], may_replace: bool) -> Any:
        if not is_identity(self.definition, path[-1], path[-2]):
            return self._check_value(value, path, may_replace)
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
    """Yield what a handler could parse out of the text as JSON."""
    if not (text := text.lstrip("\ufeff \t\r\n")).startswith(("{", "[", '"', "```")):
        return
    try:
        # Keep duplicate keys, each in its own dict, since parsers differ in which duplicate they take.
        yield json.loads(text, strict=False, object_pairs_hook=lambda pairs: [dict([item]) for item in pairs])
    except ValueError:
        if "{" in text:
            yield from ({name: value} for name, value in _PAIR.findall(text))
