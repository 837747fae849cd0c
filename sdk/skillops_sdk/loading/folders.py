"""Finding the folders of skills, and taking a snapshot copy of one.

A skill runs from its copy, so that whatever it imports or reads later belongs to the same version.
"""

import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from skillops_sdk import files
from skillops_sdk.loading import LoadError

DEFINITION_FILES = ("skill.yaml", "skill.yml")
MAX_FILES = 2000
MAX_BYTES = 64 * 2**20
REMOVE_UNUSED_AFTER_S = 30 * 24 * 3600


class Listing(NamedTuple):
    """A folder's files. The listing changes whenever their content may have changed."""

    entries: tuple[tuple[str, int, int, int], ...]  # path, size, mtime and ctime
    problem: str = ""  # why the folder cannot be read


def scan(root: Path, only: Collection[str] | None = None) -> dict[str, Listing]:
    """List each skill's folder, by its path from the root. Unreadable folders carry a `problem`."""
    entries: dict[str, list[tuple[str, int, int, int]]] = {}
    problems: dict[str, str] = {}

    def visit(path: Path, skill_folder: PurePosixPath | None, ancestors: frozenset[str]) -> None:
        subpath = PurePosixPath(path.relative_to(root).as_posix())
        if (real_path := os.path.realpath(path)) in ancestors:  # a link to one of its own ancestors
            return
        try:
            children = sorted(_visible_entries(path), key=lambda entry: entry.name)
            marker_files = DEFINITION_FILES if skill_folder else (*DEFINITION_FILES, "handler.py")
            skill_folder = subpath if any(entry.name in marker_files for entry in children) else skill_folder
            for entry in children:
                if entry.is_dir():
                    visit(Path(entry.path), skill_folder, ancestors | {real_path})
                elif skill_folder and entry.is_file():
                    stat, name = entry.stat(), str(subpath.relative_to(skill_folder) / entry.name)
                    entries.setdefault(str(skill_folder), []).append(
                        (name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
                    )
        except OSError as error:
            if path == root:
                raise LoadError(f"{root} cannot be read: {error.strerror}") from error
            problem = f"{error.filename} cannot be read: {error.strerror}"
            problems.update(dict.fromkeys({str(subpath), str(skill_folder or subpath)}, problem))

    for top in [root] if only is None else [root / name for name in only]:
        visit(top, None, frozenset())
    return {key: Listing(tuple(entries.get(key, ())), problems.get(key, "")) for key in entries | problems}


def _visible_entries(path: Path) -> Iterator[os.DirEntry[str]]:
    with os.scandir(path) as entries:
        for entry in entries:
            is_junk = entry.name.startswith(".") or entry.name.endswith("~")
            if not is_junk and entry.name not in ("__pycache__", "node_modules", "venv"):
                yield entry


def copy(folder: Path, listing: Listing, store: Path) -> Path:
    """Copy a folder under a hash of its content, so that processes share one copy of each version."""
    if listing.problem:
        raise LoadError(listing.problem)
    if len(listing.entries) > MAX_FILES or sum(size for _, size, *_ in listing.entries) > MAX_BYTES:
        raise LoadError(f"a skill may have {MAX_FILES:,} files and {MAX_BYTES >> 20} MiB")
    contents = {name: (folder / name).read_bytes() for name, *_ in listing.entries}
    digests = (f"{name} {hashlib.sha256(content).hexdigest()}" for name, content in contents.items())
    if not (target := store / files.hashed_name(*digests)).exists():
        temp_dir = Path(tempfile.mkdtemp(dir=files.private_folder(store)))
        try:
            for name, content in contents.items():
                files.write_atomically(temp_dir / name, content)
                shutil.copymode(folder / name, temp_dir / name)
            temp_dir.rename(target)
        except OSError:
            shutil.rmtree(temp_dir, ignore_errors=True)
            if not target.exists():  # if it exists, another process has made the same copy
                raise
    os.utime(target)
    return target


def remove_unused(store: Path, in_use: set[Path]) -> None:
    """Remove the skill copies or virtual environments that no process has had loaded for a long time."""
    for path in store.glob("*/"):
        with suppress(OSError):
            if path in in_use:
                os.utime(path)
            elif path.stat().st_mtime < time.time() - REMOVE_UNUSED_AFTER_S:
                # Rename it first, so that no process loads a half-deleted folder.
                shutil.rmtree(path.rename(path.with_suffix(".old")))
