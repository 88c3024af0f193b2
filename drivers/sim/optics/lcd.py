"""The LCD as a light source: mirrored in the face, and shining on it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import cv2
import numpy as np

from drivers.display.patterns import WHITE, Pattern, Sinusoid, pixel_values
from drivers.sim.arrays import Field, Transform, look_up
from drivers.sim.optics.kinematics import inverse
from drivers.sim.optics.rig import Rig
from drivers.sim.optics.sight import Detail, Hits, Vector, dot

_BLACK_LEVEL = 0.001
_STRIPS = 60
_SHARPEST_MM, _BLUR_LEVELS, _LEVELS_PER_OCTAVE = 1.0, 22, 3


@dataclass(frozen=True)
class FramebufferLine:
    """A picture as a framebuffer holds it: the grey level of each column, or of each row."""

    axis: Literal["x", "y"]
    grey: bytes


Picture = Pattern | FramebufferLine


class Mirror:
    """Where each pixel's reflected ray lands on the LCD."""

    def __init__(
        self,
        layout: Rig,
        face_from_lcd: Transform,
        hits: Hits,
        normals: Vector,
        blur_mm: float,
        details: Sequence[Detail] = (),
    ) -> None:
        self._layout = layout
        views = hits.to_camera
        twice = 2 * dot(views, normals) / dot(normals, normals)
        x, y, z = (twice * normal - view for normal, view in zip(normals, views, strict=True))
        self.heading = x, y, z
        rows = inverse(face_from_lcd)[:3].tolist()
        start = [a * hits.x_mm + b * hits.y_mm + d + c * hits.z_mm for a, b, c, d in rows]
        heading = [a * x + b * y + c * z for a, b, c, _ in rows]
        squareness = np.maximum(heading[2], 1e-3)
        distance_mm = -start[2] / squareness
        self.landing_mm = [start[axis] + distance_mm * heading[axis] for axis in (0, 1)]

        self._cells = [self._table_cells(axis, blur_mm) for axis in (0, 1)]
        # An LCD dims when it is seen at a slant.
        brightness = squareness * (distance_mm > 0)
        for patch in layout.lcd_patches:
            brightness *= patch.light_at(self.landing_mm, layout.lcd_size_mm)
        on_picture = [self._along(axis, WHITE) for axis in (0, 1)]
        self._across = [brightness * on_picture[1], brightness * on_picture[0]]
        self._details = [
            (each, Mirror(layout, face_from_lcd, each.hits, each.normals, blur_mm))
            for each in details
        ]

    def radiance(self, pattern: Picture) -> Field:
        axis = _axis(pattern)
        radiance: Field = self._along(axis, pattern) * self._across[axis]
        for detail, mirror in self._details:
            detail.average_into(radiance, mirror.radiance(pattern))
        return radiance

    def _along(self, axis: int, pattern: Picture) -> Field:
        layout = self._layout
        table = _blurred_profiles(
            pattern,
            layout.lcd_size_px[axis],
            layout.lcd_size_mm[axis],
            layout.lcd_gamma,
            layout.driver_gamma,
        )
        return look_up(table, *self._cells[axis])

    def _table_cells(self, axis: int, blur_mm: float) -> tuple[Field, Field]:
        """A pixel averages the stretch of the LCD that it spans, which a dent can make long."""
        landing_mm = np.clip(self.landing_mm[axis], -1e4, 1e4)
        per_row, per_column = np.gradient(landing_mm)
        variance = (blur_mm**2 + (per_row**2 + per_column**2) / 12) / _SHARPEST_MM**2
        count_px = self._layout.lcd_size_px[axis]
        column = (landing_mm / self._layout.lcd_size_mm[axis] + 0.5) * count_px - 0.5
        return column, np.log(variance) * (_LEVELS_PER_OCTAVE / math.log(4))


