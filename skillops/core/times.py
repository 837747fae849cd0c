"""Instants are whole microseconds since 1970; an hour is named by its number since then."""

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
    """An ISO 8601 time, read in `zone` if it has no offset. Raises ValueError."""
    moment = datetime.fromisoformat(text.strip().upper())
    return to_us(moment if moment.tzinfo else moment.replace(tzinfo=zone))


def consecutive_ranges(hours: Sequence[int]) -> list[tuple[int, int]]:
    """Sorted hours as half-open ranges."""
    found: list[tuple[int, int]] = []
    for hour in hours:
        first = found.pop()[0] if found and found[-1][1] == hour else hour
        found.append((first, hour + 1))
    return found
