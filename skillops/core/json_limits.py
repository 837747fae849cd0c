"""Limits on the number and depth of the values in JSON.

A limit in bytes does not bound memory: the three bytes `{},` take 72 bytes once parsed.
"""

from collections.abc import Iterator
from typing import Any

_CHUNK_LENGTH = 2**16


def has_too_many_values(text: str, max_values: int) -> bool:
    if len(text) <= max_values:
        return False
    # A quick upper bound first, which also counts the commas and brackets inside strings.
    brackets = max(text.count("{") + text.count("["), text.count("}") + text.count("]"))
    may_exceed = text.count(",") + brackets > max_values or text.count('"') > 4 * max_values
    return may_exceed and count_values(text, max_values) > max_values


def count_values(text: str, max_values: int) -> int:
    """Count without parsing, by the commas and brackets outside strings. Stops soon after `max_values`."""
    values = commas = opened = closed = quotes = 0
    for chunk in _chunks(text):
        parts = chunk.replace("\\\\", "").replace('\\"', "").split('"')
        outside_strings = "".join(parts[quotes % 2 :: 2])
        commas += outside_strings.count(",")
        opened += outside_strings.count("{") + outside_strings.count("[")
        closed += outside_strings.count("}") + outside_strings.count("]")
        quotes += len(parts) - 1
        # A value has at most four quotes, with its key.
        if (values := max(commas + max(opened, closed), quotes // 4)) > max_values:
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


def is_too_deep(value: Any, max_depth: int) -> bool:
    level = [value]
    for _ in range(max_depth + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return False
        level = [item for node in containers for item in (node.values() if isinstance(node, dict) else node)]
    return True
