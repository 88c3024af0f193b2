"""Finds a lamp that has failed or dimmed, which changes a view by less than parts differ.

Each lamp is lit alone at the load pose, before a side and after it. Parts differ in colour, so
from part to part only the frame's border is compared, which shows what surrounds them.
"""

import asyncio
import io
import json
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from cell.configuration.lights import LampLight, Shot
from cell.configuration.recipe import Recipe
from cell.configuration.settings import Settings
from cell.control.deadlines import deadline
from cell.control.faults import Fault, FaultError
from cell.control.imaging import Imaging
from cell.inspection.exposure import DARK_LEVEL
from cell.inspection.pixels import photosites
from cell.records import durable
from drivers.camera.interface import Frame
from drivers.display.patterns import BLACK

Blocks = NDArray[np.float32]

_BLOCKS = (48, 36)
_BORDER_BLOCKS = 3
_LEAST_BLOCKS = 8
_LEAST_GAIN_LEVELS = 2
_CLIPPED_LEVEL = 240
_DAYLIGHT_SWING = 0.1
_LEAST_SHARE = 0.8
_UNLIT = "no lamp"
_REMEDY = "Check it and its cable, then press reset"


@dataclass(frozen=True)
class LampLevel:
    """The grey levels that one lamp adds to each block of the frame."""

    lamp: str
    exposure_us: float
    gain: Blocks
    least_gain: Blocks
    """Less might be noise or changing daylight. Infinite where the block is clipped."""

    @property
    def shows(self) -> bool:
        return bool((self.gain > self.least_gain).any())

    def share_of(self, earlier_gain: Blocks) -> float | None:
        """None if the earlier light would not stand out in enough blocks."""
        lit = earlier_gain > self.least_gain
        if np.count_nonzero(lit) < _LEAST_BLOCKS:
            return None
        return float(np.median(self.gain[lit] / earlier_gain[lit]))


async def check_lamps(imaging: Imaging, recipe: Recipe) -> list[LampLevel]:
    """Raises FaultError unless each lamp alone brightens some part of the frame.

    Frames that are all black give no levels: the lens may be capped, which the frame checks name.
    """
    levels = []
    for light in recipe.lights:
        if isinstance(light, LampLight):
            lit = {_UNLIT: frozenset[str]()} | {lamp: frozenset({lamp}) for lamp in light.lamps}
            shots = [Shot(name, BLACK, lamps, light.exposure_us) for name, lamps in lit.items()]
            frames = await imaging.expose(shots)
            daylight = _block_means(frames[_UNLIT])
            least_gain = _LEAST_GAIN_LEVELS + _DAYLIGHT_SWING * daylight
            least_gain[daylight > _CLIPPED_LEVEL] = np.inf
            its_levels = [
                LampLevel(
                    lamp, light.exposure_us, _block_means(frames[lamp]) - daylight, least_gain
                )
                for lamp in light.lamps
            ]
            dead = [level.lamp for level in its_levels if not level.shows]
            if len(dead) == len(its_levels) and daylight.max() < DARK_LEVEL / 2:
                continue
            if dead:
                problem = f"Lamp {', '.join(dead)} gives no light that shows from the load pose"
                raise FaultError(Fault("lamp", problem, _REMEDY))
            levels += its_levels
    return levels


async def check_lamps_again(imaging: Imaging, recipe: Recipe, before: list[LampLevel]) -> None:
    """Raises FaultError unless each lamp lights the same part, lying the same way, as it did."""
    now = {(each.lamp, each.exposure_us): each for each in await check_lamps(imaging, recipe)}
    for earlier in before:
        level = now.get((earlier.lamp, earlier.exposure_us))
        share = level.share_of(earlier.gain) if level else 0
        if share is not None and share < _LEAST_SHARE:
            problem = f"Lamp {earlier.lamp} fell to {share:.0%} of its light during the inspection"
            raise FaultError(Fault("lamp", problem, _REMEDY))


class LampHistory:
    """How each lamp lit the surroundings when it was first seen, or clearly brighter since."""

    def __init__(self, settings: Settings) -> None:
        self._folder = settings.storage.data_dir / "lamp-levels"
        self._camera, self._timeout_s = settings.camera.driver, settings.storage.timeout_s

    async def require_undimmed(self, recipe: Recipe, levels: list[LampLevel]) -> None:
        for level in levels:
            seen_from = [recipe.load_pose.model_dump(), level.exposure_us, self._camera]
            key = durable.sha256(json.dumps(seen_from, sort_keys=True).encode())[:12]
            file = self._folder / f"{recipe.name}.{level.lamp}.{key}.npy"
            action = f"keep the level of lamp {level.lamp} in {file}"
            async with deadline("storage", action, self._timeout_s):
                share = await asyncio.to_thread(_share_of_kept, file, level)
            if share is not None and share < _LEAST_SHARE:
                problem = f"Lamp {level.lamp} gives {share:.0%} of the light that it gave"
                remedy = (
                    "Clean or replace it, then press reset. If the lamp, the lens or the table's"
                    f" cover was changed on purpose, delete {file}"
                )
                raise FaultError(Fault("lamp", problem, remedy))


def _share_of_kept(file: Path, level: LampLevel) -> float | None:
    """Keeps this level instead, if it is the first or clearly brighter."""
    share = level.share_of(np.load(file)) if file.exists() else None
    if not file.exists() or (share is not None and share > 1 / _LEAST_SHARE):
        border, content = level.gain.copy(), io.BytesIO()
        border[_BORDER_BLOCKS:-_BORDER_BLOCKS, _BORDER_BLOCKS:-_BORDER_BLOCKS] = 0
        np.save(content, border)
        durable.make_folder(file.parent)
        durable.replace(file, content.getvalue())
    return share


def _block_means(frame: Frame) -> Blocks:
    levels = photosites(frame).astype(np.float32)
    return np.asarray(cv2.resize(levels, _BLOCKS, interpolation=cv2.INTER_AREA), np.float32)
