"""The simulated cell's settings and parts, with every frame rendered before anything is timed."""

import asyncio
import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from cell import EXAMPLES
from cell.configuration.recipe import Recipe
from cell.daemon.configuration import Configuration, load_configuration
from cell.inspection.capture import Capture
from cell.simulation.captures import captures_of
from drivers.camera.interface import Frame, PixelFormat
from drivers.device import DeviceError, DeviceInfo
from drivers.process.child import ChildProcess
from drivers.sim.cell import Exposure, SimulatedCell
from drivers.sim.optics.kinematics import base_from_flange
from drivers.sim.parts import Part, make_part
from drivers.sim.studio import Studio

CONFIG = EXAMPLES / "simulated-cell.yaml"
_FIRST_SEED = 8_000_000
_EXTRA_TURN_DEG = 3
_TIMEOUT_S = 60


@dataclass(frozen=True)
class RenderedPart:
    part: Part
    folder: Path

    @property
    def defective(self) -> bool:
        return bool(self.part.truth)

    def frame(self, view: str | None, shot: str) -> Frame:
        return Frame(np.load(_frame_file(self.folder, view, shot)), PixelFormat.BAYER_RG8, 0)

    def captures(self, recipe: Recipe) -> Iterator[Capture]:
        (side,) = recipe.sides
        placement = (None, recipe.load_pose, recipe.placement.light.shots())
        views = [(view.name, view, recipe.shots(view)) for view in side.views]
        for view, position, shots in [placement, *views]:
            assert position.joints_deg is not None
            frames = {shot.name: self.frame(view, shot.name) for shot in shots}
            flange = base_from_flange(position.joints_deg)
            yield Capture(side.name, view, frames, flange, position.table_deg)


@dataclass(frozen=True)
class Workload:
    overrides: Sequence[str]
    """Of the simulated cell's settings. They name the bundle and a scratch data folder."""
    frames_dir: Path
    views_per_position: int = 1

    def configuration(self) -> Configuration:
        configuration = load_configuration(CONFIG, self.overrides)
        recipes = {
            name: with_more_views(recipe, self.views_per_position)
            for name, recipe in configuration.recipes.items()
        }
        return replace(configuration, recipes=recipes)

    def parts(self, count: int) -> list[RenderedPart]:
        """Good and defective in turn. Those that an earlier run rendered are used again."""
        configuration = self.configuration()
        (recipe,) = configuration.recipes.values()
        world = configuration.settings.simulation
        scene = f"{recipe.model_dump_json(exclude={'models'})} {world.seed} {world.part_type}"
        batch = f"{len(recipe.sides[0].views)}-{hashlib.sha256(scene.encode()).hexdigest()[:8]}"
        parts = []
        for number in range(count):
            part = make_part(world.part_type, _FIRST_SEED + number, defective=number % 2 == 1)
            parts.append(RenderedPart(part, self.frames_dir / f"{batch}-{number}"))
            if not parts[-1].folder.exists():
                _render(parts[-1], recipe, Studio(world.seed))
        return parts


def with_more_views(recipe: Recipe, per_position: int) -> Recipe:
    """Each view is followed by others, the table a little further on.

    Their moves are short, so inference has less time between views than in a planned recipe.
    """
    (side,) = recipe.sides
    views = [
        view.model_copy(
            update={
                "name": f"{view.name}-{step}" if step else view.name,
                "table_deg": (view.table_deg or 0) + step * _EXTRA_TURN_DEG,
            }
        )
        for view in side.views
        for step in range(per_position)
    ]
    return recipe.model_copy(update={"sides": (side.model_copy(update={"views": tuple(views)}),)})


def _render(rendered: RenderedPart, recipe: Recipe, studio: Studio) -> None:
    partial = rendered.folder.with_suffix(".partial")
    partial.mkdir(parents=True, exist_ok=True)
    for capture in captures_of(studio, rendered.part, recipe):
        for shot, frame in capture.frames.items():
            np.save(_frame_file(partial, capture.view, shot), frame.pixels)
    partial.rename(rendered.folder)


def _frame_file(folder: Path, view: str | None, shot: str) -> Path:
    return folder / f"{view or 'placement'}.{shot}.npy"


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
        views = [(view.name, view, recipe.shots(view)) for view in recipe.sides[0].views]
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
