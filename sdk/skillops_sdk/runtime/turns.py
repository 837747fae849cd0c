"""One user's writes, one at a time."""

import threading
from pathlib import Path

from filelock import FileLock, Timeout

from skillops_sdk import background, files
from skillops_sdk.results import SkillError


class Turn:
    """A call's hold on its user. Calls inside it take turns within this one."""

    def __init__(self, state_dir: Path, user_id: str, outer: "Turn | None", wait_s: float) -> None:
        self._inner = threading.Lock()
        if outer:
            taken, self._release = outer._inner.acquire(timeout=wait_s), outer._inner.release
        else:
            # Users share 4,096 files, which therefore never have to be removed.
            lock = FileLock(
                files.folder(state_dir / "turns") / files.name_for(user_id)[:3], thread_local=False
            )
            try:
                taken, self._release = bool(lock.acquire(wait_s, poll_interval=0.01)), lock.release
            except Timeout:
                taken = False
        if not taken:
            detail = f"an earlier write of this user was still running after {wait_s:.0f} s"
            raise SkillError("BUSY", error_class="system", retryable=True, detail=detail)

    def end(self) -> None:
        if self._inner.acquire(blocking=False):
            self._release()
        else:  # a call inside it has timed out, and is still writing
            background.start("turn", self._end_later)

    def _end_later(self) -> None:
        self._inner.acquire()
        self._release()
