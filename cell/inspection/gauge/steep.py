"""Relief so steep that it loses its fringes. Only the ground around it can be measured."""

import math

import cv2
import numpy as np
from scipy import ndimage

from cell.inspection.gauge.patches import FinishPatch
from cell.inspection.gauge.reading import GaugeReading
from cell.inspection.pixels import Floats, Mask, Matrix, Window, resample_mask, with_margin
from cell.inspection.views import RegisteredView

_MIN_TRUSTED_SHARE = 0.95
_FADED_TO_MM = 2.2
"""The patch in which the widest inclusion loses its fringes."""
_LEAST_FOOT_PX = 4
_SLIPS_TO_MM = 6
_SLIP_SEEN_AT_MM = (3, 6)


def fades(seen: RegisteredView, centre_px: Matrix, radius_px: float) -> bool | None:
    """Whether the fringes are too weak there to measure by. None if the view does not show it."""
    if seen.relief is None:
        return None
    reach = np.linspace(-1, 1, 21)
    disc = np.hypot(reach, reach[:, None]) <= 1
    step_px, (left, top) = radius_px / 10, centre_px - radius_px
    view_from_disc = seen.view.view_from_grid @ [
        [step_px, 0, left],
        [0, step_px, top],
        [0, 0, 1],
    ]
    shown = disc & resample_mask(seen.view.valid, view_from_disc, disc.shape)
    if shown.sum() < 0.2 * disc.sum():
        return None
    trusted = resample_mask(seen.relief.trusted, view_from_disc, disc.shape)
    return bool(trusted[shown].mean() < _MIN_TRUSTED_SHARE)


def measure_foot(
    curvature_per_mm: Floats, faded: FinishPatch, mm_per_px: float, least_um: float
) -> GaugeReading | None:
    """None if the ground around the patch is level."""
    reach_px = round(faded.width_px / 2) + _LEAST_FOOT_PX
    window, _, foot = _foot_of(faded, reach_px, curvature_per_mm.shape)
    # The foot's slope times its radius, which is less than the height.
    height_um = float(1000 * curvature_per_mm[window][foot].sum() * mm_per_px**2 / math.tau)
    if abs(height_um) < least_um:
        return None
    width_mm = faded.width_px * mm_per_px
    kind = "dent" if height_um < 0 else "inclusion" if width_mm < _FADED_TO_MM else "bump"
    place = faded.window, faded.outline, faded.centre_px
    return GaugeReading.of_relief(kind, *place, width_mm, height_um, math.inf)


def _foot_of(
    faded: FinishPatch, reach_px: int, shape: tuple[int, ...]
) -> tuple[Window, Mask, Mask]:
    """A window around a patch, and in it all that the patch encloses and the ring around that."""
    window, outline = with_margin(faded.window, faded.outline, reach_px, shape)
    inside = ndimage.binary_fill_holes(outline)
    away_px = cv2.distanceTransform((~inside).view(np.uint8), cv2.DIST_L2, 3)
    return window, inside, ~inside & (away_px <= reach_px)


def undo_slips(curvature_per_mm: Floats, faded: FinishPatch, mm_per_px: float) -> None:
    """On a steep flank the phase slips by whole turns, and leaves a slope that never ends."""
    if max(faded.outline.shape) * mm_per_px > _SLIPS_TO_MM:
        return
    fluxes = []
    for reach_mm in _SLIP_SEEN_AT_MM:
        window, inside, foot = _foot_of(faded, round(reach_mm / mm_per_px), curvature_per_mm.shape)
        fluxes.append(curvature_per_mm[window][inside | foot].sum())
    near, far = fluxes
    if abs(near - far) < abs(far) / 2:
        curvature_per_mm[window][inside] -= near / inside.sum()
