"""Parses a mapping in the shape of skill.yaml into a manifest. Other formats are converted to it first."""

from collections.abc import Callable
from typing import Any

import msgspec
from django.utils.translation import gettext as _

from skillops.core.errors import InvalidRequest
from skillops.definitions import field_values, names, schemas
from skillops.definitions.manifest import Behaviour, Details, Manifest
from skillops.definitions.problems import ProblemLog
from skillops.definitions.schema_keywords import Schema
from skillops.definitions.skill_yaml_rules import KEY_SYNONYMS, is_null, is_schema
from skillops.definitions.yaml_json import to_json_data

MAX_BYTES = 2**20  # of one definition, as JSON


def _parameters(value: Any) -> Schema:
    schema = schemas.read(value)
    if schema.get("type", "object") != "object":
        raise InvalidRequest(_("The parameters as a whole must be of the type `object`."), field="type")
    return schema


_READERS: dict[str, Callable[[Any], Any]] = {
    "name": lambda value: names.validate(field_values.text(value), "name"),
    "version": lambda value: field_values.text(value) and names.validate(field_values.text(value), "version"),
    "description": field_values.text,
    "risk": field_values.risk,
    "parameters": _parameters,
    "result_schema": schemas.read,
    "result_version": field_values.line,
    "endpoint": lambda value: field_values.line(value, 2000),
    "method": field_values.line,
    "timeout": field_values.milliseconds,
    "idempotency": field_values.idempotency,
    "retry_on_timeout": field_values.flag,
    "depends_on": lambda value: tuple(
        names.validate(item, "depends_on") for item in field_values.name_list(value)
    ),
    "aliases": field_values.mapping,
    "instructions": field_values.text,
    "hints": field_values.json_object,
    "extra": field_values.json_object,
    "display_name": field_values.line,
    "owner": field_values.line,
    "systems": field_values.name_list,
    "launch_date": field_values.day,
}
_API_KEYS = ("endpoint", "method", "parameters", "timeout")  # usually nested under skill.yaml's key `api`
KEYS = (*_READERS, *KEY_SYNONYMS, "api")


def manifest(data: Any, *, name: str = "", source: str = "") -> Manifest:
    """Parse a definition, or raise an error that lists every problem.

    `name` is the skill's name in the request's URL, if any. A name in `data` must match it.
    """
    problems = ProblemLog()
    with problems.at(source):
        if not isinstance(data, dict):
            message = _("A definition must be a mapping with keys such as `name` and `description`.")
            raise InvalidRequest(message)
        field_values.small_mapping(data)
    problems.refuse_if_any()
    raw_fields, extra = _split_keys(data, problems, source)
    parsed: dict[str, Any] = {}
    for key, (path, value) in raw_fields.items():
        with problems.at(source, path):
            parsed[key] = _READERS[key](value)
    listed_aliases = parsed.pop("aliases", {})
    if "parameters" in parsed or "parameters" not in raw_fields:
        with problems.at(source, "aliases"):
            spellings = _inline_aliases(raw_fields.get("parameters", ("", None))[1]) | listed_aliases
            parsed["aliases"] = schemas.aliases(spellings, parsed.get("parameters"))
    with problems.at(source, "name"):
        if name and parsed.setdefault("name", names.validate(name, "name")) != name.strip():
            placeholders = {"body": parsed["name"], "route": name}
            raise InvalidRequest(_("The body names %(body)s, but the route names %(route)s.") % placeholders)
        if not name and "name" not in raw_fields:
            raise InvalidRequest(_("A skill needs a name."))
    # Only a name is read. Teams also use this key for notes of their own, such as a list of systems.
    if isinstance(upstream := extra.get("upstream"), str) and upstream and upstream.isprintable():
        parsed["upstream"] = extra.pop("upstream")
    parsed["timeout_ms"], parsed["extra"] = parsed.get("timeout"), parsed.get("extra", {}) | extra
    behaviour, details = (
        {key: parsed[key] for key in cls.__struct_fields__ if key in parsed} for cls in (Behaviour, Details)
    )
    if len(msgspec.json.encode(behaviour)) > MAX_BYTES:
        problems.error(source, "", _("A definition may take at most %d MiB.") % (MAX_BYTES >> 20))
    problems.refuse_if_any()
    version = parsed.get("version", "")
    return Manifest(parsed["name"], Behaviour(**behaviour), Details(**details), version, source)


def _split_keys(
    data: dict[str, Any], problems: ProblemLog, source: str
) -> tuple[dict[str, tuple[str, Any]], dict[str, Any]]:
    """Return the known keys, each with its path as written and its value, and the unknown keys."""
    raw_fields: dict[str, tuple[str, Any]] = {}
    extra: dict[str, Any] = {}
    entries = [("", str(key), value) for key, value in data.items() if key != "api"]
    if not is_null(data.get("api")):
        with problems.at(source, "api"):
            api = field_values.small_mapping(data["api"])
            entries += [("api.", str(key), value) for key, value in api.items()]
    for prefix, spelling, value in entries:
        key = KEY_SYNONYMS.get(spelling, spelling)
        with problems.at(source, prefix + spelling):
            if key not in _READERS or (prefix and key in ("name", "version", "description")):
                field_values.refuse_misspelling(key, _API_KEYS if prefix else KEYS)
                (extra.setdefault("api", {}) if prefix else extra)[spelling] = to_json_data(value)
            elif is_null(value):
                continue
            elif key in raw_fields:
                raise InvalidRequest(_("This is also given as `%s`. Keep one of them.") % raw_fields[key][0])
            else:
                raw_fields[key] = prefix + spelling, value
    return raw_fields, extra


def _inline_aliases(parameters: Any) -> dict[str, Any]:
    """The aliases that are written inside the parameters' own fields, by parameter name."""
    if isinstance(parameters, list):
        fields = {field_values.line(field["name"]): field for field in parameters}
    else:
        fields = {} if parameters is None or is_schema(parameters) else parameters
    aliases = {name: field.get("aliases") for name, field in fields.items() if isinstance(field, dict)}
    return {name: spellings for name, spellings in aliases.items() if not is_null(spellings)}
