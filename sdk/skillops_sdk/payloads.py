"""The application's values as JSON."""

import dataclasses
import json
from datetime import date, time
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

# The server keeps 1 MiB of a field, and marks the cut.
MAX_CHARACTERS = 2**20
DEEPEST = 30  # of a value that JSON cannot hold as it is


def to_jsonable(value: Any) -> Any:
    """What JSON can hold of a value that it has no type for. Raises TypeError if there is no such thing."""
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal | UUID | PurePath):
        return str(value)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {one.name: getattr(value, one.name) for one in dataclasses.fields(value) if one.repr}
    if callable(getattr(type(value), "tolist", None)):  # numpy's numbers and arrays
        return value.tolist()
    if callable(getattr(type(value), "model_dump", None)):  # pydantic's models
        return value.model_dump(mode="json")
    raise TypeError(f"JSON cannot hold a {type(value).__name__}")


def _plain_or_named(value: Any) -> Any:
    # Not its repr, which may be slow, or show a client's credentials.
    try:
        return to_jsonable(value)
    except Exception:
        return f"<{type(value).__name__}>"


_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_plain_or_named).encode


def snapshot(value: Any) -> str:
    """JSON text of the value as it is now, whatever it is."""
    try:
        text = _encode(value)
    except Exception:  # a cycle, or a key that is no text
        text = _encode(_untangled(value, ()))
    if len(text) <= MAX_CHARACTERS:
        return text
    whole = value if isinstance(value, str) else text
    return _encode(f"{whole[:MAX_CHARACTERS]}…[cut from {len(whole)} characters]")


def _untangled(value: Any, above: tuple[int, ...]) -> Any:
    if id(value) in above or len(above) > DEEPEST:
        return "…"
    above = (*above, id(value))
    if isinstance(value, dict):
        return {safe_str(key): _untangled(item, above) for key, item in list(value.items())}
    if isinstance(value, list | tuple):
        return [_untangled(item, above) for item in value]
    if isinstance(value, int):
        return value if value.bit_length() < 2000 else "<int>"  # Python refuses to write out longer ones
    return value if isinstance(value, str | float | None) else _untangled(_plain_or_named(value), above)


def safe_str(value: object) -> str:
    try:
        return str(value)
    except Exception:
        return f"<{type(value).__name__}>"


def strict_json(value: Any) -> str:
    """Raises TypeError or ValueError for what JSON cannot hold."""
    return json.dumps(value, ensure_ascii=False, default=to_jsonable, allow_nan=False)


def canonical_json(value: Any) -> str:
    """The same for equal values, such as 5 and 5.0."""
    loaded = json.loads(json.dumps(value, default=to_jsonable), parse_float=_number)
    return json.dumps(loaded, sort_keys=True)


def _number(text: str) -> int | float:
    return int(number) if (number := float(text)).is_integer() else number
