"""The arm's three connections to its controller: RTDE stream, dashboard server and commands."""

import contextlib
import math
import re
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from drivers.arm.ur_settings import UrSettings
from drivers.device import DeviceError, DeviceInfo, Provenance

FREQUENCY_HZ = 125.0
CHECK_NETWORK = "Check the controller's power and network cable, then press reset"

_FIELDS = [
    *("timestamp", "actual_q", "actual_qd", "target_qd", "actual_TCP_pose"),
    *("robot_mode", "safety_mode", "runtime_state", "target_speed_fraction"),
    *("speed_scaling", "payload", "payload_cog"),
]
_SPEED_NOISE_DEG_S = 0.5
_PLAYING = 2
_SIMULATOR_SERIAL_ENDING = "99999"
"""Serial numbers must be numeric. UR's own simulator reports 20195599999."""
_MODE_CHECK_PERIOD_S = 0.25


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
class RtdeSample:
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
    """ur-rtde repeats its last values for ever, so their age is checked."""

    def __init__(self, host: str, stale_s: float) -> None:
        from rtde_receive import RTDEReceiveInterface

        self._receiver: Any = RTDEReceiveInterface(host, FREQUENCY_HZ, _FIELDS, rt_priority=-1)
        self._stale_s = stale_s
        self._stamp = self._receiver.getTimestamp()
        self._changed_s = time.monotonic()

    def close(self) -> None:
        self._receiver.disconnect()

    def latest(self) -> RtdeSample:
        self._advanced()
        return self._sample()

    def next(self) -> RtdeSample:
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

    def _sample(self) -> RtdeSample:
        receiver = self._receiver
        # Speeds first: a position that is read after "still" is the final one.
        commanded = any(abs(speed) > 1e-6 for speed in receiver.getTargetQd())
        fastest_deg_s = math.degrees(max(map(abs, receiver.getActualQd())))
        return RtdeSample(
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


class UrDashboard:
    """Identity, power and the robot program's end."""

    def __init__(self, host: str, timeout_s: float) -> None:
        from dashboard_client import DashboardClient

        self._client: Any = DashboardClient(host)
        self._client.connect(round(timeout_s * 1000))

    def close(self) -> None:
        self._client.disconnect()

    def tell(self, command: str) -> None:
        """Leaves the reply unread, so this connection can be asked nothing more."""
        self._client.send(command + "\n")

    def ask(self, command: str) -> str:
        """May take 2.5 s. Most replies only acknowledge: the stream shows whether it was done."""
        self.tell(command)
        return str(self._client.receive()).strip()

    def identify(self, model: str) -> DeviceInfo:
        software = self.ask("PolyscopeVersion")
        version = re.search(r"(\d+)\.(\d+)\.\d+", software)
        if not version or not (5, 6) <= (int(version[1]), int(version[2])) < (6, 0):
            remedy = "Use an e-Series controller with PolyScope 5.6 or a later 5.x"
            raise DeviceError("arm", f"the controller runs {software!r}", remedy)
        if (found := self.ask("get robot model")).removesuffix("e") != model.removesuffix("e"):
            raise DeviceError("arm", f"is a {found}, not a {model}", "Correct `model` or `host`")
        serial = self.ask("get serial number")
        simulated = serial.endswith(_SIMULATOR_SERIAL_ENDING)
        provenance = Provenance.SIMULATED if simulated else Provenance.REAL
        return DeviceInfo(f"{model}, PolyScope {version[0]}", serial, provenance)

    def require_remote_control(self) -> None:
        if self.ask("is in remote control") != "true":
            remedy = "Switch the pendant to Remote Control, then press reset"
            raise DeviceError("arm", "is in Local mode", remedy)


class RemoteControlWatch:
    """Asks from a thread and a connection of its own, so that a slow reply holds nothing up."""

    def __init__(self, host: str, timeout_s: float) -> None:
        self._failure: Exception | None = None
        self._closing = threading.Event()
        threading.Thread(target=self._watch, args=[host, timeout_s], daemon=True).start()

    def check(self) -> None:
        if self._failure:
            raise self._failure

    def close(self) -> None:
        self._closing.set()

    def _watch(self, host: str, timeout_s: float) -> None:
        try:
            with contextlib.closing(UrDashboard(host, timeout_s)) as dashboard:
                while not self._closing.wait(_MODE_CHECK_PERIOD_S):
                    dashboard.require_remote_control()
        except (DeviceError, RuntimeError) as error:
            self._failure = error


class UrWatchdog:
    """The controller's watchdog on our commands, and the one command that outlasts it: a stop.

    ur-rtde takes one command at a time, so its caller must send none while `braking`.
    """

    def __init__(self, program: Any, settings: UrSettings) -> None:
        self._program, self._settings = program, settings
        self._worker = ThreadPoolExecutor(max_workers=1)
        self._stop: Future[bool] | None = None
        self._fed_s = time.monotonic()
        self._starved_s = -math.inf

    def start(self) -> bool:
        started = self._allow_silence(self._settings.watchdog_s)
        self._fed_s = time.monotonic()
        return started

    def feed(self) -> None:
        if not self.braking():
            self._note_hunger()
            self._program.kickWatchdog()
            self._fed_s = time.monotonic()

    def starved(self) -> bool:
        """Whether it went unfed so lately that the stream may only now show the result."""
        self._note_hunger()
        return time.monotonic() - self._starved_s < self._settings.stale_s

    def brake(self) -> None:
        """Start braking along the line in joint space."""
        if not self.braking():
            self._stop = self._worker.submit(self._stop_on_path)

    def braking(self) -> bool:
        """Raises if the stop has failed."""
        if self._stop is not None and self._stop.done():
            stop, self._stop = self._stop, None
            if not stop.result():
                raise DeviceError("arm", "did not brake", "See the pendant, then press reset")
        return self._stop is not None

    def close(self) -> None:
        """Waits for a stop, since ur-rtde would reconnect in order to finish it."""
        self._worker.shutdown()

    def _stop_on_path(self) -> bool:
        # ur-rtde's script turns an asynchronous stopJ into a stopl, which leaves the joint path.
        # A blocking one takes no kicks meanwhile, so the watchdog is told to wait for it.
        settings = self._settings
        if not self._allow_silence(settings.stop_timeout_s + settings.watchdog_s):
            return False
        self._program.stopJ(math.radians(settings.accel_deg_s2), False)
        return (
            self.start()
            and not self._program.getAsyncOperationProgressEx().isAsyncOperationRunning()
        )

    def _allow_silence(self, silence_s: float) -> bool:
        return bool(self._program.setWatchdog(1 / silence_s))

    def _note_hunger(self) -> None:
        now_s = time.monotonic()
        if self._stop is None and now_s - self._fed_s > self._settings.watchdog_s:
            self._starved_s = now_s
