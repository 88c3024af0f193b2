"""One view of a face, registered and measured: what the gauge and the networks take."""

from dataclasses import dataclass, replace

from cell.geometry.view_map import ViewMap
from cell.inspection.exposure import FaceRoi, Reflection
from cell.inspection.finish import FinishMap
from cell.inspection.pixels import Mask, Matrix, Window
from cell.inspection.relief import CurvatureMap
from models.sample import View


@dataclass(frozen=True)
class RegisteredView:
    view: View
    """The faces of one view share its images and masks, and differ in their maps."""
    usable: Mask
    """The pixels that count towards coverage."""
    relief: CurvatureMap | None
    blur_px: float | None
    window: Window = (slice(None), slice(None))
    """Where its images lie in the undistorted frame."""
    reflection: Reflection | None = None
    """For checking the optics on arrival. It is too large to keep."""
    finish: FinishMap | None = None
    crop: FaceRoi | None = None
    """None for a photograph, which has no geometry."""
    false_curvature_per_mm: Matrix | None = None
    """On a face's last view: the ∂xx, ∂xy and ∂yy that the optics added to all of its views."""
    map: ViewMap | None = None
    """In the pixels of its images. None for a photograph or a stored sample."""

    def for_keeping(self) -> "RegisteredView":
        return replace(self, reflection=None, crop=None)
