"""Synthetic flaws, painted on sound surfaces, from which a network learns what does not belong.

They imitate no product's defects: they are the ways in which any surface can stop being itself.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Look = Callable[[Floats, Floats, Generator], Floats]
"""From a picture and its fine detail, the picture as it would be if it were all flaw."""

_SUBPIXEL_BITS = 4
_SEAM_PX = 7
# Lets black become brighter by a factor, too.
_BLACK_LEVEL = 8


@dataclass(frozen=True)
class SyntheticDefect:
    cover: Floats
    """How much of each pixel takes the flaw's look."""
    mask: NDArray[np.bool_]
    """What a network should outline."""
    look: Look
    seed: int

    def paint(
        self,
        image: NDArray[np.uint8],
        valid: NDArray[np.uint8],
        image_from_tile: NDArray[np.float64],
    ) -> NDArray[np.uint8]:
        """On one light's picture in one view. Every view gets the same look."""
        random = np.random.default_rng(self.seed)
        cover = cv2.warpPerspective(self.cover, image_from_tile, image.shape[1::-1])[..., None]
        pixels, weight = image.astype(np.float32), valid.astype(np.float32)[..., None]
        sigma_px = _between(random, 3, 12)
        smooth = _blurred(pixels * weight, sigma_px) / (_blurred(weight, sigma_px) + 1e-4)
        flawed = self.look(pixels, (pixels - smooth) * weight, random)
        return np.asarray((pixels + cover * (flawed - pixels)).round().clip(0, 255), np.uint8)


def synthesise_defect(
    side_px: int, centre: complex, edge: complex, random: Generator
) -> SyntheticDefect:
    """On a square tile, at x + iy: a spot, a line, a patch or a seam.

    Half the spots and patches lie at `edge` instead: parts chip there, and an edge hides a flaw.
    """
    drawn = np.zeros((side_px, side_px), np.uint8)
    family = random.choice(["spot", "line", "patch", "seam"])
    if family in ("spot", "patch") and random.random() < 0.5:
        centre = edge
    look: Look = _stained
    if family == "line":
        points = _fixed_point(centre + _path(_between(random, 20, 160), random))
        width_px = int(_between(random, 1, 3.5))
        cv2.polylines(drawn, [points], False, 255, width_px, cv2.LINE_AA, _SUBPIXEL_BITS)
    else:
        if family == "spot":
            outline = _blob(_between(random, 3, 12), random)
        elif family == "patch":
            outline, look = _blob(_between(random, 12, 70), random), _resurfaced
        else:
            outline, look = _blob(side_px * _between(random, 0.6, 4), random), _shifted
            outline -= random.choice(outline)
        cv2.fillPoly(drawn, [_fixed_point(centre + outline)], 255, cv2.LINE_AA, _SUBPIXEL_BITS)
    mask = drawn > 100
    if family == "seam":
        # Either side could be the sound one, so the flaw is where they meet.
        kernel = np.ones((_SEAM_PX, _SEAM_PX), np.uint8)
        mask = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_GRADIENT, kernel) > 0
    cover = _blurred(np.divide(drawn, 255, dtype=np.float32), _between(random, 0.3, 1))[..., 0]
    return SyntheticDefect(cover, mask, look, int(random.integers(2**63)))


def _blob(radius_px: float, random: Generator) -> NDArray[np.complex128]:
    angles = np.linspace(0, 2 * math.pi, 64, endpoint=False)
    orders = np.arange(2, 12)[:, None]
    waves = np.cos(orders * angles + random.uniform(0, 2 * math.pi, orders.shape)) / orders
    roughness = random.normal(0, _between(random, 0.03, 0.35), orders.shape)
    radii_px, stretch = radius_px * np.exp((roughness * waves).sum(axis=0)), _between(random, 1, 2)
    outline = radii_px * (np.cos(angles) * stretch + 1j * np.sin(angles) / stretch)
    return np.asarray(outline * np.exp(1j * random.uniform(0, 2 * math.pi)))


