"""How high a part must stand for the head to get at its walls."""

from collections.abc import Callable

import numpy as np

from cell.commissioning.planning.cutting.samples import sample
from cell.commissioning.planning.cutting.visibility import is_visible
from cell.commissioning.planning.load_pose import choose_load_pose
from cell.commissioning.planning.scene import PlanningScene
from cell.commissioning.planning.sight import BEARINGS, DIRECTIONS_SEEN
from cell.control.paths import PlanError
from cell.geometry.mesh import Mesh
from cell.geometry.transforms import Array, planar, unit

HEIGHTS_MM = (20, 100, 150, 200, 250, 300, 350)
_SAMPLES = 150
_NEGLIGIBLE_SHARE = 0.02


def choose_height_mm(
    mesh: Mesh, scene_of: Callable[[Mesh], PlanningScene], home: Array, directions: int
) -> float:
    """The lowest from which nearly as much is in reach as from any."""
    samples = sample(mesh, np.arange(len(mesh.corners)), _SAMPLES)
    samples = samples[is_visible(mesh, samples.points_mm, samples.normals)]
    aims = np.tile(np.eye(4), (len(samples.normals), 1, 1))
    along = unit(np.cross(samples.normals, (1e-6, 0, 1)))
    across = np.cross(samples.normals, along)
    aims[:, :3] = np.stack([along, across, samples.normals, samples.points_mm], axis=-1)
    aims = aims[:, None] @ planar(np.arange(2 * BEARINGS) * 180 / BEARINGS)
    shares = []
    for height_mm in HEIGHTS_MM:
        raised = mesh.resting_at(height_mm)
        try:
            scene = scene_of(raised)
            choose_load_pose([scene], home)
        except PlanError:
            shares.append(-1.0)
            continue
        poses = aims.reshape(-1, 4, 4) @ scene.optics.spot_from_camera
        poses[:, 2, 3] += height_mm - mesh.bounds_mm[0, 2]
        free = scene.checker.head_is_clear(poses)
        free[free] = scene.reachable(poses[free], home)
        seen = free.reshape(-1, 2, BEARINGS).any(axis=1) @ (1 << np.arange(BEARINGS))
        shares.append(
            float(np.sum(DIRECTIONS_SEEN[directions, seen]) / max(len(seen), 1) / directions)
        )
        if shares[-1] == 1:
            break
    return next(
        h for h, s in zip(HEIGHTS_MM, shares, strict=False) if s >= max(shares) - _NEGLIGIBLE_SHARE
    )
