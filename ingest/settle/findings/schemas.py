"""Checking params against a JSON Schema, and finding the tool definitions that a trace carries."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec
from jsonschema_rs import FancyRegexOptions, JsonTextValidator, ValidationError, ValidationErrorKind

from ingest.settle.outline import Node, Outline
from skillops.registry.schemas import MAX_REFERENCES

Validator = JsonTextValidator
Tools = dict[str, Validator | None]

MAX_DEFINITIONS_BYTES = 512 * 1024
# A few references that each use the next twice would take years to follow.
MAX_EXPANDED = 50_000

_attributes = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_ENDINGS = ("tool.json_schema", "tool.parameters", "tool.definitions")
_CUT = re.compile(r'…\[cut from \d+ bytes\]"$')


def compiled(schema: Any) -> Validator | None:
    """None for what is no usable schema. Nothing is fetched, and `format` is only an annotation."""
    if not isinstance(schema, dict) or repr(schema).count("'$ref':") > MAX_REFERENCES:
        return None
    with suppress(ValueError, RecursionError):
        if _expanded(schema, schema, {}) <= MAX_EXPANDED:
            patterns = FancyRegexOptions(backtrack_limit=20_000)
            return Validator(schema, validate_formats=False, offline=True, pattern_options=patterns)
    return None


def _expanded(part: Any, root: Any, sizes: dict[str, int]) -> int:
    """How many values the schema holds with its references written out, each cycle once."""
    if not isinstance(part, dict):
        return 1 + sum(_expanded(one, root, sizes) for one in part) if isinstance(part, list) else 1
    size = 1 + sum(_expanded(one, root, sizes) for one in part.values())
    if isinstance(reference := part.get("$ref"), str):
        if reference not in sizes:
            sizes[reference], target = 1, root
            for step in reference.split("/")[1:]:
                target = target.get(step) if isinstance(target, dict) else None
            sizes[reference] = _expanded(target, root, sizes)
        size += sizes[reference]
    return size


def problem(validator: Validator, params: str) -> str:
    """The first thing wrong with the params, or "" if nothing is or it cannot be told."""
    try:
        validator.validate(params)
    except ValidationError as error:
        if _CUT.search(params[-50:]) or isinstance(error.kind, ValidationErrorKind.BacktrackLimitExceeded):
            return ""
        # The message starts with the value, which may be long, and ends with the rule.
        text = error.message if len(error.message) < 240 else f"{error.message[:80]}…{error.message[-150:]}"
        path = ".".join(map(str, error.instance_path))[:100]
        return f"{path}: {text}" if path else text
    except ValueError:
        pass  # JSON that the validator cannot read, such as very deep nesting
    return ""


class Logged:
    """The definitions in a trace: on the call, else on the model call that chose it, else on any span."""

    __slots__ = ("_everywhere", "_outline")

    def __init__(self, outline: Outline) -> None:
        self._outline = outline
        self._everywhere: dict[Node | None, Tools] | None = None

    def tools_for(self, node: Node) -> Tools:
        if self._everywhere is None:
            self._everywhere = {None: {}}
            for one in self._outline.in_start_order:
                if "tool." in one.span.attributes:
                    self._everywhere[one] = tools = _defined_by(one)
                    self._everywhere[None].update(tools)
        for source in (node, node.chooser):
            if node.span.name in (tools := self._everywhere.get(source, {})):
                return tools
        return self._everywhere[None]


def _defined_by(node: Node) -> Tools:
    tools: Tools = {}
    name = node.span.name if node.span.kind == "skill" else ""
    for key, value in _attributes(node.span.attributes).items():
        if key.endswith(_ENDINGS) and len(value) <= MAX_DEFINITIONS_BYTES:
            tools.update(_read(bytes(value), name))
    return tools


@lru_cache(maxsize=256)
def _read(stored: bytes, own_name: str) -> Tools:
    try:
        value = msgspec.json.decode(stored)
        value = msgspec.json.decode(value) if isinstance(value, str) else value
    except (msgspec.DecodeError, RecursionError):
        return {}
    return {name: compiled(schema) for name, schema in _definitions(value, own_name)}


def _definitions(value: Any, own_name: str) -> Iterator[tuple[str, Any]]:
    """A list of tools, one tool, or the bare schema of the span's own tool."""
    for tool in value if isinstance(value, list) else [value]:
        tool = tool.get("function", tool) if isinstance(tool, dict) else None
        if not isinstance(tool, dict):
            continue
        if isinstance(tool.get("name"), str):
            yield tool["name"], tool.get("parameters") or tool.get("input_schema") or tool.get("inputSchema")
        elif own_name and (tool.get("type") == "object" or "properties" in tool):
            yield own_name, tool
