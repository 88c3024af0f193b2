"""What the LCD can show, as linear light from 0 to 1. Drivers apply the panel's gamma."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Uniform:
    level: float


@dataclass(frozen=True)
class Sinusoid:
    """½ + ½·cos(2π·periods·s − phase), where s is the screen fraction from the left or top."""

    axis: Literal["x", "y"]
    periods: float
    phase_rad: float = 0.0


Pattern = Uniform | Sinusoid

BLACK = Uniform(0.0)
WHITE = Uniform(1.0)


def pixel_values(
    pattern: Pattern, width_px: int, height_px: int, gamma: float
) -> NDArray[np.uint8]:
    """The grey levels that make a panel of this gamma emit the pattern, as rows of pixels."""
    if isinstance(pattern, Uniform):
        light = np.full((1, 1), pattern.level)
    else:
        count_px = width_px if pattern.axis == "x" else height_px
        fraction = (np.arange(count_px) + 0.5) / count_px
        wave = 0.5 + 0.5 * np.cos(2 * np.pi * pattern.periods * fraction - pattern.phase_rad)
        light = wave[None, :] if pattern.axis == "x" else wave[:, None]
    levels = np.rint(255 * light ** (1 / gamma)).astype(np.uint8)
    return np.broadcast_to(levels, (height_px, width_px))
