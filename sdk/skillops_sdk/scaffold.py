"""The files of a new skill."""

import json
import re
from pathlib import Path

DEFINITION = """\
name: {name}
version: 0.1.0
description: |
  What it does, when to choose it, and a request or two that it answers. A router reads this.
risk: low               # medium if it changes data; high for money, accounts or bulk messages
idempotency: read_only  # or idempotent, or key if a repeat would do harm
timeout: 3s
parameters:
  - name: text
    type: string
    required: true
    description: Any text
"""

HANDLER = """\
from skillops_sdk import SkillError


def handle(params):
    if not params["text"].strip():
        raise SkillError("EMPTY_TEXT", "There is nothing to count.")
    return {"characters": len(params["text"])}
"""


def create(root: Path, name: str) -> Path:
    """Raises ValueError or OSError."""
    if not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise ValueError(f"a name is up to 64 letters, digits, `_`, `-` and `.`, not {name!r}")
    if (folder := root / name).exists():
        raise ValueError(f"{folder} exists already")
    folder.mkdir(parents=True)
    (folder / "handler.py").write_text(HANDLER, encoding="utf-8")
    written = json.dumps(name) if name.lower() == "null" else name
    (folder / "skill.yaml").write_text(DEFINITION.format(name=written), encoding="utf-8")
    return folder
