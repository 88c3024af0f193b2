"""Places on a mesh, each with a flat frame of its own in which a flaw or a mark is drawn."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from drivers.sim.arrays import Field, seeded
from drivers.sim.solids.shape import MeshFile, Solid, solid_of, unit

Triple = tuple[float, float, float]

_LEAST_FACING = 0.1
"""The cosine of the furthest that the surface turns within one site."""
_LIFT_MM = 0.2
_SITES = 4000


@dataclass(frozen=True)
class Site:
    """In the solid's frame, as drawn."""

    point_mm: Triple
    normal: Triple

    @property
    def axes(self) -> Field:
        """Its x, y and z, as rows."""
        normal = np.array(self.normal)
        first = np.eye(3)[int(abs(normal[0]) > 0.9)]
        along = unit(first - (first @ normal) * normal)
        return np.array([along, np.cross(normal, along), normal])

    def flattened(self, points_mm: Field, normals: Field) -> tuple[Field, Field, NDArray[np.bool_]]:
        """Points' x and y, about as far out as along the surface, and whether they belong to it."""
        x, y, z = np.moveaxis((points_mm - self.point_mm) @ self.axes.T, -1, 0)
        facing = normals @ np.array(self.normal)
        flat_mm2 = x * x + y * y + 1e-12
        # On a circle, a chord leans by half as much as the normal at its end.
        rise2 = np.minimum(z * z / flat_mm2, 1)
        allowed = np.sqrt(np.maximum(1 - facing * facing, 0) * flat_mm2) * 1.2
        on = (facing > _LEAST_FACING) & (np.abs(z) < allowed + 0.5 + 0.03 * np.sqrt(flat_mm2))
        stretch = 1 + rise2 * (2 / 3 - 0.1 * rise2)
        return (x * stretch).astype(np.float32), (y * stretch).astype(np.float32), on

    def under(self, solid: Solid, places_mm: Field) -> Field | None:
        """The points straight below these places, or None unless the site holds them all."""
        height_mm = 1 + float(np.linalg.norm(places_mm, axis=1).max())
        starts_mm = self.point_mm + np.c_[places_mm, np.full(len(places_mm), height_mm)] @ self.axes
        down = -np.array(self.normal)
        met, away_mm, normals = solid.cast(starts_mm, down)
        points_mm = starts_mm + away_mm[:, None] * down
        holds = met & self.flattened(points_mm, normals)[2] & (normals @ down < -0.6)
        return points_mm if holds.all() else None


def site_at(solid: Solid, point_mm: Field) -> Site:
    """The nearest place of the surface."""
    from trimesh.triangles import closest_point, points_to_barycentric

    triangles_mm = solid.triangles_mm
    nearest_mm = closest_point(triangles_mm, np.tile(point_mm, (len(triangles_mm), 1)))
    one = [np.nanargmin(np.linalg.norm(nearest_mm - point_mm, axis=1))]
    (weights,) = points_to_barycentric(triangles_mm[one], nearest_mm[one])
    return site_of(nearest_mm[one[0]], unit(weights @ solid.normals[one[0]]))


def site_of(point_mm: Field, normal: Field) -> Site:
    (x, y, z), (a, b, c) = point_mm.tolist(), normal.tolist()
    return Site((x, y, z), (a, b, c))


@lru_cache(maxsize=2)
def open_surface(mesh: MeshFile) -> tuple[Field, Field, float]:
    """Points and normals spread over what faces neither the table nor the part, and its mm²."""
    solid, rng = solid_of(mesh), seeded("sites")
    chosen = rng.choice(len(solid.areas_mm2), _SITES, p=solid.areas_mm2 / solid.areas_mm2.sum())
    weights = rng.dirichlet((1, 1, 1), _SITES)
    points_mm = np.einsum("nk,nkc->nc", weights, solid.triangles_mm[chosen])
    normals = unit(np.einsum("nk,nkc->nc", weights, solid.normals[chosen]))
    is_open = ~solid.blocks(points_mm + _LIFT_MM * normals, normals)
    is_open &= (normals[:, 2] > -0.1) | (mesh.sides == 2)
    return points_mm[is_open], normals[is_open], float(is_open.mean() * solid.areas_mm2.sum())
