"""The exchange with the panel: outputs go out, and commands and interlocks come in."""

import asyncio

from cell.control.buttons import Buttons
from cell.control.deadlines import deadline
from cell.control.devices import Devices
from cell.control.state_machine import Interlocks
from drivers.device import DeviceInfo
from drivers.panel.interface import PanelInputs, PanelOutputs

_NO_PANEL = PanelInputs({}, frozenset(), door_closed=True, estop_released=True, part_present=None)
_NO_PANEL_POLL_S = 1.0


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
