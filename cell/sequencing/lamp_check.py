"""Finds a dead lamp among several, whose loss dims a frame by less than parts differ."""

import cv2
import numpy as np
from numpy.typing import NDArray

from cell.configuration.lights import LampLight, Shot
from cell.configuration.recipe import Recipe
from cell.machine.faults import Fault, FaultError
from cell.seeing.pixels import photosites
from cell.sequencing.imaging import Imaging
from drivers.camera.interface import Frame
from drivers.display.patterns import BLACK

_BLOCKS = (48, 36)
_LEAST_GAIN_LEVELS = 2
_DAYLIGHT_SWING = 0.1
_UNLIT = "no lamp"


async def check_lamps(imaging: Imaging, recipe: Recipe) -> None:
    """Raises FaultError unless each lamp alone brightens some part of the frame."""
    for light in recipe.lights:
        if isinstance(light, LampLight) and len(light.lamps) > 1:
            lit = {_UNLIT: frozenset[str]()} | {lamp: frozenset({lamp}) for lamp in light.lamps}
            shots = [Shot(name, BLACK, lamps, light.exposure_us) for name, lamps in lit.items()]
            frames = await imaging.expose(shots)
            dead = [lamp for lamp in light.lamps if not _brightens(frames[lamp], frames[_UNLIT])]
            # If none shows, the lens may as well be capped, which the frame checks will name.
            if 0 < len(dead) < len(light.lamps):
                problem = f"Lamp {', '.join(dead)} gives no light that shows from the load pose"
                raise FaultError(Fault("lamp", problem, "Check it and its cable, then press reset"))


def _brightens(frame: Frame, unlit: Frame) -> bool:
    daylight = _block_means(unlit)
    gain = _block_means(frame) - daylight
    return bool((gain > _LEAST_GAIN_LEVELS + _DAYLIGHT_SWING * daylight).any())


def _block_means(frame: Frame) -> NDArray[np.float32]:
    levels = photosites(frame).astype(np.float32)
    return np.asarray(cv2.resize(levels, _BLOCKS, interpolation=cv2.INTER_AREA), np.float32)
