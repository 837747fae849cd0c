"""Exports the live catalogue in the formats that a push reads."""

from typing import Any

from skillops.accounts.models import Project
from skillops.definitions import formats
from skillops.registry.live_catalogue import live_manifests
from skillops.rollouts import rule_sets


def export_catalogue(project: Project, format_name: str, user_id: str = "") -> Any:
    """Return a tool list as its provider expects it, or skill folders as the `files` of a push."""
    manifests = live_manifests(project, user_id, rule_sets.current(project).members if user_id else None)
    if format_name in formats.LIST_FORMATS:
        tools = list(map(formats.LIST_FORMATS[format_name], manifests))
        return {"tools": tools} if format_name == "mcp" else tools
    file, write = formats.FOLDER_FORMATS[format_name]
    folders = formats.folder_names([manifest.name for manifest in manifests])
    return {
        "files": [
            {"path": f"{folders[manifest.name]}/{file}", "content": write(manifest)} for manifest in manifests
        ]
    }
