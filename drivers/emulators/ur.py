"""A Universal Robots controller on loopback: its RTDE, dashboard and script ports."""

import asyncio
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from drivers.emulators.ports import Tasks, TcpPort
from drivers.emulators.ur_robot import EMERGENCY_STOP, FAULT, IDLE, POWER_OFF, RUNNING, UrRobot
from drivers.sim.cell import Fault, SimulatedCell
from drivers.sim.devices.world import now_s

_VERSION = (5, 11, 0, 0)
_FACTS = {
    "PolyscopeVersion": "URSoftware 5.11.0.0 (emulated)",
    "get robot model": "UR10",
    "get serial number": "20005299999",
}
_CONTROL_HZ = 500
_LONGEST_TICK_S = 1 / 125
_FORMATS = {"DOUBLE": "d", "INT32": "i", "UINT32": "I", "VECTOR3D": "3d", "VECTOR6D": "6d"}
_TYPES = {
    **dict.fromkeys(["timestamp", "target_speed_fraction", "speed_scaling", "payload"], "DOUBLE"),
    **dict.fromkeys(["robot_mode", "safety_mode"], "INT32"),
    **dict.fromkeys(["runtime_state", "robot_status_bits", "safety_status_bits"], "UINT32"),
    **dict.fromkeys(["actual_q", "actual_qd", "target_qd", "actual_TCP_pose"], "VECTOR6D"),
    "external_force_torque": "VECTOR6D",
    "payload_cog": "VECTOR3D",
    **{
        f"{side}_{kind}_register_{number}": type_name
        for side in ("input", "output")
        for kind, type_name in (("int", "INT32"), ("double", "DOUBLE"))
        for number in range(48)
    },
}
_INPUT_TYPES = {
    name: kind for name, kind in _TYPES.items() if name.startswith(("input_", "external_"))
}


@dataclass
class _Stream:
    names: list[str]
    period_s: float
    due_s: float = 0


