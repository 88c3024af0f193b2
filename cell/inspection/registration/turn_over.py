"""Was the part turned over? Where its outline cannot tell, its surface has to.

Paint's orange peel and a metal's grain are unique to each surface. Dust on the sensor and the LCD's
ripple are not, so only detail that two different views agree on counts.
"""

import math
from functools import lru_cache
from itertools import combinations, product

import cv2
import numpy as np

from cell.configuration.faces import Face
from cell.configuration.recipe import Recipe, RecipeSide
from cell.geometry.transforms import inverse, transform_points
from cell.inspection.capture import CannotInspect
from cell.inspection.grid import FaceGrid, grid_of
from cell.inspection.pixels import (
    Floats,
    Matrix,
    blur,
    dilate,
    local_mean,
    project,
    resample,
    resample_mask,
    to_grey,
)
from cell.inspection.registration.landmarks import contours_of
from cell.inspection.registration.placement import (
    MIN_HOLE_FOUND,
    MIN_OUTLINE_FOUND,
    not_turned_over,
)
from cell.inspection.views import RegisteredView

_PITCH_MM = 0.5
_EDGE_TOLERANCE_MM = 2.0
_TAB_MM = 16
"""The placement overlooks a tab or notch narrower than this."""
_SLIPS_MM = np.array([*product((-1, 0, 1), repeat=2)])
"""An outline that is not quite symmetrical puts the two sides' origins a little apart."""
_GRAIN_MM = (0.8, 2.5)
"""The band of detail that is compared."""
_RIM_MM = 3
"""Near an edge, both sides look alike."""
_MAX_POINTS = 2000
_MAX_EDGE_POINTS = 400
_MIN_AGREEMENT = 0.3
_CHANCE_SPREADS = 7.5
_SAME_SURFACE_SHARE = 0.5
_MIN_SHOWN_SHARE = 0.1
_REMEDY = "Add an overlapping view, or give the later side turning_trusted_because in the recipe"


def confusable_sides(recipe: Recipe) -> list[tuple[RecipeSide, RecipeSide]]:
    """Each earlier and later side whose first faces the placement could take for one another."""
    sides = [side for side in recipe.sides if side.has_geometry]
    return [
        (earlier, later)
        for earlier, later in combinations(sides, 2)
        if len(fitting_turns_rad(_as_placed(recipe, earlier), _as_placed(recipe, later)))
    ]


def _as_placed(recipe: Recipe, side: RecipeSide) -> Face:
    """A mesh is found by its outline against the background, in which no pocket shows."""
    return side.faces[0].model_copy(update={"holes": ()}) if recipe.mesh else side.faces[0]


def unprovable_turns(recipe: Recipe) -> list[str]:
    """Why no part could ever pass, if so."""
    return [
        f"Side {later.name} has the outline of side {earlier.name}, and telling them apart takes"
        f" two views of face {earlier.faces[0].name}. {_REMEDY}"
        for earlier, later in confusable_sides(recipe)
        if sum(earlier.faces[0].name in view.faces for view in earlier.views) < 2
        and not later.turning_trusted_because
    ]


class TurnOverCheck:
    """Follows the first face of each side whose outline could pass for another side's."""

    def __init__(self, recipe: Recipe, mm_per_px: float) -> None:
        self._pairs = confusable_sides(recipe)
        faces = (_as_placed(recipe, side) for pair in self._pairs for side in pair)
        self._grains = {face.name: _Grain(grid_of(face, mm_per_px)) for face in faces}
        self._light = recipe.plainest_light().name

    def add(self, face: Face, seen: RegisteredView) -> None:
        if grain := self._grains.get(face.name):
            relief, image = seen.relief, seen.view.images[self._light]
            detail = np.nan_to_num(relief.curvature_per_mm) if relief else to_grey(image)
            grain.add(seen, detail.astype(np.float32))

    def require_turned(self) -> None:
        for earlier, later in self._pairs:
            self._require_another_surface(earlier, later)

    def _require_another_surface(self, earlier: RecipeSide, later: RecipeSide) -> None:
        before, now = (self._grains[side.faces[0].name] for side in (earlier, later))
        if (agreement := before.agreement()) is not None:
            likeness, shown_share = before.compare(now)
            if likeness > _SAME_SURFACE_SHARE * agreement:
                raise not_turned_over(earlier.name)
            if shown_share >= _MIN_SHOWN_SHARE:
                return
        if not later.turning_trusted_because:
            raise CannotInspect(
                "not_turned_over",
                f"Side {later.name} cannot be told from side {earlier.name}: their outlines match,"
                " and the views show too little surface detail to compare",
                _REMEDY,
            )


