"""Asking a store that may hang, as a frozen or unplugged one does, for longer than anyone would wait."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from django.utils import translation
from django.utils.translation import gettext as _

from skillops.core.errors import Unavailable

T = TypeVar("T")

# Questions that still hang. Past this many, more would only pile up.
_room = threading.Semaphore(64)


def start(seconds: float, question: Callable[[], T]) -> Callable[[], T]:
    """Start `question`, which may not use Django's database. Calling the result waits for its answer."""
    answer: Future[T] = Future()

    @translation.override(translation.get_language())
    def run() -> None:
        try:
            answer.set_result(question())
        except Exception as error:
            answer.set_exception(error)
        finally:
            _room.release()

    if _room.acquire(blocking=False):
        # Not in a pool, whose threads a command would wait for before it ends.
        threading.Thread(target=run, daemon=True).start()
    deadline = time.monotonic() + seconds

    def wait() -> T:
        try:
            return answer.result(max(deadline - time.monotonic(), 0))
        except TimeoutError:
            raise Unavailable(_("No answer came within %d seconds.") % seconds) from None

    return wait
