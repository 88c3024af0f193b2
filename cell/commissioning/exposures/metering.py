"""How bright a light makes the part, and the exposure that follows from that. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import cv2
import numpy as np

from cell.commissioning.exposures.standpoint import LATTICE, PartInFrame
from cell.configuration.exposures import PLACEMENT
from cell.configuration.lights import LampLight, Light, PlainLight
from cell.inspection.exposure import SATURATED_LEVEL
from cell.inspection.pixels import Bytes, Mask, dilate, quantile, to_grey, to_rgb
from drivers.camera.interface import Frame

SHORTEST_US, LONGEST_US = 10, 250_000

_AIM_LEVEL = 200
_LEAST_LEVEL, _LEAST_PLACEMENT_LEVEL, _MOST_LEVEL = 120, 60, 235
"""Of the highlights. An exposure between these is kept, since a change costs the qualification."""
_HIGHLIGHTS = 0.98
"""The quantile that counts as the highlights, so that a glint may clip."""
_CLIPPED_FACTOR, _MOST_FACTOR = 0.4, 10
_MARGIN = 0.05
"""Kept from the ends of a light's `grey_levels`."""
_PALER_FACTOR = 1.25
_RIM = 3
"""In steps of the lattice: a part lies a little out of place."""
_FEWEST_POINTS = 50


@dataclass(frozen=True)
class FoundExposure:
    """What a search found for one light."""

    light: str
    exposure_us: float
    """The recipe's."""
    found_us: float | None
    """None if it could not tell. Equal to the recipe's if that is good."""
    note: str


@dataclass(frozen=True)
class Reading:
    """One light, in one view. Both are grey levels."""

    highlights: float
    median: float

    @property
    def clipped(self) -> bool:
        return self.highlights >= SATURATED_LEVEL


def brightest_channel(frame: Frame) -> Bytes:
    """For each pixel. In a mosaic, of it and three neighbours, so that every colour is met."""
    if frame.pixels.ndim == 3:
        return np.asarray(frame.pixels.max(axis=2))
    return np.asarray(cv2.dilate(frame.pixels, np.ones((2, 2), np.uint8)), np.uint8)


def metered_area(light: Light, part: PartInFrame) -> Mask | None:
    """On the lattice: the part, or what of it mirrors the LCD. None if too little shows."""
    inner = ~dilate(~part.on_part, _RIM)
    areas = [] if isinstance(light, LampLight) else [inner & part.mirrors_lcd]
    areas += [inner] if isinstance(light, PlainLight) else []
    return next((area for area in areas if np.count_nonzero(area) >= _FEWEST_POINTS), None)


def read(frames: Sequence[Frame], area: Mask | None) -> Reading:
    """Of one light's frames. Without an `area`, all of the frame counts."""
    brightest = reduce(np.maximum, (brightest_channel(frame)[LATTICE] for frame in frames))
    grey = to_grey(to_rgb(frames[0]))[LATTICE]
    if area is not None:
        brightest, grey = brightest[area], grey[area]
    return Reading(quantile(brightest, _HIGHLIGHTS), quantile(grey, 0.5))


def better_exposure_us(name: str, light: Light, readings: Sequence[Reading]) -> float | None:
    """None if the light's own is good. `readings` were taken with it, and `name` is its key."""
    highlights = max(max(each.highlights for each in readings), 1e-3)
    medians = [max(each.median, 1e-3) for each in readings]
    low, high = light.grey_levels if isinstance(light, PlainLight) else (0, 255)
    least, most = (1 + _MARGIN) * low / min(medians), (1 - _MARGIN) * high / max(medians)
    is_good = least <= 1 <= most
    if low > 0 and high < 255:
        # The recipe says what the median must be, and its glints may be meant to clip.
        factor = (low + high) / (min(medians) + max(medians))
        is_good |= abs(factor - 1) < _MARGIN
    else:
        least_level = _LEAST_PLACEMENT_LEVEL if name == PLACEMENT else _LEAST_LEVEL
        # Unless a stated median already keeps it from being any brighter, or any darker.
        is_good &= highlights >= least_level or most < 1 + 2 * _MARGIN
        is_good &= highlights <= _MOST_LEVEL or least > 1 - 2 * _MARGIN
        factor = _CLIPPED_FACTOR if highlights >= SATURATED_LEVEL else _AIM_LEVEL / highlights
        if min(medians) < SATURATED_LEVEL:
            factor = max(factor, (1 + _MARGIN) * least)
        factor = min(factor, (1 - _MARGIN) * most)
    if is_good:
        return None
    wanted_us = float(f"{light.exposure_us * min(factor, _MOST_FACTOR):.2g}")
    return float(np.clip(wanted_us, SHORTEST_US, LONGEST_US))


def found(name: str, light: Light, found_us: float, evidence: str) -> FoundExposure:
    advice = ""
    if found_us > _PALER_FACTOR * light.exposure_us:
        advice = ". A paler part would clip: is this the palest colour?"
    return FoundExposure(name, light.exposure_us, found_us, evidence + advice)


def not_found(name: str, light: Light, why: str) -> FoundExposure:
    return FoundExposure(name, light.exposure_us, None, why)


def levels_text(light: Light, readings: Sequence[Reading]) -> str:
    if isinstance(light, PlainLight) and light.grey_levels != (0, 255):
        medians = sorted(round(each.median) for each in readings)
        span = "–".join(map(str, dict.fromkeys([medians[0], medians[-1]])))
        return "Median {}, of the {}–{} allowed".format(span, *light.grey_levels)
    if any(each.clipped for each in readings):
        return "Clipped"
    return f"Highlights at {max(each.highlights for each in readings):.0f} of 255"
