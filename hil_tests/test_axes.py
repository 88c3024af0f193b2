"""The arm and the turntable. The camera is the gauge, since encoders miss play and vibration."""

import asyncio
import math
from typing import Any

import numpy as np
import pytest

from cell.control.attended import Halt
from drivers.axis.profile import travel_time_s
from hil_tests.bench import Bench, NotApplicable
from hil_tests.contracts import arm, turntable
from hil_tests.contracts.axis import AxisBench
from hil_tests.gauges import CameraProbe, shift_px, shortest_wait_s, under_lamps, with_margin_s
from hil_tests.marks import Check, device, each_axis, each_check
from hil_tests.moving import axis_bench, describe, moving

_AT_REST_S = 1.5
_CRAWL_S = 25
_REACTION_S = 12
_BRAKING_S = 0.7
_WATCHED_S = 1.5
_POLL_S = 0.01
_SHORTEST_MOVE_S = 0.5
_HALTS = {
    Halt.STOP_BUTTON: ("press stop", "press stop", None),
    Halt.DOOR: ("open the door, and stay outside", "open", ("Close the door", "close")),
    Halt.EMERGENCY_STOP: (
        "press the emergency stop",
        "estop",
        ("Release the emergency stop", "unlatch"),
    ),
}


@device("arm")
@each_check(arm.CHECKS)
async def test_arm_contract(bench: Bench, check: Check) -> None:
    async with moving(bench, describe(bench, "arm", "slowly")):
        await check(await axis_bench(bench, "arm"))


@device("turntable")
@each_check(turntable.CHECKS)
async def test_turntable_contract(bench: Bench, check: Check) -> None:
    async with moving(bench, describe(bench, "turntable", "slowly")):
        await check(await axis_bench(bench, "turntable"))


@each_axis
async def test_repeatability(bench: Bench, role: str) -> None:
    async with moving(bench, describe(bench, role, "AT FULL SPEED")):
        axis = await axis_bench(bench, role, full_speed=True)
        probe, pictures = await _at_the_middle(bench, axis), []
        for count in range(bench.limits.returns):
            await _come_back(axis, count)
            await asyncio.sleep(_AT_REST_S)
            pictures.append(await probe.look())
    worst_px = max(shift_px(pictures[0], picture) for picture in pictures[1:])
    bench.measured(f"worst of {len(pictures)} returns", worst_px, "px", "repeatability_px")


@each_axis
async def test_settling(bench: Bench, role: str) -> None:
    async def suffices(wait_s: float) -> bool:
        for side in range(2):
            await _come_back(axis, side)
            await asyncio.sleep(wait_s)
            # Several, since one frame can catch a swing as it passes through the middle.
            first, *later = [await probe.look() for _ in range(3)]
            await asyncio.sleep(_AT_REST_S / 2)
            later.append(await probe.look())
            if max(shift_px(first, picture) for picture in later) > bench.limits.still_px:
                return False
        return True

    async with moving(bench, describe(bench, role, "AT FULL SPEED")):
        axis = await axis_bench(bench, role, full_speed=True)
        probe = await _at_the_middle(bench, axis)
        wait_s = await shortest_wait_s(suffices, getattr(bench.settings, role).settle_s)
    bench.measured("arrived to still", wait_s, "s", f"{role}.settle_s")
    if math.isfinite(wait_s):
        bench.suggest(f"{role}.settle_s", with_margin_s(wait_s))


@device("arm")
async def test_braking_from_full_speed(bench: Bench) -> None:
    """The contract's stops are too brief to leave the path, or to outlast the arm's watchdog."""
    async with moving(bench, describe(bench, "arm", "AT FULL SPEED")):
        axis = await axis_bench(bench, "arm", full_speed=True)
        travel_deg = await axis.distance_deg(axis.there_deg)
        if travel_time_s(travel_deg, axis.speed_deg_s, axis.accel_deg_s2) < _SHORTEST_MOVE_S:
            raise NotApplicable("the recipe's first move is too brief to be stopped")
        tasks = [asyncio.create_task(axis.move_to(axis.there_deg))]
        try:
            while await axis.distance_deg(axis.here_deg) < travel_deg / 8:
                if (await asyncio.wait(tasks, timeout=_POLL_S))[0]:
                    await tasks[0]
            await axis.device.stop()
        finally:
            await _end(tasks)
        await axis.require_stopped_short()


@pytest.mark.parametrize("halt", Halt, ids=str)
@each_axis
async def test_stop_in_motion(bench: Bench, role: str, halt: Halt) -> None:
    instruction, command, undo = _HALTS[halt]
    motion = f"{describe(bench, role, 'very slowly')}. When told to, {instruction}"
    async with moving(bench, motion) as watch:
        axis, probe = await axis_bench(bench, role), await under_lamps(bench)
        travel_deg = float(np.max(np.abs(np.subtract(axis.there_deg, axis.here_deg))))
        speed_deg_s = min(travel_deg / _CRAWL_S, axis.speed_deg_s)
        tasks = [asyncio.create_task(axis.move_to(axis.there_deg, speed_deg_s))]
        try:
            await asyncio.sleep(_BRAKING_S)
            seen_px = await _drift_px(probe)
            if tasks[0].done():
                await tasks[0]
            assert seen_px > bench.limits.stopped_px, f"the camera does not see the {role} move"
            watch.expected = halt
            await bench.technician.cue(instruction, command)
            try:
                await asyncio.wait_for(watch.seen.wait(), _REACTION_S)
            except TimeoutError:
                raise AssertionError(f"the panel saw nothing within {_REACTION_S} s") from None
            if halt is Halt.STOP_BUTTON:  # The others must work without being asked to.
                tasks.append(asyncio.create_task(axis.device.stop()))
            await asyncio.sleep(_BRAKING_S)
            bench.measured("motion after the stop", await _drift_px(probe), "px", "stopped_px")
            if not bench.result.measurements[-1].met:
                await _end(tasks)  # Nobody is sent to a cell that is still moving.
            if undo:
                await bench.act(f"{undo[0]}, and reset the safety circuit", undo[1])
                bench.measured("motion once cleared", await _drift_px(probe), "px", "stopped_px")
        finally:
            await _end(tasks)


async def _drift_px(probe: CameraProbe) -> float:
    before = await probe.look()
    await asyncio.sleep(_WATCHED_S)
    return shift_px(before, await probe.look())


async def _end(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def _at_the_middle(bench: Bench, axis: AxisBench[Any]) -> CameraProbe:
    await axis.move_to(_middle_deg(axis))
    return await under_lamps(bench)


async def _come_back(axis: AxisBench[Any], count: int) -> None:
    """From either end in turn, which brings out any play."""
    await axis.move_to(axis.there_deg if count % 2 else axis.here_deg)
    await axis.move_to(_middle_deg(axis))


def _middle_deg(axis: AxisBench[Any]) -> Any:
    return np.mean([axis.here_deg, axis.there_deg], axis=0).tolist()
