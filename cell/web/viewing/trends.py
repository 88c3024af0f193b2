"""The figures behind the charts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from enum import StrEnum
from itertools import pairwise

from cell.configuration.production import Shift
from cell.records.reader import Records
from cell.records.shifts import shift_at, shift_periods
from cell.records.trends import Loss, Totals, pareto, totals
from cell.web.viewing.heat_maps import HeatMap, heat_maps

_HOUR = timedelta(hours=1)
_SIGMAS = 3


class Span(StrEnum):
    HOUR = "hour"
    SHIFT = "shift"
    DAY = "day"
    WEEK = "week"
    MONTH = "month"
    YEAR = "year"


@dataclass(frozen=True)
class Point:
    since: datetime
    totals: Totals
    first_pass_yield: float | None
    lower_limit: float | None
    upper_limit: float | None
    out_of_control: bool


@dataclass(frozen=True)
class Trends:
    since: datetime
    until: datetime
    step: str
    totals: Totals
    points: list[Point]
    losses: dict[Loss, dict[str, int]]
    heat_maps: list[HeatMap]


def trends_of(
    records: Records,
    shifts: Sequence[Shift],
    span: Span,
    until: date | None,
    recipe: str | None,
    kind: str | None,
) -> Trends:
    now = datetime.combine(until, time.max) if until else datetime.now(UTC)
    step, edges = _edges(span, now.astimezone(), shifts)
    whole = totals(records, edges[0], edges[-1], recipe)
    return Trends(
        edges[0],
        edges[-1],
        step,
        whole,
        [p_chart_point(a, totals(records, a, b, recipe), whole) for a, b in pairwise(edges)],
        {loss: pareto(records, loss, edges[0], edges[-1], recipe) for loss in Loss},
        heat_maps(records, edges[0], edges[-1], recipe, kind),
    )


def p_chart_point(since: datetime, period: Totals, whole: Totals) -> Point:
    """Each period has limits of its own, as they narrow with the number of parts."""
    value, centre = period.first_pass_yield, whole.first_pass_yield
    if value is None or centre is None:
        return Point(since, period, value, None, None, False)
    reach = _SIGMAS * math.sqrt(centre * (1 - centre) / period.first_passes)
    low, high = max(0, centre - reach), min(1, centre + reach)
    return Point(since, period, value, low, high, not low <= value <= high)


def _edges(span: Span, now: datetime, shifts: Sequence[Shift]) -> tuple[str, list[datetime]]:
    def midnights(count: int, days: int) -> list[datetime]:
        last = datetime.combine(now.date() + timedelta(days=1), time())
        return [(last - timedelta(days=n * days)).astimezone() for n in range(count, -1, -1)]

    match span:
        case Span.HOUR:
            start = now.replace(minute=now.minute // 5 * 5, second=0, microsecond=0)
            return "5 minutes", [(start + n * _HOUR / 12).astimezone() for n in range(-11, 2)]
        case Span.SHIFT:
            shift = shift_at(shifts, now)
            hours = math.ceil((shift.until - shift.since) / _HOUR)
            starts = [(shift.since + n * _HOUR).astimezone() for n in range(hours)]
            return "hour", [*starts, shift.until]
        case Span.DAY:
            hour = now.replace(minute=0, second=0, microsecond=0)
            return "hour", [(hour + n * _HOUR).astimezone() for n in range(-23, 2)]
        case Span.WEEK:
            periods = list(shift_periods(shifts, midnights(7, 1)[0], now))
            return "shift", [*(period.since for period in periods), periods[-1].until]
        case Span.MONTH:
            return "day", midnights(30, 1)
        case Span.YEAR:
            return "week", midnights(52, 7)
