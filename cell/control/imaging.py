"""Lights each shot and exposes it."""

import asyncio
from collections.abc import Callable, Iterable
from itertools import pairwise

from cell.configuration.lights import Shot
from cell.control.deadlines import attempt_all, deadline
from cell.control.devices import Devices
from drivers.camera.interface import Frame, FrameLostError
from drivers.device import DeviceError
from drivers.display.patterns import BLACK, Pattern


class Imaging:
    def __init__(self, devices: Devices) -> None:
        self._devices, self._settings = devices, devices.settings
        self._last_frame_id: int | None = None
        self._lit: frozenset[str] | None = None

    def forget_connection(self) -> None:
        """After reconnecting, the camera counts afresh and the lamps may be in any state."""
        self._last_frame_id = self._lit = None

    async def show(self, pattern: Pattern) -> None:
        if self._devices.display and self._settings.display:
            async with deadline("display", "show a pattern", self._settings.display.timeout_s):
                await self._devices.display.show(pattern)

    async def expose(self, shots: Iterable[Shot], shown: Pattern | None = None) -> dict[str, Frame]:
        """`shown` is what the caller has just had the LCD settle on. The lamps end up off."""
        frames, steps = {}, [*shots, None]
        await self._light(steps[0], shown)
        for shot, following in pairwise(steps):
            assert shot is not None
            try:
                frames[shot.name] = await self._capture_and_relight(shot, following)
            except FrameLostError:
                await self._light(shot, None)
                frames[shot.name] = await self._capture(shot.exposure_us)
                await self._light(following, shot.pattern)
        return frames

    async def expose_and_stay_lit(self, shot: Shot) -> Frame:
        """For a live picture, whose lamps would otherwise blink, and wear their relays."""
        await self._light(shot, None)
        try:
            return await self._capture(shot.exposure_us)
        except FrameLostError:
            return await self._capture(shot.exposure_us)

    async def darken(self) -> None:
        """Switches the lamps off even if they seem to be, and blacks the LCD even if that fails."""
        self._lit = None
        await attempt_all([self.lamps_off(), self.show(BLACK)])

    async def lamps_off(self) -> None:
        await self._switch_lamps(frozenset())

    async def _capture_and_relight(self, shot: Shot, following: Shot | None) -> Frame:
        """The light changes during the read-out, if the camera says when that begins."""
        relighting: list[asyncio.Task[None]] = []

        def relight() -> None:
            if not relighting:
                relighting.append(asyncio.create_task(self._light(following, shot.pattern)))

        try:
            frame = await self._capture(shot.exposure_us, relight)
            relight()
            await relighting[0]
            return frame
        finally:
            for task in relighting:
                task.cancel()
            await asyncio.gather(*relighting, return_exceptions=True)

    async def _light(self, shot: Shot | None, shown: Pattern | None) -> None:
        if shot and shot.pattern != shown:
            await self.show(shot.pattern)
        await self._switch_lamps(shot.lamps if shot else frozenset())

    async def _switch_lamps(self, lit: frozenset[str]) -> None:
        if self._devices.panel and self._settings.panel and lit != self._lit:
            self._lit = None  # Unknown, should the switching be interrupted.
            async with deadline("panel", "switch the lamps", self._settings.panel.timeout_s):
                await self._devices.panel.set_lamps(lit)
            self._lit = lit

    async def _capture(self, exposure_us: float, *on_exposed: Callable[[], None]) -> Frame:
        timeout_s = exposure_us / 1e6 + self._settings.camera.timeout_s
        async with deadline("camera", "deliver a frame", timeout_s):
            frame = await self._devices.camera.capture(exposure_us, *on_exposed)
        if self._last_frame_id is not None and frame.frame_id <= self._last_frame_id:
            problem = f"delivered frame {frame.frame_id} after {self._last_frame_id}: it is stale"
            raise DeviceError("camera", problem, "Check its cable and power, then press reset")
        self._last_frame_id = frame.frame_id
        return frame
