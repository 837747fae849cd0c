"""Limits on the number and depth of the values in JSON.

A limit in bytes does not bound memory: the three bytes `{},` take 72 once parsed.
"""

from collections.abc import Iterator
from typing import Any

_CHUNK_LENGTH = 2**16


def has_too_many_values(text: str, limit: int) -> bool:
    if len(text) <= limit:
        return False
    # A quick upper bound first, which also counts the commas and brackets inside strings.
    brackets = max(text.count("{") + text.count("["), text.count("}") + text.count("]"))
    may_exceed = text.count(",") + brackets > limit or text.count('"') > 4 * limit
    return may_exceed and count_values(text, limit) > limit


def count_values(text: str, limit: int) -> int:
    """Count without parsing, by the commas and brackets outside strings. Stops soon after `limit`."""
    values = commas = opened = closed = quotes = 0
    for chunk in _chunks(text):
        parts = chunk.replace("\\\\", "").replace('\\"', "").split('"')
        outside_strings = "".join(parts[quotes % 2 :: 2])
        commas += outside_strings.count(",")
        opened += outside_strings.count("{") + outside_strings.count("[")
        closed += outside_strings.count("}") + outside_strings.count("]")
        quotes += len(parts) - 1
        # A value has at most four quotes, with its key.
        if (values := max(commas + max(opened, closed), quotes // 4)) > limit:
            break
    return values


def _chunks(text: str) -> Iterator[str]:
    """Split the text, but never in the middle of an escape."""
    start = 0
    while chunk := text[start : start + _CHUNK_LENGTH]:
        if (len(chunk) - len(chunk.rstrip("\\"))) % 2:
            chunk = text[start : start + _CHUNK_LENGTH + 1]
        start += len(chunk)
        yield chunk


def is_too_deep(value: Any, limit: int) -> bool:
    level = [value]
    for _ in range(limit + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return False
        level = [child for one in containers for child in (one.values() if isinstance(one, dict) else one)]
    return True
