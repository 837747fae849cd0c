"""Parameters and results as JSON Schema, whether they were written as one or as a list of fields."""

import re
from typing import Any

import jsonschema_rs
from django.utils.translation import gettext as _

from skillops.core.errors import InvalidRequest
from skillops.definitions import field_values, yaml_json
from skillops.definitions.problems import ProblemLog
from skillops.definitions.schema_keywords import TYPES, Schema
from skillops.definitions.yaml_json import Unquoted, is_null

# The validator follows references by recursion.
MAX_REFERENCES = 500
MAX_FIELDS = 1000

_TYPE_NAMES = {"str": "string", "text": "string", "int": "integer", "long": "integer", "float": "number"}
_TYPE_NAMES |= {"double": "number", "bool": "boolean", "list": "array", "dict": "object", "map": "object"}
_FIELD_KEYS = ("name", "type", "required", "description", "enum", "default", "items", "properties", "aliases")
_MARKS = ("type", "$ref", "$schema", "anyOf", "oneOf", "allOf", "enum", "required")
_PROSE = ("description", "title", "pattern", "format")


def read(value: Any) -> Schema:
    """A JSON Schema, a list of fields, or fields by name."""
    yaml_json.to_json_data(value)  # bounds the depth
    return validate(value if is_schema(value) else _object(value))


def is_schema(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    marked = any(key in value and not isinstance(value[key], dict) for key in _MARKS)
    return marked or not value or "properties" in value or "additionalProperties" in value


def validate(value: Any) -> Schema:
    schema = resolve_scalars(value)
    if repr(schema).count("'$ref':") > MAX_REFERENCES:
        raise InvalidRequest(_("A schema may hold at most %d references.") % MAX_REFERENCES)
    try:
        jsonschema_rs.validator_for(schema, offline=True)
    except jsonschema_rs.ValidationError as error:
        path = ".".join(map(str, error.instance_path))
        if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Referencing):
            message = _("A reference must lead into this schema, since nothing is fetched: %s")
        elif error.instance_path[-1:] == ["type"]:
            words = {"choices": ", ".join(sorted(TYPES)), "value": str(error.instance)[:80]}
            raise InvalidRequest(
                _("This must be one of %(choices)s, not %(value)r.") % words, field=path
            ) from error
        else:
            message = _("This is not valid JSON Schema: %s")
        raise InvalidRequest(message % error.message[:300], field=path) from error
    except ValueError as error:
        raise InvalidRequest(_("This is not valid JSON Schema: %s") % str(error)[:300]) from error
    return schema


def resolve_scalars(schema: Any) -> Schema:
    yaml_json.to_json_data(schema)
    return yaml_json.to_json_data(_guided(schema))


def _guided(node: Any) -> Any:
    """A schema's type says what its unquoted YAML values mean: `1.10` is text for a string."""
    if isinstance(node, list):
        return [_guided(item) for item in node]
    if not isinstance(node, dict):
        return node
    kind, found = node.get("type"), {}
    for key, value in node.items():
        if key in ("enum", "const", "default") and isinstance(kind, str):
            found[key] = [_of(kind, one) for one in value] if isinstance(value, list) else _of(kind, value)
        elif key == "required" and isinstance(value, list):
            found[key] = [str(one) if isinstance(one, Unquoted) else one for one in value]
        else:
            found[key] = _of("string", value) if key in _PROSE and isinstance(value, Unquoted) else value
        found[key] = _guided(found[key])
    return found


def _of(kind: str, value: Any) -> Any:
    if not isinstance(value, Unquoted) or is_null(value):
        return value
    if kind in ("integer", "number") and re.fullmatch(r"0[0-9]{1,30}", value):
        return int(value)
    if kind == "boolean" and value.lower() in ("yes", "on", "no", "off"):
        return field_values.flag(value)
    return str(value) if kind == "string" else value


def _object(fields: Any) -> Schema:
    if isinstance(fields, dict):
        listed = [
            (name, {**(one if isinstance(one, dict) else {"type": one}), "name": name})
            for name, one in fields.items()
        ]
    elif isinstance(fields, list):
        listed = [(f"[{index}]", one) for index, one in enumerate(fields)]
    else:
        raise InvalidRequest(_("This must be a list of fields, or a JSON Schema."))
    if len(listed) > MAX_FIELDS:
        raise InvalidRequest(_("A list may have at most %d fields.") % MAX_FIELDS)
    notes, properties, required = ProblemLog(), dict[str, Schema](), []
    for place, one in listed:
        with notes.at(field=place):
            name = "" if is_null(field_values.mapping(one).get("name")) else field_values.line(one["name"])
            if not name or name in properties:
                raise InvalidRequest(_("Each field needs a name of its own."), field="name")
            properties[name] = {}
            # A list under `required` is JSON Schema's, about the field's own properties.
            is_flag = not is_null(one.get("required")) and not isinstance(one["required"], list)
            with notes.at(field=f"{place}.required"):
                required += [name] if is_flag and field_values.flag(one["required"]) else []
            properties[name] = _field({key: one[key] for key in one if key != "required" or not is_flag})
    notes.refuse_if_any()
    return {"type": "object", "properties": properties, **({"required": required} if required else {})}


def _field(given: dict[str, Any]) -> Schema:
    notes, schema = ProblemLog(), dict[str, Any]()
    for key, value in field_values.small_mapping(given).items():
        if is_null(value) and key not in (*_FIELD_KEYS, "const"):
            # Between braces, `required:true` and the words after a comma each become a key.
            notes.error(
                "", key, _("This key has no value. Put a space after `:`, and quote text with commas.")
            )
        if key in ("name", "aliases") or (is_null(value) and key not in ("default", "const")):
            continue
        with notes.at(field=key):
            if key == "type" and isinstance(value, str):
                word = value.strip().lower()
                schema[key] = _TYPE_NAMES.get(word, word)
            elif key == "items" and isinstance(value, str | dict):
                schema[key] = _field(value if isinstance(value, dict) else {"type": value})
            elif key == "properties" and (isinstance(value, list) or "required" not in given):
                schema |= {name: part for name, part in _object(value).items() if name != "type"}
            else:
                if key not in (*_FIELD_KEYS, "minProperties", "maxProperties"):
                    field_values.refuse_misspelling(key, _FIELD_KEYS)
                schema[key] = value
    notes.refuse_if_any()
    return schema


def aliases(given: Any, parameters: Schema | None) -> dict[str, dict[str, Any]]:
    """For each parameter, `other spelling: value`."""
    notes, found = ProblemLog(), dict[str, dict[str, Any]]()
    properties = (parameters or {}).get("properties", {})
    for name, spellings in field_values.mapping(given).items():
        with notes.at(field=name):
            if not isinstance(properties.get(name), dict):
                raise InvalidRequest(_("There is no such parameter."))
            found[name] = {
                alias: _allowed(alias, value, properties[name].get("enum"))
                for alias, value in field_values.mapping(spellings).items()
            }
    notes.refuse_if_any()
    return found


def _allowed(alias: str, value: Any, enum: list[Any] | None) -> Any:
    meanings = [yaml_json.to_json_data(value), *([str(value)] if isinstance(value, Unquoted) else [])]
    for meaning in meanings:
        if enum is None or meaning in enum:
            return meaning
    message = _("%r is not in the parameter's enum. Write each alias as `other spelling: value`.")
    raise InvalidRequest(message % str(value)[:80], field=alias)
