"""Moving batches from the queue into ClickHouse.

A batch stays queued until its spans are stored, settled and rolled up, and each of those is safe to
repeat. So the queue is the whole record of work to do, and `pending` is simply what it holds.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Sequence

import msgspec
from django.db import OperationalError

from ingest.process import pipeline
from skillops.core import jobs
from skillops.core.errors import Unavailable
from skillops.storage import queue
from skillops.storage.clickhouse.errors import QueryTooHeavy
from skillops.storage.queue.base import ISOLATE_AFTER_ATTEMPTS, Batch, Consumer
from skillops.telemetry.rollups import builder
from skillops.telemetry.spans import Span

decode_batch = msgspec.msgpack.Decoder(list[Span]).decode


logger = logging.getLogger(__name__)

# Smaller inserts cost ClickHouse much more per row; larger ones only take more memory.
ROUND_SPANS = 25_000
ROUND_BYTES = 48 * 1024 * 1024
# A batch that fails alone is parked. One that kills the worker gets this many lives, as others can too.
MAX_ATTEMPTS = 8
# Rebuilding rollups takes longer as their buckets fill, so it gets at most this share of the time.
ROLLUP_SHARE = 0.1
# Under steady traffic a round waits to fill: longer after a larger one, and hardly at all at idle.
LINGER_S_A_SPAN = 0.01
LONGEST_LINGER_S = 2


class Linger:
    """When the next round that is not full may start."""

    def __init__(self) -> None:
        self.due = 0.0

    def after(self, span_count: int, started: float) -> None:
        backlog = span_count >= ROUND_SPANS
        self.due = 0 if backlog else started + min(LONGEST_LINGER_S, span_count * LINGER_S_A_SPAN)


def consume(pace: Linger | None = None) -> None:
    """Work until the queue is empty. Raises Unavailable, with nothing lost, if storage fails."""
    while True:
        with queue.get().consumer() as consumer:
            if consumer is None or not BatchLoop(consumer, pace).run():
                return


class BatchLoop:
    """One walk through the queue."""

    def __init__(self, consumer: Consumer, pace: Linger | None = None) -> None:
        self.consumer = consumer
        self.pace = pace
        self.taken: set[int] = set()
        self.stored: dict[int, dict[int, int]] = defaultdict(dict)  # project -> batch id -> attempts
        self.stale_minutes: dict[int, set[int]] = defaultdict(set)
        self.failed = False

    def run(self) -> bool:
        """False if every batch is another worker's."""
        rollup_due = 0.0
        try:
            while not self.failed and (taken := self._round()):
                self._store(taken)
                # A suspect is finished at once, so that it is not blamed for the next one's crash.
                suspect = any(batch.attempts > ISOLATE_AFTER_ATTEMPTS for batch in taken)
                if (started := time.monotonic()) >= rollup_due or suspect:
                    self._finish()
                    rollup_due = started + (time.monotonic() - started) / ROLLUP_SHARE
            self._finish()
        except (Unavailable, OperationalError):
            self.consumer.nack(list(self.taken))
            raise
        return rollup_due > 0

    def _round(self) -> list[Batch]:
        taken = self._take(ROUND_SPANS, ROUND_BYTES)
        if taken and self.pace:
            room = ROUND_SPANS - _spans(taken), ROUND_BYTES - sum(len(batch.payload) for batch in taken)
            # Batches that have been taken before are late already.
            if min(room) > 0 and taken[0].attempts == 1 and (wait_s := self.pace.due - time.monotonic()) > 0:
                time.sleep(wait_s)
                taken += self._take(*room)
            self.pace.after(_spans(taken), time.monotonic())
        return taken

    def _take(self, max_spans: int, max_bytes: int) -> list[Batch]:
        taken = self.consumer.take(max_spans=max_spans, max_bytes=max_bytes)
        self.taken.update(batch.id for batch in taken)
        return taken

    def _store(self, taken: Sequence[Batch]) -> None:
        by_project: dict[int, list[Batch]] = defaultdict(list)
        for batch in taken:
            if batch.attempts > MAX_ATTEMPTS:
                self._park(batch.id, f"The worker died {MAX_ATTEMPTS} times while storing this batch.")
            else:
                by_project[batch.project_id].append(batch)
        for project_id, group in by_project.items():
            self._store_together(project_id, group)

    def _store_together(self, project_id: int, group: Sequence[Batch]) -> None:
        """In halves after a failure, since a round may hold thousands of batches beside the culprit."""
        attempts = {batch.id: batch.attempts for batch in group}
        try:
            self.stale_minutes[project_id] |= pipeline.store_spans(project_id, _decoded(group))
            self.stored[project_id] |= attempts
            return
        except Exception as error:
            if jobs.is_outage(error):
                raise
            if len(group) == 1:
                self._blame(attempts, error)
                return
        for half in (group[: len(group) // 2], group[len(group) // 2 :]):
            self._store_together(project_id, half)

    def _finish(self) -> None:
        while self.stored:
            project_id, attempts = self.stored.popitem()
            try:
                builder.rebuild_minutes(project_id, self.stale_minutes.pop(project_id, ()))
                self.consumer.ack(list(attempts))
                self.taken -= attempts.keys()
            except Exception as error:
                if jobs.is_outage(error):
                    raise
                self._blame(attempts, error)

    def _blame(self, attempts: dict[int, int], error: BaseException) -> None:
        """The batches come back, in the end one at a time, and the culprit is parked."""
        error = (error.__cause__ or error) if isinstance(error, QueryTooHeavy) else error
        self.failed = True
        self.taken -= attempts.keys()
        if len(attempts) == 1 and min(attempts.values()) > ISOLATE_AFTER_ATTEMPTS:
            logger.error("Batch %s cannot be stored", min(attempts), exc_info=error)
            self._park(min(attempts), jobs.describe_error(error))

    def _park(self, batch_id: int, reason: str) -> None:
        self.consumer.park(batch_id, reason)
        self.taken.discard(batch_id)
        logger.error("Parked batch %s: %s", batch_id, reason)


def _decoded(taken: Sequence[Batch]) -> list[Span]:
    return [span for batch in taken for span in decode_batch(batch.payload)]


def _spans(taken: Sequence[Batch]) -> int:
    return sum(batch.span_count for batch in taken)
