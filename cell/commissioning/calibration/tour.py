"""Stations around a target, worked out from where the arm stands and the nominal geometry."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import Field
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from cell.commissioning.calibration.fitting import about_z, carried, rigid, separation
from cell.commissioning.calibration.report import CalibrationError
from cell.configuration.calibration import Calibration
from cell.configuration.needs import beyond_limits
from cell.configuration.recipe import Station
from cell.configuration.schema import Section
from cell.configuration.settings import Settings
from cell.seeing.pixels import Matrix
from cell.sequencing.motion import Position
from drivers.arm.interface import ArmState
from drivers.arm.ur_models import MODELS, UrModel

CLEARANCE_MM = 60
"""Of the flange, the camera and the LCD's picture above the target's plane, along every move."""
_MOST_SWING_DEG = 60
_RETREATS_MM = (0, 25, 50, 75, 100, 150)
_PATH_STEP_DEG = 2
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
    stations: tuple[Station, ...] = Field(min_length=1, max_length=200)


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
    start: Position,
    aims: Sequence[Aim],
    nominal: Calibration,
    settings: Settings,
    height_mm: float,
    distance_mm: float,
) -> list[Station]:
    """Each station can be reached from the one before it, and left straight for the start."""
    arm = None
    if start.arm and nominal.camera.mount == "flange":
        arm = _ArmPlanner(start.arm, nominal, settings, height_mm, distance_mm)
    stations = []
    for aim in aims:
        joints_deg = arm.reach(aim) if arm else None
        if arm is None or joints_deg:
            stations.append(
                Station(joints_deg=joints_deg, table_deg=_table_angle(aim.table_deg, settings))
            )
    if len(stations) < 2 / 3 * len(aims):
        raise CalibrationError(
            f"Only {len(stations)} of {len(aims)} poses are within the arm's limits and clear of"
            f" the table. Try another --distance-mm, {_TEACH}"
        )
    return list(dict.fromkeys(stations))


def _table_angle(wanted_deg: float, settings: Settings) -> float | None:
    if settings.turntable is None:
        return None
    low_deg, high_deg = settings.turntable.limits_deg
    span_deg = min(high_deg - low_deg, 360)
    return round(float(np.clip(0, low_deg, high_deg - span_deg)) + wanted_deg / 360 * span_deg, 2)


class _ArmPlanner:
    def __init__(
        self,
        start: ArmState,
        nominal: Calibration,
        settings: Settings,
        height_mm: float,
        distance_mm: float,
    ) -> None:
        self._settings, self._distance_mm = settings, distance_mm
        self._model = _model_of(start)
        self._start_deg = self._last_deg = np.array(start.joints_deg)
        self._flange_from_camera = nominal.camera.pose.matrix()
        lift = rigid(np.zeros(3), np.array([0, 0, height_mm]))
        self._plane_from_base = np.linalg.inv(nominal.table.matrix() @ lift)
        self._head_mm = _head_points(nominal)
        self._first_view = self._plane_from_base @ start.base_from_flange @ self._flange_from_camera
        axis, place_mm = self._first_view[:3, 2], self._first_view[:3, 3]
        aimed = -axis @ place_mm > np.cos(np.radians(_MOST_AIM_ERROR_DEG)) * np.linalg.norm(
            place_mm
        )
        if not (aimed and self._clear(self._start_deg, self._start_deg)):
            raise CalibrationError(
                "By the calibration file, the camera does not look at the table from"
                f" {CLEARANCE_MM} mm or more above it. Bring the arm to the load pose, correct the"
                f" file's nominal poses, {_TEACH}"
            )

    def reach(self, aim: Aim) -> tuple[float, ...] | None:
        """Backs away along the line of sight until the head is clear."""
        turn = rigid(np.radians([*aim.tilt_deg, 0]), np.zeros(3))
        view = about_z(aim.yaw_deg) @ turn @ self._first_view
        for retreat_mm in _RETREATS_MM:
            looked_at_mm = self._distance_mm * np.array([*aim.offset, 0])
            view[:3, 3] = looked_at_mm - view[:3, 2] * (
                self._distance_mm * aim.distance + retreat_mm
            )
            joints_deg = self._solve(view @ np.linalg.inv(self._flange_from_camera))
            if joints_deg is None or not self._allowed(joints_deg):
                return None
            if self._clear(self._last_deg, joints_deg) and self._clear(joints_deg, self._start_deg):
                self._last_deg = joints_deg
                return tuple(joints_deg.tolist())
        return None

    def _solve(self, plane_from_flange: Matrix) -> Matrix | None:
        """By descent from the start, which keeps the shoulder, elbow and wrist on their sides."""
        goal_from_base = np.linalg.inv(plane_from_flange) @ self._plane_from_base

        def miss(joints_deg: Matrix) -> Matrix:
            off = goal_from_base @ self._model.base_from_flange(joints_deg.tolist())
            return np.append(off[:3, 3], 300 * Rotation.from_matrix(off[:3, :3]).as_rotvec())

        solution = least_squares(miss, self._start_deg, method="lm", xtol=1e-6, max_nfev=150)
        return np.round(solution.x, 2) if np.abs(solution.fun).max() < 0.1 else None

    def _allowed(self, joints_deg: Matrix) -> bool:
        station = Station.model_construct(joints_deg=tuple(joints_deg), table_deg=None)
        return (
            np.abs(joints_deg - self._start_deg).max() <= _MOST_SWING_DEG
            and np.abs(joints_deg).max() <= 360
            and not any(beyond_limits(station, self._settings))
        )

    def _clear(self, from_deg: Matrix, to_deg: Matrix) -> bool:
        steps = 2 + int(np.abs(to_deg - from_deg).max() / _PATH_STEP_DEG)
        flanges = (self._model.base_from_flange(j) for j in np.linspace(from_deg, to_deg, steps))
        return all(
            carried(self._plane_from_base @ flange, self._head_mm)[:, 2].min() >= CLEARANCE_MM
            for flange in flanges
        )


def _model_of(state: ArmState) -> UrModel:
    """The model whose kinematics give the pose that the controller reports."""
    for model in MODELS.values():
        mm, degrees = separation(model.base_from_flange(state.joints_deg), state.base_from_flange)
        if mm < 10 and degrees < 1:
            return model
    raise CalibrationError(
        f"The arm's pose fits none of {', '.join(MODELS)}, so no moves can be planned. Check the"
        f" arm's model, {_TEACH}"
    )


def _head_points(nominal: Calibration) -> Matrix:
    points: list[Matrix] = [np.zeros((1, 3)), nominal.camera.pose.matrix()[None, :3, 3]]
    if (display := nominal.display) and display.mount == "flange":
        corners = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 1, 0]])
        size_mm = (display.width_mm, display.height_mm, 0)
        points.append(carried(display.pose.matrix(), corners * size_mm))
    return np.concatenate(points)
