"""Where the camera was, relative to the part, in each view of one loading.

What a calibration and the placement leave wrong is alike in every view. So the edges of all views
are fitted together, and a view that shows one straight edge, or none, gains from the others.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from cell.configuration.calibration import Calibration
from cell.configuration.recipe import Recipe, Side
from cell.geometry.transforms import Array, from_rotvec, inverse, planar, transform_points, unit
from cell.inspection.capture import Capture
from cell.inspection.registration.placement import locate_part
from cell.inspection.views import register_view

_EDGE_DOUBT_MM = 0.15
_MOST_POINTS = 150
# How far each may be off: along x, y and z in mm, then about them in radians.
_PART_DOUBT = (1, 1, 0.2, 5e-4, 5e-4, 5e-3)
_MOUNT_DOUBT = (0.2, 0.2, 0.2, 5e-4, 5e-4, 5e-4)
_VIEW_DOUBT = (0.05, 0.05, 0, 0, 0, 2e-4)
_DOUBTS = np.array([_PART_DOUBT, _MOUNT_DOUBT, _MOUNT_DOUBT, _VIEW_DOUBT])


@dataclass(frozen=True)
class _Sighting:
    camera_from_part: Array
    """As the measured axes have it."""
    frames: Array
    """From the part to where errors arise: itself, the table's mount, the camera and the face."""
    effects: Array
    """By edge point and frame: how far each of its six errors moves the point across its edge."""
    offsets_mm: Array


class Poses:
    def __init__(
        self, recipe: Recipe, calibration: Calibration, side: Side, placement: Capture
    ) -> None:
        """Raises CannotInspect."""
        self._recipe, self._calibration = recipe, calibration
        faces = {face.name: face for face in side.faces}
        self._faces = {view.name: faces[view.face] for view in side.views}
        located = locate_part(calibration, placement, side.faces[0], recipe.placement, side.edges)
        self._table_from_part = located.table_from_part
        self._sightings: dict[str, _Sighting] = {}

    def add(self, capture: Capture) -> None:
        face, placed = self._faces[str(capture.view)], self._table_from_part
        geometry, fit = register_view(capture, self._recipe, self._calibration, face, placed)
        pose = face.pose.matrix()
        camera_from_part = geometry.camera_from_face @ inverse(pose @ fit.motion)
        bench_from_part = planar(capture.table_deg or 0) @ placed
        frames = np.array([np.eye(4), bench_from_part, camera_from_part, inverse(pose)])

        used = np.flatnonzero(np.isfinite(fit.offsets_mm))
        used = used[:: 1 + len(used) // _MOST_POINTS]
        points_mm, normals = fit.contours.points_mm[used], fit.contours.normals[used]
        expected_mm = transform_points(pose, points_mm)
        seen_mm = transform_points(
            pose @ fit.motion, points_mm + fit.offsets_mm[used, None] * normals
        )
        along = normals[:, ::-1] * (1, -1) @ pose[:3, :2].T
        across = unit(np.cross(along, seen_mm - inverse(camera_from_part)[:3, 3]))
        shifting = across @ frames[:, :3, :3].swapaxes(1, 2)
        effects = np.dstack([shifting, np.cross(transform_points(frames, expected_mm), shifting)])
        self._sightings[str(capture.view)] = _Sighting(
            camera_from_part,
            frames,
            effects.swapaxes(0, 1) * _DOUBTS,
            np.vecdot(across, seen_mm - expected_mm),
        )

    def cameras_from_part(self) -> dict[str, Array]:
        sightings = self._sightings.values()
        shared = np.vstack([each.effects[:, :3].reshape(-1, 18) for each in sightings])
        effects = np.hstack([shared, block_diag(*(each.effects[:, 3] for each in sightings))])
        offsets_mm = np.concatenate([each.offsets_mm for each in sightings])
        normal = effects.T @ effects + _EDGE_DOUBT_MM**2 * np.eye(effects.shape[1])
        errors = np.linalg.solve(normal, effects.T @ offsets_mm).reshape(-1, 6)
        poses = {}
        for (view, each), own in zip(self._sightings.items(), errors[3:], strict=True):
            poses[view] = each.camera_from_part
            for frame, error in zip(each.frames, [*errors[:3], own] * _DOUBTS, strict=True):
                poses[view] = (
                    poses[view] @ inverse(frame) @ from_rotvec(error[3:], error[:3]) @ frame
                )
        return poses
