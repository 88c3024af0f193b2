"""How bright and how sharp a part's raw frames were, before any levelling hides it."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import TYPE_CHECKING

from cell.configuration.lights import Light
from cell.inspection.capture import Capture
from cell.inspection.pixels import SPARSE, photosites

if TYPE_CHECKING:
    from cell.inspection.views import RegisteredView

BRIGHTNESS = "brightness"
BLUR = "blur_px"


class Conditions:
    def __init__(self) -> None:
        self._values: dict[str, list[float]] = defaultdict(list)

    def add(self, capture: Capture, lights: Sequence[Light], seen: "RegisteredView") -> None:
        if seen.blur_px is not None:
            self._values[BLUR].append(seen.blur_px)
        # Distortion shifts the face by a few pixels, which a mean over it does not feel.
        valid, window = seen.view.valid, (slice(None), slice(None))
        if seen.frame:
            valid, window = seen.frame.valid, seen.frame.crop.window
        on_face = valid[SPARSE]
        for light in lights if on_face.any() else ():
            for shot in light.shots():
                levels = photosites(capture.frames[shot.name])[window][SPARSE]
                self._values[f"{BRIGHTNESS}:{light.name}"].append(levels[on_face].mean())

    def means(self) -> dict[str, float]:
        return {name: round(fmean(values), 3) for name, values in self._values.items()}
