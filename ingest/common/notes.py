"""What the checks would have seen in a call before it was masked, kept among its span's attributes."""

import msgspec

from ingest.process.trace.tree import TraceTree
from skillops.masking.json_documents import NOTE_ATTRIBUTE
from skillops.telemetry.rows import Call

_MEMBER = f'"{NOTE_ATTRIBUTE}":'


class Note(msgspec.Struct, omit_defaults=True, gc=False):
    """Digests are keyed: a plain one of params would give a phone number away to whoever tries them all."""

    # Of the params. One mask stands for every spelling of a number, and a corrected spelling is another call.
    params: str = ""
    deed: str = ""  # the same without the idempotency key
    key: str = ""  # of that key
    callers: dict[str, str] = {}  # by the name of a param that names the caller
    problems: dict[str, str] = {}  # by the digest of each schema that was known
    # For a schema that was not. By a mask's digest: its value's length, or a number of the same form.
    shapes: dict[str, int | str] = {}

    result_bytes: int = 0
    error: bool | None = None  # whether the result held one, if the masked result says otherwise


NOTHING = Note()
_decode = msgspec.json.Decoder(Note).decode


def attach(attributes: str, note: Note) -> str:
    opening = attributes[:-1] + "," if len(attributes) > 2 else "{"
    return f"{opening}{_MEMBER}{msgspec.json.encode(note).decode()}}}"


def detach(attributes: str) -> tuple[str, Note | None]:
    before, member, written = attributes.rpartition(_MEMBER)
    if not member or before[-1:] not in ("{", ","):
        return attributes, None
    try:
        note = _decode(written[:-1])
    except (msgspec.DecodeError, RecursionError):
        return attributes, None
    return "" if before == "{" else before[:-1] + "}", note


class TraceNotes:
    """Those of one trace. A call may have its params and its result from spans that were folded into it."""

    __slots__ = ("_params", "_results")

    def __init__(self, outline: TraceTree) -> None:
        self._params: dict[str, Note] = {}
        self._results: dict[str, Note] = {}
        for node in outline.top_down:
            span = node.span
            if _MEMBER not in span.attributes:
                continue
            attributes, note = detach(span.attributes)
            if node.call:
                node.call.attributes = attributes
            if note and (call := node.call or (node.inside and node.inside.call)):
                if note.params and (span.params or span.raw_params) == (call.params or call.raw_params):
                    self._params.setdefault(call.span_id, note)
                if note.result_bytes and span.result == call.result:
                    self._results.setdefault(call.span_id, note)

    def of_params(self, call: Call) -> Note:
        return self._params.get(call.span_id, NOTHING)

    def of_result(self, call: Call) -> Note:
        return self._results.get(call.span_id, NOTHING)
