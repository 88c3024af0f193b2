"""What every device has in common."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol


class Provenance(StrEnum):
    REAL = "real"
    REPLAYED = "replayed"
    SIMULATED = "simulated"


@dataclass(frozen=True)
class DeviceInfo:
    model: str
    serial: str
    provenance: Provenance


class DeviceError(Exception):
    """A device did not do what it was told."""

    def __init__(self, device: str, problem: str, remedy: str) -> None:
        super().__init__(device, problem, remedy)
        self.device = device
        self.problem = problem
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.device}: {self.problem}. {self.remedy}"


class Device(Protocol):
    async def connect(self) -> DeviceInfo:
        """Open the device, or open it again after a fault. Moves nothing."""

    async def close(self) -> None:
        """Stop and release the device. Harmless when it is not open."""
