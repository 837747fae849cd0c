"""Finding skills' folders, and copying one as it is at a moment.

A skill runs from its copy, so that whatever it imports or reads later is of its own version.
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
from skillops_sdk.loading.errors import LoadError

DEFINITION_FILES = ("skill.yaml", "skill.yml")
MAX_FILES = 2000
MAX_BYTES = 64 * 2**20
UNUSED_S = 30 * 24 * 3600


class Listing(NamedTuple):
    """It differs whenever the folder's content may have changed."""

    entries: tuple[tuple[str, int, int, int], ...]  # path, size, and the times of writing and of any change
    problem: str = ""


def scan(root: Path, only: Collection[str] | None = None) -> dict[str, Listing]:
    """By each skill's path from the root. A folder that cannot be read is listed with its problem."""
    entries: dict[str, list[tuple[str, int, int, int]]] = {}
    problems: dict[str, str] = {}

    def visit(path: Path, owner: PurePosixPath | None, above: frozenset[str]) -> None:
        here = PurePosixPath(path.relative_to(root).as_posix())
        if (real := os.path.realpath(path)) in above:  # a link to a folder that holds it
            return
        try:
            found = sorted(_visible(path), key=lambda entry: entry.name)
            marks = DEFINITION_FILES if owner else (*DEFINITION_FILES, "handler.py")
            owner = here if any(entry.name in marks for entry in found) else owner
            for entry in found:
                if entry.is_dir():
                    visit(Path(entry.path), owner, above | {real})
                elif owner and entry.is_file():
                    stat, name = entry.stat(), str(here.relative_to(owner) / entry.name)
                    entries.setdefault(str(owner), []).append(
                        (name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
                    )
        except OSError as error:
            if path == root:
                raise LoadError(f"{root} cannot be read: {error.strerror}") from error
            problem = f"{error.filename} cannot be read: {error.strerror}"
            problems.update(dict.fromkeys({str(here), str(owner or here)}, problem))

    for top in [root] if only is None else [root / name for name in only]:
        visit(top, None, frozenset())
    return {key: Listing(tuple(entries.get(key, ())), problems.get(key, "")) for key in entries | problems}


def _visible(path: Path) -> Iterator[os.DirEntry[str]]:
    with os.scandir(path) as found:
        for entry in found:
            is_junk = entry.name.startswith(".") or entry.name.endswith("~")
            if not is_junk and entry.name not in ("__pycache__", "node_modules", "venv"):
                yield entry


def copy(folder: Path, listing: Listing, store: Path) -> Path:
    """Named after its content, so that processes share it and an unchanged folder is not loaded again."""
    if listing.problem:
        raise LoadError(listing.problem)
    if len(listing.entries) > MAX_FILES or sum(size for _, size, *_ in listing.entries) > MAX_BYTES:
        raise LoadError(f"a skill may have {MAX_FILES:,} files and {MAX_BYTES >> 20} MiB")
    contents = {name: (folder / name).read_bytes() for name, *_ in listing.entries}
    digests = (f"{name} {hashlib.sha256(content).hexdigest()}" for name, content in contents.items())
    if not (target := store / files.hashed_name(*digests)).exists():
        draft = Path(tempfile.mkdtemp(dir=files.private_folder(store)))
        try:
            for name, content in contents.items():
                files.write_atomically(draft / name, content)
                shutil.copymode(folder / name, draft / name)
            draft.rename(target)
        except OSError:
            shutil.rmtree(draft, ignore_errors=True)
            if not target.exists():  # else another process was first
                raise
    os.utime(target)
    return target


def remove_unused(store: Path, in_use: set[Path]) -> None:
    """Remove the copies or environments that no process has had loaded for a long time."""
    for path in store.glob("*/"):
        with suppress(OSError):
            if path in in_use:
                os.utime(path)
            elif path.stat().st_mtime < time.time() - UNUSED_S:
                # Renamed first, so that nobody takes what is left of it for the whole.
                shutil.rmtree(path.rename(path.with_suffix(".old")))
