"""A millimetre grid over a part's surface, in which each cell knows its point, normal and scale."""

import math
from functools import cached_property

import cv2
import numpy as np
import shapely

from cell.geometry.mesh import Mesh
from cell.geometry.transforms import Array, transform_points, unit

_SUBPIXEL_BITS = 4
_RELIEF_STEP = 2
"""The mesh is sampled at every second cell."""
TIGHTNESS_STEP = 4
CURVATURE_ACROSS_MM = 3
"""Wider than the facets of a fillet."""
_LEAST_FACING = 0.3
"""The cosine of the steepest lean that is still taken for the chart's own surface."""
_REMAP_ROW = 4096
"""OpenCV's images are under 32,768 pixels a side."""


def chart_shape(region: shapely.Geometry, mm_per_px: float) -> tuple[int, int]:
    left, bottom, right, top = region.bounds
    return math.ceil((top - bottom) / mm_per_px), math.ceil((right - left) / mm_per_px)


class Chart:
    """The surface as seen from outside along one axis: x to the right and y upwards.

    Cells are (column, row), and may be fractions. Each has a height over the chart's plane.
    """

    def __init__(
        self,
        region: shapely.Geometry,
        part_from_face: Array,
        mm_per_px: float,
        mesh: Mesh | None = None,
        top_mm: float = 0,
    ) -> None:
        """Flat without a mesh. With one, it is what rays meet going down from `top_mm`."""
        self.part_from_face, self.mm_per_px = part_from_face, mm_per_px
        self.shape = chart_shape(region, mm_per_px)
        left, _, _, top = region.bounds
        self.top_left_mm = (left + mm_per_px / 2, top - mm_per_px / 2)
        self.face_from_grid: Array = np.array(
            [[mm_per_px, 0, self.top_left_mm[0]], [0, -mm_per_px, self.top_left_mm[1]], [0, 0, 1]]
        )
        self.surface = self.fill(region)
        self._relief = None if mesh is None else self._cast(mesh, top_mm)

    @property
    def is_flat(self) -> bool:
        return self._relief is None

    def fill(self, region: shapely.Geometry) -> Array:
        """The cells of a region in the face's millimetres, as a mask."""
        if region.is_empty:
            return np.zeros(self.shape, bool)
        rings = shapely.get_rings(shapely.get_parts(region))
        corners = [self.cells_of(shapely.get_coordinates(ring)) for ring in rings]
        fixed_point = [np.rint(ring * 2**_SUBPIXEL_BITS).astype(np.int32) for ring in corners]
        mask = np.zeros(self.shape, np.uint8)
        cv2.fillPoly(mask, fixed_point, (1,), shift=_SUBPIXEL_BITS)
        return mask.view(np.bool_)

    def cells_of(self, face_mm: Array) -> Array:
        """Of points in the face's frame, whose heights do not matter."""
        return np.asarray((face_mm[..., :2] - self.top_left_mm) / (self.mm_per_px, -self.mm_per_px))

    def face_mm(self, cells: Array) -> Array:
        """x and y in the face's frame."""
        return np.asarray(cells * (self.mm_per_px, -self.mm_per_px) + self.top_left_mm)

    def relief(self, cells: Array) -> Array:
        """The height in mm, and its slopes along the face's x and y, on the last axis."""
        shape = (*cells.shape[:-1], 3)
        if self._relief is None or not cells.size:
            return np.zeros(shape, np.float32)
        where = (cells / _RELIEF_STEP).astype(np.float32)
        if where.ndim != 3:
            where = np.resize(where, (-(-cells.size // (2 * _REMAP_ROW)), _REMAP_ROW, 2))
        x, y = cv2.split(where)
        found = cv2.remap(self._relief, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return np.asarray(found.ravel()[: math.prod(shape)].reshape(shape))

    def points_mm(self, cells: Array) -> Array:
        """In the part's frame."""
        on_face = np.concatenate([self.face_mm(cells), self.relief(cells)[..., :1]], axis=-1)
        return np.asarray(on_face @ self.part_from_face[:3, :3].T + self.part_from_face[:3, 3])

    def normals(self, cells: Array) -> Array:
        """In the part's frame."""
        upwards = np.roll(-self.relief(cells), -1, axis=-1)
        upwards[..., 2] = 1
        return np.asarray(unit(upwards) @ self.part_from_face[:3, :3].T)

    def area_scale(self, cells: Array) -> Array:
        """A cell's area on the surface over its area in the plane: 1 or more."""
        return np.asarray(np.sqrt(1 + np.square(self.relief(cells)[..., 1:]).sum(axis=-1)))

    def curvature_per_mm(self, cells: Array, across_mm: float = 1) -> Array:
        """How fast the normal turns: the root of both principal curvatures' squares."""
        squares = np.zeros(cells.shape[:-1])
        for step in np.eye(2) * across_mm / 2 / self.mm_per_px:
            turned = self.normals(cells + step) - self.normals(cells - step)
            moved_mm = self.points_mm(cells + step) - self.points_mm(cells - step)
            squares += np.vecdot(turned, turned) / np.vecdot(moved_mm, moved_mm)
        return np.asarray(np.sqrt(squares))

    def tightness_per_mm(self, column: Array, row: Array) -> Array | float:
        """The curvature at whole cells or just beside them, which the lens would mix with them."""
        if self._relief is None:
            return 0
        return np.asarray(self.tightness[row // TIGHTNESS_STEP, column // TIGHTNESS_STEP])

    @cached_property
    def tightness(self) -> Array:
        """The curvature per mm at every TIGHTNESS_STEP-th cell."""
        from scipy.ndimage import distance_transform_edt

        rows, columns = (np.arange(0.0, size, TIGHTNESS_STEP) for size in self.shape)
        cells = np.stack(np.meshgrid(columns, rows), axis=-1)
        per_mm = self.curvature_per_mm(cells, CURVATURE_ACROSS_MM).astype(np.float32)
        # Beyond the surface lie tangent planes, with creases between them.
        beyond = ~self.surface[::TIGHTNESS_STEP, ::TIGHTNESS_STEP]
        nearest = distance_transform_edt(beyond, return_distances=False, return_indices=True)
        return np.asarray(per_mm[tuple(nearest)])

    @cached_property
    def height_mm(self) -> Array | None:
        """Of every cell; None if the chart is flat."""
        if self._relief is None:
            return None
        relief_from_grid = np.diag([1 / _RELIEF_STEP] * 3)[:2]
        flags, border = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, cv2.BORDER_REPLICATE
        heights_mm = np.ascontiguousarray(self._relief[..., 0])
        size = self.shape[::-1]
        return cv2.warpAffine(heights_mm, relief_from_grid, size, flags=flags, borderMode=border)

    def _cast(self, mesh: Mesh, top_mm: float) -> Array:
        """Beyond the surface, each cell continues the tangent plane of the nearest one on it."""
        from scipy.ndimage import distance_transform_edt

        on_surface = self.surface[::_RELIEF_STEP, ::_RELIEF_STEP].copy()
        rows, columns = np.nonzero(on_surface)
        face_mm = self.face_mm(np.column_stack([columns, rows]) * _RELIEF_STEP)
        axes = self.part_from_face[:3, :3]
        starts_mm = transform_points(self.part_from_face, face_mm) + top_mm * axes[:, 2]
        triangles, away_mm = mesh.cast(starts_mm, -axes[:, 2])
        away_mm = np.where(triangles >= 0, away_mm, 0)
        normals = mesh.smooth_normals(triangles, starts_mm - away_mm[:, None] * axes[:, 2]) @ axes
        met = (triangles >= 0) & (normals[:, 2] > _LEAST_FACING)
        on_surface[rows, columns] = met
        if not met.any():
            raise ValueError("the face's outline does not lie over the mesh")
        relief = np.zeros((*on_surface.shape, 3), np.float32)
        slopes = -normals[met, :2] / normals[met, 2:]
        relief[on_surface] = np.column_stack([top_mm - away_mm[met], slopes])

        nearest = distance_transform_edt(~on_surface, return_distances=False, return_indices=True)
        relief = relief[tuple(nearest)]
        down, across = (np.indices(on_surface.shape) - nearest) * _RELIEF_STEP * self.mm_per_px
        relief[..., 0] += relief[..., 1] * across - relief[..., 2] * down
        return np.asarray(relief)
