"""A mask on one view, as a mark on the part's surface that any other picture of it can show."""

from functools import cache
from typing import Protocol

import cv2
import numpy as np
from scipy.ndimage import map_coordinates

from cell.commissioning.annotation.viewpoint import Viewpoint
from cell.geometry.transforms import Array, inverse, transform_points, unit
from cell.inspection.grid import FaceGrid
from cell.inspection.pixels import Mask, blur, dilate, project, wider_than
from models.metrics.components import numbered

_BLOCK_PX = 8
_SMOOTHING_PX = 0.5
"""Takes the stairs out of a drawn line."""
_CERTAIN, _POSSIBLE = 0.75, 0.2
_EDGE_ON = 0.35
"""The cosine of 70°."""
_ROUNDING_UP_PX = 0.3
"""So that a speck is kept in a view that shows it smaller."""
_SPECK_PX, _TIP_PX = 12, 2
_DOT_REACH_PX = 3
"""In the drawn view, between a dot and what the pixel that it lands in shows."""
_THIN_PX = 5
_STEPS_BETWEEN = 4
_LONGEST_STEP_MM = 3.0
"""Neighbouring pixels that land further apart show different surfaces."""
_ON_FACE_MM = 0.5


class Canvas(Protocol):
    """A picture of the part. Its methods are those of a Viewpoint."""

    shape: tuple[int, int]

    def surface_at(self, pixels: Array) -> tuple[Array, Array]: ...

    def pixels_of(self, points_mm: Array, normals: Array) -> Array: ...


class FaceCanvas:
    """A face's grid, which is the texture that training reads."""

    def __init__(self, grid: FaceGrid) -> None:
        self._grid, self.shape = grid, grid.shape
        self._pose = grid.face.pose.matrix()

    def surface_at(self, pixels: Array) -> tuple[Array, Array]:
        points_mm = transform_points(self._pose, project(self._grid.face_from_grid, pixels))
        points_mm[~self._grid.surface[pixels[:, 1], pixels[:, 0]]] = np.nan
        return points_mm, np.broadcast_to(self._pose[:3, 2], points_mm.shape)

    def pixels_of(self, points_mm: Array, normals: Array) -> Array:
        local_mm = transform_points(inverse(self._pose), points_mm)
        pixels = project(np.linalg.inv(self._grid.face_from_grid), local_mm[:, :2])
        on_face = (np.abs(local_mm[:, 2]) < _ON_FACE_MM) & (normals @ self._pose[:3, 2] > 0.5)
        on_face &= ((pixels > -0.5) & (pixels < np.array(self.shape[::-1]) - 0.5)).all(axis=1)
        x, y = np.rint(pixels[on_face]).astype(int).T
        on_face[on_face] = self._grid.surface[y, x]
        return np.where(on_face[:, None], pixels, np.nan)


