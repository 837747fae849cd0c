"""Bridging sync and asyncio code. The runtime is sync, and runs in a thread when a coroutine calls it."""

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

# The waiting coroutine's event loop. Async handlers run in it, so that they can share its clients.
_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("skillops_loop", default=None)


class _Waiter:
    """The coroutine that is waiting for this thread's work."""

    def __init__(self) -> None:
        self.result_future: asyncio.Future[Any] | None = None  # is cancelled before `cancellation` is set
        self.cancellation: Future[None] = Future()

    def is_cancelled(self) -> bool:
        return self.cancellation.done() or bool(self.result_future and self.result_future.cancelled())


_waiter: ContextVar[_Waiter | None] = ContextVar("skillops_waiter", default=None)
_shielded: ContextVar[bool] = ContextVar("skillops_shielded", default=False)


def _start_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    background.start_thread("loop", loop.run_forever)
    return loop


_own_loop = PerProcess(_start_loop)  # for async handlers when no application's loop can run them
# Event loops whose thread is waiting for this work. Running a handler in one would deadlock.
_blocked_loops: ContextVar[frozenset[asyncio.AbstractEventLoop]] = ContextVar(
    "skillops_blocked", default=frozenset()
)


def spawn(work: Callable[[], T], *, blocking: bool = True) -> Future[T]:
    """Run `work` in a new thread. A pool would run out when calls nest or hang.

    `blocking` says that the current thread will wait for the result.
    """
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    context = copy_context()
    if blocking and (running_loop := asyncio._get_running_loop()):
        context.run(_blocked_loops.set, _blocked_loops.get() | {running_loop})

    def run() -> None:
        try:
            future.set_result(context.run(work))
        except BaseException as error:
            future.set_exception(error)

    background.start_thread("call", run)
    return future


async def offload(work: Callable[[], T]) -> T:
    """Await `work` in a thread. After a cancellation, `work` goes on until it checks `should_stop`."""
    loop, waiter = asyncio.get_running_loop(), _Waiter()

    def run() -> T:
        _loop.set(loop)
        _waiter.set(waiter)
        _shielded.set(False)
        return work()

    waiter.result_future = asyncio.wrap_future(spawn(run, blocking=False))
    try:
        return await waiter.result_future
    except asyncio.CancelledError:
        waiter.cancellation.set_result(None)
        raise


def shield() -> None:
    """Make this thread's work and its nested calls ignore cancellation, so that no write stops halfway."""
    _shielded.set(True)


def caller_cancelled() -> bool:
    """Whether the coroutine that was waiting has been cancelled."""
    return bool((waiter := _waiter.get()) and waiter.is_cancelled())


def should_stop() -> bool:
    """Whether the caller has cancelled, and this thread's work is not shielded."""
    return caller_cancelled() and not _shielded.get()


def wait(future: Future[Any], timeout_s: float | None, *, cancellable: bool) -> bool:
    """Wait for the future, and return whether it is done. If `cancellable`, a cancellation ends the wait."""
    waiter = _waiter.get() if cancellable and not _shielded.get() else None
    wait_for([future, waiter.cancellation] if waiter else [future], timeout_s, FIRST_COMPLETED)
    return future.done()


def result_of(value: Any, timeout_s: float, *, cancellable: bool = False) -> Any:
    """Return `value`, first awaiting it if the application's function that gave it was async."""
    if not inspect.isawaitable(value):
        return value
    return spawn(lambda: run_awaitable(value, timeout_s, cancellable=cancellable)).result()


def run_awaitable(awaitable: Awaitable[Any], timeout_s: float, *, cancellable: bool) -> Any:
    """Wait for an awaitable from a thread. After `timeout_s` it is cancelled, with a TimeoutError."""

    async def with_timeout() -> Any:
        try:
            async with asyncio.timeout(timeout_s):
                return await awaitable
        except (SystemExit, KeyboardInterrupt) as error:  # which would end the application's loop
            raise RuntimeError(f"the handler raised {error!r}") from error

    loop = _loop.get()
    if loop is None or loop.is_closed() or loop in _blocked_loops.get():
        loop = _own_loop.get()
    if loop in _blocked_loops.get():
        return asyncio.run(with_timeout())
    future = asyncio.run_coroutine_threadsafe(with_timeout(), loop)
    # `concurrent.futures.wait` misses a future that the loop cancels, so wait on a second future.
    done_signal: Future[None] = Future()
    future.add_done_callback(lambda _: done_signal.set_result(None))
    if not wait(done_signal, None, cancellable=cancellable):
        future.cancel()
    return future.result()
