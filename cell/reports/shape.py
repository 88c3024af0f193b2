"""A recipe's part as something to draw: its triangles, and the faces that lie on them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import shapely

from cell.configuration.faces import Face, union_of
from cell.configuration.recipe import Recipe, RecipeSide
from cell.configuration.surface import mesh_of
from cell.geometry.mesh import Mesh, sheets
from cell.geometry.transforms import Array, inverse, transform_points, translation

MOST_TRIANGLES = 60_000
"""A browser without a graphics card still turns as many smoothly."""
_IN_PLANE_MM = 0.5
_PARALLEL_COS = 0.99
_SEAM_MM = 0.5
"""Neighbouring faces' own areas are simplified, and do not quite meet."""
_RAYS_ACROSS = 60
_OUTLINE_ERROR_MM = 0.05


@dataclass(frozen=True, eq=False)
class FaceShape:
    name: str
    side: str
    """In which it is inspected."""
    bounds: tuple[float, float, float, float]
    """Its least x and y, then its greatest."""
    face_from_table: Array
    area: shapely.Geometry
    """What it stands for on the part, inspected or not."""
    excluded: shapely.Geometry
    coarse: shapely.Geometry
    triangles: Array
    """Those that any of its area lies on."""
    is_curved: bool = False


@dataclass(frozen=True, eq=False)
class SideShape:
    """The part as one side lies on the table. A solid carries the other sides' faces too."""

    name: str
    mesh: Mesh
    faces: tuple[FaceShape, ...]
    is_flat: bool

    def inspects(self, face: str) -> bool:
        return any((each.name, each.side) == (face, self.name) for each in self.faces)

    def locate(self, name: str, point: tuple[float, float]) -> tuple[Array, Array]:
        """A face's point in the table's frame, and the normal there."""
        face = next(each for each in self.faces if each.name == name)
        height_mm, normal = 0.0, face.face_from_table[2, :3]
        if face.is_curved and len(face.triangles):
            corners_mm = transform_points(
                face.face_from_table, self.mesh.triangles_mm[face.triangles]
            )
            x, y = (corners_mm[..., :2] - point).T
            areas = np.roll(x * np.roll(y, -1, axis=0) - y * np.roll(x, -1, axis=0), -1, axis=0)
            shares = areas / np.maximum(areas.sum(axis=0), 1e-9)
            nearest = shares.min(axis=0).argmax()
            height_mm = shares[:, nearest] @ corners_mm[nearest, :, 2]
            normal = self.mesh.normals[face.triangles[nearest]]
        return (inverse(face.face_from_table) @ (*point, height_mm, 1))[:3], normal


@lru_cache(maxsize=8)
def shape_of(recipe: Recipe) -> tuple[SideShape, ...]:
    """Without the sides that are only photographed."""
    return tuple(_side_shape(recipe, side) for side in recipe.sides if side.has_geometry)


@lru_cache(maxsize=8)
def shape_json(recipe: Recipe) -> bytes:
    """What static/part-view.js shows."""
    sides = [side_json(side) for side in shape_of(recipe)]
    return json.dumps({"sides": sides}, separators=(",", ":")).encode()


def photograph_shape(face: str, width_px: float, height_px: float) -> SideShape:
    """A sheet whose millimetres are the photograph's pixels, with y downwards."""
    area, nothing = shapely.box(0, 0, width_px, height_px), shapely.Polygon()
    mesh = sheets([(shapely.box(0, -height_px, width_px, 0), np.eye(4))])
    mirror = np.diag([1.0, -1, 1, 1])
    on_it = FaceShape(face, face, area.bounds, mirror, area, nothing, nothing, np.arange(2))
    return SideShape(face, mesh, (on_it,), is_flat=True)


def rings_of(region: shapely.Geometry) -> list[list[list[float]]]:
    parts = shapely.get_parts(shapely.get_parts(region.simplify(_OUTLINE_ERROR_MM)))
    return [shapely.get_coordinates(ring).round(2).tolist() for ring in shapely.get_rings(parts)]


def _side_shape(recipe: Recipe, side: RecipeSide) -> SideShape:
    mesh = mesh_of(recipe, side)
    faces = tuple(_face_shapes(recipe, side))
    heights_mm = transform_points(inverse(side.faces[0].pose.matrix()), mesh.vertices_mm)[:, 2]
    return SideShape(side.name, mesh, faces, bool(np.ptp(heights_mm) < _IN_PLANE_MM))


