"""The embedded queue: a SQLite file of its own, read by one consumer at a time."""

import fcntl
import os
import shutil
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from skillops.core.datadir import KEEP_FREE_BYTES
from skillops.core.errors import QueueFull, Unavailable
from skillops.core.times import now_us
from skillops.storage.queue import base
from skillops.storage.queue.base import Backlog, Batch, Consumer, ParkedBatch, PayloadEdit

# `parked` holds the reason, or NULL. Payloads have their own table, since an update rewrites a whole row.
# The one row of `waiting` totals the bytes of the batches that are not parked.
SCHEMA = """
PRAGMA page_size = 32768;
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA journal_mode = WAL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS batches (
    id INTEGER PRIMARY KEY AUTOINCREMENT, project INTEGER NOT NULL, spans INTEGER NOT NULL,
    bytes INTEGER NOT NULL, accepted_us INTEGER NOT NULL, attempts INTEGER NOT NULL DEFAULT 0, parked TEXT
);
CREATE TABLE IF NOT EXISTS payloads (id INTEGER PRIMARY KEY, payload BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS waiting (bytes INTEGER NOT NULL);
INSERT INTO waiting SELECT 0 WHERE NOT EXISTS (SELECT 1 FROM waiting);
CREATE TRIGGER IF NOT EXISTS added AFTER INSERT ON batches BEGIN
    UPDATE waiting SET bytes = bytes + new.bytes;
END;
CREATE TRIGGER IF NOT EXISTS moved AFTER UPDATE OF parked ON batches BEGIN
    UPDATE waiting SET bytes = bytes + new.bytes * ((new.parked IS NULL) - (old.parked IS NULL));
END;
CREATE TRIGGER IF NOT EXISTS removed AFTER DELETE ON batches BEGIN
    UPDATE waiting SET bytes = bytes - old.bytes * (old.parked IS NULL);
    DELETE FROM payloads WHERE id = old.id;
END;
COMMIT;
"""
# On macOS, only fullfsync makes the drive flush its cache.
CONNECTION_PRAGMAS = """
PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = FAST;
PRAGMA wal_autocheckpoint = 512; PRAGMA journal_size_limit = 67108864;
"""
MAX_FREE_PAGES = 2048  # an empty queue keeps this many for reuse, and gives the rest back to the disk


class SqliteQueue:
    def __init__(self, path: Path, *, max_bytes: int) -> None:
        self.path = path
        self.max_bytes = max_bytes
        self._thread_local = threading.local()

    def put(self, project_id: int, batches: Sequence[tuple[bytes, int]]) -> None:
        with self.writing() as db:
            self._require_space(db)
            for payload, span_count in batches:
                row = db.execute(
                    "INSERT INTO batches (project, spans, bytes, accepted_us) VALUES (?, ?, ?, ?)",
                    (project_id, span_count, len(payload), now_us()),
                )
                db.execute("INSERT INTO payloads VALUES (?, ?)", (row.lastrowid, payload))

    @contextmanager
    def consumer(self) -> Iterator[Consumer | None]:
        if not self.select("SELECT 1 FROM batches WHERE parked IS NULL LIMIT 1"):
            yield None
            return
        # The system releases this lock when its holder dies, so there is no lease to wait out.
        with self.path.with_suffix(".consumer").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                yield None
                return
            yield SqliteConsumer(self)
            self._shrink()

    def backlog(self, project_id: int) -> Backlog:
        sql = """
            SELECT coalesce(sum(spans) FILTER (WHERE parked IS NULL), 0), count(parked),
                min(accepted_us) FILTER (WHERE parked IS NULL)
            FROM batches WHERE project = ?
        """
        return Backlog(*self.select(sql, project_id)[0])

    def parked(self, project_id: int) -> list[ParkedBatch]:
        sql = "SELECT id, spans, accepted_us, parked FROM batches WHERE project = ? AND parked IS NOT NULL"
        return [ParkedBatch(*row) for row in self.select(sql, project_id)]

    def replay(self, project_id: int, batch_id: int | None = None) -> int:
        sql = """
            UPDATE batches SET parked = NULL, attempts = 0
            WHERE project = ? AND parked IS NOT NULL AND id = coalesce(?, id)
        """
        with self.writing() as db:
            return db.execute(sql, (project_id, batch_id)).rowcount

    def rewrite(self, project_id: int, edit: PayloadEdit) -> int:
        batch_ids = self.select("SELECT id FROM batches WHERE project = ?", project_id)
        return sum(self._rewrite(batch_id, edit) for (batch_id,) in batch_ids)

    def _rewrite(self, batch_id: int, edit: PayloadEdit) -> bool:
        with self.writing() as db:
            row = db.execute("SELECT payload FROM payloads WHERE id = ?", (batch_id,)).fetchone()
            if row is None or (replacement := edit(row[0])) is None:
                return False
            # `bytes` stays as it was, since the total in `waiting` includes the old size.
            db.execute("UPDATE payloads SET payload = ? WHERE id = ?", (replacement[0], batch_id))
            db.execute(
                "UPDATE batches SET spans = ?, parked = iif(parked IS NULL, NULL, ?) WHERE id = ?",
                (replacement[1], base.REASON_ERASED, batch_id),
            )
            db.execute("DELETE FROM batches WHERE id = ? AND spans = 0", (batch_id,))
            return True

    def scrub(self) -> bool:
        with self.reading() as db, self._writer_lock():
            # Freed pages keep their bytes, and the log holds earlier copies of pages.
            db.executescript("PRAGMA incremental_vacuum")
            return db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0] == 0  # 1 means busy

    def clear(self) -> None:
        with self.writing() as db:
            db.execute("DELETE FROM batches")

    def check(self) -> None:
        with self.reading() as db:
            self._require_space(db)

    def _require_space(self, db: sqlite3.Connection) -> None:
        if db.execute("SELECT bytes FROM waiting").fetchone()[0] >= self.max_bytes:
            raise QueueFull(base.FULL_MESSAGE)
        if shutil.disk_usage(self.path.parent).free < KEEP_FREE_BYTES:
            raise Unavailable("The disk of the data folder is nearly full.")

    def _shrink(self) -> None:
        with self.reading() as db:
            excess_pages = db.execute("PRAGMA freelist_count").fetchone()[0] - MAX_FREE_PAGES
            if excess_pages > 0 and db.execute("SELECT bytes FROM waiting").fetchone()[0] == 0:
                db.executescript(f"PRAGMA incremental_vacuum({excess_pages})")

    def select(self, sql: str, *values: int) -> list[tuple]:
        with self.reading() as db:
            return db.execute(sql, values).fetchall()

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        try:
            if getattr(self._thread_local, "pid", None) != os.getpid():
                self._thread_local.db, self._thread_local.pid = self._connect(), os.getpid()
            yield self._thread_local.db
        except (sqlite3.DatabaseError, OSError) as error:
            raise Unavailable(f"The queue's storage failed: {error}") from error

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        with self.reading() as db, self._writer_lock(), db:
            db.execute("BEGIN IMMEDIATE")
            yield db

    @contextmanager
    def _writer_lock(self) -> Iterator[None]:
        """Make writers wait on a file lock. SQLite's own sleep-and-retry can starve a writer."""
        with self.path.with_suffix(".writer").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _connect(self) -> sqlite3.Connection:
        with self._writer_lock():
            db = sqlite3.connect(self.path, timeout=20, isolation_level=None)
            if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
                db.executescript(SCHEMA)
            db.executescript(CONNECTION_PRAGMAS)
            return db


