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
