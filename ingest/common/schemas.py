"""Validating params against a JSON Schema."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from hashlib import blake2b
from typing import Any

import msgspec
from jsonschema_rs import FancyRegexOptions, JsonTextValidator, ValidationError, ValidationErrorKind

from skillops.definitions.schemas import MAX_REFERENCES

# Nested references can expand exponentially, and validating against such a schema would never finish.
MAX_EXPANDED_VALUES = 50_000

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
