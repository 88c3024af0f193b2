"""How an e-Series controller behaves around the simulated arm, with ur-rtde's program loaded.

The uploaded URScript is never run. Its register protocol is answered instead, which ties this
module to the pinned version of ur-rtde.
"""

import contextlib
import math
from collections import defaultdict
from typing import Any

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from drivers.device import DeviceError
from drivers.emulators.ports import Tasks
from drivers.sim.cell import Fault, SimulatedCell
from drivers.sim.devices.world import now_s
from drivers.sim.optics.kinematics import base_from_flange

POWER_OFF, IDLE, RUNNING = 3, 5, 7
STOPPED, PLAYING, PAUSED = 1, 2, 4
NORMAL, PROTECTIVE_STOP, SAFEGUARD_STOP, EMERGENCY_STOP, FAULT = 1, 3, 5, 6, 9

_CLEAR, _MOVE, _SET_PAYLOAD, _SET_TOOL, _STOP = 0, 1, 17, 29, 34
_SET_WATCHDOG, _IS_WITHIN_LIMITS, _GET_TOOL = 35, 37, 40
_READY, _DONE = 1, 2
_OPERATION_RUNNING = 1 << 15
_SAFETY_BITS = {
    NORMAL: 1,
    PROTECTIVE_STOP: 4,
    SAFEGUARD_STOP: 0x10,
    EMERGENCY_STOP: 0xA0,
    FAULT: 0x200,
}
_INSTALLED_TOOL = [0.0, 0.0, 0.2, 0.0, 0.0, 0.0]
"""Active until a program sets its own."""


