"""Finding the tools in a JSON file, and the format of each."""

from collections.abc import Callable, Iterator
from typing import Any

from django.utils.translation import gettext as _

from skillops.core.errors import InvalidRequest
from skillops.registry import values
from skillops.registry.formats import anthropic, mcp, openai
from skillops.registry.manifest import Manifest
from skillops.registry.problems import Notes

Reader = Callable[[dict[str, Any], str], Manifest]
_MARKS: dict[str, Reader] = {
    "inputSchema": mcp.read,
    "input_schema": anthropic.read,
    "function": openai.read,
    "parameters": openai.read,
    "annotations": mcp.read,
    "outputSchema": mcp.read,
}


def read(path: str, data: Any, notes: Notes) -> Iterator[Manifest | None]:
    """None stands for a tool that was noted as wrong or skipped."""
    place, entries = _entries(path, data, notes)
    for index, entry in enumerate(entries):
        name, found = _name(entry), None
        field = f"{place}[{name or index}]"
        with notes.at(path, field):
            kind = values.mapping(entry).get("type")
            if _format(entry) or kind in (None, "function"):
                found = (_format(entry) or openai.read)(entry, path)
            else:
                notes.warn(path, field, _("Skipped: a tool of the type %r has no schema.") % str(kind)[:80])
        yield found


def _entries(path: str, data: Any, notes: Notes) -> tuple[str, list[Any]]:
    place = ""
    if isinstance(data, dict) and "jsonrpc" in data and "error" in data:
        raise InvalidRequest(_("This is an MCP server's error, not its list of tools."), field="error")
    if isinstance(data, dict) and isinstance(data.get("result"), dict):
        place, data = "result.", data["result"]
    if isinstance(data, dict) and (key := next((key for key in ("tools", "functions") if key in data), "")):
        if not isinstance(data[key], list):
            raise InvalidRequest(_("This must be a list of tools."), field=place + key)
        if data.get("nextCursor"):
            notes.warn(path, f"{place}nextCursor", _("The server has more tools. Push its other pages too."))
        return place + key, data[key]
    entries = data if isinstance(data, list) else [data]
    if any(_format(entry) and _name(entry) for entry in entries) or (entries and all(map(_is_tool, entries))):
        return "", entries
    notes.warn(path, "", _("Skipped: it is not an MCP, OpenAI or Anthropic tool list."))
    return "", []


def _is_tool(entry: Any) -> bool:
    return isinstance(entry, dict) and (
        entry.get("type") == "function" or not {"inputSchema", "input_schema"}.isdisjoint(entry)
    )


def _format(entry: Any) -> Reader | None:
    return next((module for key, module in _MARKS.items() if isinstance(entry, dict) and key in entry), None)


def _name(entry: Any) -> str:
    tool = entry.get("function", entry) if isinstance(entry, dict) else None
    name = tool.get("name") if isinstance(tool, dict) else None
    return name[:128] if isinstance(name, str) else ""
