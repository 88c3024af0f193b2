"""Runs a command's work in an attended session, and says how it ended."""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from typing import TypeVar

import typer

from cell.cli.output import refuse, refusing, tell
from cell.cli.verdict_text import printable
from cell.control.attended import STOPPED, UNCONFIRMED, AttendedSession
from cell.control.deadlines import faults_of
from cell.control.faults import FaultError
from cell.daemon.claims import claim_devices
from cell.daemon.device_factory import DeviceSet
from cell.daemon.keyboard import typed_lines
from cell.daemon.logs import configure_logs
from cell.records import durable, lock
from cell.records.errors import StorageError, storage_errors
from drivers.device import DeviceError
from drivers.panel.interface import Button

Result = TypeVar("Result")

INTERRUPTED = 1
_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class TerminalAttendant:
    """Real axes are confirmed at the panel alone. Only a cell without any takes a typed yes."""

    def __init__(self, rig: DeviceSet, assume_yes: bool) -> None:
        devices, simulation = rig.devices, rig.simulation
        self._simulation = simulation if simulation and devices.panel is simulation.panel else None
        self._has_buttons = devices.panel is not None and self._simulation is None
        self._assume_yes, self._typed = assume_yes, typed_lines()
        if self._has_buttons and assume_yes:
            refuse("this cell is confirmed at its panel. Remove --yes")

    async def instruct(self, instruction: str) -> None:
        tell(instruction)
        if not (self._has_buttons or self._assume_yes):
            tell("Type yes to go on (or pass --yes):")
            if await anext(self._typed, None) not in ("y", "yes"):
                raise FaultError(UNCONFIRMED)

    def prompt(self, button: Button) -> None:
        if self._simulation:
            self._simulation.press(button)
        elif button is Button.RESET:
            tell("Leave the cell, close the door and press reset.")
        else:
            tell("Press start. Stay by the stop button.")


def attend(
    rig: DeviceSet, work: Callable[[AttendedSession], Awaitable[Result]], assume_yes: bool = False
) -> Result:
    """Refuses to run beside a daemon. A signal, a stop or a fault brakes, and exits with 1."""
    settings = rig.devices.settings
    configure_logs("warning")
    session = AttendedSession(rig.devices, TerminalAttendant(rig, assume_yes))
    folder = settings.storage.data_dir.resolve()
    with ExitStack() as held:
        with refusing(StorageError), storage_errors(f"open the data folder {folder}"):
            durable.make_folder(folder)
            try:
                held.enter_context(lock.exclusive(folder))
            except StorageError as error:
                raise StorageError(error.problem, "Stop it first: it holds the devices") from None
        with refusing(DeviceError):
            held.enter_context(claim_devices(settings))
        try:
            return asyncio.run(_until_signalled(session, work))
        except asyncio.CancelledError:
            faults = [STOPPED]
        except (FaultError, DeviceError, ExceptionGroup) as error:
            faults = faults_of(error)
            if any(fault.code == "internal" for fault in faults):
                raise
    for fault in dict.fromkeys(faults):
        tell(f"error: {printable(str(fault))}")
    raise typer.Exit(INTERRUPTED)


async def _until_signalled(
    session: AttendedSession, work: Callable[[AttendedSession], Awaitable[Result]]
) -> Result:
    task = asyncio.current_task()
    assert task is not None

    def cancel_once() -> None:
        """A second signal must not cut the braking short."""
        if not task.cancelling():
            task.cancel()

    for number in _SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, cancel_once)
    async with session.connected():
        return await work(session)