def _path(length_px: float, random: Generator) -> NDArray[np.complex128]:
    """Half run along an axis, where a surface's own grain hides them best."""
    steps = 16
    heading = math.pi * (random.random() if random.random() < 0.5 else random.integers(2) / 2)
    bends = np.cumsum(random.normal(0, _between(random, 0.005, 0.25), steps))
    kinks = random.normal(0, _between(random, 0.02, 0.5), steps)
    path = np.cumsum(np.exp(1j * (heading + bends + kinks))) * length_px / steps
    return np.asarray(path - path[steps // 2])


def _stained(pixels: Floats, _detail: Floats, random: Generator) -> Floats:
    """Darker or brighter, unevenly, and now and then of another colour."""
    strength, darker = _between(random, 0.55, 1.6), random.random() < 0.7
    mottle = 1 + random.uniform(0, 0.35) * _noise(pixels, 2, 2, random)
    tint = random.normal(0, 0.3, 3) * (random.random() < 0.2)
    level = np.median(pixels[::4, ::4])
    sign = -1 if level > 190 or (darker and level > 15) else 1
    gain = np.exp(strength * (sign * mottle + tint.astype(np.float32)))
    return np.asarray((pixels + _BLACK_LEVEL) * gain - _BLACK_LEVEL, np.float32)


def _resurfaced(pixels: Floats, detail: Floats, random: Generator) -> Floats:
    """Smoother, rougher, turned or grainy; stained as well, or instead."""
    change = random.integers(5)
    if change == 0:
        other = detail * random.uniform(0, 0.25)
    elif change == 1:
        other = detail * random.uniform(2.5, 4)
    elif change == 2:
        middle = (len(pixels) / 2, len(pixels) / 2)
        turn = cv2.getRotationMatrix2D(middle, random.uniform(20, 160), _between(random, 0.7, 2))
        turned = cv2.warpAffine(detail, turn, pixels.shape[1::-1], borderMode=cv2.BORDER_REFLECT)
        other = np.asarray(turned, np.float32) * _between(random, 1, 2)
    elif change == 3:
        grain = _noise(pixels, _between(random, 0.5, 5), _between(random, 0.5, 5), random)
        other = detail * random.random() + grain * (detail.std() + 1) * _between(random, 1, 3)
    else:
        return _stained(pixels, detail, random)
    changed = pixels - detail + other
    return _stained(changed, other, random) if random.random() < 0.3 else changed


def _shifted(pixels: Floats, detail: Floats, random: Generator) -> Floats:
    """The same surface from elsewhere, at another contrast and level."""
    contrast = _between(random, 1.4, 3) ** random.choice([-0.7, 1, 1])
    level = _between(random, 1.03, 1.3) ** random.choice([-1, 1])
    shift = np.c_[np.eye(2), random.integers(5, 25, 2) * random.choice([-1, 1], 2)]
    moved = cv2.warpAffine(detail, shift, pixels.shape[1::-1], borderMode=cv2.BORDER_REFLECT)
    # Detail is zero where the view is not valid.
    elsewhere = np.where(moved == 0, detail, moved) * contrast
    return np.asarray((pixels - detail + elsewhere) * level, np.float32)


def _noise(like: Floats, across_px: float, down_px: float, random: Generator) -> Floats:
    white = random.standard_normal(like.shape[:2], np.float32)
    noise = cv2.GaussianBlur(white, (0, 0), across_px, sigmaY=down_px)
    return np.asarray(noise / noise.std(), np.float32)[..., None]


def _blurred(image: Floats, sigma_px: float) -> Floats:
    return np.atleast_3d(np.asarray(cv2.GaussianBlur(image, (0, 0), sigma_px), np.float32))


def _between(random: Generator, low: float, high: float) -> float:
    """Log-uniformly."""
    return math.exp(random.uniform(math.log(low), math.log(high)))


def _fixed_point(points: NDArray[np.complex128]) -> NDArray[np.int32]:
    return np.asarray(np.column_stack([points.real, points.imag]) * 2**_SUBPIXEL_BITS, np.int32)
