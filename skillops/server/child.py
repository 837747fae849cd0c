"""Entry point of the processes that `serve` supervises: `python -m skillops.server.child ROLE ARG...`."""

import os
import signal
import sys
import threading


def die_with_parent() -> None:
    """The supervisor holds the other end of standard input, which closes however it ends."""

    def watch() -> None:
        os.read(0, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()


def clickhouse(folder: str) -> None:
    from skillops.server import clickhouse_engine

    clickhouse_engine.run(folder)


def worker() -> None:
    from skillops.server import celery_processes

    # The broker may live in this process, so beat must too.
    celery_processes.run_worker(with_beat=True)


def web(socket_fd: str, workers: str) -> None:
    from skillops.server.web import run

    run(f"fd://{socket_fd}", int(workers))


if __name__ == "__main__":
    die_with_parent()
    role, *arguments = sys.argv[1:]
    globals()[role](*arguments)
