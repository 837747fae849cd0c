"""Reading a file's records (events, exports, conversations and so on), each with its line and format."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, timedelta, timezone
from enum import Enum, auto
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from ingest.common import json_text, values
from skillops.core import times
from skillops.core.errors import InvalidRequest

# A line, or a document that is not JSON Lines, is parsed in memory.
MAX_VALUE_BYTES = 256 * 2**20
LIST_KEYS = ("events", "conversations")  # keys under which an object may hold a list of records
_OTLP_KEYS = {"resourceSpans", "batches"}
# If this many lines do not show that a file is JSON Lines, it is read as a document.
HEAD_LINES = 50
_OPENS_DOCUMENT = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:\[\s*[\[{]|(?:\{.*)?[\[{]\s*$)")
_UP_TO_NEXT_BRACKET = re.compile(r'(?>[^"\[\]{}]++|"(?>[^"\\]++|\\.)*+")*+([\[\]{}])', re.S)
_LIST_KEY = re.compile(rf'"(?:{"|".join(LIST_KEYS)})"\s*:\s*\[$')
_SPACE = re.compile(r"[\s\ufeff]*")
_OTHER_ZONE = timezone(timedelta(hours=1))  # any zone but UTC; see `Timestamp.read`


@dataclass
class JsonValue:
    """One line of JSON Lines, or one JSON document."""

    line: int
    content: Any  # the parsed value, or the error from parsing it
    item_lines: list[int] = field(default_factory=list)  # where each record in its list starts


class Location(NamedTuple):
    file: str
    line: int = 0  # 0 for the file as a whole
    item: int = 0  # from 1, where a line holds a list of records


class Timestamp(NamedTuple):
    """A time in a file. If it has no zone, none is sent: only the server knows the project's zone."""

    us: int  # microseconds since 1970; read as UTC if the time has no zone
    has_zone: bool = True

    @classmethod
    def read(cls, value: Any) -> "Timestamp":
        us = values.instant(value, UTC)
        # A value has its own zone if the default zone makes no difference.
        return cls(us, us == values.instant(value, _OTHER_ZONE))

    def iso(self, timespec: str = "microseconds") -> str:
        text = times.to_datetime(self.us).replace(tzinfo=None).isoformat(timespec=timespec)
        return f"{text}Z" if self.has_zone else text


class Format(Enum):
    EVENT = auto()
    OTLP = auto()  # also as Tempo writes it
    OTLP_LOGS = auto()
    OTLP_METRICS = auto()
    JAEGER = auto()
    CONVERSATION = auto()
    CLAUDE_CODE = auto()  # one line of a session file


class UnknownFormat(InvalidRequest):
    """A record is valid JSON, but nothing like traffic."""


def in_folder(folder: Path) -> list[Path]:
    """Return the JSON files below a folder."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.name.lower().removesuffix(".gz").endswith((".json", ".jsonl", ".ndjson")) and path.is_file()
        if path.parent.name != "tool-results"  # where Claude Code saves long results, which may be anything
    )


def read_values(file: BinaryIO, name: str) -> Iterator[JsonValue]:
    """Yield the file's values. An error that stops the reading comes last, with the line 0."""
    stream = gzip.GzipFile(fileobj=file) if name.lower().endswith(".gz") else file
    try:
        yield from _values(stream)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        yield JsonValue(0, InvalidRequest(f"not valid gzip: {error}"))
    except OSError as error:
        yield JsonValue(0, InvalidRequest(f"cannot be read: {error.strerror}"))
    except InvalidRequest as error:
        yield JsonValue(0, error)


def split_records(value: JsonValue, file: str) -> Iterator[tuple[Location, Any]]:
    """Yield the records in a value: the items of its list, or else the value itself."""
    items = _record_list(value.content)
    if items is None:
        yield Location(file, value.line), _unwrapped(value.content)
        return
    lines = iter(value.item_lines)
    for number, item in enumerate(items, 1):
        line = next(lines, value.line) if isinstance(item, dict | list) else value.line
        yield Location(file, line, number if line == value.line else 0), item


def _unwrapped(record: Any) -> Any:
    """Tempo's and Jaeger's newer APIs put an OTLP export under `trace` and `result`."""
    if isinstance(record, dict) and "span_id" not in record:
        for inner in map(record.get, ("trace", "result")):
            if isinstance(inner, dict) and inner.keys() & _OTLP_KEYS:
                return inner
    return record


def format_of(record: Any) -> Format:
    if isinstance(record, InvalidRequest):
        raise record
    if isinstance(record, list) and any(map(_is_message, record)):
        return Format.CONVERSATION
    if not isinstance(record, dict):
        raise UnknownFormat("not an event, an OTLP export or a conversation, each of which is a JSON object")
    if "span_id" in record:
        return Format.EVENT
    if "messages" in record:
        return Format.CONVERSATION
    if record.keys() & _OTLP_KEYS:
        return Format.OTLP
    if "resourceLogs" in record:
        return Format.OTLP_LOGS
    if "resourceMetrics" in record:
        return Format.OTLP_METRICS
    traces = record["data"] if isinstance(record.get("data"), list) else [record]
    if any(isinstance(trace, dict) and trace.keys() >= {"traceID", "spans"} for trace in traces):
        return Format.JAEGER
    if "type" in record and record.keys() & {"sessionId", "parentUuid", "leafUuid"}:
        return Format.CLAUDE_CODE
    if "resource_spans" in record:
        raise InvalidRequest("OTLP JSON keys are lowerCamelCase: `resourceSpans`, not `resource_spans`")
    if _is_message(record):
        raise InvalidRequest(
            'a chat message on its own; put a conversation\'s messages in {"messages": [...]}'
        )
    if record.keys() & {"trace_id", "skill", "start_time"}:
        return Format.EVENT
    raise UnknownFormat(
        "has none of `trace_id` (an event), `resourceSpans` (OTLP), `batches` (Tempo), `traceID` (Jaeger), "
        "`sessionId` (Claude Code) and `messages` (a conversation)"
    )


