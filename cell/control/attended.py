"""Motion outside the daemon: a person confirms it, and the panel is watched while it lasts."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from enum import StrEnum
from typing import Protocol

from cell.configuration.lights import Shot
from cell.configuration.needs import beyond_limits
from cell.configuration.recipe import Position
from cell.control.camera_loan import StillCamera
from cell.control.deadlines import attempt_all
from cell.control.devices import Devices
from cell.control.faults import Fault, FaultError
from cell.control.imaging import Imaging
from cell.control.motion import AxisStates, Motion
from cell.control.panel import PanelLink
from cell.control.state_machine import Command
from drivers.camera.interface import Frame
from drivers.device import DeviceError, DeviceInfo
from drivers.panel.interface import Button, PanelInputs, PanelOutputs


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
_AGAIN = "Bring the arm to the load pose with its pendant, and run the command again"
STOPPED = Fault(*_CAUSES[Halt.STOP_BUTTON], _AGAIN)
_UNCONFIRMED = Fault("unconfirmed", "Nobody confirmed, so nothing moved", "Run the command again")
_CONFIRM_TIMEOUT_S = 600

ReadPanel = Callable[[], Awaitable[PanelInputs]]


class UnconfirmedError(FaultError):
    """The person declined, or gave no answer."""

    def __init__(self, why: str = "the motion was not confirmed") -> None:
        super().__init__(_UNCONFIRMED)
        self.why = why


class InterlockWatch:
    """Raises FaultError at any halt but the one that a hardware test expects."""

    def __init__(self, read: ReadPanel, confirmed: PanelInputs, remedy: str) -> None:
        """A stop that was pressed since the `confirmed` reading counts, however briefly."""
        self._read, self._remedy = read, remedy
        self._stops_before = confirmed.presses.get(Button.STOP, 0)
        self.expected: Halt | None = None
        self.seen = asyncio.Event()
        """Set by the expected halt."""
        self.halted = False

    async def look(self) -> None:
        inputs = await self._read()
        pressed = inputs.presses.get(Button.STOP, 0) > self._stops_before
        active = {
            Halt.STOP_BUTTON: pressed or Button.STOP in inputs.held,
            Halt.DOOR: not inputs.door_closed,
            Halt.EMERGENCY_STOP: not inputs.estop_released,
        }
        for halt in filter(active.get, _CAUSES):
            self.halted = True
            if halt is not self.expected:
                raise FaultError(Fault(*_CAUSES[halt], self._remedy))
            self.seen.set()

    async def keep(self, poll_s: float) -> None:
        while True:
            await self.look()
            await asyncio.sleep(poll_s)


class Confirmation:
    """A person's consent to one described motion. It stands until it is withdrawn."""

    def __init__(self, ask: Callable[[str], Awaitable[None]], remedy: str) -> None:
        """`ask` raises UnconfirmedError unless the person agrees. `remedy` goes with any halt."""
        self._ask, self._remedy = ask, remedy
        self._motion: str | None = None
        self._panel_then: PanelInputs | None = None
        self._declined: dict[str, UnconfirmedError] = {}
        self.watching = False

    async def require(self, motion: str) -> bool:
        """Whether the person had to be asked. They are not asked again for what they declined."""
        if motion == self._motion:
            return False
        self.withdraw()
        if motion in self._declined:
            raise self._declined[motion]
        try:
            await self._ask(motion)
        except UnconfirmedError as error:
            self._declined[motion] = error
            raise
        self._motion = motion
        return True

    def withdraw(self) -> None:
        self._motion = self._panel_then = None

    @asynccontextmanager
    async def watched(
        self, read: ReadPanel, poll_s: float, panel_then: PanelInputs | None = None
    ) -> AsyncIterator[InterlockWatch]:
        """The block in which to move. `panel_then` is the reading that confirmed it, if one did.

        The door, the emergency stop or the stop button ends the block with a FaultError, in an
        ExceptionGroup like any other failure. It also withdraws the confirmation.
        """
        if self._motion is None:
            raise RuntimeError("motion needs a confirmation: call `require` first")
        self._panel_then = self._panel_then or panel_then or await read()
        watch = InterlockWatch(read, self._panel_then, self._remedy)
        try:
            async with asyncio.TaskGroup() as group:
                looking = group.create_task(watch.keep(poll_s))
                self.watching = True
                try:
                    yield watch
                except (DeviceError, ExceptionGroup):
                    # An axis feels the safety circuit before the panel is read. This wait lets the
                    # watch name the true cause in place of the axis's complaint.
                    await asyncio.sleep(2 * poll_s)
                    raise
                finally:
                    self.watching = False
                looking.cancel()
        finally:
            if watch.halted or watch.expected:
                self.withdraw()


