"""The controller's RTDE stream. ur-rtde repeats its last values for ever, so age is checked."""

import math
import time
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from drivers.device import DeviceError

FREQUENCY_HZ = 125.0
CHECK_NETWORK = "Check the controller's power and network cable, then press reset"

_FIELDS = [
    *("timestamp", "actual_q", "actual_qd", "target_qd", "actual_TCP_pose"),
    *("robot_mode", "safety_mode", "runtime_state", "target_speed_fraction"),
    *("speed_scaling", "payload", "payload_cog"),
]
_SPEED_NOISE_DEG_S = 0.5
_PLAYING = 2


class RobotMode(IntEnum):
    POWER_OFF = 3
    IDLE = 5
    RUNNING = 7


PROTECTIVE_STOP = 3
SAFEGUARD_STOPS = frozenset({5, 12})
_NORMAL_OR_REDUCED = frozenset({1, 2})
_RELEASE = "Make the cell safe, release the emergency stop, then press reset"
_SAFETY_STOPS = {
    PROTECTIVE_STOP: (
        "a protective stop",
        "If the pendant shows C207, the PC fell silent: check its load and the network."
        " Otherwise find what the arm touched. Then press reset",
    ),
    4: ("recovery mode", "Move the arm inside its safety limits with the pendant"),
    **dict.fromkeys(
        SAFEGUARD_STOPS,
        ("a safeguard stop", "Close the guard and reset the safety circuit, then press reset"),
    ),
    6: ("an emergency stop from the cell", _RELEASE),
    7: ("an emergency stop from its pendant", _RELEASE),
    8: ("a safety violation", "See the pendant's log, and restart the arm there"),
    9: ("a safety fault", "See the pendant's log, and restart the arm there"),
}


@dataclass(frozen=True)
class Sample:
    time_s: float
    """By the controller's clock."""
    joints_deg: tuple[float, ...]
    tool_pose: list[float]
    """Metres, then a rotation vector."""
    moving: bool
    robot_mode: int
    safety_mode: int
    playing: bool
    speed_fraction: float
    """The pendant's slider."""
    speed_scaling: float
    """What the safety limits and reduced mode leave of the slider's speed."""
    payload_kg: float
    centre_of_gravity_m: list[float]

    @property
    def safety_stop(self) -> DeviceError | None:
        """Any mode that is not known to be normal counts as a stop."""
        if self.safety_mode in _NORMAL_OR_REDUCED:
            return None
        unknown = (f"safety mode {self.safety_mode}", "See the pendant, then press reset")
        name, remedy = _SAFETY_STOPS.get(self.safety_mode, unknown)
        return DeviceError("arm", f"was halted by {name}", remedy)


class UrStream:
    def __init__(self, host: str, stale_s: float) -> None:
        from rtde_receive import RTDEReceiveInterface

        self._receiver: Any = RTDEReceiveInterface(host, FREQUENCY_HZ, _FIELDS, rt_priority=-1)
        self._stale_s = stale_s
        self._stamp = self._receiver.getTimestamp()
        self._changed_s = time.monotonic()

    def close(self) -> None:
        self._receiver.disconnect()

    def latest(self) -> Sample:
        self._advanced()
        return self._sample()

    def next(self) -> Sample:
        """A packet that arrives after this call."""
        self._advanced()
        while not self._advanced():
            time.sleep(0.25 / FREQUENCY_HZ)
        return self._sample()

    def _advanced(self) -> bool:
        now_s = time.monotonic()
        if (stamp := self._receiver.getTimestamp()) != self._stamp:
            self._stamp, self._changed_s = stamp, now_s
            return True
        if now_s - self._changed_s > self._stale_s:
            problem = f"the controller has sent no position for over {self._stale_s:g} s"
            raise DeviceError("arm", problem, CHECK_NETWORK)
        return False

    def _sample(self) -> Sample:
        receiver = self._receiver
        # Speeds first: a position that is read after "still" is the final one.
        commanded = any(abs(speed) > 1e-6 for speed in receiver.getTargetQd())
        fastest_deg_s = math.degrees(max(map(abs, receiver.getActualQd())))
        return Sample(
            time_s=self._stamp,
            joints_deg=tuple(map(math.degrees, receiver.getActualQ())),
            tool_pose=receiver.getActualTCPPose(),
            moving=commanded or fastest_deg_s > _SPEED_NOISE_DEG_S,
            playing=receiver.getRuntimeState() == _PLAYING,
            robot_mode=receiver.getRobotMode(),
            safety_mode=receiver.getSafetyMode(),
            speed_fraction=receiver.getTargetSpeedFraction(),
            speed_scaling=receiver.getSpeedScaling(),
            payload_kg=receiver.getPayload(),
            centre_of_gravity_m=receiver.getPayloadCog(),
        )
