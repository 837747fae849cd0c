"""Reading the tools that a span defines, in every format.

Each model call repeats the same list, so a list is parsed once and then found by its text.
"""

import re
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any, Generic, TypeVar

import msgspec

from ingest.common import schemas
from skillops.definitions.schema_keywords import BRANCHES
from skillops.masking.masks import MASK
from skillops.registry.tool_definition import ToolDefinition
from skillops.telemetry.spans import Span, is_handoff

MAX_CACHED_BYTES = 8 << 20  # of keys, in each cache

# What an attribute holds, by its name. A `numbered` one holds one tool of a list, or a part of one.
_ROLES = re.compile(
    r"(?P<list>.*tool\.definitions|ai\.prompt\.tools|(?:gen_ai|llm)\.request\.tools|llm\.tools"
    r"|gen_ai\.agent\.tools|spring\.ai\.model\.request\.tool\.names)"
    r"|(?P<request>llm\.invocation_parameters|model_request_parameters|gcp\.vertex\.agent\.llm_request)"
    r"|(?P<input>langfuse\.observation\.input|input\.value)"
    r"|(?P<numbered>llm\.(?:tools|request\.functions)\.\d+\.(?:tool\.)?\w+)"
    r"|(?P<description>(?:.*\.)?tool\.(?:definition\.)?description)"
    r"|(?P<parameters>(?:.*\.)?tool\.(?:json_schema|parameters|definition\.schema))"
)
# In a request to a model: the keys of a list of tools, and of an object that may hold one.
_LIST_KEYS = ("tools", "functions", "function_tools")
_CONFIG_KEYS = ("config", "toolConfig", "kwargs")
# In a list of tools: the keys that wrap a tool or more of them, and the keys of a tool's schema.
_WRAPPER_KEYS = ("function", "toolSpec", "function_declarations", "functionDeclarations")
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parameters_json_schema", "parametersJsonSchema")
# By these keywords, a schema is told from a call's params.
_OBJECT_KEYWORDS = {"type", "required", "title", "description", "additionalProperties", "$schema", *BRANCHES}
_FIELD_KEYWORDS = {"type", "description", "enum", "const", "pattern", "$ref", *BRANCHES}

_decode_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_UNREADABLE = (msgspec.DecodeError, RecursionError)

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class Tool(ToolDefinition):
    @cached_property
    def schema(self) -> schemas.Schema | None:
        # A mask in a rule, such as an enum's value, would make valid params fail.
        is_masked = MASK.search(self.parameters_json or "") and _has_masked_rule(self.parameters)
        return None if is_masked else schemas.compile_schema(self.parameters)


class Tools(dict[str, Tool]):
    """The tools that one span defines, by name. Spans with the same text share one instance."""

    is_complete = True  # False for a tool span's own definition, and for a list that has lost items

    @cached_property
    def names_json(self) -> str:
        return msgspec.json.encode(list(self)).decode()

    def add(self, name: str, tool: Tool) -> None:
        """Of a span's several copies of a tool, keep the first that says the most."""
        if name not in self or tool.known_parts > self[name].known_parts:
            self[name] = tool


class _Cache(Generic[Key, Value]):
    """Remembers a function's results. Its keys may be long, so it is bounded by size and not by count."""

    def __init__(self, compute: Callable[[Key], Value]) -> None:
        self._compute, self._size = compute, 0
        self._results: dict[Key, Value] = {}

    def get(self, key: Key, size: int) -> Value:
        if (result := self._results.get(key)) is None:
            self._size += size + 200
            if self._size > MAX_CACHED_BYTES:
                self._results, self._size = {}, size
            result = self._results[key] = self._compute(key)
        return result


NO_TOOLS = Tools()


def defined_by(span: Span) -> Tools:
    """Return the tools that a model call or an agent was offered, or a call's own tool. Do not change it."""
    attributes = span.attributes
    if "tool" not in attributes and "functions" not in attributes:
        return NO_TOOLS
    return _by_attributes.get((attributes, span.kind, span.name), len(attributes))


def _read_attributes(key: tuple[str, str, str]) -> Tools:
    attributes, kind, name = key
    texts: list[tuple[str, bytes]] = []  # the JSON of each value that defines tools, after its role or name
    for attribute, value in _members(attributes).items():
        if not (role := _role(attribute)):
            continue
        if role == "request" or role == "input":
            # These change with each request, so only their lists go in the cache's key. Any other span's
            # input is the application's own data.
            if kind == "llm" or (role == "request" and kind != "skill"):
                texts += [("list", text) for text in _lists_in(value)]
        elif role in ("list", "numbered") or kind == "skill":
            texts.append((attribute if role == "numbered" else role, bytes(value)))
    size = sum([len(text) for _, text in texts])
    return _by_texts.get((name if kind == "skill" else "", *texts), size) if texts else NO_TOOLS


@lru_cache(maxsize=4096)
def _role(attribute: str) -> str:
    match = _ROLES.fullmatch(attribute) if len(attribute) < 200 else None
    return (match.lastgroup or "") if match else ""


def _members(text: str | msgspec.Raw) -> dict[str, msgspec.Raw]:
    """Split a JSON object, which may be quoted as a string, without parsing its values."""
    with suppress(*_UNREADABLE):
        is_quoted = not isinstance(text, str) and memoryview(text)[:1] == b'"'
        return _decode_members(msgspec.json.decode(text) if is_quoted else text)
    return {}


def _lists_in(request: msgspec.Raw) -> list[bytes]:
    members = _members(request)
    objects = [members, *(_members(members[key]) for key in _CONFIG_KEYS if key in members)]
    return [bytes(each[key]) for each in objects for key in _LIST_KEYS if key in each]


