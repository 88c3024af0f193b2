"""Which pixels of a view are exposed well enough to count."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import cv2
import numpy as np

from cell.geometry.camera import Lens
from cell.geometry.view_map import SurfaceImage
from cell.inspection.capture import CannotInspect
from cell.inspection.pixels import SPARSE, Bytes, Floats, Mask, Window, photosites, quantile
from cell.inspection.sliding import Shift
from cell.inspection.view_geometry import ViewGeometry
from cell.inspection.view_reference import ViewReference
from drivers.camera.interface import Frame

SATURATED_LEVEL = 254
DARK_LEVEL = 10


@dataclass(frozen=True)
class FaceRoi:
    """The window of the undistorted frame that holds a view's faces, and what its pixels see."""

    view: str
    lens: Lens
    window: Window
    on_face: Mask
    surface: SurfaceImage
    geometry: ViewGeometry
    reference: ViewReference | None = None

    @cached_property
    def shading_terms(self) -> list[Floats]:
        """On a curve, light varies with where the surface looks, and not only with the place."""
        if self.surface.is_plane:
            return []
        if self.surface.viewpoint.lcd_from_part is None:
            return [np.asarray(each, np.float32) for each in cv2.split(self.surface.normals)]
        across, down = ((2 * each - 1).clip(-2, 2) for each in self.surface.screen)
        return [across, down, across * across, across * down, down * down]

    def of(self, image: Bytes | Floats) -> Floats:
        return np.asarray(self.lens.undistort(image, self.window), np.float32)

    def typical_of(self, image: Bytes) -> float:
        """`typical(self.of(image), self.on_face)`, without the pixels that it would skip."""
        rows, columns = (slice(span.start, span.stop, SPARSE[0].step) for span in self.window)
        return quantile(self.lens.undistort(image, (rows, columns))[self.on_face[SPARSE]], 0.5)

    def wrong_light(self, light: str, observed: str) -> CannotInspect:
        return CannotInspect(
            "wrong_light",
            f"View {self.view} does not show light {light}: {observed}",
            "Check the LCD and lamps, their cables and the display's settling time",
        )


@dataclass(frozen=True)
class Reflection:
    """The LCD's fringes as the face mirrors them. Pairs are across the LCD, then down it."""

    amplitude: Floats
    """In grey levels, as if a curve did not crowd the fringes."""
    departure_rad: tuple[Floats, Floats]
    """The finest period's phase less the mesh's, from −π to π unless coarser ones unwrap it."""
    screen: tuple[Floats, Floats]
    """Where on the LCD each pixel should look, in fractions of its picture."""
    periods: tuple[float, float]
    crop: FaceRoi
    usual_per_px: Sequence[Floats] | None = None
    """The departure's rates on a good part, as `phase.rates_mm_per_px` gives them. None if zero."""
    shift: Shift | None = None
    """By which the mesh and the reference were slid on to this view."""
    blur_px: float | None = None
    """The lens's, from the contrast that crowded fringes lose."""
    scale_error: float | None = None
    """On a tight curve: by what share the fringes are finer than they should be."""


@dataclass(frozen=True)
class LightImage:
    """One light of one view, ready for the models."""

    image: Bytes
    usable: Mask
    unclipped: Mask
    reflection: Reflection | None = None
    bent: Mask | None = None
    """Where the fringes bend far more than the paint's ripple bends them."""


def unclipped(crop: FaceRoi, light: str, frames: list[Frame]) -> Mask:
    """Pixels that no frame saturates. Refuses a view that is dark or saturated throughout."""
    brightest = reduce(np.maximum, map(photosites, frames))
    usable, saturated = crop.on_face.copy(), brightest >= SATURATED_LEVEL
    if saturated.any():
        usable &= crop.of(saturated.astype(np.float32)) == 0
    if 2 * np.count_nonzero(usable) < np.count_nonzero(crop.on_face):
        raise CannotInspect(
            "saturated",
            f"View {crop.view} is saturated under light {light}",
            "Shade the cell from sunlight, or shorten the light's exposure_us",
        )
    if crop.typical_of(brightest) < DARK_LEVEL:
        raise CannotInspect(
            "dark",
            f"View {crop.view} is dark under light {light}",
            "Check the lens cap, the LCD and the lamps, or lengthen the light's exposure_us",
        )
    return usable
