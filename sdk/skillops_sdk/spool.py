"""Events on disk, as files of JSON Lines: the spool, and the journal that feeds it after a crash.

The spool holds events while the server is unreachable. Any process may send any spool file. If two send the
same file, the server keeps each span's first copy.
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

MEASURE_EVERY_S = 10  # other processes change the spool's size too, but measuring it each time is slow
TAKE_OVER_EVERY_S = 60
STATUS_TIMEOUT_S = 2

# Marks this process's journals. A pid would not do: it is the same after each restart of a container.
_owner_id = PerProcess(lambda: os.urandom(8).hex())


class Journal:
    """A copy on disk of the events that a process holds in memory, so that killing it loses none.

    It is a series of numbered files, which the process keeps locked. Another process moves any unlocked
    file into the spool. There is no fsync, since written data survives the death of its process.

    It is not thread-safe: the sender holds a lock around it.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.number = 0  # of the file that is being written
        self._files: dict[int, tuple[Path, io.FileIO]] = {}
        self._write_failed = False  # if so, nothing more is appended to the current file
        self._warning = StandingWarning()

    def append(self, line: bytes) -> None:
        if self._write_failed:
            return
        try:
            _, file = self._files.get(self.number) or self._open()
            self._write_failed = file.write(line) != len(line)
        except OSError as error:
            self._write_failed = True
            self._warning.set(
                f"events cannot be copied to {self._folder}, so those of the last moments are lost "
                f"if this process is killed: {error.strerror or error}"
            )

    def start_next(self, *, keep_from: int | None) -> None:
        """Switch to a new file, and remove those numbered below `keep_from`. None removes all."""
        self.number, self._write_failed = self.number + 1, False
        for number in [number for number in self._files if keep_from is None or number < keep_from]:
            path, file = self._files.pop(number)
            # Removed while it is still locked, except on Windows, which cannot remove an open file.
            for step in (path.unlink, file.close, path.unlink):
                with suppress(OSError):
                    step()

    def _open(self) -> tuple[Path, io.FileIO]:
        path = files.private_folder(self._folder) / f"{time.time_ns()}-{_owner_id.get()}.journal"
        file = io.FileIO(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "a")
        self._files[self.number] = path, file
        _lock(file)
        return path, file


def recover_journals(folder: Path) -> None:
    """Move the journals of processes that have ended into the spool."""
    for path in folder.glob("*.journal"):
        with suppress(OSError):  # the file's process is alive, or another process has recovered the file
            # Skip our own files, which our lock does not protect from us, and empty ones, which may not be
            # locked yet.
            if not path.stem.endswith(_owner_id.get()) and path.stat().st_size:
                with io.FileIO(path, "r+") as file:
                    _lock(file)
                path.rename(path.with_suffix(".jsonl"))


def _lock(file: io.FileIO) -> None:
    """Lock a file or raise OSError. Windows needs no lock, since it cannot rename an open file."""
    if sys.platform != "win32":
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # unlike flock, not inherited by a forked child


class Spool:
    def __init__(self, folder: Path, max_bytes: int) -> None:
        self.folder, self._max_bytes = folder, max_bytes
        self._bytes, self._measure_at = 0, 0.0

    def add(self, lines: Sequence[bytes]) -> None:
        """Write the lines as a new file. Raises OSError if there is no room."""
        content = b"".join(lines)
        if time.monotonic() >= self._measure_at:
            self._bytes, self._measure_at = sum(map(_size, self._files())), time.monotonic() + MEASURE_EVERY_S
        if self._bytes + len(content) > self._max_bytes:
            raise OSError(f"it has reached its limit of {self._max_bytes:,} bytes")
        files.write_atomically(self.folder / f"{time.time_ns()}-{os.getpid()}.jsonl", content)
        self._bytes += len(content)

    def batches(self, size: int) -> Iterator[list[bytes]]:
        """Yield lines, oldest first. Asking for more deletes the last batch, so stop if sending fails."""
        recover_journals(self.folder)
        batch_paths, lines, batch_bytes = [], list[bytes](), 0
        for path in (paths := self._files()):
            with suppress(FileNotFoundError):
                content = path.read_bytes()
                # A journal may end in half a line, which would corrupt the next file's first line.
                lines += content[: content.rfind(b"\n") + 1].splitlines(keepends=True)
                batch_bytes += len(content)
            batch_paths.append(path)
            if batch_bytes >= size or path is paths[-1]:
                yield lines
                for sent_path in batch_paths:
                    sent_path.unlink(missing_ok=True)
                batch_paths, lines, batch_bytes, self._measure_at = [], [], 0, 0

    def take_over(self, other_folder: Path) -> None:
        """Move another spool's files into this one."""
        recover_journals(other_folder)
        for path in other_folder.glob("*.jsonl"):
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


class TokenRotation:
    """After a change of token, takes over the events that were spooled under the earlier token.

    Each token has its own folder, so that no project gets another's events. A file there names its project.
    """

    def __init__(self, server: Endpoint, spool: Spool) -> None:
        self._server, self._spool = server, spool
        self._project_file = spool.folder.with_name("project")
        self._next_check_at = -math.inf

    def take_over_spools(self) -> None:
        """Take over the spools of this project's other tokens. Call it only while this token works."""
        if time.monotonic() < self._next_check_at:
            return
        self._next_check_at = time.monotonic() + TAKE_OVER_EVERY_S
        with suppress(OSError, Unreachable):
            if not (our_project := self._project()):
                return
            for project_file in self._project_file.parents[1].glob("*/project"):
                if project_file != self._project_file and project_file.read_bytes() == our_project:
                    self._spool.take_over(project_file.with_name(self._spool.folder.name))

    def _project(self) -> bytes:
        """Return the server and project that the token belongs to, or b"" if the server does not say."""
        if self._project_file.exists():
            return self._project_file.read_bytes()
        response = self._server.request("/api/v1/status", None, {}, timeout_s=STATUS_TIMEOUT_S)
        if not (slug := response.document.get("slug")):
            return b""
        files.write_atomically(self._project_file, project := f"{self._server.url} {slug}".encode())
        return project
