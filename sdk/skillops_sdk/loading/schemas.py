"""Parameters and results as JSON Schema, from any of the ways in which skill.yaml writes them."""

import json
from functools import lru_cache
from itertools import islice
from typing import Any

import jsonschema_rs

from skillops_sdk.loading import yaml_values
from skillops_sdk.loading.errors import LoadError

Schema = dict[str, Any]

PROBLEMS_SHOWN = 5

_SPELLINGS = {
    "string": ("str", "text"),
    "integer": ("int", "long"),
    "number": ("float", "double"),
    "boolean": ("bool",),
    "array": ("list",),
    "object": ("dict", "map"),
}
_TYPES = {spelling: kind for kind, spellings in _SPELLINGS.items() for spelling in spellings}
# Under these a schema has no mapping, and a field of that name has one.
_KEYWORDS = {"type", "$ref", "$schema", "anyOf", "oneOf", "allOf", "enum", "required"}


def read(written: Any) -> Schema:
    schema = _typed(written if _is_schema(written) else _of_fields(written))
    try:
        _validator(json.dumps(schema))
    except (TypeError, ValueError) as error:
        raise LoadError(f"is not valid JSON Schema: {getattr(error, 'message', error)}") from error
    return schema


def problems(schema: Schema | None, value: Any) -> str:
    """Empty if the value is valid."""
    errors = islice(_validator(json.dumps(schema)).iter_errors(value), PROBLEMS_SHOWN) if schema else ()
    found = ((".".join(map(str, error.instance_path)), error.message[:200]) for error in errors)
    return "; ".join(f"{place}: {message}" if place else message for place, message in found)


@lru_cache(1024)
def _validator(schema: str) -> Any:
    return jsonschema_rs.validator_for(json.loads(schema), validate_formats=True, offline=True)


def aliases(written: Any, listed: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """For each parameter, `other spelling: value`, from its own field and from the key `aliases`."""
    fields = {} if written is None or _is_schema(written) else _by_name(written)
    properties = {} if written is None else read(written).get("properties", {})
    found: dict[str, dict[str, Any]] = {}
    for name, spellings in ({name: one.get("aliases") for name, one in fields.items()} | listed).items():
        if not isinstance(properties.get(name), dict):
            raise LoadError(f"names {name}, which is no parameter")
        allowed = properties[name].get("enum")
        for spelling, value in yaml_values.mapping(spellings or {}).items():
            meanings = [
                one for one in (yaml_values.as_json(value), str(value)) if not allowed or one in allowed
            ]
            if not meanings:
                raise LoadError(f"gives {name} the value {str(value)!r}, which is not in its enum")
            found.setdefault(name, {})[spelling] = meanings[0]
    return found


def _is_schema(written: Any) -> bool:
    if not isinstance(written, dict):
        return False
    plain = {key for key, value in written.items() if not isinstance(value, dict)}
    return bool(not written or plain & _KEYWORDS or written.keys() & {"properties", "additionalProperties"})


def _by_name(written: Any) -> dict[str, dict[str, Any]]:
    if isinstance(written, dict):
        return {name: one if isinstance(one, dict) else {"type": one} for name, one in written.items()}
    if not isinstance(written, list) or not all(isinstance(one, dict) for one in written):
        raise LoadError("must be a list of fields, or a JSON Schema")
    fields = {yaml_values.text(one.get("name") or ""): one for one in written}
    if len(fields) < len(written) or "" in fields:
        raise LoadError("needs a name of its own for each field")
    return fields


def _of_fields(written: Any) -> Schema:
    properties, required = {}, []
    for name, field in _by_name(written).items():
        # A list under `required` is JSON Schema's, about the field's own properties.
        if field.get("required") is not None and not isinstance(field["required"], list):
            required += [name] if yaml_values.flag(field["required"]) else []
            field = {key: value for key, value in field.items() if key != "required"}
        properties[name] = _of_field(field)
    return {"type": "object", "properties": properties} | ({"required": required} if required else {})


def _of_field(field: dict[str, Any]) -> Schema:
    schema = {
        key: value
        for key, value in field.items()
        if key not in ("name", "aliases") and (value is not None or key in ("default", "const"))
    }
    if isinstance(kind := schema.get("type"), str):
        schema["type"] = _TYPES.get(yaml_values.word(kind), yaml_values.word(kind))
    if isinstance(items := schema.get("items"), str | dict):
        schema["items"] = _of_field(items if isinstance(items, dict) else {"type": items})
    if isinstance(inner := schema.get("properties"), list) or (inner is not None and "required" not in field):
        schema |= {key: value for key, value in _of_fields(inner).items() if key != "type"}
    return schema


def _typed(node: Any) -> Any:
    if isinstance(node, list):
        return [_typed(item) for item in node]
    if not isinstance(node, dict):
        return yaml_values.as_json(node)
    typed = {}
    for key, value in node.items():
        if key in ("enum", "const", "default") and isinstance(node.get("type"), str):
            typed[key] = yaml_values.as_json(value, node["type"])
        elif key in ("description", "title", "pattern", "format") and isinstance(value, str):
            typed[key] = str(value)
        elif key == "required" and isinstance(value, list):
            typed[key] = yaml_values.as_json(value, "string")
        else:
            typed[key] = _typed(value)
    return typed
