"""The interface that both queues implement. Every method raises Unavailable when its storage fails."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

# A batch that has been taken this often without being stored may be what kills the worker.
ISOLATE_AFTER_ATTEMPTS = 2  # from then on, it is taken with ever fewer other batches
# The most batches in a `take` that includes such a batch, at each further attempt. The size shrinks by steps,
# since two ordinary restarts give two attempts to every batch of a backlog.
ISOLATION_SIZES = (256, 16, 1)
FULL_MESSAGE = "The queue is full. Send this again shortly."
# Replaces the reason of a parked batch that was rewritten, since the old reason may quote an erased span.
REASON_ERASED = "Some spans were removed from this batch. Replay it to see whether it still fails."

# Maps a payload to a new (payload, span count), or to None for no change. A count of 0 removes the batch.
PayloadEdit = Callable[[bytes], tuple[bytes, int] | None]


@dataclass(frozen=True)
class Batch:
    id: int
    project_id: int
    payload: bytes
    attempts: int  # how often the batch has been taken, including this time
    span_count: int


@dataclass(frozen=True)
class ParkedBatch:
    id: int
    span_count: int
    accepted_us: int  # when intake put the batch in the queue
    reason: str


@dataclass(frozen=True)
class Backlog:
    pending: int  # spans
    parked: int  # batches
    oldest_pending_us: int | None  # when intake accepted the oldest batch that is neither stored nor parked


class Consumer(Protocol):
    """Takes batches. A batch that is never acknowledged is delivered again, even if its consumer died."""

    def take(self, *, max_spans: int, max_bytes: int) -> list[Batch]:
        """Return the oldest batches that this consumer has not taken yet, at least one if any is waiting."""

    def ack(self, batch_ids: Sequence[int]) -> None:
        """Delete batches whose spans are stored, assembled and rolled up."""

    def nack(self, batch_ids: Sequence[int]) -> None:
        """Return batches to the queue without counting the attempt, as they did not cause the failure."""

    def park(self, batch_id: int, reason: str) -> None:
        """Set a batch aside, whole, until it is replayed."""


class Queue(Protocol):
    def put(self, project_id: int, batches: Sequence[tuple[bytes, int]]) -> None:
        """Store all of these (payload, span count) pairs on disk before returning, or raise QueueFull."""

    def consumer(self) -> AbstractContextManager[Consumer | None]:
        """Open a consumer. Yields None if the queue is empty, or if its only allowed consumer is open."""

    def backlog(self, project_id: int) -> Backlog: ...

    def parked(self, project_id: int) -> list[ParkedBatch]: ...

    def replay(self, project_id: int, batch_id: int | None = None) -> int:
        """Requeue one parked batch, or all the project's parked batches, and return how many."""

    def rewrite(self, project_id: int, edit: PayloadEdit) -> int:
        """Pass the project's batches, parked ones too, through `edit`, and return how many it changed.

        A consumer that has already taken a batch still holds the old payload.
        """

    def scrub(self) -> bool:
        """Remove deleted and rewritten payloads from the queue's files. False means try again later."""

    def clear(self) -> None:
        """Delete every project's batches."""

    def check(self) -> None:
        """Raise unless a batch could be accepted."""
