"""White and lamp light: a colour image, levelled so that paint colour and daylight matter less."""

import cv2
import numpy as np

from cell.configuration.lights import PlainLight
from cell.inspection.exposure import DARK_LEVEL, FaceRoi, LightImage, unclipped
from cell.inspection.pixels import blur, local_mean, to_grey, to_rgb, typical
from cell.inspection.shading import ShadingLattice
from drivers.camera.interface import Frame

_LEVELLED_GREY = 110
_MIRRORED_SHADOW_FRACTION = 0.5
_SHADOW_FRACTION = 0.3
"""Behind dirt on the lens, a flaw is as much fainter as the surface around it."""
_MOST_LEVELLING = 2.5
_MAX_WHITE_RIPPLE = 0.04


def read_plain_light(
    crop: FaceRoi, light: PlainLight, frame: Frame, mirrors_lcd: bool
) -> LightImage:
    exposed = unclipped(crop, light.name, [frame])
    usable = exposed.copy()
    rgb = np.asarray(crop.lens.undistort(to_rgb(frame), crop.window), np.uint8)
    grey = blur(to_grey(rgb).astype(np.float32), 1)
    level = max(typical(grey, crop.on_face), 1)
    lowest, highest = light.grey_levels
    if not lowest <= level <= highest:
        raise crop.wrong_light(light.name, f"its grey is {level:.0f}, not {lowest}–{highest}")
    evenly_lit = grey
    if not crop.surface.is_plane:
        # A curve turns away from the light within a few pixels.
        shading = ShadingLattice(exposed, crop.shading_terms).shading(grey)
        gain = np.clip(level / shading, 1 / _MOST_LEVELLING, _MOST_LEVELLING)
        evenly_lit = grey * gain
        rgb = rgb * gain[..., None]
    if mirrors_lcd:
        surroundings = local_mean(evenly_lit, crop.on_face, 30)
        if typical(np.abs(evenly_lit - surroundings), crop.on_face) > _MAX_WHITE_RIPPLE * level:
            raise crop.wrong_light(light.name, "the reflection is patterned, not plain white")
        usable &= evenly_lit > _MIRRORED_SHADOW_FRACTION * level
    usable &= grey > max(_SHADOW_FRACTION * level, DARK_LEVEL / 2)
    image = np.asarray(cv2.convertScaleAbs(rgb, alpha=_LEVELLED_GREY / level), np.uint8)
    return LightImage(image, usable, exposed)
