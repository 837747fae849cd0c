"""The part of a definition that a model is shown, and comparing it without what frameworks add to it."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import Any

import msgspec

from skillops.definitions import diff, tool_schemas
from skillops.definitions.manifest import Behaviour
from skillops.definitions.schema_keywords import Schema, canonical_json
from skillops.masking.masks import MASK


@dataclass(frozen=True)
class ToolDefinition:
    """A description and a schema of the params. None is a part that the sender left out."""

    description: str | None = None
    parameters_json: str | None = None

    @classmethod
    def of(cls, behaviour: Behaviour) -> "ToolDefinition":
        schema = behaviour.parameters
        return cls(behaviour.description or None, msgspec.json.encode(schema).decode() if schema else None)

    @cached_property
    def parameters(self) -> Schema | None:
        return msgspec.json.decode(self.parameters_json) if self.parameters_json else None

    @cached_property
    def text(self) -> str | None:
        return self.description and " ".join(self.description.split())

    @cached_property
    def canonical_schema(self) -> Schema | None:
        return None if self.parameters is None else tool_schemas.canonical_schema(self.parameters)

    @cached_property
    def digest(self) -> str:
        return sha256(canonical_json([self.text, self.canonical_schema])).hexdigest()[:12]

    @property
    def known_parts(self) -> int:
        return (self.description is not None) + (self.parameters_json is not None)

    def agrees_with(self, other: "ToolDefinition") -> bool:
        """Whether both may be one definition: they differ only where one is unknown or masked."""
        if self.text is not None and other.text is not None and not _same(self.text, other.text):
            return False
        schemas = self.canonical_schema, other.canonical_schema
        with suppress(RecursionError):
            return None in schemas or _same(*schemas)
        return False

    def matches(self, other: "ToolDefinition") -> bool:
        """Whether both agree, and have a part in common to agree on."""
        share_a_part = None not in (self.text, other.text) or (self.parameters_json and other.parameters_json)
        return bool(share_a_part) and self.agrees_with(other)

    def diff_from(self, old: "ToolDefinition") -> diff.Diff:
        """What changed, in the parts that both have."""
        new_text = self.text is not None and old.text is not None and not _same(self.text, old.text)
        has_schemas = self.parameters_json and old.parameters_json
        before, after = (
            Behaviour(
                description=(side.description or "") if new_text else "",
                parameters=side.canonical_schema if has_schemas else None,
            )
            for side in (old, self)
        )
        return diff.compare(before, after)


def _same(first: Any, second: Any) -> bool:
    """Whether two values are equal, if a mask may stand for any text."""
    if first == second:
        return True
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_same(first[key], second[key]) for key in first)
    if isinstance(first, list) and isinstance(second, list):
        # Masks change how a list sorts, so the items without one are compared as a set.
        plain = [{text for item in side if not MASK.search(text := str(item))} for side in (first, second)]
        return len(first) == len(second) and (
            all(map(_same, first, second)) or plain[0] < plain[1] or plain[1] < plain[0]
        )
    return _fits(first, second) or _fits(second, first)


def _fits(masked: Any, original: Any) -> bool:
    if not isinstance(masked, str) or len(pieces := MASK.split(masked)) == 1:
        return False
    text, at = str(original), len(pieces[0])
    for piece in pieces[1:-1]:
        if (at := text.find(piece, at)) < 0:
            return False
        at += len(piece)
    return text.startswith(pieces[0]) and text.endswith(pieces[-1], at)
