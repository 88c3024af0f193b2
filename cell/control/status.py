"""One immutable picture of the cell, for everything that shows or reports it."""

import asyncio
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import structlog

from cell.control.faults import DOOR_CLOSED_AGAIN, DOOR_OPENED, EMERGENCY_STOP, RELEASED, Fault
from cell.control.state_machine import AT_REST, FAULTED, WAITING, Machine, State
from cell.inspection.judgement import Verdict
from cell.records.record import Record
from drivers.device import DeviceInfo, Provenance
from drivers.panel.interface import PanelOutputs

log = structlog.get_logger()


def stack_light(machine: Machine, verdict: Verdict | None) -> PanelOutputs:
    """`verdict` is the stored verdict of the part on the table. A fault looks like ERROR."""
    if machine.state in FAULTED:
        verdict = Verdict.ERROR
    return PanelOutputs(
        green=verdict is Verdict.OK,
        amber=verdict in (Verdict.REVIEW, Verdict.ERROR),
        red=verdict in (Verdict.NOK, Verdict.ERROR),
        # Not while the verdict is pending: it would light up over the next part.
        safe_to_load=machine.parked and machine.state in WAITING,
    )


@dataclass(frozen=True)
class PartProgress:
    """Views are counted over all sides."""

    part_id: str
    views: int
    captured: int = 0
    inspected: int = 0
    judged: bool = False
    """Its verdict is durable and its messages may leave, though the axes may still be returning."""
    next_instruction: str = ""
    """How to load the side that comes next."""


@dataclass(frozen=True)
class BatchProgress:
    """Of good or known parts that somebody has asked the running cell to take."""

    number: int
    title: str
    recipe: str
    actor: str
    done: int = 0
    total: int = 0
    last_run: str | None = None


