"""The file formats of definitions: which parser reads a file, and which writer exports a catalogue."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import PurePosixPath

from django.utils.translation import gettext as _

from skillops.core.errors import InvalidRequest
from skillops.definitions import skill_yaml, tool_lists, yaml_json
from skillops.definitions.manifest import Manifest
from skillops.definitions.problems import ProblemLog
from skillops.definitions.tool_lists import Entry

# Formats with a folder for each skill, as (file name, writer).
FOLDER_FORMATS: dict[str, tuple[str, Callable[[Manifest], str]]] = {
    "skill-yaml": (skill_yaml.FILE, skill_yaml.write),
    "skill-md": (skill_yaml.MARKDOWN_FILE, skill_yaml.write_markdown),
}
LIST_FORMATS: dict[str, Callable[[Manifest], Entry]] = {  # formats with one JSON list of all tools
    "mcp": tool_lists.write_mcp,
    "openai": tool_lists.write_openai_chat,
    "openai-responses": tool_lists.write_openai_responses,
    "anthropic": tool_lists.write_anthropic,
}
NAMES = (*FOLDER_FORMATS, *LIST_FORMATS)
SKILL_FILES = ("skill.yaml", "skill.yml", "skill.json", "skill.md")


def is_supported_file(path: str) -> bool:
    return _file_name(path) in SKILL_FILES or _file_name(path).endswith((".json", ".yaml", ".yml"))


def is_tool_list(path: str) -> bool:
    return _file_name(path) not in SKILL_FILES and _file_name(path).endswith(".json")


def _file_name(path: str) -> str:
    return PurePosixPath(path).name.lower()


def read(
    path: str, content: bytes, problems: ProblemLog, budget: yaml_json.SizeBudget | None = None
) -> Iterator[Manifest | None]:
    """Yield the definitions in a supported file, and None for each tool that is wrong or skipped."""
    with problems.at(path):
        try:
            text = content.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise InvalidRequest(_("The file is not in UTF-8. Save it as UTF-8.")) from error
        if _file_name(path) == "skill.md":
            yield skill_yaml.read_markdown(path, text, problems, budget)
        elif is_tool_list(path):
            yield from tool_lists.read(path, yaml_json.from_json(text, budget), problems)
        else:
            parse = yaml_json.from_json if _file_name(path) == "skill.json" else yaml_json.from_yaml
            yield skill_yaml.read(path, parse(text, budget), problems)


def export(format_name: str, manifests: list[Manifest]) -> object:
    """Return a tool list as its provider expects it, or skill folders as the `files` of a push."""
    if format_name in LIST_FORMATS:
        tools = list(map(LIST_FORMATS[format_name], manifests))
        return {"tools": tools} if format_name == "mcp" else tools
    file_name, write = FOLDER_FORMATS[format_name]
    folders = folder_names([manifest.name for manifest in manifests])
    files = [{"path": f"{folders[skill.name]}/{file_name}", "content": write(skill)} for skill in manifests]
    return {"files": files}


def round_trips(manifest: Manifest) -> Iterator[Manifest]:
    """Yield what remains of the manifest after it is written to each kind of tool list and read back."""
    for write, read_back in (
        (tool_lists.write_mcp, tool_lists.read_mcp),
        (tool_lists.write_openai_chat, tool_lists.read_openai),
        (tool_lists.write_anthropic, tool_lists.read_anthropic),
    ):
        with suppress(InvalidRequest):
            yield read_back(write(manifest), "")


# Windows reserves these names for devices, and a push skips `node_modules`.
_RESERVED_FOLDER = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?|node_modules", re.I)
_MAX_FOLDER_BYTES = 200


def _fold_case(name: str) -> str:
    return unicodedata.normalize("NFKD", name).casefold()


def folder_names(names: list[str]) -> dict[str, str]:
    """Map skill names to folder names. A name that some file system would refuse or confuse gets a hash."""
    counts = Counter(map(_fold_case, names))
    folders = {}
    for name in names:
        folder = re.sub(r"[^\w.-]|^[.-]|\.$", "_", name).encode()[:_MAX_FOLDER_BYTES].decode(errors="ignore")
        if folder != name or counts[_fold_case(name)] > 1 or _RESERVED_FOLDER.fullmatch(name):
            # Names that are used as they are never contain a `+`, so this folder cannot collide with them.
            folder = f"{folder.replace('.', '_')}+{hashlib.sha256(name.encode()).hexdigest()[:10]}"
        folders[name] = folder
    return folders
