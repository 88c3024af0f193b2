import asyncio

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drivers.device import DeviceError, Provenance
from drivers.display.patterns import BLACK, WHITE
from drivers.panel.interface import Button, PanelOutputs
from drivers.sim.cell import Fault, SimulatedCell
from drivers.sim.devices.axes import PARKED_JOINTS_DEG, Travel
from drivers.sim.devices.world import now_s
from drivers.sim.optics.lcd import FramebufferLine
from drivers.sim.parts import make_part
from tests.support.examples import PANEL
from tests.virtual_time import virtually

AWAY_DEG = tuple(np.add(PARKED_JOINTS_DEG, (-60, 30, 0, 0, 0, 15)))
REQUESTS = {
    "arm": lambda cell: cell.arm.read(),
    "turntable": lambda cell: cell.turntable.read(),
    "display": lambda cell: cell.display.show(WHITE),
    "camera": lambda cell: cell.camera.capture(1000),
    "panel": lambda cell: cell.panel.read(),
    "scanner": lambda cell: cell.scanner.next_code(),
}
MOVES = {
    "arm": lambda cell: cell.arm.move_to(AWAY_DEG, 30, 60),
    "turntable": lambda cell: cell.turntable.move_to(60, 30, 60),
}
"""Each takes 2.5 s."""


async def ready(time_scale=1.0, render=False):
    cell = SimulatedCell(0, "painted_panel", time_scale, render)
    for name in REQUESTS:
        assert (await getattr(cell, name).connect()).provenance == Provenance.SIMULATED
    await cell.arm.enable()
    return cell


async def travelled_deg(cell, axis):
    if axis == "arm":
        return PARKED_JOINTS_DEG[0] - (await cell.arm.read()).joints_deg[0]
    return (await cell.turntable.read()).angle_deg


async def under_way(cell, axis):
    move = asyncio.create_task(MOVES[axis](cell))
    await asyncio.sleep(1)
    return move


@given(st.floats(0.01, 500), st.floats(1, 200), st.floats(1, 2000), st.floats(0, 1))
def test_travel_keeps_its_limits_and_brakes_on_its_line(far, speed, accel, fraction):
    travel = Travel.between((0, 0), (far, -far / 2), speed, accel)
    times_s, step_s = np.linspace(0, travel.duration_s, 50, retstep=True)
    positions = np.array([travel.position_deg(time_s)[0] for time_s in times_s])
    assert positions[-1] == far
    assert np.diff(positions).max() <= speed * step_s + 1e-6
    assert np.abs(np.diff(positions, 2)).max() <= accel * step_s**2 + 1e-6
    braked = travel.braked(fraction * travel.duration_s, accel)
    assert braked.start_deg[0] <= braked.end_deg[0] <= far
    assert braked.end_deg[1] == pytest.approx(-braked.end_deg[0] / 2)


@pytest.mark.parametrize("axis", MOVES)
@virtually
async def test_a_move_takes_its_time_and_can_be_read_on_the_way(axis):
    cell = await ready()
    began_s, move = now_s(), await under_way(cell, axis)
    assert (await getattr(cell, axis).read()).moving
    assert await travelled_deg(cell, axis) == pytest.approx(22.5)
    await move
    assert now_s() - began_s == pytest.approx(2.5)
    assert await travelled_deg(cell, axis) == pytest.approx(60)
    assert not cell.moving


@pytest.mark.parametrize("axis", MOVES)
@virtually
async def test_a_time_scale_of_zero_skips_the_waits(axis):
    cell = await ready(time_scale=0)
    await MOVES[axis](cell)
    await cell.display.show(WHITE)
    await cell.camera.capture(1e6)
    assert now_s() == 0
    assert await travelled_deg(cell, axis) == pytest.approx(60)
    assert (cell.log[-1].pattern, cell.log[-1].moving) == (WHITE, False)


@pytest.mark.parametrize("how", ["cancel", "stop", "close"])
@pytest.mark.parametrize("axis", MOVES)
@virtually
async def test_an_interrupted_move_brakes_and_is_forgotten(axis, how):
    cell = await ready()
    device, move = getattr(cell, axis), await under_way(cell, axis)
    if how == "cancel":
        move.cancel()
    else:
        await getattr(device, how)()
        assert not cell.moving
    with pytest.raises(asyncio.CancelledError if how == "cancel" else DeviceError):
        await move
    await asyncio.sleep(10)
    await device.connect()
    assert await travelled_deg(cell, axis) == pytest.approx(30)


