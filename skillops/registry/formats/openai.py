"""An OpenAI function tool. Chat Completions nests it under `function`, and Responses does not."""

from skillops.registry import values
from skillops.registry.formats import tools
from skillops.registry.formats.tools import Entry
from skillops.registry.manifest import Manifest
from skillops.registry.problems import Notes


def read(entry: Entry, source: str) -> Manifest:
    notes = Notes()
    with notes.at(source, "function" if "function" in entry else ""):
        outer = {key: value for key, value in entry.items() if key not in ("type", "function")}
        function = outer | values.mapping(entry.get("function", {}))
        found = tools.read(function, source, {"parameters": "parameters"})
    notes.refuse_if_any()
    return found


def write_chat(manifest: Manifest) -> Entry:
    return {"type": "function", "function": tools.write(manifest, "parameters", ("strict",))}


def write_responses(manifest: Manifest) -> Entry:
    return {"type": "function", **write_chat(manifest)["function"]}
