"""Times as files give them. Only the server knows the project's zone, so one without a zone stays so."""

from datetime import UTC, timedelta, timezone
from typing import Any, NamedTuple

from ingest.common import values
from skillops.core import times

_ELSEWHERE = timezone(timedelta(hours=1))


class Timestamp(NamedTuple):
    us: int  # read as UTC if it has no zone
    zoned: bool = True

    @classmethod
    def read(cls, value: Any) -> "Timestamp":
        us = values.instant(value, UTC)
        return cls(us, us == values.instant(value, _ELSEWHERE))

    def iso(self, timespec: str = "microseconds") -> str:
        text = times.to_datetime(self.us).replace(tzinfo=None).isoformat(timespec=timespec)
        return f"{text}Z" if self.zoned else text
