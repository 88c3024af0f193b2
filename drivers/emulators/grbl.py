"""The simulated turntable, behind the part of GRBL 1.1h's protocol that a one-axis table uses."""

import asyncio
import contextlib
import re
from pathlib import Path
from typing import Any

from drivers.device import DeviceError
from drivers.emulators.ports import OPENED, SerialLine, Tasks
from drivers.sim.cell import Fault, SimulatedCell

_FACTORY_SETTINGS = {1: 25, 10: 1, 13: 0, 20: 0, 21: 0, 22: 0, 23: 0}
_FACTORY_MEASURES = {24: 25, 25: 500, 27: 1, 100: 250, 110: 500, 120: 10, 130: 200}
_JOG = re.compile(r"\$J=G90G21G53X(-?\d+\.?\d*)F(\d+\.?\d*)")
_SETTING = re.compile(r"\$(\d+)=(\d+\.?\d*)")
_BOOT_S = 0.05
_ALARM_PAUSE_S = 0.5
_BUFFER_BYTES = 128


class GrblEmulator:
    """Like an Arduino, it reboots when its port is opened. Its door input is the cell's.

    Its feed hold has a pin of its own. On an Uno the two share one, and the build chooses.
    """

    def __init__(self, cell: SimulatedCell, serial_port: Path) -> None:
        self.settings: dict[int, float] = {**_FACTORY_SETTINGS, **_FACTORY_MEASURES}
        self.eeprom_writes = 0
        self.ignored_settings: set[int] = set()
        self.startup_line = ""
        self.reboots_on_open = True
        self.silent = False
        self.has_door_input = True
        """Stock firmware has none."""
        self.blank_eeprom = False
        self.home_cam_deg = 0.0
        """How far beyond the point where homing finds it the switch stays pressed."""
        self._hold_pressed = False
        self._world, self._table = cell.world, cell.turntable
        self._line = SerialLine(serial_port)
        self._tasks, self._motion = Tasks(), Tasks()
        self._state = "Idle"
        self._x_at_0_deg = 0.0
        self._typed = ""
        """Its receive buffer, which a suspended GRBL leaves unread until it is resumed."""
        self._deaf = False
        self._locked_up = False
        """After a hard limit, it heeds nothing but a reset."""

    @property
    def driver_settings(self) -> dict[str, Any]:
        return {"driver": "grbl", "serial_port": str(self._line.path), "steps_per_deg": 100}

    async def start(self) -> None:
        await self._table.connect()
        await self.plug()
        self._world.observers.append(self._watch_door)
        self._tasks.start(self._serve())

    async def close(self) -> None:
        await self.unplug()
        self._world.observers.remove(self._watch_door)
        await self._tasks.cancel()
        await self._motion.cancel()

    async def plug(self) -> None:
        self._line.plug()

    async def unplug(self) -> None:
        self._line.unplug()

    async def reboot(self) -> None:
        """As after a dip in its supply: it stops, forgets its position, and raises no alarm."""
        self._deaf, self._typed = True, ""
        await self._motion.cancel()
        await asyncio.sleep(_BOOT_S)
        with contextlib.suppress(DeviceError):
            await self._table.stop()
        self._x_at_0_deg -= await self._x()
        self._state, self._deaf = "Alarm" if self.settings[22] else "Idle", False
        if self.blank_eeprom:
            self._say("error:7")
        self._welcome()

    async def feed_hold(self, pressed: bool) -> None:
        """Only the press counts: a cycle start resumes although it is still held."""
        self._hold_pressed = pressed
        if pressed:
            await self._take("!")

    def resume(self) -> None:
        """Cycle start, from its own button or from the host."""
        self._state = "Idle" if self._state.endswith(":0") else self._state
        self._obey_lines()

    async def _serve(self) -> None:
        while True:
            chunk = await self._line.read()
            if self.silent or self._deaf or Fault.TURNTABLE_HANG in self._world.faults:
                continue
            if chunk == OPENED and self.reboots_on_open:
                self._deaf = True
                self._tasks.start(self.reboot())
            for character in chunk.decode("latin-1"):
                await self._take(character)

    async def _take(self, character: str) -> None:
        if character == "\x18":
            await self._soft_reset()
        elif self._state == "Home" or self._locked_up:
            pass
        elif character == "?":
            x = await self._x()
            if not self._locked_up:
                frame = "MPos" if int(self.settings[10]) & 1 else "WPos"
                pins = self._pins() and f"|Pn:{self._pins()}"
                self._say(f"<{self._state}|{frame}:{x:.3f},0.000,0.000|FS:0,0{pins}>")
        elif character in "\x85!":
            if self._state == "Jog":
                await self._motion.cancel()
                self._motion.start(self._brake())
            elif character == "!" and self._state == "Idle":
                self._state = "Hold:0"
        elif character == "~":
            self.resume()
        elif character != " ":
            self._typed = (self._typed + character.upper().replace("\r", "\n"))[:_BUFFER_BYTES]
            self._obey_lines()

    def _pins(self) -> str:
        active = {"X": self._on_cam(), "D": self._door_open, "H": self._hold_pressed}
        return "".join(pin for pin in active if active[pin])

    def _on_cam(self, after_backing_deg: float = 0) -> bool:
        """Homing ends at 0°, one pull-off short of the cam."""
        onwards = -1 if int(self.settings[23]) & 1 else 1
        beyond_deg = onwards * self._table.true_angle_deg - self.settings[27] - after_backing_deg
        return beyond_deg % 360 < self.home_cam_deg

    @property
    def _door_open(self) -> bool:
        return self.has_door_input and self._world.safety_stop is not None

    def _obey_lines(self) -> None:
        while "\n" in self._typed and not self._state.startswith(("Door", "Hold")):
            line, _, self._typed = self._typed.partition("\n")
            if reply := self._obey(line):
                self._say(reply)

    def _obey(self, line: str) -> str | None:
        if jog := _JOG.fullmatch(line):
            return self._jog(float(jog[1]), float(jog[2]))
        if not line.startswith("$"):
            return "ok" if not line else "error:9" if self._state == "Alarm" else "error:20"
        if self._state not in ("Idle", "Alarm"):
            return "error:8"
        if line == "$H":
            return self._home()
        if line == "$X":
            if self._door_open:
                return "error:13"
            self._state = "Idle"
        elif line == "$I":
            options = "V+" if self.has_door_input else "V"
            self._say("[VER:1.1h.20190830:EMULATED-GRBL]", f"[OPT:{options},15,128]")
        elif line == "$N" and self.blank_eeprom:
            self.blank_eeprom = False
            self._say("error:7", "error:7")
        elif line == "$N":
            self._say(f"$N0={self.startup_line}", "$N1=")
        elif line == "$$":
            for key, value in self.settings.items():
                self._say(f"${key}={value:.{3 if key in _FACTORY_MEASURES else 0}f}")
        elif (setting := _SETTING.fullmatch(line)) and int(setting[1]) in self.settings:
            self.eeprom_writes += 1
            if int(setting[1]) not in self.ignored_settings:
                self.settings[int(setting[1])] = float(setting[2])
        else:
            return "error:3"
        return "ok"

    def _jog(self, x: float, feed: float) -> str:
        if self._state != "Idle":
            return "error:8"
        if self.settings[20] and not -self.settings[130] <= x <= 0:
            return "error:15"
        self._state = "Jog"
        self._motion.start(self._travel(x - self._x_at_0_deg, min(feed, self.settings[110]) / 60))
        return "ok"

    def _home(self) -> str | None:
        if not self.settings[22]:
            return "error:5"
        if self._door_open:
            return "error:13"
        self._state = "Home"
        self._motion.start(self._seek_switch())
        return None

    async def _travel(self, angle_deg: float, speed_deg_s: float) -> None:
        with contextlib.suppress(DeviceError):
            await self._table.move_to(angle_deg, speed_deg_s, self.settings[120])
        self._come_to_rest()

    async def _brake(self) -> None:
        with contextlib.suppress(DeviceError):
            await self._table.stop()
        self._come_to_rest()

    def _come_to_rest(self) -> None:
        if self._state in ("Jog", "Door:2"):
            self._state = "Idle" if self._state == "Jog" else "Door:1"
        self._watch_door()

    async def _seek_switch(self) -> None:
        if self._on_cam() and self._on_cam(after_backing_deg=self.settings[27]):
            await self._fail_homing(8)
            return
        try:
            await self._table.home()
        except DeviceError:
            await self._fail_homing(7 if self._door_open else 9)
        else:
            self._state, self._x_at_0_deg = "Idle", -self.settings[27]
            self._say("ok")

    async def _fail_homing(self, alarm: int) -> None:
        await self._raise_alarm(alarm)
        self._say("ok")
        self._welcome()

    async def _raise_alarm(self, alarm: int) -> None:
        self._state, self._deaf = "Alarm", True
        self._say(f"ALARM:{alarm}")
        await self._world.wait(_ALARM_PAUSE_S)
        self._deaf = False

    def _watch_door(self) -> None:
        """Door:2 is braking, Door:1 stopped with the door open, Door:0 ready to resume."""
        if self._door_open:
            changes = {"Jog": "Door:2", "Idle": "Door:1", "Door:0": "Door:1"}
        else:
            changes = {"Door:1": "Door:0"}
        self._state = changes.get(self._state, self._state)

    async def _soft_reset(self) -> None:
        alarm = {"Jog": 3, "Door:2": 3, "Home": 6}.get(self._state)
        await self._motion.cancel()
        with contextlib.suppress(DeviceError):
            await self._table.stop()
        self._typed = ""
        if alarm == 6:
            await self._fail_homing(alarm)
            return
        if alarm:
            await self._raise_alarm(alarm)
        self._state = "Alarm" if self._state == "Alarm" else "Idle"
        self._welcome()

    async def _x(self) -> float:
        try:
            state = await self._table.read()
        except DeviceError:
            if self._state != "Alarm":
                self._locked_up = True
                await self._raise_alarm(1)
                self._say("[MSG:Reset to continue]")
            return 0
        if not state.homed and self._state == "Idle":  # The simulator was told to lose home.
            self._state = "Alarm"
        return self._x_at_0_deg + state.angle_deg

    def _welcome(self) -> None:
        self._locked_up = False
        self._say("", "Grbl 1.1h ['$' for help]")
        if self._state == "Alarm":
            self._say("[MSG:'$H'|'$X' to unlock]")
        self._watch_door()

    def _say(self, *lines: str) -> None:
        self._line.write("".join(f"{line}\r\n" for line in lines).encode())
