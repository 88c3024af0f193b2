"""How late and how brightly the LCD answers, as the camera sees it in a mirror."""

import asyncio

import numpy as np

from cell.commissioning.calibration.capture import Tour
from cell.commissioning.calibration.errors import CalibrationError, require
from cell.commissioning.calibration.pictures import graph_tile
from cell.configuration.lights import Shot
from cell.control.deadlines import deadline
from cell.inspection.pixels import Mask, photosites
from cell.reports.criteria import Criterion, Report
from drivers.camera.interface import Frame
from drivers.display.patterns import BLACK, WHITE, Pattern, Uniform

_NO_MIRROR = (
    "The camera does not see the LCD change. Check that the mirror lies in the middle of the"
    " table, and that the LCD is on and shows the patterns"
)
_SLOWEST_S = 0.5
_DELAY_STEP_S = 0.01
_SETTLED = 0.98
_SETTLED_IN_A_ROW = 3
_LEVELS = np.linspace(0.15, 0.95, 9) ** 2
_LEAST_CONTRAST_LEVELS = 60


class Photometer:
    """Reads the mirrored LCD from 0 for black to 1 for white."""

    def __init__(self, tour: Tour) -> None:
        session = self._session = tour.session
        assert session.devices.display is not None
        assert session.settings.display is not None
        self._tour, self._display = tour, session.devices.display
        self._settings = session.settings.display
        self._lit: Mask = np.zeros(0, bool)
        self._black, self._white = 0.0, 1.0

    async def measure(self) -> Report:
        await self._find_the_lcd()
        self._tour.progress("Timing the LCD")
        timing = await self._latency()
        require(*timing.criteria)
        self._tour.progress("Measuring its gamma")
        tone = await self._gamma()
        return Report(
            timing.figures | tone.figures,
            timing.criteria + tone.criteria,
            timing.tiles + tone.tiles,
        )

    async def _find_the_lcd(self) -> None:
        await self._hold(WHITE)
        await self._tour.expose_well(self._shot(WHITE))
        white = photosites(await self._expose(WHITE)).astype(np.float32)
        await self._hold(BLACK)
        black = photosites(await self._expose(BLACK)).astype(np.float32)
        self._lit = (white - black > _LEAST_CONTRAST_LEVELS) & (white < 250)
        if self._lit.mean() < 0.05:
            raise CalibrationError(_NO_MIRROR)
        self._black, self._white = float(black[self._lit].mean()), float(white[self._lit].mean())

    async def _latency(self) -> Report:
        """Exposes ever later after asking for a change. The LCD starts and ends black."""
        rises: list[tuple[float, float]] = []
        falls: list[tuple[float, float]] = []
        settled_s: list[float] = []
        for delay_s in np.arange(0, _SLOWEST_S, _DELAY_STEP_S).tolist():
            rises.append(await self._after_change(WHITE, delay_s))
            falls.append(await self._after_change(BLACK, delay_s))
            settled = min(rises[-1][1], 1 - falls[-1][1]) >= _SETTLED
            settled_s = [*settled_s, max(rises[-1][0], falls[-1][0])] if settled else []
            if len(settled_s) == _SETTLED_IN_A_ROW:
                break
        else:
            raise CalibrationError(
                f"The LCD has not settled after {_SLOWEST_S} s. Switch off its dynamic contrast and"
                " picture processing, and set its backlight to full so that it does not flicker"
            )
        latency_s = min(settled_s)
        reached = min(await self._read(WHITE), 1 - await self._read(BLACK))
        criterion = Criterion(
            "Change completed within display.settle_s",
            100 * reached,
            "%",
            f"Set display.settle_s to {latency_s + 0.03:.2f} or more",
            least=100 * _SETTLED,
        )
        caption = f"Latency {1000 * latency_s:.0f} ms: to white (blue) and to black"
        series = [np.array(points) * (1000, 1) for points in (rises, falls)]
        tile = graph_tile(caption, "ms from asking", series)
        return Report({"latency_s": latency_s}, [criterion], [tile])

    async def _gamma(self) -> Report:
        light = np.array([await self._read(Uniform(level)) for level in _LEVELS.tolist()])
        await self._read(BLACK)
        # The driver has already corrected each level for the gamma that it assumes.
        grey = _LEVELS ** (1 / self._settings.gamma)
        candidates = np.arange(0.5, 5, 0.005)
        misses = grey ** candidates[:, None] - light
        best = int(np.argmin(np.sum(misses**2, axis=1)))
        gamma = round(float(candidates[best]), 3)
        remedy = "Reset the LCD's picture mode and contrast, and switch off the camera's gamma"
        criteria = [
            Criterion("Gamma", gamma, "", remedy, least=1, most=3.5),
            Criterion("Departure from it", 100 * np.abs(misses[best]).max(), "%", remedy, most=3),
        ]
        smooth = np.linspace(0, 1, 50)
        tile = graph_tile(
            f"Gamma {gamma:.2f}: light against grey level",
            "share of full grey level",
            [np.column_stack([[0, *grey, 1], [0, *light, 1]])],
            np.column_stack([smooth, smooth**gamma]),
        )
        return Report({"gamma": gamma}, criteria, [tile])

    async def _after_change(self, pattern: Pattern, delay_s: float) -> tuple[float, float]:
        """When the exposure was really asked for, and its reading."""
        now_s, exposure_us = asyncio.get_running_loop().time, self._tour.exposure_us
        timeout_s = exposure_us / 1e6 + self._session.settings.camera.timeout_s
        async with asyncio.TaskGroup() as group:
            group.create_task(self._hold(pattern))
            began_s = now_s()
            await asyncio.sleep(delay_s)
            waited_s = now_s() - began_s
            async with deadline("camera", "deliver a frame", timeout_s):
                frame = await self._session.devices.camera.capture(exposure_us)
        return waited_s, self._reading(frame)

    async def _hold(self, pattern: Pattern) -> None:
        """Long enough for any usable panel, whatever the settings say."""
        until_s = asyncio.get_running_loop().time() + _SLOWEST_S
        async with deadline("display", "show a pattern", self._settings.timeout_s):
            await self._display.show(pattern)
        await asyncio.sleep(until_s - asyncio.get_running_loop().time())

    async def _read(self, pattern: Pattern) -> float:
        return self._reading(await self._expose(pattern))

    async def _expose(self, pattern: Pattern) -> Frame:
        frames, _ = await self._session.expose([self._shot(pattern)])
        return frames["lcd"]

    def _shot(self, pattern: Pattern) -> Shot:
        return Shot("lcd", pattern, frozenset(), self._tour.exposure_us)

    def _reading(self, frame: Frame) -> float:
        level = float(photosites(frame)[self._lit].mean())
        return (level - self._black) / (self._white - self._black)
