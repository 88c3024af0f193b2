"""Moves the arm and the table together, and believes only their measured positions."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import numpy as np

from cell.configuration.devices import AxisSettings
from cell.configuration.recipe import Position
from cell.control.deadlines import attempt_all, deadline
from cell.control.devices import Devices
from drivers.arm.interface import ArmState
from drivers.device import DeviceError
from drivers.turntable.interface import TableState

_SETTLING_POLL_S = 0.01
_SLOWEST_FRACTION = 0.02
"""An axis with little to do is slowed to keep pace with the other, but never to a crawl."""
_REMEDY = "Check that nothing blocks or moves it, then press reset"


@dataclass(frozen=True)
class AxisStates:
    arm: ArmState | None
    table: TableState | None

    @property
    def station(self) -> Position:
        """Leaves out a table that is not homed."""
        return Position.model_construct(
            joints_deg=self.arm.joints_deg if self.arm else None,
            table_deg=self.table.angle_deg if self.table and self.table.homed else None,
        )

    @property
    def moving(self) -> list[str]:
        states = {"arm": self.arm, "turntable": self.table}
        return [name for name, state in states.items() if state and state.moving]


@dataclass(frozen=True)
class _Axis:
    name: str
    key: str
    """Its field of a Station."""
    settings: AxisSettings
    move_to: Callable[..., Awaitable[None]]
    stop: Callable[[], Awaitable[None]]

    def distance_deg(self, here: Position, target: Position) -> float:
        """Zero if the target leaves this axis out; infinite if its position is not known."""
        start, end = getattr(here, self.key), getattr(target, self.key)
        if end is None:
            return 0
        if start is None or not np.isfinite(start).all():
            return math.inf
        return float(np.max(np.abs(np.subtract(end, start))))


def _within(value: float, limit: float) -> float:
    return min(max(value, _SLOWEST_FRACTION * limit), limit)


class Motion:
    def __init__(self, devices: Devices, may_move: Callable[[], bool] = lambda: True) -> None:
        """A cancellation takes a few turns to reach a nested task, so `may_move` is asked last."""
        self._may_move = may_move
        arm, table, settings = devices.arm, devices.turntable, devices.settings
        self._arm, self._table, self._settings = arm, table, settings
        self._axes: list[_Axis] = []
        if arm and settings.arm:
            self._axes += [_Axis("arm", "joints_deg", settings.arm, arm.move_to, arm.stop)]
        if table and settings.turntable:
            self._axes += [
                _Axis("turntable", "table_deg", settings.turntable, table.move_to, table.stop)
            ]

    async def enable(self) -> None:
        if self._arm and self._settings.arm:
            async with deadline("arm", "power up", self._settings.arm.connect_timeout_s):
                await self._arm.enable()

    async def measure(self) -> AxisStates:
        arm, table = None, None
        if self._arm and self._settings.arm:
            async with deadline("arm", "report its position", self._settings.arm.timeout_s):
                arm = await self._arm.read()
        if self._table and self._settings.turntable:
            timeout_s = self._settings.turntable.timeout_s
            async with deadline("turntable", "report its angle", timeout_s):
                table = await self._table.read()
        return AxisStates(arm, table)

    async def measure_still(self) -> AxisStates:
        position = await self.measure()
        if position.moving:
            raise DeviceError(position.moving[0], "is moving, and should be still", _REMEDY)
        return position

    def is_at(self, position: AxisStates, station: Position) -> bool:
        return not self._astray(position, station)

    async def confirm_at(self, station: Position) -> AxisStates:
        position = await self.measure_still()
        for axis in self._astray(position, station):
            raise self._misplaced(axis, position, station)
        return position

    async def confirm_unmoved(self, before: AxisStates) -> None:
        after = await self.measure_still()
        for axis in self._axes:
            drift_deg = axis.distance_deg(after.station, before.station)
            if drift_deg > axis.settings.still_tolerance_deg:
                problem = f"moved {drift_deg:.3g}° during the exposures"
                raise DeviceError(axis.name, problem, _REMEDY)

    async def move_to(self, station: Position, speed_fraction: float = 1) -> None:
        """Return once every axis is measured at the station, and still."""
        position = await self.measure_still()
        moves = [(axis, axis.distance_deg(position.station, station)) for axis in self._axes]
        for axis, distance_deg in moves:
            if math.isinf(distance_deg):
                raise self._misplaced(axis, position, station)
        moves = [(axis, far) for axis, far in moves if far > axis.settings.tolerance_deg / 2]
        if not moves:
            return
        # One profile for both keeps the pair on the straight line between the taught stations.
        rate = min(axis.settings.speed_deg_s / far for axis, far in moves)
        gain = min(axis.settings.accel_deg_s2 / far for axis, far in moves)
        async with asyncio.TaskGroup() as group:
            for axis, far in moves:
                speed = _within(rate * far, axis.settings.speed_deg_s)
                accel = _within(gain * far, axis.settings.accel_deg_s2)
                profile = (speed * speed_fraction, accel * speed_fraction)
                group.create_task(self._move(axis, station, far, *profile))
        await self._await_arrival(station)

    async def settle(self) -> None:
        await asyncio.sleep(max((axis.settings.settle_s for axis in self._axes), default=0))

    async def home_if_lost(self) -> None:
        table = (await self.measure_still()).table
        lost = table and not table.homed
        if self._table and self._settings.turntable and lost and self._may_move():
            timeout_s = self._settings.turntable.home_timeout_s
            async with deadline("turntable", "find its home switch", timeout_s):
                await self._table.home()

    async def stop(self) -> None:
        """Brake every axis, even if another fails to answer."""
        await attempt_all(self._stop(axis) for axis in self._axes)

    async def _move(
        self, axis: _Axis, station: Position, far_deg: float, speed: float, accel: float
    ) -> None:
        if not self._may_move():
            return
        expected_s = far_deg / speed + speed / accel
        async with deadline(axis.name, "arrive", expected_s + axis.settings.timeout_s):
            await axis.move_to(getattr(station, axis.key), speed, accel)

    async def _stop(self, axis: _Axis) -> None:
        braking_s = axis.settings.speed_deg_s / axis.settings.accel_deg_s2
        async with deadline(axis.name, "stop", braking_s + axis.settings.timeout_s):
            await axis.stop()

    async def _await_arrival(self, station: Position) -> None:
        """A driver's word is not enough, but its measurements may lag it a little."""
        now_s = asyncio.get_running_loop().time
        give_up_s = now_s() + max(axis.settings.timeout_s for axis in self._axes)
        while now_s() < give_up_s:
            position = await self.measure()
            if not position.moving and self.is_at(position, station):
                return
            await asyncio.sleep(_SETTLING_POLL_S)
        await self.confirm_at(station)

    def _astray(self, position: AxisStates, station: Position) -> list[_Axis]:
        return [
            axis
            for axis in self._axes
            if axis.distance_deg(position.station, station) > axis.settings.tolerance_deg
        ]

    def _misplaced(self, axis: _Axis, position: AxisStates, station: Position) -> DeviceError:
        error_deg = axis.distance_deg(position.station, station)
        if math.isinf(error_deg):
            return DeviceError(axis.name, "has lost its position", "Press reset, then start")
        return DeviceError(axis.name, f"is {error_deg:.3g}° from where it should be", _REMEDY)
