"""A part's surface as triangles, and reading one from a file that cannot be trusted."""

import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import shapely
from embreex import mesh_construction, rtcore_scene

from cell.geometry.transforms import Array, from_euler, transform_points, translation, unit
from models.data.images import DataError, read_limited

if TYPE_CHECKING:
    import trimesh

MAX_TRIANGLES = 1_000_000
MAX_FILE_MB = 200
SIZES_MM = (15, 1500)
CREASE_DEG = 28.0
"""Triangles that meet at less are facets of one smooth surface."""
_COPLANAR_DEG = 0.05
_FORMATS = ("stl", "obj", "ply")
_STL_HEADER_BYTES, _STL_TRIANGLE_BYTES = 84, 50
_PLY_HEADER_BYTES = 10_000
_ROTATIONS_UP_DEG = {
    "+x": (0, -90, 0),
    "-x": (0, 90, 0),
    "+y": (90, 0, 0),
    "-y": (-90, 0, 0),
    "+z": (0, 0, 0),
    "-z": (0, 180, 0),
}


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


def read_mesh(path: Path, units: str, mm_per_unit: float, up: str, height_mm: float) -> Mesh:
    """With the axis `up` upwards, centred on the table's axis and resting at this height."""
    loaded = _load(path)
    size_mm = loaded.extents * mm_per_unit
    if not SIZES_MM[0] <= size_mm.max() <= SIZES_MM[1]:
        raise MeshError(
            f"In {units}, {path.name} measures {'×'.join(f'{mm:.4g}' for mm in size_mm)} mm."
            f" A part is {SIZES_MM[0]}–{SIZES_MM[1]} mm long: check --units"
        )
    loaded.vertices = loaded.vertices * mm_per_unit
    loaded.merge_vertices(merge_tex=True, merge_norm=True, digits_vertex=4)
    if not loaded.is_winding_consistent:
        raise MeshError(
            f"Some triangles of {path.name} face inwards. Repair it, or export it again"
        )
    corners = np.array(loaded.faces)
    corners = corners[(corners != np.roll(corners, 1, axis=1)).all(axis=1)]
    table_from_file = from_euler(_ROTATIONS_UP_DEG[up])
    vertices_mm = transform_points(table_from_file, loaded.vertices)
    low_mm, high_mm = vertices_mm.min(axis=0), vertices_mm.max(axis=0)
    table_from_file[:3, 3] -= (*(low_mm + high_mm)[:2] / 2, low_mm[2] - height_mm)
    vertices_mm += table_from_file[:3, 3]
    mesh = Mesh(vertices_mm, corners, table_from_file=table_from_file)
    is_closed = (mesh.edges[1][:, 0] != mesh.edges[1][:, 1]).all()
    volume = np.einsum("n,nc,nc->", mesh.areas_mm2, mesh.normals, mesh.triangles_mm[:, 0])
    if is_closed and volume < 0:
        return Mesh(vertices_mm, corners[:, ::-1], table_from_file=table_from_file)
    return mesh


def _load(path: Path) -> "trimesh.Trimesh":
    import trimesh  # It takes half a second, which a starting daemon seldom needs to spend.

    kind = path.suffix.lower().lstrip(".")
    if kind not in _FORMATS:
        raise MeshError(f"{path} is not an STL, OBJ or PLY file. Export the part as one")
    try:
        _require_few_enough(path, _faces_declared(read_limited(path, MAX_FILE_MB), kind))
    except DataError as error:
        raise MeshError(f"{error}. Check the path, or export it more coarsely") from None
    try:
        mesh = trimesh.load_mesh(path, kind, process=False, skip_materials=True)
        _require_few_enough(path, len(mesh.faces))
        is_sound = mesh.triangles.shape[1:] == (3, 3) and np.isfinite(mesh.vertices).all()
    except MeshError:
        raise
    except Exception:  # Each of trimesh's readers fails in ways of its own.
        is_sound = False
    if not is_sound or not len(mesh.faces):
        raise MeshError(f"{path} holds no sound triangles. Export it again as {kind.upper()}")
    return mesh


def _faces_declared(content: bytes, kind: str) -> int:
    """Parsing takes many times the file's size in memory, so this comes first."""
    if kind == "obj":
        return content.count(b"\nf ")
    if kind == "ply":
        stated = re.search(rb"element face (\d{1,12})", content[:_PLY_HEADER_BYTES])
        return int(stated[1]) if stated else 0
    count = int.from_bytes(content[_STL_HEADER_BYTES - 4 : _STL_HEADER_BYTES], "little")
    is_binary = len(content) == _STL_HEADER_BYTES + count * _STL_TRIANGLE_BYTES
    return count if is_binary else content.count(b"endfacet")


def _require_few_enough(path: Path, triangles: int) -> None:
    if triangles > MAX_TRIANGLES:
        raise MeshError(
            f"{path} has {triangles:,} triangles, over the limit of {MAX_TRIANGLES:,}."
            " Export it more coarsely"
        )


def rectangle(width_mm: float, length_mm: float, height_mm: float) -> Mesh:
    """A sheet with a face on either side."""
    if not SIZES_MM[0] <= min(width_mm, length_mm) <= max(width_mm, length_mm) <= SIZES_MM[1]:
        raise MeshError(f"Each side of a rectangle must be {SIZES_MM[0]}–{SIZES_MM[1]} mm long")
    signs = np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]] * 2)
    vertices_mm = signs * (width_mm / 2, length_mm / 2, 0) + (0, 0, height_mm)
    return Mesh(vertices_mm, np.array([[0, 1, 2], [0, 2, 3], [4, 6, 5], [4, 7, 6]]), is_sheet=True)


def sheets(polygons: Iterable[tuple[shapely.Geometry, Array]]) -> Mesh:
    """From flat areas, each with its pose."""
    vertices_mm = []
    for polygon, pose in polygons:
        triangles = shapely.orient_polygons(shapely.constrained_delaunay_triangles(polygon))
        corners_mm = shapely.get_coordinates(triangles).reshape(-1, 4, 2)[:, :3].reshape(-1, 2)
        vertices_mm.append(transform_points(pose, corners_mm))
    stacked = np.vstack(vertices_mm)
    return Mesh(stacked, np.arange(len(stacked)).reshape(-1, 3), is_sheet=True)
