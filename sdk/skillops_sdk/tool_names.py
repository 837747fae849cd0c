"""The name of a tool that two servers share. A test checks that the server gives the same."""

import hashlib
import re

MAX_NAME_LENGTH = 64  # OpenAI's limit for the name of a tool


def qualified_name(server: str, tool: str) -> str:
    """Return SERVER__TOOL, which the registry and model providers accept wherever they accept TOOL."""
    prefix = re.sub(r"[^A-Za-z0-9_-]", "_", server)
    if server.isascii() and len(prefix) + 2 + len(tool) <= MAX_NAME_LENGTH:
        return f"{prefix}__{tool}"
    digest = hashlib.sha256(f"{server}\0{tool}".encode()).hexdigest()[:6]
    return f"{prefix[:16].strip('_')}_{digest}__{tool}"[:MAX_NAME_LENGTH]
