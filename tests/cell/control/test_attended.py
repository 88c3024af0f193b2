import asyncio

import pytest

from cell.configuration.documents import load_document
from cell.configuration.recipe import Position
from cell.configuration.settings import Settings
from cell.control.attended import AttendedSession
from cell.control.deadlines import faults_of
from cell.control.devices import Devices
from cell.control.faults import FaultError
from drivers.panel.interface import Button, PanelOutputs
from drivers.sim.cell import LoggedMove, SimulatedCell
from drivers.sim.devices.axes import PARKED_JOINTS_DEG
from tests.support.paths import ROOT
from tests.virtual_time import virtually

SETTINGS = ROOT / "config" / "simulated-cell.yaml"
AWAY = Position(joints_deg=(120, *PARKED_JOINTS_DEG[1:]), table_deg=170)


class Bench:
    """A session whose attendant presses nothing, so that each test works the panel itself."""

    def __init__(self):
        sim = self.sim = SimulatedCell(0, "painted_panel", render=False)
        settings = load_document(SETTINGS, Settings)
        devices = Devices(settings, sim.camera, sim.arm, sim.turntable, sim.display, sim.panel)
        self.session = AttendedSession(devices, self)
        self.prompts = []

    async def instruct(self, instruction):
        pass

    def prompt(self, button):
        self.prompts.append(button)

    async def begin(self, position=AWAY):
        async def work():
            async with self.session.connected(), self.session.confirmed("It will move"):
                await self.session.move_to(position)

        self.task = asyncio.create_task(work())
        await asyncio.sleep(1)

    async def press(self, *buttons):
        for button in buttons:
            self.sim.press(button)
            await asyncio.sleep(1)

    async def causes(self):
        with pytest.raises((FaultError, ExceptionGroup)) as raised:
            await self.task
        return [fault.code for fault in faults_of(raised.value)]

    @property
    def motions(self):
        return [entry for entry in self.sim.log if isinstance(entry, LoggedMove)]


@virtually
async def test_moves_slowly_and_only_after_reset_and_then_start():
    bench = Bench()
    await bench.begin()
    await bench.press(Button.START, Button.RESET)
    assert not bench.motions
    await bench.press(Button.START)
    assert bench.sim.moving
    assert bench.sim.outputs == PanelOutputs()
    await bench.task
    assert bench.sim.turntable.true_angle_deg == 170
    assert max(motion.speed_deg_s for motion in bench.motions) == pytest.approx(120 / 4)


@virtually
async def test_opening_the_door_after_reset_calls_for_another_reset():
    bench = Bench()
    await bench.begin()
    await bench.press(Button.RESET)
    bench.sim.set_door(closed=False)
    await bench.press(Button.RESET, Button.START)
    bench.sim.set_door(closed=True)
    await bench.press(Button.START)
    assert await bench.causes() == ["unconfirmed"]
    assert bench.prompts == [Button.RESET, Button.START, Button.RESET]
    assert not bench.motions


@virtually
async def test_a_held_start_button_starts_nothing():
    bench = Bench()
    await bench.begin()
    bench.sim.hold(Button.START)
    await bench.press(Button.RESET)
    bench.sim.release(Button.START)
    assert await bench.causes() == ["unconfirmed"]
    assert not bench.motions


@pytest.mark.parametrize(
    ("happen", "cause"),
    [
        (lambda sim: sim.press(Button.STOP), "stopped"),
        (lambda sim: sim.set_door(closed=False), "door_opened"),
        (lambda sim: sim.set_estop(pressed=True), "emergency_stop"),
        (lambda sim: sim.inject("panel_error"), "panel"),
        (lambda sim: sim.inject("arm_error"), "arm"),
    ],
)
@virtually
async def test_a_stop_or_fault_brakes_both_axes_and_is_named(happen, cause):
    bench = Bench()
    await bench.begin()
    await bench.press(Button.RESET, Button.START)
    happen(bench.sim)
    assert (await bench.causes())[0] == cause
    assert not bench.sim.moving
    assert 0 < bench.sim.turntable.true_angle_deg < 30


@virtually
async def test_cancelling_brakes_both_axes():
    bench = Bench()
    await bench.begin()
    await bench.press(Button.RESET, Button.START)
    bench.task.cancel()
    await asyncio.wait([bench.task])
    assert bench.task.cancelled()
    assert not bench.sim.moving
    assert 0 < bench.sim.turntable.true_angle_deg < 30


@virtually
async def test_a_position_beyond_the_limits_is_refused():
    bench = Bench()
    await bench.begin(Position.model_construct(joints_deg=None, table_deg=721))
    await bench.press(Button.RESET, Button.START)
    assert await bench.causes() == ["beyond_limits"]
    assert not bench.motions


@virtually
async def test_nothing_moves_outside_a_confirmed_block():
    bench = Bench()
    async with bench.session.connected():
        with pytest.raises(RuntimeError, match="confirmation"):
            await bench.session.move_to(AWAY)
    assert not bench.motions
