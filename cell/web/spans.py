"""The spans of time that the trends cover: their periods, their names, and their neighbours."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from enum import StrEnum

from cell.configuration.production import Shift
from cell.records.shifts import ShiftPeriod, shift_at, shift_periods

_SECOND, _HOUR, _DAY = timedelta(seconds=1), timedelta(hours=1), timedelta(days=1)


class Span(StrEnum):
    HOUR = "hour"
    SHIFT = "shift"
    DAY = "day"
    WEEK = "week"
    MONTH = "month"
    YEAR = "year"


_DAYS = {Span.WEEK: 7, Span.MONTH: 30, Span.YEAR: 364}


@dataclass(frozen=True)
class Choice:
    """One of a day's shifts or hours."""

    label: str
    at: datetime | None
    """None for the one under way."""
    is_shown: bool


@dataclass(frozen=True)
class Window:
    span: Span
    shifts: Sequence[Shift]
    at: datetime
    """A moment in its last period."""
    now: datetime

    @classmethod
    def chosen(
        cls,
        span: Span,
        shifts: Sequence[Shift],
        now: datetime,
        last_day: date | None = None,
        at: datetime | None = None,
    ) -> "Window":
        """Today's last hour or shift is the present one. Another day's is not the break after."""
        if at is None and last_day is not None and span is Span.DAY:
            # Even today is a calendar day, or its figures would hold some of yesterday's parts.
            return cls(span, shifts, _midnight(last_day + _DAY) - _SECOND, now)
        if at is None and last_day not in (None, now.date()):
            assert last_day is not None
            at = _midnight(last_day + _DAY) - _SECOND
            worked = [each for each in _shifts_of(shifts, last_day) if each.shift]
            if span is Span.SHIFT and worked:
                at = min(at, worked[-1].until - _SECOND)
        at = (at or now).astimezone()
        return cls(span, shifts, min(at, now) if at.date() == now.date() else at, now)

    @property
    def is_live(self) -> bool:
        return self.at == self.now

    def periods(self) -> tuple[str, list[datetime]]:
        """What one is called, and their edges."""
        at = self.at
        match self.span:
            case Span.HOUR:
                start = at.replace(minute=at.minute // 5 * 5, second=0, microsecond=0)
                return "5 minutes", [(start + n * _HOUR / 12).astimezone() for n in range(-11, 2)]
            case Span.SHIFT:
                shift = shift_at(self.shifts, at)
                hours = math.ceil((shift.until - shift.since) / _HOUR)
                starts = [(shift.since + n * _HOUR).astimezone() for n in range(hours)]
                return "hour", [*starts, shift.until]
            case Span.DAY:
                return "hour", [(_whole_hour(at) + n * _HOUR).astimezone() for n in range(-23, 2)]
            case Span.WEEK:
                since = _midnight(at.date() - 6 * _DAY)
                periods = list(shift_periods(self.shifts, since, at))
                return "shift", [*(period.since for period in periods), periods[-1].until]
            case Span.MONTH | Span.YEAR:
                step, days = ("day", 1) if self.span is Span.MONTH else ("week", 7)
                back = range(_DAYS[self.span] - 1, -2, -days)
                return step, [_midnight(at.date() - n * _DAY) for n in back]

    def title(self) -> str:
        _, (since, *_, until) = self.periods()
        text = span_text(since, until, year=True)
        if self.span is Span.SHIFT:
            text = f"{_shift_name(shift_at(self.shifts, self.at))}: {text}"
        return f"{text}, so far" if since <= self.now < until else text

    def earlier(self) -> datetime:
        match self.span:
            case Span.HOUR:
                return _whole_hour(self.at) - _SECOND
            case Span.SHIFT:
                return shift_at(self.shifts, self.at).since - _SECOND
        return _midnight(self.at.date() + (1 - _DAYS.get(self.span, 1)) * _DAY) - _SECOND

    def later(self) -> datetime | None:
        """None if that reaches the present."""
        match self.span:
            case Span.HOUR:
                until = _whole_hour(self.at) + 2 * _HOUR
            case Span.SHIFT:
                until = shift_at(self.shifts, shift_at(self.shifts, self.at).until).until
            case _:
                until = _midnight(self.at.date() + (1 + _DAYS.get(self.span, 1)) * _DAY)
        return until - _SECOND if until <= self.now else None

    def choices(self) -> list[Choice]:
        """The shifts or hours of its last day. Of today's, those that have begun."""
        day = self.at.date()
        start, end = _midnight(day), _midnight(day + _DAY)
        if self.span is Span.SHIFT:
            named = [
                (f"{_shift_name(p)}, ", p.since, p.until) for p in _shifts_of(self.shifts, day)
            ]
        elif self.span is Span.HOUR:
            hours = range(math.ceil((end - start) / _HOUR))
            named = [("", start + n * _HOUR, start + (n + 1) * _HOUR) for n in hours]
        else:
            return []
        return [
            Choice(
                "The last hour"
                if self.span is Span.HOUR and since <= self.now < until
                else f"{name}{since.astimezone():%H:%M}–{until.astimezone():%H:%M}",
                None if since <= self.now < until else min(until, end) - _SECOND,
                since <= self.at < until,
            )
            for name, since, until in named
            if day != self.now.date() or since <= self.now
        ]


def span_text(since: datetime, until: datetime, *, year: bool = False) -> str:
    """Whole days are named by the first and the last, as people count them."""
    day = "%a %-d %b %Y" if year else "%a %-d %b"
    if since.time() == until.time() == time():
        last = until.date() - _DAY
        return f"{since:{day}}" if last == since.date() else f"{since:{day}} to {last:{day}}"
    if (until - _SECOND).date() == since.date():
        return f"{since:{day}}, {since:%H:%M}–{until:%H:%M}"
    return f"{since:{day}}, {since:%H:%M} to {until:{day}}, {until:%H:%M}"


def _shifts_of(shifts: Sequence[Shift], day: date) -> list[ShiftPeriod]:
    return list(shift_periods(shifts, _midnight(day), _midnight(day + _DAY)))


def _shift_name(period: ShiftPeriod) -> str:
    return f"Shift {period.shift}" if period.shift else "Between shifts"


def _midnight(day: date) -> datetime:
    return datetime.combine(day, time()).astimezone()


def _whole_hour(moment: datetime) -> datetime:
    return moment.replace(minute=0, second=0, microsecond=0)
