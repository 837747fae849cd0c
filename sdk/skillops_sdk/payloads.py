"""Encoding the application's values as JSON."""

import dataclasses
import json
from datetime import date, time
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

MAX_CHARACTERS = 2**20  # the server keeps 1 MiB of a field, and marks it as truncated
MAX_SANITIZED_DEPTH = 30


def to_jsonable(value: Any) -> Any:
    """Convert a value of a type that JSON lacks. Raises TypeError if that is not possible."""
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal | UUID | PurePath):
        return str(value)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.repr}
    if callable(getattr(type(value), "tolist", None)):  # numpy's numbers and arrays
        return value.tolist()
    if callable(getattr(type(value), "model_dump", None)):  # pydantic's models
        return value.model_dump(mode="json")
    raise TypeError(f"JSON cannot hold a {type(value).__name__}")


def _jsonable_or_type_name(value: Any) -> Any:
    # Never fall back to repr, which may be slow or reveal a client's credentials.
    try:
        return to_jsonable(value)
    except Exception:
        return f"<{type(value).__name__}>"


_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_jsonable_or_type_name).encode


def snapshot(value: Any) -> str:
    """Encode the value as JSON now, before it can change. Never raises, and truncates long text."""
    try:
        text = _encode(value)
    except Exception:  # a cycle, or a key that is not a string
        text = _encode(_sanitize(value, ()))
    if len(text) <= MAX_CHARACTERS:
        return text
    full_text = value if isinstance(value, str) else text
    return _encode(f"{full_text[:MAX_CHARACTERS]}…[cut from {len(full_text)} characters]")


def _sanitize(value: Any, ancestors: tuple[int, ...]) -> Any:
    """Copy a value without cycles, keys that are not strings, and whatever else JSON cannot encode."""
    if id(value) in ancestors or len(ancestors) > MAX_SANITIZED_DEPTH:
        return "…"
    ancestors = (*ancestors, id(value))
    if isinstance(value, dict):
        return {safe_str(key): _sanitize(item, ancestors) for key, item in list(value.items())}
    if isinstance(value, list | tuple):
        return [_sanitize(item, ancestors) for item in value]
    if isinstance(value, int):
        return value if value.bit_length() < 2000 else "<int>"  # Python refuses to write out longer ones
    if isinstance(value, str | float | None):
        return value
    return _sanitize(_jsonable_or_type_name(value), ancestors)


def safe_str(value: object) -> str:
    try:
        return str(value)
    except Exception:
        return f"<{type(value).__name__}>"


def strict_json(value: Any) -> str:
    """Encode the value. Raises TypeError or ValueError for what JSON cannot hold."""
    return json.dumps(value, ensure_ascii=False, default=to_jsonable, allow_nan=False)


def canonical_json(value: Any) -> str:
    """Encode so that equal values, such as 5 and 5.0, give the same text."""
    normalized = json.loads(json.dumps(value, default=to_jsonable), parse_float=_number)
    return json.dumps(normalized, sort_keys=True)


def _number(text: str) -> int | float:
    return int(number) if (number := float(text)).is_integer() else number
