"""How much JSON holds. Three bytes of `{},` parse into 72, so a limit in bytes does not bound memory."""

from collections.abc import Iterator
from typing import Any

_PIECE = 2**16


def has_too_many_values(text: str, most: int) -> bool:
    if len(text) <= most or (_values(text) <= most and text.count('"') <= 4 * most):
        return False
    return count_values(text, most) > most


def count_values(text: str, most: int) -> int:
    """Without parsing, by the commas and brackets outside strings. It stops soon after `most`."""
    values = commas = opened = closed = quotes = 0
    for piece in _pieces(text):
        parts = piece.replace("\\\\", "").replace('\\"', "").split('"')
        outside = "".join(parts[quotes % 2 :: 2])
        commas += outside.count(",")
        opened += outside.count("{") + outside.count("[")
        closed += outside.count("}") + outside.count("]")
        quotes += len(parts) - 1
        # A value has at most four quotes, with its key.
        if (values := max(commas + max(opened, closed), quotes // 4)) > most:
            break
    return values


def _values(text: str) -> int:
    return text.count(",") + max(text.count("{") + text.count("["), text.count("}") + text.count("]"))


def _pieces(text: str) -> Iterator[str]:
    """Never cut inside an escape."""
    start = 0
    while piece := text[start : start + _PIECE]:
        if (len(piece) - len(piece.rstrip("\\"))) % 2:
            piece = text[start : start + _PIECE + 1]
        start += len(piece)
        yield piece


def is_too_deep(value: Any, most: int) -> bool:
    level = [value]
    for _ in range(most + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return False
        level = [
            child for item in containers for child in (item.values() if isinstance(item, dict) else item)
        ]
    return True
