"""Reads and writes the JSON tool lists of MCP, OpenAI and Anthropic."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from django.utils.translation import gettext as _
from msgspec.structs import replace

from skillops.core.errors import InvalidRequest
from skillops.definitions import field_values, parser
from skillops.definitions.manifest import Behaviour, Manifest
from skillops.definitions.problems import InvalidDefinitions, ProblemLog
from skillops.definitions.risk import Risk
from skillops.definitions.skill_yaml_rules import is_schema

Entry = dict[str, Any]  # one tool in a tool list

NO_PARAMETERS = {"type": "object", "properties": {}}
# No provider's format has the last three keys, but a team may add them to its own files.
_SHARED_KEYS = {key: key for key in ("name", "description", "version", "risk", "upstream")}
_SCHEMA_KEYS = ("inputSchema", "input_schema", "parameters")


def _read_entry(entry: Entry, source: str, keys: Mapping[str, str], **derived: Any) -> Manifest:
    """Parse one tool. `keys` maps the format's keys to skill.yaml's, and `derived` is inferred fields."""
    keys, problems, data, extra = {**_SHARED_KEYS, **keys}, ProblemLog(), {}, {}
    has_schema = any(key in entry for key in _SCHEMA_KEYS)
    for key, value in field_values.small_mapping(entry).items():
        with problems.at(source, key):
            if key not in keys:
                field_values.refuse_misspelling(key, [*keys, *(() if has_schema else _SCHEMA_KEYS)])
                extra[key] = value
            elif keys[key] in ("parameters", "result_schema") and not (value is None or is_schema(value)):
                problems.error(source, key, _("This must be a JSON Schema of the type `object`."))
            else:
                data[keys[key]] = value
    try:
        manifest = parser.manifest({**derived, **data, "extra": extra}, source=source)
    except InvalidDefinitions as error:
        format_keys = {yaml_key: format_key for format_key, yaml_key in keys.items()}
        for problem in error.problems:
            head, dot, rest = problem.field.partition(".")
            problems.error(source, format_keys.get(head, head) + dot + rest, problem.message)
    problems.refuse_if_any()
    return manifest


def _write_entry(manifest: Manifest, schema_key: str, extra_keys: Collection[str]) -> Entry:
    """Providers refuse unknown keys, so of the definition's extra keys only `extra_keys` are written."""
    behaviour = manifest.behaviour
    return {
        "name": manifest.name,
        "description": behaviour.description,
        schema_key: {"type": "object", **(behaviour.parameters or NO_PARAMETERS)},
        **{key: value for key, value in behaviour.extra.items() if key in extra_keys},
    }


def read_anthropic(entry: Entry, source: str) -> Manifest:
    # `cache_control` marks a place in one request, and says nothing about the tool.
    tool = {key: value for key, value in entry.items() if key not in ("type", "cache_control")}
    return _read_entry(tool, source, {"input_schema": "parameters"})


def write_anthropic(manifest: Manifest) -> Entry:
    return _write_entry(manifest, "input_schema", ("strict", "input_examples"))


def read_openai(entry: Entry, source: str) -> Manifest:
    """Chat Completions nests the tool under `function`, and Responses does not."""
    problems = ProblemLog()
    with problems.at(source, "function" if "function" in entry else ""):
        outer_fields = {key: value for key, value in entry.items() if key not in ("type", "function")}
        function = outer_fields | field_values.mapping(entry.get("function", {}))
        manifest = _read_entry(function, source, {"parameters": "parameters"})
    problems.refuse_if_any()
    return manifest


def write_openai_chat(manifest: Manifest) -> Entry:
    return {"type": "function", "function": _write_entry(manifest, "parameters", ("strict",))}


def write_openai_responses(manifest: Manifest) -> Entry:
    return {"type": "function", **write_openai_chat(manifest)["function"]}


_MCP_KEYS = {"inputSchema": "parameters", "outputSchema": "result_schema", "annotations": "hints"}
_META_SERVER_INFO = "io.modelcontextprotocol/serverInfo"
_MCP_HINTS = ("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint")
_IDEMPOTENCY_HINTS = {"read_only": "readOnlyHint", "idempotent": "idempotentHint"}  # strongest first


def read_mcp(entry: Entry, source: str) -> Manifest:
    hints = entry.get("annotations") or {}
    if not isinstance(hints, dict):
        raise InvalidRequest(_("This must be a mapping of keys to values."), field="annotations")
    for key in _MCP_HINTS:
        if not isinstance(hints.get(key), bool | None):
            raise InvalidRequest(_("This must be true or false."), field=f"annotations.{key}")
    # A title changes no behaviour, so it makes no new version.
    title = entry.get("title") or hints.get("title") or None
    entry = entry | {"title": title, "annotations": {key: hints[key] for key in hints if key != "title"}}
    idempotency = next((level for level, hint in _IDEMPOTENCY_HINTS.items() if hints.get(hint)), None)
    return _read_entry(entry, source, _MCP_KEYS | {"title": "display_name"}, idempotency=idempotency)