class Mark:
    def __init__(self, source: Viewpoint, mask: Mask) -> None:
        self._source, self._mask = source, blur(mask.astype(np.float32), _SMOOTHING_PX)
        self._in_specks = _in_specks(mask)
        points_mm, normals = source.surface_at(_pixels(mask))
        between_mm, between_normals = self._between_thin_pixels(mask)
        self._dots = np.vstack([points_mm, between_mm]), np.vstack([normals, between_normals])
        self._dots_drawn_at = source.pixels_of(*self._dots)

    def on(self, canvas: Canvas) -> Mask:
        """Each pixel near the mark asks the source what it drew there, which leaves no holes."""
        landed = canvas.pixels_of(*self._dots)
        shown = np.isfinite(landed[:, 0])
        if not shown.any():
            return np.zeros(canvas.shape, bool)
        dots: Array = np.rint(landed[shown]).astype(np.intp)
        near = _pixels(_blocks_around(dots[:, 0], dots[:, 1], canvas.shape))
        sources = np.full((*canvas.shape, 2), np.nan, np.float32)
        points_mm, normals = canvas.surface_at(near)
        asked = sources[near[:, 1], near[:, 0]] = self._source.pixels_of(points_mm, normals)
        seen = np.isfinite(asked[:, 0])
        shares = map_coordinates(self._mask, asked[seen].T[::-1], order=1, mode="nearest")
        # Drawn nearly edge-on, a pixel is longer than most flaws, so only its middle is believed.
        facing = np.vecdot(unit(self._source.position_mm - points_mm[seen]), normals[seen])
        drawn = np.zeros(canvas.shape, np.float32)
        drawn[near[seen, 1], near[seen, 0]] = shares ** np.clip(_EDGE_ON / facing, 1, 2)
        # At a wall's edge, or on a face seen edge-on, a dot's pixel may show something else.
        astray_px = np.abs(sources[dots[:, 1], dots[:, 0]] - self._dots_drawn_at[shown]).max(axis=1)
        x, y = dots[astray_px < _DOT_REACH_PX].T
        dotted = np.zeros(canvas.shape, bool)
        dotted[y, x] = True
        of_speck = np.zeros(canvas.shape, bool)
        from_x, from_y = np.rint(asked[seen]).astype(np.intp).T
        of_speck[near[seen, 1], near[seen, 0]] = self._in_specks[from_y, from_x]
        return _pared(drawn, dotted, of_speck)

    def _between_thin_pixels(self, mask: Mask) -> tuple[Array, Array]:
        """Points that join neighbours, so that a line's dots touch in a closer view too."""
        starts = _pixels(mask & ~wider_than(mask, _THIN_PX))
        padded, points_mm, normals = np.pad(mask, 1), [np.empty((0, 3))], [np.empty((0, 3))]
        for step in ((1, 0), (1, 1), (0, 1), (-1, 1)):
            ends = (starts + step).astype(np.intp)
            joined = padded[ends[:, 1] + 1, ends[:, 0] + 1]
            if not joined.any():
                continue
            start_mm, normal = self._source.surface_at(starts[joined])
            span_mm = self._source.surface_at(ends[joined])[0] - start_mm
            close = np.linalg.norm(span_mm, axis=1) < _LONGEST_STEP_MM
            for share in np.arange(1, _STEPS_BETWEEN) / _STEPS_BETWEEN:
                points_mm.append(start_mm[close] + share * span_mm[close])
                normals.append(normal[close])
        return np.vstack(points_mm), np.vstack(normals)


def _pixels(mask: Mask) -> Array:
    return np.argwhere(mask)[:, ::-1]


def _in_specks(mask: Mask) -> Mask:
    """With the pixels next to them."""
    flaws = numbered(mask)[1]
    return dilate(mask & (np.bincount(flaws.ravel()) <= _SPECK_PX)[flaws], 1)


def _blocks_around(x: Array, y: Array, shape: tuple[int, int]) -> Mask:
    blocks = np.zeros([-(-size // _BLOCK_PX) for size in shape], np.uint8)
    blocks[y // _BLOCK_PX, x // _BLOCK_PX] = 1
    grown = cv2.dilate(blocks, np.ones((3, 3), np.uint8)) > 0
    return np.asarray(grown.repeat(_BLOCK_PX, 0).repeat(_BLOCK_PX, 1)[: shape[0], : shape[1]])


def _pared(drawn: Array, dotted: Mask, of_speck: Mask) -> Mask:
    """Each flaw at the area that it was drawn with, unless that would break or lose it.

    `drawn` is the share of each pixel that the drawing covers. The emptiest pixels go first.
    """
    kept = np.pad((drawn > _POSSIBLE) | dotted, 1)
    drawn = np.pad(drawn, 1)
    count, flaws = numbered(kept | (drawn > 0.02))
    areas_px = np.bincount(flaws[flaws > 0], drawn[flaws > 0], count)
    # Past a wall or the frame's edge, the blurred tip of a larger flaw would be a flaw of its own.
    is_tip = areas_px < _TIP_PX
    is_tip[flaws[np.pad(of_speck, 1) | (drawn > 0.5)]] = False
    kept &= ~is_tip[flaws]
    spare = np.bincount(flaws[kept], minlength=count) - np.rint(areas_px + _ROUNDING_UP_PX)
    doubtful = np.argwhere(kept & (drawn < _CERTAIN))
    for y, x in doubtful[np.argsort(drawn[tuple(doubtful.T)], kind="stable")].tolist():
        around = kept[y - 1 : y + 2, x - 1 : x + 2]
        if spare[flaws[y, x]] > 0 and not _is_link(around.tobytes()):
            kept[y, x] = False
            spare[flaws[y, x]] -= 1
    return kept[1:-1, 1:-1]


@cache
def _is_link(three_by_three: bytes) -> bool:
    """Whether the neighbours would fall apart without the middle pixel."""
    around = np.frombuffer(three_by_three, bool).reshape(3, 3).copy()
    around[1, 1] = False
    return numbered(around)[0] > 2
