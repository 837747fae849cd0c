"""A tool of Anthropic's Messages API."""

from skillops.registry.formats import tools
from skillops.registry.formats.tools import Entry
from skillops.registry.manifest import Manifest


def read(entry: Entry, source: str) -> Manifest:
    # `cache_control` marks a place in one request, and says nothing about the tool.
    tool = {key: value for key, value in entry.items() if key not in ("type", "cache_control")}
    return tools.read(tool, source, {"input_schema": "parameters"})


def write(manifest: Manifest) -> Entry:
    return tools.write(manifest, "input_schema", ("strict", "input_examples"))
