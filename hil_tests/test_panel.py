"""Each button, lamp and interlock, and the scanner, with the technician's help. Nothing moves."""

from dataclasses import fields

from drivers.panel.interface import Button, PanelOutputs
from hil_tests.bench import Bench, NotApplicable
from hil_tests.contracts import panel as panel_contract
from hil_tests.contracts import scanner as scanner_contract
from hil_tests.marks import Check, device, each_check

_PATIENCE_S = 3
"""The technician has said that it is done, so the device should show it already."""


class _Prompts:
    def __init__(self, bench: Bench, lamps: tuple[str, ...]) -> None:
        self._bench = bench
        self._lights = [*(field.name for field in fields(PanelOutputs)), *lamps]
        self.to_undo: dict[str, str] = {}
        """Commands, by instruction."""

    async def press(self, button: Button) -> None:
        await self._bench.act(f"Press {button} once, briefly", f"press {button}")

    async def hold(self, button: Button, held: bool) -> None:
        hold = f"Hold {button} down", f"hold {button}"
        await self._switch(held, hold, (f"Let go of {button}", f"release {button}"))

    async def set_door(self, closed: bool) -> None:
        await self._switch(not closed, ("Open the door", "open"), ("Close the door", "close"))

    async def set_estop(self, pressed: bool) -> None:
        release = "Release the emergency stop, and reset the safety circuit", "unlatch"
        await self._switch(pressed, ("Press the emergency stop", "estop"), release)

    async def set_part(self, present: bool) -> None:
        if present:
            await self._bench.load()
        else:
            await self._bench.act("Take the part out, and close the door", "remove")
            self._bench.part = None

    async def lit(self) -> frozenset[str]:
        return await self._bench.technician.lit(self._lights)

    async def _switch(self, on: bool, do: tuple[str, str], undo: tuple[str, str]) -> None:
        self.to_undo.pop(undo[0], None)
        await self._bench.act(*(do if on else undo))
        if on:
            self.to_undo[undo[0]] = undo[1]


@device("panel")
@each_check(panel_contract.CHECKS)
async def test_panel(bench: Bench, check: Check) -> None:
    panel = await bench.device("panel")
    assert bench.settings.panel is not None
    lamps = bench.settings.panel.lamps
    sensed = (await panel.read()).part_present is not None
    if check is panel_contract.check_the_part_sensor_follows and not sensed:
        raise NotApplicable("the cell has no part sensor")
    await panel.set_lamps(frozenset())
    prompts = _Prompts(bench, lamps)
    try:
        await check(panel_contract.PanelBench(panel, prompts, lamps, _PATIENCE_S))
    except AssertionError:
        for instruction, command in prompts.to_undo.items():
            await bench.act(instruction, command)
        raise


@device("scanner")
@each_check(scanner_contract.CHECKS)
async def test_scanner(bench: Bench, check: Check) -> None:
    async def scan() -> str:
        text = await bench.technician.label()
        await bench.act("Scan that label once", f"scan {text}")
        return text

    await check(scanner_contract.ScannerBench(await bench.device("scanner"), scan, _PATIENCE_S))
