from collections.abc import Collection, Iterator, Sequence
from itertools import groupby

from skillops.telemetry.rollups import busy_hours
from skillops.telemetry.rollups.definitions import ALL


def _in_pieces(hours: Collection[int]) -> Iterator[Sequence[int]]:
    ordered = sorted(hours)
    for first in range(0, len(ordered), HOURS_AT_ONCE):
        yield ordered[first : first + HOURS_AT_ONCE]


def _minutes_of(hour: int) -> range:
    return range(hour * 60, (hour + 1) * 60)


def rebuild_minutes(project_id: int, minutes: Collection[int]) -> None:
    """Rebuild what holds these minutes: a quiet hour whole, and of a busy one only the minutes."""
    for hours in _in_pieces({minute // 60 for minute in minutes}):
        complete = busy_hours.detect(project_id, hours)
        new = [hour for hour in complete if not complete[hour]]
        stale = {minute for minute in minutes if minute // 60 in complete}.union(*map(_minutes_of, new))
        for rollup in ALL:
            if quiet := [hour for hour in hours if hour not in complete]:
                rollup.rebuild_hours(project_id, quiet)
            # An hour at a time, so that it is never summed from only some of its minutes.
            for _, piece in groupby(sorted(stale), lambda minute: minute // 60):
                rollup.rebuild_minutes(project_id, list(piece))
        busy_hours.record(project_id, new, complete=True)


HOURS_AT_ONCE = 200


def rebuild_hours(project_id: int, hours: Collection[int]) -> None:
    rebuild_minutes(project_id, [minute for hour in hours for minute in _minutes_of(hour)])


def freeze(project_id: int, before_hour: int) -> None:
    """Fix the earlier hours as they are now, before the rows that they were built from are deleted."""
    for rollup in ALL:
        rollup.freeze(project_id, before_hour)
