"""Drives the devices outside the daemon, with a person standing by."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Protocol

from cell.configuration.lights import Shot
from cell.configuration.needs import beyond_limits
from cell.configuration.recipe import Position
from cell.control.deadlines import attempt_all
from cell.control.devices import Devices
from cell.control.faults import Fault, FaultError
from cell.control.imaging import Imaging
from cell.control.interlock_watch import Halt, InterlockWatch, fault_of
from cell.control.motion import AxisStates, Motion
from cell.control.panel_link import PanelLink
from cell.control.state_machine import Command
from drivers.camera.interface import Frame
from drivers.device import DeviceError, DeviceInfo
from drivers.panel.interface import Button, PanelInputs, PanelOutputs

_AGAIN = "Bring the arm to the load pose with its pendant, and run the command again"
STOPPED = fault_of(Halt.STOP_BUTTON, _AGAIN)
UNCONFIRMED = Fault("unconfirmed", "Nobody confirmed, so nothing moved", "Run the command again")

CONFIRM_TIMEOUT_S = 600


class Attendant(Protocol):
    """The person who runs the command."""

    async def instruct(self, instruction: str) -> None:
        """Say what to do in the cell, and what will move. Raises FaultError if they decline."""

    def prompt(self, button: Button) -> None:
        """From now on, a press of this button on the panel counts."""


class AttendedSession:
    """Moves only inside `cleared`, and slowly. The stack light and safe-to-load stay off."""

    def __init__(self, devices: Devices, attendant: Attendant) -> None:
        self.devices, self.settings = devices, devices.settings
        self.infos: dict[str, DeviceInfo] = {}
        self._attendant = attendant
        self._motion, self._imaging = Motion(devices), Imaging(devices)
        self._panel = PanelLink(devices)
        self._cleared = False

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        """Moves nothing. The caller holds the data folder's lock, which keeps a daemon away."""

        async def connect(role: str) -> None:
            connecting = self._panel.connect() if role == "panel" else self.devices.connect(role)
            self.infos[role] = await connecting

        try:
            await attempt_all(connect(role) for role in self.devices.roles)
            await self._panel.exchange(PanelOutputs())
            yield
        finally:
            await self.devices.close()

    @asynccontextmanager
    async def cleared(self, instruction: str) -> AsyncIterator[None]:
        """Waits for reset and then start, with the door closed.

        The door, the emergency stop or the stop button then ends the block with a FaultError, in an
        ExceptionGroup like any other failure. However the block ends, the axes are braked.
        """
        await self._attendant.instruct(instruction)
        if self.devices.panel:
            await self._await_confirmation()
        watch = InterlockWatch(self._read_panel, self._panel.inputs, _AGAIN)
        try:
            async with asyncio.TaskGroup() as group:
                watching = group.create_task(watch.keep(self._panel.poll_s))
                await self._motion.enable()
                self._cleared = True
                try:
                    yield
                except (DeviceError, ExceptionGroup):
                    # An axis feels the safety circuit before the panel is read, and the watcher's
                    # fault then takes the place of its complaint.
                    await asyncio.sleep(2 * self._panel.poll_s)
                    raise
                finally:
                    self._cleared = False
                watching.cancel()
        except BaseException:
            # A failure to brake must not hide the cause, and closing the devices brakes again.
            with suppress(ExceptionGroup):
                await self._make_safe()
            raise
        await self._make_safe()

    async def position(self) -> AxisStates:
        return await self._motion.measure_still()

    async def confirm_at(self, station: Position) -> None:
        await self._motion.confirm_at(station)

    async def home_table_if_lost(self) -> None:
        self._require_cleared()
        await self._motion.home_if_lost()

    async def move_to(self, station: Position) -> None:
        """At `recovery.speed_fraction` of each axis's speed. Returns once they have settled."""
        self._require_cleared()
        for _, problem in beyond_limits(station, self.settings):
            raise FaultError(Fault("beyond_limits", f"Refused: {problem}", "Choose another pose"))
        await self._motion.move_to(station, self.settings.recovery.speed_fraction)
        await self._motion.settle()

    async def expose(self, shots: Iterable[Shot]) -> tuple[dict[str, Frame], AxisStates]:
        """The frames by shot name, and where the axes stood still for them."""
        position = await self._motion.measure_still()
        frames = await self._imaging.expose(shots)
        await self._motion.confirm_unmoved(position)
        return frames, position

    async def _make_safe(self) -> None:
        await attempt_all([self._motion.stop(), self._imaging.lamps_off()])

    def _require_cleared(self) -> None:
        if not self._cleared:
            raise RuntimeError("motion needs a confirmation: use `async with session.cleared(...)`")

    async def _await_confirmation(self) -> None:
        # Presses from before the instruction were not meant for it.
        self._panel.buttons.forget_presses()
        await self._read_commands()
        self._panel.buttons.accept_presses()
        give_up_s = asyncio.get_running_loop().time() + CONFIRM_TIMEOUT_S
        wanted = Button.RESET
        self._attendant.prompt(wanted)
        while asyncio.get_running_loop().time() < give_up_s:
            await asyncio.sleep(self._panel.poll_s)
            commands = await self._read_commands()
            if Command.STOP in commands:
                raise FaultError(UNCONFIRMED)
            if not (self._panel.inputs.door_closed and self._panel.inputs.estop_released):
                # Someone may have gone in since the reset.
                self._panel.buttons.forget_presses()
                if wanted is Button.START:
                    self._attendant.prompt(wanted := Button.RESET)
                continue
            self._panel.buttons.accept_presses()
            if wanted is Button.START and Command.START in commands:
                return
            if wanted is Button.RESET and Command.RESET in commands:
                self._panel.buttons.forget_presses()
                self._panel.buttons.accept_presses()
                self._attendant.prompt(wanted := Button.START)
        raise FaultError(UNCONFIRMED)

    async def _read_panel(self) -> PanelInputs:
        await self._panel.exchange(PanelOutputs())
        return self._panel.inputs

    async def _read_commands(self) -> list[Command]:
        inputs = await self._read_panel()
        return self._panel.buttons.commands(inputs, asyncio.get_running_loop().time())
