"""The blocking half of an axis, which runs in a child process."""

from dataclasses import dataclass
from typing import Any, Protocol

from drivers.process.guard import Hardware


@dataclass(frozen=True)
class Progress:
    remaining_deg: float
    """From the measured position to the target."""
    busy: bool


class AxisHardware(Hardware, Protocol):
    def begin_move(self, target_deg: Any, speed_deg_s: float, accel_deg_s2: float) -> float:
        """Start a move, and return the seconds that it should take."""

    def progress(self) -> Progress:
        """Raises DeviceError if the move was interrupted."""

    def brake(self) -> None:
        """Start braking, and forget the move."""

    def is_still(self) -> bool: ...
