"""Finding and removing spans in the queue's batches, parked ones included."""

from collections.abc import Callable, Collection, Sequence

import msgspec

from skillops.storage import queue
from skillops.telemetry.spans import Span

_decode = msgspec.msgpack.Decoder(list[Span]).decode
_encode = msgspec.msgpack.encode


def queued_traces_of_user(project_id: int, user_id: str, before_us: int) -> set[str]:
    found: set[str] = set()
    encoded_id = _encode(user_id)

    def collect(payload: bytes) -> None:
        for span in (encoded_id in payload and _decode_or_none(payload)) or ():
            if span.user_id == user_id and span.start_us < before_us:
                found.add(span.trace_id)

    queue.get().rewrite(project_id, collect)
    return found


def filter_queued(
    project_id: int, keep: Callable[[Sequence[Span]], Sequence[Span]], ids: Collection[str] = ()
) -> None:
    """Rewrite the project's batches with the spans that `keep` returns.

    A batch that cannot be decoded can never be stored either, so it is emptied if it holds one of `ids`.
    """

    def edit(payload: bytes) -> tuple[bytes, int] | None:
        if (spans := _decode_or_none(payload)) is None:
            return (b"", 0) if any(_encode(wanted) in payload for wanted in ids) else None
        rest = keep(spans)
        return (_encode(rest), len(rest)) if len(rest) < len(spans) else None

    queue.get().rewrite(project_id, edit)


def _decode_or_none(payload: bytes) -> list[Span] | None:
    try:
        return _decode(payload)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
