"""Masking spans, and putting them in the queue in batches."""

from collections.abc import Sequence

import msgspec

from ingest.common import masking
from skillops.storage import queue
from skillops.telemetry.spans import Span

# The consumer loads or parks a batch as a whole, so a large request is split into several.
MAX_SPANS = 5000
MAX_BYTES = 8 * 1024 * 1024


def enqueue(project_id: int, spans: Sequence[Span]) -> None:
    """Mask the spans and queue them. They are on disk when this returns."""
    if spans:
        queue.get().put(project_id, _split(masking.masked(project_id, spans)))


def _split(spans: Sequence[Span]) -> list[tuple[bytes, int]]:
    """Return each batch's payload and span count."""
    if len(spans) <= MAX_SPANS:
        payload = msgspec.msgpack.encode(spans)
        if len(payload) <= MAX_BYTES or len(spans) == 1:
            return [(payload, len(spans))]
    half = len(spans) // 2
    return _split(spans[:half]) + _split(spans[half:])
