"""A six-axis arm and a turntable as one machine: where its links are, and what it can reach.

A posture is a position as an array: six joint angles and then the table's angle, in degrees.
"""

from collections.abc import Sequence

import numpy as np

from cell.geometry.transforms import Array, inverse, planar
from drivers.arm.ur_models import MODELS

_TWISTS_DEG = (90, 0, 0, 90, -90, 0)
_LIMIT_MARGIN_DEG = 1.0


class Kinematics:
    def __init__(
        self,
        model_name: str,
        joint_limits_deg: Sequence[tuple[float, float]],
        table_limits_deg: tuple[float, float] | None,
        base_from_bench: Array,
        flange_from_camera: Array,
    ) -> None:
        """The bench's coordinates are the table's at 0°. Without a turntable it has no limits."""
        self.model_name, self._model = model_name, MODELS[model_name]
        self.has_table = table_limits_deg is not None
        self._limits_deg = np.array([*joint_limits_deg, table_limits_deg or (0, 0)], float)
        self.base_from_bench, self.flange_from_camera = base_from_bench, flange_from_camera
        self._links = np.tile(np.eye(4), (6, 1, 1))
        self._links[:, 1:3, 1:3] = planar(_TWISTS_DEG)[:, :2, :2]
        self._links[:, 0, 3], self._links[:, 2, 3] = self._model.lengths_mm, self._model.offsets_mm

    def link_frames(self, postures: Array) -> Array:
        """The pose of each Denavit–Hartenberg link in the base, from the base to the flange."""
        frames = np.empty((*postures.shape[:-1], 7, 4, 4))
        frames[..., 0, :, :], steps = np.eye(4), planar(postures[..., :6]) @ self._links
        for joint in range(6):
            frames[..., joint + 1, :, :] = frames[..., joint, :, :] @ steps[..., joint, :, :]
        return frames

    def base_from_table(self, table_deg: Array | float) -> Array:
        return self.base_from_bench @ planar(table_deg)

    def table_from_camera(self, posture: Array) -> Array:
        base_from_camera = self.link_frames(posture)[-1] @ self.flange_from_camera
        return np.asarray(inverse(self.base_from_table(posture[6])) @ base_from_camera)

    def table_angles_deg(self, home: Array, step_deg: float, most_deg: float = 360) -> Array:
        if not self.has_table:
            return np.zeros(1)
        angles_deg = home[6] + np.arange(-most_deg, most_deg + 1, step_deg)
        low_deg, high_deg = self._limits_deg[6]
        return np.asarray(angles_deg[(low_deg <= angles_deg) & (angles_deg <= high_deg)])

    def whole_turn(self, posture: Array) -> tuple[Array, Array]:
        """The ends of a move that takes the table through every angle, while the arm stands."""
        low_deg, high_deg = self._limits_deg[6]
        arm_deg = posture[:6]
        return np.append(arm_deg, low_deg), np.append(arm_deg, min(high_deg, low_deg + 360))

    def reaching(
        self, table_from_camera: Array, table_deg: Array, home: Array
    ) -> tuple[Array, Array]:
        """The postures for each pair of a pose and a table angle, and the pair that each serves.

        They keep the shoulder and the elbow bent as at home, and each joint within its limits.
        """
        targets = self.base_from_table(table_deg) @ table_from_camera
        targets = targets @ inverse(self.flange_from_camera)
        solutions_deg = self._model.joints_for(targets)
        served, way = np.nonzero(np.isfinite(solutions_deg[..., 0]))
        joints_deg = solutions_deg[served, way]
        joints_deg = home[:6] + (joints_deg - home[:6] + 180) % 360 - 180
        low_deg, high_deg = self._limits_deg[:6].T
        low_deg, high_deg = low_deg + _LIMIT_MARGIN_DEG, high_deg - _LIMIT_MARGIN_DEG
        joints_deg += 360 * (joints_deg < low_deg) - 360 * (joints_deg > high_deg)
        angles_deg = np.broadcast_to(table_deg, len(targets))[served]
        postures = np.column_stack([joints_deg, angles_deg]).round(2)
        bent_alike = (self._bends(postures) == self._bends(home)).all(axis=-1)
        allowed = self.within_limits(postures) & bent_alike
        return postures[allowed], served[allowed]

    def within_limits(self, postures: Array) -> Array:
        low_deg, high_deg = self._limits_deg.T
        return np.asarray(((low_deg <= postures) & (postures <= high_deg)).all(axis=-1))

    def _bends(self, postures: Array) -> Array:
        """Whether the wrist is ahead of the shoulder, and which way the elbow bends."""
        frames = self.link_frames(postures)
        ahead_mm = np.sum(frames[..., 5, :3, 3] * frames[..., 1, :3, 0], axis=-1)
        return np.stack([ahead_mm > 0, np.sin(np.radians(postures[..., 2])) > 0], axis=-1)
