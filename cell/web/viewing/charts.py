"""The geometry of a chart over time, which templates/charts.html draws."""

import math
from collections.abc import Iterable, Sequence
from itertools import groupby

from cell.web.viewing.trends import Trends

_DATE_FORMATS = {"shift": "%a %d", "day": "%d %b", "week": "%d %b"}
_MAX_TIME_LABELS = 7


class Axes:
    width, height = 560, 250
    left, right, top, bottom = 52, 548, 12, 220

    def __init__(self, trends: Trends, values: Iterable[float | None], least_range: float) -> None:
        known = [value for value in values if value is not None] or [0]
        low, high = min(known), max(known)
        low = min(low, high - least_range)
        self._step = _round_step((high - low) / 4)
        self._low = math.floor(low / self._step) * self._step
        self._high = math.ceil(high / self._step - 1e-9) * self._step
        self._trends = trends
        self.slot = (self.right - self.left) / len(trends.points)

    def x(self, index: int) -> float:
        return round(self.left + (index + 0.5) * self.slot, 1)

    def y(self, value: float) -> float:
        share = (value - self._low) / (self._high - self._low)
        return round(self.bottom - share * (self.bottom - self.top), 1)

    def ticks(self) -> list[float]:
        count = round((self._high - self._low) / self._step)
        return [round(self._low + n * self._step, 6) + 0.0 for n in range(count + 1)]

    def times(self) -> list[tuple[float, str]]:
        points, form = self._trends.points, _DATE_FORMATS.get(self._trends.step, "%H:%M")
        every = math.ceil(len(points) / _MAX_TIME_LABELS)
        return [(self.x(n), f"{points[n].since:{form}}") for n in range(0, len(points), every)]

    def line(self, values: Sequence[float | None]) -> str:
        """An SVG path, broken where nothing was made."""
        corners = [v if v is None else f"{self.x(n)},{self.y(v)}" for n, v in enumerate(values)]
        runs = [list(run) for known, run in groupby(corners, key=bool) if known]
        return " ".join("M" + " ".join(map(str, run)) for run in runs)


def _round_step(least: float) -> float:
    decade = 10.0 ** math.floor(math.log10(least))
    return next(factor * decade for factor in (1, 2, 5, 10) if factor * decade >= least)
