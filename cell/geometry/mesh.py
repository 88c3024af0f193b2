"""A part's surface as triangles."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import shapely
from embreex import mesh_construction, rtcore_scene

from cell.geometry.transforms import Array, transform_points, translation, unit

SIZES_MM = (15, 1500)
CREASE_DEG = 28.0
"""Triangles that meet at less are facets of one smooth surface."""
_COPLANAR_DEG = 0.05


class MeshError(Exception):
    """The message names the cause and the remedy."""


class Mesh:
    """In the table's coordinates, with the part exactly in place."""

    def __init__(
        self,
        vertices_mm: Array,
        corners: Array,
        is_sheet: bool = False,
        table_from_file: Array | None = None,
    ) -> None:
        """A sheet has no walls, so that the camera sees its faces' own outlines."""
        self.vertices_mm, self.corners, self.is_sheet = vertices_mm, corners, is_sheet
        self.table_from_file = np.eye(4) if table_from_file is None else table_from_file
        self.triangles_mm: Array = vertices_mm[corners]
        a, b, c = self.triangles_mm.transpose(1, 0, 2)
        doubled = np.cross(b - a, c - a)
        self.areas_mm2: Array = np.linalg.norm(doubled, axis=1) / 2
        self.normals: Array = doubled / np.maximum(2 * self.areas_mm2[:, None], 1e-12)
        self.bounds_mm: Array = np.array([vertices_mm.min(axis=0), vertices_mm.max(axis=0)])

    def turned_over(self) -> "Mesh":
        """About the table's y axis, and resting as high as before."""
        turn = translation(self.turned(np.zeros(3))) @ np.diag([-1, 1, -1, 1])
        vertices_mm = self.turned(self.vertices_mm)
        return Mesh(vertices_mm, self.corners, self.is_sheet, turn @ self.table_from_file)

    def resting_at(self, height_mm: float) -> "Mesh":
        lift = translation((0, 0, height_mm - self.bounds_mm[0, 2]))
        vertices_mm = self.vertices_mm + lift[:3, 3]
        return Mesh(vertices_mm, self.corners, self.is_sheet, lift @ self.table_from_file)

    def turned(self, points_mm: Array) -> Array:
        """Where points of the part come to lie when it is turned over."""
        return np.asarray(points_mm * (-1, 1, -1) + (0, 0, self.bounds_mm[:, 2].sum()))

    def cast(self, origins_mm: Array, directions: Array) -> tuple[Array, Array]:
        """The triangle that each ray meets first, or −1, and how many directions away it is."""
        rays = np.broadcast_arrays(origins_mm, directions)
        found = self._scene.run(
            *(np.array(each, np.float32, order="C").reshape(-1, 3) for each in rays), output=1
        )
        shape = rays[0].shape[:-1]
        return found["primID"].reshape(shape), found["tfar"].reshape(shape)

    def blocks(self, origins_mm: Array, directions: Array) -> Array:
        return self.cast(origins_mm, directions)[0] >= 0

    @cached_property
    def edges(self) -> tuple[Array, Array]:
        """Each edge's two vertices, and the triangles on its two sides: one twice, at a border."""
        ends = np.sort(self.corners[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2), axis=1)
        keys = ends @ (len(self.vertices_mm), 1)
        order = np.argsort(keys, kind="stable")
        first = np.flatnonzero(np.diff(keys[order], prepend=-1))
        last = np.append(first[1:], len(keys)) - 1
        return ends[order[first]], np.column_stack([order[first], order[last]]) // 3

    @cached_property
    def bends_deg(self) -> Array:
        """The angle between the triangles at each edge."""
        first, second = self.normals[self.edges[1].T]
        sines = np.linalg.norm(np.cross(first, second), axis=1)
        return np.asarray(np.degrees(np.arctan2(sines, np.einsum("nc,nc->n", first, second))))

    @cached_property
    def sharp_edges(self) -> Array:
        """Creases and borders."""
        sides = self.edges[1]
        return np.asarray((self.bends_deg >= CREASE_DEG) | (sides[:, 0] == sides[:, 1]))

    def smooth_normals(self, triangles: Array, points_mm: Array) -> Array:
        """At points that lie on these triangles: those of the surface that the facets stand for."""
        origins_mm, at_origins, per_mm = (each[triangles] for each in self._normal_fields)
        return unit(at_origins + np.einsum("...ij,...j->...i", per_mm, points_mm - origins_mm))

    def groups(self, joining_edges: Array) -> Array:
        """A number for each triangle, shared by those that these edges connect."""
        return _components(self.edges[1][joining_edges], len(self.corners))

    @cached_property
    def corner_normals(self) -> Array:
        """Triangles × 3 × 3. Wide facets outweigh narrow ones, so no fillet bends a flat face."""
        ends, sides = self.edges
        facet = self.groups(self.bends_deg < _COPLANAR_DEG)
        pairs, count = facet[sides], facet.max() + 1
        on_rim = (pairs[:, 0] != pairs[:, 1]) | (sides[:, 0] == sides[:, 1])
        lengths_mm = np.linalg.norm(np.subtract(*self.vertices_mm[ends[on_rim].T]), axis=1)
        rims_mm = np.bincount(pairs[on_rim].ravel(), lengths_mm.repeat(2), count)
        widths_mm = 2 * np.bincount(facet, self.areas_mm2) / np.maximum(rims_mm, 1e-9)
        onwards = unit(np.roll(self.triangles_mm, -1, axis=1) - self.triangles_mm)
        angles_rad = np.arccos(np.vecdot(onwards, -np.roll(onwards, 1, axis=1)).clip(-1, 1))
        weighted = (angles_rad * widths_mm[facet, None] ** 2)[..., None] * self.normals[:, None]

        smooth = self.bends_deg < CREASE_DEG
        ends, sides = ends[smooth, :, None, None], sides[smooth, None]
        shared = 3 * sides + np.argmax(self.corners[sides] == ends, axis=-1)
        fan = _components(shared.reshape(-1, 2), self.corners.size)
        totals = np.column_stack([np.bincount(fan, axis) for axis in weighted.reshape(-1, 3).T])
        return unit(totals)[fan].reshape(-1, 3, 3)

    @cached_property
    def _normal_fields(self) -> tuple[Array, Array, Array]:
        """For each triangle: its first corner, the normal there, and its gradient."""
        edges_mm = self.triangles_mm[:, 1:] - self.triangles_mm[:, :1]
        duals = np.cross(edges_mm[:, ::-1], self.normals[:, None]) * [[1], [-1]]
        duals /= np.maximum(2 * self.areas_mm2, 1e-12)[:, None, None]
        changes = self.corner_normals[:, 1:] - self.corner_normals[:, :1]
        per_mm = np.einsum("nki,nkj->nij", changes, duals)
        return self.triangles_mm[:, 0], self.corner_normals[:, 0], per_mm

    @cached_property
    def _scene(self) -> rtcore_scene.EmbreeScene:
        scene = rtcore_scene.EmbreeScene(robust=True)
        mesh_construction.TriangleMesh(scene, self.triangles_mm.astype(np.float32))
        return scene


