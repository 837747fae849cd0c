"""What a check finds, and the judgements that several checks share."""

from collections.abc import Callable
from typing import NamedTuple

from skillops.core import formatting, times

OK, WARN, FAIL = "ok", "warn", "FAIL"
LEAST_FREE_BYTES = 10**9
LOW_FREE_SHARE = 0.1


class Result(NamedTuple):
    level: str
    found: str
    advice: str = ""


def free_space(free: int, total: int, advice: str) -> Result:
    level = FAIL if free < LEAST_FREE_BYTES else WARN if free < LOW_FREE_SHARE * total else OK
    return Result(level, f"{formatting.size(free)} free of {formatting.size(total)}", advice)


def clock(read_us: Callable[[], int]) -> Result:
    before, theirs, after = times.now_us(), read_us(), times.now_us()
    # Only what the time taken by the question cannot explain.
    skew_s = max(before - theirs, theirs - after, 0) / times.SECOND
    level = FAIL if skew_s > 30 else WARN if skew_s > 2 else OK
    advice = "Run NTP on both machines. Queue ages, alerts and guards compare times from several clocks."
    return Result(level, f"its clock is {skew_s:.1f} s from this machine's", advice)


def migrations(pending: list[str]) -> Result:
    if not pending:
        return Result(OK, "no migration is pending")
    advice = "Restart `skillops serve` or, with services, run `skillops prepare`."
    return Result(FAIL, f"pending migrations: {len(pending)}, from {pending[0]}", advice)
