"""Shifts as spans of real time. They follow the wall clock, so a night may last 7 or 9 hours."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, timezone, tzinfo

from cell.configuration.production import WEEKDAYS, Shift

_DAY = timedelta(days=1)
# A shift recurs within a week, so the time between shifts has both its ends within this.
_REACH = timedelta(days=8)


@dataclass(frozen=True)
class ShiftPeriod:
    shift: str | None
    """None between shifts."""
    since: datetime
    until: datetime


def shift_periods(
    shifts: Sequence[Shift], since: datetime, until: datetime, zone: tzinfo | None = None
) -> Iterator[ShiftPeriod]:
    """Each whole shift or break that overlaps the span. Every moment lies in exactly one.

    `zone` defaults to the PC's. A time that occurs twice means its first occurrence.
    """
    first_day, last_day = since.date() - _REACH, until.date() + _REACH
    reached = _moment(first_day, time(0), zone)
    for day in (first_day + n * _DAY for n in range((last_day - first_day).days + 1)):
        for shift in sorted(shifts, key=lambda shift: shift.start):
            if WEEKDAYS[day.weekday()] not in shift.days:
                continue
            end_day = day if shift.end > shift.start else day + _DAY
            # A time that the clock skips would otherwise fall after a later time of day.
            start = max(reached, _moment(day, shift.start, zone))
            end = max(start, _moment(end_day, shift.end, zone))
            for period in (ShiftPeriod(None, reached, start), ShiftPeriod(shift.name, start, end)):
                if max(period.since, since) < min(period.until, until):
                    yield period
            reached = end


def shift_at(shifts: Sequence[Shift], moment: datetime, zone: tzinfo | None = None) -> ShiftPeriod:
    return next(shift_periods(shifts, moment, moment + timedelta(microseconds=1), zone))


def _moment(day: date, at: time, zone: tzinfo | None) -> datetime:
    # With a fixed offset: Python compares two times of one zone by wall-clock time alone.
    timestamp = datetime.combine(day, at, zone).timestamp()
    local = datetime.fromtimestamp(timestamp, zone)
    return local.astimezone(timezone(local.utcoffset() or timedelta()) if zone else None)
