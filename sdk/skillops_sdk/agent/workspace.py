"""The variables that hold a request's results, so that a model can refer to them by name."""

import re
from dataclasses import dataclass, field
from typing import Any

from skillops_sdk import payloads

_REFERENCE = re.compile(r"\$([^\W\d]\w*)((?:\.\w+)*)")
_INDEX = re.compile(r"\[(\d+)\]")
MAX_OUTLINE_KEYS = 20


@dataclass
class Workspace:
    task: dict[str, Any] = field(default_factory=dict)  # variables of this request only
    user: dict[str, Any] = field(default_factory=dict)  # the session's variables

    def __getitem__(self, name: str) -> Any:
        return self.task[name]

    def resolve(self, value: Any, *, user_too: bool = True) -> Any:
        """Replace `$name.key.0` with that part of a task variable, and `$user.key` with a session variable.

        Other text is unchanged. Raises LookupError if a variable has no such part.
        """
        if isinstance(value, dict):
            return {key: self.resolve(item, user_too=user_too) for key, item in value.items()}
        if isinstance(value, list):
            return [self.resolve(item, user_too=user_too) for item in value]
        variables = self.task | {"user": self.user} if user_too else self.task
        found = _REFERENCE.fullmatch(_INDEX.sub(r".\1", value)) if isinstance(value, str) else None
        if not found or not (found[1] in variables or re.fullmatch(r"step\d+", found[1])):
            return value
        try:
            part = variables[found[1]]
            for key in found[2].split(".")[1:]:
                part = part[int(key)] if isinstance(part, list) else part[key]
        except (LookupError, TypeError, ValueError):
            raise LookupError(f"there is no {value}") from None
        return part


def outline(value: Any, max_characters: int, depth: int = 3) -> Any:
    """Return the value if it is short enough, or else an outline of its structure."""
    if len(payloads.snapshot(value)) <= max_characters:
        return value
    if isinstance(value, dict) and depth:
        shown = {key: outline(item, 60, depth - 1) for key, item in list(value.items())[:MAX_OUTLINE_KEYS]}
        return shown | ({"…": f"{len(value)} keys in all"} if len(value) > MAX_OUTLINE_KEYS else {})
    if isinstance(value, list) and value and depth:
        return [outline(value[0], 60, depth - 1), f"… {len(value)} items in all"]
    return f"{value[:60]}… {len(value)} characters" if isinstance(value, str) else "…"
