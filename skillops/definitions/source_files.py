"""The files of a push, as the versions that they define."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
from django.utils.translation import gettext as _

from skillops.core.errors import InvalidRequest, TooLarge
from skillops.definitions import formats, yaml_json
from skillops.definitions.manifest import Details, Manifest
from skillops.definitions.problems import ProblemLog

# A push is one transaction, which other changes wait for.
MAX_DEFINITIONS = 1000
MAX_FILES = 2000
MAX_FILE_BYTES = 4 * 2**20
MAX_BYTES = 16 * 2**20


@dataclass(frozen=True)
class SourceFile:
    path: str
    content: bytes


def check_sizes(sizes: Sequence[tuple[str, int]]) -> None:
    if len(sizes) > MAX_FILES or sum(size for _path, size in sizes) > MAX_BYTES:
        raise _too_large()
    for path, size in sizes:
        if size > MAX_FILE_BYTES:
            words = {"file": path, "most": MAX_FILE_BYTES >> 20}
            raise TooLarge(_("%(file)s is larger than %(most)d MiB, the limit for one file.") % words)


def _too_large() -> TooLarge:
    words = {"definitions": MAX_DEFINITIONS, "files": MAX_FILES, "size": MAX_BYTES >> 20}
    return TooLarge(
        _("A push may hold %(definitions)d definitions in %(files)d files of %(size)d MiB in all. Split it.")
        % words
    )


def parse(files: Iterable[SourceFile], notes: ProblemLog) -> dict[str, list[Manifest]]:
    """Each skill's versions, oldest first. The order in which files were given makes no difference."""
    readable = sorted((one for one in files if formats.is_readable(one.path)), key=lambda one: one.path)
    check_sizes([(file.path, len(file.content)) for file in readable])
    found, seen = defaultdict[str, dict[str, Manifest]](dict), 0
    details = defaultdict[str, list[Manifest]](list)
    budget = yaml_json.SizeBudget()
    for file in readable:
        for manifest in formats.read(file.path, file.content, notes, budget):
            if (seen := seen + 1) > MAX_DEFINITIONS:
                raise _too_large()
            if manifest is None:
                continue
            details[manifest.name].append(manifest)
            first = found[manifest.name].setdefault(manifest.version, manifest)
            if first.behaviour.digest != manifest.behaviour.digest:
                words = {"skill": first.name, "version": first.version, "file": first.source}
                message = _("%(file)s defines %(skill)s %(version)s differently. Give one a new version.")
                notes.error(file.path, "version", message % words)
    if not found and not notes.errors:
        notes.errors += notes.warnings
        notes.error("", "", _("No definition was found. Push skill.yaml, SKILL.md or tool lists in .json."))
    return {name: _sorted_versions(found[name].values(), details[name], notes) for name in sorted(found)}


def _sorted_versions(
    distinct: Iterable[Manifest], everyone: list[Manifest], notes: ProblemLog
) -> list[Manifest]:
    versions = sorted(distinct, key=_version_sort_key)
    # Numbered versions belong side by side. Without numbers, two tools may share a name by accident.
    if len(versions) > 1 and not all(one.declared_version for one in versions):
        words = {"skill": versions[0].name, "files": ", ".join(one.source for one in versions)}
        notes.warn("", "", _("%(skill)s has a different version in each of: %(files)s.") % words)
    # All get the same details, or each push would change them back and forth.
    said = (msgspec.structs.asdict(one.details) for one in sorted(everyone, key=_version_sort_key))
    details = Details(**{key: value for one in said for key, value in one.items() if value is not None})
    return [msgspec.structs.replace(one, details=details) for one in versions]


def _version_sort_key(manifest: Manifest) -> list[str | int]:
    """1.10 comes after 1.9, and 2.0 after 2.0-rc1. Derived versions keep the order of their files."""
    if not manifest.declared_version:
        return []
    parts = re.split(r"([0-9]+)", manifest.declared_version)
    return [int(part) if index % 2 else part.replace("-", "\0") or "\1" for index, part in enumerate(parts)]


def collect(paths: Iterable[Path]) -> tuple[list[SourceFile], list[Path]]:
    """The definitions at these paths, and the YAML files in folders that were left out."""
    found: dict[Path, Path] = {}
    left_out = []
    try:
        for path in paths:
            path.stat()
            if not path.is_dir() and not formats.is_readable(path.name):
                raise InvalidRequest(
                    f"{path} is not a definition: give a folder, SKILL.md, or a .yaml or .json file"
                )
            for file in _walk(path, set()) if path.is_dir() else [path]:
                if (
                    file == path
                    or file.name.lower() in formats.SKILL_FILES
                    or formats.is_tool_list(file.name)
                ):
                    found.setdefault(file.resolve(), file)
                else:
                    left_out.append(file)
        check_sizes([(str(file), file.stat().st_size) for file in found.values()])
        files = [
            SourceFile(os.fsencode(one.as_posix()).decode(errors="replace"), one.read_bytes())
            for one in found.values()
        ]
        return files, [file for file in left_out if file.resolve() not in found]
    except OSError as error:
        raise InvalidRequest(f"cannot read {error.filename}: {error.strerror}") from error


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """What lies beside or below a SKILL.md or skill.yaml is that skill's material, unless it is a skill."""
    if folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    entries = sorted(one for one in folder.iterdir() if one.name[0] != "." and one.name != "node_modules")
    is_skill = any(one.name.lower() in formats.SKILL_FILES for one in entries)
    for entry in entries:
        for file in _walk(entry, seen) if entry.is_dir() else [entry]:
            if file.name.lower() in formats.SKILL_FILES or (not is_skill and formats.is_readable(file.name)):
                yield file
