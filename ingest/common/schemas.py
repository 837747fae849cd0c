"""Checking params against a JSON Schema, and finding the tool definitions that a trace carries."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from hashlib import blake2b
from typing import Any

import msgspec
from jsonschema_rs import FancyRegexOptions, JsonTextValidator, ValidationError, ValidationErrorKind

from skillops.definitions.schemas import MAX_REFERENCES
from skillops.masking.json_documents import DEFINITION_ATTRIBUTES
from skillops.telemetry.spans import Span

Validator = JsonTextValidator
Tools = dict[str, "Schema | None"]

MAX_DEFINITIONS_BYTES = 512 * 1024
# A few references that each use the next twice would take years to follow.
MAX_EXPANDED = 50_000

_attributes = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_CUT = re.compile(r'…\[cut from \d+ bytes\]"$')
_GAP = "\ufffc"


class Schema:
    def __init__(self, source: dict[str, Any]) -> None:
        self._source = source
        self.validator = self._compile()

    @cached_property
    def discreet(self) -> Validator:
        """Its messages leave the value out."""
        return self._compile(mask=_GAP)

    @cached_property
    def digest(self) -> str:
        return blake2b(msgspec.json.encode(self._source), digest_size=6).hexdigest()

    def _compile(self, mask: str | None = None) -> Validator:
        patterns = FancyRegexOptions(backtrack_limit=20_000)
        return Validator(
            self._source, validate_formats=False, offline=True, pattern_options=patterns, mask=mask
        )


def compile_schema(schema: Any) -> Schema | None:
    """None for what is no usable schema. Nothing is fetched, and `format` is only an annotation."""
    if not isinstance(schema, dict) or repr(schema).count("'$ref':") > MAX_REFERENCES:
        return None
    with suppress(ValueError, RecursionError):
        if _expanded(schema, schema, {}) <= MAX_EXPANDED:
            return Schema(schema)
    return None


def _expanded(part: Any, root: Any, sizes: dict[str, int]) -> int:
    """How many values the schema holds with its references written out, each cycle once."""
    if not isinstance(part, dict):
        return 1 + sum(_expanded(one, root, sizes) for one in part) if isinstance(part, list) else 1
    size = 1 + sum(_expanded(one, root, sizes) for one in part.values())
    if isinstance(reference := part.get("$ref"), str):
        if reference not in sizes:
            sizes[reference], target = 1, root
            for step in reference.split("/")[1:]:
                target = target.get(step) if isinstance(target, dict) else None
            sizes[reference] = _expanded(target, root, sizes)
        size += sizes[reference]
    return size


def first_problem(schema: Schema, params: str) -> str:
    """The first thing wrong with the params, or "" if nothing is or it cannot be told."""
    error = first_error(schema.validator, params)
    return describe_error(error) if error else ""


def first_error(validator: Validator, params: str) -> ValidationError | None:
    try:
        validator.validate(params)
    except ValidationError as error:
        if not (is_truncated(params) or isinstance(error.kind, ValidationErrorKind.BacktrackLimitExceeded)):
            return error
    except ValueError:
        pass  # JSON that the validator cannot read, such as very deep nesting
    return None


def is_truncated(params: str) -> bool:
    return bool(_CUT.search(params[-50:]))


def describe_error(error: ValidationError, value: str = "", clean: Callable[[str], str] = str) -> str:
    """`value` goes where a discreet validator left a gap, and `clean` sees the rest before it is cut."""
    text = clean(error.message).replace(_GAP, value, 1)
    # The message starts with the value, which may be long, and ends with the rule.
    text = text if len(text) < 240 else f"{text[:80]}…{text[-150:]}"
    path = ".".join(clean(str(step)) for step in error.instance_path)[:100]
    return f"{path}: {text}" if path else text


def value_at(value: Any, path: Sequence[str | int]) -> Any:
    """What stands at the path, or as far along it as there is anything."""
    with suppress(LookupError, TypeError):
        for step in path:
            value = value[step]
    return value


def tools_defined_by(span: Span) -> Tools:
    tools: Tools = {}
    name = span.name if span.kind == "skill" else ""
    for key, value in _attributes(span.attributes).items():
        if key.endswith(DEFINITION_ATTRIBUTES) and len(value) <= MAX_DEFINITIONS_BYTES:
            tools.update(_read(bytes(value), name))
    return tools


@lru_cache(maxsize=256)
def _read(stored: bytes, own_name: str) -> Tools:
    try:
        value = msgspec.json.decode(stored)
        value = msgspec.json.decode(value) if isinstance(value, str) else value
    except (msgspec.DecodeError, RecursionError):
        return {}
    return {name: compile_schema(schema) for name, schema in _definitions(value, own_name)}


def _definitions(value: Any, own_name: str) -> Iterator[tuple[str, Any]]:
    """A list of tools, one tool, or the bare schema of the span's own tool."""
    for tool in value if isinstance(value, list) else [value]:
        tool = tool.get("function", tool) if isinstance(tool, dict) else None
        if not isinstance(tool, dict):
            continue
        if isinstance(tool.get("name"), str):
            yield tool["name"], tool.get("parameters") or tool.get("input_schema") or tool.get("inputSchema")
        elif own_name and (tool.get("type") == "object" or "properties" in tool):
            yield own_name, tool
