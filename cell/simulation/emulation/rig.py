"""Every emulator around one simulated cell, and the settings that reach them."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal

from cell.simulation.emulation.console import Console, Switch
from drivers.emulators.grbl import GrblEmulator
from drivers.emulators.icl_rs import IclRsEmulator
from drivers.emulators.io_box import IoBoxEmulator
from drivers.emulators.optics import EmulatedOptics
from drivers.emulators.scanner import ScannerEmulator
from drivers.emulators.ur import UrEmulator
from drivers.sim.cell import SimulatedCell

TableDriver = Literal["grbl", "icl_rs"]

_ARM_HOST = "127.0.0.1"
_X_DISPLAY_NUMBER = 91
"""No desktop has it, so an unplugged emulator never leaves the patterns to a real screen."""
_LOSSY_SHARE = 0.002
_LCD_LAG_S = 0.3
_IO_BOX = {
    "name": "Emulated I/O box",
    "input_table": "discrete_inputs",
    "first_input": 0,
    "input_count": 16,
    "first_output": 0,
    "output_count": 16,
}
# The emulators, the renderer and the models share one PC, so every device may answer late.
_PATIENCE: dict[str, dict[str, Any]] = {
    "camera": {"connect_timeout_s": 120},
    "display": {"connect_timeout_s": 120, "timeout_s": 20},
    "arm": {"speed_deg_s": 60, "accel_deg_s2": 150, "stale_s": 3, "watchdog_s": 3},
    "turntable": {"speed_deg_s": 120, "accel_deg_s2": 300},
    "panel": {},
    "scanner": {"required": False},
}
_GUARDED = {"timeout_s": 10, "connect_timeout_s": 120, "heartbeat_timeout_s": 3}
_REPLY_TIMEOUT_S = 2


class EmulatedRig:
    """Its camera and arm have fixed ports, so a network namespace holds only one."""

    def __init__(self, cell: SimulatedCell, folder: Path, table: TableDriver) -> None:
        self._optics = EmulatedOptics(cell, _X_DISPLAY_NUMBER)
        self._arm = UrEmulator(cell, _ARM_HOST)
        self._table = (GrblEmulator if table == "grbl" else IclRsEmulator)(cell, folder / "table")
        lamps = {name: channel for channel, name in enumerate(cell.rig.lamps, 4)}
        self._box = IoBoxEmulator(cell, _IO_BOX, lamps)
        self._scanner = ScannerEmulator(cell, folder)
        self._wired: dict[str, UrEmulator | GrblEmulator | IclRsEmulator | IoBoxEmulator]
        self._wired = {"arm": self._arm, "turntable": self._table, "panel": self._box}
        self.hands = Console(cell, self._cables(), self._wiring_faults())

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            # Xvfb and the camera's process need closing even if they fail half-way.
            stack.push_async_callback(self._optics.close)
            for emulator in (*self._wired.values(), self._scanner):
                await emulator.start()
                stack.push_async_callback(emulator.close)
            await self._optics.start()
            yield

    def device_settings(self) -> dict[str, dict[str, Any]]:
        """The device sections of a settings file. Complete once it is serving."""
        sections: dict[str, dict[str, Any]] = dict(self._optics.settings())
        for role, emulator in self._wired.items():
            sections[role] = emulator.driver_settings | _GUARDED
            if "link" in sections[role]:
                sections[role]["link"]["reply_timeout_s"] = _REPLY_TIMEOUT_S
        sections["scanner"] = self._scanner.driver_settings
        return {role: section | _PATIENCE[role] for role, section in sections.items()}

    def _cables(self) -> dict[str, Switch]:
        camera, screen = self._optics.camera, self._optics.screen
        pluggable = {**self._wired, "scanner": self._scanner}
        return {
            "camera": partial(_either, camera.start, camera.close),
            "display": partial(_either, screen.start, screen.close),
            **{role: partial(_either, it.plug, it.unplug) for role, it in pluggable.items()},
        }

    def _wiring_faults(self) -> dict[str, Switch]:
        """Those that exist only on the wire, beside the simulator's own."""

        async def lose_packets(on: bool) -> None:
            self._optics.camera.packet_loss = _LOSSY_SHARE if on else 0

        async def switch_to_local(on: bool) -> None:
            self._arm.switch_mode(remote=not on)

        async def collide(on: bool) -> None:
            if on:
                self._arm.robot.bump()

        async def hold_inputs(on: bool) -> None:
            self._arm.fieldbus_holds_inputs = on

        wiring, box = self._box.driver_settings, self._box
        return {
            "packet_loss": lose_packets,
            "lagging_lcd": lambda on: self._optics.lag_lcd(_LCD_LAG_S if on else 0),
            "local_mode": switch_to_local,
            "collision": collide,
            "fieldbus": hold_inputs,
            **{
                f"cut_{name}_wire": partial(_include, box.broken_inputs, name)
                for name in wiring["inputs"]
            },
            **{
                f"stuck_{name}_output": partial(_include, box.stuck_outputs, channel)
                for name, channel in wiring["outputs"].items()
            },
        }


async def _either(
    if_on: Callable[[], Awaitable[None]], if_off: Callable[[], Awaitable[None]], on: bool
) -> None:
    await (if_on if on else if_off)()


async def _include(members: set[Any], member: object, on: bool) -> None:
    (members.add if on else members.discard)(member)
