"""T-blocks for inspection, where OpenCV warps several times faster than a graph does.

Training uses `models.networks.tblock`. Every export and every load checks that the two agree.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from models.windows import Window

Floats = NDArray[np.float32]

# A view's vote is whole once this much of the interpolation falls on its valid cells.
WHOLE_VOTE = 0.25
_WHOLLY_VALID = 1 - 1e-5
# The most that OpenCV interpolates exactly; beyond that it rounds positions.
CHANNELS_AT_ONCE = 4


class Warped(NamedTuple):
    weight: Floats
    """How much of each cell's interpolation fell on valid cells."""
    vote: Floats
    groups: list[Floats]
    """The features times the vote."""


@dataclass(frozen=True)
class FeatureScale:
    """One view's features at one stride. Cell i is centred on pixel i·stride."""

    stride_px: int
    valid: Floats
    groups: list[Floats]
    """Rows × columns × 4 each; the last is filled up with zeros."""

    @classmethod
    def of(cls, planes: Floats, stride_px: int) -> Self:
        """From channels × rows × columns, led by the validity."""
        valid, *channels = planes
        channels += [np.zeros_like(valid)] * (-len(channels) % CHANNELS_AT_ONCE)
        groups = [
            np.asarray(cv2.merge(channels[first : first + CHANNELS_AT_ONCE]), np.float32)
            for first in range(0, len(channels), CHANNELS_AT_ONCE)
        ]
        return cls(stride_px, valid.copy(), groups)

    def warp(self, view_from_grid: NDArray[np.float64], window: Window, cell_px: int) -> Warped:
        """Sampled at the centres of a window's cells."""
        centre = (cell_px - 1) / 2
        scale_from_cells = (
            np.diag([1 / self.stride_px, 1 / self.stride_px, 1])
            @ view_from_grid
            @ [[cell_px, 0, window.left + centre], [0, cell_px, window.top + centre], [0, 0, 1]]
        )
        size = (window.columns // cell_px, window.rows // cell_px)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        weight, *groups = (
            np.asarray(cv2.warpPerspective(image, scale_from_cells, size, flags=flags), np.float32)
            for image in (self.valid, *self.groups)
        )
        across, down, depth = scale_from_cells[2]
        in_front = across * np.arange(size[0]) > -(down * np.arange(size[1]) + depth)[:, None]
        rim = np.flatnonzero((weight > 0) & ((weight < _WHOLLY_VALID) | ~in_front))
        gain = in_front.flat[rim] / np.maximum(weight.flat[rim], WHOLE_VOTE)
        for group in groups:
            group.reshape(-1, CHANNELS_AT_ONCE)[rim] *= gain[:, None]
        weight *= in_front
        return Warped(weight, np.minimum(weight / WHOLE_VOTE, 1), groups)
