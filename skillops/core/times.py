"""Times as whole microseconds since 1970, in names that end in `_us`. An `hour` is whole hours since 1970."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta, tzinfo

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def now_us() -> int:
    return time.time_ns() // 1000


def to_us(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


def to_datetime(us: int, zone: tzinfo = UTC) -> datetime:
    return (_EPOCH + us * _MICROSECOND).astimezone(zone)


def parse_iso(text: str, zone: tzinfo) -> int:
    """Parse an ISO 8601 time, in `zone` if it has no offset. Raises ValueError."""
    moment = datetime.fromisoformat(text.strip().upper())
    return to_us(moment if moment.tzinfo else moment.replace(tzinfo=zone))


def consecutive_ranges(numbers: Sequence[int]) -> list[tuple[int, int]]:
    """Join sorted numbers into half-open ranges: [3, 4, 7] gives [(3, 5), (7, 8)]."""
    ranges: list[tuple[int, int]] = []
    for number in numbers:
        first = ranges.pop()[0] if ranges and ranges[-1][1] == number else number
        ranges.append((first, number + 1))
    return ranges
