"""What one view measures of the surface's shape."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from cell.inspection.exposure import Reflection
from cell.inspection.phase import TURN, wrap
from cell.inspection.pixels import Floats, Mask, Matrix, blur, dilate, local_mean

CURVATURE_SMOOTHING_PX = 0.6
_CELL_PX = 8
_LATTICE = 24
_TRUSTED_FRACTION = 0.65
_PHASE_NOISE_FRACTION = 0.3
"""Of the usual amplitude. In weaker fringes, noise turns the phase by whole turns."""
_BRIDGE_PX = 2.5


@dataclass(frozen=True)
class CurvatureMap:
    """The surface's shape, from phase shifting."""

    curvature_per_mm: Floats
    """The Laplacian of its height, and NaN where no fringe measures it."""
    trusted: Mask
    """False where the fringes fade, as they do on a slope too steep to measure."""
    hessian_per_mm: Floats | None = None
    """On coarse cells: the height's ∂xx, ∂xy and ∂yy and then 1, times the share measured."""


class PhaseGradients:
    """How fast the place seen on the LCD departs from a flat face's, and the shape that implies."""

    def __init__(self, reflection: Reflection, departures_rad: Sequence[Floats]) -> None:
        self._shape = rows, columns = reflection.amplitude.shape
        self._per_px = [
            [_central_difference(departure, axis) / (TURN * count) for axis in (1, 0)]
            for departure, count in zip(departures_rad, reflection.periods, strict=True)
        ]
        # The geometry varies slowly, so it is worked out on a coarse lattice.
        lattice = (np.arange(_LATTICE) + 0.5) / _LATTICE
        pixels = np.stack(np.meshgrid(lattice * columns, lattice * rows), axis=-1)
        geometry = reflection.crop.geometry
        self._slope_per_screen = geometry.slope_per_screen(pixels)
        self._px_per_mm = geometry.px_per_mm(pixels)

    def laplacian_per_mm(self) -> Floats:
        weights = (self._px_per_mm @ self._slope_per_screen).astype(np.float32)
        curvature = np.zeros(self._shape, np.float32)
        for screen_axis, rates in enumerate(self._per_px):
            for image_axis, rate in enumerate(rates):
                weight = np.ascontiguousarray(weights[..., image_axis, screen_axis])
                curvature += rate * np.asarray(cv2.resize(weight, self._shape[::-1]), np.float32)
        return curvature

    def coarse_hessian_per_mm(self, measured: Mask) -> Floats:
        size = tuple(max(length // _CELL_PX, 1) for length in self._shape[::-1])

        def on_cells(planes: Floats | Matrix, how: int = cv2.INTER_LINEAR) -> Matrix:
            flat = planes.reshape(*planes.shape[:2], -1)
            cells = cv2.resize(flat, size, interpolation=how)
            return np.asarray(cells.reshape(*size[::-1], *planes.shape[2:]), np.float64)

        weight = measured.astype(np.float32)
        rates = [on_cells(rate * weight, cv2.INTER_AREA) for pair in self._per_px for rate in pair]
        per_px = np.stack(rates, axis=-1).reshape(*size[::-1], 2, 2)
        (xx, xy), (yx, yy) = np.moveaxis(
            on_cells(self._slope_per_screen) @ per_px @ on_cells(self._px_per_mm), (2, 3), (0, 1)
        )
        share = on_cells(weight, cv2.INTER_AREA)
        return np.stack([xx, (xy + yx) / 2, yy, share], axis=-1, dtype=np.float32)


def _central_difference(phase_rad: Floats, axis: int) -> Floats:
    """Neighbours are taken to be less than half a turn apart."""
    rows, columns = 1 - axis, axis
    steps = wrap(np.diff(phase_rad, axis=axis))
    padded = cv2.copyMakeBorder(steps, rows, rows, columns, columns, cv2.BORDER_REPLICATE)
    both_sides = padded[:, 1:] + padded[:, :-1] if axis else padded[1:] + padded[:-1]
    return np.asarray(both_sides / 2, np.float32)


def measure_relief(reflection: Reflection, gloss_lost: Floats, valid: Mask) -> CurvatureMap:
    strength = np.asarray(1 - gloss_lost, np.float32)
    strong = valid & (strength > _PHASE_NOISE_FRACTION)
    departures_rad, measured = list(reflection.departure_rad), strong
    if (weak := valid & ~strong).any():
        # Noise on a scratch or a bare spot must not add up to a dent.
        weights = np.where(strong, strength, np.float32(0))
        departures_rad = [_bridged(each, weights, weak) for each in departures_rad]
        measured = valid & dilate(strong, round(_BRIDGE_PX))
    rates = PhaseGradients(reflection, departures_rad)
    curvature = blur(rates.laplacian_per_mm() * measured, CURVATURE_SMOOTHING_PX)
    curvature[~measured] = np.nan
    amplitude = reflection.amplitude
    trusted = strong & (amplitude > _TRUSTED_FRACTION * local_mean(amplitude, strong, 24))
    return CurvatureMap(curvature, trusted, rates.coarse_hessian_per_mm(measured))


def _bridged(phase_rad: Floats, weights: Floats, weak: Mask) -> Floats:
    """Weak pixels take the phase of the strong ones around them."""
    cosine, sine = (
        blur(np.asarray(plane, np.float32), _BRIDGE_PX)[weak]
        for plane in cv2.polarToCart(weights, phase_rad)
    )
    bridged = phase_rad.copy()
    bridged[weak] = np.arctan2(sine, cosine)
    return bridged
