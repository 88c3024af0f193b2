"""The camera's lens: which ray each pixel sees, and how sharply."""

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from drivers.sim.arrays import Field

COARSE_STEP_PX = 16
"""Light that varies slowly is worked out this far apart, and interpolated."""


@dataclass(frozen=True)
class SimulatedLens:
    """A pinhole with Brown–Conrady distortion: x to the right, y down, z forwards."""

    width_px: int = 808
    height_px: int = 608
    fx_px: float = 1000.0
    fy_px: float = 1000.0
    cx_px: float = 405.2
    cy_px: float = 301.9
    distortion: tuple[float, float, float, float, float] = (-0.11, 0.06, 0.0004, -0.0003, 0.0)
    """k1, k2, p1, p2, k3."""
    aperture_mm: float = 1.5
    focus_mm: float = 250.0

    def pixel(self, x: Field, y: Field) -> tuple[Field, Field]:
        """The column and row that see the direction (x, y, 1)."""
        k1, k2, p1, p2, k3 = self.distortion
        r2 = x * x + y * y
        radial = 1 + r2 * (k1 + r2 * (k2 + r2 * k3))
        bent_x = x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x * x)
        bent_y = y * radial + 2 * p2 * x * y + p1 * (r2 + 2 * y * y)
        return self.fx_px * bent_x + self.cx_px, self.fy_px * bent_y + self.cy_px

    def ray(self, column: Field, row: Field) -> tuple[Field, Field]:
        """The x and y of the direction (x, y, 1) that a point of the image sees."""
        x, y = (column - self.cx_px) / self.fx_px, (row - self.cy_px) / self.fy_px
        for _ in range(6):
            reached_column, reached_row = self.pixel(x, y)
            x = x + (column - reached_column) / self.fx_px
            y = y + (row - reached_row) / self.fy_px
        return x.astype(np.float32), y.astype(np.float32)

    def enlarge(self, coarse: Field) -> Field:
        """Interpolate from the coarse rays to every pixel."""
        step = COARSE_STEP_PX
        full = cv2.resize(coarse, None, fx=step, fy=step)
        return full[step : step + self.height_px, step : step + self.width_px]


@lru_cache(maxsize=2)
def pixel_rays(lens: SimulatedLens) -> tuple[Field, Field]:
    rows, columns = np.indices((lens.height_px, lens.width_px), np.float32)
    return lens.ray(columns, rows)


@lru_cache(maxsize=2)
def coarse_rays(lens: SimulatedLens) -> tuple[Field, Field]:
    """Through the centres of coarse cells, with a rim of cells outside the image."""
    step = COARSE_STEP_PX
    rows, columns = np.indices((lens.height_px // step + 3, lens.width_px // step + 3))
    return lens.ray((columns - 0.5) * step - 0.5, (rows - 0.5) * step - 0.5)


class Blur:
    """The lens's softness, which grows towards the corners and away from the focused distance."""

    def __init__(self, lens: SimulatedLens, coarse_depth_mm: Field) -> None:
        x, y = coarse_rays(lens)
        defocus = 1 / np.maximum(coarse_depth_mm, 50) - 1 / lens.focus_mm
        circle_px = lens.aperture_mm * lens.fx_px * defocus
        variance = 0.45**2 + 0.8 * (x * x + y * y) + (circle_px / 4) ** 2
        least, most = float(variance.min()), float(variance.max())
        self._sigmas_px = least**0.5, most**0.5
        self._softness = lens.enlarge((variance - least) / (most - least))

    def __call__(self, image: Field) -> Field:
        sharp, soft = (cv2.GaussianBlur(image, (0, 0), sigma) for sigma in self._sigmas_px)
        blurred: Field = sharp + self._softness * (soft - sharp)
        return blurred
