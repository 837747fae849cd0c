"""Reading parameters and results as JSON Schema, and validating values against them."""

import json
from functools import lru_cache
from itertools import islice
from typing import Any

import jsonschema_rs

from skillops_sdk.loading import LoadError, yaml_values
from skillops_sdk.loading.skill_yaml_rules import TEXT_KEYWORDS, TYPE_SYNONYMS, VALUE_KEYWORDS, is_schema

Schema = dict[str, Any]

MAX_PROBLEMS_SHOWN = 5


def read(declared: Any) -> Schema:
    """Read a JSON Schema, a list of fields, or a mapping of fields by name."""
    schema = _resolve_scalars(declared if is_schema(declared) else _object_schema(declared))
    try:
        _validator(json.dumps(schema))
    except (TypeError, ValueError) as error:
        raise LoadError(f"is not valid JSON Schema: {getattr(error, 'message', error)}") from error
    return schema


def problems(schema: Schema | None, value: Any) -> str:
    """Describe what is wrong with the value, or return "" if it is valid."""
    errors = islice(_validator(json.dumps(schema)).iter_errors(value), MAX_PROBLEMS_SHOWN) if schema else ()
    messages = ((".".join(map(str, error.instance_path)), error.message[:200]) for error in errors)
    return "; ".join(f"{place}: {message}" if place else message for place, message in messages)


@lru_cache(1024)
def _validator(schema: str) -> Any:
    return jsonschema_rs.validator_for(json.loads(schema), validate_formats=True, offline=True)


def aliases(declared: Any, top_level: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Map each parameter's other spellings to values, from its own `aliases` and the file's `aliases`."""
    fields = {} if declared is None or is_schema(declared) else _fields_by_name(declared)
    properties = {} if declared is None else read(declared).get("properties", {})
    by_param: dict[str, dict[str, Any]] = {}
    for name, spellings in ({name: item.get("aliases") for name, item in fields.items()} | top_level).items():
        if not isinstance(properties.get(name), dict):
            raise LoadError(f"names {name}, which is no parameter")
        enum = properties[name].get("enum")
        for spelling, value in yaml_values.mapping(spellings or {}).items():
            readings = (yaml_values.as_json(value), str(value))
            meanings = [reading for reading in readings if not enum or reading in enum]
            if not meanings:
                raise LoadError(f"gives {name} the value {str(value)!r}, which is not in its enum")
            by_param.setdefault(name, {})[spelling] = meanings[0]
    return by_param


def _fields_by_name(declared: Any) -> dict[str, dict[str, Any]]:
    if isinstance(declared, dict):
        return {name: item if isinstance(item, dict) else {"type": item} for name, item in declared.items()}
    if not isinstance(declared, list) or not all(isinstance(item, dict) for item in declared):
        raise LoadError("must be a list of fields, or a JSON Schema")
    fields = {yaml_values.text(item.get("name") or ""): item for item in declared}
    if len(fields) < len(declared) or "" in fields:
        raise LoadError("needs a name of its own for each field")
    return fields


def _object_schema(declared: Any) -> Schema:
    properties, required = {}, []
    for name, field in _fields_by_name(declared).items():
        # `required: true` marks this field. A list there is JSON Schema's, and names the field's properties.
        if field.get("required") is not None and not isinstance(field["required"], list):
            required += [name] if yaml_values.flag(field["required"]) else []
            field = {key: value for key, value in field.items() if key != "required"}
        properties[name] = _field_schema(field)
    return {"type": "object", "properties": properties} | ({"required": required} if required else {})


def _field_schema(field: dict[str, Any]) -> Schema:
    schema = {
        key: value
        for key, value in field.items()
        if key not in ("name", "aliases") and (value is not None or key in ("default", "const"))
    }
    if isinstance(kind := schema.get("type"), str):
        schema["type"] = TYPE_SYNONYMS.get(yaml_values.word(kind), yaml_values.word(kind))
    if isinstance(items := schema.get("items"), str | dict):
        schema["items"] = _field_schema(items if isinstance(items, dict) else {"type": items})
    if isinstance(props := schema.get("properties"), list) or (props is not None and "required" not in field):
        schema |= {key: value for key, value in _object_schema(props).items() if key != "type"}
    return schema


def _resolve_scalars(node: Any) -> Any:
    if isinstance(node, list):
        return [_resolve_scalars(item) for item in node]
    if not isinstance(node, dict):
        return yaml_values.as_json(node)
    schema = {}
    for key, value in node.items():
        if key in VALUE_KEYWORDS and isinstance(node.get("type"), str):
            schema[key] = yaml_values.as_json(value, node["type"])
        elif key in TEXT_KEYWORDS and isinstance(value, str):
            schema[key] = str(value)
        elif key == "required" and isinstance(value, list):
            schema[key] = yaml_values.as_json(value, "string")
        else:
            schema[key] = _resolve_scalars(value)
    return schema
