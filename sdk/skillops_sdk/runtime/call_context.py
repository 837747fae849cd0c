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
    """A lock on one user, across processes. Nested calls take the outer call's `_nested_lock` instead."""

    def __init__(self, state_dir: Path, user_id: str, outer: "UserLock | None", wait_s: float) -> None:
        self._nested_lock = threading.Lock()
        if outer:
            acquired, self._unlock = outer._nested_lock.acquire(timeout=wait_s), outer._nested_lock.release
        else:
            # Users are hashed to 4,096 lock files, so the files never need cleaning up.
            path = files.private_folder(state_dir / "turns") / files.hashed_name(user_id)[:3]
            lock = FileLock(path, thread_local=False)
            try:
                acquired, self._unlock = bool(lock.acquire(wait_s, poll_interval=0.01)), lock.release
            except Timeout:
                acquired = False
        if not acquired:
            detail = f"an earlier write of this user was still running after {wait_s:.0f} s"
            raise SkillError("BUSY", error_class="system", retryable=True, detail=detail)

    def release(self) -> None:
        if self._nested_lock.acquire(blocking=False):
            self._unlock()
        else:  # a nested call has timed out, and is still writing
            background.start_thread("turn", self._release_later)

    def _release_later(self) -> None:
        self._nested_lock.acquire()
        self._unlock()


@dataclass(frozen=True)
class CallContext:
    caller: Caller
    key: str = ""  # the idempotency key
    confirmed: bool | None = None  # by the end user; None if the application asks for no confirmations
    deadline: float = math.inf  # on the monotonic clock
    depth: int = 0  # how many calls enclose this one
    user_lock: UserLock | None = None  # held by the nearest enclosing call that has one
    key_by_params: bool = False  # `key` covers a whole request, so the params are added to it
    params_error: str = ""  # what is already known to be wrong with the params
    request: str = ""  # the request that this call serves, if it differs from the trace's request

    @property
    def left_s(self) -> float:
        return self.deadline - time.monotonic()