class Attendant(Protocol):
    """The person who runs the command."""

    async def instruct(self, instruction: str) -> None:
        """Say what to do in the cell, and what will move. Raises UnconfirmedError on a no."""

    def prompt(self, button: Button) -> None:
        """From now on, a press of this button on the panel counts."""


class AttendedSession:
    """Moves only inside `confirmed`, and slowly. The stack light and safe-to-load stay off."""

    def __init__(self, devices: Devices, attendant: Attendant) -> None:
        self.devices, self.settings = devices, devices.settings
        self.infos: dict[str, DeviceInfo] = {}
        self._attendant = attendant
        self._motion, self._imaging = Motion(devices), Imaging(devices)
        self._panel = PanelLink(devices)
        self._confirmation = Confirmation(self._ask, _AGAIN)
        self._arm_sent_to = Position()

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
    async def confirmed(self, instruction: str) -> AsyncIterator[None]:
        """Waits for reset and then start, with the door closed. The block's end brakes the axes."""
        confirmation, panel = self._confirmation, self._panel
        confirmation.withdraw()
        await confirmation.require(instruction)
        try:
            async with confirmation.watched(self._read_panel, panel.poll_s, panel.inputs):
                await self._motion.enable()
                yield
        except BaseException:
            # A failure to brake must not hide the cause, and closing the devices brakes again.
            with suppress(ExceptionGroup):
                await self._make_safe()
            raise
        await self._make_safe()

    async def position(self) -> AxisStates:
        return await self._motion.measure_still()

    async def confirm_at(self, position: Position) -> None:
        await self._motion.confirm_at(position)
        self._note_arm(position)

    async def home_table_if_lost(self) -> None:
        self._require_confirmed()
        await self._motion.home_if_lost()

    async def move_to(self, position: Position) -> None:
        """At `recovery.speed_fraction` of each axis's speed. Returns once they have settled."""
        self._require_confirmed()
        for _, problem in beyond_limits(position, self.settings):
            raise FaultError(Fault("beyond_limits", f"Refused: {problem}", "Choose another pose"))
        await self._motion.move_to(position, self.settings.recovery.speed_fraction)
        self._note_arm(position)
        await self._motion.settle()

    async def expose(self, shots: Iterable[Shot]) -> tuple[dict[str, Frame], AxisStates]:
        """The frames by shot name, and where the axes stood still for them."""
        axes = await self._motion.confirm_at(self._arm_sent_to)
        frames = await self._imaging.expose(shots)
        await self._motion.confirm_unmoved(axes)
        return frames, axes

    def still_camera(self) -> StillCamera:
        """It needs no confirmation, since it moves nothing. The caller closes it."""
        inputs = self._panel.inputs
        return StillCamera(self._imaging, self._motion.measure, lambda: inputs.part_present)

    def _note_arm(self, position: Position) -> None:
        """Where a taught arm reports no pose, only this says what it is."""
        if position.arm_position:
            self._arm_sent_to = Position(arm_position=position.arm_position, flange=position.flange)

    async def _make_safe(self) -> None:
        await attempt_all([self._motion.stop(), self._imaging.lamps_off()])

    def _require_confirmed(self) -> None:
        if not self._confirmation.watching:
            raise RuntimeError("motion needs a confirmation: use `session.confirmed(...)`")

    async def _ask(self, instruction: str) -> None:
        await self._attendant.instruct(instruction)
        if self.devices.panel:
            await self._await_reset_and_start()

    async def _await_reset_and_start(self) -> None:
        # Presses from before the instruction were not meant for it.
        self._panel.buttons.forget_presses()
        await self._read_commands()
        self._panel.buttons.accept_presses()
        give_up_s = asyncio.get_running_loop().time() + _CONFIRM_TIMEOUT_S
        wanted = Button.RESET
        self._attendant.prompt(wanted)
        while asyncio.get_running_loop().time() < give_up_s:
            await asyncio.sleep(self._panel.poll_s)
            commands = await self._read_commands()
            if Command.STOP in commands:
                raise UnconfirmedError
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
        raise UnconfirmedError

    async def _read_panel(self) -> PanelInputs:
        await self._panel.exchange(PanelOutputs())
        return self._panel.inputs

    async def _read_commands(self) -> list[Command]:
        inputs = await self._read_panel()
        return self._panel.buttons.commands(inputs, asyncio.get_running_loop().time())
