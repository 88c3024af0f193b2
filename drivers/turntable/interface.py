from dataclasses import dataclass
from typing import Protocol

from drivers.device import Device


@dataclass(frozen=True)
class TableState:
    angle_deg: float
    """Anticlockwise seen from above, not wrapped. Meaningless until homed."""
    moving: bool
    homed: bool


class Turntable(Device, Protocol):
    async def read(self) -> TableState:
        """A fresh measurement."""

    async def home(self) -> None:
        """Turn slowly to the home switch, and call it 0°. Cancelling stops the table."""

    async def move_to(self, angle_deg: float, speed_deg_s: float, accel_deg_s2: float) -> None:
        """Turn to an absolute angle, and return once there. Cancelling stops the table."""

    async def stop(self) -> None:
        """Brake, forget any move, and return once still."""
