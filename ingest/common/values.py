"""Checking single values. Each function returns the clean value, or raises Refused with what was expected."""

import re
from collections.abc import Sequence
from datetime import tzinfo
from decimal import Decimal
from typing import Any

from ingest.common import json_text
from skillops.core import ids, times
from skillops.core.errors import InvalidRequest

MAX_LABEL = 256
MAX_TOKENS = 2**32 - 1
MAX_DURATION_MS = 366 * times.DAY / 1000
EARLIEST_US = 946_684_800 * times.SECOND  # the year 2000

_NUMBER = re.compile(r"[+-]?(\d{1,30}(\.\d*)?|\.\d+)([eE][+-]?\d{1,3})?", re.A)


def _refusal(expected: str, value: Any) -> InvalidRequest:
    shown = type(value).__name__ if isinstance(value, dict | list) else json_text.dumps(value)
    return InvalidRequest(f"must be {expected}, not {shown[:60]}{'…' * (len(shown) > 60)}")


def label(value: Any, limit: int = MAX_LABEL) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | Decimal | float):
        raise _refusal("a string", value)
    text = str(value)
    if len(text) > limit:
        raise InvalidRequest(f"has {len(text)} characters; the limit is {limit}")
    return text


def identifier(value: Any) -> str:
    # 1e21 has lost its digits, and would silently name something else.
    if isinstance(value, Decimal | float):
        raise _refusal("a string or a whole number", value)
    return label(value, ids.MAX_LENGTH)


def span_identifier(value: Any) -> str:
    return ids.canonical(identifier(value))


def choice(value: Any, allowed: Sequence[str]) -> str:
    if isinstance(value, str) and (word := value.strip().lower()) in allowed:
        return word
    raise _refusal(f"one of {', '.join(allowed)}", value)


def flag(value: Any) -> bool:
    if isinstance(value, bool):
        return value
    if isinstance(value, str | int) and (word := str(value).strip().lower()) in ("true", "false", "1", "0"):
        return word in ("true", "1")
    raise _refusal("true or false", value)


def _numeric(value: Any) -> int | float | Decimal | None:
    if isinstance(value, str):
        return Decimal(value) if _NUMBER.fullmatch(value.strip()) else None
    return value if isinstance(value, int | float | Decimal) and not isinstance(value, bool) else None


def number(value: Any, most: float) -> float:
    amount = _numeric(value)
    if amount is None or not 0 <= amount <= most:
        raise _refusal(f"a number from 0 to {most:,.0f}", value)
    return float(amount)


def count(value: Any) -> int:
    if type(value) is int and 0 <= value <= MAX_TOKENS:
        return value
    amount = _numeric(value)
    if amount is None or not 0 <= amount <= MAX_TOKENS or amount != int(amount):
        raise _refusal(f"a whole number from 0 to {MAX_TOKENS:,}", value)
    return int(amount)


def instant(value: Any, zone: tzinfo) -> int:
    """ISO 8601, or Unix time in s, ms, µs or ns: within the accepted years, the size tells them apart."""
    amount = _numeric(value)
    if amount is not None and 0 <= amount < 10**20:
        scale = next((10**power for power in (6, 3, 0) if amount < 10 ** (17 - power)), None)
        return int(amount * scale) if scale else int(amount) // 1000
    try:
        if isinstance(value, str):
            return times.parse_iso(value, zone)
    except (ValueError, OverflowError):
        pass
    raise _refusal("an ISO 8601 time such as 2026-12-25T09:30:00+08:00, or Unix time", value)


def check_start_time(start_us: int, now_us: int, expired_before_us: int = 0) -> None:
    if start_us < EARLIEST_US:
        year = 1970 + int(start_us // (365.2425 * times.DAY))
        raise InvalidRequest(f"is in {year}; times before the year 2000 are not accepted", field="start_time")
    if start_us < expired_before_us:
        limit = f"{times.to_datetime(expired_before_us):%Y-%m-%d} UTC"
        raise InvalidRequest(f"is before {limit}; retention has expired that time", field="start_time")
    if start_us > now_us + times.DAY:
        days = (start_us - now_us) / times.DAY
        raise InvalidRequest(f"is {days:,.1f} days in the future; the limit is one day", field="start_time")
