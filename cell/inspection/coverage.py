"""Which parts of a face no view showed usably."""

from collections.abc import Sequence

import cv2
import numpy as np

from cell.configuration.faces import union_of
from cell.inspection.flaws import Flaw
from cell.inspection.grid import FaceGrid
from cell.inspection.pixels import Mask, Matrix, dilate, dilate_outside, resample_mask, wider_than
from cell.inspection.views import RegisteredView
from models.windows import shown_by

_SPECK_PX = 3
"""Dust spoils patches narrower than this, which the models see as well as any pixel."""
_EDGE_PX = 7
_FLAW_HALO_PX = 4
_MOST_VIEWS = 255
_NEAR_PX = 12
_MOST_PATCHES = 12


class Coverage:
    def __init__(self, grid: FaceGrid) -> None:
        self._grid = grid
        self._usable, self._voting = np.zeros((2, *grid.shape), np.uint8)

    def add(self, seen: RegisteredView) -> None:
        window = shown_by(seen.view.view_from_grid, seen.usable.shape, self._grid.shape)
        view_from_window = seen.view.view_from_grid @ window.image_from_window()
        for views, mask in ((self._usable, seen.usable), (self._voting, seen.view.valid)):
            counts = views[window.slices()]
            counts += resample_mask(mask, view_from_window, counts.shape) & (counts < _MOST_VIEWS)

    @property
    def seen(self) -> Mask:
        """By any view."""
        return self._voting > 0

    def uncovered(self, flaws: Sequence[Flaw]) -> Mask:
        grid = self._grid
        needed = np.full(grid.shape, grid.face.min_views, np.uint8)
        needed[grid.fill(union_of(grid.face.coarse))] = 1
        if grid.face.curved or grid.face.coarse:
            # At a sharp edge or a wall's foot, a slanted view's outermost pixels slip off the face.
            needed[dilate_outside(~grid.inspected, _EDGE_PX)] = 1
        # A flaw spoils its own pixels, and is judged as a flaw instead.
        judged = np.zeros(grid.shape, bool)
        for flaw in flaws:
            judged[flaw.window] |= flaw.extent
        spoilt = grid.own & (self._usable < needed) & ~dilate(judged, _FLAW_HALO_PX)
        # The outermost pixels straddle the area's border, and a slanted view may round them away.
        within = ~dilate(~grid.own, 1)
        unseen = within & (self._voting < needed)
        if grid.face.curved:
            # Its views' borders lie anywhere on it, and resampling frays them.
            spoilt &= within
            unseen = wider_than(unseen, _SPECK_PX) | _larger_than(
                ~dilate(~within, 1) & (self._voting == 0), _SPECK_PX**2
            )
        return wider_than(spoilt, _SPECK_PX) | unseen


def patches_of(uncovered: Mask) -> list[list[Matrix]]:
    """The rims, in cells, of each group of near patches. Past the largest, all make one group."""
    if not uncovered.any():
        return []
    count, labels = cv2.connectedComponents(dilate(uncovered, _NEAR_PX).view(np.uint8))
    sizes = np.bincount(labels[uncovered].astype(np.intp), minlength=count)[1:]
    ranks = np.argsort(np.argsort(-sizes, kind="stable")).clip(max=_MOST_PATCHES - 1)
    patches: list[list[Matrix]] = [[] for _ in range(min(len(sizes), _MOST_PATCHES))]
    # One cell wider, so that a hairline has an area.
    widened = dilate(uncovered, 1).view(np.uint8)
    for rim in cv2.findContours(widened, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]:
        column, row = rim[0, 0]
        patches[ranks[int(labels[row, column]) - 1]].append(rim[:, 0] * 1.0)
    return patches


def _larger_than(mask: Mask, area_px: int) -> Mask:
    _, labels, boxes, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    return np.asarray(mask & (boxes[:, cv2.CC_STAT_AREA] > area_px)[labels.astype(np.intp)])
