import asyncio
import contextlib
import math
import os
import signal
from pathlib import Path

import numpy as np
import pytest
from pydantic import ValidationError
from scipy.spatial.transform import Rotation
from structlog.testing import capture_logs

from drivers.arm.ur_models import MODELS, transform
from drivers.arm.ur_settings import UrSettings
from drivers.device import DeviceError
from drivers.emulators.ur_robot import NORMAL, PLAYING, POWER_OFF, PROTECTIVE_STOP, STOPPED
from drivers.sim.cell import Fault
from drivers.sim.devices.axes import PARKED_JOINTS_DEG as PARKED
from tests.drivers.rigs import ACCEL, SPEED, axis_emulator, new_cell, rigged, stays_still, under_way
from tests.support.waiting import until

FAR = (PARKED[0] - 400, *PARKED[1:])


def ur_rig(time_scale=0.1, **changes):
    cell = new_cell(time_scale)
    return rigged(cell, axis_emulator("universal_robots", cell, None), **changes)


@contextlib.asynccontextmanager
async def enabled(**changes):
    async with ur_rig(**changes) as rig:
        await rig.device.connect()
        await rig.device.enable()
        yield rig


async def caught_up(arm):
    """Packets from before a change may still be on their way to the driver."""
    for _ in range(3):
        with contextlib.suppress(DeviceError):
            await arm.read()


async def recovers(rig):
    rig.peer.robot.unlock_delay_s = 0
    await rig.device.connect()
    await rig.device.enable()
    assert not rig.cell.moving
    await rig.device.move_to(PARKED, SPEED, ACCEL)
    assert rig.cell.arm.state.joints_deg == pytest.approx(PARKED)


async def test_enabling_names_each_obstacle_and_then_sets_the_head():
    async with ur_rig() as rig:
        arm, peer, robot = rig.device, rig.peer, rig.peer.robot
        with capture_logs() as logs:
            await arm.connect()
        assert "not met real hardware" in logs[0]["event"]
        assert robot.mode == POWER_OFF

        peer.switch_mode(remote=False)
        with pytest.raises(DeviceError, match=r"Local mode.*Remote Control"):
            await arm.enable()
        peer.switch_mode(remote=True)

        rig.cell.set_estop(pressed=True)
        for attempt in (arm.enable, arm.read):
            with pytest.raises(DeviceError, match="emergency stop"):
                await attempt()
        rig.cell.set_estop(pressed=False)
        await caught_up(arm)

        peer.fieldbus_holds_inputs = True
        with pytest.raises(DeviceError, match=r"held by a fieldbus.*EtherNet/IP"):
            await arm.enable()
        peer.fieldbus_holds_inputs = False

        robot.ignores_payload = True
        with pytest.raises(DeviceError, match="reports the payload"):
            await arm.enable()
        assert robot.program == STOPPED
        robot.ignores_payload = False

        await arm.enable()
        assert robot.payload == pytest.approx([6, 0, 0.04, 0.09])
        assert robot.tool == pytest.approx([0, -0.06, 0.12, 0, 0, 0])
        assert not rig.cell.log


async def test_a_wrong_or_absent_arm_is_named():
    async with ur_rig(model="UR5e", payload_kg=4) as rig:
        with pytest.raises(DeviceError, match="is a UR10, not a UR5e"):
            await rig.device.connect()
        await rig.peer.unplug()
        with pytest.raises(DeviceError, match=r"cannot reach 127\."):
            await rig.device.connect()


async def test_moves_beyond_a_limit_never_start():
    async with enabled() as rig:
        arm, robot = rig.device, rig.peer.robot
        for move, message in [
            (((*PARKED[:5], 271), SPEED, ACCEL), "joint 6 may go from -270° to 270°, not to 271°"),
            ((PARKED[:5], SPEED, ACCEL), "6 joints, not 5"),
            ((FAR, SPEED + 1, ACCEL), "speed_deg_s must be above 0 and at most 90"),
            ((FAR, SPEED, math.inf), "accel_deg_s2"),
        ]:
            with pytest.raises(DeviceError, match=message):
                await arm.move_to(*move)
        robot.safety_limit_deg = 200
        with pytest.raises(DeviceError, match="outside the controller's safety limits"):
            await arm.move_to(FAR, SPEED, ACCEL)
        robot.speed_fraction = 0.4
        await caught_up(arm)
        with pytest.raises(DeviceError, match="slider is at 40%"):
            await arm.move_to(PARKED, SPEED, ACCEL)
        assert not rig.cell.log
        robot.speed_fraction = 1
        await caught_up(arm)
        await arm.move_to((PARKED[0] - 1, *PARKED[1:]), 25, ACCEL)
        assert rig.cell.log[-1].speed_deg_s == pytest.approx(25)


