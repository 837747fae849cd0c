"""Which format each value of a file is in. One file may mix them."""

from collections.abc import Iterator
from enum import Enum, auto
from typing import Any, NamedTuple

from ingest.importer.files import LIST_KEYS, JsonValue
from skillops.core.errors import InvalidRequest


class Location(NamedTuple):
    file: str
    line: int = 0  # 0 for the file as a whole
    item: int = 0  # from 1, where a line holds a list of records


class Format(Enum):
    EVENT = auto()
    OTLP = auto()
    OTHER_SIGNAL = auto()
    CONVERSATION = auto()


def split(value: JsonValue, file: str) -> Iterator[tuple[Location, Any]]:
    items = _items(value.content)
    if items is None:
        yield Location(file, value.line), value.content
        return
    lines = iter(value.item_lines)
    for number, item in enumerate(items, 1):
        line = next(lines, value.line) if isinstance(item, dict | list) else value.line
        yield Location(file, line, number if line == value.line else 0), item


def _items(content: Any) -> list[Any] | None:
    if isinstance(content, list):
        return None if any(map(_is_message, content)) else content
    if isinstance(content, dict) and not content.keys() & {"trace_id", "messages"}:
        return next((content[key] for key in LIST_KEYS if isinstance(content.get(key), list)), None)
    return None


def format_of(record: Any) -> Format:
    if isinstance(record, InvalidRequest):
        raise record
    if isinstance(record, list) and any(map(_is_message, record)):
        return Format.CONVERSATION
    if not isinstance(record, dict):
        raise InvalidRequest("not an event, an OTLP export or a conversation, each of which is a JSON object")
    if "span_id" in record:
        return Format.EVENT
    if "messages" in record:
        return Format.CONVERSATION
    if "resourceSpans" in record:
        return Format.OTLP
    if record.keys() & {"resourceMetrics", "resourceLogs"}:
        return Format.OTHER_SIGNAL
    if "resource_spans" in record:
        raise InvalidRequest("OTLP JSON keys are lowerCamelCase: `resourceSpans`, not `resource_spans`")
    if _is_message(record):
        raise InvalidRequest(
            'a chat message on its own; put a conversation\'s messages in {"messages": [...]}'
        )
    if record.keys() & {"trace_id", "skill", "start_time"}:
        return Format.EVENT
    raise InvalidRequest(
        "has none of `trace_id` (an event), `resourceSpans` (OTLP) and `messages` (a conversation)"
    )


def _is_message(item: Any) -> bool:
    return isinstance(item, dict) and "role" in item and not item.keys() & {"trace_id", "span_id", "messages"}
