"""Events on disk while the server is away, as files of JSON Lines.

Any process may send any file. Two may send the same one, and the server keeps a span's first copy.
"""

import io
import math
import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from skillops_sdk import files
from skillops_sdk.background import PerProcess, StandingWarning
from skillops_sdk.transport import Endpoint, Unreachable

if sys.platform != "win32":
    import fcntl

# Not the process id, which is the same after each restart of a container.
_owner = PerProcess(lambda: os.urandom(8).hex())


class Journal:
    """A series of numbered files, one open for writing at a time. Its caller holds a lock."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.number = 0  # of the file that is being written
        self._files: dict[int, tuple[Path, io.FileIO]] = {}
        self._broken = False  # until the next file
        self._complaint = StandingWarning()

    def append(self, line: bytes) -> None:
        if self._broken:
            return
        try:
            _, file = self._files.get(self.number) or self._open()
            self._broken = file.write(line) != len(line)
        except OSError as error:
            self._broken = True
            self._complaint.set(
                f"events cannot be copied to {self._folder}, so those of the last moments are lost "
                f"if this process is killed: {error.strerror or error}"
            )

    def start_next(self, *, keep_from: int | None) -> None:
        """Go on in a new file, and remove those before `keep_from`, or with None all."""
        self.number, self._broken = self.number + 1, False
        for number in [one for one in self._files if keep_from is None or one < keep_from]:
            path, file = self._files.pop(number)
            # Removed while it is still locked, except on Windows, which cannot remove an open file.
            for step in (path.unlink, file.close, path.unlink):
                with suppress(OSError):
                    step()

    def _open(self) -> tuple[Path, io.FileIO]:
        path = files.private_folder(self._folder) / f"{time.time_ns()}-{_owner.get()}.journal"
        file = io.FileIO(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "a")
        self._files[self.number] = path, file
        _lock(file)
        return path, file


def recover_journals(folder: Path) -> None:
    """Turn the journals of processes that have ended into files of the spool."""
    for path in folder.glob("*.journal"):
        with suppress(OSError):  # its process is alive, or another has recovered it
            # A process's own lock does not stop it, and an empty file may not have been locked yet.
            if not path.stem.endswith(_owner.get()) and path.stat().st_size:
                with io.FileIO(path, "r+") as file:
                    _lock(file)
                path.rename(path.with_suffix(".jsonl"))


def _lock(file: io.FileIO) -> None:
    """Raises OSError if another process holds it. Windows needs none, as it cannot rename an open file."""
    if sys.platform != "win32":
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # unlike flock, not inherited by a forked child


# Other processes write and remove files too, but measuring thousands of them takes a while.
MEASURE_EVERY_S = 10


class Spool:
    def __init__(self, folder: Path, max_bytes: int) -> None:
        self.folder, self._max_bytes = folder, max_bytes
        self._bytes, self._measure_at = 0, 0.0

    def add(self, lines: Sequence[bytes]) -> None:
        """Raises OSError if there is no room."""
        content = b"".join(lines)
        if time.monotonic() >= self._measure_at:
            self._bytes, self._measure_at = sum(map(_size, self._files())), time.monotonic() + MEASURE_EVERY_S
        if self._bytes + len(content) > self._max_bytes:
            raise OSError(f"it has reached its limit of {self._max_bytes:,} bytes")
        files.write_atomically(self.folder / f"{time.time_ns()}-{os.getpid()}.jsonl", content)
        self._bytes += len(content)

    def batches(self, size: int) -> Iterator[list[bytes]]:
        """The oldest first. Asking for the next batch removes this one, so stop if it was not delivered."""
        recover_journals(self.folder)
        taken, lines, held = [], list[bytes](), 0
        for path in (paths := self._files()):
            with suppress(FileNotFoundError):
                content = path.read_bytes()
                # A journal may end in half a line, which would spoil the next file's first.
                lines += content[: content.rfind(b"\n") + 1].splitlines(keepends=True)
                held += len(content)
            taken.append(path)
            if held >= size or path is paths[-1]:
                yield lines
                for done in taken:
                    done.unlink(missing_ok=True)
                taken, lines, held, self._measure_at = [], [], 0, 0

    def take_over(self, other: Path) -> None:
        """Move another spool's files into this one."""
        recover_journals(other)
        for path in other.glob("*.jsonl"):
            with suppress(OSError):  # another process has sent or moved it
                path.rename(files.private_folder(self.folder) / path.name)

    def is_empty(self) -> bool:
        return not self._files()

    def _files(self) -> list[Path]:
        return sorted(self.folder.glob("*.jsonl"))


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


TAKE_OVER_EVERY_S = 60
STATUS_TIMEOUT_S = 2


class TokenRotation:
    def __init__(self, server: Endpoint, spool: Spool) -> None:
        self._server, self._spool = server, spool
        self._label = spool.folder.with_name("project")
        self._due = -math.inf

    def collect(self) -> None:
        """Take over the spools of this project's other tokens. Call it only while this token works."""
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + TAKE_OVER_EVERY_S
        with suppress(OSError, Unreachable):
            if not (ours := self._project()):
                return
            for label in self._label.parents[1].glob("*/project"):
                if label != self._label and label.read_bytes() == ours:
                    self._spool.take_over(label.with_name(self._spool.folder.name))

    def _project(self) -> bytes:
        """Empty if the server does not say."""
        if self._label.exists():
            return self._label.read_bytes()
        answer = self._server.request("/api/v1/status", None, {}, timeout_s=STATUS_TIMEOUT_S)
        if not (slug := answer.document.get("slug")):
            return b""
        files.write_atomically(self._label, project := f"{self._server.url} {slug}".encode())
        return project
