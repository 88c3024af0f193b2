"""The arm and the table as one machine: its poses, its reach, and the time that it takes.

A posture is six joint angles and the table's angle, in degrees.
"""

import numpy as np

from cell.configuration.calibration import Calibration
from cell.configuration.devices import ArmSettings
from cell.configuration.recipe import Position
from cell.configuration.settings import Settings
from cell.configuration.workspace import WorkspaceSettings
from cell.control.paths.errors import PlanError
from cell.geometry.transforms import Array, inverse, planar
from drivers.arm.ur_models import MODELS
from drivers.axis.profile import synchronised_time_s

_TWISTS_DEG = (90, 0, 0, 90, -90, 0)
_LIMIT_MARGIN_DEG = 1.0
_HURRIED_SHARE = 0.15
"""Of the time. The sequencer slows an axis to no less than a seventh of its pace."""


def arm_model_name(arm: ArmSettings, workspace: WorkspaceSettings) -> str:
    """Never a guess: a path that clears one arm's links may not clear another's."""
    name = getattr(arm, "model", None) or workspace.arm_model or arm.default_model
    known = ", ".join(MODELS)
    if name is None:
        raise PlanError(f"The arm's model is not stated. Set workspace.arm_model to one of {known}")
    if name not in MODELS:
        raise PlanError(f"The shape of a {name} is not known. Paths are checked only for {known}")
    return name


class Robot:
    def __init__(self, settings: Settings, calibration: Calibration) -> None:
        if settings.arm is None:
            raise PlanError("Planning needs a cell with an arm. Add `arm` to its settings")
        self._arm, self._table = settings.arm, settings.turntable
        self.has_table = settings.turntable is not None
        self.model_name = arm_model_name(settings.arm, settings.workspace)
        self._model = MODELS[self.model_name]
        self._links = np.tile(np.eye(4), (6, 1, 1))
        self._links[:, 1:3, 1:3] = planar(_TWISTS_DEG)[:, :2, :2]
        self._links[:, 0, 3], self._links[:, 2, 3] = self._model.lengths_mm, self._model.offsets_mm
        self.base_from_bench = calibration.table.matrix()
        self._flange_from_camera = calibration.camera.pose.matrix()
        self.settle_s = max(axis.settle_s for axis in (self._arm, self._table) if axis)

    def posture(self, station: Position) -> Array:
        if station.joints_deg is None:
            raise PlanError("The recipe gives no joints_deg, so it is not for a cell with an arm")
        return np.array([*station.joints_deg, station.table_deg or 0], float)

    def station(self, posture: Array) -> Position:
        *joints_deg, table_deg = (posture.round(2) + 0.0).tolist()
        return Position(joints_deg=tuple(joints_deg), table_deg=table_deg if self._table else None)

    def link_frames(self, postures: Array) -> Array:
        """The Denavit–Hartenberg frames in the base's, from the base to the flange."""
        frames = np.empty((*postures.shape[:-1], 7, 4, 4))
        frames[..., 0, :, :], steps = np.eye(4), planar(postures[..., :6]) @ self._links
        for joint in range(6):
            frames[..., joint + 1, :, :] = frames[..., joint, :, :] @ steps[..., joint, :, :]
        return frames

    def base_from_table(self, table_deg: Array | float) -> Array:
        return self.base_from_bench @ planar(table_deg)

    def table_from_camera(self, posture: Array) -> Array:
        base_from_camera = self.link_frames(posture)[-1] @ self._flange_from_camera
        return np.asarray(inverse(self.base_from_table(posture[6])) @ base_from_camera)

    def table_angles_deg(self, home: Array, step_deg: float, most_deg: float = 360) -> Array:
        if self._table is None:
            return np.zeros(1)
        angles_deg = home[6] + np.arange(-most_deg, most_deg + 1, step_deg)
        low_deg, high_deg = self._table.limits_deg
        return np.asarray(angles_deg[(low_deg <= angles_deg) & (angles_deg <= high_deg)])

    def whole_turn(self, posture: Array) -> tuple[Array, Array]:
        """The ends of a move that takes the table through every angle, while the arm stands."""
        low_deg, high_deg = self._table.limits_deg if self._table else (0, 0)
        arm_deg = posture[:6]
        return np.append(arm_deg, low_deg), np.append(arm_deg, min(high_deg, low_deg + 360))

    def reaching(
        self, table_from_camera: Array, table_deg: Array, home: Array
    ) -> tuple[Array, Array]:
        """The postures for each pair of a pose and a table angle, and the pair that each serves.

        They keep the shoulder and the elbow bent as at home, and each joint within its limits.
        """
        targets = self.base_from_table(table_deg) @ table_from_camera
        targets = targets @ inverse(self._flange_from_camera)
        solutions_deg = self._model.joints_for(targets)
        served, way = np.nonzero(np.isfinite(solutions_deg[..., 0]))
        joints_deg = solutions_deg[served, way]
        joints_deg = home[:6] + (joints_deg - home[:6] + 180) % 360 - 180
        low_deg, high_deg = np.transpose(self._arm.joint_limits_deg)
        low_deg, high_deg = low_deg + _LIMIT_MARGIN_DEG, high_deg - _LIMIT_MARGIN_DEG
        joints_deg += 360 * (joints_deg < low_deg) - 360 * (joints_deg > high_deg)
        angles_deg = np.broadcast_to(table_deg, len(targets))[served]
        postures = np.column_stack([joints_deg, angles_deg]).round(2)
        allowed = self.within_limits(postures) & (self._bends(postures) == self._bends(home)).all(
            -1
        )
        return postures[allowed], served[allowed]

    def within_limits(self, postures: Array) -> Array:
        table_limits_deg = self._table.limits_deg if self._table else (0, 0)
        low_deg, high_deg = np.transpose([*self._arm.joint_limits_deg, table_limits_deg])
        return np.asarray(((low_deg <= postures) & (postures <= high_deg)).all(axis=-1))

    def move_s(self, start: Array, end: Array) -> Array:
        """Both axes follow one trapezoid, as they do in production."""
        far_deg = np.abs(end - start)
        axes = ((self._arm, far_deg[..., :6].max(-1)), (self._table, far_deg[..., 6]))
        return synchronised_time_s(
            (its_deg, axis.speed_deg_s, axis.accel_deg_s2) for axis, its_deg in axes if axis
        )

    def ways_between(self, start: Array, end: Array) -> list[tuple[Array, Array]]:
        """The straight way and, where one axis has little to do, the two that enclose its real one.

        The sequencer never slows an axis to a crawl, so that one arrives early.
        """
        is_table = np.arange(7) == 6
        arm_s, table_s = (
            float(self.move_s(start, np.where(moving, end, start)))
            for moving in (~is_table, is_table)
        )
        if not 0 < min(arm_s, table_s) < _HURRIED_SHARE * max(arm_s, table_s):
            return [(start, end)]
        early = is_table if table_s < arm_s else ~is_table
        return [
            (start, end),
            (np.where(early, end, start), end),
            (start, np.where(early, start, end)),
        ]

    def _bends(self, postures: Array) -> Array:
        """Whether the wrist is ahead of the shoulder, and which way the elbow bends."""
        frames = self.link_frames(postures)
        ahead_mm = np.sum(frames[..., 5, :3, 3] * frames[..., 1, :3, 0], axis=-1)
        return np.stack([ahead_mm > 0, np.sin(np.radians(postures[..., 2])) > 0], axis=-1)
