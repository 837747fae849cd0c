"""One process's events, on their way from a bounded queue to the server or the spool."""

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

EVERY_S = 0.5
BATCH_BYTES = 2**20
TIMEOUT_S = 10
LONGEST_PAUSE_S = 30
# How long a finished call may wait to learn what was decided next.
HOLD_S = 10
HEADERS = {"Content-Type": "application/x-ndjson", "Content-Encoding": "gzip"}

# Each value is JSON text. A `next_decision` of "" is not known yet.
Event = dict[str, str]


@dataclass(frozen=True)
class Stats:
    """Counts of events in this process."""

    recorded: int = 0
    sent: int = 0  # also those that it found in the spool
    spooled: int = 0
    rejected: int = 0  # by the server, as invalid
    dropped: int = 0  # for lack of room
    problem: str = ""  # why events are not being delivered just now


class QueuedEvent(NamedTuple):
    event: Event
    size: int
    due: float  # when it stops waiting for its next decision
    journal_number: int


def encode_line(event: Event) -> bytes:
    pairs = [f"{encode_basestring_ascii(name)}:{text}" for name, text in list(event.items()) if text]
    return f"{{{','.join(pairs)}}}\n".encode(errors="replace")


class Sender:
    def __init__(self, server: Endpoint, spool: Spool, max_bytes: int) -> None:
        self._server, self._spool, self._max_bytes = server, spool, max_bytes
        self._lock = threading.RLock()  # a signal handler may record while this thread holds it
        self._queued: list[QueuedEvent] = []
        self._journal, self._rotation = Journal(spool.folder), TokenRotation(server, spool)
        self._batches: deque[list[bytes]] = deque()  # encoded, and neither delivered nor spooled
        self._bytes = 0  # of both
        self._encoding = 0  # threads that hold events which are in neither
        self._counts = Counter[str]()
        self._flushes: list[threading.Event] = []
        self._pause_s = self._try_at = 0.0
        self._closed = False
        self._away, self._no_room, self._invalid, self._dropping = (StandingWarning() for _ in range(4))
        self._ticker = PeriodicThread("sender", EVERY_S, self._turn)

    def put(self, event: Event) -> None:
        size = sum(map(len, event.values())) + 100 * len(event)  # with what Python adds to each
        line = encode_line(event)
        with self._lock:
            self._counts["recorded"] += 1
            if self._bytes + size > self._max_bytes:
                self._counts["dropped"] += 1
                return
            self._queued.append(QueuedEvent(event, size, time.monotonic() + HOLD_S, self._journal.number))
            self._journal.append(line)
            self._bytes += size
            crossed = self._bytes - size <= self._max_bytes // 8 < self._bytes
        if self._closed:
            self._abandon()
        elif crossed:
            self._ticker.wake()

    def stats(self) -> Stats:
        with self._lock:
            return Stats(
                **self._counts, problem="; ".join(filter(None, (self._away.text, self._no_room.text)))
            )

    def flush(self, timeout_s: float) -> bool:
        done = threading.Event()
        with self._lock:
            self._flushes.append(done)
        self._ticker.wake()
        return not self._closed and done.wait(timeout_s) and not self._away.text and self._spool.is_empty()

    def close(self, timeout_s: float) -> None:
        """What is not delivered in time goes to the spool, as does whatever is recorded later."""
        if not self._closed:
            self.flush(timeout_s)
            self._closed = True
            self._ticker.stop()
            self._abandon()

    def _abandon(self) -> None:
        self._encode(everything=True)
        while self._batches:
            batch = self._first()
            if batch and not self._keep(batch):
                self._count("dropped", len(batch))
            self._forget(batch)
        self._trim_journal()
        self._report_drops()

    def _turn(self) -> None:
        with self._lock:
            flushes, self._flushes = self._flushes, []
        if flushes:
            self._try_at = 0
        try:
            self._move(everything=bool(flushes))
            if self._counts["sent"] and not self._away.text:
                self._rotation.collect()
            if time.monotonic() >= self._try_at:
                for batch in self._spool.batches(BATCH_BYTES):
                    if not self._deliver(batch):
                        break
                    self._move(everything=False)  # a long spool must not let the queue overflow
            self._report_drops()
        finally:
            for done in flushes:
                done.set()

    def _move(self, *, everything: bool) -> None:
        self._encode(everything=everything)
        while batch := self._first():
            # A server that is slower than the application counts as away.
            behind = self._bytes > self._max_bytes // 2 and len(self._batches) > 1
            if not ((behind and self._keep(batch)) or self._deliver(batch) or self._keep(batch)):
                return
            self._forget(batch)
        self._trim_journal()

    def _trim_journal(self) -> None:
        """Remove the files whose events have all been delivered or spooled."""
        with self._lock:
            if not (self._batches or self._encoding):
                self._journal.start_next(
                    keep_from=min((one.journal_number for one in self._queued), default=None)
                )

    def _encode(self, *, everything: bool) -> None:
        with self._lock:
            queued, self._queued = self._queued, []
            self._encoding += 1
        now = math.inf if everything or self._bytes > self._max_bytes // 8 else time.monotonic()
        held, batch, batch_bytes, freed = [], list[bytes](), 0, 0
        for entry in queued:
            event, size, due, _ = entry
            if event.get("next_decision") == "" and due > now:
                held.append(entry)
                continue
            batch.append(line := encode_line(event))
            batch_bytes, freed = batch_bytes + len(line), freed + size - len(line)
            if batch_bytes >= BATCH_BYTES:
                self._batches.append(batch)
                batch, batch_bytes = [], 0
        with self._lock:
            self._batches += [batch] if batch else []
            self._queued += held
            self._encoding -= 1
            self._bytes -= freed

    def _first(self) -> list[bytes]:
        with self._lock:
            return self._batches[0] if self._batches else []

    def _forget(self, batch: list[bytes]) -> None:
        with self._lock:
            if self._batches and self._batches[0] is batch:  # `close` may have taken it meanwhile
                self._bytes -= sum(map(len, self._batches.popleft()))

    def _deliver(self, lines: list[bytes]) -> bool:
        """True once the server has stored or rejected every one."""
        if not lines or time.monotonic() < self._try_at:
            return not lines
        try:
            body = gzip.compress(b"".join(lines), compresslevel=1)
            answer = self._server.request("/api/v1/events", body, HEADERS, timeout_s=TIMEOUT_S)
        except Unreachable as error:
            return self._back_off(str(error))
        if answer.status == 413 and len(lines) > 1:
            return self._deliver(lines[: len(lines) // 2]) and self._deliver(lines[len(lines) // 2 :])
        rejected = [{"message": answer}] if answer.status == 413 else answer.document.get("rejected")
        if not isinstance(rejected, list):
            asked = answer.headers.get("Retry-After", "")
            return self._back_off(str(answer), int(asked) if asked.isdecimal() else 0)
        if rejected:
            self._invalid.set(f"the server rejected an event: {rejected[0]['message']}")
        self._count("rejected", len(rejected))
        self._count("sent", len(lines) - len(rejected))
        self._pause_s = 0
        self._away.set("")
        self._no_room.set("")
        return True

    def _back_off(self, reason: str, asked_s: float = 0) -> bool:
        self._away.set(f"events wait, since the server at {self._server.url} does not take them: {reason}")
        self._pause_s = min(LONGEST_PAUSE_S, 2 * self._pause_s or 1)
        wait_s = max(self._pause_s * SystemRandom().uniform(0.5, 1), min(asked_s, 10 * LONGEST_PAUSE_S))
        self._try_at = time.monotonic() + wait_s
        return False

    def _keep(self, lines: list[bytes]) -> bool:
        try:
            self._spool.add(lines)
        except OSError as error:
            self._no_room.set(f"events cannot be kept in {self._spool.folder}: {error.strerror or error}")
            return False
        self._count("spooled", len(lines))
        return True

    def _count(self, what: str, events: int) -> None:
        with self._lock:
            self._counts[what] += events

    def _report_drops(self) -> None:
        if dropped := self._counts["dropped"]:
            self._dropping.set(
                f"{10 ** (len(str(dropped)) - 1):,} or more events were dropped for lack of room"
            )
