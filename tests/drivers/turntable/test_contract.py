import pytest

from drivers.device import Provenance
from hil_tests.contracts import turntable
from hil_tests.contracts.axis import AxisBench
from tests.drivers.rigs import (
    ACCEL,
    SPEED,
    axis_emulator,
    new_cell,
    on_both_tables,
    rigged,
    run_checks,
)


async def passes_the_contract(cell, device, direction=1):
    assert (await device.connect()).provenance is Provenance.SIMULATED
    await device.home()
    await device.move_to(-2, SPEED, ACCEL)
    await run_checks(turntable.CHECKS, AxisBench(device, -2, 8, SPEED, ACCEL))
    assert cell.turntable.true_angle_deg == pytest.approx(-2 * direction, abs=0.01)


async def test_the_simulated_table():
    cell = new_cell(time_scale=0.5)
    await passes_the_contract(cell, cell.turntable)


@on_both_tables
async def test_the_real_driver_with_its_motor_reversed(driver, tmp_path):
    cell = new_cell(time_scale=0.5)
    async with rigged(cell, axis_emulator(driver, cell, tmp_path), reverse=True) as rig:
        await passes_the_contract(cell, rig.device, direction=-1)
