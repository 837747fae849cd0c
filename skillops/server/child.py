"""Entry point of the processes that `serve` supervises: `python -m skillops.server.child ROLE ARG...`.

Each role imports only what it needs, so that the ClickHouse process does not load Django.
"""

import os
import signal
import sys
import threading


def die_with_parent() -> None:
    """Kill this process group when standard input closes, which happens however the supervisor ends."""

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
