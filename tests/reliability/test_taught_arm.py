"""The whole daemon with a robot that keeps its own program. A failure names its seed."""

import asyncio
from contextlib import asynccontextmanager

import numpy as np
import pytest

from cell.control.state_machine import State
from cell.control.taught_motion import TaughtMotion
from cell.records.replay import StoredInspection
from drivers.sim.optics.kinematics import base_from_flange
from tests.reliability.plant import plant_running
from tests.reliability.shift import counts_of
from tests.reliability.taught_shift import refitting, work_taught_shift
from tests.virtual_time import run_virtually, virtually


@pytest.mark.parametrize(
    "seeds", [range(4), pytest.param(range(4, 2000), marks=pytest.mark.acceptance)], ids=len
)
def test_the_promises_hold_through_seeded_shifts(seeds):
    counts = counts_of(seeds, lambda seed: run_virtually(work_taught_shift(seed))[1])
    assert min(counts[each] for each in ("OK", "NOK", "ERROR", "EXECUTE", "device_fault")) > 0


async def rest(plant):
    await asyncio.sleep(0.5)  # The panel is read five times a second.
    await plant.rest()


async def press(plant, *buttons):
    for button in buttons:
        plant.tap(button)
        await rest(plant)


@asynccontextmanager
async def ready_plant(reports_pose=True):
    async with refitting(reports_pose) as fit, plant_running(sides=1, before=fit) as plant:
        await rest(plant)
        await press(plant, "reset")
        await plant.load(plant.new_piece())
        await rest(plant)
        yield plant


async def start_until(plant, condition):
    plant.tap("start")
    async with asyncio.timeout(10):
        while not condition():  # noqa: ASYNC110 - time is virtual
            await asyncio.sleep(0.005)


@pytest.mark.parametrize("reports_pose", [True, False])
@virtually
async def test_each_capture_has_the_pose_of_its_position(reports_pose):
    async with ready_plant(reports_pose) as plant:
        await press(plant, "start")
        (record,) = plant.records
        captures = list(StoredInspection.load(plant.stored, record).captures())
        path = plant.recipe.path(plant.recipe.sides[0])[:-1]
        assert record.verdict == "OK"
        for capture, position in zip(captures, path, strict=True):
            true = base_from_flange(position.joints_deg)
            assert capture.base_from_flange == pytest.approx(true, abs=0.01)


@virtually
async def test_after_a_stop_in_mid_path_only_the_pendant_brings_it_back():
    async with ready_plant() as plant:
        await start_until(plant, lambda: plant.cell.arm.true_joints_deg[0] > 0.5)
        plant.robot.automatic = False
        plant.robot.scan()
        await rest(plant)
        plant.robot.automatic, moves = True, len(plant.motions)
        await press(plant, "reset", "start")
        assert (plant.state, len(plant.motions)) == (State.ABORTED, moves)
        assert "pendant" in plant.status.machine.fault.remedy
        plant.robot.jog_to(1)
        await press(plant, "reset")
        assert plant.cell.outputs.safe_to_load


@virtually
async def test_a_position_that_was_taught_elsewhere_is_not_exposed():
    async with ready_plant() as plant:
        plant.robot.positions[2] = tuple(np.add(plant.robot.positions[2], (0.2, 0, 0, 0, 0, 0)))
        await press(plant, "start")
        assert "its position 2 is 4.3 mm and 0.20° from the" in plant.status.machine.fault.problem
        assert not any(any(exposure.joints_deg) for exposure in plant.exposures)


@pytest.mark.parametrize("trouble", ["moved", "cut", "not ready"])
@virtually
async def test_the_table_is_braked_if_the_arm_stirs_stops_or_falls_silent(trouble):
    async with ready_plant() as plant:
        table = plant.cell.turntable
        plant.cell.world.time_scale = 1.5
        await start_until(plant, lambda: table.moving)
        if trouble == "moved":
            plant.robot.jog_to(2)
        elif trouble == "not ready":
            plant.robot.automatic = False
        else:
            plant.cable.trouble = "cut"
        await rest(plant)
        assert plant.status.machine.fault.code == "arm"
        assert 0 < table.true_angle_deg < 7.5
        plant.cable.trouble = None


@virtually
async def test_an_arm_that_leaves_and_returns_between_exposures_spoils_the_part():
    async with ready_plant() as plant:
        capture = plant.cell.camera.capture

        async def with_a_trip(*arguments):
            if any(plant.cell.arm.true_joints_deg):
                for position in (3, 2):
                    plant.robot.jog_to(position)
                    await asyncio.sleep(0.11)
            return await capture(*arguments)

        plant.cell.camera.capture = with_a_trip
        await press(plant, "start")
        assert plant.status.machine.fault.problem == "arm: moved during the exposures"
        assert [record.verdict for record in plant.records] == ["ERROR"]


async def stop_briefly(robot):
    robot.automatic = False
    await asyncio.sleep(0.11)
    robot.automatic = True


@pytest.mark.parametrize("exposure", [1, 2, 3])
@virtually
async def test_a_stop_during_any_exposure_ends_the_part_even_if_it_is_cleared(exposure):
    async with ready_plant() as plant:
        capture, moves = plant.cell.camera.capture, []

        async def with_a_stop(*arguments):
            if len(plant.exposures) + 1 == exposure:
                moves.append(len(plant.motions))
                await stop_briefly(plant.robot)
            return await capture(*arguments)

        plant.cell.camera.capture = with_a_stop
        await press(plant, "start")
        assert plant.status.machine.fault.problem == "arm: was stopped, or taken out of automatic"
        assert [record.verdict for record in plant.records] == ["ERROR"]
        assert ([len(plant.motions)], len(plant.exposures)) == (moves, exposure)


@virtually
async def test_a_stop_that_is_cleared_while_the_part_is_located_resumes_nothing():
    async with ready_plant() as plant:
        plant.models.call_s = 0.5
        await start_until(plant, lambda: plant.exposures)
        await asyncio.sleep(0.1)
        await stop_briefly(plant.robot)
        await rest(plant)
        assert (plant.state, list(plant.motions)) == (State.ABORTED, [])


@virtually
async def test_a_parked_robot_need_not_be_ready_and_a_start_waits_for_it():
    async with ready_plant() as plant:
        plant.robot.automatic = False
        await asyncio.sleep(1)
        assert plant.cell.outputs.safe_to_load
        await start_until(plant, lambda: plant.state is State.STARTING)
        await asyncio.sleep(0.3)
        assert not plant.exposures
        plant.robot.automatic = True
        await rest(plant)
        assert [record.verdict for record in plant.records] == ["OK"]


def test_the_witness_notices_a_cell_that_ignores_ready(monkeypatch):
    async def stop_during_the_turn():
        async with ready_plant() as plant:
            await start_until(plant, lambda: plant.cell.turntable.moving)
            plant.robot.automatic = False
            await rest(plant)

    monkeypatch.setattr(TaughtMotion, "require_ready", lambda *_: None)
    with pytest.raises(AssertionError, match="once the robot has dropped READY"):
        run_virtually(stop_during_the_turn())
