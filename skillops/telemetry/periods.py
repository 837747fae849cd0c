"""Parses the period of a request, and divides a period into a chart's time buckets."""

import re
from datetime import datetime, time, timedelta, tzinfo

from django.utils.translation import gettext as _

from skillops.core import times
from skillops.core.errors import InvalidRequest
from skillops.core.times import DAY, HOUR, MINUTE

DEFAULT = "7d"
LATEST_US = 4_102_444_800 * times.SECOND  # times are clamped to 1970..2100, so that hours fit their column
_UNITS = {"m": MINUTE, "h": HOUR, "d": DAY}
_LENGTH = re.compile(r"([1-9][0-9]{0,4})([mhd])")
# In a query string, an unescaped "+08:00" arrives as " 08:00".
_LOST_PLUS = re.compile(r"(?<=\d:\d\d)((?:\.\d+)?) (\d\d(?::?\d\d)?)$")
_BUCKET_SIZES = [MINUTE, 5 * MINUTE, HOUR, 3 * HOUR, 6 * HOUR, DAY, 7 * DAY, 28 * DAY, 364 * DAY]
MAX_BUCKETS = 100


def window(*, start: str = "", end: str = "", period: str = "", zone: tzinfo) -> tuple[int, int]:
    """Return (start, end) in microseconds. `end` defaults to now, and `start` to one `period` before it."""
    end_us = _parse_time(end, "to", zone) if end else times.now_us()
    if start:
        start_us = _parse_time(start, "from", zone)
    elif length := _LENGTH.fullmatch(period or DEFAULT):
        start_us = max(0, end_us - int(length[1]) * _UNITS[length[2]])
    else:
        raise InvalidRequest(_("A period is a number and a unit, such as 90m, 24h or 7d."), field="period")
    if start_us > end_us:
        raise InvalidRequest(_("The period must start before it ends."), field="from")
    return start_us, end_us


def _parse_time(text: str, field: str, zone: tzinfo) -> int:
    try:
        return min(max(times.parse_iso(_LOST_PLUS.sub(r"\1+\2", text), zone), 0), LATEST_US)
    except (ValueError, OverflowError):
        message = _("“%(field)s” must be an ISO 8601 time such as 2026-12-25T09:30:00+08:00, not “%(text)s”.")
        raise InvalidRequest(message % {"field": field, "text": text[:60]}, field=field) from None


def step_for(start_us: int, end_us: int, max_buckets: int = MAX_BUCKETS) -> int:
    """Return the smallest bucket size that divides the period into at most `max_buckets`."""
    return next(
        (step for step in _BUCKET_SIZES if (end_us - start_us) / step <= max_buckets), _BUCKET_SIZES[-1]
    )


def bucket_starts(start_us: int, end_us: int, zone: tzinfo, max_buckets: int = MAX_BUCKETS) -> list[int]:
    """Return the buckets' starts, which are round local times. The first is at or before `start_us`.

    Buckets of an hour or more start on whole UTC hours, as rollups do: in India a day runs from 23:30.
    """
    step = step_for(start_us, end_us, max_buckets)
    if step <= HOUR:
        return list(range(start_us - start_us % step, max(end_us, start_us + 1), step))
    moment = datetime.combine(times.to_datetime(start_us, zone).date(), time(), zone)
    starts: list[int] = []
    while (at_us := times.to_us(moment) // HOUR * HOUR) < end_us or not starts:
        starts = [at_us] if at_us <= start_us else [*starts, at_us]
        moment += timedelta(microseconds=step)  # on the wall clock, so that days follow daylight saving
    return starts
