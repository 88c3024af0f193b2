"""Which points of a part count as its visible surface, and on which side."""

import math
from collections.abc import Sequence

import numpy as np

from cell.geometry.mesh import Mesh
from cell.geometry.transforms import Array, unit

UNSEEN = -1
_FACES_TABLE = -math.sin(math.radians(45))
_LEANS_TO_TABLE = -math.sin(math.radians(10))
_OPENING = math.tan(math.radians(20))
_LIFT_MM = 0.1
_LEAST_RISE = 0.02
_UP = np.array([0.0, 0.0, 1.0])
_TURNED = (-1, 1, -1)


def is_visible(mesh: Mesh, points_mm: Array, normals: Array) -> Array:
    """Not turned to the table, and open straight ahead or, like a pocket's wall, to the sky."""
    visible = np.zeros(len(points_mm), bool)
    starts_mm = points_mm + _LIFT_MM * normals
    ahead = unit(np.column_stack([normals[:, :2], np.maximum(normals[:, 2], _LEAST_RISE)]))
    for ways, least_z in ((ahead, _FACES_TABLE), (unit(_UP + 0.1 * normals), _LEANS_TO_TABLE / 2)):
        asked = np.flatnonzero(~visible & (normals[:, 2] > least_z))
        asked = asked[~mesh.blocks(starts_mm[asked], ways[asked])]
        # One free line may be a chink, such as a bottle's mouth is to its floor.
        across = unit(np.cross(ways[asked], _UP + np.array([1e-6, 0, 0])))
        along = np.cross(across, ways[asked])
        for aside in (along, across, -across, -along):
            still = ~visible[asked]
            tilted = ways[asked[still]] + _OPENING * aside[still]
            tilted[:, 2] = np.maximum(tilted[:, 2], _LEAST_RISE)
            visible[asked[still]] = ~mesh.blocks(starts_mm[asked[still]], tilted)
    return visible


def sides_of(lying: Sequence[Mesh], points_mm: Array, normals: Array, given_on: int = 0) -> Array:
    """The side that answers for each point, or UNSEEN. Walls go to the first."""
    both = [(points_mm, normals), (lying[0].turned(points_mm), normals * _TURNED)]
    front, back = both[::-1] if given_on else both
    sides = np.where(is_visible(lying[0], *front), 0, UNSEEN)
    if len(lying) > 1:
        asked = np.flatnonzero((sides == UNSEEN) | (front[1][:, 2] < _LEANS_TO_TABLE))
        sides[asked[is_visible(lying[1], back[0][asked], back[1][asked])]] = 1
    return sides