class UrRobot:
    """It starts powered off. Like a real one, it resumes a move when a safeguard stop clears."""

    def __init__(self, cell: SimulatedCell) -> None:
        self._world, self._arm = cell.world, cell.arm
        self.speed_fraction = 1.0
        self.speed_limit_deg_s = math.inf
        """As in reduced mode: a faster move is slowed, which only `speed_scaling` shows."""
        self.safety_limit_deg = 360.0
        self.ignores_payload = False
        self.unlock_delay_s = 5.0
        self.mode = POWER_OFF
        self.program = STOPPED
        self.payload: list[float] = [0, 0, 0, 0]
        self.tool = _INSTALLED_TOOL
        self.inputs: dict[str, Any] = defaultdict(int)
        self._registers: dict[str, Any] = {}
        self._bumped_at_s: float | None = None
        self._move: tuple[tuple[float, ...], float, float] | None = None
        self._motion, self._loading = Tasks(), Tasks()
        self._operation = 0
        self._executed = False
        self._blocked = False
        """By a blocking stop, until which the program reads no command."""
        self.watchdog_s: float | None = None
        self._fed_s = self._set_off_s = 0.0
        self._previous = (-1.0, np.array(self._arm.state.joints_deg))
        self._speeds_rad_s = np.zeros(6)

    @property
    def safety_mode(self) -> int:
        stops = {
            EMERGENCY_STOP: self._world.estop_pressed,
            FAULT: Fault.ARM_ERROR in self._world.faults,
            PROTECTIVE_STOP: self._bumped_at_s is not None,
            SAFEGUARD_STOP: not self._world.door_closed,
        }
        return next((mode for mode, active in stops.items() if active), NORMAL)

    async def start(self) -> None:
        await self._arm.connect()
        self._world.observers.append(self._react_to_safety)

    async def close(self) -> None:
        self._world.observers.remove(self._react_to_safety)
        await self._loading.cancel()
        await self._motion.cancel()

    def bump(self) -> None:
        """A collision, which gives a protective stop."""
        self._bumped_at_s = now_s()
        self._react_to_safety()

    def unlock(self) -> bool:
        if self._bumped_at_s is not None and now_s() - self._bumped_at_s >= self.unlock_delay_s:
            self._bumped_at_s = None
        return self._bumped_at_s is None

    def load_program(self) -> None:
        self.end_program()
        if self.mode == RUNNING and self.safety_mode == NORMAL:
            self._loading.start(self._play())

    def end_program(self) -> None:
        self.program, self.tool = STOPPED, _INSTALLED_TOOL
        self._move = self.watchdog_s = None
        self._executed = self._blocked = False
        self._loading.interrupt()
        self._motion.interrupt()

    def receive(self, inputs: dict[str, Any]) -> None:
        self.inputs |= inputs
        if "input_int_register_0" in inputs:
            self._fed_s = now_s()
        self._step_program()

    def tick(self) -> dict[str, Any]:
        """Advance one control cycle, and return the outputs."""
        tick_s = now_s()
        if self.program == PLAYING and tick_s - self._fed_s > (self.watchdog_s or math.inf):
            self.end_program()
            self.bump()  # C207A0, as users of real arms report it.
        state = self._arm.state
        joints_deg, tool = np.array(state.joints_deg), state.base_from_flange
        (then_s, before_deg), self._previous = self._previous, (tick_s, joints_deg)
        speeds = np.radians(joints_deg - before_deg) / max(tick_s - then_s, 1e-6)
        self._speeds_rad_s = speeds * self._world.time_scale
        position_m = tool[:3, 3] / 1000 + tool[:3, :3] @ self.tool[:3]
        running = _OPERATION_RUNNING if self._motion.busy and not self._blocked else 0
        return self._registers | {
            "timestamp": tick_s,
            "actual_q": np.radians(joints_deg),
            "actual_qd": speeds,
            "target_qd": speeds,
            "actual_TCP_pose": [*position_m, *Rotation.from_matrix(tool[:3, :3]).as_rotvec()],
            "robot_mode": self.mode,
            "safety_mode": self.safety_mode,
            "safety_status_bits": _SAFETY_BITS[self.safety_mode],
            "runtime_state": self.program,
            "robot_status_bits": (self.mode != POWER_OFF) | (self.program == PLAYING) << 1,
            "target_speed_fraction": self.speed_fraction,
            "speed_scaling": self._speed_scaling(),
            "payload": self.payload[0],
            "payload_cog": self.payload[1:],
            "output_int_register_2": self._operation % 128 << 24 | running,
        }

    def _speed_scaling(self) -> float:
        if self.program != PLAYING:
            return 0
        if not (self._move and self._arm.moving):
            return 1
        _, speed_deg_s, accel_deg_s2 = self._move
        gained_deg_s = accel_deg_s2 * (now_s() - self._set_off_s) / self._world.time_scale
        planned_deg_s = min(speed_deg_s * self.speed_fraction, gained_deg_s)
        return (
            1 if planned_deg_s <= self.speed_limit_deg_s else self.speed_limit_deg_s / planned_deg_s
        )

    def _react_to_safety(self) -> None:
        mode = self.safety_mode
        if mode in (EMERGENCY_STOP, FAULT):
            self.mode = POWER_OFF
            self.end_program()
        elif mode != NORMAL:
            self._loading.interrupt()
            self._motion.interrupt()
            self.program = PAUSED if self.program == PLAYING else self.program
        elif self.program == PAUSED and not self._loading.busy:
            self._loading.start(self._play())

    async def _play(self) -> None:
        with contextlib.suppress(DeviceError):
            await self._arm.enable()
            self.program, self._fed_s = PLAYING, now_s()
            if self._move or self._blocked:
                self._motion.start(self._travel())
            self._step_program()

    def _step_program(self) -> None:
        if self.program != PLAYING or self._blocked:
            return
        command = self.inputs["input_int_register_0"]
        if command == _CLEAR:
            self._executed, self._registers["output_int_register_0"] = False, _READY
        elif not self._executed:
            self._executed = True
            self._execute(command, [self.inputs[f"input_double_register_{n}"] for n in range(8)])
            if not self._blocked:
                self._registers["output_int_register_0"] = _DONE

    def _execute(self, command: int, numbers: list[float]) -> None:
        if command in (_MOVE, _STOP):
            *target, speed, accel = map(math.degrees, numbers)
            self._blocked = not self.inputs["input_int_register_1"]
            if command == _MOVE:
                self._move = tuple(target), speed, accel
            else:  # The script makes every asynchronous stop a stopl, and reads its rate as m/s².
                self._move = None if self._blocked else self._straight_stop(numbers[0])
            self._operation += not self._blocked
            self._motion.interrupt()
            self._motion.start(self._travel())
        elif command == _SET_PAYLOAD:
            self.payload = self.payload if self.ignores_payload else numbers[:4]
        elif command == _SET_TOOL:
            self.tool = numbers[:6]
        elif command == _GET_TOOL:
            self._registers |= {f"output_double_register_{n}": x for n, x in enumerate(self.tool)}
        elif command == _SET_WATCHDOG:
            self.watchdog_s = 1 / numbers[0]
        elif command == _IS_WITHIN_LIMITS:
            within = math.degrees(max(map(abs, numbers[:6]))) <= self.safety_limit_deg
            self._registers["output_int_register_1"] = int(within)
        else:  # The program's own end, or a command that is not emulated.
            self.end_program()

    async def _travel(self) -> None:
        with contextlib.suppress(DeviceError):
            await self._arm.stop()
            if self._move:
                target_deg, speed_deg_s, accel_deg_s2 = self._move
                speed_deg_s = min(speed_deg_s * self.speed_fraction, self.speed_limit_deg_s)
                self._set_off_s = now_s()
                await self._arm.move_to(target_deg, speed_deg_s, accel_deg_s2)
                self._move = None
            if self._blocked:
                self._blocked, self._registers["output_int_register_0"] = False, _DONE

    def _straight_stop(self, accel_m_s2: float) -> tuple[tuple[float, ...], float, float] | None:
        """A move to where the tool comes to rest if it brakes along its present direction."""
        if not self._arm.moving:
            return None
        here_deg, step_s = np.array(self._arm.state.joints_deg), 1e-4
        from_here = np.linalg.inv(base_from_flange(here_deg.tolist()))

        def shift(joints_deg: Any) -> Any:
            pose = from_here @ base_from_flange(joints_deg)
            return np.append(pose[:3, 3] / 1000, Rotation.from_matrix(pose[:3, :3]).as_rotvec())

        velocity = shift(here_deg + np.degrees(self._speeds_rad_s) * step_s) / step_s
        braking_s = np.linalg.norm(velocity[:3]) / accel_m_s2
        end = least_squares(lambda joints: shift(joints) - velocity * braking_s / 2, here_deg)
        return tuple(end.x), 120, math.degrees(accel_m_s2)
