"""Background threads that are safe across a fork, and the SDK's logger."""

import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

T = TypeVar("T")

log = logging.getLogger("skillops_sdk")


class PerProcess(Generic[T]):
    """A value that each process makes for itself on first use.

    A forked child has none of its parent's threads, and must not share its locks or connections.
    """

    def __init__(self, create: Callable[[], T]) -> None:
        self._create = create
        self._values_by_pid: dict[int, T] = {}
        self._locks: dict[int, threading.Lock] = {}

    def get(self) -> T:
        if (pid := os.getpid()) not in self._values_by_pid:
            with self._locks.setdefault(pid, threading.Lock()):
                if pid not in self._values_by_pid:
                    self._values_by_pid[pid] = self._create()
        return self._values_by_pid[pid]

    def if_created(self) -> T | None:
        return self._values_by_pid.get(os.getpid())


def start_thread(name: str, work: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=work, name=f"skillops-{name}", daemon=True)
    thread.start()
    return thread


class PeriodicThread:
    """Calls `work` repeatedly in a daemon thread, with a pause in between that `wake` cuts short."""

    def __init__(self, name: str, pause_s: float, work: Callable[[], object]) -> None:
        self.first_run = threading.Event()  # set once the first run has ended
        self._name, self._pause_s, self._work = name, pause_s, work
        # Not an Event: that deadlocks if a signal handler sets it while the interrupted code is setting it.
        self._wake, self._stopped = SimpleQueue[None](), False
        start_thread(name, self._run)

    def wake(self) -> None:
        self._wake.put(None)

    def stop(self) -> None:
        self._stopped = True
        self.wake()

    def _run(self) -> None:
        while not self._stopped:
            try:
                self._work()
            except Exception:
                log.exception("SkillOps: the %s failed, and goes on", self._name)
            self.first_run.set()
            with suppress(Empty):
                self._wake.get(timeout=self._pause_s)
                while True:  # one run serves all pending wake-ups
                    self._wake.get_nowait()


class StandingWarning:
    """A warning about a lasting problem. It is logged only when its text changes, and "" clears it."""

    def __init__(self) -> None:
        self.text = ""

    def set(self, text: str) -> None:
        if text and text != self.text:
            log.warning("SkillOps: %s", text)
        self.text = text
