"""The width of a hump of a few pixels, which is narrower than any fit to its blurred slopes.

Its flanks scatter the fringes, and so leave a dull spot: twice its width if it is steep, and a
little less if it is not. The constants are fitted to simulated inclusions of 0.25 to 1.1 mm.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import cv2
import numpy as np

from cell.inspection.gauge.merged import MergedSurface
from cell.inspection.gauge.patches import FinishPatch
from cell.inspection.gauge.reading import GaugeReading, width_px
from cell.inspection.pixels import Floats, Matrix, around, jacobian, trimmed
from cell.inspection.views import RegisteredView

INCLUSION_TO_MM = 1.2
_DULL_SPOT_TO_MM = 2.2
_REACH_MM, _CORE_MM = 2.5, 1.0
_LEAST_GLOSS_LOST = 0.35
"""A hump that takes less is gentle enough for its fit to be the better measure."""
_POINT_PX = 3.0
"""The dull spot of a mere point, in sharp optics. Softer ones overstate a width, which is safe."""
_SPOT_WIDTHS, _SPOT_WIDTHS_PER_CONTRAST = 1.15, 2.0
_MOST_SPOT_WIDTHS = 2.5
_NARROWEST_PX = 1.0


def sized_as_speck(reading: GaugeReading, surface: MergedSurface) -> GaugeReading:
    """Any other reading comes back as it is."""
    if reading.kind not in ("inclusion", "bump") or reading.size_mm > _DULL_SPOT_TO_MM:
        return reading
    grid, centre_px = surface.grid, np.array(reading.centre_px)
    pitch_mm = grid.pitch_mm_at(reading.centre_px)
    window = around(centre_px, _REACH_MM / pitch_mm, grid.shape)
    places_px = np.mgrid[window][::-1]
    away_mm = np.hypot(*(places_px - centre_px[:, None, None])) * pitch_mm
    widths_px, middles_px, peaks = [], [], []
    for seen, lost in surface.in_each_view(window, _gloss_of):
        if np.isnan(lost[away_mm < _CORE_MM]).any() or (spot := _dull_spot(lost, away_mm)) is None:
            continue
        view_px = math.sqrt(abs(np.linalg.det(jacobian(seen.view.view_from_grid, centre_px))))
        widths_px.append(_width_px(spot, 1 / view_px))
        middles_px.append((places_px * spot).sum(axis=(1, 2)) / spot.sum())
        peaks.append(float(spot.max()))
    if not peaks or fmean(peaks) < _LEAST_GLOSS_LOST:
        return reading
    if (width_mm := fmean(widths_px) * pitch_mm) >= INCLUSION_TO_MM:
        return reading
    x, y = np.mean(middles_px, axis=0).tolist()
    return replace(reading, kind="inclusion", size_mm=width_mm, centre_px=(x, y), is_speck=True)


def without_dull_spots(readings: Sequence[GaugeReading], mm_per_px: float) -> list[GaugeReading]:
    """A speck answers for its own dull spot. It is then too steep to pass by its height."""
    return [
        replace(each, at_most=math.inf)
        if any(_is_dull_spot_of(other, each, mm_per_px) for other in readings)
        else each
        for each in readings
        if not any(_is_dull_spot_of(each, other, mm_per_px) for other in readings)
    ]


def _is_dull_spot_of(dull: GaugeReading, speck: GaugeReading, mm_per_px: float) -> bool:
    """Whether a patch of lost gloss is no more than what the speck was sized by."""
    if dull.kind != "gloss" or not speck.is_speck:
        return False
    away_mm = math.dist(dull.centre_px, speck.centre_px) * mm_per_px
    return away_mm < speck.size_mm / 2 and dull.size_mm < _MOST_SPOT_WIDTHS * speck.size_mm


def dots_of(patch: FinishPatch) -> list[FinishPatch]:
    """Specks that lie close together are outlined as one patch. Empty for any other patch."""
    count, labels = cv2.connectedComponents(patch.outline.astype(np.uint8))
    pieces = [trimmed(patch.window, labels == label) for label in range(1, count)]
    dots = [replace(patch, window=w, outline=mask, width_px=width_px(mask)) for w, mask in pieces]
    return dots if len(dots) > 1 and all(d.is_speck and not d.is_line for d in dots) else []


def _gloss_of(seen: RegisteredView) -> Floats | None:
    return seen.finish.gloss_lost if seen.finish else None


def _dull_spot(lost: Floats, away_mm: Matrix) -> Matrix | None:
    """The gloss that is lost against the paint around, and zero off the spot."""
    lost = np.nan_to_num(lost - np.nanmedian(lost))
    peak = np.unravel_index(np.where(away_mm < _CORE_MM, lost, -1).argmax(), lost.shape)
    _, pieces = cv2.connectedComponents((lost > lost[peak] / 4).view(np.uint8))
    spot = lost * cv2.dilate((pieces == pieces[peak]).view(np.uint8), np.ones((3, 3), np.uint8))
    return np.asarray(spot) if lost[peak] > 0 and spot.sum() > 0 else None


def _width_px(spot: Matrix, view_pixel_px: float) -> float:
    contrast = float(np.square(spot).sum() / spot.sum())
    squared_px2 = 4 / math.pi * float(spot.sum()) / contrast - (_POINT_PX * view_pixel_px) ** 2
    spot_widths = _SPOT_WIDTHS + _SPOT_WIDTHS_PER_CONTRAST * contrast
    return max(math.sqrt(max(squared_px2, 0)) / spot_widths, _NARROWEST_PX * view_pixel_px)
