"""What a call inherits from its caller, including the lock that runs a user's writes one at a time."""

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
    """A call's exclusive hold on its user, across processes. Its nested calls queue inside this hold."""

    def __init__(self, state_dir: Path, user_id: str, outer: "UserLock | None", wait_s: float) -> None:
        self._inner = threading.Lock()
        if outer:
            taken, self._release = outer._inner.acquire(timeout=wait_s), outer._inner.release
        else:
            # Users are hashed to 4,096 lock files, so the files never need cleaning up.
            path = files.private_folder(state_dir / "turns") / files.hashed_name(user_id)[:3]
            lock = FileLock(path, thread_local=False)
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
        else:  # a nested call has timed out, and is still writing
            background.start_thread("turn", self._release_later)

    def _release_later(self) -> None:
        self._inner.acquire()
        self._release()


@dataclass(frozen=True)
class CallContext:
    caller: Caller
    key: str = ""  # the idempotency key
    confirmed: bool | None = None  # None where the application does not ask for confirmations
    deadline: float = math.inf  # on the monotonic clock
    depth: int = 0
    user_lock: UserLock | None = None  # held by the nearest enclosing call that has one
    key_by_params: bool = False  # `key` covers a whole request, so the params are added to it
    params_error: str = ""  # what is already known to be wrong with the params
    request: str = ""  # the request that it was chosen for, if not that of its trace

    @property
    def left_s(self) -> float:
        return self.deadline - time.monotonic()
