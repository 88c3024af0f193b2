"""How strong a view shows the surface's own fine texture: orange peel, or a metal's grain.

It is measured on the face, in bands of fixed millimetres, so every view in focus reads the same.
"""

from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np

from cell.inspection.exposure import FaceRoi, Reflection
from cell.inspection.grid import FaceGrid
from cell.inspection.phase import TURN
from cell.inspection.pixels import (
    Bytes,
    Floats,
    Mask,
    Matrix,
    Window,
    blur,
    bounding_window,
    dilate,
    enlarging,
    jacobian,
    local_mean,
    quantile,
    resample,
    resample_mask,
    shrink,
    shrink_mask,
    to_grey,
    window_from_image,
)

CELL_PX = 8
"""In pixels of the face's grid."""
_SAMPLES = 4
"""Along each side of a cell. The bands' widths (σ) are counted in these."""
_PEEL_BAND = (0.9, 3.0)
_GRAIN_BANDS = (0.7, 1.8, 4.0)
_FAINTEST_PEEL = 1.2e-4
"""Per millimetre. Fainter curvature may be the ripple of an LCD whose gamma is a little off."""
_FAINTEST_GRAIN = 0.003
"""As a share of the grey. Sensor noise is fainter in this band, and no blur would weaken it."""
_SHARP_VIEW_LOSS = 0.4
"""The logarithm of what a sharp view loses of the band, where a pixel is as wide as the grid's."""
_FLAW_OVER_USUAL = 8
_BENT_PER_MM = 1e-3
"""Creases and wide dents curve more than this over several millimetres, and paint does not."""
_MIN_CELLS = 64
_LATTICE = 12


@dataclass(frozen=True)
class Texture:
    """Mean squares, for each cell of one window of the face."""

    window: Window
    view_from_cell: Matrix
    measured: Mask
    """False off the face, and on flaws and dust, which outshine the texture."""
    fine: Floats
    noise: Floats
    """The sensor's share of `fine`."""
    coarse: Floats
    """Zero for peel. The light changes grain's contrast in both bands; blur spares this one."""


def cells_of(grid: FaceGrid) -> tuple[int, int]:
    return -(-grid.shape[0] // CELL_PX), -(-grid.shape[1] // CELL_PX)


def measure_texture(
    grid: FaceGrid, crop: FaceRoi, usable: Mask, surface: Reflection | Bytes
) -> Texture | None:
    """From the fringes' phase, or else from a plain light's image. None if too little is usable."""
    view_from_cell = crop.geometry.view_from_face @ grid.face_from_grid @ enlarging(CELL_PX)
    halved_from_view = enlarging(1 / 2)
    sound = shrink_mask(usable, 2)
    clear = cv2.erode(sound.view(np.uint8), np.ones((9, 9), np.uint8), borderValue=(0,)) > 0
    measured = resample_mask(clear, halved_from_view @ view_from_cell, cells_of(grid))
    if np.count_nonzero(measured) < _MIN_CELLS:
        return None
    window = bounding_window(measured)
    rows, columns = measured[window].shape
    view_from_cell = view_from_cell @ np.linalg.inv(window_from_image(window))
    halved_from_sample = halved_from_view @ view_from_cell @ enlarging(1 / _SAMPLES)
    measured = measured[window]

    def on_face(halved: Matrix) -> Floats:
        return resample(halved * sound, halved_from_sample, (rows * _SAMPLES, columns * _SAMPLES))

    if isinstance(surface, Reflection):
        divergence, curl = map(on_face, _bending(surface))
        (fine,), (noise,) = _bands(divergence, _PEEL_BAND), _bands(curl, _PEEL_BAND)
        noise = local_mean(noise, measured & ~_outshining(noise, measured), 4)
        fine, noise, coarse = fine + _FAINTEST_PEEL**2, noise + _FAINTEST_PEEL**2, 0 * fine
        form = local_mean(shrink(divergence, _SAMPLES), measured, 1.5)
        bent = measured & (np.abs(form - quantile(form[measured], 0.5)) > _BENT_PER_MM)
        measured = measured & ~dilate(bent, 3)
    else:
        grey = shrink(to_grey(surface), 2)
        contrast = grey / np.maximum(local_mean(grey, sound, 8), 1) - 1
        fine, coarse = _bands(on_face(contrast), _GRAIN_BANDS)
        # Not even noise shows where the grey levels are too coarse, so nothing is known there.
        varies = cv2.morphologyEx(to_grey(surface), cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8))
        measured = measured & (shrink(on_face(shrink(varies, 2)), _SAMPLES) > 0)
        # The coarse band's higher floor makes grain that has vanished altogether read as blurred.
        fine, coarse = fine + _FAINTEST_GRAIN**2, coarse + 2 * _FAINTEST_GRAIN**2
        noise = np.zeros_like(fine)
    measured = measured & ~dilate(_outshining(fine, measured), 1)
    if np.count_nonzero(measured) < _MIN_CELLS:
        return None
    gain = np.exp(_SHARP_VIEW_LOSS * _pixel_spans(view_from_cell, fine.shape))
    return Texture(window, view_from_cell, measured, fine * gain, noise * gain, coarse)


