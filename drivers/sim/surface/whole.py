"""Flaws of a whole sheet: out of form, or without paint."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from drivers.sim.arrays import Field, log_uniform, seeded
from drivers.sim.surface.flaws import MissingPaint, Relief

_PANEL_MM = (300.0, 220.0)
_REACH_MM = 260.0
_CREASE_MM = 3.0
"""The width over which a crease is rounded."""


@dataclass(frozen=True, kw_only=True)
class Bare(MissingPaint):
    size_mm: float = 2 * _REACH_MM


@dataclass(frozen=True, kw_only=True)
class Form(Relief):
    """Its depth is from its lowest point to its highest, over a panel that lies along its angle."""

    limit = 2000.0

    size_mm: float = _PANEL_MM[0]
    roundness: float = _PANEL_MM[1] / _PANEL_MM[0]
    sunk: bool = False
    """Towards the table, and not away from it."""

    @classmethod
    def by(cls, height_mm: float, x_mm: float = 0, y_mm: float = 0, angle_rad: float = 0) -> Self:
        depth_um, sunk = 1000 * abs(height_mm), height_mm < 0
        return cls(depth_um=depth_um, sunk=sunk, x_mm=x_mm, y_mm=y_mm, angle_rad=angle_rad)

    @property
    def height_um(self) -> float:
        return -self.depth_um if self.sunk else self.depth_um

    @property
    def reach_mm(self) -> float:
        return _REACH_MM + math.hypot(self.x_mm, self.y_mm)

    @property
    def extreme_mm(self) -> float:
        # The shape carries on past the panel's edges, so that it has no kink at them.
        return 2 * self.depth_um / 1000

    def heights_mm(self, x_mm: Field, y_mm: Field) -> Field:
        return np.clip(super().heights_mm(x_mm, y_mm), -self.extreme_mm, self.extreme_mm)

    def mask(self, x_mm: Field, y_mm: Field, mm_per_px: float) -> Field:
        return np.ones(np.shape(x_mm), bool)


@dataclass(frozen=True, kw_only=True)
class Bow(Form):
    """An arch between its two ends."""

    kind = "bow"

    def _shape(self, u: Field, v: Field) -> Field:
        return np.asarray(1 - u * u)


@dataclass(frozen=True, kw_only=True)
class Twist(Form):
    """Two opposite corners up, and the others down."""

    kind = "twist"

    def _shape(self, u: Field, v: Field) -> Field:
        return np.asarray(u * v / 2)


@dataclass(frozen=True, kw_only=True)
class Fold(Form):
    """Flat up to a crease through its position, and at its height 150 mm further on."""

    kind = "fold"

    @property
    def finest_mm(self) -> float:
        return _CREASE_MM

    def _shape(self, u: Field, v: Field) -> Field:
        return np.asarray((u + np.hypot(u, _CREASE_MM / self.size_mm)) / 2)


@dataclass(frozen=True, kw_only=True)
class Crush(Form):
    """Creased all over, in five directions."""

    kind = "crush"

    seed: int = 0

    @property
    def finest_mm(self) -> float:
        return _CREASE_MM

    def _shape(self, u: Field, v: Field) -> Field:
        lowest, highest = self._range
        return np.asarray((self._creases(u, v) - lowest) / (highest - lowest))

    def _creases(self, u: Field, v: Field) -> Field:
        rng, heights = seeded("crush", self.seed), np.zeros_like(u)
        x_mm, y_mm = u * (self.size_mm / 2), v * (self.size_mm * self.roundness / 2)
        for number in range(5):
            bearing, apart_mm = (number + rng.random()) * math.pi / 5, log_uniform(rng, 40, 140)
            per_mm = math.pi / apart_mm
            along_mm = math.cos(bearing) * x_mm + math.sin(bearing) * y_mm
            wave = np.sin(along_mm * per_mm + rng.uniform(0, math.pi))
            rounded = np.sqrt(wave * wave + (per_mm * _CREASE_MM / 2) ** 2)
            heights += (-1) ** number * apart_mm * rounded
        return heights

    @cached_property
    def _range(self) -> tuple[float, float]:
        heights = self._creases(*np.meshgrid(np.linspace(-1, 1, 150), np.linspace(-1, 1, 110)))
        return float(heights.min()), float(heights.max())
