"""`skillops serve`: lock the data folder, open the port, migrate, then start and supervise the children."""

import errno
import fcntl
import ipaddress
import os
import shlex
import shutil
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import httpx
from django.conf import settings

from skillops.accounts import addresses, projects, users
from skillops.accounts.models import User
from skillops.core import datadir
from skillops.core.errors import Conflict, InvalidRequest, Unavailable
from skillops.server import clickhouse_engine, supervisor
from skillops.server.supervisor import Child
from skillops.storage import relational
from skillops.storage.clickhouse import migrations

START_TIMEOUT_S = 120
LOCK_TIMEOUT_S = 2  # the children of a killed `serve` hold the lock for a moment longer
STOP_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)


def serve(*, bind: str, when_ready: Callable[[str], None] | None = None) -> None:
    """Run until SIGINT, SIGTERM or SIGHUP. `when_ready` runs in a thread, with the server's own URL."""
    for signum in STOP_SIGNALS:
        if signum != signal.SIGHUP or signal.getsignal(signum) != signal.SIG_IGN:  # respect nohup
            signal.signal(signum, _handle_stop_signal)
    with ExitStack() as stack:
        # Children keep the lock, so no second server opens the folder while any child lives.
        lock_fd = stack.enter_context(_lock_data_folder()).fileno()
        listener = stack.enter_context(listen(bind))
        url = _publish_address(listener)
        children = [] if settings.CLICKHOUSE_URL else [_start_clickhouse(stack, lock_fd)]
        relational.migrate()
        projects.get_or_create(projects.DEFAULT)
        admin = users.unclaimed_admin()  # the first superuser, until someone can sign in as one
        with relational.migration_lock():
            _retry_until_ready(migrations.migrate, children)  # ClickHouse's migrations
        worker, socket_fd = Child("worker", keep_fds=[lock_fd]), listener.fileno()
        # The supervisor owns the socket, so connections wait in its backlog while gunicorn restarts.
        web = Child("web", socket_fd, settings.WEB_WORKERS, keep_fds=[lock_fd, socket_fd], grace_s=5)
        children += [worker.start_in(stack), web.start_in(stack)]
        _retry_until_ready(lambda: _check_ready(url), children)

        print(_ready_message(admin), flush=True)
        if when_ready:
            threading.Thread(target=when_ready, args=(url,), daemon=True).start()
        while True:
            for child in children:
                child.keep_alive()
            time.sleep(0.1)


@contextmanager
def embedded_clickhouse(*, exclusive: bool) -> Iterator[None]:
    """Run the embedded ClickHouse during a command, unless a service or a running `serve` provides one.

    With `exclusive`, a running `serve` is a Conflict.
    """
    with ExitStack() as stack:
        try:
            lock_fd = stack.enter_context(_lock_data_folder()).fileno()
        except Conflict:
            if exclusive:
                raise
        else:
            if not settings.CLICKHOUSE_URL:
                _retry_until_ready(migrations.is_empty, [_start_clickhouse(stack, lock_fd)])  # or any query
        yield


def _lock_data_folder() -> IO[str]:
    folder = settings.DATA_DIR
    datadir.create(folder)
    try:
        lock = (folder / "serve.lock").open("w")
    except OSError as error:
        raise InvalidRequest(f"cannot write to the data folder {folder}: {error.strerror}") from error
    deadline = time.monotonic() + LOCK_TIMEOUT_S
    while True:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return lock
        except BlockingIOError:
            if time.monotonic() > deadline:
                lock.close()
                raise Conflict(
                    f"the data folder {folder} is in use by another `skillops serve`; "
                    "stop that one, or set SKILLOPS_DATA_DIR to another folder"
                ) from None
            time.sleep(0.05)


def listen(bind: str) -> socket.socket:
    host, _, port = bind.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise InvalidRequest(f"--bind takes HOST:PORT, such as 127.0.0.1:8000, not {bind!r}")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host.strip("[]"), int(port)), family=family, backlog=2048)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            advice = f"choose another with --bind {host}:PORT"
            raise Conflict(f"port {port} is already in use; {advice}") from error
        raise InvalidRequest(f"cannot listen on {bind}: {error.strerror}") from error


