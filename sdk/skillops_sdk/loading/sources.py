"""Where skills come from: a folder, or a git repository that is fetched into one."""

import os
import re
import subprocess
import time
from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock

from skillops_sdk import files
from skillops_sdk.loading import LoadError, folders

GIT_TIMEOUT_S = 60
_GIT_URL = re.compile(r"[a-z][a-z+]*://|[\w.-]+@[\w.-]+:")
_CREDENTIALS = re.compile(r"(?<=://)[^/@\s]+@")


@dataclass(frozen=True)
class Git:
    url: str = field(repr=False)  # it may hold a password
    ref: str = "HEAD"  # a branch, a tag or a commit
    folder: str = ""  # the skills' folder within the repository
    every_s: float = 10  # how often to fetch


class FolderSource:
    def __init__(self, root: Path, only: Collection[str] | None = None) -> None:
        self.root, self.name, self._only = root, files.hashed_name(str(root)), only

    def scan(self) -> dict[str, folders.Listing]:
        return folders.scan(self.root, self._only)

    def update(self) -> None:
        """Bring the root up to date, or raise LoadError. A local folder needs no update."""

    def read_lock(self) -> AbstractContextManager[object]:
        return nullcontext()


Source = str | os.PathLike[str] | Git | FolderSource


class GitSource(FolderSource):
    """A checkout that all processes share. Locks keep each from reading it while another updates it."""

    def __init__(self, git: Git, store: Path) -> None:
        self._git, self.name = git, files.hashed_name(_CREDENTIALS.sub("", git.url), git.ref, git.folder)
        self._checkout = store / self.name
        self.root, self._next_fetch_at = self._checkout / git.folder, 0.0
        self._problem, self._only = "", None

    def update(self) -> None:
        if time.monotonic() >= self._next_fetch_at:
            try:
                with self._file_lock("fetching"):
                    for lock_file in (self._checkout / ".git").rglob("*.lock"):
                        lock_file.unlink()  # left by a git that was killed
                    self._run("init", "--quiet")
                    self._run("fetch", "--quiet", "--depth=1", "--", self._git.url, self._git.ref)
                    with self.read_lock():
                        self._run("checkout", "--quiet", "--force", "--detach", "FETCH_HEAD")
                self._problem = ""
            except LoadError as error:
                self._problem = _CREDENTIALS.sub("", f"{self._git.url} cannot be fetched: {error}")
            self._next_fetch_at = time.monotonic() + self._git.every_s
        if self._problem:
            raise LoadError(self._problem)

    def read_lock(self) -> AbstractContextManager[object]:
        return self._file_lock("reading")

    def _file_lock(self, purpose: str) -> AbstractContextManager[object]:
        return FileLock(files.private_folder(self._checkout).with_suffix(f".{purpose}"))

    def _run(self, *arguments: str) -> None:
        command = ["git", f"--git-dir={self._checkout / '.git'}", f"--work-tree={self._checkout}", *arguments]
        try:
            process = subprocess.run(
                command,
                env=os.environ | {"GIT_TERMINAL_PROMPT": "0"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=GIT_TIMEOUT_S,
            )
        except FileNotFoundError as error:
            raise LoadError("git is not installed") from error
        except subprocess.TimeoutExpired as error:
            raise LoadError(f"git took more than {GIT_TIMEOUT_S} s") from error
        if process.returncode:
            raise LoadError(process.stderr.strip().partition("\n")[0])


def open_source(source: Source, state_dir: Path) -> FolderSource:
    if isinstance(source, FolderSource):
        return source
    if isinstance(source, str) and _GIT_URL.match(source):
        url, _, ref = source.partition("#")
        source = Git(url, ref or "HEAD")
    if isinstance(source, Git):
        return GitSource(source, state_dir / "checkouts")
    if not (root := Path(source).expanduser().absolute()).is_dir():
        raise NotADirectoryError(f"{root} is not a folder of skills")
    return FolderSource(root)
