"""Motion for a test: confirmed first, watched throughout, and only along the recipe's path."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import numpy as np

from cell.configuration.recipe import Position, Side
from cell.control.interlock_watch import InterlockWatch
from cell.control.motion import Motion
from cell.control.way_back import return_slowly
from hil_tests.bench.bench import Bench
from hil_tests.bench.results import NotApplicable
from hil_tests.contracts.axis import AxisBench

AXES = ("arm", "turntable")
_TABLE_TRAVEL_DEG = 40
_LEAST_TRAVEL_DEG = 5
_POLL_S = 0.02
_AGAIN = "Run the test again"


@asynccontextmanager
async def moving(bench: Bench, motion: str) -> AsyncIterator[InterlockWatch]:
    """Begins and, unless a halt was expected, ends at the load pose."""
    await bench.load()
    panel = await bench.device("panel")
    returning = "First the cell returns slowly to its load pose, and homes the table if need be"
    if await bench.confirm(f"{motion}. {returning}"):
        bench.reconnect_later(*AXES)  # As at a reset, so that the arm may power up.
        bench.panel_when_confirmed = await panel.read()
    watch = InterlockWatch(panel.read, bench.panel_when_confirmed, _AGAIN)
    async with asyncio.TaskGroup() as group:
        watching = group.create_task(watch.keep(_POLL_S))
        await bench.connect(*AXES)
        await watch.look()
        await _return_to_load_pose(bench, bench.recipe.sides)
        yield watch
        if watch.expected:
            bench.withdraw_confirmation()
        else:
            await _return_to_load_pose(bench, bench.recipe.sides[:1])
        watching.cancel()


async def go_slowly(bench: Bench, *stations: Position) -> None:
    for station in stations:
        await Motion(bench.devices).move_to(station, bench.settings.recovery.speed_fraction)


def describe(bench: Bench, role: str, speed: str) -> str:
    if role == "arm":
        return f"The arm will move {speed}, between the load pose and the recipe's first station"
    return f"The table will turn {speed}, by {_TABLE_TRAVEL_DEG}° and to its home switch"


async def axis_bench(bench: Bench, role: str, full_speed: bool = False) -> AxisBench[Any]:
    """A stretch that this axis can travel alone. Call it from the load pose."""
    settings, load_pose = getattr(bench.settings, role), bench.recipe.load_pose
    here: Any
    there: Any
    if role == "arm":
        first = bench.recipe.path(bench.recipe.sides[0])[1]
        here, there = load_pose.joints_deg, first.joints_deg
        await go_slowly(bench, Position(table_deg=first.table_deg))
    else:  # The load pose clears every part, at any angle of the table.
        here = load_pose.table_deg
        ways = (here + _TABLE_TRAVEL_DEG, here - _TABLE_TRAVEL_DEG)
        there = max(np.clip(ways, *settings.limits_deg).tolist(), key=lambda end: abs(end - here))
    if np.max(np.abs(np.subtract(there, here))) < _LEAST_TRAVEL_DEG:
        raise NotApplicable(f"the {role} has less than {_LEAST_TRAVEL_DEG}° to travel there")
    share = 1 if full_speed else bench.settings.recovery.speed_fraction
    profile = settings.speed_deg_s * share, settings.accel_deg_s2 * share
    return AxisBench(await bench.device(role), here, there, *profile, settings.tolerance_deg)


async def _return_to_load_pose(bench: Bench, sides: tuple[Side, ...]) -> None:
    paths = [(bench.recipe, side) for side in sides]
    await return_slowly(Motion(bench.devices), paths, bench.settings, bench.recipe.load_pose)
