"""The one kind of input that every model takes: a face, seen from one or more views.

Pixel coordinates are (x, y) = (column, row), with integers at pixel centres.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

PHOTOGRAPH_LIGHT = "white"


@dataclass(frozen=True)
class View:
    images: Mapping[str, NDArray[np.uint8]]
    """By light name: rows × columns × 3, all of one size. Colour images are RGB."""
    valid: NDArray[np.bool_]
    """The pixels that show the face usably under every light. The others do not vote."""
    view_from_grid: NDArray[np.float64]
    """From a cell of the face's grid to a pixel of these images."""


@dataclass(frozen=True)
class Sample:
    views: Sequence[View]
    grid_shape: tuple[int, int]
    """Rows and columns of the face's grid, on which labels and evidence lie."""
    mm_per_px: float | None
    """The grid's pitch, or None for a photograph, which is measured in pixels."""


def photograph(rgb: NDArray[np.uint8]) -> Sample:
    """A plain photograph as a one-view face."""
    rows, columns = rgb.shape[:2]
    view = View({PHOTOGRAPH_LIGHT: rgb}, np.ones((rows, columns), bool), np.eye(3))
    return Sample([view], (rows, columns), None)
