"""Sending the last events on SIGTERM, without changing what the signal does to the program.

The journal on disk keeps events for the next process. But a container's files are often deleted with it, and
Python runs no `atexit` function when SIGTERM kills it. So once a process has recorded an event:

- If the program has no handler, ours sends the events and then lets the signal kill the process.
- If it has one, ours sends the events and then calls the program's. That handler may let requests finish
  and then kill the process, as uvicorn's does, so from then on each event is sent before its call returns.
- If the signal is ignored, or handled by native code, it is left alone.

Python's *handler* runs only if the operating system's *action* (a `struct sigaction`) passes it the signal.
`_signal` is used because `signal` is too slow for every call, and would report our handler as SIG_DFL.
"""

import _signal  # type: ignore[import-not-found]
import os
import selectors
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from signal import SIG_DFL, SIGTERM
from types import FrameType
from typing import Any

from skillops_sdk import background
from skillops_sdk.background import log

MAX_DELAY_S = 3  # all waits for the server together delay the program's exit by at most this long

_DEFAULT_ACTION = bytes(512)  # a zeroed `struct sigaction`, which means SIG_DFL; large enough anywhere
_MARK = 0  # a byte that we write to the watchdog's pipe; no signal has this number

try:
    import ctypes

    _libc = ctypes.PyDLL(None)
    _is_supported = bool(_libc.sigaction and ctypes.pythonapi.Py_AddPendingCall)
except (ImportError, OSError, AttributeError, TypeError):  # such as on Windows
    _is_supported = False


class _ProcessState:
    """The state that is reset in a forked child."""

    def __init__(self) -> None:
        self.last_seen_handler: object = self  # the handler at the time of the last event
        self.signalled = False
        self.waited_s = 0.0  # time spent waiting for the server since the signal
        self.pipe: tuple[int, int] | None = None  # to the watchdog; Python writes each signal's number to it
        self.marks = 0  # how many _MARK bytes have been written to the pipe


class _ThreadState(threading.local):
    depth = 0  # how many `recording` blocks this thread is inside
    postponed_work: Callable[[], object] | None = None
    blocked_for_fork = False


_process, _thread = _ProcessState(), _ThreadState()
_flush: Callable[[float], object]
_python_action = b""  # the `struct sigaction` by which Python catches a signal


def prepare(flush: Callable[[float], object]) -> None:
    """Prepare to catch SIGTERM once there are events. `flush(timeout_s)` sends this process's events.

    Only the main thread can set Python's handler, so set it now. But leave the operating system's action as
    "kill the process": any thread can change that later.
    """
    global _flush
    _flush = flush
    if not _is_supported:
        return
    os.register_at_fork(before=_block_for_fork, after_in_parent=_unblock, after_in_child=_reset_in_child)
    if _in_main_thread() and _signal_kills_process():
        with suppress(ValueError):  # a subinterpreter
            _set_handler(_HANDLER)


def was_received() -> bool:
    return _process.signalled


class _Recording:
    """Postpones the signal's handler while an event is queued, because sending needs the same lock."""

    def __enter__(self) -> None:
        _thread.depth += 1

    def __exit__(self, *exception: object) -> None:
        _thread.depth -= 1
        if _thread.depth:
            return
        if postponed_work := _thread.postponed_work:
            _thread.postponed_work = None
            postponed_work()
        elif _process.signalled:
            _send()
        elif _is_supported and _signal.getsignal(SIGTERM) is not _process.last_seen_handler:
            _install()


recording = _Recording()


class _SendAndDie(int):
    """Our handler for a program that has none.

    It equals SIG_DFL, and so `signal.signal` and `signal.getsignal` report it as SIG_DFL. A program that
    looks at the earlier handler, to call it or to decide whether to set its own, sees what it always did.
    """

    def __call__(self, number: int, frame: FrameType | None) -> None:
        _when_not_recording(_send_and_die)


_HANDLER = _SendAndDie(SIG_DFL)


class _Wrapper:
    """Our handler around the program's. It equals the program's handler, and has its attributes."""

    def __init__(self, handler: Callable[..., object]) -> None:
        self.__wrapped__ = handler

    def __call__(self, number: int, frame: FrameType | None) -> None:
        _when_not_recording(partial(self._send_and_call, number, frame))

    def _send_and_call(self, number: int, frame: FrameType | None) -> None:
        _send()
        self.__wrapped__(number, frame)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __eq__(self, other: object) -> bool:
        return other is self or self.__wrapped__ == other

    def __hash__(self) -> int:
        return hash(self.__wrapped__)


def _when_not_recording(work: Callable[[], object]) -> None:
    if _thread.depth:
        _thread.postponed_work = work
    else:
        work()


def _send() -> None:
    _process.signalled, left_s, start = True, MAX_DELAY_S - _process.waited_s, time.monotonic()
    if left_s <= 0:
        return
    waited_s = _process.waited_s
    try:
        _flush(left_s)
    except Exception:
        log.exception("SkillOps: the last events were not sent")
    # Threads that wait at the same time count once.
    _process.waited_s = max(_process.waited_s, waited_s + time.monotonic() - start)


def _send_and_die() -> None:
    try:
        _send()
    finally:
        _set_action(_DEFAULT_ACTION)
        os.kill(os.getpid(), SIGTERM)


