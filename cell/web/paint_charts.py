"""The trends page's charts of one recipe's paint."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

from cell.configuration.faces import Face
from cell.records.errors import StorageError
from cell.records.paint_trends import PaintTotal, latest_painted, paint_total, painted_zones
from cell.records.reader import Records

_LEAST_RANGES = {
    "peel_short_mrad": 0.2,
    "peel_medium_mrad": 0.2,
    "peel_long_mrad": 0.2,
    "gloss_percent": 10,
    "gloss_level": 0.1,
    "colour_difference": 2,
}
"""Of each chart's axis, so that steady paint looks steady."""


@dataclass(frozen=True)
class PaintChart:
    figure: str
    periods: list[PaintTotal]
    """One for each of the trends' points."""
    limits: list[float]
    """The latest recipe's tightest, on either side."""

    def extent(self) -> tuple[float, float]:
        """Of its axis."""
        ends = (value for each in self.periods for value in (each.least, each.most))
        values = [*(value for value in ends if value is not None), *self.limits]
        spare = max(_LEAST_RANGES[self.figure] - (max(values) - min(values)), 0) / 2
        return max(min(values) - spare, 0), max(values) + spare


@dataclass(frozen=True)
class PaintTrends:
    recipe: str
    zone: str | None
    """None for the whole part."""
    zones: list[str]
    charts: list[PaintChart]


def paint_trends(
    records: Records, edges: Sequence[datetime], recipe: str | None, zone: str | None
) -> PaintTrends | None:
    """Without a recipe, of the one that ran last: a mix of part types would look like drift."""
    recipe = recipe or latest_painted(records, edges[0], edges[-1])
    if recipe is None:
        return None
    zones = painted_zones(records, recipe)
    zone = zone if zone in zones else None
    try:
        faces = records.latest_setup(recipe).recipe.faces()
    except StorageError:
        faces = []
    charts: dict[str, PaintChart] = {}
    for figure in _LEAST_RANGES:
        if figure == "gloss_level" and "gloss_percent" in charts:
            continue
        periods = [paint_total(records, a, b, recipe, zone, figure) for a, b in pairwise(edges)]
        if any(each.parts for each in periods):
            charts[figure] = PaintChart(figure, periods, _limits(faces, zone, figure))
    return PaintTrends(recipe, zone, zones, list(charts.values())) if charts else None


def _limits(faces: Sequence[Face], zone: str | None, figure: str) -> list[float]:
    every = [face.paint_limits for face in faces]
    if zone:
        every = [z.paint_limits or f.paint_limits for f in faces for z in f.zones if z.name == zone]
    stated = [limits.stated() for limits in every if limits]
    return [
        tightest(values)
        for key, tightest in ((f"least_{figure}", max), (f"most_{figure}", min))
        if (values := [each[key] for each in stated if key in each])
    ]
