"""A mask on one view, as a mark on the part's surface that any other picture of it can show."""

from typing import Protocol

import cv2
import numpy as np
from scipy.ndimage import map_coordinates

from cell.commissioning.annotation.viewpoint import Viewpoint
from cell.commissioning.planning.frames import Array, carry, inverse
from cell.seeing.grid import FaceGrid
from cell.seeing.pixels import Mask, project, wider_than
from models.metrics.components import numbered

_BLOCK_PX = 8
_MARKED = 0.35
"""At a half, interpolation would shrink a flaw of a few pixels."""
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
        points_mm = carry(self._pose, project(self._grid.face_from_grid, pixels))
        points_mm[~self._grid.surface[pixels[:, 1], pixels[:, 0]]] = np.nan
        return points_mm, np.broadcast_to(self._pose[:3, 2], points_mm.shape)

    def pixels_of(self, points_mm: Array, normals: Array) -> Array:
        local_mm = carry(inverse(self._pose), points_mm)
        pixels = project(np.linalg.inv(self._grid.face_from_grid), local_mm[:, :2])
        on_face = (np.abs(local_mm[:, 2]) < _ON_FACE_MM) & (normals @ self._pose[:3, 2] > 0.5)
        on_face &= ((pixels > -0.5) & (pixels < np.array(self.shape[::-1]) - 0.5)).all(axis=1)
        x, y = np.rint(pixels[on_face]).astype(int).T
        on_face[on_face] = self._grid.surface[y, x]
        return np.where(on_face[:, None], pixels, np.nan)


class Mark:
    def __init__(self, source: Viewpoint, mask: Mask) -> None:
        self._source, self._mask = source, mask.astype(np.float32)
        pixels = _pixels(mask)
        self.points_mm, self.normals = source.surface_at(pixels)
        """One for each pixel of the mask; NaN where its ray misses the part."""
        between_mm, between_normals = self._between_thin_pixels(mask)
        self._dots = (
            np.vstack([self.points_mm, between_mm]),
            np.vstack([self.normals, between_normals]),
        )

    def on(self, canvas: Canvas) -> Mask:
        """Each pixel near the mark asks the source what it drew there, which leaves no holes."""
        dotted = np.zeros(canvas.shape, bool)
        landed = canvas.pixels_of(*self._dots)
        dots: Array = np.rint(landed[np.isfinite(landed[:, 0])]).astype(np.intp)
        x, y = dots[:, 0], dots[:, 1]
        if not x.size:
            return dotted
        dotted[y, x] = True
        near = _pixels(_blocks_around(x, y, canvas.shape))
        sources = self._source.pixels_of(*canvas.surface_at(near))
        seen = np.isfinite(sources[:, 0])
        drawn = (
            map_coordinates(self._mask, sources[seen].T[::-1], order=1, mode="nearest") >= _MARKED
        )
        sampled = np.zeros(canvas.shape, bool)
        sampled[near[seen][drawn, 1], near[seen][drawn, 0]] = True
        return _unbroken(sampled, dotted)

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


def _blocks_around(x: Array, y: Array, shape: tuple[int, int]) -> Mask:
    blocks = np.zeros([-(-size // _BLOCK_PX) for size in shape], np.uint8)
    blocks[y // _BLOCK_PX, x // _BLOCK_PX] = 1
    grown = cv2.dilate(blocks, np.ones((3, 3), np.uint8)) > 0
    return np.asarray(grown.repeat(_BLOCK_PX, 0).repeat(_BLOCK_PX, 1)[: shape[0], : shape[1]])


def _unbroken(sampled: Mask, dotted: Mask) -> Mask:
    """Dots would thicken a flaw, so they are added only where sampling broke or lost it."""
    count, wholes = numbered(sampled | dotted)
    piece_count, pieces = numbered(sampled)
    whole_of_piece = np.zeros(piece_count, np.intp)
    whole_of_piece[pieces[sampled]] = wholes[sampled]
    kept, dots = (np.bincount(wholes[each], minlength=count) for each in (sampled, dotted))
    sound = (np.bincount(whole_of_piece[1:], minlength=count) == 1) & (3 * kept >= dots)
    return np.asarray(sampled | (dotted & ~sound[wholes]))
