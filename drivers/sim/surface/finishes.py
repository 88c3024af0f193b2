"""How one side of a part reflects, and the harmless marks that it carries."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import cv2
import numpy as np

from drivers.sim.arrays import Field, log_uniform, look_up, seeded, smooth_noise
from drivers.sim.surface.designs import PartOutline, PartType
from drivers.sim.surface.flaws import Albedo, Scratch

PAINTS: dict[str, Albedo] = {
    "white": (0.72, 0.72, 0.70),
    "silver": (0.46, 0.47, 0.49),
    "yellow": (0.70, 0.52, 0.05),
    "red": (0.62, 0.07, 0.05),
    "blue": (0.02, 0.05, 0.30),
    "black": (0.025, 0.025, 0.028),
}
STEEL: Albedo = (0.22, 0.22, 0.23)
TEXTURE_PITCH_MM = 0.4
_BRUSH_PITCH_MM = (1.0, 0.1)
_TILED = cv2.BORDER_REFLECT
"""For faces that are larger than the textures."""


@dataclass(frozen=True)
class Lobe:
    """Ward's anisotropic reflection. Roughness is the spread of the micro-facets' slopes."""

    reflectance: float
    roughness_along: float
    roughness_across: float


@dataclass(frozen=True)
class Smudge:
    x_mm: float
    y_mm: float
    radii_mm: tuple[float, float]
    angle_rad: float
    gloss_lost: float


@dataclass(frozen=True)
class Glint:
    """A polishing mark with no depth, which lights up for a camera on one bearing only."""

    mark: Scratch
    bearing_rad: float


@dataclass(frozen=True)
class SurfaceFinish:
    texture_seed: int
    albedo: Albedo
    lobe: Lobe
    mirror_blur_mm: float
    """How far it smears the reflected LCD."""
    brushing_rad: float | None
    """None for paint."""
    orange_peel_mrad: float
    dust: tuple[tuple[float, float, float], ...]
    """The x, y and diameter of each speck, in millimetres."""
    smudges: tuple[Smudge, ...]
    glints: tuple[Glint, ...]

    def texture(self, x_mm: Field, y_mm: Field) -> tuple[Field, Field, Field]:
        """The slopes along x and y, and a mottle of unit variance."""
        maps = _texture_maps(self.texture_seed, self.orange_peel_mrad)
        rows, columns = maps[0].shape
        column, row = x_mm / TEXTURE_PITCH_MM + columns / 2, y_mm / TEXTURE_PITCH_MM + rows / 2
        slope_x, slope_y, mottle = (look_up(texture, column, row, _TILED) for texture in maps)
        return slope_x, slope_y, mottle

    def ink(self, x_mm: Field, y_mm: Field) -> Field | float:
        """The factor by which something printed darkens the surface."""
        return 1.0

    def brush_lines(self, x_mm: Field, y_mm: Field) -> Field | float:
        """The factor by which brushing varies the gloss from line to line."""
        if self.brushing_rad is None:
            return 1.0
        lines = _brush_map(self.texture_seed)
        cos, sin = math.cos(self.brushing_rad), math.sin(self.brushing_rad)
        along = (cos * x_mm + sin * y_mm) / _BRUSH_PITCH_MM[0] + lines.shape[1] / 2
        across = (cos * y_mm - sin * x_mm) / _BRUSH_PITCH_MM[1] + lines.shape[0] / 2
        return look_up(lines, along, across, _TILED)


def random_finish(
    rng: np.random.Generator, part_type: PartType, colour: str, outline: PartOutline
) -> SurfaceFinish:
    painted = part_type == "painted_panel"
    material = outline.material()
    left, bottom, right, top = material.bounds

    def anywhere(per_dm2: float) -> list[tuple[float, float]]:
        count = rng.poisson(per_dm2 * material.area / 1e4)
        return [(rng.uniform(left, right), rng.uniform(bottom, top)) for _ in range(count)]

    def smudge(x_mm: float, y_mm: float) -> Smudge:
        radii_mm = (rng.uniform(6, 14), rng.uniform(4, 8))
        return Smudge(x_mm, y_mm, radii_mm, rng.uniform(0, math.pi), rng.uniform(0.08, 0.3))

    def glint(x_mm: float, y_mm: float) -> Glint:
        mark = Scratch.shaped(rng, log_uniform(rng, 4, 30))
        mark = replace(mark, x_mm=x_mm, y_mm=y_mm, angle_rad=rng.uniform(0, math.pi))
        return Glint(mark, rng.uniform(0, math.tau))

    shade = rng.uniform(0.94, 1.04)
    red, green, blue = PAINTS[colour] if painted else STEEL
    if painted:
        lobe = Lobe(rng.uniform(0.040, 0.047), 0.03, 0.03)
    else:
        lobe = Lobe(rng.uniform(0.12, 0.17), rng.uniform(0.18, 0.24), rng.uniform(0.45, 0.55))
    return SurfaceFinish(
        texture_seed=int(rng.integers(2**62)),
        albedo=(red * shade, green * shade, blue * shade),
        lobe=lobe,
        mirror_blur_mm=rng.uniform(1.5, 3) if painted else 80,
        brushing_rad=None if painted else rng.uniform(0, math.pi),
        orange_peel_mrad=rng.uniform(0.4, 1.0),
        dust=tuple(
            (x, y, log_uniform(rng, 0.08, 0.35)) for x, y in anywhere(log_uniform(rng, 3, 20))
        ),
        smudges=tuple(smudge(x, y) for x, y in anywhere(0.4 if painted else 1.5)),
        glints=tuple(glint(x, y) for x, y in anywhere(2.5 if painted else 9)),
    )


def _waves(orange_peel_mrad: float) -> list[tuple[float, int, float]]:
    """Orange peel, the paint's longer waves and the sheet's: σ in mm, coarseness, and mrad."""
    return [(0.6, 1, orange_peel_mrad), (2.0, 2, 0.3), (8.0, 4, 0.45), (40.0, 16, 1.0)]


@lru_cache(maxsize=4)
def tiling_texture(seed: int, orange_peel_mrad: float) -> Field:
    """As `SurfaceFinish.texture`, in three channels that repeat without a seam."""
    rng, size = seeded("tiling texture", seed), 768
    down, across = np.ix_(
        np.fft.fftfreq(size, TEXTURE_PITCH_MM), np.fft.rfftfreq(size, TEXTURE_PITCH_MM)
    )

    def noise(sigma_mm: float, weights: Field | float) -> Field:
        """A spectrum which, times these weights, has unit variance."""
        spectrum = np.fft.rfft2(rng.standard_normal((size, size), np.float32))
        spectrum *= np.exp(-np.minimum(2 * (np.pi * sigma_mm) ** 2 * (across**2 + down**2), 30))
        return np.asarray(spectrum / np.fft.irfft2(spectrum * weights).std())

    steepness = np.sqrt((across**2 + down**2) / 2)
    heights = sum(noise(mm, steepness) * mrad / 1000 for mm, _, mrad in _waves(orange_peel_mrad))
    spectra = (1j * across * heights, 1j * down * heights, 0.8 * noise(0.7, 1) + 0.6 * noise(6, 1))
    return np.dstack([np.fft.irfft2(each) for each in spectra]).astype(np.float32)


@lru_cache(maxsize=8)
def _texture_maps(seed: int, orange_peel_mrad: float) -> tuple[Field, Field, Field]:
    rng = seeded("texture", seed)
    rows, columns = 576, 768

    def noise(sigma_mm: float, coarseness: int) -> Field:
        sigma = sigma_mm / TEXTURE_PITCH_MM / coarseness
        return smooth_noise(rng, (rows // coarseness, columns // coarseness), sigma, sigma)

    def enlarged(field: Field) -> Field:
        return cv2.resize(field, (columns, rows))

    slopes = np.zeros((2, rows, columns), np.float32)
    for sigma_mm, coarseness, slope_mrad in _waves(orange_peel_mrad):
        rise_y, rise_x = np.gradient(noise(sigma_mm, coarseness))
        scale = np.float32(slope_mrad / 1000 / math.sqrt((rise_x.var() + rise_y.var()) / 2))
        slopes[0] += enlarged(rise_x * scale)
        slopes[1] += enlarged(rise_y * scale)
    return slopes[0], slopes[1], enlarged(0.8 * noise(0.7, 2)) + enlarged(0.6 * noise(6.0, 8))


@lru_cache(maxsize=8)
def _brush_map(seed: int) -> Field:
    rng = seeded("brushing", seed)
    shape = (1800, 180)
    # The finest lines are as wide as a pixel's footprint, which has averaged any finer ones.
    lines = 0.11 * smooth_noise(rng, shape, 5, 1.0) + 0.06 * smooth_noise(rng, shape, 14, 5)
    factor: Field = np.exp(lines)
    return factor
