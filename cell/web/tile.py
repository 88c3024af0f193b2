"""What the Live page's large tile says. It follows from the present status alone."""

import re
from dataclasses import replace

from cell.control.state_machine import FAULTED, State
from cell.control.status import Status
from cell.inspection.judgement import Verdict
from cell.records.record import Record
from cell.web.causes import CALL, cause_of, cause_of_fault, is_plain
from cell.web.messages import Tile

_TASKS = {
    Verdict.OK: "The part has passed",
    Verdict.NOK: "Reject the part",
    Verdict.REVIEW: "Set the part aside for review",
}
_INSPECTING = {State.STARTING, State.EXECUTE, State.HOLDING, State.UNHOLDING, State.COMPLETING}
_INTERLOCK_CODES = {"emergency_stop", "door_opened"}


def tile_of(status: Status, backlog: str | None = None, by_plc: bool = False) -> Tile:
    """`backlog` is why the line takes no more results. `by_plc`: only it may reset or start now."""
    hold, why_held = _hold(status, backlog)
    tile = _tile(status, hold)
    details = [*tile.details, why_held if status.machine.state is State.IDLE else None]
    advice, notice = tile.advice, status.notice
    said = (why_held, status.hold, *map(str, (status.machine.fault, *status.later_faults)))
    if notice and notice not in said:
        if not is_plain(notice):
            details.append(notice)
            notice = f"A request was refused. {CALL}"
        advice = _joined(notice, advice if status.fault else None)
    if (batch := status.batch) and not status.fault:
        advice = _joined(advice, f"Not production: {batch.title}, {batch.done} of {batch.total}")
    unjudged = status.unjudged if status.part is None and tile.word != "ERROR" else None
    return replace(
        tile,
        text=_from_plc(tile.text) if by_plc else tile.text,
        advice=_from_plc(advice) if by_plc else advice,
        unjudged=unjudged.part_id if unjudged else None,
        details=tuple(filter(None, details)),
    )


def _tile(status: Status, hold: str | None) -> Tile:
    machine, state = status.machine, status.machine.state
    if state in FAULTED:
        return _fault_tile(status)
    loading = state is State.IDLE and not machine.recovering
    record = status.in_fixture
    # Until the cell is parked again, the steps after a stop come first.
    if record and (loading or (record is status.result and record.verdict is not Verdict.ERROR)):
        return _verdict_tile(status, record, hold)
    step = _step(status, hold)
    part_id = status.part.part_id if status.part else status.scanned
    if state is State.STOPPED:
        return Tile("halted", "Stopped", step)
    if state is State.HELD:
        return Tile("ready", "Next side", step, part_id)
    if loading:
        return Tile("halted", "On hold", step) if hold else Tile("ready", "Ready", step, part_id)
    if state is State.IDLE:
        return Tile("halted", "Not parked", step)
    if machine.recovering:
        return Tile("busy", "Returning", step)
    if status.part and state in _INSPECTING:
        return Tile("busy", "Inspecting", "", part_id)
    return Tile("busy", "Please wait", step, part_id)


def _fault_tile(status: Status) -> Tile:
    fault, interlocks = status.fault, status.machine.interlocks
    assert fault is not None
    what, remedy = cause_of_fault(fault)
    details = (str(fault), *(f"Then: {each}" for each in status.later_faults))
    # After a safety stop, the axes' own complaints are only its echo.
    if fault.code not in _INTERLOCK_CODES:
        others = [each.code for each in status.later_faults if each.code != fault.code]
        what = _joined(what, *(cause_of(code).what for code in others))
    if not interlocks.estop_released and fault.code != "emergency_stop":
        remedy = _joined(remedy, "Before the reset, release the emergency stop")
    if not interlocks.door_closed and fault.code != "door_opened":
        remedy = _joined(remedy, "Before the reset, close the door")
    if status.machine.state is State.ABORTING:
        remedy = "Stopping"
    return Tile("ERROR", "FAULT", what, advice=remedy, details=details)


def _verdict_tile(status: Status, record: Record, hold: str | None) -> Tile:
    verdict = record.verdict
    if record.id == status.rejected_id:
        advice = _joined(f"A reviewer has rejected it. The cell said {verdict}", hold)
        return Tile("NOK", "NOK", _TASKS[Verdict.NOK], record.part_id, advice)
    if verdict is Verdict.ERROR:
        return _error_tile(status, record, hold)
    if verdict is Verdict.OK:
        advice = _step(status, hold)
    else:
        advice = hold or ("" if record.outcome.defects else record.outcome.reason)
    return Tile(verdict.value, verdict.value, _TASKS[verdict], record.part_id, advice)


def _error_tile(status: Status, record: Record, hold: str | None) -> Tile:
    what, remedy = cause_of(record.outcome.error_code)
    again = "Press start to inspect the part again, or set it aside"
    if record is not status.unjudged:
        remedy, again = "", _step(status, hold)  # The fixture is empty.
    elif status.wanted_part or status.wants_good_part:
        # A start would take it for the good or the known part.
        remedy, again = "Set it aside", _step(status, hold)
    elif record.recipe != status.recipe:
        # As after a restart. Another recipe may fit the part, and have wider limits.
        again = f"Set the part aside, or inspect it again with recipe {record.recipe}"
    elif not status.machine.interlocks.door_closed:
        again = "Set the part aside, or close the door and press start to inspect it again"
    recorded = f"Recorded at {record.finished_at:%H:%M:%S}: {record.outcome.reason}"
    advice = _joined(remedy, hold or again)
    return Tile("ERROR", "ERROR", f"Not judged. {what}", record.part_id, advice, (recorded,))


def _step(status: Status, hold: str | None) -> str:
    """The instruction, with whatever stands in its way."""
    machine = status.machine
    loading = machine.state is State.IDLE and not machine.recovering
    if loading and hold:
        return hold
    instruction = status.instruction
    if not status.at_rest or machine.interlocks.door_closed:
        return instruction
    if machine.state is State.STOPPED:
        return "Close the door, then press reset"
    return instruction.replace(", then press start", ", close the door, then press start")


def _hold(status: Status, backlog: str | None) -> tuple[str | None, str | None]:
    """Why no part is taken: for the operator, and in full if that is not all."""
    if status.hold and status.hold != status.check_due:
        return status.hold, None
    if status.check_due:
        return "The reference parts must be checked. Press reset to run them", status.check_due
    if status.barred and status.batch:
        return status.barred, None
    if status.barred:
        return "This recipe may not run production now. Call the quality engineer", status.barred
    if status.leftover:
        return status.leftover, None
    return backlog and f"Too many results wait to be sent. {CALL}", backlog


def _from_plc(text: str) -> str:
    def reworded(press: re.Match[str]) -> str:
        return f"{press[1].capitalize() if press[0][0] == 'P' else press[1]} from the PLC"

    return re.sub(r"[Pp]ress (start|reset)", reworded, text)


def _joined(*sentences: str | None) -> str:
    return ". ".join(filter(None, sentences))
