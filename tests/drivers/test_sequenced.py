"""The real sequencer on the real arm, turntable, panel and scanner drivers, all at once."""

import asyncio
import contextlib
from dataclasses import replace

import pytest

from cell.control.proven_paths import ProvenPaths
from cell.control.state_machine import State
from cell.daemon.device_factory import DeviceSet
from cell.inspection.judgement import Verdict
from drivers.emulators.io_box import IoBoxEmulator
from drivers.emulators.scanner import ScannerEmulator
from drivers.panel.interface import Button
from drivers.sim.cell import LoggedMove, SimulatedCell
from tests.drivers.rigs import axis_emulator, patient, serving, stays_still, until
from tests.support import bench
from tests.support.stored_parts import make_bundle, open_store

pytestmark = pytest.mark.acceptance

SEGMENTS = 5


class DrivenCell:
    def __init__(self, cell, sequencer, robot):
        self.cell, self.feed, self.robot = cell, sequencer.status, robot

    async def reach(self, condition):
        try:
            return await asyncio.wait_for(self.feed.wait_for(condition), 60)
        except TimeoutError:
            pytest.fail(f"stuck at: {self.feed.current.instruction}")

    async def press(self, button):
        changes = self.feed.current.state_changes
        await asyncio.sleep(0.1)  # A press that spans a change of state is ignored.
        self.cell.press(button)
        return await self.reach(lambda status: status.state_changes > changes and status.at_rest)

    async def get_ready(self):
        status = await self.press(Button.RESET)
        if status.machine.recovering:
            status = await self.press(Button.START)
        assert status.machine.parked, status.instruction
        assert self.cell.arm.state.joints_deg == pytest.approx((0,) * 6, abs=0.1)

    async def load(self, code):
        await until(lambda: self.cell.outputs.safe_to_load)
        self.cell.set_door(closed=False)
        await self.reach(lambda status: not status.machine.interlocks.door_closed)
        self.cell.load_part(bench.any_part())
        await asyncio.sleep(0.1)
        self.cell.set_door(closed=True)
        self.cell.scan(code)
        await self.reach(lambda status: status.scanned and status.machine.interlocks.door_closed)

    def arm_moves(self):
        return sum(isinstance(e, LoggedMove) and e.device == "arm" for e in self.cell.log)


@contextlib.asynccontextmanager
async def running(table, folder, time_scale, first_run=False):
    cell = SimulatedCell(0, "brushed_plate", time_scale, render=False, joints_deg=(0,) * 6)
    peers = {
        "arm": axis_emulator("universal_robots", cell, folder),
        "turntable": axis_emulator(table, cell, folder),
        "panel": IoBoxEmulator(cell),
        "scanner": ScannerEmulator(cell, folder),
    }
    async with contextlib.AsyncExitStack() as stack:
        for peer in peers.values():
            await stack.enter_async_context(serving(peer))
        sections = {role: patient(peer.driver_settings) for role, peer in peers.items()}
        sections["camera"] = sections["display"] = {"driver": "simulated", "timeout_s": 10}
        devices = DeviceSet(bench.make_settings(**sections, storage={"timeout_s": 30})).devices
        assert devices.settings.panel.lamps == ("ring",)
        devices = replace(devices, camera=cell.camera, display=cell.display)
        store, recipe = stack.enter_context(open_store(folder / "data")), bench.make_recipe()
        setups = {recipe.name: store.keep(recipe, None, make_bundle(folder / "bundle"))}
        storage = stack.enter_context(contextlib.closing(bench.SlowStorage(store, setups)))
        inference = bench.ScriptedInference()
        paths = ProvenPaths(folder / "proven", devices.settings, None) if first_run else None
        sequencer = bench.make_sequencer(devices, inference, storage, [recipe], proven_paths=paths)
        run = asyncio.create_task(sequencer.run())
        try:
            driven = DrivenCell(cell, sequencer, peers["arm"].robot)
            await driven.reach(lambda status: status.at_rest)
            await driven.get_ready()
            yield driven
        finally:
            sequencer.shut_down("the test is over")
            await run


async def inspects(driven, code):
    await driven.load(code)
    status = await driven.press(Button.START)
    assert status.machine.state is State.IDLE, status.instruction
    assert (status.last.part_id, status.last.verdict) == (code, Verdict.OK)
    assert status.last.simulated
    await until(lambda: driven.cell.outputs.green)


async def test_a_part_that_is_loaded_through_the_door_is_inspected(tmp_path):
    async with running("grbl", tmp_path, time_scale=0.1) as driven:
        await inspects(driven, "PART-1")


@pytest.mark.parametrize("table", ["grbl", "icl_rs"])
async def test_a_slowed_arm_stops_the_table_and_proves_no_path(table, tmp_path):
    async with running(table, tmp_path, time_scale=1, first_run=True) as driven:
        await driven.load("PART-1")
        cycle = asyncio.create_task(driven.press(Button.START))
        await until(lambda: driven.arm_moves() == 2 and not driven.cell.moving)
        driven.robot.speed_limit_deg_s = 4  # Half of what the next move, with the table, needs.
        status = await cycle
        assert status.last.verdict is Verdict.ERROR
        assert "slowed it to" in status.instruction
        assert await stays_still(driven.cell)
        assert 0 < driven.cell.turntable.true_angle_deg < 15
        assert not (tmp_path / "proven").exists()


@pytest.mark.parametrize("table", ["grbl", "icl_rs"])
@pytest.mark.parametrize("cause", ["stop", "door", "estop"])
async def test_it_recovers_from_a_stop_in_each_segment(table, cause, tmp_path):
    async with running(table, tmp_path, time_scale=1) as driven:
        cell = driven.cell
        for segment in range(1, SEGMENTS + 1):
            await driven.load(f"PART-{segment}")
            moves = driven.arm_moves() + segment
            cycle = asyncio.create_task(driven.press(Button.START))
            await until(lambda moves=moves: driven.arm_moves() >= moves)
            await asyncio.sleep(0.05)
            if cause == "stop":
                cell.press(Button.STOP)
            cell.set_door(closed=cause != "door")
            cell.set_estop(pressed=cause == "estop")
            assert (await cycle).last.verdict is Verdict.ERROR
            cell.set_door(closed=True)
            cell.set_estop(pressed=False)
            assert await stays_still(cell)
            await driven.get_ready()
        await inspects(driven, "LAST")
