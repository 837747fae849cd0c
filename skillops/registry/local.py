"""The files that the `registry` command reads and writes on its own machine."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path, PureWindowsPath

from skillops.core.errors import InvalidRequest
from skillops.registry import formats, gathering
from skillops.registry.gathering import File


def collect(paths: Iterable[Path]) -> tuple[list[File], list[Path]]:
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
                if file == path or file.name.lower() in formats.SKILL_FILES or formats.is_list(file.name):
                    found.setdefault(file.resolve(), file)
                else:
                    left_out.append(file)
        gathering.refuse_excess([(str(file), file.stat().st_size) for file in found.values()])
        files = [
            File(os.fsencode(one.as_posix()).decode(errors="replace"), one.read_bytes())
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


def write_folders(root: Path, files: list[dict[str, str]]) -> None:
    """Only into an empty folder: that overwrites nobody's comments, and keeps no skill that has gone."""
    for file in files:
        # Read as Windows reads it, since that knows both separators.
        path = PureWindowsPath(file["path"])
        if path.anchor or ".." in path.parts:
            raise InvalidRequest(f"the server named a file outside the folder: {file['path']!r}")
    if root.exists() and (not root.is_dir() or any(root.iterdir())):
        raise InvalidRequest(f"{root} must be a new or empty folder")
    root.mkdir(parents=True, exist_ok=True)
    for file in files:
        target = root / file["path"]
        target.parent.mkdir(exist_ok=True)
        target.write_bytes(file["content"].encode())
