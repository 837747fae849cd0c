"""Review weeks. A week runs from Monday to Monday in the project's time zone, and is named by its Monday."""

from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, tzinfo
from typing import Self

from django.utils.translation import gettext as _

from skillops import clock
from skillops.core import times
from skillops.core.errors import InvalidRequest

FIRST_YEAR, LAST_YEAR = 2000, 2100


@dataclass(frozen=True)
class Week:
    monday: date
    zone: tzinfo

    @classmethod
    def containing(cls, moment: datetime, zone: tzinfo) -> Self:
        day = moment.astimezone(zone).date()
        return cls(day - timedelta(days=day.weekday()), zone)

    @classmethod
    def named(cls, text: str, zone: tzinfo) -> Self:
        """The week for a date, or for an ISO week such as 2026-W52. Empty text means this week."""
        if not text:
            return cls.containing(clock.now(), zone)
        try:
            day = date.fromisoformat(text.strip())
        except ValueError:
            day = date.min
        if not FIRST_YEAR <= day.year <= LAST_YEAR:
            raise InvalidRequest(_("Name a week by one of its days, such as 2026-12-21."), field="week")
        return cls(day - timedelta(days=day.weekday()), zone)

    def __str__(self) -> str:
        return self.monday.isoformat()

    def shifted(self, weeks: int) -> Self:
        return type(self)(self.monday + timedelta(weeks=weeks), self.zone)

    @property
    def start_us(self) -> int:
        return times.to_us(datetime.combine(self.monday, time(), self.zone))

    @property
    def end_us(self) -> int:
        return self.shifted(1).start_us
