"""Streams calls as CSV or JSON Lines, one chunk of calls at a time."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import tzinfo

import msgspec

from dashboards.common.serializers import CallSerializer
from skillops.api.rendering import encode
from skillops.core import times
from skillops.core.escaped_json import readable
from skillops.core.tables import escape_cell
from skillops.telemetry.queries.metrics import known_cost
from skillops.telemetry.rows import Call

COLUMNS = (
    *("start_time", "trace_id", "span_id", "skill", "version", "status", "duration_ms", "error_class"),
    *("error_code", "error_message", "fallback", "outcome", "confidence", "user_id", "session_id", "channel"),
    *("environment", "context", "params", "result", "next_action", "next_skill", "next_text", "called_by"),
    *("model", "input_tokens", "output_tokens", "cost_usd", "routing_cost_usd", "attributes"),
    *("agent", "server", "trigger"),
)
INCOMPLETE_NOTICE = "EXPORT INCOMPLETE: reading the calls failed here. Export again."


@dataclass(frozen=True)
class Format:
    content_type: str
    header: bytes
    encode_rows: Callable[[Sequence[Call], tzinfo], bytes]

    def stream(self, chunks: Iterable[Sequence[Call]], zone: tzinfo) -> Iterator[bytes]:
        yield self.header
        try:
            for calls in chunks:
                yield self.encode_rows(calls, zone)
        except Exception:
            # Raising aborts the download. The notice warns anyone who keeps the partial file, and is
            # deliberately not valid JSON.
            yield f"{INCOMPLETE_NOTICE}\n".encode()
            raise


def _encode_csv(calls: Sequence[Call], zone: tzinfo) -> bytes:
    buffer = io.StringIO()
    # Quote all text. Otherwise a spreadsheet that splits cells at semicolons could run a formula in the text.
    writer = csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC)
    for call in calls:
        row = msgspec.structs.asdict(call) | {
            "start_time": times.to_datetime(call.start_us, zone).isoformat(),
            "params": _unquote_json_string(readable(call.params)),
            "result": _unquote_json_string(readable(call.result)),
            **{name: readable(getattr(call, name)) for name in ("context", "error_message", "attributes")},
            "cost_usd": known_cost(call.cost_usd, call.priced, call.unpriced),
            "routing_cost_usd": known_cost(call.routing_cost_usd, call.routing_priced, call.routing_unpriced),
        }
        if not call.priced + call.unpriced:  # the skill made no model call, of known or unknown cost
            row |= dict.fromkeys(("input_tokens", "output_tokens", "cost_usd"))
        writer.writerow([escape_cell(row[name]) for name in COLUMNS])
    return buffer.getvalue().encode()


def _unquote_json_string(stored_json: str) -> str:
    return msgspec.json.decode(stored_json, type=str) if stored_json.startswith('"') else stored_json


def _encode_json_lines(calls: Sequence[Call], zone: tzinfo) -> bytes:
    return b"".join(encode(call) + b"\n" for call in CallSerializer(calls, many=True).data)


# Without the byte order mark, Excel reads UTF-8 as the system's own encoding.
CSV = Format("text/csv; charset=utf-8", f"{','.join(COLUMNS)}\r\n".encode("utf-8-sig"), _encode_csv)
JSON_LINES = Format("application/x-ndjson", b"", _encode_json_lines)
