from typing import Any

from skillops.accounts.models import Project
from skillops.definitions import formats
from skillops.definitions.formats import folder_names
from skillops.registry.live_catalogue import live_manifests
from skillops.rollouts import rule_sets


def export_catalogue(project: Project, format_name: str, user_id: str = "") -> Any:
    """A tool list as its provider takes it, or folders as the `files` that a push takes."""
    manifests = live_manifests(project, user_id, rule_sets.current(project).members if user_id else None)
    if format_name in formats.LIST_FORMATS:
        tools = list(map(formats.LIST_FORMATS[format_name], manifests))
        return {"tools": tools} if format_name == "mcp" else tools
    file, write = formats.FOLDER_FORMATS[format_name]
    places = folder_names([one.name for one in manifests])
    return {"files": [{"path": f"{places[one.name]}/{file}", "content": write(one)} for one in manifests]}
