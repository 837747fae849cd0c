"""The processor time and memory of a running server."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from tests.support.server import Server

ROLES = ("web", "worker", "clickhouse")
SAMPLE_EVERY_S = 1


def cpu_seconds(server: Server) -> Counter[str]:
    seconds: Counter[str] = Counter()
    for process in server.processes():
        role = next((role for role in ROLES if role in process.cmdline()), "supervisor")
        seconds[role] += sum(process.cpu_times()[:2])  # user and system time
    return seconds


def memory_bytes(server: Server) -> int:
    """Sum all processes, counting a shared page once (PSS). macOS reports only unshared memory (USS)."""
    readings = [process.memory_full_info() for process in server.processes()]
    return sum(reading.pss if psutil.LINUX else reading.uss for reading in readings)


@contextmanager
def sampling_memory(server: Server) -> Iterator[list[int]]:
    samples, stop = [memory_bytes(server)], threading.Event()

    def sample() -> None:
        while not stop.wait(SAMPLE_EVERY_S):
            samples.append(memory_bytes(server))

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        stop.set()
        thread.join()
