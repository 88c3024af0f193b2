"""Which parts of a face no view showed usably."""

from collections.abc import Sequence

import numpy as np

from cell.judging.flaws import Flaw
from cell.seeing.grid import FaceGrid
from cell.seeing.pixels import Mask, dilate, resample_mask, wider_than
from cell.seeing.views import SeenView

_SPECK_PX = 3
"""Dust spoils patches narrower than this, which the models see as well as any pixel."""
_FLAW_HALO_PX = 4


def uncovered_area(grid: FaceGrid, views: Sequence[SeenView], flaws: Sequence[Flaw]) -> Mask:
    usable, voting = np.zeros((2, *grid.shape), np.uint8)
    for seen in views:
        usable += resample_mask(seen.usable, seen.view.view_from_grid, grid.shape)
        voting += resample_mask(seen.view.valid, seen.view.view_from_grid, grid.shape)
    # A flaw spoils its own pixels, and is judged as a flaw instead.
    judged = np.zeros(grid.shape, bool)
    for flaw in flaws:
        judged[flaw.window] |= flaw.extent
    spoilt = grid.inspected & (usable < grid.face.min_views) & ~dilate(judged, _FLAW_HALO_PX)
    # The outermost pixels straddle the area's border, and a slanted view may round them away.
    within = ~dilate(~grid.inspected, 1)
    return wider_than(spoilt, _SPECK_PX) | (within & (voting < grid.face.min_views))
