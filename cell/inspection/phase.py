"""Phase shifting: from exposures of shifted sinusoids to the place on the LCD that a pixel sees."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from cell.inspection.pixels import Floats

TURN = np.float32(2 * np.pi)


def quadrature(steps: Sequence[NDArray[np.generic]]) -> tuple[Floats, Floats]:
    """B·cos φ and B·sin φ, from equal steps of A + B·cos(φ − 2πk/N)."""
    shifts_rad = TURN * np.arange(len(steps)) / len(steps)
    cosine, sine = (
        _weighted_sum(steps, 2 / len(steps) * wave(shifts_rad)) for wave in (np.cos, np.sin)
    )
    return cosine, sine


def _weighted_sum(planes: Sequence[NDArray[Any]], weights: NDArray[np.float64]) -> Floats:
    # Of four steps, two have no weight.
    terms = [term for term in zip(planes, weights.tolist(), strict=True) if abs(term[1]) > 1e-6]
    total, weight = terms[0]
    for term in terms[1:]:
        total, weight = cv2.addWeighted(total, weight, *term, 0, dtype=cv2.CV_32F), 1
    return total.reshape(planes[0].shape)


def wrap(phase_rad: Floats) -> Floats:
    """Into −π to π."""
    turns = np.rint(phase_rad * (1 / TURN))
    turns *= -TURN
    turns += phase_rad
    return np.asarray(turns, np.float32)


def unwrap(phases_rad: Sequence[Floats], periods: Sequence[float]) -> Floats:
    """The finest phase in full, each coarser one choosing the next one's whole turns.

    The first phase is taken as it stands.
    """
    unwrapped = phases_rad[0]
    for phase_rad, coarser, finer in zip(phases_rad[1:], periods, periods[1:], strict=False):
        expected = unwrapped * np.float32(finer / coarser)
        unwrapped = expected + wrap(phase_rad - expected)
    return unwrapped


def rates_mm_per_px(
    phases_rad: Sequence[Floats], periods: Sequence[float], lcd_size_mm: Sequence[float]
) -> list[Floats]:
    """How fast the place on the LCD moves: across it with x and with y, then down it likewise."""
    return [
        _central_difference(phase_rad, axis) * np.float32(size_mm / (TURN * count))
        for phase_rad, count, size_mm in zip(phases_rad, periods, lcd_size_mm, strict=True)
        for axis in (1, 0)
    ]


def _central_difference(phase_rad: Floats, axis: int) -> Floats:
    """Neighbours are taken to be less than half a turn apart."""
    rows, columns = 1 - axis, axis
    steps = wrap(np.diff(phase_rad, axis=axis))
    padded = cv2.copyMakeBorder(steps, rows, rows, columns, columns, cv2.BORDER_REPLICATE)
    both_sides = padded[:, 1:] + padded[:, :-1] if axis else padded[1:] + padded[:-1]
    return np.asarray(both_sides / 2, np.float32)
