"""The files of a push: collects them from disk, limits their size, and parses them into versions."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from django.utils.translation import gettext as _
from msgspec.structs import asdict, replace

from skillops.core.errors import InvalidRequest, TooLarge
from skillops.definitions import formats, yaml_json
from skillops.definitions.manifest import Details, Manifest
from skillops.definitions.problems import ProblemLog

MAX_DEFINITIONS = 1000  # a push is one transaction, and other changes to the project wait for it
MAX_FILES = 2000
MAX_FILE_BYTES = 4 * 2**20
MAX_BYTES = 16 * 2**20  # of all the files together


@dataclass(frozen=True)
class SourceFile:
    path: str
    content: bytes


def check_sizes(sizes: Sequence[tuple[str, int]]) -> None:
    if len(sizes) > MAX_FILES or sum(size for _path, size in sizes) > MAX_BYTES:
        raise too_large_error()
    for path, size in sizes:
        if size > MAX_FILE_BYTES:
            words = {"file": path, "most": MAX_FILE_BYTES >> 20}
            raise TooLarge(_("%(file)s is larger than %(most)d MiB, the limit for one file.") % words)


def too_large_error() -> TooLarge:
    words = {"definitions": MAX_DEFINITIONS, "files": MAX_FILES, "size": MAX_BYTES >> 20}
    return TooLarge(
        _("A push may hold %(definitions)d definitions in %(files)d files of %(size)d MiB in all. Split it.")
        % words
    )


def read(files: Iterable[SourceFile], problems: ProblemLog) -> list[Manifest]:
    """Return the files' definitions. The order of the files makes no difference."""
    supported = [file for file in files if formats.is_supported_file(file.path)]
    supported.sort(key=lambda file: file.path)
    check_sizes([(file.path, len(file.content)) for file in supported])
    budget = yaml_json.SizeBudget()
    entries = (
        entry for file in supported for entry in formats.read(file.path, file.content, problems, budget)
    )
    if len(first_entries := list(islice(entries, MAX_DEFINITIONS + 1))) > MAX_DEFINITIONS:
        raise too_large_error()
    manifests = [entry for entry in first_entries if entry is not None]
    if not manifests and not problems.errors:
        problems.errors += problems.warnings
        message = _("No definition was found. Push skill.yaml, SKILL.md or tool lists in .json.")
        problems.error("", "", message)
    return manifests


def versions_by_name(manifests: Iterable[Manifest], problems: ProblemLog) -> dict[str, list[Manifest]]:
    """Return each skill's versions, oldest first."""
    by_version = defaultdict[str, dict[str, Manifest]](dict)
    by_name = defaultdict[str, list[Manifest]](list)
    for manifest in manifests:
        by_name[manifest.name].append(manifest)
        namesake = by_version[manifest.name].setdefault(manifest.version, manifest)
        if namesake.behaviour.digest != manifest.behaviour.digest:
            words = {"skill": namesake.name, "version": namesake.version, "file": namesake.source}
            message = _("%(file)s defines %(skill)s %(version)s differently. Give one a new version.")
            problems.error(manifest.source, "version", message % words)
    problems.errors.sort(key=lambda problem: problem.file)
    return {name: _in_order(by_version[name], by_name[name], problems) for name in sorted(by_name)}


def _in_order(unique: dict[str, Manifest], manifests: list[Manifest], problems: ProblemLog) -> list[Manifest]:
    """Sort a skill's `unique` versions. Each gets the details merged from `manifests`, which has repeats."""
    versions = sorted(unique.values(), key=_version_sort_key)
    # Several declared versions are normal. Without declared versions, two tools may share a name by accident.
    if len(versions) > 1 and not all(manifest.declared_version for manifest in versions):
        words = {"skill": versions[0].name, "files": ", ".join(manifest.source for manifest in versions)}
        problems.warn("", "", _("%(skill)s has a different version in each of: %(files)s.") % words)
    # If the versions' details differed, each push would change the skill's details back and forth.
    details: dict[str, Any] = {}
    for manifest in sorted(manifests, key=_version_sort_key):
        details |= {key: value for key, value in asdict(manifest.details).items() if value is not None}
    return [replace(manifest, details=Details(**details)) for manifest in versions]


def _version_sort_key(manifest: Manifest) -> list[str | int]:
    """1.10 comes after 1.9, and 2.0 after 2.0-rc1. Unlabelled versions keep the order of their files."""
    if not manifest.declared_version:
        return []
    parts = re.split(r"([0-9]+)", manifest.declared_version)
    # \0 and \1 make a `-` sort before the end of a label, and the end before any other text.
    return [int(part) if index % 2 else part.replace("-", "\0") or "\1" for index, part in enumerate(parts)]


def collect(paths: Iterable[Path]) -> tuple[list[SourceFile], list[Path]]:
    """Read the definitions at these paths. Also return the YAML files skipped as not named skill.yaml."""
    by_real_path: dict[Path, Path] = {}
    skipped = []
    try:
        for path in paths:
            path.stat()
            if not path.is_dir() and not formats.is_supported_file(path.name):
                message = f"{path} is not a definition: give a folder, SKILL.md, or a .yaml or .json file"
                raise InvalidRequest(message)
            for file in _walk(path, set()) if path.is_dir() else [path]:
                is_definition = file.name.lower() in formats.SKILL_FILES or formats.is_tool_list(file.name)
                if is_definition or file == path:
                    by_real_path.setdefault(file.resolve(), file)
                else:
                    skipped.append(file)
        check_sizes([(str(file), file.stat().st_size) for file in by_real_path.values()])
        files = [
            SourceFile(os.fsencode(file.as_posix()).decode(errors="replace"), file.read_bytes())
            for file in by_real_path.values()
        ]
        return files, [file for file in skipped if file.resolve() not in by_real_path]
    except OSError as error:
        raise InvalidRequest(f"cannot read {error.filename}: {error.strerror}") from error


def _walk(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """Yield the supported files below a folder. In a skill's folder, yield only skill files, not assets."""
    if folder.resolve() in visited:
        return
    visited.add(folder.resolve())
    entries = sorted(path for path in folder.iterdir() if path.name[0] != "." and path.name != "node_modules")
    is_skill_folder = any(entry.name.lower() in formats.SKILL_FILES for entry in entries)
    for entry in entries:
        for file in _walk(entry, visited) if entry.is_dir() else [entry]:
            is_skill_file = file.name.lower() in formats.SKILL_FILES
            if is_skill_file or (not is_skill_folder and formats.is_supported_file(file.name)):
                yield file
