"""Flaws of a few pixels, placed by the frames themselves.

A drawing gives their place only to half a pixel, which is as much as their radius.
"""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import find_objects, map_coordinates

from cell.commissioning.annotation.marks import Canvas
from cell.commissioning.annotation.viewpoint import Viewpoint
from cell.geometry.transforms import Array
from cell.inspection.pixels import Bytes, Mask
from models.metrics.components import numbered

_WIDEST_PX = 4
_REACH_PX = 5
_Y, _X = np.mgrid[-_REACH_PX : _REACH_PX + 1, -_REACH_PX : _REACH_PX + 1]
_AROUND = np.column_stack([_X.ravel(), _Y.ravel()])
_MOSAIC = (_AROUND % 2) @ (1, 2)
_IS_BACKDROP = np.abs(_AROUND).max(axis=1) > 3
_WINDOW_PX = 1.2
_LEAST_CONTRAST = 5
"""In standard deviations of the backdrop. A slope or an edge in that raises the bar."""
_FURTHEST_PX = 1.5
_LEAST_ROUNDNESS = 0.75
"""The nearest pixel left out of the drawing, over the furthest one in it."""


@dataclass(frozen=True, eq=False)
class Speck:
    """A disc on the part."""

    middle_mm: Array
    normal: Array
    radius_mm: float

    def on(self, canvas: Canvas, photosites: Bytes | None = None) -> Mask:
        """Where the canvas's own frame shows it, if it does, which cancels the pose's error."""
        mask = np.zeros(canvas.shape, bool)
        (landed,) = canvas.pixels_of(self.middle_mm[None], self.normal[None])
        if np.isnan(landed).any():
            return mask
        pixels = np.clip(np.rint(landed).astype(int) + _AROUND, 0, np.array(canvas.shape[::-1]) - 1)
        points_mm, _ = canvas.surface_at(pixels)
        seen_mm = None if photosites is None else _seen_at_mm(photosites, landed, points_mm)
        middle_mm = self.middle_mm if seen_mm is None else seen_mm
        distances_mm = np.linalg.norm(points_mm - middle_mm, axis=1)
        # It is kept in a view that shows it smaller than a pixel, unless that pixel is elsewhere.
        nearest_mm = min(np.fmin.reduce(distances_mm), 2 * self.radius_mm)
        x, y = pixels[distances_mm <= max(self.radius_mm, nearest_mm)].T
        mask[y, x] = True
        return mask


def take_specks(source: Viewpoint, mask: Mask, photosites: Bytes) -> tuple[list[Speck], Mask]:
    """Those that the frame shows plainly where they are drawn, and the rest of the mask."""
    specks, rest, (_, numbers) = [], mask.copy(), numbered(mask)
    for number, box in enumerate(find_objects(numbers), 1):
        drawn = numbers[box] == number
        if max(drawn.shape) > _WIDEST_PX:
            continue
        middle = (np.argwhere(drawn).mean(axis=0) + [span.start for span in box])[::-1]
        if not _has_room(middle, source.shape):
            continue
        pixels = np.rint(middle).astype(int) + _AROUND
        points_mm, normals = source.surface_at(pixels)
        if (middle_mm := _seen_at_mm(photosites, middle, points_mm)) is None:
            continue
        distances_mm = np.linalg.norm(points_mm - middle_mm, axis=1)
        inside = numbers[pixels[:, 1], pixels[:, 0]] == number
        inner_mm, outer_mm = distances_mm[inside].max(), np.nanmin(distances_mm[~inside])
        if outer_mm >= _LEAST_ROUNDNESS * inner_mm:
            specks.append(Speck(middle_mm, normals[len(pixels) // 2], (inner_mm + outer_mm) / 2))
            rest[box][drawn] = False
    return specks, rest


def _has_room(pixel: Array, shape: tuple[int, ...]) -> bool:
    return bool((pixel > _REACH_PX).all() and (pixel + _REACH_PX + 1 < shape[::-1]).all())


def _seen_at_mm(photosites: Bytes, expected: Array, points_mm: Array) -> Array | None:
    """The middle of a dark or bright spot near a pixel, among the points around that."""
    if not _has_room(expected, photosites.shape):
        return None
    nearest = np.rint(expected).astype(int)
    x, y = (nearest + _AROUND).T
    levels = photosites[y, x] + 1.0
    backdrop = np.array(
        [np.median(levels[_IS_BACKDROP & (colour == _MOSAIC)]) for colour in range(4)]
    )
    contrast = levels / backdrop[_MOSAIC] - 1
    place = start = expected - nearest
    contrast *= np.sign(_window(start) @ contrast)
    for _ in range(10):
        weights = _window(place) * np.maximum(contrast, 0)
        place = weights @ _AROUND / max(weights.sum(), 1e-9)
    is_plain = weights.max() > _LEAST_CONTRAST * contrast[_IS_BACKDROP].std()
    if not is_plain or np.linalg.norm(place - start) > _FURTHEST_PX:
        return None
    at = (place[::-1] + _REACH_PX)[:, None]
    seen_mm = np.hstack([map_coordinates(c.reshape(_X.shape), at, order=1) for c in points_mm.T])
    return seen_mm if np.isfinite(seen_mm).all() else None


def _window(place: Array) -> Array:
    return np.asarray(np.exp(-((_AROUND - place) ** 2).sum(axis=1) / (2 * _WINDOW_PX**2)))