@pytest.mark.parametrize("cause", ["door", "emergency stop"])
@pytest.mark.parametrize("axis", MOVES)
@virtually
async def test_a_safety_stop_halts_a_move_and_clearing_it_resumes_nothing(axis, cause):
    cell = await ready()
    move = await under_way(cell, axis)
    cell.set_door(closed=cause != "door")
    cell.set_estop(pressed=cause != "door")
    for request in (move, MOVES[axis](cell), cell.arm.enable()):
        with pytest.raises(DeviceError, match=cause):
            await request
    cell.set_door(closed=True)
    cell.set_estop(pressed=False)
    await asyncio.sleep(10)
    assert await travelled_deg(cell, axis) == pytest.approx(23, abs=0.1)
    with pytest.raises(DeviceError, match="not powered up"):
        await MOVES["arm"](cell)
    await cell.arm.enable()
    await MOVES[axis](cell)


@virtually
async def test_a_parked_arm_reads_with_the_door_open_but_not_in_an_emergency_stop():
    cell = await ready()
    cell.set_door(closed=False)
    assert (await cell.arm.read()).joints_deg == PARKED_JOINTS_DEG
    cell.set_estop(pressed=True)
    with pytest.raises(DeviceError, match="safety stop"):
        await cell.arm.read()


@pytest.mark.parametrize(
    "move",
    [((0,) * 5, 1, 1), ((np.nan,) * 6, 1, 1), ((400,) * 6, 1, 1), (AWAY_DEG, 0, 1)],
)
@virtually
async def test_an_impossible_move_is_refused(move):
    cell = await ready()
    with pytest.raises(DeviceError):
        await cell.arm.move_to(*move)
    assert not cell.log


@pytest.mark.parametrize("device", REQUESTS)
@virtually
async def test_each_device_can_fail_and_hang_until_the_fault_is_cleared(device):
    cell = await ready()
    cell.scan("A")
    cell.inject(f"{device}_error")
    with pytest.raises(DeviceError, match=device):
        await REQUESTS[device](cell)
    cell.clear(f"{device}_error")
    cell.inject(f"{device}_hang")
    request = asyncio.create_task(REQUESTS[device](cell))
    await asyncio.sleep(1000)
    assert not request.done()
    cell.clear(f"{device}_hang")
    await request
    await getattr(cell, device).close()
    with pytest.raises(DeviceError, match="not connected"):
        await REQUESTS[device](cell)


@pytest.mark.parametrize("axis", MOVES)
@virtually
async def test_an_error_in_mid_move_halts_it(axis):
    cell = await ready()
    move = await under_way(cell, axis)
    cell.inject(f"{axis}_error")
    with pytest.raises(DeviceError, match="fault"):
        await move
    cell.clear(f"{axis}_error")
    assert await travelled_deg(cell, axis) < 24


@pytest.mark.parametrize(
    ("fault", "reported_deg"), [(Fault.STUCK_TABLE, 0), (Fault.SLIPPING_TABLE, 60)]
)
@virtually
async def test_a_table_can_acknowledge_a_move_and_not_turn(fault, reported_deg):
    cell = await ready()
    cell.inject(fault)
    await MOVES["turntable"](cell)
    await cell.camera.capture(1000)
    assert (await travelled_deg(cell, "turntable"), cell.log[-1].table_deg) == (reported_deg, 0)


@virtually
async def test_a_table_that_lost_its_home_moves_only_after_homing():
    cell = await ready()
    await MOVES["turntable"](cell)
    cell.inject(Fault.TABLE_NOT_HOMED)
    with pytest.raises(DeviceError, match="not homed"):
        await cell.turntable.move_to(10, 30, 60)
    await cell.turntable.home()
    state = await cell.turntable.read()
    assert (state.angle_deg, state.homed) == (0, True)