async def test_a_smaller_arm_moves_at_its_rated_speed():
    async with ur_rig(model="UR5e", payload_kg=4, speed_deg_s=180) as rig:
        rig.peer.facts["get robot model"] = "UR5"
        await rig.device.connect()
        await rig.device.enable()
        await rig.device.move_to((PARKED[0] - 1, *PARKED[1:]), 180, ACCEL)
        assert rig.cell.arm.state.joints_deg[0] == pytest.approx(PARKED[0] - 1)


async def test_a_safeguard_stop_that_clears_itself_resumes_nothing():
    async with enabled() as rig:
        move = await under_way(rig, FAR)
        rig.cell.set_door(closed=False)
        for attempt in (move, rig.device.read()):
            with pytest.raises(DeviceError, match="safeguard stop"):
                await attempt
        assert rig.peer.robot.program == STOPPED
        rig.cell.set_door(closed=True)
        assert await stays_still(rig.cell)
        with pytest.raises(DeviceError, match="safeguard stop"):
            await rig.device.move_to(PARKED, SPEED, ACCEL)
        await recovers(rig)


async def test_the_emulator_does_resume_a_move_that_nobody_ended():
    async with ur_rig() as rig:
        robot = rig.peer.robot
        robot.mode = 7
        robot.load_program()
        await until(lambda: robot.program == PLAYING)
        numbers = enumerate(np.radians([*FAR, 10, ACCEL]))
        inputs = {f"input_double_register_{n}": number for n, number in numbers}
        robot.receive(inputs | {"input_int_register_0": 1, "input_int_register_1": 1})
        await until(lambda: rig.cell.moving)
        rig.cell.set_door(closed=False)
        await until(lambda: not rig.cell.moving)
        rig.cell.set_door(closed=True)
        assert not await stays_still(rig.cell)


async def test_loading_through_the_door_is_no_fault_but_a_collision_needs_a_reset():
    async with enabled() as rig:
        arm, robot = rig.device, rig.peer.robot
        parked = (await arm.read()).base_from_flange
        rig.cell.set_door(closed=False)
        await until(lambda: robot.program == STOPPED)
        assert (await arm.read()).base_from_flange == pytest.approx(parked, abs=1e-6)
        with pytest.raises(DeviceError, match="safeguard stop"):
            await arm.enable()
        rig.cell.set_door(closed=True)
        await caught_up(arm)
        with pytest.raises(DeviceError, match="safeguard stop"):
            await arm.move_to(FAR, SPEED, ACCEL)
        await arm.enable()

        move = await under_way(rig, FAR)
        robot.unlock_delay_s = 0
        robot.bump()
        for attempt in (move, arm.read(), arm.enable()):
            with pytest.raises(DeviceError, match=r"protective stop.*what the arm touched"):
                await attempt
        await recovers(rig)


async def test_a_switch_to_local_mode_ends_the_move():
    async with enabled(watchdog_s=1) as rig:
        move = await under_way(rig, FAR)
        rig.peer.switch_mode(remote=False)
        with pytest.raises(DeviceError, match="Local mode"):
            await move
        await rig.device.stop()
        assert rig.peer.robot.program == STOPPED
        assert not rig.cell.moving
        rig.peer.switch_mode(remote=True)
        await recovers(rig)


async def test_a_long_stop_keeps_to_the_joint_path_and_trips_no_watchdog():
    async with enabled(time_scale=1, accel_deg_s2=30, watchdog_s=1) as rig:
        arm, line_deg = rig.cell.arm, np.array([-150, 20, -40, 30, 0, 60])
        move = asyncio.create_task(rig.device.move_to(tuple(PARKED + line_deg), 45, 30))
        await until(lambda: PARKED[0] - arm.state.joints_deg[0] > 30 or move.done())
        await rig.device.stop()  # From over 40°/s, which takes longer than the watchdog waits.
        with pytest.raises(DeviceError, match="stopped before it arrived"):
            await move
        covered_deg = np.subtract(arm.state.joints_deg, PARKED)
        assert covered_deg == pytest.approx(line_deg * covered_deg[0] / line_deg[0], abs=0.01)
        assert covered_deg[0] > -140
        assert (rig.peer.robot.safety_mode, rig.peer.robot.program) == (NORMAL, PLAYING)
        assert rig.peer.robot.watchdog_s == pytest.approx(1)


async def test_a_move_that_the_controller_slows_fails_before_the_arm_is_at_rest():
    """The table is stopped only once the caller hears of it."""
    async with enabled() as rig:
        arm, robot = rig.device, rig.peer.robot
        robot.speed_limit_deg_s = 1
        await arm.move_to((PARKED[0] - 0.5, *PARKED[1:]), 1, ACCEL)
        rig.cell.inject(Fault.FAILED_BRAKES)
        with pytest.raises(DeviceError, match=r"slowed it to 50%.*reduced mode"):
            await asyncio.wait_for(arm.move_to(FAR, 2, ACCEL), 8)
        assert rig.cell.moving