@dataclass(frozen=True)
class Status:
    recipe: str
    machine: Machine = field(default_factory=Machine)
    state_changes: int = 0
    scanned: str | None = None
    """The code that the next cycle will use."""
    part: PartProgress | None = None
    result: Record | None = None
    """The stored outcome of the part on the table, for as long as the lamp shows it."""
    last: Record | None = None
    """The latest stored outcome."""
    unjudged: Record | None = None
    """The ERROR of a part that is still in the fixture. It outlasts stops and restarts."""
    unlit: Record | None = None
    """The verdict of a part that was stopped on its way home, and is still in the fixture."""
    rejected_id: int | None = None
    """That outcome's ID, if a reviewer has since rejected its part."""
    totals: Mapping[Verdict, int] = field(default_factory=lambda: dict.fromkeys(Verdict, 0))
    """Since the daemon started."""
    rejects_in_a_row: int = 0
    max_rejects_in_a_row: int | None = None
    barred: str | None = None
    """Why this recipe may not run production."""
    check_due: str | None = None
    """Why the reference parts come first. A reset begins their check."""
    wanted_part: str | None = None
    """The known part to load next."""
    wants_good_part: bool = False
    batch: BatchProgress | None = None
    """While it is on, no part is production."""
    holds_batch_part: bool = False
    """Nothing shows that the fixture's part was exchanged since such a batch asked for one."""
    warnings: tuple[str, ...] = ()
    """Drift, an override in force, and whatever else lasts but stops nothing."""
    drifting: Mapping[str, bool] = field(default_factory=dict)
    """By measure: whether it has left its qualified range."""
    notice: str | None = None
    """Why a press or scan was refused, or what else went wrong after the first fault."""
    later_faults: tuple[Fault, ...] = ()
    """What else went wrong after the first fault: the latest of each code, until the reset."""
    panel_answers: bool = True
    devices: Mapping[str, DeviceInfo] = field(default_factory=dict)
    provenance: Provenance | None = None
    """None until the devices have answered."""
    shutdown_cause: str | None = None

    @property
    def at_rest(self) -> bool:
        return self.machine.state in AT_REST

    @property
    def in_fixture(self) -> Record | None:
        """The outcome of the part that lies there, whether or not the lamp shows it."""
        return None if self.part else self.result or self.unjudged or self.unlit

    @property
    def leftover(self) -> str | None:
        """Why no production part starts after a batch. Its last part would be released."""
        is_left = self.holds_batch_part and self.batch is None
        return "Take out the good or known part first" if is_left else None

    @property
    def fault(self) -> Fault | None:
        """The machine's, in words that are still true once an interlock has been restored."""
        fault, interlocks = self.machine.fault, self.machine.interlocks
        if fault == EMERGENCY_STOP and interlocks.estop_released:
            return RELEASED
        return DOOR_CLOSED_AGAIN if fault == DOOR_OPENED and interlocks.door_closed else fault

    @property
    def hold(self) -> str | None:
        """Why no part is taken until a reset. Unlike a fault, it leaves the last verdict lit."""
        if self.max_rejects_in_a_row and self.rejects_in_a_row >= self.max_rejects_in_a_row:
            return f"Rejects in a row: {self.rejects_in_a_row}. Find the cause, then press reset"
        return self.check_due

    def rejects_after(self, verdict: Verdict) -> int:
        """Only an OK ends a run: a REVIEW or an ERROR does not show that parts are good again."""
        return 0 if verdict is Verdict.OK else self.rejects_in_a_row + (verdict is Verdict.NOK)

    def verdict_of(self, record: Record) -> Verdict:
        """What the lamp and the PLC show for it."""
        return Verdict.NOK if record.id == self.rejected_id else record.verdict

    @property
    def outputs(self) -> PanelOutputs:
        return stack_light(self.machine, self.verdict_of(self.result) if self.result else None)

    @property
    def instruction(self) -> str:
        """What the operator should know or do now."""
        machine = self.machine
        if self.fault:
            return str(self.fault)
        if self.shutdown_cause:
            return f"Shutting down: {self.shutdown_cause}"
        match machine.state:
            case State.CLEARING:
                return "Connecting the devices and loading the models"
            case State.STOPPING:
                return "Stopping"
            case State.STOPPED:
                return "Press reset"
            case State.RESETTING if not machine.parked:
                return "Checking where the cell stands"
            case State.COMPLETING | State.COMPLETE | State.RESETTING:
                return "Finishing"
            case State.IDLE if machine.recovering:
                return (
                    "Check that the way is clear, then press start for a slow move to the load pose"
                )
            case State.IDLE:
                any_part = "the next good part" if self.wants_good_part else "a part"
                part = f"part {self.wanted_part}" if self.wanted_part else any_part
                obstacle = self.hold or self.barred or self.leftover
                return obstacle or f"Load {part}, then press start"
            case State.HELD if self.part:
                return f"{self.part.next_instruction}, then press start"
        return "Returning slowly to the load pose" if machine.recovering else "Inspecting"


Observer = Callable[[Status], None]


class StatusFeed:
    """Observers are called in the sequencer's turn, with every change, so they must not block."""

    def __init__(self, status: Status) -> None:
        self.current = status
        self._observers: list[Observer] = []
        self._unpublished: deque[Status] = deque()

    def subscribe(self, observer: Observer) -> None:
        self._observers.append(observer)

    def subscribe_to_records(self, observer: Callable[[Record], None]) -> None:
        """Call the observer once for each outcome, after it is durable."""
        seen = self.current.last

        def notice_record(status: Status) -> None:
            nonlocal seen
            if status.last is not None and status.last is not seen:
                seen = status.last
                observer(seen)

        self.subscribe(notice_record)

    async def wait_for(self, condition: Callable[[Status], object]) -> Status:
        """The first status, from the current one on, that meets the condition, however briefly."""
        found: asyncio.Future[Status] = asyncio.get_running_loop().create_future()

        def test(status: Status) -> None:
            if not found.done() and condition(status):
                found.set_result(status)

        test(self.current)
        self.subscribe(test)
        try:
            return await found
        finally:
            self._observers.remove(test)

    def update(self, **changes: Any) -> None:
        """A change that an observer makes waits its turn, so nobody hears the older one last."""
        self.current = replace(self.current, **changes)
        self._unpublished.append(self.current)
        if len(self._unpublished) > 1:
            return
        try:
            while self._unpublished:
                self._publish(self._unpublished[0])
                self._unpublished.popleft()
        finally:
            self._unpublished.clear()

    def _publish(self, status: Status) -> None:
        for observer in list(self._observers):
            try:
                observer(status)
            except Exception:
                log.exception("observer_failed")
