"""A flaw as the gauge measured it."""

import math
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from cell.inspection.pixels import Mask, Window

GAUGE = "gauge"
"""Its name among the models."""
DOUBT = 1.12
"""Relief may be this much higher than measured."""


@dataclass(frozen=True)
class GaugeReading:
    kind: str
    window: Window
    outline: Mask
    """Within the window of the face's grid, at half height."""
    centre_px: tuple[float, float]
    size_mm: float
    """A scratch's or a run's length, or the width of anything else."""
    value: float
    at_most: float
    """In the unit of the kind's limit. Infinite where the flaw is too steep to measure."""
    unit: str
    """As it is said after the value, such as "µm deep"."""
    height_um: float | None = None
    """Of relief: negative for a hollow."""
    is_speck: bool = False
    """Its width is from the gloss that it took, and holds even under the optics' blur."""

    @classmethod
    def of_relief(
        cls,
        kind: str,
        window: Window,
        outline: Mask,
        centre_px: tuple[float, float],
        size_mm: float,
        height_um: float,
        at_most_um: float,
    ) -> Self:
        unit = "µm deep" if height_um < 0 else "µm high"
        return cls(
            kind, window, outline, centre_px, size_mm, abs(height_um), at_most_um, unit, height_um
        )


def length_px(mask: Mask) -> float:
    """The greatest distance across."""
    hull = cv2.convexHull(np.argwhere(mask).astype(np.int32))[:, 0]
    return float(np.linalg.norm(hull[:, None] - hull, axis=-1).max()) + 1


def width_px(mask: Mask) -> float:
    """The diameter of a circle with the same area."""
    return 2 * math.sqrt(mask.sum() / math.pi)
