"""The values in a definition or a diff, for reading."""

from typing import Any

import msgspec
from django import template

from skillops.core import formatting

register = template.Library()
ONE_LINE = 70


@register.filter
def as_json(value: Any) -> str:
    text = msgspec.json.encode(value).decode()
    return msgspec.json.format(text, indent=2 if len(text) > ONE_LINE else 0)


@register.filter
def value_text(value: Any) -> str:
    """Text as itself, and anything else as JSON. Zero and false are values; the empty ones are not."""
    if value is None or value in ("", (), {}):
        return formatting.UNKNOWN
    return value if isinstance(value, str) else as_json(value)
