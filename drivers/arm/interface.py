from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from drivers.device import Device

Joints = tuple[float, ...]


@dataclass(frozen=True)
class ArmState:
    joints_deg: Joints
    base_from_flange: NDArray[np.float64]
    """4×4 pose in millimetres, as the controller measures it."""
    moving: bool


class Arm(Device, Protocol):
    async def enable(self) -> None:
        """Power up after a person's reset, so that moves are accepted."""

    async def read(self) -> ArmState:
        """A fresh measurement. Raises DeviceError on a safety stop or a stale reading."""

    async def move_to(self, joints_deg: Joints, speed_deg_s: float, accel_deg_s2: float) -> None:
        """Move along a straight line in joint space, and return once there.

        Speed and acceleration are those of the joint with farthest to go. Cancelling stops the arm.
        The table keeps to the same profile by itself, so an arm that falls behind it must start
        braking and raise DeviceError at once.
        """

    async def stop(self) -> None:
        """Brake, forget any move, and return once still."""
