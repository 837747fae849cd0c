"""Sending a process's events to the server, or to the spool on disk while the server is unreachable."""

import gzip
import math
import threading
import time
from collections import Counter, deque
from dataclasses import dataclass
from json.encoder import encode_basestring_ascii
from random import SystemRandom
from typing import NamedTuple

from skillops_sdk.background import PeriodicThread, StandingWarning
from skillops_sdk.spool import Journal, Spool, TokenRotation
from skillops_sdk.transport import Endpoint, Unreachable

SEND_EVERY_S = 0.5
BATCH_BYTES = 2**20
TIMEOUT_S = 10
MAX_BACKOFF_S = 30
HOLD_S = 10  # how long a finished call is held back, so that its event can include the next decision
HEADERS = {"Content-Type": "application/x-ndjson", "Content-Encoding": "gzip"}

Event = dict[str, str]  # each value is JSON text; a `next_decision` of "" is not known yet


@dataclass(frozen=True)
class Stats:
    """Counts of events in this process."""

    recorded: int = 0
    sent: int = 0  # including events that other processes left in the spool
    spooled: int = 0  # written to disk, to be sent later
    rejected: int = 0  # by the server, as invalid
    dropped: int = 0  # for lack of room
    problem: str = ""  # why events are not being delivered just now


class QueuedEvent(NamedTuple):
    event: Event
    size: int
    due: float  # when to send the event even without its next decision
    journal_number: int  # which file on disk holds a copy, in case the process is killed


def encode_line(event: Event) -> bytes:
    pairs = [f"{encode_basestring_ascii(name)}:{text}" for name, text in list(event.items()) if text]
    return f"{{{','.join(pairs)}}}\n".encode(errors="replace")


