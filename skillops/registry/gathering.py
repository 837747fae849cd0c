"""The files of a push, as the versions that they define."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import msgspec
from django.utils.translation import gettext as _

from skillops.core.errors import TooLarge
from skillops.registry import documents, formats
from skillops.registry.manifest import Details, Manifest
from skillops.registry.problems import Notes

# A push is one transaction, which other changes wait for.
MAX_DEFINITIONS = 1000
MAX_FILES = 2000
MAX_FILE_BYTES = 4 * 2**20
MAX_BYTES = 16 * 2**20


@dataclass(frozen=True)
class File:
    path: str
    content: bytes


def refuse_excess(sizes: Sequence[tuple[str, int]]) -> None:
    if len(sizes) > MAX_FILES or sum(size for _path, size in sizes) > MAX_BYTES:
        raise too_large()
    for path, size in sizes:
        if size > MAX_FILE_BYTES:
            words = {"file": path, "most": MAX_FILE_BYTES >> 20}
            raise TooLarge(_("%(file)s is larger than %(most)d MiB, the limit for one file.") % words)


def too_large() -> TooLarge:
    words = {"definitions": MAX_DEFINITIONS, "files": MAX_FILES, "size": MAX_BYTES >> 20}
    return TooLarge(
        _("A push may hold %(definitions)d definitions in %(files)d files of %(size)d MiB in all. Split it.")
        % words
    )


def gather(files: Iterable[File], notes: Notes) -> dict[str, list[Manifest]]:
    """Each skill's versions, oldest first. The order in which files were given makes no difference."""
    readable = sorted((one for one in files if formats.is_readable(one.path)), key=lambda one: one.path)
    refuse_excess([(file.path, len(file.content)) for file in readable])
    found, seen = defaultdict[str, dict[str, Manifest]](dict), 0
    details = defaultdict[str, list[Manifest]](list)
    allowance = documents.Allowance()
    for file in readable:
        for manifest in formats.read(file.path, file.content, notes, allowance):
            if (seen := seen + 1) > MAX_DEFINITIONS:
                raise too_large()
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
    return {name: _in_order(found[name].values(), details[name], notes) for name in sorted(found)}


def _in_order(distinct: Iterable[Manifest], everyone: list[Manifest], notes: Notes) -> list[Manifest]:
    versions = sorted(distinct, key=_age)
    # Numbered versions belong side by side. Without numbers, two tools may share a name by accident.
    if len(versions) > 1 and not all(one.declared_version for one in versions):
        words = {"skill": versions[0].name, "files": ", ".join(one.source for one in versions)}
        notes.warn("", "", _("%(skill)s has a different version in each of: %(files)s.") % words)
    # All get the same details, or each push would change them back and forth.
    said = (msgspec.structs.asdict(one.details) for one in sorted(everyone, key=_age))
    details = Details(**{key: value for one in said for key, value in one.items() if value is not None})
    return [msgspec.structs.replace(one, details=details) for one in versions]


def _age(manifest: Manifest) -> list[str | int]:
    """1.10 comes after 1.9, and 2.0 after 2.0-rc1. Derived versions keep the order of their files."""
    if not manifest.declared_version:
        return []
    parts = re.split(r"([0-9]+)", manifest.declared_version)
    return [int(part) if index % 2 else part.replace("-", "\0") or "\1" for index, part in enumerate(parts)]
