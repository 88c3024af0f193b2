"""GRBL 1.1's serial protocol: one line at a time, with resets and alarms arriving in between."""

import contextlib
import re
import select
import termios
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import serial

from drivers.device import DeviceError

JOG_CANCEL = b"\x85"
RESUME = b"~"
SOFT_RESET = b"\x18"

_BANNER = re.compile(r"Grbl\w* (\S+) \[")
_STATUS = re.compile(r"<([\w:]+)\|[MW]Pos:(-?\d+\.\d+),.*?(?:\|Pn:(\w+).*)?>")
_BLANK_EEPROM = "error:7"
_LOCKED_UP = "[MSG:Reset to continue]"
_LONGEST_LINE = 256
_CHECK_CABLE = "Check its power, its USB cable and `serial_port`, then press reset"
_ALARMS = {
    "1": "a hard limit tripped; set $21=0 if the table must pass its home switch",
    "2": "a soft limit tripped",
    "3": "it was reset while moving",
    "6": "it was reset while homing",
    "7": "its door input opened while homing",
    "8": "the home switch did not release. Check it; if it needs a larger $27, which moves 0°,"
    " calibrate again",
    "9": "no home switch was found; the firmware must be built to home X alone",
}
_ERRORS = {
    "5": "homing is disabled",
    "8": "it is not idle",
    "9": "it is locked by an alarm",
    "13": "its door input is open",
    "15": "the move is beyond its soft limits; set $20=0",
}


@dataclass(frozen=True)
class Status:
    state: str
    x: float
    """The machine position, once $10 has been set."""
    pins: str = ""
    """The inputs that are active now: X for the home switch, D the door, H the feed hold."""


class GrblLink:
    def __init__(self, port: str, baud: int, timeout_s: float) -> None:
        self._name, self._timeout_s = port, timeout_s
        self.version: str | None = None
        self.upset: str | None = None
        """The first reset or alarm since the caller cleared this. Either loses the position."""
        self.failed = False
        """After a failure, replies may be out of step with requests."""
        self._received = b""
        self._status: Status | None = None
        self._reply: str | None = None
        self._lines: list[str] = []
        self._sent = ""
        self._port = serial.Serial(
            baudrate=baud, timeout=0, write_timeout=timeout_s, exclusive=True
        )
        self._port.port = port
        with self._port_errors():
            self._port.open()

    def close(self) -> None:
        self._port.close()

    def await_start(self, boot_s: float) -> None:
        """Opening the port reboots most boards, which are deaf meanwhile. Others need a reset."""
        if not self._wait(lambda: self.version is not None, boot_s):
            self.reset()
        self.upset = None

    def reset(self) -> None:
        self.version = None
        self.write(SOFT_RESET)
        if not self._wait(lambda: self.version is not None, self._timeout_s):
            raise self._silence("a reset")

    def write(self, data: bytes) -> None:
        with self._port_errors():
            self._port.write(data)

    def status(self) -> Status:
        self.listen()
        self._status = None
        give_up_s = time.monotonic() + self._timeout_s
        # A request is lost if it arrives during a reset, so ask again.
        while self._status is None:
            if time.monotonic() > give_up_s:
                raise self._silence("a status request")
            self.write(b"?")
            self._wait(lambda: self._status is not None, self._timeout_s / 4)
        return self._status

    def command(self, line: str) -> list[str]:
        """Returns what was printed before `ok`, which for a move means only that it is queued."""
        self.send(line)
        if not self._wait(self.answered, self._timeout_s):
            self.write(SOFT_RESET)  # A suspended GRBL would keep the line, and obey it on resuming.
            raise self._silence(line)
        return self._lines

    def send(self, line: str) -> None:
        self.listen()
        self._sent, self._reply, self._lines = line, None, []
        self.write(line.encode("ascii") + b"\n")

    def answered(self) -> bool:
        """Whether the last line got its `ok`. Raises if it was refused or interrupted."""
        self.listen()
        if self._reply in (None, "ok"):
            return self._reply == "ok"
        remedy = "Remove the cause, then press reset"
        raise DeviceError("turntable", f"GRBL did not complete {self._sent}: {self._reply}", remedy)

    def listen(self, wait_s: float = 0) -> None:
        with self._port_errors():
            if select.select([self._port], [], [], wait_s)[0]:
                self._received += self._port.read(4096)
        *lines, rest = self._received.split(b"\n")
        self._received = rest[-_LONGEST_LINE:]
        for line in lines:
            self._take(line.decode("ascii", "replace").strip())

    def _take(self, line: str) -> None:
        kind, _, code = line.partition(":")
        if status := _STATUS.fullmatch(line):
            self._status = Status(status[1], float(status[2]), status[3] or "")
        elif banner := _BANNER.search(line):  # A reset may cut the previous line short.
            self.version = banner[1]
            self._interrupt("it was reset")
        elif kind == "ALARM":
            self._interrupt(f"alarm {code} ({_ALARMS.get(code, 'see the manual')})")
        elif line == _LOCKED_UP:  # By a limit. It answers nothing until reset, and stays in alarm.
            self.write(SOFT_RESET)
        elif line == _BLANK_EEPROM:
            pass  # GRBL writes its defaults there and carries on, so the reply is yet to come.
        elif kind == "error":
            self._reply = self._reply or f"error {code} ({_ERRORS.get(code, 'see the manual')})"
        elif line == "ok":
            self._reply = self._reply or line
        elif line and self._reply is None:
            self._lines.append(line)

    def _interrupt(self, reason: str) -> None:
        self.upset = self.upset or reason
        self._reply = self._reply or reason

    def _wait(self, done: Callable[[], bool], timeout_s: float) -> bool:
        give_up_s = time.monotonic() + timeout_s
        while not done():
            if (left_s := give_up_s - time.monotonic()) < 0:
                return False
            self.listen(left_s)
        return True

    def _silence(self, request: str) -> DeviceError:
        self.failed = True
        problem = f"GRBL did not answer {request} within {self._timeout_s:g} s"
        return DeviceError("turntable", problem, _CHECK_CABLE)

    @contextlib.contextmanager
    def _port_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, termios.error) as error:
            self.failed = True
            problem = f"cannot use {self._name} ({error})"
            raise DeviceError("turntable", problem, _CHECK_CABLE) from None