async def test_a_slider_that_is_lowered_in_mid_move_ends_it():
    async with enabled() as rig:
        move = await under_way(rig, FAR)
        rig.peer.robot.speed_fraction = 0.9
        with pytest.raises(DeviceError, match="slider is at 90%"):
            await move
        assert await stays_still(rig.cell)


def child_processes():
    files = Path("/proc/self").glob("task/*/children")
    return {int(child) for file in files for child in file.read_text().split()}


async def test_only_a_silent_pc_trips_the_watchdog_and_is_blamed_for_it():
    others = child_processes()
    async with enabled(watchdog_s=1) as rig:
        robot, rig.peer.dashboard_delay_s = rig.peer.robot, 1.5
        move = await under_way(rig, FAR)
        await asyncio.sleep(1.5)
        assert (robot.program, move.done()) == (PLAYING, False)
        rig.peer.dashboard_delay_s = 0

        (child,) = child_processes() - others
        os.kill(child, signal.SIGSTOP)
        await until(lambda: robot.safety_mode == PROTECTIVE_STOP)
        os.kill(child, signal.SIGCONT)
        for attempt in (move, rig.device.read()):
            with pytest.raises(DeviceError, match="PC sent it nothing for over 1 s") as caught:
                await attempt
            assert "touched" not in caught.value.remedy
        await recovers(rig)


async def test_stale_joints_are_never_reported_and_the_watchdog_stops_the_arm():
    async with enabled(stale_s=1, watchdog_s=1, timeout_s=1) as rig:
        move = await under_way(rig, FAR)
        await rig.peer.unplug()
        for attempt in (move, rig.device.read(), rig.device.stop()):
            with pytest.raises(DeviceError, match=r"^arm: "):
                await attempt
        await until(lambda: not rig.cell.moving)
        assert rig.cell.arm.state.joints_deg[0] > FAR[0] + 1
        await rig.peer.plug()
        assert await stays_still(rig.cell)
        assert rig.peer.robot.program == STOPPED
        await recovers(rig)


async def test_a_frozen_controller_leaves_the_event_loop_running():
    async with enabled(stale_s=1, timeout_s=1) as rig:
        rig.peer.frozen = True
        with pytest.raises(DeviceError, match=r"^arm: "):
            await rig.device.read()
        connecting = asyncio.create_task(rig.device.connect())
        for _ in range(10):
            await asyncio.sleep(0.05)
        assert not connecting.done()
        rig.peer.frozen = False
        await connecting
        await recovers(rig)  # On a busy PC, the freeze outlasts the watchdog.
        assert (await rig.device.read()).joints_deg == pytest.approx(PARKED)


@pytest.mark.parametrize("model", MODELS)
def test_nominal_kinematics_agree_with_an_independent_library(model):
    ur_analytic_ik = pytest.importorskip("ur_analytic_ik", reason="it has no wheel for Python 3.12")
    for joints_deg in np.random.default_rng(0).uniform(-180, 180, (20, 6)):
        expected = getattr(ur_analytic_ik, model.lower()).forward_kinematics(
            *np.radians(joints_deg)
        )
        expected[:3, 3] *= 1000
        assert MODELS[model].base_from_flange(joints_deg) == pytest.approx(expected, abs=1e-6)


def test_rotation_vectors_agree_with_scipy():
    for turn in [(0, 0, 0), (math.pi, 0, 0), *np.random.default_rng(1).normal(0, 2, (20, 3))]:
        expected = Rotation.from_rotvec(turn).as_matrix()
        assert transform((0, 0, 0), turn)[:3, :3] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        *(
            ({key: None}, f"{key}\n  Field required")
            for key in ("payload_kg", "centre_of_gravity_mm", "tool_offset_mm", "joint_limits_deg")
        ),
        ({"model": "UR5e"}, "a UR5e carries at most 5 kg"),
        ({"speed_deg_s": 150}, "120°/s at most"),
        ({"joint_limits_deg": [[-400, 0]] * 6}, "between -360 and 360"),
        ({"joint_limits_deg": [[10, -10]] * 6}, "lower limit first"),
        ({"centre_of_gravity_mm": [0, 0, 0]}, "flange's own centre"),
        ({"payload": 6}, "Extra inputs"),
    ],
)
def test_unsafe_settings_are_refused(change, message):
    settings = axis_emulator("universal_robots", new_cell(), None).driver_settings | change
    with pytest.raises(ValidationError, match=message):
        UrSettings(**{key: value for key, value in settings.items() if value is not None})
