"""What a part reflects specularly: the lamps' shine, and the LCD's image."""

from collections.abc import Sequence

import numpy as np

from drivers.sim.arrays import Field, Transform
from drivers.sim.optics.appearance import Appearance
from drivers.sim.optics.coat import Coat
from drivers.sim.optics.lamps import GROOVE_LOBE, Emitter, glossy
from drivers.sim.optics.lcd import Mirror
from drivers.sim.optics.rig import Rig
from drivers.sim.optics.sight import Sight, upwards
from drivers.sim.surface.finishes import SurfaceFinish


def shine(
    sight: Sight, look: Appearance, finish: SurfaceFinish, emitters: Sequence[Emitter]
) -> Field:
    lobe, brushing_rad = finish.lobe, finish.brushing_rad or 0.0
    sheen = sum(glossy(sight.coarse, emitter, lobe, brushing_rad) for emitter in emitters)
    radiance: Field = look.gloss * sight.lens.enlarge(np.asarray(sheen))
    return with_grooves(radiance, look, emitters)


def with_grooves(radiance: Field, coat: Coat, emitters: Sequence[Emitter]) -> Field:
    for groove in coat.grooves:
        touched = np.nonzero(groove.share > 1e-4)
        hits, direction_rad = groove.hits.within(touched), groove.direction_rad[touched]
        cone = sum(glossy(hits, emitter, GROOVE_LOBE, direction_rad) for emitter in emitters)
        radiance[groove.window][touched] += groove.share[touched] * cone
    return radiance


def mirror_in(
    sight: Sight,
    look: Appearance,
    finish: SurfaceFinish,
    layout: Rig,
    face_from_lcd: Transform,
) -> tuple[Mirror, Field]:
    """The LCD's image in the face, and the share of it that each pixel reflects."""
    hits, normals = sight.pixels, upwards(look.slope_x, look.slope_y)
    mirror = Mirror(layout, face_from_lcd, hits, normals, finish.mirror_blur_mm, look.details)
    return mirror, look.gloss * reflectance(hits.to_camera[2], finish)


def reflectance(cosine: Field, finish: SurfaceFinish) -> Field:
    """Schlick's approximation to Fresnel's."""
    slant, head_on = 1 - cosine, finish.lobe.reflectance
    return np.asarray(head_on + (1 - head_on) * slant * (slant * slant) ** 2)
