"""Watches the panel while something other than the daemon moves the axes."""

import asyncio
from collections.abc import Awaitable, Callable
from enum import StrEnum

from cell.control.faults import Fault, FaultError
from drivers.panel.interface import Button, PanelInputs


class Halt(StrEnum):
    STOP_BUTTON = "stop_button"
    DOOR = "door"
    EMERGENCY_STOP = "emergency_stop"


_CAUSES = {
    Halt.EMERGENCY_STOP: ("emergency_stop", "The emergency stop is pressed"),
    Halt.DOOR: ("door_opened", "The door was opened"),
    Halt.STOP_BUTTON: ("stopped", "Stopped on request"),
}
"""The gravest first."""


def fault_of(halt: Halt, remedy: str) -> Fault:
    return Fault(*_CAUSES[halt], remedy)


class InterlockWatch:
    """Raises FaultError at any halt but the one that a hardware test expects."""

    def __init__(
        self, read: Callable[[], Awaitable[PanelInputs]], confirmed: PanelInputs, remedy: str
    ) -> None:
        """A stop that was pressed since the `confirmed` reading counts, however briefly."""
        self._read, self._remedy = read, remedy
        self._stops_before = confirmed.presses.get(Button.STOP, 0)
        self.expected: Halt | None = None
        self.seen = asyncio.Event()

    async def look(self) -> None:
        inputs = await self._read()
        pressed = inputs.presses.get(Button.STOP, 0) > self._stops_before
        active = {
            Halt.STOP_BUTTON: pressed or Button.STOP in inputs.held,
            Halt.DOOR: not inputs.door_closed,
            Halt.EMERGENCY_STOP: not inputs.estop_released,
        }
        for halt in filter(active.get, _CAUSES):
            if halt is not self.expected:
                raise FaultError(fault_of(halt, self._remedy))
            self.seen.set()

    async def keep(self, poll_s: float) -> None:
        while True:
            await self.look()
            await asyncio.sleep(poll_s)
