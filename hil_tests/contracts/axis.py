"""What the arm and the turntable promise alike. These checks MOVE the device.

Each takes a device that is ready to move, and leaves it so, at `here_deg`.
"""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from drivers.arm.interface import Arm, ArmState, Joints
from drivers.turntable.interface import Turntable
from hil_tests.contracts import require_refusal

_Axis = TypeVar("_Axis", Arm, Turntable)
_PATIENCE_S = 30


@dataclass(frozen=True)
class AxisBench(Generic[_Axis]):
    device: _Axis
    here_deg: Joints | float
    there_deg: Joints | float
    """The straight line between the two must be clear, and at least 5° long."""
    speed_deg_s: float
    accel_deg_s2: float
    tolerance_deg: float = 0.1

    async def move_to(self, target_deg: Any, speed_deg_s: float | None = None) -> None:
        speed_deg_s = self.speed_deg_s if speed_deg_s is None else speed_deg_s
        await self.device.move_to(target_deg, speed_deg_s, self.accel_deg_s2)

    async def position_deg(self) -> Joints | float:
        state = await self.device.read()
        return state.joints_deg if isinstance(state, ArmState) else state.angle_deg

    async def distance_deg(self, target_deg: Joints | float) -> float:
        return _apart_deg(await self.position_deg(), target_deg)

    async def require_still_at(self, target_deg: Joints | float) -> None:
        assert not (await self.device.read()).moving, "it is still moving"
        error_deg = await self.distance_deg(target_deg)
        assert error_deg <= self.tolerance_deg, f"it is {error_deg:.3g}° from where it should be"

    async def require_stopped_short(self) -> None:
        """And on its line, from where it can return."""
        assert not (await self.device.read()).moving, "it is still moving after a stop"
        stopped_deg = await self.position_deg()
        assert await self.distance_deg(self.there_deg) > 1, "it went on to its target"
        line = np.subtract(self.there_deg, self.here_deg)
        covered = _apart_deg(stopped_deg, self.here_deg) / np.max(np.abs(line))
        await asyncio.sleep(0.2)
        await self.require_still_at(stopped_deg)
        await self.require_still_at(self.here_deg + covered * line)
        await self.move_to(self.here_deg)
        await self.require_still_at(self.here_deg)

    @contextlib.asynccontextmanager
    async def under_way(self) -> AsyncIterator[asyncio.Task[None]]:
        """A move to `there_deg` that has visibly begun, slow enough to take three seconds."""
        speed_deg_s = min(self.speed_deg_s, _apart_deg(self.here_deg, self.there_deg) / 3)
        move = asyncio.create_task(self.move_to(self.there_deg, speed_deg_s))
        try:
            async with asyncio.timeout(_PATIENCE_S):
                while await self.distance_deg(self.here_deg) < 2 * self.tolerance_deg:
                    if (await asyncio.wait([move], timeout=0.05))[0]:
                        await move
                        raise AssertionError("the move ended without moving")
            yield move
        finally:
            move.cancel()
            await asyncio.gather(move, return_exceptions=True)


def _apart_deg(one: Joints | float, other: Joints | float) -> float:
    return float(np.max(np.abs(np.subtract(one, other))))


async def check_it_is_there_when_a_move_returns(bench: AxisBench[Any]) -> None:
    for target_deg in (bench.there_deg, bench.there_deg, bench.here_deg):
        await bench.move_to(target_deg)
        await bench.require_still_at(target_deg)


async def check_cancelling_stops_it_on_its_line(bench: AxisBench[Any]) -> None:
    async with bench.under_way():
        assert (await bench.device.read()).moving, "it does not report that it moves"
    for _ in range(_PATIENCE_S * 20):
        if not (await bench.device.read()).moving:
            break
        await asyncio.sleep(0.05)
    await bench.require_stopped_short()


async def check_a_stop_ends_the_move_for_good(bench: AxisBench[Any]) -> None:
    async with bench.under_way() as move:
        await require_refusal(bench.move_to(bench.here_deg), "a second move at once")
        await bench.device.stop()
        assert not (await bench.device.read()).moving, "stop returned before it was still"
        await require_refusal(move, "a move that was stopped")
    await bench.require_stopped_short()


async def check_nonsense_moves_nothing(bench: AxisBench[Any]) -> None:
    nowhere = np.multiply(bench.there_deg, math.nan).tolist()
    await require_refusal(bench.move_to(nowhere), "a target that is not a number")
    for speed_deg_s in (0, -1, math.nan):
        await require_refusal(bench.move_to(bench.there_deg, speed_deg_s), f"speed {speed_deg_s}")
    await bench.device.stop()
    await bench.require_still_at(bench.here_deg)


CHECKS = (
    check_it_is_there_when_a_move_returns,
    check_cancelling_stops_it_on_its_line,
    check_a_stop_ends_the_move_for_good,
    check_nonsense_moves_nothing,
)
