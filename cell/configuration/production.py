"""Settings for shifts, runs of rejects, and how long frames are kept."""

import re
from datetime import time
from itertools import combinations
from pathlib import Path
from typing import Annotated, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from cell.configuration.schema import Section

Weekday = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
WEEKDAYS: tuple[Weekday, ...] = get_args(Weekday)
_DAY_MINUTES = 24 * 60


def _time_of_day(value: object) -> time:
    # Pydantic alone would read 6 as six seconds past midnight.
    if isinstance(value, time):
        return value
    if not (match := re.fullmatch(r"([01]?\d|2[0-3]|24(?=:00)):([0-5]\d)(:00)?", str(value))):
        raise ValueError(f"should be a time such as 06:00, but is {value}")
    return time(int(match[1]) % 24, int(match[2]))


TimeOfDay = Annotated[time, BeforeValidator(_time_of_day)]
_AnyCaseWeekday = Annotated[Weekday, BeforeValidator(lambda day: str(day).lower())]


class Shift(Section):
    name: str = Field(min_length=1, max_length=64)
    """Shown with its yield."""
    start: TimeOfDay
    """Such as `06:00`."""
    end: TimeOfDay
    """On the next day, unless later than `start`."""
    days: tuple[_AnyCaseWeekday, ...] = Field(default=WEEKDAYS, min_length=1, max_length=7)
    """On which it starts."""

    def minutes_of_week(self) -> set[int]:
        start, end = (60 * moment.hour + moment.minute for moment in (self.start, self.end))
        length = (end - start) % _DAY_MINUTES or _DAY_MINUTES
        return {
            (WEEKDAYS.index(day) * _DAY_MINUTES + start + minute) % (7 * _DAY_MINUTES)
            for day in self.days
            for minute in range(length)
        }


WHOLE_DAY = Shift(name="day", start=time(0), end=time(0))


class ProductionSettings(Section):
    shifts: tuple[Shift, ...] = Field(default=(WHOLE_DAY,), min_length=1, max_length=28)
    """They must not overlap. By default, one for each calendar day."""
    max_rejects_in_a_row: int | None = Field(default=None, ge=1, le=1000)
    """After this many, the cell waits for reset."""
    rehearse_qualification: bool = False
    """Demand a qualification without a real camera too."""

    @model_validator(mode="after")
    def _shifts_are_apart(self) -> Self:
        minutes = [(shift.name, shift.minutes_of_week()) for shift in self.shifts]
        for (first, its_minutes), (second, other_minutes) in combinations(minutes, 2):
            if its_minutes & other_minutes:
                raise ValueError(f"shifts {first} and {second} overlap, so parts would count twice")
        return self


class FrameAges(Section):
    min_days: float = Field(default=30, ge=0, le=36500)
    """Younger frames are never removed to make room."""
    max_days: float | None = Field(default=None, ge=0, le=36500)
    """Older frames are always removed."""


class PassedFrameAges(FrameAges):
    min_days: float = Field(default=1, ge=0, le=36500)


class RetentionSettings(Section):
    ok: PassedFrameAges = PassedFrameAges()
    """Passed parts."""
    other: FrameAges = FrameAges()
    """`NOK`, `ERROR`, a decided `REVIEW`, and an `OK` that a person rejected."""
    room_for_parts: int = Field(default=50, ge=1, le=1_000_000)
    """Room is made until this many more parts fit."""
    archive_dir: Path | None = None
    """An existing folder, which gets frames before they are removed."""
