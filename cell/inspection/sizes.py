"""A flaw's width, length and relief, each with the range that the measurement leaves open."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cell.configuration.standard import Dimension
from cell.inspection.flaws import Flaw
from cell.inspection.gauge.reading import GaugeReading, length_px, width_px
from cell.inspection.grid import FaceGrid
from cell.inspection.pixels import Mask

LINE_KINDS = ("scratch", "run")
"""Their size is their length."""

_FIT_DOUBT = 1.15
_SPECK_DOUBT = 1.25
_SPECK_BIAS_PX = 0.25
"""The narrowest and steepest read too wide."""
_WIDE_SPECK_MM, _WIDE_SPECK_DOUBT = (0.5, 0.7), 1.65
"""A wider one may be dull on its steepest flanks only, above all under a curve's coarse fringes."""
_RESOLVED_FROM_PX = 3.2
"""A hump that is fitted narrower than this may be of any lesser width."""
_DULL_SPOT_WIDTHS = 2.3
"""Steep relief loses its fringes over as many of its own widths, at most."""
_WHOLE_DULL_SPOT_TO_MM = 2.2
"""Of wider steep relief, only a piece may have been measured, and even its sign is unsure."""
_BLUR_PX = 2
"""By this much an outline may be longer or thicker than its flaw."""


@dataclass(frozen=True)
class Size:
    value: float
    least: float
    at_most: float
    unit: str
    """As it is said after the value. Empty if nothing was measured."""

    def times(self, factor: float, unit: str) -> "Size":
        return Size(self.value * factor, self.least * factor, self.at_most * factor, unit)


Sizes = Callable[[Dimension], Size]
UNMEASURED = Size(0, 0, math.inf, "")


def sizes_of_reading(grid: FaceGrid, reading: GaugeReading) -> Sizes:
    return partial(_of_reading, grid, reading)


def sizes_of_flaw(grid: FaceGrid, flaw: Flaw, kind: str, relief: GaugeReading | None) -> Sizes:
    """As a network outlined it, with the gauge's relief at that place."""
    return partial(_of_flaw, grid, flaw, kind, relief)


def stated_size(reading: GaugeReading) -> Size:
    return Size(reading.value, reading.value, reading.at_most, reading.unit)


def _of_reading(grid: FaceGrid, reading: GaugeReading, dimension: Dimension) -> Size:
    if dimension == "relief":
        return UNMEASURED if reading.height_um is None else stated_size(reading)
    size = _along_surface(grid, reading, dimension)
    runs_off = grid.runs_off(reading.window, reading.outline)
    return replace(size, at_most=math.inf) if runs_off else size


def _along_surface(grid: FaceGrid, reading: GaugeReading, dimension: Dimension) -> Size:
    is_relief, outline = reading.height_um is not None, reading.outline
    pitch_mm = grid.pitch_mm_at(reading.centre_px)
    size = _across_relief(reading, pitch_mm) if is_relief else stated_size(reading)
    if reading.kind in LINE_KINDS and dimension == "width":
        return _thickness(outline, outline, pitch_mm)
    length_mm = grid.length_mm(reading.window, outline)
    if reading.kind in LINE_KINDS:
        # A run was measured in its face's plane, which shortens it on a slope.
        return size.times(max(length_mm / reading.size_mm, 1) if is_relief else 1, "mm long")
    # It is 1 for what is round, as far as pixels tell.
    oval = max((length_px(outline) - _BLUR_PX) / width_px(outline), 1)
    is_fitted = is_relief and math.isfinite(reading.at_most) and not reading.is_speck
    if dimension == "width":
        # A fit has the narrow way's, by which a long fibre would pass for a speck.
        return size.times(oval if is_fitted else 1, "mm wide")
    if oval == 1:
        # A fit's outline is free of blur, so it shows even a slight oval.
        outlined_mm = _FIT_DOUBT * (length_mm - grid.mm_per_px) * is_fitted
        return replace(size, at_most=max(size.at_most, outlined_mm), unit="mm long")
    at_most_mm = length_mm * size.at_most / max(size.value, 1e-9)
    if is_relief and not is_fitted:
        return Size(length_mm, size.least, at_most_mm, "mm long")
    return Size(length_mm, length_mm - _BLUR_PX * pitch_mm, at_most_mm, "mm long")


def _across_relief(reading: GaugeReading, pitch_mm: float) -> Size:
    size_mm = reading.size_mm
    if reading.is_speck:
        least_mm = size_mm / _SPECK_DOUBT - _SPECK_BIAS_PX * pitch_mm
        doubt = float(np.interp(size_mm, _WIDE_SPECK_MM, (_SPECK_DOUBT, _WIDE_SPECK_DOUBT)))
    elif size_mm < (resolved_mm := _RESOLVED_FROM_PX * pitch_mm):
        # A steep one has lost its middle, and what is left of it fits any narrow mound.
        widest_mm = resolved_mm if math.isinf(reading.at_most) else size_mm
        return Size(size_mm, 0, widest_mm * _SPECK_DOUBT, "mm wide")
    elif math.isinf(reading.at_most):
        least_mm = size_mm / _DULL_SPOT_WIDTHS
        doubt = _SPECK_DOUBT if size_mm < _WHOLE_DULL_SPOT_TO_MM else math.inf
    else:
        least_mm, doubt = size_mm / _FIT_DOUBT, _FIT_DOUBT
    return Size(size_mm, least_mm, size_mm * doubt, "mm wide")


def _of_flaw(
    grid: FaceGrid, flaw: Flaw, kind: str, relief: GaugeReading | None, dimension: Dimension
) -> Size:
    if dimension == "relief":
        return stated_size(relief) if relief else UNMEASURED
    pitch_mm, masks = grid.pitch_mm_at(flaw.centre_px), (flaw.core, flaw.extent)
    if dimension == "width" and kind in LINE_KINDS:
        return _thickness(*masks, pitch_mm)
    if dimension == "width":
        size_mm, at_most_mm = (width_px(mask) * pitch_mm for mask in masks)
    else:
        size_mm, at_most_mm = (grid.length_mm(flaw.window, mask) for mask in masks)
    size = Size(size_mm, size_mm, at_most_mm, "mm wide" if dimension == "width" else "mm long")
    return replace(size, at_most=math.inf) if grid.runs_off(flaw.window, flaw.extent) else size


def _thickness(core: Mask, extent: Mask, pitch_mm: float) -> Size:
    mean_mm, at_most_mm = (int(mask.sum()) / length_px(mask) * pitch_mm for mask in (core, extent))
    least_mm = max(mean_mm - _BLUR_PX * pitch_mm, 0)
    return Size(mean_mm, least_mm, max(mean_mm, at_most_mm), "mm wide")
