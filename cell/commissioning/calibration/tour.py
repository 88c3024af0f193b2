"""Stations around a target, worked out from where the arm stands and the nominal geometry."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from cell.commissioning.calibration.errors import CalibrationError
from cell.configuration.calibration import Calibration
from cell.configuration.recipe import Position
from cell.configuration.schema import Section
from cell.configuration.settings import Settings
from cell.control.motion import AxisStates
from cell.control.paths import NOMINAL_MARGIN_MM, PathChecker, Robot
from cell.geometry.mesh import SIZES_MM, rectangle
from cell.geometry.transforms import from_rotvec, planar, separation
from drivers.arm.interface import ArmState

_MOST_SWING_DEG = 60
_RETREATS_MM = (0, 25, 50, 75, 100, 150)
_MOST_AIM_ERROR_DEG = 25
_TEACH = "or list taught poses in a --stations file"


@dataclass(frozen=True)
class Aim:
    """A view of the target, relative to the one that the arm starts with."""

    tilt_deg: tuple[float, float]
    yaw_deg: float
    distance: float
    """In working distances."""
    offset: tuple[float, float]
    """Of the point looked at, in working distances."""
    table_deg: float = 0


class TaughtStations(Section):
    stations: tuple[Position, ...] = Field(min_length=1, max_length=200)


def varied_aims(count: int, tilt_deg: float, yaw_deg: float, turns_table: bool) -> list[Aim]:
    """Tilt, yaw, distance and table angle change at different rates, so none mimics another."""
    aims = []
    for share in np.arange(count) / count:
        once, twice, thrice = 2 * np.pi * share * np.array([1, 2, 3])
        aims.append(
            Aim(
                (tilt_deg * np.cos(twice), tilt_deg * np.sin(twice)),
                yaw_deg * np.sin(once),
                1.15 - 0.15 * np.cos(thrice),
                (0.12 * np.sin(thrice), 0.08 * np.cos(once)),
                360 * share * turns_table,
            )
        )
    return aims


def plan_tour(
    start: AxisStates,
    aims: Sequence[Aim],
    nominal: Calibration,
    settings: Settings,
    height_mm: float,
    distance_mm: float,
) -> list[Position]:
    """Each station can be reached from the one before it, and left straight for the start."""
    arm = None
    if start.arm and nominal.camera.mount == "flange":
        arm = _ArmPlanner(start.arm, nominal, settings, height_mm, distance_mm)
    stations = []
    for aim in aims:
        joints_deg = arm.reach(aim) if arm else None
        if arm is None or joints_deg:
            stations.append(
                Position(joints_deg=joints_deg, table_deg=_table_angle(aim.table_deg, settings))
            )
    if len(stations) < 2 / 3 * len(aims):
        raise CalibrationError(
            f"Only {len(stations)} of {len(aims)} poses are within the arm's limits and clear of"
            f" the table and obstacles. Try another --distance-mm, {_TEACH}"
        )
    return list(dict.fromkeys(stations))


def _table_angle(wanted_deg: float, settings: Settings) -> float | None:
    if settings.turntable is None:
        return None
    low_deg, high_deg = settings.turntable.limits_deg
    span_deg = min(high_deg - low_deg, 360)
    return round(float(np.clip(0, low_deg, high_deg - span_deg)) + wanted_deg / 360 * span_deg, 2)


class _ArmPlanner:
    """Treats the target as covering the whole table, so that the table's angle does not matter."""

    def __init__(
        self,
        start: ArmState,
        nominal: Calibration,
        settings: Settings,
        height_mm: float,
        distance_mm: float,
    ) -> None:
        self._robot, self._height_mm, self._distance_mm = (
            Robot(settings, nominal),
            height_mm,
            distance_mm,
        )
        self._start = self._last = np.array([*start.joints_deg, _table_angle(0, settings) or 0])
        room = settings.workspace
        room = room.model_copy(update={"clearance_mm": room.clearance_mm + NOMINAL_MARGIN_MM})
        side_mm = float(np.clip(2 * room.table_radius_mm, *SIZES_MM))
        target = rectangle(side_mm, side_mm, height_mm)
        self._clearance = PathChecker(self._robot, nominal, room, target, np.eye(4)[None])
        self._first_view = self._robot.table_from_camera(self._start)
        self._require_sound_start(start)

    def reach(self, aim: Aim) -> tuple[float, ...] | None:
        """Backs away along the line of sight until the way is clear."""
        turn = from_rotvec(np.radians([*aim.tilt_deg, 0]))
        view = planar(aim.yaw_deg) @ turn @ self._first_view
        looked_at_mm = np.append(self._distance_mm * np.array(aim.offset), self._height_mm)
        for retreat_mm in _RETREATS_MM:
            view[:3, 3] = looked_at_mm - view[:3, 2] * (
                self._distance_mm * aim.distance + retreat_mm
            )
            postures, _ = self._robot.reaching(view[None], self._start[6:], self._start)
            near = postures[np.abs(postures - self._start).max(axis=1) <= _MOST_SWING_DEG]
            for posture in near[self._clearance.is_clear(near)]:
                if not any(
                    self._clearance.conflict(posture, end) for end in (self._last, self._start)
                ):
                    self._last = posture
                    return tuple(posture[:6].tolist())
        return None

    def _require_sound_start(self, start: ArmState) -> None:
        mm, degrees = separation(self._robot.link_frames(self._start)[-1], start.base_from_flange)
        if mm > 10 or degrees > 1:
            raise CalibrationError(
                f"The arm's pose is not that of a {self._robot.model_name}, so no moves can be"
                f" planned. Check the arm's model, {_TEACH}"
            )
        axis, place_mm = self._first_view[:3, 2], self._first_view[:3, 3] - (0, 0, self._height_mm)
        problem = self._clearance.conflict(self._start, self._start)
        if -axis @ place_mm < np.cos(np.radians(_MOST_AIM_ERROR_DEG)) * np.linalg.norm(place_mm):
            problem = "the camera does not look at the table"
        if problem:
            raise CalibrationError(
                f"By the calibration file, {problem}. Bring the arm to the load pose, correct the"
                f" file's nominal poses, {_TEACH}"
            )
