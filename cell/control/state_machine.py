"""The state machine: `step` is a pure function of a machine and an event."""

from dataclasses import dataclass, replace
from enum import Enum, IntEnum, auto

from cell.control.faults import DOOR_OPENED, EMERGENCY_STOP, Fault


class State(IntEnum):
    """PackML's names and numbers. Nothing upstream suspends the cell, so it has no Suspended."""

    CLEARING = 1
    STOPPED = 2
    STARTING = 3
    IDLE = 4
    EXECUTE = 6
    STOPPING = 7
    ABORTING = 8
    ABORTED = 9
    HOLDING = 10
    HELD = 11
    UNHOLDING = 12
    RESETTING = 15
    COMPLETING = 16
    COMPLETE = 17


class Command(Enum):
    """What a person asks for, from the panel or anywhere else."""

    RESET = auto()
    START = auto()
    STOP = auto()


class Progress(Enum):
    """How the work of a state ended."""

    DONE = auto()
    FOUND_AWAY = auto()
    """Resetting found an axis away from the load pose."""
    SIDE_DONE = auto()
    """Execute is back at the load pose, and the part must be turned over."""


@dataclass(frozen=True)
class Interlocks:
    door_closed: bool
    estop_released: bool


Event = Command | Progress | Interlocks | Fault


@dataclass(frozen=True)
class Machine:
    state: State = State.CLEARING
    interlocks: Interlocks = Interlocks(door_closed=True, estop_released=True)
    fault: Fault | None = None
    """The first cause, kept until a person resets."""
    parked: bool = False
    """Measured at the load pose since the last stop, and not moved since."""
    recovering: bool = False
    """The next start, or the running one, returns to the load pose instead of inspecting."""
    reset_wanted: bool = False
    """A person's reset is clearing a fault, and goes on to Idle without a second press."""


FAULTED = frozenset({State.ABORTING, State.ABORTED})
WAITING = frozenset({State.IDLE, State.HELD})
"""Where a start is accepted."""
HALTED = frozenset({State.STOPPED, State.ABORTED})
"""Where a reset is accepted."""
AT_REST = WAITING | HALTED
"""Where nothing happens until a person acts."""

_OUT_OF_SERVICE = FAULTED | {State.CLEARING, State.STOPPING, State.STOPPED}
_ABOUT_TO_MOVE = frozenset({State.STARTING, State.UNHOLDING})
_WHEN_DONE = {
    State.STARTING: State.EXECUTE,
    State.HOLDING: State.HELD,
    State.UNHOLDING: State.EXECUTE,
    State.COMPLETING: State.COMPLETE,
    State.COMPLETE: State.RESETTING,
    State.STOPPING: State.STOPPED,
    State.ABORTING: State.ABORTED,
}


def step(machine: Machine, event: Event) -> Machine:
    """The machine after an event. An event that does not apply is forgotten, never queued."""
    match event:
        case Fault():
            return _abort(machine, event)
        case Interlocks():
            machine = replace(machine, interlocks=event)
        case Command():
            machine = machine if refusal(machine, event) else _obey(machine, event)
        case Progress():
            machine = _advance(machine, event)
    if not machine.interlocks.estop_released:
        return _abort(machine, EMERGENCY_STOP)
    if not machine.interlocks.door_closed and not _door_may_open(machine):
        return _abort(machine, DOOR_OPENED)
    return machine


def refusal(machine: Machine, command: Command) -> str | None:
    """Why a command cannot be honoured now. A stop is never refused."""
    if command is Command.STOP:
        return None
    if not machine.interlocks.estop_released:
        return "Release the emergency stop first"
    if command is Command.START and machine.state in HALTED:
        return "Press reset first"
    if command is Command.RESET and machine.state in WAITING:
        return "There is nothing to reset"
    if machine.state not in AT_REST:
        return "The cell is busy"
    if not machine.interlocks.door_closed:
        return "Close the door first"
    return None


def _door_may_open(machine: Machine) -> bool:
    resting_at_load_pose = machine.parked and machine.state not in _ABOUT_TO_MOVE
    # A reset vouches that nobody is inside, so it does not outlive an opening of the door.
    return resting_at_load_pose or (machine.state in _OUT_OF_SERVICE and not machine.reset_wanted)


def _abort(machine: Machine, fault: Fault) -> Machine:
    if machine.state in FAULTED:
        return machine
    return Machine(State.ABORTING, machine.interlocks, fault)


def _obey(machine: Machine, command: Command) -> Machine:
    match command, machine.state:
        case Command.STOP, state if state not in FAULTED | {State.STOPPED}:
            return Machine(State.STOPPING, machine.interlocks)
        case Command.RESET, State.ABORTED:
            return Machine(State.CLEARING, machine.interlocks, reset_wanted=True)
        case Command.RESET, State.STOPPED:
            return Machine(State.RESETTING, machine.interlocks)
        case Command.START, State.IDLE:
            return replace(machine, state=State.STARTING)
        case Command.START, State.HELD:
            return replace(machine, state=State.UNHOLDING)
    return machine


def _advance(machine: Machine, progress: Progress) -> Machine:
    match progress, machine.state:
        case Progress.DONE, State.CLEARING:
            state = State.RESETTING if machine.reset_wanted else State.STOPPED
            return Machine(state, machine.interlocks)
        case Progress.DONE, State.RESETTING:
            return replace(machine, state=State.IDLE, parked=True)
        case Progress.FOUND_AWAY, State.RESETTING:
            return replace(machine, state=State.IDLE, parked=False, recovering=True)
        case Progress.DONE, State.EXECUTE:
            return replace(machine, state=State.COMPLETING, parked=True, recovering=False)
        case Progress.SIDE_DONE, State.EXECUTE if not machine.recovering:
            return replace(machine, state=State.HOLDING, parked=True)
        case Progress.DONE, state if state in _WHEN_DONE:
            parked = machine.parked and state not in _ABOUT_TO_MOVE
            return replace(machine, state=_WHEN_DONE[state], parked=parked)
    return machine
