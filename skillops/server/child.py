"""Entry point of the processes that `serve` supervises: `python -m skillops.server.child ROLE ARG...`.

Each role imports only what it needs, so that the ClickHouse process does not load Django.
"""

import os
import signal
import sys
import threading


def die_with_parent() -> None:
    """Kill this process group when standard input closes, which happens however the supervisor ends."""
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=die_with_parent, daemon=True).start()
    match sys.argv[1:]:
        case ["clickhouse", folder]:
            from skillops.server import clickhouse_engine

            clickhouse_engine.run(folder)
        case ["worker"]:
            from skillops.server import celery_processes

            celery_processes.run_worker(with_beat=True)  # beat must share an in-memory broker
        case ["web", socket_fd, workers]:
            from skillops.server import web

            web.run(f"fd://{socket_fd}", int(workers))
