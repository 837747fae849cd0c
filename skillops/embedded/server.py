"""`skillops serve`: claim, migrate, bootstrap, start, supervise."""

import ipaddress
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
from django.conf import settings

from skillops.accounts import addresses, people, projects
from skillops.core.errors import Conflict, InvalidRequest, Unavailable
from skillops.embedded import claims, engine, greeting, watchdog
from skillops.embedded.supervisor import Child
from skillops.storage import relational
from skillops.storage.clickhouse import migrations

START_TIMEOUT_S = 120


def serve(*, bind: str, when_ready: Callable[[str], None] | None = None) -> None:
    """Run until SIGINT, SIGTERM or SIGHUP. `when_ready` runs in a thread, with the server's own URL."""
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # respect nohup
            signal.signal(number, _stop)
    with ExitStack() as stack:
        lock = stack.enter_context(claims.lock_folder(settings.DATA_DIR))
        listener = stack.enter_context(claims.listen(bind))
        url = _publish(listener)
        children: list[Child] = []

        def start(role: str, *arguments: object, fds: tuple[int, ...] = (), grace_s: float = 0) -> None:
            # Children keep the lock, so no second server opens the folder while one of them lives.
            child = Child(role, *arguments, keep_fds=(lock.fileno(), *fds), grace_s=grace_s)
            stack.callback(child.stop)
            child.start()
            children.append(child)

        if not settings.CLICKHOUSE_URL:
            start("clickhouse", _configure_engine(), grace_s=3)
            watchdog.watch(children[0])
        relational.migrate()
        projects.get_or_create(projects.DEFAULT)
        admin = people.unclaimed_admin()
        with relational.migrating():
            _wait_for(migrations.migrate, children)
        start("worker", grace_s=3)
        # The supervisor owns the socket, so connections wait in its backlog while gunicorn restarts.
        start("web", listener.fileno(), settings.WEB_WORKERS, fds=(listener.fileno(),), grace_s=5)
        _wait_for(lambda: _check_ready(url), children)

        print(greeting.text(admin), flush=True)
        if when_ready:
            threading.Thread(target=when_ready, args=(url,), daemon=True).start()
        while True:
            for child in children:
                child.keep_alive()
            time.sleep(0.1)


@contextmanager
def clickhouse(*, alone: bool) -> Iterator[None]:
    """For a command: run the embedded ClickHouse meanwhile, unless a service or `serve` provides one.

    `alone` refuses to work beside `serve`.
    """
    with ExitStack() as stack:
        try:
            lock = stack.enter_context(claims.lock_folder(settings.DATA_DIR))
        except Conflict:
            if alone:
                raise
        else:
            if not settings.CLICKHOUSE_URL:
                child = Child("clickhouse", _configure_engine(), keep_fds=(lock.fileno(),), grace_s=3)
                stack.callback(child.stop)
                child.start()
                watchdog.watch(child)
                _wait_for(migrations.is_empty, [child])
        yield


def _configure_engine() -> Path:
    folder = settings.DATA_DIR / "clickhouse"
    try:
        engine.configure(folder, memory_bytes=settings.CLICKHOUSE_MEMORY_BYTES)
    except OSError as error:
        raise InvalidRequest(f"cannot write to {folder}: {error.strerror}") from error
    return folder


def _stop(number: int, frame: object) -> None:
    for other in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(other, signal.SIG_IGN)  # a second Ctrl-C must not cut the clean-up short
    sys.exit(0)


def _publish(listener: socket.socket) -> str:
    """Tell the children and later commands where the server listens, and return that URL."""
    host, port = listener.getsockname()[:2]
    address = ipaddress.ip_address(host)
    if address.is_unspecified:
        host = "::1" if address.version == 6 else "127.0.0.1"
    host = f"[{host}]" if address.version == 6 else host
    os.environ["SKILLOPS_BIND"] = f"{host}:{port}"
    # A server opened to the network is reached by names that it cannot know unless it is told.
    any_name = not address.is_loopback and not settings.PUBLIC_URL
    named = os.environ.get("SKILLOPS_ALLOWED_HOSTS") or ("*" if any_name else host)
    os.environ["SKILLOPS_ALLOWED_HOSTS"] = f"{named},{host}"
    addresses.record(f"http://{host}:{port}")
    return f"http://{host}:{port}"


def _check_ready(url: str) -> None:
    try:
        httpx.get(f"{url}/readyz", timeout=2, trust_env=False).raise_for_status()
    except httpx.HTTPError as error:
        raise Unavailable(f"the web server is not ready: {error}") from error


def _wait_for(step: Callable[[], object], children: list[Child]) -> None:
    deadline = time.monotonic() + START_TIMEOUT_S
    while True:
        try:
            step()
            return
        except Unavailable:
            if dead := [child.role for child in children if not child.alive]:
                raise Unavailable(f"{dead[0]} ended while starting; its message is above") from None
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)
