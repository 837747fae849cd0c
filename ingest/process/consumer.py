"""The consumer: moves batches from the queue into ClickHouse, in rounds of many batches.

A batch is acknowledged only once its spans are stored, assembled and rolled up, and each of those steps is
safe to repeat. So the queue is the whole record of unfinished work.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Sequence

import msgspec
from django.db import OperationalError

from ingest.process import pipeline
from skillops.core import jobs
from skillops.core.errors import QueryTooHeavy, Unavailable
from skillops.storage import queue
from skillops.storage.queue.base import ISOLATE_AFTER_ATTEMPTS, Batch, Consumer
from skillops.telemetry.rollups import builder
from skillops.telemetry.spans import Span

decode_batch = msgspec.msgpack.Decoder(list[Span]).decode
logger = logging.getLogger(__name__)

# Smaller inserts cost ClickHouse much more per row; larger ones only take more memory.
ROUND_SPANS = 25_000
ROUND_BYTES = 48 * 1024 * 1024
# A crash of the worker may be another batch's fault, so a batch is retried this many times before it is
# parked. A batch that raises an error when stored alone is parked sooner.
MAX_ATTEMPTS = 8
# At most this share of the consumer's time goes to rollups, which get slower to rebuild as an hour fills.
ROLLUP_SHARE = 0.1
# A round that is not full waits for more batches. The wait grows with the size of the previous round, so an
# idle server hardly waits.
LINGER_S_PER_SPAN = 0.01
MAX_LINGER_S = 2


class Linger:
    """Remembers until when the next round may wait for more batches to arrive."""

    def __init__(self) -> None:
        self.wait_until = 0.0

    def record_round(self, span_count: int, started: float) -> None:  # `started` is a `time.monotonic()`
        is_full = span_count >= ROUND_SPANS
        self.wait_until = 0 if is_full else started + min(MAX_LINGER_S, span_count * LINGER_S_PER_SPAN)


def consume(linger: Linger | None = None) -> None:
    """Work until the queue is empty. Raises Unavailable, with nothing lost, if storage fails."""
    while True:
        with queue.get().consumer() as consumer:
            if consumer is None or not BatchLoop(consumer, linger).run():
                return


class BatchLoop:
    """Takes and stores rounds of batches, until the queue is empty or a batch fails."""

    def __init__(self, consumer: Consumer, linger: Linger | None = None) -> None:
        self.consumer = consumer
        self.linger = linger
        self.held_ids: set[int] = set()  # the batches to nack if storage goes down
        self.awaiting_ack: dict[int, dict[int, int]] = defaultdict(dict)  # attempts, by project and batch id
        self.stale_minutes: dict[int, set[int]] = defaultdict(set)  # rollups to rebuild, by project id
        self.has_failed = False

    def run(self) -> bool:
        """Return False if there was nothing to take, because other workers hold every batch."""
        rollup_due = 0.0  # when to roll up next; stays 0 until a round has been stored
        try:
            while not self.has_failed and (batches := self._take_round()):
                self._store(batches)
                # If a batch has failed before, acknowledge it at once, or a later crash is blamed on it.
                failed_before = any(batch.attempts > ISOLATE_AFTER_ATTEMPTS for batch in batches)
                if (started := time.monotonic()) >= rollup_due or failed_before:
                    self._roll_up_and_ack()
                    rollup_due = started + (time.monotonic() - started) / ROLLUP_SHARE
            self._roll_up_and_ack()
        except (Unavailable, OperationalError):
            self.consumer.nack(list(self.held_ids))
            raise
        return rollup_due > 0

    def _take_round(self) -> list[Batch]:
        batches = self._take(ROUND_SPANS, ROUND_BYTES)
        if batches and self.linger:
            room_left = ROUND_SPANS - _span_count(batches), ROUND_BYTES - sum(len(b.payload) for b in batches)
            wait_s = self.linger.wait_until - time.monotonic()
            # Batches that are being retried are late already, and do not wait.
            if min(room_left) > 0 and batches[0].attempts == 1 and wait_s > 0:
                time.sleep(wait_s)
                batches += self._take(*room_left)
            self.linger.record_round(_span_count(batches), time.monotonic())
        return batches

    def _take(self, max_spans: int, max_bytes: int) -> list[Batch]:
        batches = self.consumer.take(max_spans=max_spans, max_bytes=max_bytes)
        self.held_ids.update(batch.id for batch in batches)
        return batches

    def _store(self, batches: Sequence[Batch]) -> None:
        by_project: dict[int, list[Batch]] = defaultdict(list)
        for batch in batches:
            if batch.attempts > MAX_ATTEMPTS:
                self._park(batch.id, f"The worker died {MAX_ATTEMPTS} times while storing this batch.")
            else:
                by_project[batch.project_id].append(batch)
        for project_id, project_batches in by_project.items():
            self._store_together(project_id, project_batches)

    def _store_together(self, project_id: int, batches: Sequence[Batch]) -> None:
        """Store a project's batches at once. After an error, bisect: one bad batch may be among thousands."""
        attempts = {batch.id: batch.attempts for batch in batches}
        try:
            self.stale_minutes[project_id] |= pipeline.store_spans(project_id, _decode_spans(batches))
            self.awaiting_ack[project_id] |= attempts
            return
        except Exception as error:
            if jobs.is_outage(error):
                raise
            if len(batches) == 1:
                self._handle_failure(attempts, error)
                return
        for half in (batches[: len(batches) // 2], batches[len(batches) // 2 :]):
            self._store_together(project_id, half)

    def _roll_up_and_ack(self) -> None:
        while self.awaiting_ack:
            project_id, attempts = self.awaiting_ack.popitem()
            try:
                builder.rebuild_minutes(project_id, self.stale_minutes.pop(project_id, ()))
                self.consumer.ack(list(attempts))
                self.held_ids -= attempts.keys()
            except Exception as error:
                if jobs.is_outage(error):
                    raise
                self._handle_failure(attempts, error)

    def _handle_failure(self, attempts: dict[int, int], error: BaseException) -> None:
        """Let the queue redeliver the batches in smaller groups. Park a batch that keeps failing alone."""
        error = (error.__cause__ or error) if isinstance(error, QueryTooHeavy) else error
        self.has_failed = True
        self.held_ids -= attempts.keys()
        if len(attempts) == 1 and min(attempts.values()) > ISOLATE_AFTER_ATTEMPTS:
            logger.error("Batch %s cannot be stored", min(attempts), exc_info=error)
            self._park(min(attempts), jobs.describe_error(error))

    def _park(self, batch_id: int, reason: str) -> None:
        self.consumer.park(batch_id, reason)
        self.held_ids.discard(batch_id)
        logger.error("Parked batch %s: %s", batch_id, reason)


def _decode_spans(batches: Sequence[Batch]) -> list[Span]:
    return [span for batch in batches for span in decode_batch(batch.payload)]


def _span_count(batches: Sequence[Batch]) -> int:
    return sum(batch.span_count for batch in batches)
