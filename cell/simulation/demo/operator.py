"""A simulated operator, who does what the cell asks through its door and its buttons."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from cell.control.faults import Fault, FaultError
from cell.control.state_machine import HALTED, WAITING, Command, State
from cell.control.status import Status
from cell.daemon.daemon import Daemon
from cell.simulation.demo.loader import Loader
from drivers.panel.interface import Button

_READING_THE_VERDICT_S = 1.5
_HANDLING_S = 1.0
_PATIENCE_S = 3.0
"""Before pressing again."""
_FAULTS_IN_A_ROW = 3


class Operator:
    """With a person at the keys or the station, a stop or a fault is theirs to reset."""

    def __init__(
        self, daemon: Daemon, loader: Loader | None, parts: int | None, supervised: bool
    ) -> None:
        self._sequencer, self._feed = daemon.sequencer, daemon.sequencer.status
        self._loader, self._parts, self._supervised = loader, parts, supervised
        cell = daemon.rig.simulation
        self._panel = cell if cell and daemon.rig.devices.panel is cell.panel else None
        self._time_scale = daemon.rig.devices.settings.simulation.time_scale
        self._in_charge = True
        self.automatic = True
        """Otherwise it only loads parts, and leaves the buttons to a person."""
        self._door_held_open = False
        self._has_started = False
        self._faults_in_a_row = 0
        self._checked_after: int | None = None
        self._feed.subscribe(self._notice)

    async def work(self) -> None:
        """Shuts the cell down after the last part. Raises FaultError if a fault persists."""
        while True:
            status = await self._feed.wait_for(lambda status: status.at_rest)
            if self._parts is not None and sum(status.totals.values()) >= self._parts:
                self._sequencer.shut_down("the last part has been inspected")
                return
            if status.machine.state in HALTED:
                await self._attend_to_halt(status)
            else:
                if not self._supervised:
                    self._attend_to_hold(status)
                await self._handle_part(status)
                await self._press_until_heard(Command.START, status)

    def set_automatic(self, automatic: bool) -> None:
        self.automatic = self._in_charge = automatic

    def hold_door_open(self, held: bool) -> None:
        self._door_held_open = held
        if self._panel:
            self._panel.set_door(not held)

    def _notice(self, status: Status) -> None:
        if status.machine.state is State.STARTING:
            self._in_charge, self._has_started = self.automatic, True
        if status.machine.state is State.COMPLETE:
            self._faults_in_a_row = 0

    def _attend_to_hold(self, status: Status) -> None:
        parts = sum(status.totals.values())
        if why := status.barred or (parts == self._checked_after and status.check_due):
            raise FaultError(Fault("unqualified", why, "See `cell qualification`"))
        if status.check_due:
            self._checked_after = parts
        if status.hold:
            self._sequencer.command(Command.RESET, "simulated operator")

    async def _attend_to_halt(self, status: Status) -> None:
        fault = status.machine.fault
        if self._supervised and self._has_started:
            self._in_charge = False
        elif fault:
            self._faults_in_a_row += 1
            if self._faults_in_a_row >= _FAULTS_IN_A_ROW or not status.devices:
                raise FaultError(fault)
        await self._press_until_heard(Command.RESET, status)

    async def _handle_part(self, status: Status) -> None:
        if self._loader is None or not status.machine.parked:
            return
        if status.result:
            # Even with --fast, a person who pressed start wants to see the verdict.
            scale = self._time_scale if self.automatic else 1
            await asyncio.sleep(_READING_THE_VERDICT_S * scale)
        if self._feed.current.state_changes != status.state_changes:
            return
        await self._move_door(closed=False)
        if status.machine.state is State.IDLE:
            self._loader.unload()
        await asyncio.sleep(_HANDLING_S * self._time_scale)
        self._loader.serve(self._feed.current)
        await self._move_door(closed=True)

    async def _move_door(self, closed: bool) -> None:
        if self._panel and not self._door_held_open:
            self._panel.set_door(closed)
            await self._await(
                lambda status: (
                    status.machine.interlocks.door_closed == closed
                    or status.machine.state not in WAITING
                )
            )

    async def _press_until_heard(self, command: Command, since: Status) -> None:
        while self._feed.current.state_changes == since.state_changes:
            held = self._feed.current.hold or self._feed.current.barred
            if held and command is Command.START and not self._supervised:
                return
            if self._in_charge and self._panel:
                self._panel.press(Button[command.name])
            elif self._in_charge:
                self._sequencer.command(command, "simulated operator")
            await self._await(lambda status: status.state_changes != since.state_changes)

    async def _await(self, condition: Callable[[Status], bool]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_S):
                await self._feed.wait_for(condition)
