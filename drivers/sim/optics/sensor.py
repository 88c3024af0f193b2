"""From light to grey levels: vignetting, the Bayer mosaic and noise."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from drivers.sim.arrays import Field
from drivers.sim.optics.lens import SimulatedLens, pixel_rays

_LEVELS_PER_US = 0.036
"""For a radiance of 1, which is the white LCD's."""
_ELECTRONS_PER_LEVEL = 80.0
_READ_NOISE_LEVELS = 0.35


def mosaic(lens: SimulatedLens, rgb: tuple[float, float, float]) -> Field:
    """One colour as a BayerRG sensor samples it."""
    red, green, blue = rgb
    cell = np.array([[red, green], [green, blue]], np.float32)
    return np.tile(cell, (lens.height_px // 2, lens.width_px // 2))


@lru_cache(maxsize=2)
def _response(lens: SimulatedLens) -> Field:
    """Vignetting, and the fixed spread of the pixels' sensitivities."""
    x, y = pixel_rays(lens)
    spread = np.random.default_rng(0).standard_normal(x.shape, dtype=np.float32)
    response: Field = _LEVELS_PER_US * (1 + 0.003 * spread) / (1 + x * x + y * y)
    return response


def read_out(
    lens: SimulatedLens, radiance: Field, exposure_us: float, rng: np.random.Generator | None
) -> NDArray[np.uint8]:
    """The grey levels of one exposure; without a generator, free of shot and read noise."""
    levels = radiance * _response(lens) * float(exposure_us)
    if rng is not None:
        sigma = np.sqrt(np.maximum(levels, 0) / _ELECTRONS_PER_LEVEL + _READ_NOISE_LEVELS**2)
        levels += sigma * rng.standard_normal(levels.shape, dtype=np.float32)
    return np.asarray(np.clip(levels + 0.5, 0, 255), np.uint8)