def _values(stream: BinaryIO | io.BufferedIOBase) -> Iterator[JsonValue]:
    lines = _lines(stream)
    head, is_json_lines = _read_head(lines)
    if head and head[0].startswith(b"\x1f\x8b"):
        raise InvalidRequest("is compressed with gzip; decompress it, or end its name with .gz")
    if is_json_lines:
        for number, line in enumerate(chain(head, lines), 1):
            if line.strip():
                yield JsonValue(number, _parse_line(line))
        return
    data = b"".join(head)
    data += stream.read(max(0, MAX_VALUE_BYTES + 1 - len(data)))
    if len(data) > MAX_VALUE_BYTES:
        raise _too_large("a JSON document")
    yield from _documents(json_text.decode_utf8(data))


def _lines(stream: BinaryIO | io.BufferedIOBase) -> Iterator[bytes]:
    while line := stream.readline(MAX_VALUE_BYTES + 1):
        if len(line) > MAX_VALUE_BYTES:
            raise _too_large("a line")
        yield line if line.removeprefix(b"\xef\xbb\xbf").strip() else b"\n"


def _too_large(subject: str) -> InvalidRequest:
    limit = f"{MAX_VALUE_BYTES >> 20} MiB"
    return InvalidRequest(f"{subject} is larger than {limit}; write one record a line instead")


def _read_head(lines: Iterator[bytes]) -> tuple[list[bytes], bool]:
    """Return the first lines, and whether the file is JSON Lines, which may start with a broken line."""
    head: list[bytes] = []
    run_needed, run, size = 0, 0, 0  # a run is a number of consecutive lines that are each complete JSON
    for line in lines:
        head.append(line)
        if not line.strip():
            continue
        is_complete = not (run_needed and line[:1].isspace()) and isinstance(_parse_line(line), dict | list)
        # After a line that opens a document, one complete line may be an array's item. Two in a row are not,
        # since a comma would come between them.
        run_needed = run_needed or (2 if not is_complete and _OPENS_DOCUMENT.match(line) else 1)
        run, size = run + 1 if is_complete else 0, size + len(line)
        if run == run_needed:
            return head, True
        if len(head) >= HEAD_LINES or size > MAX_VALUE_BYTES:
            break
    return head, False


def _parse_line(line: bytes) -> Any:
    try:
        return json_text.loads(json_text.decode_utf8(line.rstrip()))
    except InvalidRequest as error:
        return error


def _documents(text: str) -> Iterator[JsonValue]:
    """Yield the JSON documents in a text. There may be several in a row, as `jq` prints them."""
    start, line = 0, 1
    while (space := _SPACE.match(text, start)) and space.end() < len(text):
        line += space[0].count("\n")
        start = space.end()
        end, item_lines = _scan_document(text, start, line)
        try:
            yield JsonValue(line, json_text.loads(text[start:end]), item_lines)
        except json_text.NotJSON as error:
            # Past a syntax error there is no telling where the next record starts.
            reason = f"{error}; nothing from line {line} on was read (expected JSON or JSON Lines, in UTF-8)"
            yield JsonValue(line + error.line - 1, InvalidRequest(reason))
            return
        start, line = end, line + text.count("\n", start, end)


def _scan_document(text: str, start: int, line: int) -> tuple[int, list[int]]:
    """Find where the value at `start` ends, and the lines of its records. The parser reports neither."""
    item_lines: list[int] = []
    depth, position, in_list = 0, start, False
    list_depth = 1 if text[start] == "[" else 2  # records are in `[...]`, or in `{"events": [...]}`
    while text[start] in "[{" and depth < 10_000 and (match := _UP_TO_NEXT_BRACKET.match(text, position)):
        position, line = match.end(), line + match[0].count("\n")
        if match[1] in "[{":
            if in_list and depth == list_depth:
                item_lines.append(line)
            depth += 1
            if depth == list_depth:
                in_list = list_depth == 1 or bool(_LIST_KEY.search(match[0]))
        elif not (depth := depth - 1):
            return position, item_lines
    return len(text), item_lines


def _record_list(content: Any) -> list[Any] | None:
    if isinstance(content, list):
        return None if any(map(_is_message, content)) else content
    if isinstance(content, dict) and not content.keys() & {"trace_id", "messages"}:
        return next((content[key] for key in LIST_KEYS if isinstance(content.get(key), list)), None)
    return None


def _is_message(item: Any) -> bool:
    return isinstance(item, dict) and "role" in item and not item.keys() & {"trace_id", "span_id", "messages"}
