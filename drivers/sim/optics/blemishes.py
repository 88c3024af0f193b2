"""What is wrong with one place of the lens or the LCD, and stays there while the part moves."""

from dataclasses import dataclass

import cv2
import numpy as np

from drivers.sim.arrays import Field, ramp

_PATCH_RIM_MM = 5.0


@dataclass(frozen=True)
class Smear:
    """Grease on the glass: it blurs a disc of the frame, and loses no light."""

    column_px: float = 404.0
    row_px: float = 304.0
    radius_px: float = 105.0
    blur_px: float = 4.5
    """The σ that it adds."""
    rim_px: float = 12.0
    share: float = 1.0
    """Of the light. A thin film lets the rest through sharply."""

    def over(self, mosaic: Field) -> Field:
        """The mosaic as it is behind the smear. Each colour is blurred apart."""
        rows, columns = np.indices(mosaic.shape, np.float32)
        distance_px = np.hypot(columns - self.column_px, rows - self.row_px)
        colours = rows % 2 + columns % 2
        blurred = np.zeros_like(mosaic)
        for colour in range(3):
            sites = (colours == colour).astype(np.float32)
            total, weight = (
                cv2.GaussianBlur(plane, (0, 0), self.blur_px) for plane in (mosaic * sites, sites)
            )
            np.divide(total, weight, out=blurred, where=sites > 0)
        behind = self.share * ramp(self.radius_px - distance_px, self.rim_px)
        return np.asarray(mosaic + behind * (blurred - mosaic))


@dataclass(frozen=True)
class Blot:
    """Dirt on the glass: it darkens a disc of the frame."""

    column_px: float = 455.0
    row_px: float = 272.0
    radius_px: float = 80.0
    transmission: float = 0.05
    rim_px: float = 50.0

    def over(self, mosaic: Field) -> Field:
        rows, columns = np.indices(mosaic.shape, np.float32)
        distance_px = np.hypot(columns - self.column_px, rows - self.row_px)
        behind = ramp(self.radius_px - distance_px, self.rim_px)
        return np.asarray(mosaic * (1 - (1 - self.transmission) * behind))


@dataclass(frozen=True)
class LcdPatch:
    """A dead or dim rectangle of the LCD. Dead lines are a narrow one from edge to edge."""

    across: tuple[float, float] = (0.40, 0.58)
    down: tuple[float, float] = (0.36, 0.64)
    """Its extent along the picture's x and y, as fractions."""
    brightness: float = 0.0

    def light_at(self, landing_mm: list[Field], size_mm: tuple[float, float]) -> Field:
        """The share that is left at these places, as the out-of-focus reflection shows it."""
        along_x, along_y = (
            ramp(place_mm - low * length_mm, _PATCH_RIM_MM)
            - ramp(place_mm - high * length_mm, _PATCH_RIM_MM)
            for place_mm, length_mm, (low, high) in zip(
                landing_mm, size_mm, (self.across, self.down), strict=True
            )
        )
        return np.asarray(1 - (1 - self.brightness) * along_x * along_y)
