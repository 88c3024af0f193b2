"""Lights each shot and exposes it."""

from collections.abc import Iterable

from cell.configuration.lights import Shot
from cell.sequencing.deadlines import deadline
from cell.sequencing.devices import Devices
from drivers.camera.interface import Frame
from drivers.device import DeviceError


class Imaging:
    def __init__(self, devices: Devices) -> None:
        self._devices, self._settings = devices, devices.settings
        self._last_frame_id: int | None = None
        self._lit: frozenset[str] | None = None

    def forget_connection(self) -> None:
        """After reconnecting, the camera counts afresh and the lamps may be in any state."""
        self._last_frame_id = self._lit = None

    async def expose(self, shots: Iterable[Shot]) -> dict[str, Frame]:
        frames = {}
        for shot in shots:
            if self._devices.display and self._settings.display:
                async with deadline("display", "show a pattern", self._settings.display.timeout_s):
                    await self._devices.display.show(shot.pattern)
            await self._switch_lamps(shot.lamps)
            frames[shot.name] = await self._capture(shot.exposure_us)
        await self.lamps_off()
        return frames

    async def lamps_off(self) -> None:
        await self._switch_lamps(frozenset())

    async def _switch_lamps(self, lit: frozenset[str]) -> None:
        if self._devices.panel and self._settings.panel and lit != self._lit:
            self._lit = None  # Unknown, should the switching be interrupted.
            async with deadline("panel", "switch the lamps", self._settings.panel.timeout_s):
                await self._devices.panel.set_lamps(lit)
            self._lit = lit

    async def _capture(self, exposure_us: float) -> Frame:
        timeout_s = exposure_us / 1e6 + self._settings.camera.timeout_s
        async with deadline("camera", "deliver a frame", timeout_s):
            frame = await self._devices.camera.capture(exposure_us)
        if self._last_frame_id is not None and frame.frame_id <= self._last_frame_id:
            problem = f"delivered frame {frame.frame_id} after {self._last_frame_id}: it is stale"
            raise DeviceError("camera", problem, "Check its cable and power, then press reset")
        self._last_frame_id = frame.frame_id
        return frame
