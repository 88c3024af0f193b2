"""What one view measures of the surface's gloss and colour."""

from dataclasses import dataclass
from functools import reduce

import cv2
import numpy as np

from cell.configuration.lights import LampLight, PhaseShiftLight, StripeLight, WhiteLight
from cell.configuration.recipe import Recipe
from cell.inspection.exposure import FaceRoi, Reflection
from cell.inspection.pixels import Floats, Mask, Matrix, local_mean, typical
from cell.inspection.shading import ShadingLattice

_LCD_RIM = 0.03
"""Of its picture. Nearer to its edge, the paint's own waves throw the reflection off it."""
_LOST_AT_THE_RIM = 0.35
_LIGHT_DRIFT = 0.15
"""By this share the LCD may have dimmed since the reference was learned."""
_SHADING = 0.6
"""How much lamps, shadows and smudges may vary a face's brightness."""
_SHADOW_PX = 40
_SHADOW_OVER_ITS_MEAN = 1.5
_MIRROR_DOUBT = 0.2
"""A steep slope mirrors more of the LCD's white than a flat face does, or less."""


@dataclass(frozen=True)
class FinishMap:
    """Against the surface around and the reference, and NaN where the light does not allow it."""

    gloss_lost: Floats
    """The share of the fringes' amplitude. Zero under lamps."""
    colour_change: Floats
    """Its most changed channel as a share of its grey, beyond what lost gloss explains."""


@dataclass(frozen=True)
class Lighting:
    recipe: Recipe
    on_gloss: bool
    mirrors_lcd: bool
    on_a_solid: bool


def measure_finish(
    rgb: Floats,
    crop: FaceRoi,
    reflection: Reflection | None,
    exposed: Mask,
    in_colour: Mask,
    lighting: Lighting,
) -> FinishMap | None:
    """`rgb` is under the recipe's plainest light. Stripes alone show neither gloss nor colour."""
    plainest = lighting.recipe.plainest_light()
    if isinstance(plainest, StripeLight):
        return None
    gloss_lost = np.where(exposed, np.float32(0), np.float32(np.nan))
    if reflection:
        gloss_lost = _gloss_lost(reflection, exposed, lighting.recipe)
        in_colour = in_colour & ~(exposed & np.isnan(gloss_lost))
    by_lamps = isinstance(plainest, LampLight)
    darker: Matrix | float = _SHADING
    lighter = darker
    if lighting.on_gloss and by_lamps:
        darker = 0  # Their sheen only adds light.
    elif lighting.mirrors_lcd and reflection:
        # The LCD's image goes with the gloss. Demosaicing spreads it a pixel farther.
        near = cv2.dilate(np.fmax(gloss_lost, 0), np.ones((3, 3), np.uint8))
        mirrored = np.float32(_mirrored_share(rgb, reflection, exposed, lighting.recipe)) * near
        darker, lighter = (1 + _MIRROR_DOUBT) * mirrored, _MIRROR_DOUBT * mirrored
    shadowed = lighting.on_gloss and (by_lamps or lighting.on_a_solid)
    change = _colour_change(rgb, crop, in_colour, darker, lighter, shadowed)
    if crop.reference:
        excused = crop.reference.colour_excused(reflection.shift if reflection else None)
        change = np.maximum(change - excused, 0)
    return FinishMap(gloss_lost, change)


def amplitude_per_ms(reflection: Reflection, exposed: Mask, recipe: Recipe) -> float:
    fringes = next(light for light in recipe.lights if isinstance(light, PhaseShiftLight))
    return typical(reflection.amplitude, exposed) * 1000 / fringes.exposure_us


def _gloss_lost(reflection: Reflection, exposed: Mask, recipe: Recipe) -> Floats:
    across, down = (np.abs(fraction - 0.5) < 0.5 - _LCD_RIM for fraction in reflection.screen)
    amplitude, mirroring = reflection.amplitude, across & down
    crop, dulled = reflection.crop, 1.0
    if crop.reference:
        amplitude = amplitude / crop.reference.gloss_kept(reflection.shift)
        # Only the reference tells that all of a view is dull.
        usual = crop.reference.amplitude * (1 - _LIGHT_DRIFT)
        dulled = min(amplitude_per_ms(reflection, exposed, recipe) / usual, 1)
    shading = ShadingLattice(exposed & mirroring, crop.shading_terms).shading(amplitude)
    lost = 1 - np.float32(dulled) * amplitude / shading
    lost[~exposed | (~mirroring & (lost > _LOST_AT_THE_RIM))] = np.nan
    return np.asarray(lost, np.float32)


def _mirrored_share(rgb: Floats, reflection: Reflection, exposed: Mask, recipe: Recipe) -> float:
    """Of the picture's grey: the part that is the LCD's image, and not the paint's own colour."""
    plainest = recipe.plainest_light()
    mirrored = amplitude_per_ms(reflection, exposed, recipe) * plainest.exposure_us / 1000
    grey = sum(typical(rgb[..., channel], exposed) for channel in range(3)) / 3
    return mirrored * (2 if isinstance(plainest, WhiteLight) else 1) / max(grey, 1)


def _colour_change(
    rgb: Floats,
    crop: FaceRoi,
    lit: Mask,
    darker: Matrix | float,
    lighter: Matrix | float,
    shadowed: bool,
) -> Floats:
    """All channels together may be `darker` or `lighter` by these shares without counting."""
    samples = ShadingLattice(lit, crop.shading_terms)
    channels = [np.asarray(channel, np.float32) for channel in cv2.split(rgb)]
    usual = [samples.shading(channel) for channel in channels]
    per_grey = 3 / (usual[0] + usual[1] + usual[2])
    changes = [(now - before) * per_grey for now, before in zip(channels, usual, strict=True)]
    neutral = (changes[0] + changes[1] + changes[2]) / 3
    if shadowed:
        # Shadows are broad and soft, which a patch of another paint is not.
        soft = _SHADOW_OVER_ITS_MEAN * local_mean(neutral, lit, _SHADOW_PX)
        darker, lighter = darker - soft.clip(-_SHADING, 0), lighter + soft.clip(0, _SHADING)
    excused = np.clip(neutral, -darker, lighter)
    change = reduce(np.maximum, (np.abs(each - excused) for each in changes))
    change[~lit] = np.nan
    return np.asarray(change, np.float32)
