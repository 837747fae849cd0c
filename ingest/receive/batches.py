"""Spans as the queue holds them."""

from collections.abc import Sequence

import msgspec

from ingest.common import masking
from skillops.storage import queue
from skillops.telemetry.spans import Span

# A batch is the unit of parking and of the drain's memory, so a large request becomes several.
MAX_SPANS = 5000
MAX_BYTES = 8 * 1024 * 1024


def enqueue(project_id: int, spans: Sequence[Span]) -> None:
    """When this returns, the spans are on disk, masked."""
    if spans:
        queue.get().put(project_id, _split(masking.masked(project_id, spans)))


def _split(spans: Sequence[Span]) -> list[tuple[bytes, int]]:
    if len(spans) <= MAX_SPANS:
        payload = msgspec.msgpack.encode(spans)
        if len(payload) <= MAX_BYTES or len(spans) == 1:
            return [(payload, len(spans))]
    half = len(spans) // 2
    return _split(spans[:half]) + _split(spans[half:])
