"""The simulated camera with its usual waits, but with frames that were rendered beforehand."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace

from cell.benchmarks.workload import RenderedPart
from cell.configuration.recipe import Recipe
from drivers.camera.interface import Frame
from drivers.device import DeviceError, DeviceInfo
from drivers.process.child import ChildProcess
from drivers.sim.cell import Exposure, SimulatedCell

_TIMEOUT_S = 60


class PrerenderedCamera:
    """Its frames come from a child process, as a real camera's do."""

    def __init__(self, cell: SimulatedCell, recipe: Recipe, parts: Sequence[RenderedPart]) -> None:
        self._cell, self._camera = cell, cell.camera
        self._frames = ChildProcess("camera", FrameServer, recipe, parts)
        self.last_frame_s = 0.0
        self.signals_end_of_exposure = True

    async def connect(self) -> DeviceInfo:
        await self._frames.start(_TIMEOUT_S)
        return await self._camera.connect()

    async def close(self) -> None:
        await self._camera.close()
        await self._frames.close()

    async def capture(
        self, exposure_us: float, on_exposed: Callable[[], None] = lambda: None
    ) -> Frame:
        tell = on_exposed if self.signals_end_of_exposure else lambda: None
        blank = await self._camera.capture(exposure_us, tell)
        assert self._cell.part is not None
        exposure = next(each for each in reversed(self._cell.log) if isinstance(each, Exposure))
        frame: Frame = await self._frames.call(
            "fetch", self._cell.part.seed, exposure, timeout_s=_TIMEOUT_S
        )
        self.last_frame_s = asyncio.get_running_loop().time()
        return replace(frame, frame_id=blank.frame_id)


class FrameServer:
    """Finds a frame by where the axes truly stood and what light truly shone."""

    def __init__(self, recipe: Recipe, parts: Sequence[RenderedPart]) -> None:
        self._parts = {rendered.part.seed: rendered for rendered in parts}
        placement = (None, recipe.load_pose, recipe.placement.light.shots())
        views = [(view.name, view, recipe.shots()) for view in recipe.sides[0].views]
        self._names = {
            (at.joints_deg, at.table_deg, shot.pattern, shot.lamps): (view, shot.name)
            for view, at, shots in [placement, *views]
            for shot in shots
        }

    def fetch(self, seed: int, exposure: Exposure) -> Frame:
        scene = (exposure.joints_deg, exposure.table_deg, exposure.pattern, exposure.lamps)
        if exposure.moving or scene not in self._names:
            problem = "exposed in motion, or under the wrong light"
            raise DeviceError("camera", problem, "Report this fault of the sequencer")
        return self._parts[seed].frame(*self._names[scene])
