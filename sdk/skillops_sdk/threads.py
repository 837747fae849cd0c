"""Between sync and asyncio code. The runtime is sync, and works in threads for a coroutine that calls it."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

from skillops_sdk import background
from skillops_sdk.background import PerProcess

T = TypeVar("T")

# The loop of the coroutine that is waiting, where async handlers run so that they can share its clients.
_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("skillops_loop", default=None)
_cancelled: ContextVar[threading.Event | None] = ContextVar("skillops_cancelled", default=None)


def _start_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    background.start("loop", loop.run_forever)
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

    background.start("call", run)
    return future


async def offload(work: Callable[[], T]) -> T:
    """If the coroutine is cancelled, the work goes on, since a write must not be left half done."""
    loop, cancel = asyncio.get_running_loop(), threading.Event()

    def run() -> T:
        _loop.set(loop)
        _cancelled.set(cancel)
        return work()

    try:
        return await asyncio.wrap_future(spawn(run, blocking=False))
    except asyncio.CancelledError:
        cancel.set()
        raise


def cancelled() -> bool:
    return bool((event := _cancelled.get()) and event.is_set())


def settled(value: Any, timeout_s: float) -> Any:
    """What a function of the application gave, whether it is sync or async."""
    return spawn(lambda: resolve(value, timeout_s)).result() if inspect.isawaitable(value) else value


def resolve(awaitable: Awaitable[Any], timeout_s: float) -> Any:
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
    return asyncio.run_coroutine_threadsafe(bounded(), loop).result()
