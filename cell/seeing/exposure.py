"""Which pixels of a view are exposed well enough to count."""

from dataclasses import dataclass

import numpy as np

from cell.seeing.capture import CannotInspect
from cell.seeing.geometry import ViewGeometry
from cell.seeing.pixels import Bytes, Floats, Lens, Mask, Window, photosites, typical
from drivers.camera.interface import Frame

SATURATED_LEVEL = 254
DARK_LEVEL = 10


@dataclass(frozen=True)
class Crop:
    """The window of the undistorted frame that holds the face. Its geometry is the window's."""

    view: str
    lens: Lens
    window: Window
    on_face: Mask
    geometry: ViewGeometry

    def of(self, image: Bytes | Floats) -> Floats:
        return self.lens.undistort(image, self.window).astype(np.float32)

    def wrong_light(self, light: str, observed: str) -> CannotInspect:
        return CannotInspect(
            "wrong_light",
            f"View {self.view} does not show light {light}: {observed}",
            "Check the LCD and lamps, their cables and the display's settling time",
        )


@dataclass(frozen=True)
class Relief:
    """The surface's shape, from phase shifting."""

    curvature_per_mm: Floats
    """The Laplacian of its height."""
    trusted: Mask
    """False where the fringes fade, as they do on a slope too steep to measure."""


@dataclass(frozen=True)
class Lit:
    """One light of one view, ready for the models."""

    image: Bytes
    usable: Mask
    relief: Relief | None = None


def unclipped(crop: Crop, light: str, frames: list[Frame]) -> Mask:
    """Pixels that no frame saturates. Refuses a view that is dark or saturated throughout."""
    brightest = np.maximum.reduce([photosites(frame) for frame in frames])
    clipped = crop.of((brightest >= SATURATED_LEVEL).astype(np.float32)) > 0
    if clipped[crop.on_face].mean() > 0.5:
        raise CannotInspect(
            "saturated",
            f"View {crop.view} is saturated under light {light}",
            "Shade the cell from sunlight, or shorten the light's exposure_us",
        )
    if typical(crop.of(brightest), crop.on_face) < DARK_LEVEL:
        raise CannotInspect(
            "dark",
            f"View {crop.view} is dark under light {light}",
            "Check the lens cap, the LCD and the lamps, or lengthen the light's exposure_us",
        )
    return crop.on_face & ~clipped
