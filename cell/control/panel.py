"""The exchange with the panel: outputs go out, and interlocks and commands come in."""

import asyncio
from collections.abc import Mapping

from cell.control.deadlines import deadline
from cell.control.devices import Devices
from cell.control.state_machine import Command, Interlocks
from drivers.device import DeviceInfo
from drivers.panel.interface import Button, PanelInputs, PanelOutputs

# Start comes first, so that pressing both at once cannot both reset and start.
_ON_RELEASE = {Button.START: Command.START, Button.RESET: Command.RESET}
_NO_PANEL = PanelInputs({}, frozenset(), door_closed=True, estop_released=True, part_present=None)
_NO_PANEL_POLL_S = 1.0


class Buttons:
    """Stop acts at once, and for as long as it is held.

    Start and reset act on release after a short press, as on a monitored safety relay: a jammed
    button or a shorted wire gives a rising edge, but never a timely falling one.
    """

    def __init__(self, max_press_s: float) -> None:
        self._max_press_s = max_press_s
        self._counts: Mapping[Button, int] | None = None
        self._blocked: frozenset[Button] = frozenset()
        self._pressed_at_s: dict[Button, float] = {}
        self._accepting = False

    def forget_counts(self) -> None:
        """The panel counts afresh, and a button that is already down was not pressed."""
        self._counts = None
        self.forget_presses()

    def forget_presses(self) -> None:
        """The cell has changed, so no press made so far was meant for it as it is now."""
        self._pressed_at_s.clear()
        self._accepting = False

    def accept_presses(self) -> None:
        """The cell is as it was at the last reading, so presses after that one count."""
        self._accepting = True

    def commands(self, inputs: PanelInputs, now_s: float) -> list[Command]:
        if self._counts is None:
            self._counts, self._blocked = inputs.presses, inputs.held
        before, self._counts = self._counts, dict(inputs.presses)
        pressed = {b for b in Button if inputs.presses.get(b, 0) > before.get(b, 0)}
        if Button.STOP in pressed | inputs.held:
            self.forget_presses()
            return [Command.STOP]
        if self._accepting:
            self._pressed_at_s |= dict.fromkeys(pressed - self._blocked, now_s)
        self._blocked &= inputs.held
        released = [b for b in _ON_RELEASE if b in self._pressed_at_s and b not in inputs.held]
        held_s = {button: now_s - self._pressed_at_s.pop(button) for button in released}
        return [_ON_RELEASE[button] for button in released if held_s[button] <= self._max_press_s]


class PanelLink:
    """Reconnects by itself, since nobody could press reset on a panel that is not being read."""

    def __init__(self, devices: Devices) -> None:
        self._devices = devices
        self._settings = settings = devices.settings.panel
        self.poll_s = settings.poll_s if settings else _NO_PANEL_POLL_S
        # It may wait out a reset's attempt to connect before making its own.
        self.longest_exchange_s = (
            2 * (settings.connect_timeout_s + settings.timeout_s) if settings else 0
        )
        self.inputs = _NO_PANEL
        self.buttons = Buttons(settings.max_press_s if settings else 0)
        self._info: DeviceInfo | None = None
        self._written: PanelOutputs | None = None
        self._ever_connected = False
        self._connecting = asyncio.Lock()

    @property
    def interlocks(self) -> Interlocks:
        return Interlocks(self.inputs.door_closed, self.inputs.estop_released)

    async def connect(self) -> DeviceInfo:
        async with self._connecting:
            if self._info is None:
                self._info = await self._devices.connect("panel")
                self._written, self._ever_connected = None, True
                self.buttons.forget_counts()
            return self._info

    async def exchange(self, outputs: PanelOutputs) -> None:
        """Write the outputs, then refresh `inputs`."""
        panel, settings = self._devices.panel, self._settings
        if panel is None or settings is None:
            return
        await self.connect()
        try:
            if outputs != self._written:
                async with deadline("panel", "set the stack light", settings.timeout_s):
                    await panel.set_outputs(outputs)
                self._written = outputs
            async with deadline("panel", "report its inputs", settings.timeout_s):
                self.inputs = await panel.read()
        except Exception:
            self._info = None
            raise

    async def switch_off(self) -> None:
        if self._devices.panel and self._settings and self._ever_connected:
            async with deadline("panel", "switch off its outputs", self._settings.timeout_s):
                await self._devices.panel.set_outputs(PanelOutputs())
