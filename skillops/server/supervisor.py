"""Child processes that are restarted when they die and never outlive their parent."""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Self

from skillops.core.errors import Unavailable
from skillops.storage.clickhouse import migrations

logger = logging.getLogger(__name__)

WATCHDOG_INTERVAL_S = 1  # well before ClickHouse deletes merged parts (`old_parts_lifetime`)
MIN_HEALTHY_UPTIME_S = 10  # a child that dies sooner is in a crash loop, and restarts after a growing pause
MAX_RESTART_PAUSE_S = 5


class Child:
    """A process in one of the roles of `skillops.server.child`. It gets `grace_s` to exit after SIGTERM."""

    def __init__(self, role: str, *arguments: object, keep_fds: Sequence[int], grace_s: float = 3) -> None:
        self.role = role
        # -P keeps the working directory, which may hold an unrelated `ingest`, off the import path.
        self.command = [sys.executable, "-P", "-m", "skillops.server.child", role, *map(str, arguments)]
        self.keep_fds = keep_fds
        self.grace_s = grace_s
        self.process: subprocess.Popen[bytes] | None = None
        self.started_at = self.restart_at = self.pause_s = 0.0

    def start_in(self, stack: ExitStack) -> Self:
        """Start the process, and stop it when the stack closes."""
        stack.callback(self.stop)
        self.start()
        return self

    def start(self) -> None:
        # In its own session the child gets no Ctrl-C, so the supervisor decides the order of stopping.
        self.process = subprocess.Popen(
            self.command, stdin=subprocess.PIPE, pass_fds=self.keep_fds, start_new_session=True
        )
        self.started_at = time.monotonic()

    @property
    def alive(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def keep_alive(self) -> None:
        now = time.monotonic()
        if self.process is not None and not self.alive:
            crash_loop = now - self.started_at < MIN_HEALTHY_UPTIME_S
            self.pause_s = min(2 * self.pause_s + 0.1, MAX_RESTART_PAUSE_S) if crash_loop else 0
            self.restart_at = now + self.pause_s
            logger.warning("%s ended with status %s; restarting it", self.role, self.process.returncode)
            self.stop()
        if self.process is None and now >= self.restart_at:
            self.start()

    def stop(self) -> None:
        if self.process is None:
            return
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(self.grace_s)
        # The group holds the child's own children, such as gunicorn's workers.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()
        self.process = None


def start_watchdog(engine: Child) -> None:
    """Kill the embedded ClickHouse as soon as it has lost a write, so that it restarts and repairs itself.

    A merge that meets a full disk replaces its source parts with an incomplete one. On starting, ClickHouse
    detaches that part and goes back to the sources, provided that it has not yet had time to delete them.
    """

    def watch() -> None:
        while True:
            time.sleep(WATCHDOG_INTERVAL_S)
            with suppress(Unavailable):
                if (process := engine.process) and migrations.has_lost_writes():
                    logger.error("ClickHouse could not write to its disk; restarting it to undo that")
                    process.kill()

    threading.Thread(target=watch, name="watchdog", daemon=True).start()
