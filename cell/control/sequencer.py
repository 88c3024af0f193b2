"""Feeds events to the state machine, and runs the work of whichever state it is in."""

import asyncio
import contextlib
from collections.abc import Awaitable, Mapping, Sequence

import structlog

from cell.configuration.recipe import Recipe
from cell.control.activities import Activities, Activity
from cell.control.camera_loan import CameraLender, StillCamera
from cell.control.deadlines import faults_of
from cell.control.devices import Devices
from cell.control.faults import SHUT_DOWN, Fault, FaultError
from cell.control.imaging import Imaging
from cell.control.inspection import Inference, Workplace
from cell.control.motion import Motion
from cell.control.panel import PanelLink
from cell.control.policy import Policy
from cell.control.scans import Scans
from cell.control.state_machine import WAITING, Command, Event, Progress, State, refusal, step
from cell.control.status import StatusFeed
from cell.control.storage import Storage
from cell.records.purpose import Purpose
from drivers.device import DeviceError

log = structlog.get_logger()

_PANEL_RETRY_S = 1.0
_LATE_S = 1.0
_CLEARS_THE_LAMP = frozenset({State.STARTING, State.STOPPING, State.ABORTING})


class Sequencer:
    """Its only clock is that of the running event loop.

    A stop or a fault takes effect at once. A state whose work is done is left only after the panel
    has been written and read again, so nothing moves on an old reading or with safe-to-load on.
    """

    def __init__(
        self,
        devices: Devices,
        feed: StatusFeed,
        inference: Inference,
        storages: Mapping[Purpose, Storage],
        recipes: Mapping[str, Recipe],
        policy: Policy,
    ) -> None:
        self.status, self.policy, self.recipe_names = feed, policy, list(recipes)
        self._devices, self._panel = devices, PanelLink(devices)
        self.scans = Scans(devices, feed, self._fail)
        motion = Motion(devices, lambda: feed.current.machine.state is State.EXECUTE)
        self._workplace = Workplace(
            devices.settings, motion, Imaging(devices), inference, storages, feed, policy
        )
        self._activities = Activities(self._workplace, devices, self._panel, self.scans, recipes)
        imaging = self._workplace.imaging
        self.lender = CameraLender(
            imaging,
            lambda: StillCamera(imaging, motion.measure, lambda: self._panel.inputs.part_present),
            feed,
            self._fail,
        )
        self._lock_out: str | None = None
        self._refused: tuple[Command, str, str] | None = None
        """The last command that was refused for a lasting reason, its source, and that reason."""
        self._work: asyncio.Task[None] | None = None
        self._unfinished: set[asyncio.Task[None]] = set()
        self._progress: Progress | None = None
        self._wake, self._closing = asyncio.Event(), asyncio.Event()
        self._poll_due_s: float | None = None

    @property
    def healthy(self) -> bool:
        """Whether it still turns: no exchange with the panel has outlived all its deadlines."""
        due_s = self._poll_due_s
        return due_s is not None and asyncio.get_running_loop().time() < due_s

    def command(self, command: Command, source: str) -> str | None:
        """Honour a command now, or return why not. Nothing is queued."""
        status, policy = self.status.current, self.policy
        machine = status.machine
        ends_hold = command is Command.RESET and status.hold is not None
        if command is Command.STOP and policy.plc:
            policy.plc.notice_stop(source)
        reason = self._refusal(command, source)
        if self._takes_part(command) and reason is None:
            reason = status.hold or self.scans.start_refusal() or self.part_refusal()
        if reason:
            log.info("command_refused", command=command.name, source=source, reason=reason)
            self.status.update(notice=reason)
            if reason == self._lasting_refusal(command, source):
                self._refused = (command, source, reason)
        elif ends_hold or step(machine, command) != machine:
            log.info("command", command=command.name, source=source)
            if command is Command.RESET:
                self._announce_reset(source)
            if ends_hold:
                self.status.update(rejects_in_a_row=0, notice=None)
            self._dispatch(command)
        return reason

    def part_refusal(self) -> str | None:
        """Why the cell would take no new part, however it were identified."""
        status, policy = self.status.current, self.policy
        return (
            status.hold
            or policy.schedule.start_refusal()
            or status.leftover
            or policy.backlog_refusal()
        )

    def abort(self, fault: Fault) -> None:
        """Stop for a fault that lies outside the devices."""
        self._fail(FaultError(fault))

    def lock_out(self, fault: Fault) -> None:
        """Abort, and refuse every reset and start from now on."""
        self._lock_out = str(fault)
        self.abort(fault)

    def swap_inference(self, inference: Inference) -> Inference:
        """Call only between two parts. Returns the old one, for the caller to close."""
        old, self._workplace.inference = self._workplace.inference, inference
        return old

    def shut_down(self, cause: str) -> None:
        """Stop now. `run` returns once the part has its outcome and the outputs are safe."""
        if not self._closing.is_set():
            log.info("shutting_down", cause=cause)
            self._closing.set()
            self._activities.interrupt(SHUT_DOWN)
            # Deferred, since an observer may call this while a change is being published.
            asyncio.get_running_loop().call_soon(self._stop_for_good, cause)

    async def run(self) -> None:
        self._begin_work()
        polling = asyncio.create_task(self._poll_for_ever())
        polling.add_done_callback(lambda _: self.shut_down("the panel is no longer read"))
        try:
            await self._closing.wait()
        finally:
            self.shut_down("cancellation")
            polling.cancel()
            await asyncio.wait([polling])
            await self._wind_down()
        if not polling.cancelled():
            polling.result()

    def _refusal(self, command: Command, source: str) -> str | None:
        if command is Command.STOP:
            return None
        status = self.status.current
        ends_hold = command is Command.RESET and status.hold and status.machine.state is State.IDLE
        return self._source_refusal(source) or (
            None if ends_hold else refusal(status.machine, command)
        )

    def _takes_part(self, command: Command) -> bool:
        machine = self.status.current.machine
        return command is Command.START and machine.state is State.IDLE and machine.parked

    def _lasting_refusal(self, command: Command, source: str) -> str | None:
        """Any but a scan's, which the next scan takes back."""
        reason = self._refusal(command, source)
        return reason or (self.part_refusal() if self._takes_part(command) else None)

    def _withdraw_outdated_refusal(self) -> None:
        if self._refused is None:
            return
        command, source, reason = self._refused
        status = self.status.current
        if status.notice != reason:
            self._refused = None
        elif self._lasting_refusal(command, source) != reason:
            self.status.update(notice=_latest(status.later_faults))

    def _source_refusal(self, source: str) -> str | None:
        """Why this source may neither reset nor start, whatever the state."""
        if self._closing.is_set():
            return "The daemon is shutting down"
        plc = self.policy.plc
        return (plc.command_refusal(source) if plc else None) or self._lock_out

    def _announce_reset(self, source: str) -> None:
        if self.policy.auditor:
            self.policy.auditor.notice_reset(source)
        self.policy.schedule.notice_reset()
        if self.policy.plc:
            self.policy.plc.notice_reset()

    def _stop_for_good(self, cause: str) -> None:
        self._dispatch(Command.STOP)
        self.status.update(shutdown_cause=cause)

    async def _wind_down(self) -> None:
        await self._logging_failure(self._panel.switch_off())
        await self.scans.stop_listening()
        await self.lender.returned()
        while self._unfinished:
            await asyncio.wait(self._unfinished)
        await self._logging_failure(self._activities.conclude())
        if self._progress:
            self._dispatch(self._progress)
        await self._logging_failure(self._devices.close())
        await self._logging_failure(self._workplace.inference.close())

    async def _poll_for_ever(self) -> None:
        while True:
            self._wake.clear()
            turn_s = self._panel.longest_exchange_s + _PANEL_RETRY_S + _LATE_S
            self._poll_due_s = asyncio.get_running_loop().time() + turn_s
            period_s = self._panel.poll_s if await self._poll() else _PANEL_RETRY_S
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(period_s):
                    await self._wake.wait()

    async def _poll(self) -> bool:
        """One exchange with the panel, and all that follows from it. False if it failed."""
        panel, work, progress = self._panel, self._work, self._progress
        before, answered = panel.inputs, True
        try:
            await panel.exchange(self.status.current.outputs)
        except Exception as error:
            self._fail(error)
            answered = False
        else:
            self._dispatch(panel.interlocks)
            self._activities.notice_part(before)
            for command in panel.buttons.commands(panel.inputs, asyncio.get_running_loop().time()):
                self.command(command, "panel")
        if answered != self.status.current.panel_answers:
            self.status.update(panel_answers=answered)
        self._withdraw_outdated_refusal()
        if progress and work is self._work:
            self._dispatch(progress)
        panel.buttons.accept_presses()
        return answered

    def _dispatch(self, event: Event) -> None:
        status = self.status.current
        before, after = status.machine, step(status.machine, event)
        if after == before:
            return
        if after.fault and not before.fault and after.fault is not event:
            log.error("fault", **vars(after.fault))
        self._panel.buttons.forget_presses()
        self._wake.set()
        changed = after.state is not before.state
        later_faults = status.later_faults if after.fault else ()
        self.status.update(
            machine=after,
            state_changes=status.state_changes + changed,
            result=None if changed and after.state in _CLEARS_THE_LAMP else status.result,
            notice=_latest(later_faults),
            later_faults=later_faults,
        )
        if changed:
            self._begin_work()
            log.info("state", state=after.state.name, instruction=self.status.current.instruction)

    def _begin_work(self) -> None:
        if self._work and self._work is not asyncio.current_task():
            self._work.cancel()
        self._work = self._progress = None
        if activity := self._activities.enter(self.status.current.machine):
            self._work = asyncio.create_task(self._perform(activity))
            self._unfinished.add(self._work)
            self._work.add_done_callback(self._unfinished.discard)

    async def _perform(self, activity: Activity) -> None:
        progress = None
        try:
            # Braking waits for nobody.
            if self.status.current.machine.state not in (State.STOPPING, State.ABORTING):
                await self.lender.returned()
            progress = await activity()
        except Exception as error:
            try:
                if self.status.current.machine.state in WAITING | {State.EXECUTE}:
                    await self._look_for_safety_stop()
            finally:
                # Even if a start has meanwhile cancelled this work.
                self._fail(error)
        # A failure while aborting changes no state, and the abort then ends like any other.
        if self._work is asyncio.current_task():
            self._progress = progress or Progress.DONE
            self._wake.set()

    async def _look_for_safety_stop(self) -> None:
        """An axis feels the safety circuit before the panel is read, but is not the cause."""
        with contextlib.suppress(DeviceError):
            await self._panel.exchange(self.status.current.outputs)
            self._dispatch(self._panel.interlocks)

    def _fail(self, error: Exception) -> None:
        for fault in faults_of(error):
            status = self.status.current
            if fault == status.machine.fault or fault in status.later_faults:
                continue
            trace = {"exc_info": error} if fault.code in ("internal", "inference") else {}
            log.error("fault", **vars(fault), **trace)
            if status.machine.fault:
                others = (each for each in status.later_faults if each.code != fault.code)
                self.status.update(notice=str(fault), later_faults=(*others, fault))
            self._dispatch(fault)

    async def _logging_failure(self, closing: Awaitable[None]) -> None:
        try:
            await closing
        except Exception as error:
            for fault in faults_of(error):
                log.error("fault_while_closing", **vars(fault))


def _latest(faults: Sequence[Fault]) -> str | None:
    return str(faults[-1]) if faults else None
