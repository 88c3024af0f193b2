"""Points spread evenly over triangles, which stand for them however long and thin they are."""

from dataclasses import dataclass

import numpy as np

from cell.geometry.mesh import Mesh
from cell.geometry.transforms import Array

_STRIDES = (0.7548776662466927, 0.5698402909980532)
"""Of the R2 sequence, which leaves no clumps."""


@dataclass(frozen=True, eq=False)
class Samples:
    triangles: Array
    points_mm: Array
    normals: Array
    each_mm2: float

    @property
    def area_mm2(self) -> float:
        return len(self.triangles) * self.each_mm2

    def __getitem__(self, which: Array) -> "Samples":
        return Samples(
            self.triangles[which], self.points_mm[which], self.normals[which], self.each_mm2
        )

    def turned_over(self, mesh: Mesh) -> "Samples":
        normals = self.normals * (-1, 1, -1)
        return Samples(self.triangles, mesh.turned(self.points_mm), normals, self.each_mm2)


def sample(mesh: Mesh, triangles: Array, count: int) -> Samples:
    running_mm2 = np.cumsum(mesh.areas_mm2[triangles])
    steps = np.arange(count) + 0.5
    triangles = triangles[np.searchsorted(running_mm2, steps / count * running_mm2[-1])]
    shares = (steps[:, None] * _STRIDES) % 1
    shares = np.where(shares.sum(axis=1, keepdims=True) > 1, 1 - shares, shares)
    weights = np.column_stack([shares, 1 - shares.sum(axis=1)])
    points_mm = np.einsum("nk,nkc->nc", weights, mesh.triangles_mm[triangles])
    normals = mesh.smooth_normals(triangles, points_mm)
    return Samples(triangles, points_mm, normals, float(running_mm2[-1] / count))
