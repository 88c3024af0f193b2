import numpy as np
import pytest

from drivers.device import Provenance
from hil_tests.contracts import arm
from hil_tests.contracts.axis import AxisBench
from tests.drivers.rigs import ACCEL, SPEED, axis_emulator, new_cell, rigged, run_checks


async def passes_the_contract(cell, device):
    assert (await device.connect()).provenance is Provenance.SIMULATED
    await device.enable()
    here = cell.arm.state.joints_deg
    there = tuple(np.add(here, (6, -3, 2, 0, 1, -5)))
    await run_checks(arm.CHECKS, AxisBench(device, here, there, SPEED, ACCEL))
    state = await device.read()
    assert state.base_from_flange == pytest.approx(cell.arm.state.base_from_flange, abs=1e-6)


async def test_the_simulated_arm():
    cell = new_cell(time_scale=0.5)
    await passes_the_contract(cell, cell.arm)


async def test_the_universal_robots_driver():
    cell = new_cell(time_scale=0.5)
    async with rigged(cell, axis_emulator("universal_robots", cell, None)) as rig:
        await passes_the_contract(cell, rig.device)
