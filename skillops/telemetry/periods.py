"""Parses the period of a request, from its `from`, `to` and `period`."""

import re
from datetime import tzinfo

from django.utils.translation import gettext as _

from skillops.core import times
from skillops.core.errors import InvalidRequest
from skillops.core.times import DAY, HOUR, MINUTE

DEFAULT = "7d"
LATEST_US = 4_102_444_800 * times.SECOND  # times are clamped to 1970..2100, so that hours fit their column
_UNIT_US = {"m": MINUTE, "h": HOUR, "d": DAY}
_PERIOD = re.compile(r"([1-9][0-9]{0,4})([mhd])")
# In a query string, an unescaped "+08:00" arrives as " 08:00".
_LOST_PLUS = re.compile(r"(?<=\d:\d\d)((?:\.\d+)?) (\d\d(?::?\d\d)?)$")


def window(*, start: str = "", end: str = "", period: str = "", zone: tzinfo) -> tuple[int, int]:
    """Return (start, end) in microseconds. `end` defaults to now, and `start` to `end` minus `period`."""
    end_us = _parse_time(end, "to", zone) if end else times.now_us()
    if start:
        start_us = _parse_time(start, "from", zone)
    elif match := _PERIOD.fullmatch(period or DEFAULT):
        start_us = max(0, end_us - int(match[1]) * _UNIT_US[match[2]])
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
