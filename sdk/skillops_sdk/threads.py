"""Between sync and asyncio code. The runtime is sync, and works in threads for a coroutine that calls it."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from concurrent.futures import FIRST_COMPLETED, Future
from concurrent.futures import wait as wait_for
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

from skillops_sdk import background
from skillops_sdk.background import PerProcess

T = TypeVar("T")

# The loop of the coroutine that is waiting, where async handlers run so that they can share its clients.
_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("skillops_loop", default=None)


class _Waiter:
    """The coroutine that is waiting for this thread's work."""

    def __init__(self) -> None:
        self.answer: asyncio.Future[Any] | None = None  # which is cancelled before the coroutine hears of it
        self.left: Future[None] = Future()

    def has_left(self) -> bool:
        return self.left.done() or bool(self.answer and self.answer.cancelled())


_waiter: ContextVar[_Waiter | None] = ContextVar("skillops_waiter", default=None)
_shielded: ContextVar[bool] = ContextVar("skillops_shielded", default=False)


def _start_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    background.start_thread("loop", loop.run_forever)
    return loop


_own_loop = PerProcess(_start_loop)
_BLOCKED: ContextVar[frozenset[asyncio.AbstractEventLoop]] = ContextVar(
    "skillops_blocked", default=frozenset()
)


def spawn(work: Callable[[], T], *, blocking: bool = True) -> Future[T]:
    """In a new thread, since a pool runs out when calls nest or hang. `blocking`: this one will wait."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    context = copy_context()
    if blocking and (running := asyncio._get_running_loop()):
        context.run(_BLOCKED.set, _BLOCKED.get() | {running})

    def run() -> None:
        try:
            future.set_result(context.run(work))
        except BaseException as error:
            future.set_exception(error)

    background.start_thread("call", run)
    return future


async def offload(work: Callable[[], T]) -> T:
    """If the coroutine is cancelled, the work goes on until it sees that it is `cancelled()`."""
    loop, waiter = asyncio.get_running_loop(), _Waiter()

    def run() -> T:
        _loop.set(loop)
        _waiter.set(waiter)
        _shielded.set(False)
        return work()

    waiter.answer = asyncio.wrap_future(spawn(run, blocking=False))
    try:
        return await waiter.answer
    except asyncio.CancelledError:
        waiter.left.set_result(None)
        raise


def shield() -> None:
    """Let this thread's work and its nested calls go on if cancelled: a write must not be left half done."""
    _shielded.set(True)


def caller_cancelled() -> bool:
    """Whether the coroutine that was waiting has been cancelled."""
    return bool((waiter := _waiter.get()) and waiter.has_left())


def should_stop() -> bool:
    """Whether this thread's work should stop."""
    return caller_cancelled() and not _shielded.get()


def wait(future: Future[Any], timeout_s: float | None, *, cancellable: bool) -> bool:
    """Whether it is done. If `cancellable`, the wait also ends once this thread's work is cancelled."""
    waiter = _waiter.get() if cancellable and not _shielded.get() else None
    wait_for([future, waiter.left] if waiter else [future], timeout_s, FIRST_COMPLETED)
    return future.done()


def result_of(value: Any, timeout_s: float, *, cancellable: bool = False) -> Any:
    """What a function of the application gave, whether it is sync or async."""
    if not inspect.isawaitable(value):
        return value
    return spawn(lambda: run_awaitable(value, timeout_s, cancellable=cancellable)).result()


def run_awaitable(awaitable: Awaitable[Any], timeout_s: float, *, cancellable: bool) -> Any:
    """Wait for it from a thread. Raises TimeoutError once it has been cancelled for taking too long."""

    async def bounded() -> Any:
        try:
            async with asyncio.timeout(timeout_s):
                return await awaitable
        except (SystemExit, KeyboardInterrupt) as error:  # which would end the application's loop
            raise RuntimeError(f"the handler raised {error!r}") from error

    loop = _loop.get()
    if loop is None or loop.is_closed() or loop in _BLOCKED.get():
        loop = _own_loop.get()
    if loop in _BLOCKED.get():
        return asyncio.run(bounded())
    running = asyncio.run_coroutine_threadsafe(bounded(), loop)
    # A future that the loop cancels ends no wait, until it is told to.
    ended: Future[None] = Future()
    running.add_done_callback(lambda _: ended.set_result(None))
    if not wait(ended, None, cancellable=cancellable):
        running.cancel()
    return running.result()