class _Grain:
    """Each place's detail in the first view that showed it and in the second, or zero."""

    def __init__(self, models_grid: FaceGrid) -> None:
        self._grid = grid = grid_of(models_grid.face, _PITCH_MM)
        self._models_from_grid = np.linalg.inv(models_grid.face_from_grid) @ grid.face_from_grid
        self._first, self._second = np.zeros((2, *grid.shape), np.float32)

    def add(self, seen: RegisteredView, surface: Floats) -> None:
        view_from_grid, shape = (
            seen.view.view_from_grid @ self._models_from_grid,
            self._grid.shape,
        )
        usable = resample_mask(seen.usable, view_from_grid, shape) & self._grid.inspected
        interior = ~dilate(~usable, round(_RIM_MM / _PITCH_MM))
        if not interior.any():
            return
        flat = resample(blur(surface, 1), view_from_grid, shape)
        fine, broad = (local_mean(flat, usable, mm / _PITCH_MM) for mm in _GRAIN_MM)
        # Only its sign, so that one dent or glint cannot outweigh the rest.
        detail = np.sign(fine - broad) * interior
        np.copyto(self._second, detail, where=(self._second == 0) & (self._first != 0))
        np.copyto(self._first, detail, where=self._first == 0)

    def agreement(self) -> float | None:
        """How alike two views of this one surface are, if more than chance makes them."""
        twice = self._second != 0
        grains = np.count_nonzero(twice) * _PITCH_MM**2 / (2 * math.pi * _GRAIN_MM[0] ** 2)
        agreement = float(_likeness(self._first[twice], self._second[twice]))
        least = max(_MIN_AGREEMENT, _CHANCE_SPREADS / math.sqrt(max(grains, 1)))
        return agreement if agreement >= least else None

    def compare(self, later: "_Grain") -> tuple[float, float]:
        """Its likeness to both of this surface's views, and the share of their places it shows.

        Each is the worst of the ways round that the part may have been put back.
        """
        places = np.argwhere(self._second)
        rows, columns = places[:: math.ceil(len(places) / _MAX_POINTS)].T
        points_mm = project(self._grid.face_from_grid, np.column_stack([columns, rows]) * 1.0)
        face, later_face = self._grid.face, later._grid.face
        turns_rad = -fitting_turns_rad(face, later_face)
        turned_mm = _turned(points_mm, face, later_face, turns_rad)
        views = self._first[rows, columns], self._second[rows, columns]
        nows = (_look_up(later._first, later._grid, turned_mm + slip) for slip in _SLIPS_MM)
        likeness = max(np.minimum(*(_likeness(v, now) for v in views)).max() for now in nows)
        shown = _look_up(later._first, later._grid, turned_mm) != 0
        return float(likeness), float(shown.mean(axis=1).min())


def _likeness(signs: Floats, others: Floats) -> Floats:
    """From −1 to 1, over the places that both show."""
    products = signs * others
    return np.asarray(products.sum(-1) / np.maximum(np.count_nonzero(products, axis=-1), 1))


@lru_cache(maxsize=32)
def fitting_turns_rad(earlier: Face, later: Face) -> Matrix:
    """Those at which the placement would find the later face's edges on the earlier one."""
    grid, contours = grid_of(earlier, _PITCH_MM), contours_of(later)
    near_edge = grid.fill(earlier.surface().boundary.buffer(_EDGE_TOLERANCE_MM))
    places_mm = transform_points(inverse(later.pose.matrix()), contours.points_mm)[:, :2]
    reach_mm = np.linalg.norm(places_mm - _middle_mm(later), axis=1).max()
    quarter = math.ceil(reach_mm * math.pi / 2 / (2 * _PITCH_MM))
    turns_rad = np.linspace(0, math.tau, 4 * quarter, endpoint=False)
    some = slice(None, None, math.ceil(len(contours.contour) / _MAX_EDGE_POINTS))
    points_mm = _turned(places_mm[some], later, earlier, turns_rad)
    left, bottom, right, top = earlier.surface().bounds
    within_mm = points_mm.clip(np.add((left, bottom), _PITCH_MM), np.add((right, top), -_PITCH_MM))
    found = _look_up(near_edge.astype(np.float32), grid, within_mm) > 0
    found &= np.abs(within_mm - points_mm).max(axis=-1) < _EDGE_TOLERANCE_MM
    fits = [
        found[:, contours.contour[some] == number].mean(axis=1)
        >= (MIN_HOLE_FOUND if number else MIN_OUTLINE_FOUND)
        for number in np.unique(contours.contour[some])
    ]
    return np.asarray(turns_rad[np.all(fits, axis=0)])


def _middle_mm(face: Face) -> Matrix:
    assert face.outline is not None
    outline = body = face.outline.polygon()
    for step_mm in (-_TAB_MM / 2, _TAB_MM, -_TAB_MM / 2):
        body = body.buffer(step_mm, join_style="mitre")
    return np.array((outline if body.is_empty else body).centroid.coords[0])


def _turned(points_mm: Matrix, face: Face, onto: Face, turns_rad: Matrix) -> Matrix:
    """Turns × points × 2, in the coordinates of `onto`, with the two faces' middles together."""
    arms = (points_mm - _middle_mm(face)) @ [1, 1j] * np.exp(1j * turns_rad)[:, None]
    return np.asarray(np.stack([arms.real, arms.imag], axis=-1) + _middle_mm(onto))


def _look_up(image: Floats, grid: FaceGrid, points_mm: Matrix) -> Floats:
    where = project(np.linalg.inv(grid.face_from_grid), points_mm).astype(np.float32)
    return np.asarray(cv2.remap(image, where[..., 0], where[..., 1], cv2.INTER_NEAREST), np.float32)
