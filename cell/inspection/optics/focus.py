"""Focus everywhere in a face's views, from how much of the surface's texture each shows.

Blur belongs to the optics if another view shows the same place of the part sharply, or if it lies
in the same place of every frame. A smooth patch of the part is neither.
"""

import math
from collections import deque
from collections.abc import Iterator
from statistics import median_high
from typing import NamedTuple

import cv2
import numpy as np

from cell.inspection.capture import CannotInspect
from cell.inspection.exposure import FaceRoi
from cell.inspection.grid import FaceGrid
from cell.inspection.pixels import (
    Floats,
    Mask,
    Matrix,
    blur,
    enlarging,
    local_mean,
    project,
    quantile,
    resample,
    window_from_image,
)
from cell.inspection.texture import CELL_PX, Texture, cells_of

MAX_BLUR_PX = 2.0
FRAME_CELL_PX = 8

_NARROW = 2.5
_WINDOWS = (1.2, _NARROW, 5.0, 12.0)
"""Their σ in cells. Faint texture needs a wide one, and a small smear a narrow one."""
_SURROUNDINGS = 20
_LEAST_LEFT = 0.42
"""Of the texture's mean square. A further blur of MAX_BLUR_PX leaves about this."""
_LEAST_LEFT_LOCALLY = 0.74
"""Against the frame around it, which shares the lens's own softness. Less blur shrinks dents."""
_LEAST_LEFT_OF_COARSE = 0.6
_LEAST_LEFT_OF_USUAL = 0.5
_MOST_DISAGREEMENT = 0.27
_PROVING_OVER_NOISE = 1.5
_NOISE_DOUBT = 1.5
"""A slanted view's noise is not alike in all directions, so it is known only to this factor."""
_CHANCE_SPREADS, _CHANCE_SPREADS_OF_ONE_VIEW = 5.5, 6.5
_PEEL_VARIANCE, _GRAIN_VARIANCE = 1.6, 3.0
"""Of one cell's mean square, as a share of its square, with its neighbours' likeness counted in."""
_MIN_VIEWS = 3
_RIM_MM = 25
"""Paint flows out differently near an edge, which many views may have in one place."""
_WAITING_VIEWS = 12

_VIEWS, _FINE, _NOISE, _COARSE = range(4)
"""The planes of a sum of textures."""


class _Blur(NamedTuple):
    spreads: float
    """How far beyond chance it is."""
    row: int
    column: int
    texture: float
    """What is left of it."""


class _View(NamedTuple):
    texture: Texture
    frame_from_cell: Matrix
    sums: Floats
    smooth: Floats
    """Its fine texture less the noise, over a narrow window."""
    usual: Floats
    """By plane: what it shows where it is sharp, with the noise taken out of the fine texture."""


