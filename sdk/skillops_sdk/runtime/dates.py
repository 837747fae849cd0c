"""Dates as a model writes them. Only forms with one meaning are read, so 03/04/2026 is not."""

import re
from contextlib import suppress
from datetime import date, datetime, timedelta

_DAYS = {"前天": -2, "昨天": -1, "今天": 0, "明天": 1, "大后天": 3, "后天": 2, "大前天": -3}
_DAYS |= {
    "the day before yesterday": -2,
    "yesterday": -1,
    "today": 0,
    "the day after tomorrow": 2,
    "tomorrow": 1,
}

DAY = rf"(?:(\d{{4}}) ?[-/.年] ?(\d\d?) ?[-/.月] ?(\d\d?) ?[日号]?|{'|'.join(_DAYS)})"
# Without seconds, 14:00-15:00 is a range and has no offset.
_TIME = r"\d\d?:\d\d(?: ?z| ?\+\d\d:?\d\d|:\d\d(?:\.\d+)?(?: ?z| ?[-+]\d\d:?\d\d)?)?"
_MOMENT = re.compile(rf"(?P<day>{DAY}|\d{{8}})(?:[t ]*(?P<time>{_TIME}))?")


def _moment(word: str) -> tuple[date, str] | None:
    if not (found := _MOMENT.fullmatch(word)):
        return None
    with suppress(ValueError):
        if found["day"] in _DAYS:
            day = datetime.now().astimezone().date() + timedelta(_DAYS[found["day"]])
        else:
            day = date(*map(int, found.groups()[1:4])) if found[2] else date.fromisoformat(found["day"])
        return day, found["time"] or ""
    return None


def as_date(word: str) -> str | None:
    """The day as it is written, whatever time follows it."""
    return found[0].isoformat() if (found := _moment(word)) else None


def as_date_time(word: str) -> str | None:
    """Without an offset, in this machine's time zone."""
    if (found := _moment(word)) and found[1]:
        with suppress(ValueError, OverflowError):
            clock = re.sub(r"^(\d):", r"0\1:", found[1].upper().replace(" ", ""))
            moment = datetime.fromisoformat(f"{found[0]}T{clock}")
            return (moment if moment.tzinfo else moment.astimezone()).isoformat()
    return None