def _start_clickhouse(stack: ExitStack, lock_fd: int) -> Child:
    folder = settings.DATA_DIR / "clickhouse"
    try:
        clickhouse_engine.configure(folder, memory_bytes=settings.CLICKHOUSE_MEMORY_BYTES)
    except OSError as error:
        raise InvalidRequest(f"cannot write to {folder}: {error.strerror}") from error
    engine = Child("clickhouse", folder, keep_fds=[lock_fd]).start_in(stack)
    supervisor.start_watchdog(engine)
    return engine


def _handle_stop_signal(signum: int, frame: object) -> None:
    for stop_signal in STOP_SIGNALS:
        signal.signal(stop_signal, signal.SIG_IGN)  # a second Ctrl-C must not cut the clean-up short
    sys.exit(0)


def _publish_address(listener: socket.socket) -> str:
    """Tell the children and later commands where the server listens, and return that URL."""
    host, port = listener.getsockname()[:2]
    address = ipaddress.ip_address(host)
    if address.is_unspecified:
        host = "::1" if address.version == 6 else "127.0.0.1"
    host = f"[{host}]" if address.version == 6 else host
    os.environ["SKILLOPS_BIND"] = f"{host}:{port}"
    # On a network interface and without a public URL, the server cannot know which host names reach it.
    allow_any_host = not address.is_loopback and not settings.PUBLIC_URL
    allowed_hosts = os.environ.get("SKILLOPS_ALLOWED_HOSTS") or ("*" if allow_any_host else host)
    os.environ["SKILLOPS_ALLOWED_HOSTS"] = f"{allowed_hosts},{host}"
    addresses.save_served_url(f"http://{host}:{port}")
    return f"http://{host}:{port}"


def _check_ready(url: str) -> None:
    try:
        httpx.get(f"{url}/readyz", timeout=2, trust_env=False).raise_for_status()
    except httpx.HTTPError as error:
        raise Unavailable(f"the web server is not ready: {error}") from error


def _retry_until_ready(attempt: Callable[[], object], children: list[Child]) -> None:
    """Repeat `attempt` while it raises Unavailable, unless a child has died or the time is up."""
    deadline = time.monotonic() + START_TIMEOUT_S
    while True:
        try:
            attempt()
            return
        except Unavailable:
            if dead_roles := [child.role for child in children if not child.alive]:
                raise Unavailable(f"{dead_roles[0]} ended while starting; its message is above") from None
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def _ready_message(unclaimed_admin: User | None) -> str:
    url, command = addresses.base_url(), _shell_command()
    if unclaimed_admin:
        link = users.password_link(unclaimed_admin)
        prompt = "Choose a password for “%s” and sign in" if settings.PASSWORD_SIGN_IN else "Sign in as “%s”"
        sign_in = f"{prompt % unclaimed_admin} (the link works once):\n  {link}"
    else:
        sign_in = f"Sign in at {url}/sign-in (lost password: {command} user link NAME)"
    return f"""
SkillOps is ready at {url}, with its data in {settings.DATA_DIR}

{sign_in}

Send a first trace from another terminal:
  TOKEN=$({command} token create --user my-agent --role runtime)
  curl {url}/api/v1/events -H "Authorization: Bearer $TOKEN" \\
    -d '{{"trace_id": "hello", "span_id": "1", "skill": "weather_query", "start_time": '$(date +%s)'}}'

Or point an agent that uses OpenTelemetry at it (the protocol may also be grpc, on the same port):
  export OTEL_EXPORTER_OTLP_ENDPOINT={url} OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf
  export OTEL_EXPORTER_OTLP_HEADERS="Authorization=Bearer%20$TOKEN"
"""


def _shell_command() -> str:
    """A command that reaches this installation and this data folder from any terminal."""
    script = Path(sys.executable).with_name("skillops")
    command = "skillops" if shutil.which("skillops") == str(script) else shlex.quote(str(script))
    if os.environ.get("SKILLOPS_DATA_DIR"):
        return f"SKILLOPS_DATA_DIR={shlex.quote(str(settings.DATA_DIR))} {command}"
    return command