class Glow:
    """The light that the LCD sheds on some points, as the radiance of white card lying there."""

    def __init__(
        self, layout: Rig, face_from_lcd: Transform, coarse: Hits, level: bool = True
    ) -> None:
        """Unless it is `level`, the light is a vector, to be multiplied by the card's normal."""
        self._layout = layout
        self._per_strip = [self._strips(axis, face_from_lcd, coarse, level) for axis in (0, 1)]

    def radiance(self, pattern: Picture) -> Field:
        axis = _axis(pattern)
        layout = self._layout
        profile = _profile(pattern, layout.lcd_size_px[axis], layout.lcd_gamma, layout.driver_gamma)
        strips = cv2.resize(profile[None], (_STRIPS, 1), interpolation=cv2.INTER_AREA)[0]
        radiance: Field = np.einsum("arcs,s->arc", self._per_strip[axis], strips)
        return radiance

    def _strips(self, axis: int, face_from_lcd: Transform, coarse: Hits, level: bool) -> Field:
        width_mm, height_mm = self._layout.lcd_size_mm
        pieces = 5
        along, across = ((np.arange(n, dtype=np.float32) + 0.5) / n for n in (_STRIPS, pieces))
        fractions = (along[None, :], across[:, None])
        u_mm, v_mm = fractions[axis] * width_mm, fractions[1 - axis] * height_mm
        points_mm = coarse.x_mm, coarse.y_mm, coarse.z_mm
        x, y, z = towards = [
            a * u_mm + b * v_mm + d - here_mm[..., None, None]
            for (a, b, _, d), here_mm in zip(face_from_lcd[:3].tolist(), points_mm, strict=True)
        ]
        a, b, c, d = inverse(face_from_lcd)[2].tolist()
        in_front_mm = np.maximum(-(a * coarse.x_mm + b * coarse.y_mm + c * coarse.z_mm + d), 0)
        square_mm2 = x * x + y * y + z * z + 1
        # Lambert's two cosines over the distance squared, and a third for the LCD's dimming.
        falling = 1 / (square_mm2 * square_mm2 * np.sqrt(square_mm2))
        towards = [np.maximum(z, 0)] if level else towards
        summed = np.stack([np.einsum("rcps,rcps->rcs", each, falling) for each in towards])
        piece_mm2 = width_mm * height_mm / (_STRIPS * pieces)
        strips: Field = summed * (in_front_mm**2 * (piece_mm2 / math.pi))[..., None]
        return strips


def _axis(pattern: Picture) -> int:
    return int(isinstance(pattern, Sinusoid | FramebufferLine) and pattern.axis == "y")


def _profile(pattern: Picture, count_px: int, gamma: float, driver_gamma: float) -> Field:
    """The light from each column or row."""
    if isinstance(pattern, FramebufferLine):
        given = np.frombuffer(pattern.grey, np.uint8)
        levels = given[(2 * np.arange(count_px) + 1) * len(given) // (2 * count_px)]
    else:
        size_px = (1, count_px) if _axis(pattern) else (count_px, 1)
        levels = pixel_values(pattern, *size_px, driver_gamma).ravel()
    light: Field = _BLACK_LEVEL + (1 - _BLACK_LEVEL) * (levels / 255) ** gamma
    return light.astype(np.float32)


@lru_cache(maxsize=64)
def _blurred_profiles(
    pattern: Picture, count_px: int, size_mm: float, gamma: float, driver_gamma: float
) -> Field:
    """One row for each degree of blur, with half a screen of darkness on either side."""
    padded = np.pad(_profile(pattern, count_px, gamma, driver_gamma), count_px // 2)
    sigmas_mm = _SHARPEST_MM * 2 ** (np.arange(_BLUR_LEVELS) / _LEVELS_PER_OCTAVE)
    per_mm = np.fft.rfftfreq(len(padded), size_mm / count_px)
    transfer = np.exp(-2 * (np.pi * sigmas_mm[:, None] * per_mm) ** 2)
    table = np.maximum(np.fft.irfft(np.fft.rfft(padded) * transfer), 0)
    table[:, [0, -1]] = 0
    return table.astype(np.float32)