class UrEmulator:
    """The ports are fixed, so each emulator needs its own address in 127.0.0.0/8."""

    def __init__(self, cell: SimulatedCell, host: str) -> None:
        self.robot = UrRobot(cell)
        self.facts = dict(_FACTS)
        """The dashboard's answers about itself, by question."""
        self.frozen = False
        """Connections stay open, and nothing is sent or obeyed. The watchdog still runs."""
        self.fieldbus_holds_inputs = False
        self.dashboard_delay_s = 0.0
        self._remote = True
        self._mode_switches = 0
        self._world, self._host = cell.world, host
        self._ports = [
            TcpPort(host, 29999, self._serve_dashboard),
            TcpPort(host, 30003, self._serve_scripts),
            TcpPort(host, 30004, self._serve_rtde),
        ]
        self._streams: dict[asyncio.StreamWriter, _Stream] = {}
        self._input_owners: dict[str, asyncio.StreamWriter] = {}
        self._tasks = Tasks()

    @property
    def driver_settings(self) -> dict[str, Any]:
        return {
            "driver": "universal_robots",
            "host": self._host,
            "model": "UR10e",
            "payload_kg": 6,
            "centre_of_gravity_mm": [0, 40, 90],
            "tool_offset_mm": [0, -60, 120],
            "joint_limits_deg": [[-270, 270]] * 6,
        }

    async def start(self) -> None:
        await self.robot.start()
        await self.plug()
        self._tasks.start(self._run())

    async def close(self) -> None:
        await self.unplug()
        await self._tasks.cancel()
        await self.robot.close()

    async def plug(self) -> None:
        for port in self._ports:
            await port.plug()

    async def unplug(self) -> None:
        for port in self._ports:
            await port.unplug()

    def switch_mode(self, remote: bool) -> None:
        """A running program is left running, which is the harder case for a driver."""
        self._remote = remote
        self._mode_switches += 1

    @property
    def _silent(self) -> bool:
        return self.frozen or Fault.ARM_HANG in self._world.faults

    async def _run(self) -> None:
        while True:
            outputs = self.robot.tick()
            tick_s = outputs["timestamp"]
            for writer, stream in self._streams.items():
                if tick_s < stream.due_s:
                    continue
                # Streams of one rate share their ticks, and a late packet is skipped.
                stream.due_s = (tick_s // stream.period_s + 1) * stream.period_s
                if not self._silent and not writer.transport.get_write_buffer_size():
                    values = np.hstack([outputs.get(n, 0) for n in stream.names], dtype=object)
                    _send(writer, "U", b"\1" + struct.pack(_layout(stream.names), *values))
            dues_s = [stream.due_s for stream in self._streams.values()]
            await asyncio.sleep(min([tick_s + _LONGEST_TICK_S, *dues_s]) - now_s())

    async def _until_thawed(self) -> None:
        while self._silent:  # noqa: ASYNC110
            await asyncio.sleep(0.05)

    async def _serve_rtde(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        outputs: list[str] = []
        frequency_hz = 0.0
        recipes: list[list[str]] = []
        try:
            while True:
                size, code = struct.unpack(">Hc", await reader.readexactly(3))
                kind, body = code.decode("latin-1"), await reader.readexactly(max(size - 3, 0))
                await self._until_thawed()
                if kind == "V":
                    _send(writer, kind, bytes([body == b"\0\2"]))
                elif kind == "v":
                    _send(writer, kind, struct.pack(">4I", *_VERSION))
                elif kind == "O":
                    (frequency_hz,), outputs = struct.unpack(">d", body[:8]), _names(body[8:])
                    types = [_TYPES.get(name, "NOT_FOUND") for name in outputs]
                    _send(writer, kind, b"\1" + ",".join(types).encode())
                elif kind == "I":
                    names = _names(body)
                    types = [self._input_type(name, writer) for name in names]
                    if granted := set(types) <= _FORMATS.keys():
                        recipes.append(names)
                        self._input_owners |= dict.fromkeys(names, writer)
                    recipe_id = len(recipes) if granted else 0
                    _send(writer, kind, bytes([recipe_id]) + ",".join(types).encode())
                elif kind == "S":
                    known = bool(outputs) and set(outputs) <= _TYPES.keys()
                    if started := known and 1 <= frequency_hz <= _CONTROL_HZ:
                        period_s = _CONTROL_HZ // frequency_hz / _CONTROL_HZ
                        self._streams[writer] = _Stream(outputs, period_s)
                    _send(writer, kind, bytes([started]))
                elif kind == "P":
                    self._streams.pop(writer, None)
                    _send(writer, kind, b"\1")
                elif kind == "U" and 0 < body[0] <= len(recipes):
                    names = recipes[body[0] - 1]
                    values = struct.unpack(_layout(names), body[1:])
                    self.robot.receive(dict(zip(names, values, strict=False)))
        finally:
            self._streams.pop(writer, None)
            owners = self._input_owners.items()
            self._input_owners = {name: owner for name, owner in owners if owner is not writer}

    def _input_type(self, name: str, client: asyncio.StreamWriter) -> str:
        if self.fieldbus_holds_inputs or self._input_owners.get(name, client) is not client:
            return "IN_USE"
        return _INPUT_TYPES.get(name, "NOT_FOUND")

    async def _serve_scripts(self, reader: asyncio.StreamReader, _: asyncio.StreamWriter) -> None:
        async for line in reader:
            await self._until_thawed()
            if line.rstrip() == b"end" and self._remote:
                self.robot.load_program()

    async def _serve_dashboard(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        await self._until_thawed()
        switches = self._mode_switches
        writer.write(b"Connected: Universal Robots Dashboard Server\n")
        async for line in reader:
            await self._until_thawed()
            command = line.decode("latin-1").strip()
            if command == "is in remote control":
                reply = "true" if self._remote else "false"
            elif command in self.facts:
                reply = self.facts[command]
            elif self._remote and switches == self._mode_switches:
                reply = self._obey(command)
            else:
                reply = "Command is not allowed: switch to Remote Control, and reconnect"
            await asyncio.sleep(self.dashboard_delay_s)
            writer.write(f"{reply}\n".encode("latin-1"))

    def _obey(self, command: str) -> str:
        robot = self.robot
        if command == "stop":
            robot.end_program()
            return "Stopped"
        if command == "power on":
            if robot.mode == POWER_OFF and robot.safety_mode not in (EMERGENCY_STOP, FAULT):
                robot.mode = IDLE
            return "Powering on"
        if command == "brake release":
            robot.mode = RUNNING if robot.mode == IDLE else robot.mode
            return "Brake releasing"
        if command == "unlock protective stop":
            early = "Cannot unlock protective stop until 5s after occurrence"
            return "Protective stop releasing" if robot.unlock() else early
        return f"could not understand: '{command}'"


def _send(writer: asyncio.StreamWriter, kind: str, body: bytes) -> None:
    if not writer.is_closing():
        writer.write(struct.pack(">Hc", len(body) + 3, kind.encode()) + body)


def _names(text: bytes) -> list[str]:
    return text.decode("latin-1").strip(",").split(",")


def _layout(names: list[str]) -> str:
    return ">" + "".join(_FORMATS[_TYPES[name]] for name in names)
