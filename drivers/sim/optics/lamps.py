"""The light of a small source on a flat face."""

import numpy as np

from drivers.sim.arrays import Field
from drivers.sim.optics.sight import Hits
from drivers.sim.surface.finishes import Lobe

Emitter = tuple[Field, float]
"""A position in the face's frame, and an intensity."""

GROOVE_LOBE = Lobe(reflectance=1.0, roughness_along=0.16, roughness_across=0.8)
"""A scratch's walls take every slope across it and few along it, so it throws a cone of light."""


def diffuse(hits: Hits, emitter: Emitter) -> Field:
    """The radiance of white card lying on the face."""
    (_, _, z), square_mm2 = hits.towards(emitter[0])
    radiance: Field = emitter[1] * z / square_mm2
    return radiance


def glossy(hits: Hits, emitter: Emitter, lobe: Lobe, direction_rad: Field | float) -> Field:
    """The radiance towards the camera by Ward's model, for grooves that run in a direction."""
    light, square_mm2 = hits.towards(emitter[0])
    x, y, z = (a + b for a, b in zip(light, hits.to_camera, strict=True))
    cos, sin = np.cos(direction_rad, dtype=np.float32), np.sin(direction_rad, dtype=np.float32)
    along = (cos * x + sin * y) / (z * lobe.roughness_along)
    across = (cos * y - sin * x) / (z * lobe.roughness_across)
    # The floor keeps clear of denormal numbers, which are slow.
    facets = np.exp(-np.minimum(along * along + across * across, 30))
    peak = emitter[1] * lobe.reflectance / (4 * lobe.roughness_along * lobe.roughness_across)
    radiance: Field = peak * facets * np.sqrt(light[2] / hits.to_camera[2]) / square_mm2
    return radiance
