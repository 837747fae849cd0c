"""Puts a time limit on a call to a store, which can hang for minutes if it is frozen or unplugged."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from django.utils import translation
from django.utils.translation import gettext as _

from skillops.core.errors import Unavailable

T = TypeVar("T")

# Bounds the threads that hang. With no slot free, a call is not started and simply times out.
_thread_slots = threading.Semaphore(64)


def start(seconds: float, function: Callable[[], T]) -> Callable[[], T]:
    """Run `function` in a thread, and return a function that waits for its result or raises Unavailable.

    A call to a frozen or unplugged store can otherwise hang for minutes. `function` must not use Django's
    database, whose connections belong to their threads.
    """
    future: Future[T] = Future()

    @translation.override(translation.get_language())
    def run() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)
        finally:
            _thread_slots.release()

    if _thread_slots.acquire(blocking=False):
        # Not a thread pool, since Python waits for a pool's threads before it exits.
        threading.Thread(target=run, daemon=True).start()
    deadline = time.monotonic() + seconds

    def wait() -> T:
        try:
            return future.result(max(deadline - time.monotonic(), 0))
        except TimeoutError:
            raise Unavailable(_("No answer came within %d seconds.") % seconds) from None

    return wait