class SqliteConsumer:
    def __init__(self, queue: SqliteQueue) -> None:
        self.queue = queue
        self.last_id = 0  # of the last batch that this consumer took

    def take(self, *, max_spans: int, max_bytes: int) -> list[Batch]:
        sql = """
            SELECT id, project, spans, bytes, attempts FROM batches WHERE parked IS NULL AND id > ?
            ORDER BY id LIMIT ?
        """
        taken: list[tuple[int, int, int, int]] = []
        limit = max_spans
        with self.queue.writing() as db:
            waiting_rows = db.execute(sql, (self.last_id, max_spans)).fetchall()
            for batch_id, project_id, spans, size, attempts in waiting_rows:
                if attempts >= base.ISOLATE_AFTER_ATTEMPTS:
                    limit = min(limit, *base.ISOLATION_SIZES[: attempts - base.ISOLATE_AFTER_ATTEMPTS + 1])
                if taken and (len(taken) >= limit or max_spans <= 0 or max_bytes <= 0):
                    break
                # Count the attempt before the work, so that it counts even if the batch kills the worker.
                db.execute("UPDATE batches SET attempts = attempts + 1 WHERE id = ?", (batch_id,))
                taken.append((batch_id, project_id, attempts + 1, spans))
                self.last_id, max_spans, max_bytes = batch_id, max_spans - spans, max_bytes - size
        return [  # A batch without a payload was erased meanwhile, and is left out.
            Batch(batch_id, project_id, payload, attempts, spans)
            for batch_id, project_id, attempts, spans in taken
            for (payload,) in self.queue.select("SELECT payload FROM payloads WHERE id = ?", batch_id)
        ]

    def ack(self, batch_ids: Sequence[int]) -> None:
        self._execute_for_each("DELETE FROM batches WHERE id = ?", batch_ids)

    def nack(self, batch_ids: Sequence[int]) -> None:
        self._execute_for_each("UPDATE batches SET attempts = attempts - 1 WHERE id = ?", batch_ids)

    def park(self, batch_id: int, reason: str) -> None:
        with self.queue.writing() as db:
            db.execute("UPDATE batches SET parked = ? WHERE id = ?", (reason, batch_id))

    def _execute_for_each(self, sql: str, batch_ids: Sequence[int]) -> None:
        with self.queue.writing() as db:
            db.executemany(sql, [(batch_id,) for batch_id in batch_ids])
