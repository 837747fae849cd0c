import re

MAX_LENGTH = 128

_HEX = re.compile(r"[0-9a-fA-F]{16}|[0-9a-fA-F]{32}")
_UUID = re.compile(r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")


def canonical(identifier: str) -> str:
    """One spelling for a trace or span id: hex digits and UUIDs in lower case, without hyphens."""
    if _HEX.fullmatch(identifier):
        return identifier.lower()
    if _UUID.fullmatch(identifier):
        return identifier.replace("-", "").lower()
    return identifier
