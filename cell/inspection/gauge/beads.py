"""The bead of paint along sharp edges, which no two good parts have quite alike.

The reference takes out the mean bead. Here goes what a fuller one, or one a little further in,
leaves of that. Nothing of another shape is taken, nor more than a share of the bead itself.
"""

from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray

from cell.inspection.grid import FaceGrid
from cell.inspection.pixels import Floats, Mask, dilate

_REACH_MM, _FADE_MM = 7, 2
_ALONG_MM, _BLOCK_MM = 12, 4
"""The σ over which a bead is taken to be alike, and the cells on which that is worked out."""
_MOST_GAIN, _MOST_SHIFT_MM, _MOST_SPREAD_MM2 = 0.6, 0.5, 0.3
_RIDGE = 0.02
_FEWEST_CELLS = 100


def mean_bead_per_mm(curvature_per_mm: Floats, measured: Mask, grid: FaceGrid) -> Floats:
    """Good parts' curvature for each cell's distance from the nearest sharp edge."""
    cells, within_px = _near_edges(grid)
    kept = measured.flat[cells]
    steps, values = np.rint(within_px[kept]), curvature_per_mm.flat[cells][kept]
    profile = np.zeros(round(_REACH_MM / grid.mm_per_px) + 1, np.float32)
    for step in range(len(profile)):
        if np.count_nonzero(at := steps == step) >= _FEWEST_CELLS:
            profile[step] = np.median(values[at])
    fading = np.minimum(np.arange(len(profile))[::-1] * grid.mm_per_px / _FADE_MM, 1)
    return np.asarray(profile * fading, np.float32)


def without_bead_errors(
    curvature_per_mm: Floats, weight: Floats, grid: FaceGrid, bead_per_mm: Floats
) -> Floats:
    """Both images are on the chart, and zero where nothing was measured."""
    cells, within_px = _near_edges(grid)
    if not (measured := np.flatnonzero(bead_per_mm)).size:
        return curvature_per_mm
    bead = bead_per_mm[measured[0] :]
    if len(bead) < 3:
        return curvature_per_mm
    moved = np.gradient(_smoothed(bead), grid.mm_per_px)
    spread = np.gradient(_smoothed(moved), grid.mm_per_px)
    steps = measured[0] + np.arange(len(bead))
    profiles = (_MOST_GAIN * bead, _MOST_SHIFT_MM * moved, _MOST_SPREAD_MM2 * spread)
    # The last is fitted but left in, since a wide dent curves the bead and its surroundings alike.
    even = np.full(len(bead), np.abs(bead).max())
    shapes = np.array([np.interp(within_px, steps, each) for each in (*profiles, even)])
    shapes *= weight.flat[cells]

    block_px = round(_BLOCK_MM / grid.mm_per_px)
    blocks = tuple(size // block_px + 1 for size in grid.shape)
    rows, columns = np.unravel_index(cells, grid.shape)
    block = np.ravel_multi_index((rows // block_px, columns // block_px), blocks)

    def pooled(values: Floats) -> Floats:
        sums = np.bincount(block, values, np.prod(blocks)).reshape(blocks)
        sigma = _ALONG_MM / _BLOCK_MM
        return np.asarray(cv2.GaussianBlur(sums, (0, 0), sigma, borderType=cv2.BORDER_CONSTANT))

    normal = np.stack([np.dstack([pooled(a * b) for a in shapes]) for b in shapes], axis=-1)
    wanted = np.stack([pooled(each * curvature_per_mm.flat[cells]) for each in shapes], axis=-1)
    normal += (_RIDGE * normal[..., :1, :1] + 1e-12) * np.eye(len(shapes))
    amounts = np.linalg.solve(normal, wanted[..., None])[..., :-1, 0].clip(-1, 1).astype(np.float32)
    at_cells = cv2.resize(amounts, None, fx=block_px, fy=block_px)[rows, columns]
    left = curvature_per_mm.copy()
    left.flat[cells] -= np.vecdot(at_cells, shapes[:-1].T)
    return left


def _smoothed(profile: Floats) -> Floats:
    return np.convolve(np.pad(profile, 1, "edge"), (0.25, 0.5, 0.25), "valid").astype(np.float32)


@lru_cache(maxsize=512)
def _near_edges(grid: FaceGrid) -> tuple[NDArray[np.intp], Floats]:
    """The numbers of the cells within reach of one, and how far they are from its margin."""
    beyond = ~grid.fill(grid.face.within_margin())
    margin_px = round(grid.face.edge_margin_mm / grid.mm_per_px) + 2
    # A curved face also ends where its overlap does, but that is far from its own area.
    edges = np.pad(beyond, 1, constant_values=True) & dilate(np.pad(grid.own, 1), margin_px)
    within_px = cv2.distanceTransform((~edges).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    within_px = within_px[1:-1, 1:-1]
    cells = np.flatnonzero(grid.inspected & (within_px < _REACH_MM / grid.mm_per_px))
    return cells, within_px.flat[cells]
