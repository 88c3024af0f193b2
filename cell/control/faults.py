"""Why the cell stopped, and what the operator should do about it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Fault:
    code: str
    """Stable, for records and statistics."""
    problem: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.problem}. {self.remedy}"


class FaultError(Exception):
    def __init__(self, fault: Fault) -> None:
        super().__init__(fault)
        self.fault = fault


SIMULATED_MODELS = "simulated_models"
EMERGENCY_STOP = Fault(
    "emergency_stop",
    "The emergency stop is pressed",
    "Make the cell safe, release the emergency stop, then press reset",
)
RELEASED = Fault(
    EMERGENCY_STOP.code,
    "The emergency stop was pressed, and has been released",
    "Check that nobody is in the cell, then press reset",
)
DOOR_OPENED = Fault(
    "door_opened",
    "The door was open while the cell was not parked for loading",
    "Leave the cell, close the door, then press reset",
)
DOOR_CLOSED_AGAIN = Fault(DOOR_OPENED.code, DOOR_OPENED.problem, RELEASED.remedy)
OFF_PATH = Fault(
    "off_path",
    "The arm is not on the recipe's path, so no way back is known to be clear",
    "Move the arm to the load pose with its pendant, then press reset",
)
NOT_AT_A_POSITION = Fault(
    OFF_PATH.code,
    "The arm stands at no taught position",
    "Bring it to the load position with its pendant, then press reset",
)
AWAY_FROM_LOAD_POSITION = Fault(
    OFF_PATH.code,
    "The arm is away from its load position, and the cell does not know its way back",
    NOT_AT_A_POSITION.remedy,
)
UNKNOWN_PATH = Fault(
    "unknown_path",
    "The arm is where several paths meet, and they lead back in different ways",
    OFF_PATH.remedy,
)
NOT_TURNED_OVER = Fault(
    "not_turned_over",
    "The part was not lifted between its sides",
    "Start again from the first side, and lift the part off its fixture to turn it over",
)
STOP_REQUESTED = Fault(
    "stopped", "The inspection was stopped", "Press reset, and inspect the part again"
)
SHUT_DOWN = Fault(
    "shut_down", "The daemon was shut down during the inspection", "Inspect the part again"
)
