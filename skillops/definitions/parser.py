"""A mapping in the shape of skill.yaml, as a manifest. The other formats are put in this shape first."""

from collections.abc import Callable
from typing import Any

import msgspec
from django.utils.translation import gettext as _

from skillops.core.errors import InvalidRequest
from skillops.definitions import field_values, names, schemas
from skillops.definitions.manifest import Behaviour, Details, Manifest
from skillops.definitions.problems import ProblemLog
from skillops.definitions.schema_keywords import Schema
from skillops.definitions.yaml_json import is_null, to_json_data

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
        names.validate(one, "depends_on") for one in field_values.name_list(value)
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
_SYNONYMS = {"timeout_ms": "timeout", "risk_level": "risk"}
_IN_API = ("endpoint", "method", "parameters", "timeout")
KEYS = (*_READERS, *_SYNONYMS, "api")


def manifest(data: Any, *, name: str = "", source: str = "") -> Manifest:
    """`name` is the route's, which one in `data` must agree with. Raises `Invalid` with every problem."""
    notes = ProblemLog()
    with notes.at(source):
        if not isinstance(data, dict):
            raise InvalidRequest(
                _("A definition must be a mapping with keys such as `name` and `description`.")
            )
        field_values.small_mapping(data)
    notes.refuse_if_any()
    given, unknown = _sorted_out(data, notes, source)
    found: dict[str, Any] = {}
    for key, (place, value) in given.items():
        with notes.at(source, place):
            found[key] = _READERS[key](value)
    listed = found.pop("aliases", {})
    if "parameters" in found or "parameters" not in given:
        with notes.at(source, "aliases"):
            spellings = _inline_aliases(given.get("parameters", ("", None))[1]) | listed
            found["aliases"] = schemas.aliases(spellings, found.get("parameters"))
    with notes.at(source, "name"):
        if name and found.setdefault("name", names.validate(name, "name")) != name.strip():
            words = {"body": found["name"], "route": name}
            raise InvalidRequest(_("The body names %(body)s, but the route names %(route)s.") % words)
        if not name and "name" not in given:
            raise InvalidRequest(_("A skill needs a name."))
    found["timeout_ms"], found["extra"] = found.get("timeout"), found.get("extra", {}) | unknown
    behaviour, details = (
        {key: found[key] for key in kind.__struct_fields__ if key in found} for kind in (Behaviour, Details)
    )
    if len(msgspec.json.encode(behaviour)) > MAX_BYTES:
        notes.error(source, "", _("A definition may take at most %d MiB.") % (MAX_BYTES >> 20))
    notes.refuse_if_any()
    return Manifest(
        name=found["name"],
        behaviour=Behaviour(**behaviour),
        details=Details(**details),
        declared_version=found.get("version", ""),
        source=source,
    )


def _sorted_out(
    data: dict[str, Any], notes: ProblemLog, source: str
) -> tuple[dict[str, tuple[str, Any]], dict[str, Any]]:
    """The known keys, each with where it stood and its value, and the unknown ones."""
    given: dict[str, tuple[str, Any]] = {}
    unknown: dict[str, Any] = {}
    entries = [("", str(key), value) for key, value in data.items() if key != "api"]
    if not is_null(data.get("api")):
        with notes.at(source, "api"):
            entries += [
                ("api.", str(key), value) for key, value in field_values.small_mapping(data["api"]).items()
            ]
    for prefix, written, value in entries:
        key = _SYNONYMS.get(written, written)
        with notes.at(source, prefix + written):
            if key not in _READERS or (prefix and key in ("name", "version", "description")):
                field_values.refuse_misspelling(key, _IN_API if prefix else KEYS)
                (unknown.setdefault("api", {}) if prefix else unknown)[written] = to_json_data(value)
            elif is_null(value):
                continue
            elif key in given:
                raise InvalidRequest(_("This is also given as `%s`. Keep one of them.") % given[key][0])
            else:
                given[key] = prefix + written, value
    return given, unknown


def _inline_aliases(parameters: Any) -> dict[str, Any]:
    if isinstance(parameters, list):
        fields = {field_values.line(one["name"]): one for one in parameters}
    else:
        fields = {} if parameters is None or schemas.is_schema(parameters) else parameters
    given = {name: one.get("aliases") for name, one in fields.items() if isinstance(one, dict)}
    return {name: spellings for name, spellings in given.items() if not is_null(spellings)}
