"""What one `serve` must have to itself: its data folder and its port."""

import errno
import fcntl
import socket
import time
from pathlib import Path
from typing import IO

from skillops.core import datadir
from skillops.core.errors import Conflict, InvalidRequest

# The children of a killed `serve` hold both for a moment longer.
PATIENCE_S = 2


def lock_folder(folder: Path) -> IO[str]:
    datadir.create(folder)
    try:
        lock = (folder / "serve.lock").open("w")
    except OSError as error:
        raise InvalidRequest(f"cannot write to the data folder {folder}: {error.strerror}") from error
    deadline = time.monotonic() + PATIENCE_S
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
            raise Conflict(
                f"port {port} is already in use; choose another with --bind {host}:PORT"
            ) from error
        raise InvalidRequest(f"cannot listen on {bind}: {error.strerror}") from error