@virtually
async def test_an_early_exposure_sees_the_previous_pattern():
    cell = await ready()
    await asyncio.gather(cell.display.show(WHITE), cell.camera.capture(1000))
    await cell.camera.capture(1000)
    assert [exposure.pattern for exposure in cell.log] == [BLACK, WHITE]


@pytest.mark.parametrize(
    ("fault", "seen"),
    [
        (Fault.FROZEN_LCD, [WHITE, WHITE]),
        (Fault.DARK_LCD, [BLACK, BLACK]),
        (Fault.SLOW_LCD, [WHITE, BLACK]),
    ],
)
@virtually
async def test_a_faulty_lcd_shows_the_wrong_pattern_without_complaint(fault, seen):
    cell = await ready()
    await cell.display.show(WHITE)
    cell.inject(fault)
    for pattern in (BLACK, WHITE):
        await cell.display.show(pattern)
        await cell.camera.capture(1000)
    assert [exposure.pattern for exposure in cell.log] == seen


@virtually
async def test_the_lcd_takes_a_framebuffer_that_varies_along_one_axis():
    cell = await ready()
    cell.display.show_pixels(np.array([[1, 1, 1], [9, 9, 9]], np.uint8))
    assert cell.display.visible == FramebufferLine("y", bytes([1, 9]))
    with pytest.raises(ValueError, match="one axis"):
        cell.display.show_pixels(np.eye(2, dtype=np.uint8))


@virtually
async def test_the_log_marks_an_exposure_during_motion_and_a_stale_frame_repeats_its_id():
    cell = await ready()
    move = await under_way(cell, "turntable")
    first = await cell.camera.capture(1000)
    await move
    second = await cell.camera.capture(1000)
    assert [exposure.moving for exposure in list(cell.log)[1:]] == [True, False]
    cell.inject(Fault.STALE_FRAME)
    assert first.frame_id < second.frame_id == (await cell.camera.capture(1000)).frame_id


@virtually
async def test_the_panel_counts_presses_and_goes_dark_when_closed():
    cell = await ready()
    cell.press(Button.RESET)
    cell.press(Button.RESET)
    cell.hold(Button.START)
    cell.hold(Button.START)
    cell.load_part(cell.next_part())
    inputs = await cell.panel.read()
    assert inputs.presses == {Button.START: 1, Button.STOP: 0, Button.RESET: 2}
    assert (inputs.held, inputs.part_present) == ({Button.START}, True)
    await cell.panel.set_outputs(PanelOutputs(green=True))
    await cell.panel.set_lamps(frozenset({"ring"}))
    assert (cell.outputs.green, cell.lamps) == (True, {"ring"})
    with pytest.raises(DeviceError, match="no lamp called dome"):
        await cell.panel.set_lamps(frozenset({"dome"}))
    await cell.panel.close()
    assert (cell.outputs, cell.lamps) == (PanelOutputs(), set())


@virtually
async def test_each_scan_is_returned_once():
    cell = await ready()
    waiting = asyncio.create_task(cell.scanner.next_code())
    await asyncio.sleep(5)
    cell.scan("A")
    cell.scan("B")
    assert [await waiting, await cell.scanner.next_code()] == ["A", "B"]


async def test_the_camera_renders_whatever_lies_on_the_table():
    cell = await ready(time_scale=0, render=True)
    [shot] = PANEL.placement.light.shots()

    async def green_levels():
        await cell.panel.set_lamps(shot.lamps)
        return (await cell.camera.capture(shot.exposure_us)).pixels[::2, 1::2].astype(int)

    async def differs_from(frame):
        return (np.abs(await green_levels() - frame) > 12).mean() > 0.002

    try:
        empty = await green_levels()
        cell.load_part(make_part("painted_panel", 0, colour="white"))
        loaded = await green_levels()
        assert not await differs_from(loaded)
        assert await differs_from(empty)
        for fault in (Fault.WRONG_PART, Fault.SHIFTED_PART, Fault.EMPTY_FIXTURE, Fault.DEAD_LAMPS):
            cell.inject(fault)
            assert await differs_from(loaded)
            cell.clear(fault)
        assert not await differs_from(loaded)
        cell.turn_part_over()
        assert await differs_from(loaded)
    finally:
        await cell.camera.close()
