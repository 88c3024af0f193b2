"""The simulated panel, wired to a Modbus I/O box."""

import asyncio
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from drivers.emulators.modbus import ILLEGAL_ADDRESS, ModbusEmulator, Refused
from drivers.panel.interface import Button, PanelOutputs
from drivers.panel.modbus_settings import LAYOUTS, BoxLayout, InputChannels, OutputChannels
from drivers.sim.cell import Fault, SimulatedCell
from drivers.sim.devices.world import now_s

_INPUTS = InputChannels(start=0, stop=1, reset=2, door_closed=3, estop_released=4, part_present=5)
_OUTPUTS = OutputChannels(green=0, amber=1, red=2, safe_to_load=3)
_PRESS_S, _PRESS_READINGS = 0.06, 3
_UNWATCHED_S = 1.0


class _Finger:
    """The simulator's presses take no time. This gives each one, and the gap after it, a length."""

    def __init__(self) -> None:
        self.shown = 0
        self._down = False
        self._since_s, self._readings = 0.0, _PRESS_READINGS

    def is_down(self, presses: int, held: bool, read_s: float) -> bool:
        self._readings += 1
        if read_s - self._since_s > _PRESS_S and self._readings > _PRESS_READINGS:
            pending = presses > self.shown
            down = (held and not pending) if self._down else (held or pending)
            if down != self._down:
                self._down, self._since_s, self._readings = down, read_s, 0
                self.shown += down and pending
        return self._down


class IoBoxEmulator(ModbusEmulator):
    def __init__(
        self,
        cell: SimulatedCell,
        layout: str | dict[str, Any] = "iologik-e1212",
        lamp_outputs: Mapping[str, int] | None = None,
        serial_port: Path | None = None,
        tcp_port: int = 0,
        watchdog_s: float | None = None,
    ) -> None:
        """`lamp_outputs` names the simulator's lamps; outputs from 4 on are free for them."""
        super().__init__("EMULATED-IO", serial_port, tcp_port)
        self.stuck_outputs: set[int] = set()
        """Channels that acknowledge a write and do not switch."""
        self.broken_inputs: set[str] = set()
        """Names of the inputs whose wire is cut."""
        self._cell, self._layout_setting = cell, layout
        self._layout = LAYOUTS[layout] if isinstance(layout, str) else BoxLayout(**layout)
        self._lamp_outputs = dict({"ring": 4} if lamp_outputs is None else lamp_outputs)
        self._levels = [False] * self._layout.output_count
        self._fingers = {button: _Finger() for button in Button}
        self._hand, self._lifts = _Finger(), 0
        self._watchdog_s = watchdog_s
        self._asked_s = self._inputs_read_s = 0.0

    @property
    def driver_settings(self) -> dict[str, Any]:
        return {
            "driver": "modbus",
            "link": self.link_settings,
            "layout": self._layout_setting,
            "inputs": _INPUTS.model_dump(),
            "outputs": _OUTPUTS.model_dump(),
            "lamp_outputs": self._lamp_outputs,
        }

    async def start(self) -> None:
        await self._cell.panel.connect()
        await super().start()
        if self._watchdog_s:
            self._tasks.start(self._watch(self._watchdog_s))

    async def power_cycle(self) -> None:
        self._levels = [False] * len(self._levels)
        await self._show()

    def answers(self) -> bool:
        failed = self._cell.world.faults & {Fault.PANEL_HANG, Fault.PANEL_ERROR}
        if failed or self.silent:
            return False
        self._asked_s = now_s()
        return True

    async def read_bits(self, function: int, address: int, count: int) -> list[bool]:
        layout = self._layout
        table = "coils" if function == 1 else "discrete_inputs"
        first = address - layout.first_output
        if table == "coils" and 0 <= first <= layout.output_count - count:
            return self._levels[first : first + count]
        first = address - layout.first_input
        if table == layout.input_table and 0 <= first <= layout.input_count - count:
            return (await self._input_bits())[first : first + count]
        raise Refused(ILLEGAL_ADDRESS)

    async def write_coil(self, address: int, on: bool) -> None:
        channel = address - self._layout.first_output
        if address == self._layout.watchdog_clear_coil or channel in self.stuck_outputs:
            return
        if not 0 <= channel < len(self._levels):
            raise Refused(ILLEGAL_ADDRESS)
        self._levels[channel] = on
        await self._show()

    async def _input_bits(self) -> list[bool]:
        inputs, read_s = await self._cell.panel.read(), now_s()
        if read_s - self._inputs_read_s > _UNWATCHED_S:  # A box remembers no presses.
            for button, finger in self._fingers.items():
                finger.shown = inputs.presses[button]
        self._inputs_read_s = read_s
        down = {
            button: finger.is_down(inputs.presses[button], button in inputs.held, read_s)
            for button, finger in self._fingers.items()
        }
        self._lifts += inputs.part_lifted
        lifted = self._hand.is_down(self._lifts, False, read_s)
        contacts = {
            "start": down[Button.START],
            "stop": not down[Button.STOP],
            "reset": down[Button.RESET],
            "door_closed": inputs.door_closed,
            "estop_released": inputs.estop_released,
            "part_present": inputs.part_present and not lifted,
        }
        names = {name for name, closed in contacts.items() if closed} - self.broken_inputs
        closed = {getattr(_INPUTS, name) for name in names}
        layout = self._layout
        return [(channel in closed) == layout.closed_reads for channel in range(layout.input_count)]

    async def _show(self) -> None:
        levels, panel = self._levels, self._cell.panel
        lights = {name: levels[channel] for name, channel in _OUTPUTS.model_dump().items()}
        await panel.set_outputs(PanelOutputs(**lights))
        lit = frozenset(name for name, channel in self._lamp_outputs.items() if levels[channel])
        if lit != self._cell.lamps:
            await panel.set_lamps(lit)

    async def _watch(self, watchdog_s: float) -> None:
        while True:
            await asyncio.sleep(watchdog_s / 4)
            if any(self._levels) and now_s() - self._asked_s > watchdog_s:
                await self.power_cycle()
