"""How a part's faces lie to one another, and how far apart places are along its surface."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cell.configuration.recipe import Recipe
from cell.configuration.surface import mesh_of
from cell.geometry.transforms import Array, unit
from cell.inspection.grid import FaceGrid

_OPPOSED_COS = -0.5
_PARALLEL_SIN = 1e-3
_MOST_STRETCH = 1000
_SAMPLE_STEP_PX = 8
_ABOVE_MM = 0.5


@dataclass(frozen=True, eq=False)
class SurfacePoint:
    """In the table's frame, as the first side lies."""

    face: str
    point_mm: Array
    normal: Array


class PartSurface:
    def __init__(self, grids: Mapping[str, FaceGrid], recipe: Recipe | None = None) -> None:
        """Without a recipe, the faces are of one side, and the curved ones of one surface."""
        self.grids, self._recipe = grids, recipe
        sides = enumerate(recipe.sides if recipe else ())
        self._sides = {face.name: number for number, side in sides for face in side.faces}

    def points_mm(self, face: str, cells: Array) -> Array:
        points_mm = self.grids[face].points_mm(cells)
        if self._recipe and self._is_turned(face):
            return mesh_of(self._recipe, self._recipe.sides[0]).turned(points_mm)
        return points_mm

    def point(self, face: str, cell: Array) -> SurfacePoint:
        (normal,) = self.grids[face].normals(cell[None])
        turn = (-1, 1, -1) if self._is_turned(face) else 1
        return SurfacePoint(face, self.points_mm(face, cell[None])[0], normal * turn)

    def whole_face(self, face: str) -> str:
        """The same for all curved faces that were cut from one smooth surface."""
        return self._whole_faces.get(face, face)

    def are_neighbours(self, one: SurfacePoint, other: SurfacePoint) -> bool:
        """Places on a part's front and back are not, however thin it is."""
        if self._sides.get(one.face) == self._sides.get(other.face):
            return True
        if self._recipe is None or self._recipe.mesh is None:
            return False
        opposed = one.normal @ other.normal < _OPPOSED_COS
        return not opposed or self.whole_face(one.face) == self.whole_face(other.face)

    def _is_turned(self, face: str) -> bool:
        return bool(self._recipe and self._recipe.mesh and self._sides[face])

    @cached_property
    def _whole_faces(self) -> dict[str, str]:
        curved = [name for name, grid in self.grids.items() if grid.face.curved]
        if self._recipe is None or not curved:
            return dict.fromkeys(curved, min(curved, default=""))
        mesh = mesh_of(self._recipe, self._recipe.sides[0])
        smooth_piece = mesh.groups(~mesh.sharp_edges)
        wholes: list[tuple[set[str], set[int]]] = []
        for name in curved:
            grid = self.grids[name]
            cells = np.argwhere(grid.own)[:: _SAMPLE_STEP_PX**2, ::-1].astype(float)
            normals = grid.normals(cells) * ((-1, 1, -1) if self._is_turned(name) else 1)
            triangles, _ = mesh.cast(self.points_mm(name, cells) + _ABOVE_MM * normals, -normals)
            names, pieces = {name}, set(smooth_piece[triangles[triangles >= 0]].tolist())
            for joined in [each for each in wholes if each[1] & pieces]:
                wholes.remove(joined)
                names, pieces = names | joined[0], pieces | joined[1]
            wholes.append((names, pieces))
        return {name: min(names) for names, _ in wholes for name in names}


def unrolled_mm(origin: SurfacePoint, points_mm: Array, normals: Array) -> tuple[Array, Array]:
    """Where places lie, x and y, once the surface is laid flat around the origin.

    At least as far as the straight line to each, and at most as far as over a sharp edge halfway.
    """
    normal, offsets_mm = origin.normal, points_mm - origin.point_mm
    bends = np.cross(normal, normals)
    edges = unit(bends) * (np.linalg.norm(bends, axis=1, keepdims=True) > _PARALLEL_SIN)
    along_mm = edges * np.vecdot(offsets_mm, edges)[:, None]
    across_mm = offsets_mm - along_mm
    x = unit(np.cross(normal, np.eye(3)[np.abs(normal).argmin()]))
    plane = np.column_stack([x, np.cross(normal, x)])
    # A place straight below the origin lies beyond the edge that its normal leans over.
    onwards = unit(across_mm @ plane + 1e-6 * (normals @ plane) + 1e-9)
    flat_mm = onwards * np.linalg.norm(across_mm, axis=1, keepdims=True)
    half_turn_cos = np.sqrt(np.clip((1 + normals @ normal) / 2, _MOST_STRETCH**-2, 1))
    return along_mm @ plane + flat_mm, along_mm @ plane + flat_mm / half_turn_cos[:, None]
