"""The simulated turntable, behind the part of GRBL 1.1h's protocol that a one-axis table uses."""

import asyncio
import contextlib
import re
from pathlib import Path
from typing import Any

from drivers.device import DeviceError
from drivers.emulators.serial_line import OPENED, SerialLine
from drivers.emulators.tasks import Tasks
from drivers.sim.cell import Fault, SimulatedCell

_FACTORY_SETTINGS = {1: 25, 10: 1, 13: 0, 20: 0, 21: 0, 22: 0, 23: 0}
_FACTORY_MEASURES = {24: 25, 25: 500, 27: 1, 100: 250, 110: 500, 120: 10, 130: 200}
_JOG = re.compile(r"\$J=G90G21G53X(-?\d+\.?\d*)F(\d+\.?\d*)")
_SETTING = re.compile(r"\$(\d+)=(\d+\.?\d*)")
_BOOT_S = 0.05
_BUFFER_BYTES = 128


class GrblEmulator:
    """Like an Arduino, it reboots when its port is opened. Its door input is the cell's."""

    def __init__(self, cell: SimulatedCell, serial_port: Path) -> None:
        self.settings: dict[int, float] = {**_FACTORY_SETTINGS, **_FACTORY_MEASURES}
        self.eeprom_writes = 0
        self.ignored_settings: set[int] = set()
        self.startup_line = ""
        self.reboots_on_open = True
        self.silent = False
        self._world, self._table = cell.world, cell.turntable
        self._line = SerialLine(serial_port)
        self._tasks, self._motion = Tasks(), Tasks()
        self._state = "Idle"
        self._x_at_0_deg = 0.0
        self._typed = ""
        """Its receive buffer, which a suspended GRBL leaves unread until it is resumed."""
        self._booting = False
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
        self._booting, self._typed = True, ""
        await self._motion.cancel()
        await asyncio.sleep(_BOOT_S)
        with contextlib.suppress(DeviceError):
            await self._table.stop()
        self._x_at_0_deg -= await self._x()
        self._state, self._booting = "Alarm" if self.settings[22] else "Idle", False
        self._welcome()

    def resume(self) -> None:
        """Cycle start, from its own button or from the host."""
        self._state = "Idle" if self._state.endswith(":0") else self._state
        self._obey_lines()

    async def _serve(self) -> None:
        while True:
            chunk = await self._line.read()
            if self.silent or self._booting or Fault.TURNTABLE_HANG in self._world.faults:
                continue
            if chunk == OPENED and self.reboots_on_open:
                self._booting = True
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
                self._say(f"<{self._state}|MPos:{x:.3f},0.000,0.000|FS:0,0>")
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
        if line == "$I":
            self._say("[VER:1.1h.20190830:EMULATED-GRBL]", "[OPT:V,15,128]")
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
        if self._world.safety_stop:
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
        try:
            await self._table.home()
        except DeviceError:
            self._state = "Alarm"
            self._say(f"ALARM:{7 if self._world.safety_stop else 9}", "ok")
            self._welcome()
        else:
            self._state, self._x_at_0_deg = "Idle", -self.settings[27]
            self._say("ok")

    def _watch_door(self) -> None:
        """Door:2 is braking, Door:1 stopped with the door open, Door:0 ready to resume."""
        if self._world.safety_stop:
            changes = {"Jog": "Door:2", "Idle": "Door:1", "Door:0": "Door:1"}
        else:
            changes = {"Door:1": "Door:0"}
        self._state = changes.get(self._state, self._state)

    async def _soft_reset(self) -> None:
        alarm = {"Jog": 3, "Door:2": 3, "Home": 6}.get(self._state)
        await self._motion.cancel()
        with contextlib.suppress(DeviceError):
            await self._table.stop()
        if alarm:
            self._say(f"ALARM:{alarm}")
        self._state, self._typed = "Alarm" if alarm or self._state == "Alarm" else "Idle", ""
        self._welcome()

    async def _x(self) -> float:
        try:
            state = await self._table.read()
        except DeviceError:
            if self._state != "Alarm":
                self._state, self._locked_up = "Alarm", True
                self._say("ALARM:1", "[MSG:Reset to continue]")
            return 0
        if not state.homed and self._state == "Idle":  # The simulator was told to lose home.
            self._state = "Alarm"
        return self._x_at_0_deg + state.angle_deg

    def _welcome(self) -> None:
        self._locked_up = False
        self._say("", "Grbl 1.1h ['$' for help]")
        if self._state == "Alarm":
            self._say("[MSG:'$H'|'$X' to unlock]")

    def _say(self, *lines: str) -> None:
        self._line.write("".join(f"{line}\r\n" for line in lines).encode())
