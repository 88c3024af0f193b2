import asyncio
from dataclasses import asdict

import pytest

from drivers.device import Provenance
from drivers.emulators.io_box import IoBoxEmulator
from drivers.panel.interface import Button
from hil_tests.contracts import panel
from tests.drivers.panel.libmodbus_box import libmodbus_box
from tests.drivers.rigs import build, new_cell, patient, rigged, run_checks

LAMPS = {"ring": 4, "corner-1": 5}
INPUTS = {"start": 5, "stop": 4, "reset": 3, "door_closed": 2, "estop_released": 1}
OUTPUTS = {"green": 3, "amber": 2, "red": 1, "safe_to_load": 0}


class SimulatedHands:
    def __init__(self, cell):
        self._cell = cell

    async def press(self, button):
        self._cell.press(button)

    async def hold(self, button, held):
        (self._cell.hold if held else self._cell.release)(button)

    async def set_door(self, closed):
        self._cell.set_door(closed)

    async def set_estop(self, pressed):
        self._cell.set_estop(pressed)

    async def set_part(self, present):
        self._cell.load_part(self._cell.next_part()) if present else self._cell.remove_part()

    async def lit(self):
        return {name for name, on in asdict(self._cell.outputs).items() if on} | self._cell.lamps


class Terminals:
    """Wires contacts to a box's tables, at addresses that are written here from the manuals."""

    def __init__(self, inputs, closed_reads, coils, first_output):
        self._inputs, self._closed_reads = inputs, closed_reads
        self._coils, self._first_output = coils, first_output
        for name in (*INPUTS, "part_present"):
            self._contact(name, closed=name in ("stop", "door_closed", "estop_released"))

    def _contact(self, name, closed):
        self._inputs[INPUTS.get(name, 0)] = closed == self._closed_reads

    async def press(self, button):
        await self.hold(button, True)
        await asyncio.sleep(0.18)
        await self.hold(button, False)

    async def hold(self, button, held):
        self._contact(button, closed=held != (button is Button.STOP))

    async def set_door(self, closed):
        self._contact("door_closed", closed)

    async def set_estop(self, pressed):
        self._contact("estop_released", not pressed)

    async def set_part(self, present):
        self._contact("part_present", present)

    async def lit(self):
        channels = (OUTPUTS | LAMPS).items()
        return {name for name, channel in channels if self._coils[self._first_output + channel]}


async def passes_the_contract(device, operator, provenance):
    try:
        assert (await device.connect()).provenance is provenance
        await run_checks(panel.CHECKS, panel.PanelBench(device, operator, tuple(LAMPS)))
    finally:
        await device.close()


async def test_the_simulated_panel():
    cell = new_cell()
    await passes_the_contract(cell.panel, SimulatedHands(cell), Provenance.SIMULATED)


@pytest.mark.acceptance
async def test_the_modbus_driver_against_the_emulator():
    cell = new_cell()
    async with rigged(cell, IoBoxEmulator(cell, "adam-6060", LAMPS)) as rig:
        await passes_the_contract(rig.device, SimulatedHands(cell), Provenance.SIMULATED)


async def test_the_modbus_driver_against_libmodbus():
    await asyncio.gather(on_libmodbus("ADAM-6060", "tcp"), on_libmodbus("ioLogik-E1212", "rtu"))


async def on_libmodbus(layout, transport):
    with libmodbus_box(transport) as (link, tables):
        if layout == "ADAM-6060":
            terminals = Terminals(tables.coils, 0, tables.coils, 16)
        else:
            terminals = Terminals(tables.discrete_inputs, 1, tables.coils, 0)
        settings = {"driver": "modbus", "link": link, "layout": layout, "lamp_outputs": LAMPS}
        settings |= {"inputs": INPUTS | {"part_present": 0}, "outputs": OUTPUTS}
        await passes_the_contract(build(patient(settings)), terminals, Provenance.REAL)
