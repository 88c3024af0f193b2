"""The person at the terminal, when the cell moves outside production."""

import asyncio
import re
import signal
import sys
import termios
from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import ExitStack
from functools import partial
from typing import TypeVar

import typer

from cell.cli.output import printable, refuse, refusing, tell, tell_printable
from cell.control.attended import STOPPED, AttendedSession, UnconfirmedError
from cell.control.deadlines import faults_of
from cell.control.faults import FaultError
from cell.control.status import Status
from cell.daemon import keyboard
from cell.daemon.claims import claim_devices
from cell.daemon.daemon import Daemon
from cell.daemon.device_factory import DeviceSet
from cell.daemon.logs import configure_logs
from cell.records import durable, lock
from cell.records.errors import StorageError, storage_errors
from cell.simulation.operator import ScriptedOperator
from drivers.device import DeviceError
from drivers.panel.interface import Button

Result = TypeVar("Result")

INTERRUPTED = 1
_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class TerminalAttendant:
    """Real axes are confirmed at the panel alone. Only a cell without any takes a typed yes."""

    def __init__(self, device_set: DeviceSet, assume_yes: bool) -> None:
        devices, simulation = device_set.devices, device_set.simulation
        self._simulation = simulation if simulation and devices.panel is simulation.panel else None
        self._has_buttons = devices.panel is not None and self._simulation is None
        self._assume_yes, self._typed = assume_yes, keyboard.typed_lines()
        if self._has_buttons and assume_yes:
            refuse("this cell is confirmed at its panel. Remove --yes")

    async def instruct(self, instruction: str) -> None:
        tell(instruction)
        if not (self._has_buttons or self._assume_yes):
            tell("Type yes to go on (or pass --yes):")
            if await anext(self._typed, None) not in ("y", "yes"):
                raise UnconfirmedError

    def prompt(self, button: Button) -> None:
        if self._simulation:
            self._simulation.press(button)
        elif button is Button.RESET:
            tell("Leave the cell, close the door and press reset.")
        else:
            tell("Press start. Stay by the stop button.")


class TerminalTechnician:
    """For the hardware tests, which cannot trust the panel yet. Only a typed `yes` confirms."""

    present = True

    def __init__(self) -> None:
        self._lines = keyboard.raw_lines()
        self._label = ""

    async def confirm(self, motion: str) -> None:
        tell(f"\nMOTION: {motion}.")
        tell("Clear the cell, close the door, and keep a hand near the emergency stop.")
        if (await self._ask("Type yes to move, or anything else to skip")).lower() != "yes":
            raise UnconfirmedError

    async def act(self, instruction: str, command: str = "look") -> None:
        await self._ask(f"{instruction}, then press Enter")

    async def cue(self, instruction: str, command: str) -> None:
        tell(f"  NOW: {instruction}")

    async def lit(self, names: Collection[str]) -> frozenset[str]:
        """The person is not told what to expect."""
        spellings = {name.lower(): name for name in names}
        while True:
            typed = await self._ask(f"Type all that are lit, of {', '.join(names)}; or none")
            typed = re.sub(r"safe[ -]to[ -]load", "safe_to_load", typed.lower())
            words = set(re.findall(r"[\w-]+", typed))
            if words == {"none"}:
                return frozenset()
            if words and words <= spellings.keys():
                return frozenset(spellings[word] for word in words)

    async def label(self) -> str:
        while not self._label:
            self._label = await self._ask("Take a barcode label, and type the text printed on it")
        return self._label

    async def _ask(self, question: str) -> str:
        if sys.stdin and sys.stdin.isatty():
            termios.tcflush(sys.stdin, termios.TCIFLUSH)  # What was typed early answers nothing.
        print(f"  {question}: ", end="", file=sys.stderr, flush=True)
        answer = await anext(self._lines, None)
        if answer is None:
            tell("")
            raise UnconfirmedError("nobody answered the prompt")
        return answer


def batch_attendants(
    daemon: Daemon, part_ids: Iterable[str | None], varies_placement: bool
) -> list[Callable[[], Awaitable[None]]]:
    """Who presses reset and start for a batch: a person, unless nothing real can move."""
    operator, feed = ScriptedOperator(daemon), daemon.sequencer.status
    if loader := operator.loader:
        loader.varies_placement = varies_placement
        loader.expect(part_ids)
    if operator.may_work_alone:
        return [operator.work]
    said = ""

    def instruct(status: Status) -> None:
        nonlocal said
        if status.at_rest and (line := status.notice or status.instruction) != said:
            tell_printable(said := line)

    feed.subscribe(instruct)
    if loader:
        feed.subscribe(loader.serve)
    if daemon.device_set.devices.panel:
        return []
    if keyboard.has_terminal():
        tell(f"Keys: {keyboard.KEYS}")
        return [partial(keyboard.take_keys, daemon.sequencer)]
    return [partial(keyboard.take_lines, daemon.sequencer, last=True)]


def attend(
    device_set: DeviceSet,
    work: Callable[[AttendedSession], Awaitable[Result]],
    assume_yes: bool = False,
) -> Result:
    """Refuses to run beside a daemon. A signal, a stop or a fault brakes, and exits with 1."""
    settings = device_set.devices.settings
    configure_logs("warning")
    session = AttendedSession(device_set.devices, TerminalAttendant(device_set, assume_yes))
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