def write_mcp(manifest: Manifest) -> Entry:
    behaviour, schema = manifest.behaviour, manifest.behaviour.result_schema
    hint = _IDEMPOTENCY_HINTS.get(behaviour.idempotency or "")
    optional_fields: dict[str, Any] = {
        "title": manifest.details.display_name,
        # Clients of the protocol's 2025 revisions refuse an output schema of any other type.
        "outputSchema": schema if schema and schema.get("type") == "object" else None,
        "annotations": behaviour.hints or ({hint: True} if hint else None),
    }
    entry = _write_entry(manifest, "inputSchema", ("execution", "icons", "_meta"))
    return entry | {key: value for key, value in optional_fields.items() if value}


def suggested_risk(behaviour: Behaviour) -> tuple[str, str] | None:
    """A risk level and its reason, from MCP's hints. In MCP, a tool is destructive by default."""
    hints = behaviour.hints
    if all(hints.get(key) is None for key in _MCP_HINTS):
        return None
    if hints.get("readOnlyHint") is True:
        return Risk.LOW.value, _("Its MCP hints say that it only reads. They do not say whose data.")
    if hints.get("destructiveHint") is False:
        return Risk.MEDIUM.value, _("Its MCP hints say that it adds data and destroys none.")
    if hints.get("destructiveHint"):
        return Risk.HIGH.value, _("Its MCP hints say that it may delete or overwrite data.")
    return Risk.HIGH.value, _("Its MCP hints do not rule out that it deletes or overwrites data.")


Reader = Callable[[Entry, str], Manifest]
_READER_BY_KEY: dict[str, Reader] = {  # the first of these keys that a tool has shows its format
    "inputSchema": read_mcp,
    "input_schema": read_anthropic,
    "function": read_openai,
    "parameters": read_openai,
    "annotations": read_mcp,
    "outputSchema": read_mcp,
}


def read(path: str, data: Any, problems: ProblemLog) -> Iterator[Manifest | None]:
    """Yield the tools of a JSON file, and None for each tool that is wrong or skipped."""
    list_path, entries = _find_entries(path, data, problems)
    server = _server_name(data)
    for index, entry in enumerate(entries):
        name, manifest = _tool_name(entry), None
        field = f"{list_path}[{name or index}]"
        with problems.at(path, field):
            tool_type = field_values.mapping(entry).get("type")
            if _detect_reader(entry) or tool_type in (None, "function"):
                manifest = (_detect_reader(entry) or read_openai)(entry, path)
                if server or _detect_reader(entry) is read_mcp:
                    manifest = replace(manifest, server=server)
            else:
                message = _("Skipped: a tool of the type %r has no schema.")
                problems.warn(path, field, message % str(tool_type)[:80])
        yield manifest


def _server_name(data: Any) -> str:
    """The name in the `serverInfo` that a server gives with its tools, or that was saved beside them."""
    if not isinstance(data, dict):
        return ""
    meta = data["_meta"] if isinstance(data.get("_meta"), dict) else {}
    for info in (*map(data.get, ("serverInfo", "server_info", "server")), meta.get(_META_SERVER_INFO)):
        if isinstance(name := info.get("name") if isinstance(info, dict) else info, str) and name.strip():
            return field_values.line(name)
    return _server_name(data["result"]) if "tools" not in data and "result" in data else ""


def _find_entries(path: str, data: Any, problems: ProblemLog) -> tuple[str, list[Any]]:
    """Return the path to the file's list of tools, and the list."""
    prefix = ""
    if isinstance(data, dict) and "jsonrpc" in data and "error" in data:
        raise InvalidRequest(_("This is an MCP server's error, not its list of tools."), field="error")
    if isinstance(data, dict) and isinstance(data.get("result"), dict):
        prefix, data = "result.", data["result"]
    if isinstance(data, dict) and (key := next((key for key in ("tools", "functions") if key in data), "")):
        if not isinstance(data[key], list):
            raise InvalidRequest(_("This must be a list of tools."), field=prefix + key)
        if data.get("nextCursor"):
            message = _("The server has more tools. Push its other pages too.")
            problems.warn(path, f"{prefix}nextCursor", message)
        return prefix + key, data[key]
    entries = data if isinstance(data, list) else [data]
    has_named_tool = any(_detect_reader(entry) and _tool_name(entry) for entry in entries)
    if has_named_tool or (entries and all(map(_is_tool, entries))):
        return "", entries
    problems.warn(path, "", _("Skipped: it is not an MCP, OpenAI or Anthropic tool list."))
    return "", []


def _is_tool(entry: Any) -> bool:
    return isinstance(entry, dict) and (
        entry.get("type") == "function" or not {"inputSchema", "input_schema"}.isdisjoint(entry)
    )


def _detect_reader(entry: Any) -> Reader | None:
    readers = (reader for key, reader in _READER_BY_KEY.items() if isinstance(entry, dict) and key in entry)
    return next(readers, None)


def _tool_name(entry: Any) -> str:
    tool = entry.get("function", entry) if isinstance(entry, dict) else None
    name = tool.get("name") if isinstance(tool, dict) else None
    return name[:128] if isinstance(name, str) else ""
