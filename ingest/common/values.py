"""Validating single fields. A validator returns the clean value, or raises InvalidInput."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import tzinfo
from decimal import Decimal
from typing import Any

from ingest.common import json_text
from ingest.common.errors import InvalidInput
from skillops.core import ids, times
from skillops.operations.models import Reason

MAX_SHORT_TEXT = 256  # characters in a name, a version, an error code or the like
MAX_TOKENS = 2**32 - 1
MAX_COST_USD = 1e9
MAX_DURATION_MS = 366 * times.DAY / 1000
EARLIEST_US = 946_684_800 * times.SECOND  # the year 2000

_NUMBER = re.compile(r"[+-]?(\d{1,30}(\.\d*)?|\.\d+)([eE][+-]?\d{1,3})?", re.A)


def _must_be(expected: str, value: Any) -> InvalidInput:
    quoted = type(value).__name__ if isinstance(value, dict | list) else json_text.dumps(value)
    rule = f"must be {expected}"
    return InvalidInput(f"{rule}, not {quoted[:60]}{'…' * (len(quoted) > 60)}", safe_message=rule)


def short_text(value: Any, limit: int = MAX_SHORT_TEXT) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | Decimal | float):
        raise _must_be("a string", value)
    text = str(value)
    if len(text) > limit:
        raise InvalidInput(f"has {len(text)} characters; the limit is {limit}")
    return text


def identifier(value: Any) -> str:
    # A float such as 1e21 has lost digits, and would silently identify something else.
    if isinstance(value, Decimal | float):
        raise _must_be("a string or a whole number", value)
    return short_text(value, ids.MAX_LENGTH)


def span_identifier(value: Any) -> str:
    return ids.canonical(identifier(value))


def choice(value: Any, allowed: Sequence[str]) -> str:
    if isinstance(value, str) and (word := value.strip().lower()) in allowed:
        return word
    raise _must_be(f"one of {', '.join(allowed)}", value)


def flag(value: Any) -> bool:
    if isinstance(value, bool):
        return value
    if isinstance(value, str | int) and (word := str(value).strip().lower()) in ("true", "false", "1", "0"):
        return word in ("true", "1")
    raise _must_be("true or false", value)


def _as_number(value: Any) -> int | float | Decimal | None:
    if isinstance(value, str):
        return Decimal(value) if _NUMBER.fullmatch(value.strip()) else None
    return value if isinstance(value, int | float | Decimal) and not isinstance(value, bool) else None


def number(value: Any, maximum: float) -> float:
    amount = _as_number(value)
    if amount is None or not 0 <= amount <= maximum:
        raise _must_be(f"a number from 0 to {maximum:,.0f}", value)
    return float(amount)


def count(value: Any) -> int:
    if type(value) is int and 0 <= value <= MAX_TOKENS:  # a shortcut for nearly every token count
        return value

    amount = _as_number(value)
    if amount is None or not 0 <= amount <= MAX_TOKENS or amount != int(amount):
        raise _must_be(f"a whole number from 0 to {MAX_TOKENS:,}", value)
    return int(amount)


def instant(value: Any, zone: tzinfo) -> int:  # `zone` applies to a time without an offset
    """Read ISO 8601 or Unix time as microseconds. The magnitude shows whether it is in s, ms, µs or ns."""
    amount = _as_number(value)
    if amount is not None and 0 <= amount < 10**20:
        scale = next((10**power for power in (6, 3, 0) if amount < 10 ** (17 - power)), None)
        return int(amount * scale) if scale else int(amount) // 1000
    if isinstance(value, str):
        with suppress(ValueError, OverflowError):
            return times.parse_iso(value, zone)
    raise _must_be("an ISO 8601 time such as 2026-12-25T09:30:00+08:00, or Unix time", value)


def check_start_time(start_us: int, now_us: int, expired_before_us: int = 0) -> None:
    if start_us < EARLIEST_US:
        year = 1970 + int(start_us // (365.2425 * times.DAY))
        problem = f"is in {year}; times before the year 2000 are not accepted"
    elif start_us < expired_before_us:
        limit = f"{times.to_datetime(expired_before_us):%Y-%m-%d} UTC"
        problem = f"is before {limit}; retention has expired that time"
    elif start_us > now_us + times.DAY:
        problem = f"is {(start_us - now_us) / times.DAY:,.1f} days in the future; the limit is one day"
    else:
        return
    raise InvalidInput(problem, Reason.TIME_OUT_OF_RANGE, field="start_time")


def as_object(value: Any) -> dict[str, Any]:
    """Return the value if it is an object, and otherwise an empty one."""
    return value if isinstance(value, dict) else {}


def objects(owner: dict[str, Any], key: str) -> list[dict[str, Any]]:
    """Return the list of objects under a key, which may be absent."""
    items = owner.get(key) or []
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise InvalidInput(f"`{key}` must be a list of objects")
    return items