class _FrameSums:
    """For each cell of the frame, what the views showed there and what they should have."""

    def __init__(self, frame_shape: tuple[int, int]) -> None:
        self.shape = tuple(size // FRAME_CELL_PX for size in frame_shape)
        self.seen, self.sharp = np.zeros((2, 4, *self.shape), np.float32)
        self._lefts = np.zeros((2, *self.shape), np.float32)
        """The shares that the views had left, and their squares."""

    def add(self, view: _View, sharp_fine: Floats | float, where: Mask | bool = True) -> None:
        cell_from_frame = np.linalg.inv(view.frame_from_cell) @ enlarging(FRAME_CELL_PX)
        # Each view counts alike, however strong its texture.
        weight, sums = 1 / (view.usual[_FINE] + view.usual[_NOISE]), view.sums * where
        measured = sums[_VIEWS]
        left = np.clip(view.smooth / (sharp_fine + 1e-20), 0, 1) * measured
        planes = [measured, *(weight * sums[_FINE:]), weight * sharp_fine * measured]
        moved = [resample(each, cell_from_frame, self.shape) for each in (*planes, left, left**2)]
        self.seen += moved[:4]
        self.sharp[_FINE] += moved[4]
        self.sharp[_COARSE] += weight * view.usual[_COARSE] * moved[_VIEWS]
        self._lefts += moved[5:]

    def blurs(self, least_views: float) -> Iterator[_Blur]:
        enough = self.seen[_VIEWS] > least_views - 0.5
        seen, sharp = self.seen * enough, self.sharp * enough
        mean, mean_square = self._lefts / np.maximum(seen[_VIEWS], 1)
        # A smear takes as much from every view; a smooth patch takes all from a few.
        agreed = mean_square - mean**2 < _MOST_DISAGREEMENT**2
        yield from _blurs(seen, sharp, agreed, _LEAST_LEFT)
        if not seen[_COARSE].any():
            around = _beyond_noise(seen[_FINE], seen[_NOISE]), sharp[_FINE]
            shown, due = (local_mean(plane, enough, _SURROUNDINGS) for plane in around)
            sharp[_FINE] *= np.minimum(shown / (due + 1e-20), 1)
            yield from _blurs(seen, sharp, agreed, _LEAST_LEFT_LOCALLY)


class FaceFocus:
    def __init__(self, grid: FaceGrid, frame_shape: tuple[int, int]) -> None:
        self._frame_shape = frame_shape
        self._inner = _inner_cells(grid)
        self._names: list[str] = []
        self._textures: list[float] = []
        self._on_face = np.zeros((4, *cells_of(grid)), np.float32)
        self._last_seen = np.zeros((3, *cells_of(grid)), np.float32)
        """Which view last measured each cell, and at which column and row of its frame."""
        self._suspects: dict[str, tuple[_Blur, Matrix]] = {}
        self._waiting: deque[_View] = deque()
        """Views that a later one may yet show the same places as."""
        self._against_own, self._against_others = _FrameSums(frame_shape), _FrameSums(frame_shape)

    def add(self, crop: FaceRoi, texture: Texture) -> None:
        frame_from_cell = np.linalg.inv(window_from_image(crop.window)) @ texture.view_from_cell
        measured = texture.measured
        planes = [np.ones_like(texture.fine), texture.fine, texture.noise, texture.coarse]
        sums = np.stack(planes) * measured
        fine, noise, coarse = (local_mean(plane, measured, _NARROW) for plane in sums[_FINE:])
        # Above the median, since half of the view may be blurred.
        usual = [quantile(p[measured], 0.6) for p in (_beyond_noise(fine, noise), noise, coarse)]
        view = _View(texture, frame_from_cell, sums, fine - noise, np.maximum([1, *usual], 0))
        self._names.append(crop.view)
        self._textures.append(float(view.usual[_FINE]))
        self._compare_on_face(view)
        self._against_own.add(view, view.usual[_FINE], self._inner[texture.window])
        self._waiting.append(view)
        if len(self._waiting) > _WAITING_VIEWS:
            self._settle_oldest()

    def require_sharp(self) -> None:
        """Once every view of the face is in."""
        while self._waiting:
            self._settle_oldest()
        views = len(self._names)
        # Views that turn about one spot all have it behind a smear in the middle of the frame, so
        # none can show it sharp. There, blur in all of them has to be proof enough.
        found = [
            *self._against_others.blurs(min(views, _MIN_VIEWS)),
            *self._against_own.blurs(max(views / 2, min(views, _MIN_VIEWS))),
        ]
        if worst := max(found, default=None):
            place_px = project(enlarging(FRAME_CELL_PX), np.array([worst.column, worst.row], float))
            raise smeared(place_px, self._frame_shape, "Every view is blurred")
        for view, (each, place_px) in sorted(self._suspects.items(), key=lambda x: -x[1][0][0]):
            # Glints, or the ripple from a light that flickered, only add texture to another view.
            if each.texture < _LEAST_LEFT_OF_USUAL * median_high(self._textures):
                where = where_in_frame(place_px, self._frame_shape)
                raise blurred_view(view, f"{where}, it lacks texture that another view shows")

    def proven_sharp(self) -> Mask:
        """The cells of the frame whose texture is too strong for any blur to have acted on it."""
        _, fine, noise, _ = (blur(plane, _NARROW) for plane in self._against_others.seen)
        usual = blur(self._against_others.sharp[_FINE], _NARROW)
        return (usual > _PROVING_OVER_NOISE * noise) & (fine - noise > _LEAST_LEFT_LOCALLY * usual)

    def _compare_on_face(self, view: _View) -> None:
        texture, now = view.texture, view.sums
        measured, cells = texture.measured, np.indices(texture.fine.shape, np.float32)
        places_px = project(view.frame_from_cell, np.moveaxis(cells[::-1], 0, -1))
        before, last_seen = (each[:, *texture.window] for each in (self._on_face, self._last_seen))
        if (shared := measured & (before[_VIEWS] > 0)).any():
            this, others = now * shared, before * shared / np.maximum(before[_VIEWS], 1)
            for found in _blurs(this, others, shared, _LEAST_LEFT, one_view=True):
                self._note(self._names[-1], found, places_px[found.row, found.column])
            for found in _blurs(others, this, shared, _LEAST_LEFT, one_view=True):
                earlier = last_seen[:, found.row, found.column]
                self._note(self._names[int(earlier[0])], found, earlier[1:])
        before += now
        last_seen[0, measured] = len(self._names) - 1
        last_seen[1:, measured] = places_px[measured].T

    def _note(self, view: str, found: _Blur, place_px: Matrix) -> None:
        if view not in self._suspects or found > self._suspects[view][0]:
            self._suspects[view] = found, place_px.copy()

    def _settle_oldest(self) -> None:
        """A view owes no more texture than the others show on the same place of the part."""
        view = self._waiting.popleft()
        others = self._on_face[:, *view.texture.window] - view.sums
        shared = others[_VIEWS] > 0.5
        theirs = (others[_FINE] - others[_NOISE]) / np.maximum(others[_VIEWS], 1)
        due = np.where(shared, local_mean(theirs, shared, _WINDOWS[0]), np.inf)
        self._against_others.add(view, np.clip(due, 0, view.usual[_FINE], dtype=np.float32))


def blurred_view(view: str, observed: str) -> CannotInspect:
    return CannotInspect(
        "blurred",
        f"View {view} is blurred: {observed}",
        "Clean and focus the lens, and check that the head has settled",
    )


def smeared(place_px: Matrix, frame_shape: tuple[int, ...], observed: str) -> CannotInspect:
    return CannotInspect(
        "lens_smeared",
        f"The lens is smeared. {observed} {where_in_frame(place_px, frame_shape)}",
        "Clean the lens and its cover glass",
    )


def where_in_frame(place_px: Matrix, frame_shape: tuple[int, ...]) -> str:
    column, row = place_px
    region = region_of(column / frame_shape[1], row / frame_shape[0])
    return f"at the {region} of the frame (column {column:.0f}, row {row:.0f})"


def region_of(across: float, down: float) -> str:
    """One of a picture's nine parts, from fractions of its width and height."""
    height = "top" if down < 1 / 3 else "bottom" if down > 2 / 3 else ""
    side = "left" if across < 1 / 3 else "right" if across > 2 / 3 else ""
    return f"{height} {side}".strip() or "centre"


def _inner_cells(grid: FaceGrid) -> Mask:
    assert grid.face.outline is not None
    within = np.pad(grid.fill(grid.face.outline.polygon())[::CELL_PX, ::CELL_PX], 1)
    depth = cv2.distanceTransform(within.view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    return np.asarray(depth > min(_RIM_MM / (CELL_PX * grid.mm_per_px), 0.45 * depth.max()))


def _blurs(
    seen: Floats, sharp: Floats, suspect: Mask, least_left: float, one_view: bool = False
) -> Iterator[_Blur]:
    """The surest that each window finds. If `sharp` is only one view's, it has its own chance."""
    is_grain = bool(seen[_COARSE].any())
    for sigma in _WINDOWS:
        views, fine, noise, coarse, sharp_fine, sharp_noise, sharp_coarse = (
            _window_means(plane, sigma) for plane in (*seen, *sharp[_FINE:])
        )
        texture = np.maximum(_beyond_noise(sharp_fine, sharp_noise), 0)
        expected = texture + noise
        weak = suspect & (seen[_VIEWS] > 0) & (fine < noise + least_left * texture)
        weak &= fine < math.sqrt(least_left) * expected
        if is_grain:
            weak &= fine / expected < _LEAST_LEFT_OF_COARSE * coarse / sharp_coarse
        if not weak.any():
            continue
        cells = 4 * math.pi * sigma**2 * views[weak]
        variance = (_GRAIN_VARIANCE if is_grain else _PEEL_VARIANCE) / cells
        if one_view:
            variance *= 1 + (sharp_fine[weak] / expected[weak]) ** 2
        spreads = np.log(expected[weak] / fine[weak]) / np.sqrt(variance)
        if spreads.max() > (_CHANCE_SPREADS_OF_ONE_VIEW if one_view else _CHANCE_SPREADS):
            row, column = np.argwhere(weak)[spreads.argmax()].tolist()
            left = (fine - noise)[row, column] / views[row, column]
            yield _Blur(float(spreads.max()), row, column, float(left))


def _beyond_noise(fine: Floats, noise: Floats) -> Floats:
    """The texture, fading out where it is so faint that it may be noise."""
    return np.asarray(np.minimum(fine - noise, 3 * (fine - _NOISE_DOUBT * noise)), np.float32)


def _window_means(plane: Floats, sigma: float) -> Floats:
    """Never zero, so that one can be divided by another."""
    return blur(plane, sigma) + np.float32(1e-30)
