"""The little that is asked of a camera SDK. All of it blocks, and runs in a child process."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Value = bool | int | float | str
"""Of a feature. An enumeration's is the name of its entry."""


@dataclass(frozen=True)
class RawFrame:
    """A complete frame, copied out of the SDK's buffer."""

    data: NDArray[np.uint8]
    shape: tuple[int, int]
    pixel_format_code: int | str
    """As the frame itself declares it: a name, or its number in the GenICam convention."""
    frame_id: int
    timestamp: int


@dataclass(frozen=True)
class Incomplete:
    status: str


class Link(Protocol):
    """Constructing a link loads its SDK and touches no camera."""

    sdk_error: type[Exception]

    def open(self) -> tuple[str, str]:
        """Take control of the camera. Returns its model and serial number."""

    def has(self, feature: str) -> bool:
        """Whether the feature exists and is available in the camera's present state."""

    def read(self, feature: str) -> Value:
        """From the camera, never from a cache."""

    def write(self, feature: str, value: Value) -> None: ...

    def bounds(self, feature: str) -> tuple[float, float]: ...

    def choices(self, feature: str) -> list[str]: ...

    def execute(self, feature: str) -> None: ...

    def start(self) -> None:
        """Begin acquisition."""

    def receive(self, timeout_s: float) -> RawFrame | Incomplete | None:
        """The oldest waiting frame, or None if none came in time."""

    def close(self) -> None:
        """Release whatever was taken, even after a failed `open` or a pulled cable."""
