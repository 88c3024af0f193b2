"""MV-UNet's T-blocks for inspection, where OpenCV warps several times faster than a graph does.

Training uses `models.networks.tblock`. Every export and every load checks that the two agree.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from models.runtime.windows import Window

Floats = NDArray[np.float32]

# A view's vote is whole once this much of the interpolation falls on its valid cells.
WHOLE_VOTE = 0.25
_WHOLLY_VALID = 1 - 1e-5
# The most that OpenCV interpolates exactly; beyond that it rounds positions.
_CHANNELS_AT_ONCE = 4


@dataclass(frozen=True)
class Scale:
    """One view's features at one stride. Cell i is centred on pixel i·stride."""

    stride_px: int
    valid: Floats
    groups: Sequence[Floats]
    """Rows × columns × 4 each."""

    @classmethod
    def of(cls, planes: Floats, stride_px: int) -> Self:
        """From channels × rows × columns, led by the validity."""
        groups = planes[1:].reshape(-1, _CHANNELS_AT_ONCE, *planes.shape[1:])
        return cls(stride_px, planes[0].copy(), [np.asarray(cv2.merge(list(g))) for g in groups])


@dataclass(frozen=True)
class Sighting:
    """A view, and the part of a tile that it may show."""

    scales: Sequence[Scale]
    view_from_tile: NDArray[np.float64]
    window: Window


def merge(sightings: Sequence[Sighting], level: int, tile: Window) -> tuple[Floats, Floats]:
    """How well each cell is seen, and the mean and the maximum of the views that see it."""
    first = sightings[0].scales[level]
    shape = (tile.rows // first.stride_px, tile.columns // first.stride_px)
    seen, votes = np.zeros((2, *shape), np.float32)
    total, most = both = np.zeros((2, len(first.groups), *shape, _CHANNELS_AT_ONCE), np.float32)
    for sighting in sightings:
        cells = sighting.window.slices(first.stride_px)
        weight, groups = _warped(sighting, sighting.scales[level])
        np.maximum(seen[cells], weight, out=seen[cells])
        votes[cells] += np.minimum(weight / WHOLE_VOTE, 1)
        for number, group in enumerate(groups):
            total[number][cells] += group
            np.maximum(most[number][cells], group, out=most[number][cells])
    planes = np.empty((2, len(first.groups), _CHANNELS_AT_ONCE, *shape), np.float32)
    for index in np.ndindex(both.shape[:2]):
        cv2.split(both[index], list(planes[index]))
    planes[0] /= np.maximum(votes, 1)
    return seen, planes.reshape(-1, *shape)


def _warped(sighting: Sighting, scale: Scale) -> tuple[Floats, list[Floats]]:
    """The validity at each cell's centre, and the features there times the view's vote."""
    stride, window = scale.stride_px, sighting.window
    centre = (stride - 1) / 2
    scale_from_cells = (
        np.diag([1 / stride, 1 / stride, 1])
        @ sighting.view_from_tile
        @ [[stride, 0, window.left + centre], [0, stride, window.top + centre], [0, 0, 1]]
    )
    size = (window.columns // stride, window.rows // stride)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    weight, *groups = (
        np.asarray(cv2.warpPerspective(image, scale_from_cells, size, flags=flags), np.float32)
        for image in (scale.valid, *scale.groups)
    )
    across, down, depth = scale_from_cells[2]
    in_front = across * np.arange(size[0]) > -(down * np.arange(size[1]) + depth)[:, None]
    rim = np.flatnonzero((weight > 0) & ((weight < _WHOLLY_VALID) | ~in_front))
    gain = in_front.flat[rim] / np.maximum(weight.flat[rim], WHOLE_VOTE)
    for group in groups:
        group.reshape(-1, _CHANNELS_AT_ONCE)[rim] *= gain[:, None]
    return weight * in_front, groups
