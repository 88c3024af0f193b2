"""The simulated cell's camera and LCD, as a GigE Vision camera and an X11 screen."""

import contextlib

from drivers.camera.interface import Frame
from drivers.emulators.gige_camera import GigeCameraEmulator
from drivers.emulators.x_screen import XScreenEmulator
from drivers.sim.cell import SimulatedCell


class EmulatedOptics:
    def __init__(self, cell: SimulatedCell, x_display_number: int | None = None) -> None:
        self._cell = cell
        self.screen = XScreenEmulator(cell.rig.lcd_size_px, number=x_display_number)
        self.camera = GigeCameraEmulator(self._expose)

    async def start(self) -> None:
        await self._cell.camera.connect()
        await self.screen.start()
        await self.camera.start()

    def settings(self) -> dict[str, dict[str, object]]:
        """The settings file's `camera` and `display` sections. Complete once started."""
        return {
            "camera": {
                "driver": "aravis",
                "address": self.camera.address,
                "serial": self.camera.serial,
                "trigger_ready_s": 0.1,
                "exposure_lag_frames": 0,
                # Each frame is rendered on demand.
                "frame_timeout_s": 10,
                "timeout_s": 35,
            },
            "display": {
                "driver": "pygame",
                "x_display": self.screen.x_display,
                "resolution_px": list(self._cell.rig.lcd_size_px),
                "settle_s": 0,
            },
        }

    async def close(self) -> None:
        await self.camera.close()
        await self.screen.close()
        await self._cell.camera.close()

    async def _expose(self, exposure_us: float) -> Frame:
        # The simulator shows only what varies along one axis. A desktop with a cursor, or a
        # stopped X server, leaves it on its last picture, as a frozen LCD would be.
        with contextlib.suppress(ValueError, FileNotFoundError):
            self._cell.display.show_pixels(self.screen.pixels()[..., 1])
        return await self._cell.camera.capture(exposure_us)
