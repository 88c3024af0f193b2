"""A face's chart, on which its views meet, with the areas that the recipe marks on it."""

import math
from functools import cached_property, lru_cache

import cv2
import numpy as np

from cell.configuration.faces import Face
from cell.configuration.recipe import Recipe
from cell.configuration.surface import mesh_of
from cell.geometry.chart import TIGHTNESS_STEP, Chart, chart_shape
from cell.geometry.mesh import Mesh
from cell.geometry.transforms import Array, inverse, transform_points
from cell.inspection.pixels import Floats, Mask, Window, dilate, dilate_outside

DEFAULT_MM_PER_PX = 0.25
_RIM_MM = 0.8
_CORNER_PER_MM, _BESIDE_CORNER_MM = 1 / 6, 3
"""No view resolves the fringes in so tight a curve."""
_SEAM_MM = 2
_ON_FACE_MM = 0.5
_OVERLAP_MM = 3
"""A flaw that leaves the own area by less has only run into an edge."""


def grid_shape(face: Face, mm_per_px: float) -> tuple[int, int]:
    return chart_shape(face.surface(), mm_per_px)


class FaceGrid(Chart):
    def __init__(self, face: Face, mm_per_px: float, mesh: Mesh | None = None) -> None:
        """Without the mesh, a curved face's grid has its areas but no heights."""
        under, top_mm = (mesh, face.curved.top_mm) if face.curved else (None, 0)
        super().__init__(face.surface(), face.pose.matrix(), mm_per_px, under, top_mm)
        self.face = face
        self.inspected = self.fill(face.inspected())
        self.zone_masks = {
            zone.name: self.fill(zone.polygon()) for zone in face.zones if zone.limits
        }
        # Slightly more than must be covered, so that rounding at the border uncovers nothing.
        spare_mm = 0 if face.curved else max(face.edge_margin_mm / 3, 2 * mm_per_px)
        self.shown = self.fill(face.inspected().buffer(spare_mm)) if spare_mm else self.inspected

    @cached_property
    def own(self) -> Mask:
        """What must be covered, and where a flaw counts. The rest of `inspected` is overlap."""
        return self.fill(self.face.own()) if self.face.curved else self.inspected

    @cached_property
    def near_own(self) -> Mask:
        return self.fill(self.face.own().buffer(_SEAM_MM))

    @cached_property
    def unmagnifying(self) -> Floats:
        """Where the overlap leans far from the plane, its curvature seems so many times greater."""
        step = TIGHTNESS_STEP
        down, across = (np.arange(0, size, step) for size in self.shape)
        cells = np.dstack(np.meshgrid(across, down))
        leaning = 1 + self.area_scale(cells + (step - 1) / 2) ** 2
        usual = leaning[self.own[::step, ::step]].max(initial=2)
        shares = np.minimum(usual / leaning, 1).astype(np.float32)
        return np.asarray(cv2.resize(shares, None, fx=step, fy=step)[*map(slice, self.shape)])

    @cached_property
    def gauged(self) -> Mask:
        """Without the rim and tight corners, where a pixel's error is a steep slope."""
        if not self.face.curved:
            return self.inspected
        inner = self.fill(self.face.inspected().buffer(-_RIM_MM))
        if not self.is_flat:
            step = TIGHTNESS_STEP
            reach = math.ceil(_BESIDE_CORNER_MM / (step * self.mm_per_px))
            corners = dilate(self.tightness > _CORNER_PER_MM, reach)
            inner &= ~corners.repeat(step, 0).repeat(step, 1)[*map(slice, self.shape)]
        return self.own | inner

    def length_mm(self, window: Window, mask: Mask) -> float:
        """The greatest distance across a mask within a window, on the surface."""
        hull = cv2.convexHull(np.argwhere(mask)[:, ::-1].astype(np.int32))[:, 0]
        points_mm = self.points_mm(hull + np.array([window[1].start, window[0].start], float))
        return float(np.linalg.norm(points_mm[:, None] - points_mm, axis=-1).max()) + self.mm_per_px

    def runs_off(self, window: Window, mask: Mask) -> bool:
        """Whether a flaw crosses the whole overlap, so that no one chart holds all of it."""
        if not self.face.curved:
            return False
        beyond = ~self.own[window] & mask
        rim = dilate_outside(~self.gauged, 2)
        return bool((beyond & rim[window]).any()) and self.length_mm(window, beyond) > _OVERLAP_MM

    def owns(self, points_mm: Array) -> Mask:
        """For points in the table's frame, as the face's side lies."""
        local_mm = transform_points(inverse(self.part_from_face), points_mm)
        cells = self.cells_of(local_mm)
        column, row = np.rint(cells).astype(int).T
        on = (cells > -0.5).all(axis=1) & (row < self.shape[0]) & (column < self.shape[1])
        on[on] = self.own[row[on], column[on]]
        on[on] = np.abs(local_mm[on, 2] - self.relief(cells[on])[:, 0]) < _ON_FACE_MM
        return np.asarray(on)

    def pitch_mm_at(self, cell: tuple[float, float]) -> float:
        """The side of a square with a cell's area on the surface."""
        return self.mm_per_px * math.sqrt(self.area_scale(np.array([cell]))[0])


@lru_cache(maxsize=512)
def grid_of(face: Face, mm_per_px: float, mesh: Mesh | None = None) -> FaceGrid:
    return FaceGrid(face, mm_per_px, mesh)


def grid_in(recipe: Recipe, face: Face, mm_per_px: float) -> FaceGrid:
    """With its heights."""
    if not face.curved:
        return grid_of(face, mm_per_px)
    side = next(side for side in recipe.sides if face.name in (each.name for each in side.faces))
    return grid_of(face, mm_per_px, mesh_of(recipe, side))


def grids_of(recipe: Recipe, mm_per_px: float) -> dict[str, FaceGrid]:
    """By name, for every face that is not a photograph."""
    return {face.name: grid_in(recipe, face, mm_per_px) for face in recipe.faces() if face.outline}
