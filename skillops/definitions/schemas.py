"""Reads parameters and results as JSON Schema, whether written as one or as a list of fields."""

from typing import Any

import jsonschema_rs
from django.utils.translation import gettext as _

from skillops.core.errors import InvalidRequest
from skillops.definitions import field_values, skill_yaml_rules, yaml_json
from skillops.definitions.problems import ProblemLog
from skillops.definitions.schema_keywords import TYPES, Schema
from skillops.definitions.skill_yaml_rules import Unquoted, is_null, is_schema, resolve

MAX_REFERENCES = 500  # the validator follows them by recursion
MAX_FIELDS = 1000

_FIELD_KEYS = ("name", "type", "required", "description", "enum", "default", "items", "properties", "aliases")


def read(value: Any) -> Schema:
    """Read a JSON Schema, a list of fields, or a mapping of fields by name."""
    yaml_json.to_json_data(value)  # called only to refuse a value that is nested too deeply
    return validate(value if is_schema(value) else _object_schema(value))


def validate(value: Any) -> Schema:
    schema = resolve_scalars(value)
    if repr(schema).count("'$ref':") > MAX_REFERENCES:
        raise InvalidRequest(_("A schema may hold at most %d references.") % MAX_REFERENCES)
    try:
        jsonschema_rs.validator_for(schema, offline=True)
    except jsonschema_rs.ValidationError as error:
        path = ".".join(map(str, error.instance_path))
        detail = error.message[:300]
        if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Referencing):
            message = _("A reference must lead into this schema, since nothing is fetched: %s") % detail
        elif error.instance_path[-1:] == ["type"]:
            placeholders = {"choices": ", ".join(sorted(TYPES)), "value": str(error.instance)[:80]}
            message = _("This must be one of %(choices)s, not %(value)r.") % placeholders
        else:
            message = _("This is not valid JSON Schema: %s") % detail
        raise InvalidRequest(message, field=path) from error
    except ValueError as error:
        raise InvalidRequest(_("This is not valid JSON Schema: %s") % str(error)[:300]) from error
    return schema


def resolve_scalars(schema: Any) -> Schema:
    """Give `Unquoted` YAML scalars the meaning that their schema's type asks for: `1.10` may be a string."""
    yaml_json.to_json_data(schema)  # called only to refuse a value that is nested too deeply
    return yaml_json.to_json_data(_resolve_by_type(schema))


def _resolve_by_type(node: Any) -> Any:
    if isinstance(node, list):
        return [_resolve_by_type(item) for item in node]
    if not isinstance(node, dict):
        return node
    json_type, schema = node.get("type"), {}
    for key, value in node.items():
        if key in skill_yaml_rules.VALUE_KEYWORDS and isinstance(json_type, str):
            is_list = isinstance(value, list)
            value = [resolve(item, json_type) for item in value] if is_list else resolve(value, json_type)
        elif key == "required" and isinstance(value, list):
            value = [str(name) if isinstance(name, Unquoted) else name for name in value]
        elif key in skill_yaml_rules.TEXT_KEYWORDS:
            value = resolve(value, "string")
        schema[key] = _resolve_by_type(value)
    return schema


def _object_schema(fields: Any) -> Schema:
    if isinstance(fields, dict):
        fields_with_paths = [
            (name, {**(field if isinstance(field, dict) else {"type": field}), "name": name})
            for name, field in fields.items()
        ]
    elif isinstance(fields, list):
        fields_with_paths = [(f"[{index}]", field) for index, field in enumerate(fields)]
    else:
        raise InvalidRequest(_("This must be a list of fields, or a JSON Schema."))
    if len(fields_with_paths) > MAX_FIELDS:
        raise InvalidRequest(_("A list may have at most %d fields.") % MAX_FIELDS)
    problems, properties, required = ProblemLog(), dict[str, Schema](), []
    for path, field in fields_with_paths:
        with problems.at(field=path):
            keywords = dict(field_values.mapping(field))
            name = "" if is_null(keywords.get("name")) else field_values.line(keywords["name"])
            if not name or name in properties:
                raise InvalidRequest(_("Each field needs a name of its own."), field="name")
            properties[name] = {}
            # `required` is a flag, unless it is a list: then it names the field's required properties.
            if not is_null(keywords.get("required")) and not isinstance(keywords["required"], list):
                with problems.at(field=f"{path}.required"):
                    required += [name] if field_values.flag(keywords.pop("required")) else []
            properties[name] = _field_schema(keywords)
    problems.refuse_if_any()
    return {"type": "object", "properties": properties, **({"required": required} if required else {})}


def _field_schema(keywords: dict[str, Any]) -> Schema:
    problems, schema = ProblemLog(), dict[str, Any]()
    for key, value in field_values.small_mapping(keywords).items():
        if is_null(value) and key not in (*_FIELD_KEYS, "const"):
            # In `{...}`, YAML reads `required:true`, and any words after a comma, as a key without a value.
            message = _("This key has no value. Put a space after `:`, and quote text with commas.")
            problems.error("", key, message)
        if key in ("name", "aliases") or (is_null(value) and key not in ("default", "const")):
            continue
        with problems.at(field=key):
            if key == "type" and isinstance(value, str):
                type_name = value.strip().lower()
                schema[key] = skill_yaml_rules.TYPE_SYNONYMS.get(type_name, type_name)
            elif key == "items" and isinstance(value, str | dict):
                schema[key] = _field_schema(value if isinstance(value, dict) else {"type": value})
            elif key == "properties" and (isinstance(value, list) or "required" not in keywords):
                schema |= {name: part for name, part in _object_schema(value).items() if name != "type"}
            else:
                if key not in (*_FIELD_KEYS, "minProperties", "maxProperties"):
                    field_values.refuse_misspelling(key, _FIELD_KEYS)
                schema[key] = value
    problems.refuse_if_any()
    return schema


def aliases(raw_aliases: Any, parameters: Schema | None) -> dict[str, dict[str, Any]]:
    """Read the aliases: for each parameter, a mapping from another spelling to a value of its enum."""
    problems, by_parameter = ProblemLog(), dict[str, dict[str, Any]]()
    properties = (parameters or {}).get("properties", {})
    for name, spellings in field_values.mapping(raw_aliases).items():
        with problems.at(field=name):
            if not isinstance(properties.get(name), dict):
                raise InvalidRequest(_("There is no such parameter."))
            by_parameter[name] = {
                alias: _alias_target(alias, value, properties[name].get("enum"))
                for alias, value in field_values.mapping(spellings).items()
            }
    problems.refuse_if_any()
    return by_parameter


def _alias_target(alias: str, value: Any, enum: list[Any] | None) -> Any:
    meanings = [yaml_json.to_json_data(value), *([str(value)] if isinstance(value, Unquoted) else [])]
    for meaning in meanings:
        if enum is None or meaning in enum:
            return meaning
    message = _("%r is not in the parameter's enum. Write each alias as `other spelling: value`.")
    raise InvalidRequest(message % str(value)[:80], field=alias)
