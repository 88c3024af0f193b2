"""Judges by the camera's own clock whether a frame was exposed after a given moment."""

import time
from collections.abc import Callable
from typing import Protocol

from drivers.camera.genicam.link import Link

_LATCHES = (
    ("TimestampLatch", "TimestampLatchValue"),
    ("GevTimestampControlLatch", "GevTimestampValue"),
    ("TimestampLatch", "Timestamp"),
)
_TICK_FREQUENCY = "GevTimestampTickFrequency"
# Ten times what two quartz clocks can differ by.
_DRIFT = 1e-3


class Clock(Protocol):
    def mark(self) -> None:
        """Note the present moment."""

    def follows_mark(self, timestamp: int) -> bool:
        """For a frame that has just arrived."""


class LatchedClock:
    """Reads the camera's counter before the trigger and after the frame, which must lie between."""

    def __init__(self, link: Link, command: str, value: str) -> None:
        self._link, self._command, self._value = link, command, value
        self._mark = 0
        self._end: int | None = None
        # The latch counts ticks, but SDKs differ on whether they turn a frame's into nanoseconds.
        self._scales = {1.0}
        if link.has(_TICK_FREQUENCY) and (frequency_hz := int(link.read(_TICK_FREQUENCY))):
            self._scales.add(1e9 / frequency_hz)

    def mark(self) -> None:
        self._mark, self._end = self._latch(), None

    def mark_end(self) -> None:
        """Until the next mark, a frame must also be from before this moment."""
        self._end = self._latch()

    def follows_mark(self, timestamp: int) -> bool:
        end = self._latch() if self._end is None else self._end
        return any(self._mark <= timestamp / scale <= end for scale in self._scales)

    def _latch(self) -> int:
        self._link.execute(self._command)
        return int(self._link.read(self._value))


class ReckonedClock:
    """For a camera without a latch, whose timestamps are in nanoseconds.

    When a frame arrives, the camera's clock has at least reached its timestamp, and it runs on
    from there. This bound trails the truth by the quickest delivery seen.
    """

    def __init__(self, host_ns: Callable[[], int] = time.monotonic_ns) -> None:
        self._host_ns = host_ns
        self._reached: tuple[int, int] | None = None
        self._mark = -1

    def mark(self) -> None:
        self._mark = self._at_least(self._host_ns())

    def follows_mark(self, timestamp: int) -> bool:
        now_ns = self._host_ns()
        self._reached = (max(timestamp, self._at_least(now_ns)), now_ns)
        return timestamp > self._mark

    def _at_least(self, now_ns: int) -> int:
        if self._reached is None:
            return -1
        camera_ns, host_ns = self._reached
        return camera_ns + int((now_ns - host_ns) * (1 - _DRIFT))


def clock_of(link: Link) -> Clock:
    for command, value in _LATCHES:
        if link.has(command) and link.has(value):
            return LatchedClock(link, command, value)
    return ReckonedClock()