def _components(pairs: Array, count: int) -> Array:
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(len(pairs)), pairs.T), shape=(count, count))
    return np.asarray(connected_components(links, directed=False)[1])


def rectangle(width_mm: float, length_mm: float, height_mm: float) -> Mesh:
    if not SIZES_MM[0] <= min(width_mm, length_mm) <= max(width_mm, length_mm) <= SIZES_MM[1]:
        raise MeshError(f"Each side of a rectangle must be {SIZES_MM[0]}–{SIZES_MM[1]} mm long")
    return sheet(shapely.box(-width_mm / 2, -length_mm / 2, width_mm / 2, length_mm / 2), height_mm)


def sheet(outline: shapely.Polygon, height_mm: float) -> Mesh:
    """Level, with a face on either side."""
    loose = sheets([(outline, translation((0, 0, height_mm)))])
    vertices_mm, numbers = np.unique(loose.vertices_mm, axis=0, return_inverse=True)
    top = numbers.reshape(-1, 3)
    corners = np.vstack([top, top[:, ::-1] + len(vertices_mm)])
    return Mesh(np.vstack([vertices_mm] * 2), corners, is_sheet=True)


def sheets(polygons: Iterable[tuple[shapely.Geometry, Array]]) -> Mesh:
    """From flat areas, each with its pose."""
    vertices_mm = []
    for polygon, pose in polygons:
        triangles = shapely.orient_polygons(shapely.constrained_delaunay_triangles(polygon))
        corners_mm = shapely.get_coordinates(triangles).reshape(-1, 4, 2)[:, :3].reshape(-1, 2)
        vertices_mm.append(transform_points(pose, corners_mm))
    stacked = np.vstack(vertices_mm)
    return Mesh(stacked, np.arange(len(stacked)).reshape(-1, 3), is_sheet=True)
