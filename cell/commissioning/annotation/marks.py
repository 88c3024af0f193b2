"""A mask on one view, as a mark on the part's surface that any other picture of it can show."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
from scipy.ndimage import find_objects, map_coordinates

from cell.configuration.calibration import CameraCalibration, lens_of
from cell.geometry.mesh import Mesh
from cell.geometry.transforms import Array, inverse, transform_points, unit
from cell.inspection.grid import FaceGrid
from cell.inspection.pixels import Bytes, Mask, blur, dilate, wider_than
from models.metrics.components import numbered

# Viewpoints
_SAME_SURFACE_MM = 0.5
_GRAZING = 0.05
"""The cosine of 87°, beyond which the least error of pose hides a surface or shows it."""

# Marks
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

# Specks
_WIDEST_SPECK_PX = 4
_SPECK_REACH_PX = 5
_Y, _X = np.mgrid[-_SPECK_REACH_PX : _SPECK_REACH_PX + 1, -_SPECK_REACH_PX : _SPECK_REACH_PX + 1]
_AROUND = np.column_stack([_X.ravel(), _Y.ravel()])
_MOSAIC = (_AROUND % 2) @ (1, 2)
_IS_BACKDROP = np.abs(_AROUND).max(axis=1) > 3
_WINDOW_PX = 1.2
_LEAST_CONTRAST = 5
"""In standard deviations of the backdrop. A slope or an edge in that raises the bar."""
_FURTHEST_PX = 1.5
_LEAST_ROUNDNESS = 0.75
"""The nearest pixel left out of the drawing, over the furthest one in it."""


class Viewpoint:
    """Points are in the table's coordinates, with the part exactly in place. Pixels are (x, y)."""

    def __init__(self, camera: CameraCalibration, camera_from_part: Array, part: Mesh) -> None:
        self._lens = lens_of(camera)
        self.camera_from_part, self._part = camera_from_part, part
        self._part_from_camera = inverse(camera_from_part)
        self.position_mm: Array = self._part_from_camera[:3, 3]
        self.shape = (camera.height_px, camera.width_px)
        self._rays = self._lens.pixel_rays
        self._widest = float((self._rays[[0, -1]][..., :2] ** 2).sum(axis=-1).max())

    def surface_at(self, pixels: Array) -> tuple[Array, Array]:
        """The points that whole pixels show, NaN off the part, and their normals this way."""
        directions = self._rays[pixels[:, 1], pixels[:, 0]] @ self._part_from_camera[:3, :3].T
        triangle, distance = self._part.cast(self.position_mm, directions)
        reach = np.where(triangle >= 0, distance, np.nan)[:, None]
        normals = self._part.normals[triangle]
        facing = -np.sign((normals * directions).sum(axis=1, keepdims=True))
        return self.position_mm + directions * reach, normals * facing

    def pixels_of(self, points_mm: Array, normals: Array) -> Array:
        """NaN for a point that is out of the frame, turned away or hidden."""
        pixels = self._project(points_mm)
        towards = points_mm - self.position_mm
        inside = ((pixels > -0.5) & (pixels < np.array(self.shape[::-1]) - 0.5)).all(axis=1)
        seen = inside & (np.vecdot(unit(towards), normals) < -_GRAZING)
        if seen.any():
            triangle, share = self._part.cast(self.position_mm, towards[seen])
            short_mm = (1 - np.minimum(share, 1)) * np.linalg.norm(towards[seen], axis=1)
            seen[seen] = (triangle < 0) | (short_mm < _SAME_SURFACE_MM)
        return np.where(seen[:, None], pixels, np.nan)

    def _project(self, points_mm: Array) -> Array:
        local_mm = transform_points(self.camera_from_part, points_mm)
        x, y, z = local_mm.T
        # Beyond the frame, the lens's polynomial may fold back into it.
        local_mm[~((z > 1) & (x * x + y * y <= 1.05 * self._widest * z * z))] = np.nan
        return self._lens.project(local_mm)


class FaceCanvas:
    """A face's grid, which is the texture that training reads."""

    def __init__(self, grid: FaceGrid) -> None:
        self._grid, self.shape = grid, grid.shape
        self._pose = grid.face.pose.matrix()

    def surface_at(self, pixels: Array) -> tuple[Array, Array]:
        cells = pixels.astype(float)
        points_mm = self._grid.points_mm(cells)
        points_mm[~self._grid.surface[pixels[:, 1], pixels[:, 0]]] = np.nan
        return points_mm, self._grid.normals(cells)

    def pixels_of(self, points_mm: Array, normals: Array) -> Array:
        local_mm = transform_points(inverse(self._pose), points_mm)
        pixels = self._grid.cells_of(local_mm)
        above_mm = local_mm[:, 2] - self._grid.relief(np.nan_to_num(pixels))[:, 0]
        on_face = (np.abs(above_mm) < _ON_FACE_MM) & (normals @ self._pose[:3, 2] > 0.4)
        on_face &= ((pixels > -0.5) & (pixels < np.array(self.shape[::-1]) - 0.5)).all(axis=1)
        x, y = np.rint(pixels[on_face]).astype(int).T
        on_face[on_face] = self._grid.surface[y, x]
        return np.where(on_face[:, None], pixels, np.nan)


Canvas = Viewpoint | FaceCanvas
"""A picture of the part."""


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


@dataclass(frozen=True, eq=False)
class Speck:
    """A flaw of a few pixels, as a disc on the part.

    A drawing gives its place only to half a pixel, which is its radius, so the frames place it.
    """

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
        if max(drawn.shape) > _WIDEST_SPECK_PX:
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
    return bool(
        (pixel > _SPECK_REACH_PX).all() and (pixel + _SPECK_REACH_PX + 1 < shape[::-1]).all()
    )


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
    at = (place[::-1] + _SPECK_REACH_PX)[:, None]
    seen_mm = np.hstack([map_coordinates(c.reshape(_X.shape), at, order=1) for c in points_mm.T])
    return seen_mm if np.isfinite(seen_mm).all() else None


def _window(place: Array) -> Array:
    return np.asarray(np.exp(-((_AROUND - place) ** 2).sum(axis=1) / (2 * _WINDOW_PX**2)))
