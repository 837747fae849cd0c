"""What a call inherits from whatever made it."""

import math
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from skillops_sdk import background, files
from skillops_sdk.results import SkillError
from skillops_sdk.spans import Caller


class UserLock:
    """A call's hold on its user. Calls inside it take turns within this one."""

    def __init__(self, state_dir: Path, user_id: str, outer: "UserLock | None", wait_s: float) -> None:
        self._inner = threading.Lock()
        if outer:
            taken, self._release = outer._inner.acquire(timeout=wait_s), outer._inner.release
        else:
            # Users share 4,096 files, which therefore never have to be removed.
            lock = FileLock(
                files.private_folder(state_dir / "turns") / files.hashed_name(user_id)[:3], thread_local=False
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
            background.start_thread("turn", self._end_later)

    def _end_later(self) -> None:
        self._inner.acquire()
        self._release()


@dataclass(frozen=True)
class CallContext:
    caller: Caller
    key: str = ""
    confirmed: bool | None = None  # None where the application does not ask for confirmations
    deadline: float = math.inf  # on the monotonic clock
    depth: int = 0
    turn: UserLock | None = None  # of the nearest call above that holds this user's turn to write
    key_by_params: bool = False  # the key is a whole request's, and the repaired params tell its calls apart
    fault: str = ""  # what is already known to be wrong with the params
    context: str = ""  # the request that it was chosen for, where that is not its trace's

    @property
    def left_s(self) -> float:
        return self.deadline - time.monotonic()
