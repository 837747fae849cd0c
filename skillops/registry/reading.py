"""A mapping in the shape of skill.yaml, as a manifest. The other formats are put in this shape first."""

from collections.abc import Callable
from typing import Any

import msgspec
from django.utils.translation import gettext as _

from skillops.core.errors import InvalidRequest
from skillops.registry import names, schemas, values
from skillops.registry.documents import is_null, resolved
from skillops.registry.keywords import Schema
from skillops.registry.manifest import Behaviour, Details, Manifest
from skillops.registry.problems import Notes

MAX_BYTES = 2**20  # of one definition, as JSON


def _parameters(value: Any) -> Schema:
    schema = schemas.read(value)
    if schema.get("type", "object") != "object":
        raise InvalidRequest(_("The parameters as a whole must be of the type `object`."), field="type")
    return schema


_READERS: dict[str, Callable[[Any], Any]] = {
    "name": lambda value: names.checked(values.text(value), "name"),
    "version": lambda value: values.text(value) and names.checked(values.text(value), "version"),
    "description": values.text,
    "risk": values.risk,
    "parameters": _parameters,
    "result_schema": schemas.read,
    "result_version": values.line,
    "endpoint": lambda value: values.line(value, 2000),
    "method": values.line,
    "timeout": values.milliseconds,
    "idempotency": values.idempotency,
    "retry_on_timeout": values.flag,
    "depends_on": lambda value: tuple(names.checked(one, "depends_on") for one in values.lines(value)),
    "aliases": values.mapping,
    "instructions": values.text,
    "hints": values.data,
    "extra": values.data,
    "display_name": values.line,
    "owner": values.line,
    "systems": values.lines,
    "launch_date": values.day,
}
_SYNONYMS = {"timeout_ms": "timeout", "risk_level": "risk"}
_IN_API = ("endpoint", "method", "parameters", "timeout")
KEYS = (*_READERS, *_SYNONYMS, "api")


def manifest(data: Any, *, name: str = "", source: str = "") -> Manifest:
    """`name` is the route's, which one in `data` must agree with. Raises `Invalid` with every problem."""
    notes = Notes()
    with notes.at(source):
        if not isinstance(data, dict):
            raise InvalidRequest(
                _("A definition must be a mapping with keys such as `name` and `description`.")
            )
        values.keyed(data)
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
        if name and found.setdefault("name", names.checked(name, "name")) != name.strip():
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
    data: dict[str, Any], notes: Notes, source: str
) -> tuple[dict[str, tuple[str, Any]], dict[str, Any]]:
    """The known keys, each with where it stood and its value, and the unknown ones."""
    given: dict[str, tuple[str, Any]] = {}
    unknown: dict[str, Any] = {}
    entries = [("", str(key), value) for key, value in data.items() if key != "api"]
    if not is_null(data.get("api")):
        with notes.at(source, "api"):
            entries += [("api.", str(key), value) for key, value in values.keyed(data["api"]).items()]
    for prefix, written, value in entries:
        key = _SYNONYMS.get(written, written)
        with notes.at(source, prefix + written):
            if key not in _READERS or (prefix and key in ("name", "version", "description")):
                values.refuse_near_miss(key, _IN_API if prefix else KEYS)
                (unknown.setdefault("api", {}) if prefix else unknown)[written] = resolved(value)
            elif is_null(value):
                continue
            elif key in given:
                raise InvalidRequest(_("This is also given as `%s`. Keep one of them.") % given[key][0])
            else:
                given[key] = prefix + written, value
    return given, unknown


def _inline_aliases(parameters: Any) -> dict[str, Any]:
    if isinstance(parameters, list):
        fields = {values.line(one["name"]): one for one in parameters}
    else:
        fields = {} if parameters is None or schemas.is_schema(parameters) else parameters
    given = {name: one.get("aliases") for name, one in fields.items() if isinstance(one, dict)}
    return {name: spellings for name, spellings in given.items() if not is_null(spellings)}
