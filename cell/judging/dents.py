"""A dent's depth, integrated from the curvature that the fringes measured."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.fft import dstn, idstn

from cell.seeing.fringes import CURVATURE_SMOOTHING_PX
from cell.seeing.pixels import Floats, Mask, resample, resample_mask
from cell.seeing.views import SeenView

_RING_MM = 1.5
_MIN_TRUSTED_FRACTION = 0.95
_MAX_BLUR_CORRECTION = 2.0
_EDGE_FINDING_BLUR_PX2 = 0.75
"""What demosaicing and the edge finder add to the blur of edges, but not to that of the phase."""
_DOUBT = 1.12
"""A dent may be this much deeper than measured."""


def dent_depth_um(
    views: Sequence[SeenView], centre_px: tuple[float, float], width_mm: float, mm_per_px: float
) -> tuple[float, float]:
    """The depth, as a mean over the views, and the most that it may be.

    A dent too steep to keep its fringes measures short, so its depth has no upper bound.
    """
    # Outlines are drawn inside a dent's rim, where it is still steep enough to see.
    rim_px = (0.7 * width_mm + 0.5) / mm_per_px
    half_px = int(rim_px + 2 * _RING_MM / mm_per_px)
    shape = (2 * half_px + 1,) * 2
    grid_from_patch = np.array(
        [[1, 0, centre_px[0] - half_px], [0, 1, centre_px[1] - half_px], [0, 0, 1]]
    )
    radius_px = np.hypot(*(np.indices(shape) - half_px))
    core = radius_px <= max(0.5 * width_mm / mm_per_px, 2)
    clear_um: list[float] = []
    spoilt_um: list[float] = []
    for seen in views:
        view_from_patch = seen.view.view_from_grid @ grid_from_patch
        if seen.relief is None:
            continue
        if not resample_mask(seen.view.valid, view_from_patch, shape)[half_px, half_px]:
            continue
        curvature = resample(seen.relief.curvature_per_mm, view_from_patch, shape)
        ring = (radius_px >= rim_px) & (radius_px <= rim_px + _RING_MM / mm_per_px)
        relief_um = 1000 * _above_surroundings(_integrate(curvature, mm_per_px), ring)
        clear = (
            resample_mask(seen.relief.trusted, view_from_patch, shape)[core].mean()
            >= _MIN_TRUSTED_FRACTION
        )
        (clear_um if clear else spoilt_um).append(_peak_um(relief_um, core, seen.blur_px))
    if not clear_um:
        return max(spoilt_um, default=0), math.inf
    return float(np.mean(clear_um)), float(np.mean(clear_um)) * _DOUBT


def _integrate(curvature_per_mm: Floats, mm_per_px: float) -> Floats:
    """Solve Poisson's equation for height in mm, with the patch's border at zero."""
    size = len(curvature_per_mm)
    eigenvalues = (2 * np.cos(np.pi * np.arange(1, size + 1) / (size + 1)) - 2) / mm_per_px**2
    spectrum = dstn(curvature_per_mm, type=1) / (eigenvalues[:, None] + eigenvalues)
    return np.asarray(idstn(spectrum, type=1), np.float32)


def _above_surroundings(height: Floats, ring: Mask) -> Floats:
    """Take off the panel's own tilt and saddle, as a ring around the dent shows them."""
    y, x = np.indices(height.shape) - len(height) // 2
    terms = np.stack([np.ones_like(x), x, y, x * y, x * x - y * y], axis=-1).astype(float)
    coefficients, *_ = np.linalg.lstsq(terms[ring], height[ring])
    return np.asarray(height - terms @ coefficients, np.float32)


def _peak_um(relief_um: Floats, core: Mask, blur_px: float | None) -> float:
    """Blur flattens a narrow dent but keeps its volume, so the lost depth can be restored."""
    inside = np.abs(relief_um[core])
    peak_um = float(inside.max())
    variance_px2 = np.sum(np.abs(relief_um) > peak_um / 2) / (2 * np.pi * np.log(2))
    blur_px2 = max((blur_px or 1.2) ** 2 - _EDGE_FINDING_BLUR_PX2, 0) + CURVATURE_SMOOTHING_PX**2
    return peak_um / max(1 - blur_px2 / max(float(variance_px2), 1e-3), 1 / _MAX_BLUR_CORRECTION)
