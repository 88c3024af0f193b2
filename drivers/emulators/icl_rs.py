"""The simulated turntable, behind the registers of a Leadshine iCL-RS."""

import asyncio
import contextlib
import struct
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

from drivers.device import DeviceError
from drivers.emulators.modbus import ILLEGAL_ADDRESS, ILLEGAL_VALUE, ModbusEmulator, Refused
from drivers.emulators.ports import Tasks
from drivers.sim.cell import Fault, SimulatedCell

_GEAR_RATIO = 18
_PULSES_PER_TURN = 10_000
_PULSES_PER_DEG = _PULSES_PER_TURN * _GEAR_RATIO / 360
_DEG_S_PER_RPM = 6 / _GEAR_RATIO
_STATUS, _CONTROL, _ALARM, _TRIGGER = 0x1003, 0x1801, 0x2203, 0x6002
_POSITION, _PATH = 0x602C, 0x6200
_FIRST_INPUT, _ENABLES_WHILE_POWERED = 0x0145, 0x08
_OVER_VOLTAGE = 0x02


class IclRsEmulator(ModbusEmulator):
    """Its enable input is wired to the simulated safety circuit. It has no watchdog."""

    def __init__(self, cell: SimulatedCell, serial_port: Path) -> None:
        super().__init__("EMULATED-ICL-RS", serial_port)
        self.registers = dict.fromkeys([0x000F, *range(0x6000, 0x6018), *range(_PATH, 0x6208)], 0)
        self.registers |= {0x0001: _PULSES_PER_TURN, _FIRST_INPUT: _ENABLES_WHILE_POWERED}
        self.ignored_registers: set[int] = set()
        """Writes to these are acknowledged and dropped."""
        self.alarm = 0
        self._cell, self._table = cell, cell.turntable
        self._motion = Tasks()
        self._homed = False
        self._zero_deg = 0.0

    @property
    def driver_settings(self) -> dict[str, Any]:
        return {"driver": "icl_rs", "link": self.link_settings, "gear_ratio": _GEAR_RATIO}

    async def start(self) -> None:
        await self._table.connect()
        await self.power_cycle()
        await super().start()

    async def close(self) -> None:
        await super().close()
        await self._motion.cancel()

    async def power_cycle(self) -> None:
        await self._motion.cancel()
        self._homed, self.alarm = False, 0
        self._zero_deg = (await self._table.read()).angle_deg

    def answers(self) -> bool:
        return not self.silent and Fault.TURNTABLE_HANG not in self._cell.world.faults

    async def read_registers(self, address: int, count: int) -> list[int]:
        world, moving, pulses = self._cell.world, False, 0
        try:
            state = await self._table.read()
            moving = state.moving or self._motion.busy
            pulses = round((state.angle_deg - self._zero_deg) * _PULSES_PER_DEG)
            self._homed &= state.homed
        except DeviceError:
            self.alarm = _OVER_VOLTAGE
        flags = {0: self.alarm, 1: not world.safety_stop, 2: moving, 6: self._homed}
        flags |= dict.fromkeys((4, 5), not moving)
        high, low = struct.unpack(">2H", struct.pack(">i", pulses))
        status = sum(1 << bit for bit, on in flags.items() if on)
        known = self.registers | {_STATUS: status, _ALARM: self.alarm}
        known |= {_POSITION: high, _POSITION + 1: low}
        try:
            return [known[each] for each in range(address, address + count)]
        except KeyError:
            raise Refused(ILLEGAL_ADDRESS) from None

    async def write_registers(self, address: int, values: list[int]) -> None:
        for each, value in enumerate(values, address):
            if each in self.ignored_registers:
                continue
            if each in (_TRIGGER, _PATH + 7):
                await self._trigger(value)
            elif each == _CONTROL:
                self.alarm = 0 if value == 0x1111 else self.alarm
            elif each in self.registers:
                self.registers[each] = value
            else:
                raise Refused(ILLEGAL_ADDRESS)

    async def _trigger(self, command: int) -> None:
        if command == 0x40:
            await self._motion.cancel()
        elif command == 0x20:
            self._run(self._home)
        elif command == 0x10:
            mode, high, low, rpm, ramp_ms = (self.registers[_PATH + n] for n in range(5))
            if mode != 1 or not rpm or not ramp_ms:
                raise Refused(ILLEGAL_VALUE)
            (pulses,) = struct.unpack(">i", struct.pack(">2H", high, low))
            target_deg = self._zero_deg + pulses / _PULSES_PER_DEG
            profile = rpm * _DEG_S_PER_RPM, 1e6 / ramp_ms * _DEG_S_PER_RPM
            self._run(partial(self._table.move_to, target_deg, *profile))
        else:
            raise Refused(ILLEGAL_VALUE)
        await asyncio.sleep(0)

    def _run(self, motion: Callable[[], Awaitable[None]]) -> None:
        async def run() -> None:
            with contextlib.suppress(DeviceError):  # The drive just does not get there.
                await motion()

        if not self._motion.busy and not self.alarm:
            self._motion.start(run())

    async def _home(self) -> None:
        self._homed = False
        await self._table.home()
        self._homed, self._zero_deg = True, 0.0
