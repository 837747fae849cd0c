"""Calls as files, written a batch at a time."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import tzinfo

import msgspec

from dashboards.common.serializers import CallSerializer
from skillops.api.rendering import encode
from skillops.core import times
from skillops.core.escaped_json import readable
from skillops.telemetry.queries.metrics import known_cost
from skillops.telemetry.rows import Call

COLUMNS = (
    *("start_time", "trace_id", "span_id", "skill", "version", "status", "duration_ms", "error_class"),
    *("error_code", "error_message", "fallback", "outcome", "confidence", "user_id", "session_id", "channel"),
    *("environment", "context", "params", "result", "next_action", "next_skill", "next_text", "called_by"),
    *("model", "input_tokens", "output_tokens", "cost_usd", "routing_cost_usd", "attributes"),
)
# Excel spills a cell of over 32,767 UTF-16 units into the next row, where it could start with anything.
CELL_UNITS = 32_700
INCOMPLETE = "EXPORT INCOMPLETE: reading the calls failed here. Export again."

_FORMULA = re.compile(r"[\t\r\n']|\s*[-=+@＝＋－＠]")
# What a spreadsheet would rewrite: 007, a long id, 12e45, version 1.10, or 3-4 as a date.
_NUMERIC = re.compile(r"0\d+|\d{12,}|\d*\.\d+|[\d.]+[eE][-+]?\d+|\d+(?:[-/:]\d+){1,2}")


@dataclass(frozen=True)
class Format:
    content_type: str
    opening: bytes
    rows: Callable[[Sequence[Call], tzinfo], bytes]

    def stream(self, batches: Iterable[Sequence[Call]], zone: tzinfo) -> Iterator[bytes]:
        yield self.opening
        try:
            for calls in batches:
                yield self.rows(calls, zone)
        except Exception:
            # Raising breaks off the download. The line is for whoever keeps what came, and is not JSON.
            yield f"{INCOMPLETE}\n".encode()
            raise


def cell(value: object) -> object:
    """Text that a spreadsheet would run or rewrite gets a leading apostrophe."""
    if not isinstance(value, str):
        return value
    if len(value) * 2 > CELL_UNITS and len(units := value.encode("utf-16-le")) > 2 * CELL_UNITS:
        value = units[: 2 * CELL_UNITS].decode("utf-16-le", errors="ignore") + "…[cut; whole in JSON Lines]"
    return f"'{value}" if _FORMULA.match(value) or _NUMERIC.fullmatch(value.strip()) else value


def _csv(calls: Sequence[Call], zone: tzinfo) -> bytes:
    written = io.StringIO()
    # Quoted, so that a spreadsheet which splits at semicolons finds no formula after one.
    writer = csv.writer(written, quoting=csv.QUOTE_NONNUMERIC)
    for call in calls:
        row = msgspec.structs.asdict(call) | {
            "start_time": times.to_datetime(call.start_us, zone).isoformat(),
            "params": _unquoted(readable(call.params)),
            "result": _unquoted(readable(call.result)),
            **{name: readable(getattr(call, name)) for name in ("context", "error_message", "attributes")},
            "cost_usd": known_cost(call.cost_usd, call.priced, call.unpriced),
            "routing_cost_usd": known_cost(call.routing_cost_usd, call.routing_priced, call.routing_unpriced),
        }
        if not call.priced + call.unpriced:
            row |= dict.fromkeys(("input_tokens", "output_tokens", "cost_usd"))
        writer.writerow([cell(row[name]) for name in COLUMNS])
    return written.getvalue().encode()


def _unquoted(stored: str) -> str:
    return msgspec.json.decode(stored, type=str) if stored.startswith('"') else stored


def _lines(calls: Sequence[Call], zone: tzinfo) -> bytes:
    return b"".join(encode(call) + b"\n" for call in CallSerializer(calls, many=True).data)


# Without the byte order mark, Excel reads UTF-8 as the system's own encoding.
CSV = Format("text/csv; charset=utf-8", f"{','.join(COLUMNS)}\r\n".encode("utf-8-sig"), _csv)
JSON_LINES = Format("application/x-ndjson", b"", _lines)
