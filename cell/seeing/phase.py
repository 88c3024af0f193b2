"""Phase shifting: from exposures of shifted sinusoids to the place on the LCD that a pixel sees."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cell.seeing.pixels import Floats

TURN = np.float32(2 * np.pi)


def quadrature(steps: Sequence[NDArray[np.generic]]) -> tuple[Floats, Floats]:
    """B·cos φ and B·sin φ, from equal steps of A + B·cos(φ − 2πk/N)."""
    shifts_rad = TURN * np.arange(len(steps)) / len(steps)
    weights = (2 / len(steps) * np.stack([np.cos(shifts_rad), np.sin(shifts_rad)])).astype(
        np.float32
    )
    cosine, sine = np.einsum("qk,k...->q...", weights, np.stack(steps).astype(np.float32))
    return cosine, sine


def wrap(phase_rad: Floats) -> Floats:
    """Into −π to π."""
    return np.asarray(phase_rad - TURN * np.rint(phase_rad / TURN), np.float32)


def unwrap(phases_rad: Sequence[Floats], periods: Sequence[float]) -> Floats:
    """The finest phase in full, each coarser one choosing the next one's whole turns.

    The first phase is taken as it stands.
    """
    unwrapped = phases_rad[0]
    for phase_rad, coarser, finer in zip(phases_rad[1:], periods, periods[1:], strict=False):
        expected = unwrapped * np.float32(finer / coarser)
        unwrapped = expected + wrap(phase_rad - expected)
    return unwrapped
