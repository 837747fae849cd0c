"""Rebuilds all the rollups after calls have changed. Hours and minutes are numbered from 1970."""

from collections.abc import Collection
from itertools import groupby

from skillops.telemetry.rollups import busy_hours
from skillops.telemetry.rollups.definitions import ALL

MAX_HOURS_PER_QUERY = 200


def rebuild_hours(project_id: int, hours: Collection[int]) -> None:
    rebuild_minutes(project_id, [minute for hour in hours for minute in _minutes_in(hour)])


def rebuild_minutes(project_id: int, minutes: Collection[int]) -> None:
    """Bring these minutes up to date. A busy hour is rebuilt by the minute, and a quiet hour whole."""
    all_hours = sorted({minute // 60 for minute in minutes})
    for offset in range(0, len(all_hours), MAX_HOURS_PER_QUERY):
        hours = all_hours[offset : offset + MAX_HOURS_PER_QUERY]
        complete_by_busy_hour = busy_hours.detect(project_id, hours)  # complete: all minutes built once
        incomplete_hours = [hour for hour, complete in complete_by_busy_hour.items() if not complete]
        stale_minutes = {minute for minute in minutes if minute // 60 in complete_by_busy_hour}
        stale_minutes.update(*map(_minutes_in, incomplete_hours))
        for rollup in ALL:
            if quiet_hours := [hour for hour in hours if hour not in complete_by_busy_hour]:
                rollup.rebuild_hours(project_id, quiet_hours)
            # Rebuild an hour's minutes together, so that the hour is never summed from only some of them.
            for _, same_hour in groupby(sorted(stale_minutes), lambda minute: minute // 60):
                rollup.rebuild_minutes(project_id, list(same_hour))
        busy_hours.record(project_id, incomplete_hours, complete=True)


def freeze(project_id: int, before_hour: int) -> None:
    """Make the earlier hours final. Call it before deleting the rows that they were built from."""
    for rollup in ALL:
        rollup.freeze(project_id, before_hour)


def _minutes_in(hour: int) -> range:
    return range(hour * 60, (hour + 1) * 60)
