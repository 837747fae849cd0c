"""The formats that definitions are read from and written in."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import PurePosixPath

from django.utils.translation import gettext as _

from skillops.core.errors import InvalidRequest
from skillops.registry import documents
from skillops.registry.formats import anthropic, lists, mcp, openai, skill_md, skill_yaml
from skillops.registry.formats.tools import Entry
from skillops.registry.manifest import Manifest
from skillops.registry.problems import Notes

FOLDERS: dict[str, tuple[str, Callable[[Manifest], str]]] = {
    "skill-yaml": (skill_yaml.FILE, skill_yaml.write),
    "skill-md": (skill_md.FILE, skill_md.write),
}
LISTS: dict[str, Callable[[Manifest], Entry]] = {
    "mcp": mcp.write,
    "openai": openai.write_chat,
    "openai-responses": openai.write_responses,
    "anthropic": anthropic.write,
}
NAMES = (*FOLDERS, *LISTS)
SKILL_FILES = ("skill.yaml", "skill.yml", "skill.json", "skill.md")


def is_readable(path: str) -> bool:
    return _file(path) in SKILL_FILES or _file(path).endswith((".json", ".yaml", ".yml"))


def is_list(path: str) -> bool:
    return _file(path) not in SKILL_FILES and _file(path).endswith(".json")


def _file(path: str) -> str:
    return PurePosixPath(path).name.lower()


def read(
    path: str, content: bytes, notes: Notes, allowance: documents.Allowance | None = None
) -> Iterator[Manifest | None]:
    """The definitions in a file that `is_readable`, with None for each tool that gave a note instead."""
    with notes.at(path):
        try:
            text = content.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise InvalidRequest(_("The file is not in UTF-8. Save it as UTF-8.")) from error
        if _file(path) == "skill.md":
            yield skill_md.read(path, text, allowance)
        elif is_list(path):
            yield from lists.read(path, documents.from_json(text, allowance), notes)
        else:
            parse = documents.from_json if _file(path) == "skill.json" else documents.from_yaml
            yield skill_yaml.read(path, parse(text, allowance), notes)


def as_listed(manifest: Manifest) -> Iterator[Manifest]:
    """What is left of a definition in each kind of tool list."""
    for write, read_back in (
        (mcp.write, mcp.read),
        (openai.write_chat, openai.read),
        (anthropic.write, anthropic.read),
    ):
        with suppress(InvalidRequest):
            yield read_back(write(manifest), "")