def _install() -> None:
    """Install our handler. Any thread may call this."""
    _process.last_seen_handler = handler = _signal.getsignal(SIGTERM)
    is_programs_handler = callable(handler) and handler is not _HANDLER
    if isinstance(handler, _Wrapper) or not (_signal_kills_process() or is_programs_handler):
        return
    if _in_main_thread():
        _install_in_main_thread()
        return
    if handler is _HANDLER:  # the main thread may be asleep until the signal comes
        _set_action(_python_action)
    ctypes.pythonapi.Py_AddPendingCall(ctypes.pythonapi.PyObject_IsTrue, ctypes.py_object(_FOR_MAIN_THREAD))


class _ForMainThread:
    """Runs `_install_in_main_thread` when the main thread, in a pending call, tests whether it is true.

    A ctypes callback would be simpler, but would swallow a Ctrl-C.
    """

    def __bool__(self) -> bool:
        _install_in_main_thread()
        return False  # a pending call returns 0 for success


_FOR_MAIN_THREAD = _ForMainThread()


def _install_in_main_thread() -> None:
    handler = _signal.getsignal(SIGTERM)
    with suppress(ValueError, OSError, RuntimeError):  # a subinterpreter, or no file or thread to be had
        if _signal_kills_process() or _is_caught_by_us():
            _start_watchdog()
            _set_handler(_HANDLER)
            _set_action(_python_action)
        elif callable(handler) and not isinstance(handler, _Wrapper | _SendAndDie):
            _set_handler(_Wrapper(handler))
    _process.last_seen_handler = _signal.getsignal(SIGTERM)


def _set_handler(handler: Callable[[int, FrameType | None], object]) -> None:
    """Set Python's handler, but keep the operating system's action and flags, such as SA_RESTART."""
    global _python_action
    previous = _get_action()
    _signal.signal(SIGTERM, handler)
    _python_action = _get_action()
    _set_action(previous)


def _start_watchdog() -> None:
    """Start a thread that acts on the signal if the main thread, which runs handlers, is stuck in C code."""
    if not _process.pipe:
        _process.pipe = os.pipe()
        for end in _process.pipe:
            os.set_blocking(end, False)
        background.start_thread("sigterm", partial(_watch, _process.pipe[0]))
    # The watchdog ignores signals that are in the pipe before this mark: they were for another handler.
    _process.marks += 1
    os.write(_process.pipe[1], bytes([_MARK]))
    _replace_wakeup_fd(-1, _process.pipe[1])


def _watch(pipe: int) -> None:
    marks = 0
    with suppress(OSError), selectors.DefaultSelector() as selector:  # the program may close every file
        selector.register(pipe, selectors.EVENT_READ)
        while selector.select() and (numbers := os.read(pipe, 512)):
            for number in numbers:
                marks += number == _MARK
                if number == SIGTERM and _signal.getsignal(SIGTERM) is _HANDLER and marks == _process.marks:
                    _send_and_die()


def _replace_wakeup_fd(old: int, new: int) -> None:
    """Replace `old` with `new`. Python has only one wake-up fd, so an event loop's fd is left alone."""
    if (previous := signal.set_wakeup_fd(new, warn_on_full_buffer=False)) not in (old, new):
        signal.set_wakeup_fd(previous)


def _block_for_fork() -> None:
    """Block the signal during a fork. Before the child's reset, it would go to the parent's pipe."""
    if _signal.getsignal(SIGTERM) is _HANDLER or _process.pipe:
        _thread.blocked_for_fork = SIGTERM not in signal.pthread_sigmask(signal.SIG_BLOCK, [SIGTERM])


def _unblock() -> None:
    if _thread.blocked_for_fork:
        _thread.blocked_for_fork = False
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [SIGTERM])


def _reset_in_child() -> None:
    """Reset a forked child. It has no events yet, so the signal may kill it at once."""
    global _process
    parent, _process = _process, _ProcessState()
    try:
        if parent.pipe:
            _replace_wakeup_fd(parent.pipe[1], -1)
        if _is_caught_by_us():
            _set_action(_DEFAULT_ACTION)
    finally:
        _unblock()


def _in_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def _signal_kills_process() -> bool:
    """Ask the operating system, since Python does not see native handlers. PID 1 ignores the signal."""
    return _native_handler(_get_action()) == SIG_DFL and os.getpid() != 1


def _is_caught_by_us() -> bool:
    is_python_action = _native_handler(_get_action()) == _native_handler(_python_action)
    return is_python_action and _signal.getsignal(SIGTERM) is _HANDLER


def _get_action() -> bytes:
    """Read the signal's `struct sigaction`. Unlike Python's handler, any thread may change it."""
    _libc.sigaction(SIGTERM, None, buffer := ctypes.create_string_buffer(len(_DEFAULT_ACTION)))
    return buffer.raw


def _set_action(action: bytes) -> None:
    _libc.sigaction(SIGTERM, action, None)


def _native_handler(action: bytes) -> int:
    """Return the handler's address, which is the first field of a `struct sigaction`."""
    return int.from_bytes(action[: ctypes.sizeof(ctypes.c_void_p)], sys.byteorder)
