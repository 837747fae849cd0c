"""Normalises the ids of traces, spans, sessions and end users."""

import re

MAX_LENGTH = 128

# The soft hyphen, zero-width characters, direction marks and the byte-order mark.
INVISIBLE = (
    "\u00ad\u200b\u200c\u200d\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2060\u2066\u2067\u2068\u2069\ufeff"
)
_PADDING = INVISIBLE + "".join(filter(str.isspace, map(chr, range(0x3001))))  # U+3000 is the last space

_HEX = re.compile(r"[0-9a-fA-F]{16}|[0-9a-fA-F]{32}")
_UUID = re.compile(r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")


def trimmed(text: str) -> str:
    """Strip the spaces and invisible characters around an id that someone typed or pasted."""
    return text.strip(_PADDING)


def canonical(identifier: str) -> str:
    """Return the stored form of a trace or span id: hex digits and UUIDs in lower case, without hyphens."""
    if _HEX.fullmatch(identifier):
        return identifier.lower()
    if _UUID.fullmatch(identifier):
        return identifier.replace("-", "").lower()
    return identifier
