"""What any queue must do. Every method raises Unavailable when its storage fails."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

# A batch that has been taken this often without being stored may be what kills the worker.
ISOLATE_AFTER_ATTEMPTS = 2
# The most batches in its next rounds. They shrink in steps: two restarts make suspects of a whole backlog.
ISOLATION_SIZES = (256, 16, 1)
FULL_MESSAGE = "The queue is full. Send this again shortly."
# A reason may quote a span.
REASON_ERASED = "Some spans were removed from this batch. Replay it to see whether it still fails."

# From a payload to a new (payload, span count), or None to leave it. A count of 0 removes the batch.
PayloadEdit = Callable[[bytes], tuple[bytes, int] | None]


@dataclass(frozen=True)
class Batch:
    id: int
    project_id: int
    payload: bytes
    attempts: int  # including this one
    span_count: int


@dataclass(frozen=True)
class ParkedBatch:
    id: int
    span_count: int
    accepted_us: int
    reason: str


@dataclass(frozen=True)
class Backlog:
    pending: int  # spans
    parked: int  # batches
    oldest_pending_us: int | None


class Consumer(Protocol):
    """Batches that are taken and not finished, also by a consumer that dies, are handed out again."""

    def take(self, *, max_spans: int, max_bytes: int) -> list[Batch]:
        """The oldest batches that this consumer has not taken yet, at least one if there is any."""

    def ack(self, batch_ids: Sequence[int]) -> None:
        """Forget batches whose spans now show everywhere."""

    def nack(self, batch_ids: Sequence[int]) -> None:
        """Return batches without counting the attempt: the fault was not theirs."""

    def park(self, batch_id: int, reason: str) -> None:
        """Set a batch aside, whole, until it is replayed."""


class Queue(Protocol):
    def put(self, project_id: int, batches: Sequence[tuple[bytes, int]]) -> None:
        """Store all of these (payload, span count) pairs on disk before returning, or raise QueueFull."""

    def consumer(self) -> AbstractContextManager[Consumer | None]:
        """None when there is nothing to do, or the queue allows one consumer and has it."""

    def backlog(self, project_id: int) -> Backlog: ...

    def parked(self, project_id: int) -> list[ParkedBatch]: ...

    def replay(self, project_id: int, batch_id: int | None = None) -> int:
        """Queue one parked batch again, or all of the project's, and return how many."""

    def rewrite(self, project_id: int, edit: PayloadEdit) -> int:
        """Pass the project's batches, parked ones too, through `edit`, and return how many it changed.

        A consumer that has already taken a batch still holds the old payload.
        """

    def scrub(self) -> bool:
        """Overwrite what the files still hold of finished and rewritten batches. False: ask again later."""

    def clear(self) -> None:
        """Delete every project's batches."""

    def check(self) -> None:
        """Raise unless a batch could be accepted."""
