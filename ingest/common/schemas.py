"""Validating params against a JSON Schema, and reading the tool definitions that spans carry."""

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

Tools = dict[str, "Schema | None"]  # by name; None for a tool without a usable schema

MAX_DEFINITIONS_BYTES = 512 * 1024
# Nested references can expand exponentially, and validating against such a schema would never finish.
MAX_EXPANDED_VALUES = 50_000

_decode_attributes = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_TRUNCATION_MARK = re.compile(r'…\[cut from \d+ bytes\]"$')
_PLACEHOLDER = "\ufffc"  # stands for the invalid value in the redacting validator's messages


class Schema:
    def __init__(self, source: dict[str, Any]) -> None:
        self._source = source
        self.validator = self._compile()

    @cached_property
    def redacting_validator(self) -> JsonTextValidator:
        """A validator whose messages have a placeholder instead of the invalid value."""
        return self._compile(mask=_PLACEHOLDER)

    @cached_property
    def digest(self) -> str:
        return blake2b(msgspec.json.encode(self._source), digest_size=6).hexdigest()

    def _compile(self, mask: str | None = None) -> JsonTextValidator:
        patterns = FancyRegexOptions(backtrack_limit=20_000)
        return JsonTextValidator(
            self._source, validate_formats=False, offline=True, pattern_options=patterns, mask=mask
        )


def compile_schema(schema: Any) -> Schema | None:
    """Return None if the schema is unusable. Remote references and `format` are not checked."""
    if not isinstance(schema, dict) or repr(schema).count("'$ref':") > MAX_REFERENCES:
        return None
    with suppress(ValueError, RecursionError):
        if _expanded_size(schema, schema, {}) <= MAX_EXPANDED_VALUES:
            return Schema(schema)
    return None


def _expanded_size(part: Any, root: Any, by_ref: dict[str, int]) -> int:
    """Count a schema's values with references inlined, each cycle once. `by_ref` caches the counts."""
    if not isinstance(part, dict):
        return 1 + sum(_expanded_size(item, root, by_ref) for item in part) if isinstance(part, list) else 1
    size = 1 + sum(_expanded_size(child, root, by_ref) for child in part.values())
    if isinstance(reference := part.get("$ref"), str):
        if reference not in by_ref:
            by_ref[reference], target = 1, root
            for key in reference.split("/")[1:]:
                target = target.get(key) if isinstance(target, dict) else None
            by_ref[reference] = _expanded_size(target, root, by_ref)
        size += by_ref[reference]
    return size


def first_problem(schema: Schema, params: str) -> str:
    """Describe the first validation error. Return "" if the params are valid or cannot be validated."""
    error = first_error(schema.validator, params)
    return describe_error(error) if error else ""


def first_error(validator: JsonTextValidator, params: str) -> ValidationError | None:
    try:
        validator.validate(params)
    except ValidationError as error:
        if not (is_truncated(params) or isinstance(error.kind, ValidationErrorKind.BacktrackLimitExceeded)):
            return error
    except ValueError:
        pass  # JSON that the validator cannot read, such as very deep nesting
    return None


def is_truncated(params: str) -> bool:
    return bool(_TRUNCATION_MARK.search(params[-50:]))


def describe_error(error: ValidationError, value: str = "", mask_text: Callable[[str], str] = str) -> str:
    """Format a validation error as `path: message`.

    `value` replaces the redacting validator's placeholder. `mask_text` runs before any text is shortened.
    """
    text = mask_text(error.message).replace(_PLACEHOLDER, value, 1)
    # The message starts with the value, which may be long, and ends with the rule.
    text = text if len(text) < 240 else f"{text[:80]}…{text[-150:]}"
    path = ".".join(mask_text(str(key)) for key in error.instance_path)[:100]
    return f"{path}: {text}" if path else text


def value_at(value: Any, path: Sequence[str | int]) -> Any:
    """Follow the path as far as it exists, and return the value there."""
    with suppress(LookupError, TypeError):
        for key in path:
            value = value[key]
    return value


def tools_defined_by(span: Span) -> Tools:
    tools: Tools = {}
    name = span.name if span.kind == "skill" else ""
    for key, value in _decode_attributes(span.attributes).items():
        if key.endswith(DEFINITION_ATTRIBUTES) and len(value) <= MAX_DEFINITIONS_BYTES:
            tools.update(_parse_tools(bytes(value), name))
    return tools


@lru_cache(maxsize=256)
def _parse_tools(attribute_json: bytes, skill_name: str) -> Tools:
    try:
        value = msgspec.json.decode(attribute_json)
        value = msgspec.json.decode(value) if isinstance(value, str) else value
    except (msgspec.DecodeError, RecursionError):
        return {}
    return {name: compile_schema(schema) for name, schema in _definitions(value, skill_name)}


def _definitions(value: Any, skill_name: str) -> Iterator[tuple[str, Any]]:
    """Yield (name, schema) from a list of tools, one tool, or the bare schema of the span's own tool."""
    for tool in value if isinstance(value, list) else [value]:
        tool = tool.get("function", tool) if isinstance(tool, dict) else None
        if not isinstance(tool, dict):
            continue
        if isinstance(tool.get("name"), str):
            yield tool["name"], tool.get("parameters") or tool.get("input_schema") or tool.get("inputSchema")
        elif skill_name and (tool.get("type") == "object" or "properties" in tool):
            yield skill_name, tool