def _read_texts(key: tuple[Any, ...]) -> Tools:
    own_name, *texts = key
    tools, own, entries = Tools(), {}, []
    numbered: dict[int, dict[str, Any]] = {}
    for role, text in texts:
        with suppress(*_UNREADABLE):
            value = msgspec.json.decode(text)
            if role == "list":
                entries.append(value)
            elif role in ("description", "parameters"):
                own[role] = value
            else:
                parts = role.split(".")
                numbered.setdefault(int(next(filter(str.isdecimal, parts))), {})[parts[-1]] = value
    numbered_entries = [fields.get("json_schema", fields) for _, fields in sorted(numbered.items())]
    with suppress(RecursionError):
        for entry in _flatten([numbered_entries, entries]):
            if not _is_control_flow(entry):
                tools.add(entry["name"], _tool(entry, may_lack_description=True))
        # OpenTelemetry's SDKs drop attributes past their limit, which leaves a gap in the numbers.
        has_gap = bool(numbered) and max(numbered) >= len(numbered)
        tools.is_complete = bool(tools) and (bool(entries) or not has_gap)
        if own_name and own:
            tools.add(own_name, _own_tool(own.get("description"), _parsed(own.get("parameters"))))
    return tools


def _own_tool(description: Any, value: Any) -> Tool:
    """`value` is a bare schema or a whole tool. Some senders put the call's params there instead."""
    entry = {"description": description}
    if _is_schema(value):
        entry["parameters"] = value
    elif whole := next((each for each in _flatten(value) if _is_schema(_schema_in(each))), None):
        entry |= whole
    return _tool(entry, may_lack_description=False)


def _is_schema(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    if value.get("type") == "object":
        return "properties" in value or value.keys() <= _OBJECT_KEYWORDS
    fields = value.get("properties")
    return isinstance(fields, dict) and all(
        isinstance(field, dict) and field.keys() & _FIELD_KEYWORDS for field in fields.values()
    )


def _parsed(value: Any) -> Any:
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        try:
            return msgspec.json.decode(value)
        except msgspec.DecodeError:  # cut short by the sender or by intake
            return None
    return value


def _flatten(value: Any) -> Iterator[dict[str, Any]]:
    """Yield each named tool, from any nesting of lists, wrappers and JSON strings."""
    value = _parsed(value)
    if isinstance(value, list):
        for item in value:
            yield from _flatten({"name": item} if isinstance(item, str) and is_name(item) else item)
    elif isinstance(value, dict):
        if wrapped := next(filter(None, map(value.get, _WRAPPER_KEYS)), None):
            yield from _flatten(wrapped)
        elif isinstance(name := value.get("name"), str) and is_name(name):
            yield value


def is_name(text: str) -> bool:
    return 0 < len(text) <= 256 and text[0] not in "{[" and text.isprintable() and not MASK.search(text)


def _is_control_flow(entry: dict[str, Any]) -> bool:
    """Whether a framework offers this tool for a hand-off or the final answer, which are not skills."""
    name, description = entry["name"], str(entry.get("description"))
    return (
        is_handoff(name)
        or (name.startswith("transfer_to_") and description.startswith("Handoff to the "))  # openai-agents
        or (name.startswith("final_result") and description.startswith("The final response"))  # pydantic-ai
    )


def _schema_in(entry: dict[str, Any]) -> Any:
    schema = _parsed(next((entry[key] for key in _SCHEMA_KEYS if entry.get(key) is not None), None))
    if isinstance(schema, dict) and schema.keys() == {"json"}:  # Bedrock
        schema = _parsed(schema["json"])
    return _from_gemini(schema) if isinstance(schema, dict) and schema.get("type") == "OBJECT" else schema


def _tool(entry: dict[str, Any], *, may_lack_description: bool) -> Tool:
    schema = _schema_in(entry)
    schema_json = msgspec.json.encode(schema).decode() if isinstance(schema, dict) else None
    if not (isinstance(description := entry.get("description"), str) and description.strip()):
        # A list that gives a tool's schema would give its description too, if there were one.
        description = "" if schema_json and may_lack_description else None
    return shared_tool(description and description.replace("\0", ""), schema_json)


def shared_tool(description: str | None, schema_json: str | None) -> Tool:
    """Return one instance for equal texts, so that its digest and its validator are made only once."""
    return _by_parts.get((description, schema_json), len(description or "") + len(schema_json or ""))


def _from_gemini(node: Any) -> Any:
    """Convert Gemini's dialect, with its `STRING`, `nullable` and `any_of`, to JSON Schema."""
    if not isinstance(node, dict):
        return [_from_gemini(item) for item in node] if isinstance(node, list) else node
    schema = {re.sub("_(.)", lambda letter: letter[1].upper(), key): node[key] for key in node}
    schema = {key: value for key, value in schema.items() if value is not None}
    for key in schema.keys() & {"items", *BRANCHES}:
        schema[key] = _from_gemini(schema[key])
    if isinstance(fields := schema.get("properties"), dict):
        schema["properties"] = {name: _from_gemini(field) for name, field in fields.items()}
    if isinstance(schema.get("type"), str):
        schema["type"] = schema["type"].lower()
    return {"anyOf": [schema, {"type": "null"}]} if schema.pop("nullable", False) else schema


def _has_masked_rule(node: Any) -> bool:
    if isinstance(node, dict):
        notes = ("description", "title", "default")
        rules = [key for key in node if key not in notes or not isinstance(node[key], str)]
        return any(MASK.search(key) or _has_masked_rule(node[key]) for key in rules)
    return bool(MASK.search(str(node)))


_by_attributes, _by_texts = _Cache(_read_attributes), _Cache(_read_texts)
_by_parts: _Cache[tuple[str | None, str | None], Tool] = _Cache(lambda parts: Tool(*parts))