def _bands(samples: Floats, sigmas: tuple[float, ...]) -> list[Floats]:
    """Each cell's mean square, between each width and the next."""
    levels = [blur(samples, sigma) for sigma in sigmas]
    return [shrink((finer - wider) ** 2, _SAMPLES) for finer, wider in pairwise(levels)]


def _outshining(squares: Floats, measured: Mask) -> Mask:
    return measured & (squares > _FLAW_OVER_USUAL * quantile(squares[measured], 0.75))


def _lattice(shape: tuple[int, ...]) -> Matrix:
    """Points that `cv2.resize` spreads over an image of this shape. Geometry varies slowly."""
    steps = (np.arange(_LATTICE) + 0.5) / _LATTICE
    return np.stack(np.meshgrid(steps * shape[1] - 0.5, steps * shape[0] - 0.5), axis=-1)


def _spread(values: Matrix, shape: tuple[int, ...]) -> Floats:
    return np.asarray(cv2.resize(values.astype(np.float32), shape[::-1]), np.float32)


def _pixel_spans(view_from_cell: Matrix, shape: tuple[int, ...]) -> Floats:
    """The mean square of a pixel's two sides, in pixels of the grid."""
    spans = CELL_PX * np.linalg.inv(jacobian(view_from_cell, _lattice(shape)))
    return _spread(np.square(spans).sum(axis=(-2, -1)) / 2, shape)


def _bending(reflection: Reflection) -> tuple[Floats, Floats]:
    """The divergence and the curl of the measured slopes, per millimetre, at half size.

    A surface's slopes have no curl, so that is noise alone, and as much as the divergence holds.
    """
    geometry, pixels = reflection.crop.geometry, _lattice(reflection.amplitude.shape)
    slope_per_turn = geometry.slope_per_screen(pixels) / reflection.periods
    px_per_mm = geometry.px_per_mm(pixels)
    rates = [rate for phase in reflection.departure_rad for rate in _turns_per_px(phase)]

    def summed(weights: Matrix) -> Floats:
        each = weights.reshape(_LATTICE, _LATTICE, 4)
        terms = (rate * _spread(each[..., n], rate.shape) for n, rate in enumerate(rates))
        return np.asarray(sum(terms))

    quarter_turn = np.array([[0, 1], [-1, 0]])
    divergence, curl = (
        summed(slope_per_turn.mT @ turn @ px_per_mm.mT) for turn in (np.eye(2), quarter_turn)
    )
    return divergence, curl


def _turns_per_px(phase_rad: Floats) -> tuple[Floats, Floats]:
    """Along the rows and down the columns, at half size."""
    rows, columns = (size // 2 * 2 for size in phase_rad.shape)
    # In 16-bit fractions of a turn, differences wrap by themselves.
    phase = (phase_rad[:rows, :columns] * (65536 / TURN)).astype(np.int32).astype(np.int16)
    phase = phase[::2] + ((phase[1::2] - phase[::2]) >> 1)
    phase = phase[:, ::2] + ((phase[:, 1::2] - phase[:, ::2]) >> 1)
    along, down = np.zeros((2, *phase.shape), np.float32)
    along[:, 1:-1], down[1:-1] = phase[:, 2:] - phase[:, :-2], phase[2:] - phase[:-2]
    return along / (4 * 65536), down / (4 * 65536)
