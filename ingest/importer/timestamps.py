"""Times in imported files. One without a zone is sent without, as only the server knows the project's."""

from datetime import UTC, timedelta, timezone
from typing import Any, NamedTuple

from ingest.common import values
from skillops.core import times

_OTHER_ZONE = timezone(timedelta(hours=1))


class Timestamp(NamedTuple):
    us: int  # read as UTC if it has no zone
    zoned: bool = True

    @classmethod
    def read(cls, value: Any) -> "Timestamp":
        us = values.instant(value, UTC)
        # A value has its own zone if the default zone makes no difference.
        return cls(us, us == values.instant(value, _OTHER_ZONE))

    def iso(self, timespec: str = "microseconds") -> str:
        text = times.to_datetime(self.us).replace(tzinfo=None).isoformat(timespec=timespec)
        return f"{text}Z" if self.zoned else text