class Sender:
    def __init__(self, server: Endpoint, spool: Spool, max_bytes: int) -> None:
        self._server, self._spool, self._max_bytes = server, spool, max_bytes
        self._lock = threading.RLock()  # a signal handler may record while this thread holds it
        self._queue: list[QueuedEvent] = []
        self._journal, self._rotation = Journal(spool.folder), TokenRotation(server, spool)
        self._batches: deque[list[bytes]] = deque()  # encoded, and neither delivered nor spooled
        self._buffered_bytes = 0  # in `_queue` and `_batches` together
        self._encoding_threads = 0  # threads that are moving events from `_queue` to `_batches`
        self._counts = Counter[str]()
        self._flush_waiters: list[threading.Event] = []
        self._backoff_s = self._retry_at = 0.0
        self._closed = False
        self._server_problem, self._spool_problem = StandingWarning(), StandingWarning()
        self._rejection_warning, self._drop_warning = StandingWarning(), StandingWarning()
        self._thread = PeriodicThread("sender", SEND_EVERY_S, self._run_once)

    def put(self, event: Event) -> None:
        size = sum(map(len, event.values())) + 100 * len(event)  # with Python's overhead for each field
        line = encode_line(event)
        with self._lock:
            self._counts["recorded"] += 1
            if self._buffered_bytes + size > self._max_bytes:
                self._counts["dropped"] += 1
                return
            self._queue.append(QueuedEvent(event, size, time.monotonic() + HOLD_S, self._journal.number))
            self._journal.append(line)
            self._buffered_bytes += size
            # Send early when this event takes the buffer past an eighth of its limit.
            needs_sending = self._buffered_bytes - size <= self._max_bytes // 8 < self._buffered_bytes
        if self._closed:
            self._spool_remaining()
        elif needs_sending:
            self._thread.wake()

    def stats(self) -> Stats:
        problem = "; ".join(filter(None, (self._server_problem.text, self._spool_problem.text)))
        with self._lock:
            return Stats(**self._counts, problem=problem)

    def flush(self, timeout_s: float) -> bool:
        flushed = threading.Event()
        with self._lock:
            self._flush_waiters.append(flushed)
        self._thread.wake()
        finished = not self._closed and flushed.wait(timeout_s)
        return finished and not self._server_problem.text and self._spool.is_empty()

    def close(self, timeout_s: float) -> None:
        """Stop sending. Events that are not delivered in time, or are recorded later, go to the spool."""
        if not self._closed:
            self.flush(timeout_s)
            self._closed = True
            self._thread.stop()
            self._spool_remaining()

    def _spool_remaining(self) -> None:
        self._encode(include_held=True)
        while self._batches:
            batch = self._first_batch()
            if batch and not self._spool_batch(batch):
                self._count("dropped", len(batch))
            self._remove_batch(batch)
        self._trim_journal()
        self._report_drops()

    def _run_once(self) -> None:
        with self._lock:
            flushes, self._flush_waiters = self._flush_waiters, []
        if flushes:
            self._retry_at = 0
        try:
            self._send_queued(include_held=bool(flushes))
            if self._counts["sent"] and not self._server_problem.text:
                self._rotation.take_over_spools()  # those left under this project's earlier tokens
            if time.monotonic() >= self._retry_at:
                for batch in self._spool.batches(BATCH_BYTES):
                    if not self._deliver(batch):
                        break
                    self._send_queued(include_held=False)  # a long spool must not let the queue overflow
            self._report_drops()
        finally:
            for flushed in flushes:
                flushed.set()

    def _send_queued(self, *, include_held: bool) -> None:
        self._encode(include_held=include_held)
        while batch := self._first_batch():
            # If the server is slower than the application, spool the batch before the queue overflows.
            is_behind = self._buffered_bytes > self._max_bytes // 2 and len(self._batches) > 1
            spooled = is_behind and self._spool_batch(batch)
            if not (spooled or self._deliver(batch) or self._spool_batch(batch)):
                return
            self._remove_batch(batch)
        self._trim_journal()

    def _trim_journal(self) -> None:
        """Remove the journal files whose events have all been delivered or spooled."""
        with self._lock:
            if not (self._batches or self._encoding_threads):
                oldest = min((entry.journal_number for entry in self._queue), default=None)
                self._journal.start_next(keep_from=oldest)

    def _encode(self, *, include_held: bool) -> None:
        """Encode queued events into batches. Without `include_held`, those that await a decision stay."""
        with self._lock:
            queued, self._queue = self._queue, []
            self._encoding_threads += 1
        now = math.inf if include_held or self._buffered_bytes > self._max_bytes // 8 else time.monotonic()
        held_events, batch, batch_bytes, freed_bytes = [], list[bytes](), 0, 0
        for entry in queued:
            event, size, due, _ = entry
            if event.get("next_decision") == "" and due > now:
                held_events.append(entry)
                continue
            batch.append(line := encode_line(event))
            batch_bytes, freed_bytes = batch_bytes + len(line), freed_bytes + size - len(line)
            if batch_bytes >= BATCH_BYTES:
                self._batches.append(batch)
                batch, batch_bytes = [], 0
        with self._lock:
            self._batches += [batch] if batch else []
            self._queue += held_events
            self._encoding_threads -= 1
            self._buffered_bytes -= freed_bytes

    def _first_batch(self) -> list[bytes]:
        with self._lock:
            return self._batches[0] if self._batches else []

    def _remove_batch(self, batch: list[bytes]) -> None:
        with self._lock:
            if self._batches and self._batches[0] is batch:  # `close` may have taken it meanwhile
                self._buffered_bytes -= sum(map(len, self._batches.popleft()))

    def _deliver(self, lines: list[bytes]) -> bool:
        """Send the lines. Return True once the server has stored or rejected every one."""
        if not lines or time.monotonic() < self._retry_at:
            return not lines
        try:
            body = gzip.compress(b"".join(lines), compresslevel=1)
            response = self._server.request("/api/v1/events", body, HEADERS, timeout_s=TIMEOUT_S)
        except Unreachable as error:
            return self._back_off(str(error))
        if response.status == 413 and len(lines) > 1:
            return self._deliver(lines[: len(lines) // 2]) and self._deliver(lines[len(lines) // 2 :])
        rejected = [{"message": response}] if response.status == 413 else response.document.get("rejected")
        if not isinstance(rejected, list):
            retry_after = response.headers.get("Retry-After", "")
            return self._back_off(str(response), int(retry_after) if retry_after.isdecimal() else 0)
        if rejected:
            self._rejection_warning.set(f"the server rejected an event: {rejected[0]['message']}")
        self._count("rejected", len(rejected))
        self._count("sent", len(lines) - len(rejected))
        self._backoff_s = 0
        self._server_problem.set("")
        self._spool_problem.set("")
        return True

    def _back_off(self, reason: str, retry_after_s: float = 0) -> bool:
        self._server_problem.set(
            f"events wait, since the server at {self._server.url} does not take them: {reason}"
        )
        self._backoff_s = min(MAX_BACKOFF_S, 2 * self._backoff_s or 1)
        wait_s = max(self._backoff_s * SystemRandom().uniform(0.5, 1), min(retry_after_s, 10 * MAX_BACKOFF_S))
        self._retry_at = time.monotonic() + wait_s
        return False

    def _spool_batch(self, lines: list[bytes]) -> bool:
        try:
            self._spool.add(lines)
        except OSError as error:
            self._spool_problem.set(
                f"events cannot be kept in {self._spool.folder}: {error.strerror or error}"
            )
            return False
        self._count("spooled", len(lines))
        return True

    def _count(self, counter: str, events: int) -> None:
        with self._lock:
            self._counts[counter] += events

    def _report_drops(self) -> None:
        if dropped := self._counts["dropped"]:
            rounded = 10 ** (len(str(dropped)) - 1)  # so that it is logged again only at each power of ten
            self._drop_warning.set(f"{rounded:,} or more events were dropped for lack of room")