def _face_shapes(recipe: Recipe, lying: RecipeSide) -> Iterator[FaceShape]:
    """Its own faces come first. Without a mesh, nothing tells where another side's are."""
    others = [side for side in recipe.sides if recipe.mesh and side.has_geometry and side != lying]
    for side in (lying, *others):
        mesh, its_from_ours = mesh_of(recipe, side), np.eye(4)
        if (side is recipe.sides[0]) != (lying is recipe.sides[0]):
            its_from_ours = translation(mesh.turned(np.zeros(3))) @ np.diag([-1, 1, -1, 1])
        for face in side.faces:
            area = face.surface()
            if face.curved:
                area &= union_of(face.curved.own).buffer(_SEAM_MM, join_style="bevel")
            yield FaceShape(
                face.name,
                side.name,
                face.surface().bounds,
                inverse(face.pose.matrix()) @ its_from_ours,
                area,
                area - face.inspected(),
                union_of(face.coarse),
                _triangles_under(face, area, mesh),
                face.curved is not None,
            )


def _triangles_under(face: Face, area: shapely.Geometry, mesh: Mesh) -> Array:
    pose = face.pose.matrix()
    corners_mm = transform_points(inverse(pose), mesh.vertices_mm)[mesh.corners]
    low_mm, high_mm = corners_mm.min(axis=1), corners_mm.max(axis=1)
    left, bottom, right, top = area.bounds
    near = ((high_mm[:, :2] > (left, bottom)) & (low_mm[:, :2] < (right, top))).all(axis=1)
    facing = mesh.normals @ pose[:3, 2]
    if face.curved is None:
        in_plane = np.maximum(high_mm[:, 2], -low_mm[:, 2]) < _IN_PLANE_MM
        return np.flatnonzero(near & in_plane & (facing > _PARALLEL_COS))
    # Rays at the triangles find the small ones, and rays at the area those that overhang it.
    across = np.linspace((left, bottom), (right, top), _RAYS_ACROSS).T
    aims_mm = np.vstack([
        corners_mm[near & (facing > 0), :, :2].mean(axis=1),
        np.dstack(np.meshgrid(*across)).reshape(-1, 2),
    ])  # fmt: skip
    step_mm = max(right - left, top - bottom) / (4 * _RAYS_ACROSS)
    rim_mm = shapely.get_coordinates(area.boundary.segmentize(step_mm))
    aims_mm = np.vstack([aims_mm[shapely.contains_xy(area, aims_mm)], rim_mm])
    starts_mm = transform_points(pose, aims_mm) + face.curved.top_mm * pose[:3, 2]
    met = np.unique(mesh.cast(starts_mm, -pose[:3, 2])[0])
    return np.asarray(met[met >= 0])


def side_json(side: SideShape) -> dict[str, Any]:
    vertices_mm, corners, kept = _thinned(side.mesh)
    numbers = np.cumsum(kept) - 1
    return {
        "name": side.name,
        "flat": side.is_flat,
        "low": side.mesh.bounds_mm[0].round(2).tolist(),
        "high": side.mesh.bounds_mm[1].round(2).tolist(),
        "vertices": vertices_mm.round(2).ravel().tolist(),
        "triangles": corners[kept].ravel().tolist(),
        "faces": [
            {
                "name": each.name,
                "side": each.side,
                "bounds": each.bounds,
                "face_from_table": each.face_from_table[:3].round(6).tolist(),
                "area": rings_of(each.area),
                "excluded": rings_of(each.excluded),
                "coarse": rings_of(each.coarse),
                "triangles": numbers[each.triangles[kept[each.triangles]]].tolist(),
            }
            for each in side.faces
        ],
    }


def _thinned(mesh: Mesh) -> tuple[Array, Array, Array]:
    """Vertices, corners and which triangles are left, once near vertices are merged enough."""
    vertices_mm, corners = mesh.vertices_mm, mesh.corners
    kept = np.ones(len(corners), bool)
    cell_mm = np.sqrt(mesh.areas_mm2.sum() / MOST_TRIANGLES) / 2
    while kept.sum() > MOST_TRIANGLES:
        cells = ((mesh.vertices_mm - mesh.bounds_mm[0]) / cell_mm).astype(np.intp)
        keys = np.ravel_multi_index(tuple(cells.T), cells.max(axis=0) + 1)
        _, merged, counts = np.unique(keys, return_inverse=True, return_counts=True)
        sums_mm = [np.bincount(merged, axis) for axis in mesh.vertices_mm.T]
        vertices_mm, corners = np.column_stack(sums_mm) / counts[:, None], merged[mesh.corners]
        kept = (corners != np.roll(corners, 1, axis=1)).all(axis=1)
        cell_mm *= 1.3
    return vertices_mm, corners, kept
