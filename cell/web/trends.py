"""The trends page: yield with control limits, where defects fall, and the charts' axes."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import groupby, pairwise

import shapely

from cell.configuration.faces import Face
from cell.records import names
from cell.records.errors import StorageError
from cell.records.reader import Records
from cell.records.trends import (
    DefectPosition,
    Loss,
    Totals,
    defect_positions,
    faces_with_defects,
    pareto,
    totals,
)
from cell.web.heat import is_solid
from cell.web.paint_charts import PaintTrends, paint_trends
from cell.web.spans import Window, span_text

MAX_DEFECTS = 5000
_MAX_MAPS = 6
_CELLS_ACROSS = 24

_SIGMAS = 3

_DATE_FORMATS = {"shift": "%a %d", "day": "%d %b", "week": "%d %b"}
_MAX_TIME_LABELS = 7


@dataclass(frozen=True)
class HeatMap:
    recipe: str
    face: str
    defects: int
    rings: list[list[tuple[float, ...]]]
    """The face's edges in mm, with y upwards. Empty for a photograph: px, with y downwards."""
    bounds: tuple[float, float, float, float]
    cell_size: float
    cells: list[tuple[float, float, int]]
    """Each square's least x and y, and its number of defects."""
    on_a_solid: bool = False
    """The page then shows all of its recipe's faces together, on the part."""


def heat_maps(
    records: Records, since: datetime, until: datetime, recipe: str | None, kind: str | None
) -> list[HeatMap]:
    """Of the latest defects. Without a recipe, only the first few faces that have any."""
    maps: list[HeatMap] = []
    faces = (
        (name, face)
        for name in names.recipes(records)
        if recipe in (None, name)
        for face in faces_with_defects(records, name, since, until)
    )
    for name, face in faces:
        found = defect_positions(records, name, face, since, until, kind=kind, limit=MAX_DEFECTS)
        if found:
            binned = _binned(name, face, found, _latest_face(records, name, face))
            maps.append(replace(binned, on_a_solid=is_solid(records, name)))
        cards = {(each.recipe, each.on_a_solid or each.face) for each in maps}
        if recipe is None and len(cards) == _MAX_MAPS:
            break
    return maps


def _latest_face(records: Records, recipe: str, name: str) -> Face | None:
    try:
        faces = records.latest_setup(recipe).recipe.faces()
    except StorageError:
        return None
    return next((face for face in faces if face.name == name and face.outline), None)


def _binned(recipe: str, name: str, found: list[DefectPosition], face: Face | None) -> HeatMap:
    edges = shapely.get_rings(shapely.get_parts(face.surface())) if face else []
    rings = [list(map(tuple, shapely.get_coordinates(ring).round(2).tolist())) for ring in edges]
    corners = [corner for ring in rings for corner in ring] or [(0.0, 0.0)]
    xs, ys = zip(*corners, *((each.x, each.y) for each in found), strict=True)
    left, low = min(xs), min(ys)
    size = max(max(xs) - left, max(ys) - low, 1) / _CELLS_ACROSS
    columns, rows = (max(1, math.ceil(reach / size)) for reach in (max(xs) - left, max(ys) - low))
    counts = Counter(
        (min((each.x - left) // size, columns - 1), min((each.y - low) // size, rows - 1))
        for each in found
    )
    cells = [(left + i * size, low + j * size, count) for (i, j), count in counts.items()]
    bounds = (left, low, left + columns * size, low + rows * size)
    return HeatMap(recipe, name, len(found), rings, bounds, size, cells)


@dataclass(frozen=True)
class TrendPoint:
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
    points: list[TrendPoint]
    losses: dict[Loss, dict[str, int]]
    heat_maps: list[HeatMap]
    paint: PaintTrends | None = None


def trends_of(
    records: Records, window: Window, recipe: str | None, kind: str | None, zone: str | None = None
) -> Trends:
    step, edges = window.periods()
    whole = totals(records, edges[0], edges[-1], recipe)
    return Trends(
        edges[0],
        edges[-1],
        step,
        whole,
        [p_chart_point(a, totals(records, a, b, recipe), whole) for a, b in pairwise(edges)],
        {loss: pareto(records, loss, edges[0], edges[-1], recipe) for loss in Loss},
        heat_maps(records, edges[0], edges[-1], recipe, kind),
        paint_trends(records, edges, recipe, zone),
    )


def p_chart_point(since: datetime, period: Totals, whole: Totals) -> TrendPoint:
    """Each period has limits of its own, as they narrow with the number of parts."""
    value, centre = period.first_pass_yield, whole.first_pass_yield
    if value is None or centre is None:
        return TrendPoint(since, period, value, None, None, False)
    reach = _SIGMAS * math.sqrt(centre * (1 - centre) / period.first_passes)
    low, high = max(0, centre - reach), min(1, centre + reach)
    return TrendPoint(since, period, value, low, high, not low <= value <= high)


class Axes:
    """The geometry of a chart over time, which templates/charts.html draws."""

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

    def period(self, index: int) -> str:
        edges = [*(point.since for point in self._trends.points), self._trends.until]
        return span_text(edges[index], edges[index + 1])

    def line(self, values: Sequence[float | None]) -> str:
        """An SVG path, broken where nothing was made."""
        corners = [v if v is None else f"{self.x(n)},{self.y(v)}" for n, v in enumerate(values)]
        runs = [list(run) for known, run in groupby(corners, key=bool) if known]
        return " ".join("M" + " ".join(map(str, run)) for run in runs)


def _round_step(least: float) -> float:
    decade = 10.0 ** math.floor(math.log10(least))
    return next(factor * decade for factor in (1, 2, 5, 10) if factor * decade >= least)
