"""The shapes of dents, scratches and missing paint, in the frame of their face."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import shapely

from drivers.sim.arrays import Field, log_uniform

_LIMIT_GAP = 0.25


@dataclass(frozen=True, kw_only=True)
class Flaw(ABC):
    kind: ClassVar[str]
    limit: ClassVar[float]
    span: ClassVar[tuple[float, float]]
    """The range of the measure that the limit applies to."""

    side: int = 0
    x_mm: float = 0.0
    y_mm: float = 0.0
    angle_rad: float = 0.0
    size_mm: float
    depth_um: float = 0.0

    @property
    def out_of_limit(self) -> bool:
        return self.size_mm >= self.limit

    @classmethod
    def random(cls, rng: np.random.Generator, out_of_limit: bool) -> Self:
        """A flaw at the origin, clearly on one side of its limit."""
        if out_of_limit:
            return cls.shaped(rng, log_uniform(rng, cls.limit * (1 + _LIMIT_GAP), cls.span[1]))
        return cls.shaped(rng, log_uniform(rng, cls.span[0], cls.limit * (1 - _LIMIT_GAP)))

    @classmethod
    @abstractmethod
    def shaped(cls, rng: np.random.Generator, measure: float) -> Self:
        """A flaw of this measure, otherwise random."""

    @abstractmethod
    def mask(self, x_mm: Field, y_mm: Field, mm_per_px: float) -> Field:
        """The pixels that a label marks."""

    @property
    def reach_mm(self) -> float:
        """The radius of a circle that holds all of it."""
        return self.size_mm / 2

    def footprint(self) -> shapely.Geometry:
        return shapely.Point(self.x_mm, self.y_mm).buffer(self.reach_mm)

    def _local(self, x_mm: Field, y_mm: Field) -> tuple[Field, Field]:
        cos, sin = math.cos(self.angle_rad), math.sin(self.angle_rad)
        x, y = x_mm - self.x_mm, y_mm - self.y_mm
        return cos * x + sin * y, cos * y - sin * x


@dataclass(frozen=True, kw_only=True)
class Dent(Flaw):
    """A bowl of height −depth·(1 − r²)³, with r = 1 at its rim. Its size is its greatest width."""

    kind = "dent"
    limit = 25.0
    span = (10.0, 200.0)

    roundness: float = 1.0
    """Its least width over its greatest."""

    @property
    def out_of_limit(self) -> bool:
        return self.depth_um >= self.limit

    @classmethod
    def shaped(cls, rng: np.random.Generator, measure: float) -> Self:
        # Paint cracks in a bowl deeper than a thirtieth of its width.
        width_mm = log_uniform(rng, max(2, 30 * measure / 1000), 15)
        return cls(size_mm=width_mm, depth_um=measure, roundness=rng.uniform(0.8, 1))

    def slopes(self, x_mm: Field, y_mm: Field) -> tuple[Field, Field]:
        """The rise of the surface along x and along y."""
        u, v = self._on_unit_circle(x_mm, y_mm)
        steepness = 6e-3 * self.depth_um / self.reach_mm * np.maximum(1 - u * u - v * v, 0) ** 2
        along, across = steepness * u, steepness * v / self.roundness
        cos, sin = math.cos(self.angle_rad), math.sin(self.angle_rad)
        return cos * along - sin * across, sin * along + cos * across

    def mask(self, x_mm: Field, y_mm: Field, mm_per_px: float) -> Field:
        inside: Field = np.hypot(*self._on_unit_circle(x_mm, y_mm)) <= 0.8
        return inside

    def _on_unit_circle(self, x_mm: Field, y_mm: Field) -> tuple[Field, Field]:
        u, v = self._local(x_mm, y_mm)
        return u / self.reach_mm, v / (self.reach_mm * self.roundness)


@dataclass(frozen=True, kw_only=True)
class Scratch(Flaw):
    """A groove along a circular arc. Its size is its length, and its position its midpoint."""

    kind = "scratch"
    limit = 5.0
    span = (3.0, 60.0)

    width_mm: float
    turn_rad: float = 0.01
    """How far its direction changes from end to end. Never zero."""
    hidden_below_slope: float = 0.28
    """In paint, its floor still mirrors a line of sight that leans less than this across it."""

    @classmethod
    def shaped(cls, rng: np.random.Generator, measure: float) -> Self:
        return cls(
            size_mm=measure,
            width_mm=log_uniform(rng, 0.05, 0.5),
            turn_rad=float(rng.choice([-1, 1])) * rng.uniform(0.01, 0.5),
            hidden_below_slope=rng.uniform(0.2, 0.32),
        )

    @property
    def reach_mm(self) -> float:
        return self.size_mm / 2 + self.width_mm

    def along_and_across_mm(self, x_mm: Field, y_mm: Field) -> tuple[Field, Field]:
        u, v = self._local(x_mm, y_mm)
        bend = self.turn_rad / self.size_mm
        # This form of the distance to a circle stays exact as the circle grows huge.
        power = v - bend * (u * u + v * v) / 2
        across = 2 * power / (1 + np.hypot(bend * u, 1 - bend * v))
        return np.arctan2(bend * u, 1 - bend * v) / bend, across

    def direction_rad(self, along_mm: Field) -> Field:
        return self.angle_rad + along_mm * (self.turn_rad / self.size_mm)

    def half_width_mm(self, along_mm: Field) -> Field:
        """The tool chatters, so the width wanders by a fifth."""
        wander: Field = 1 + 0.2 * np.sin(along_mm * 0.9 + 40 * self.turn_rad)
        return wander * (self.width_mm / 2)

    def mask(self, x_mm: Field, y_mm: Field, mm_per_px: float) -> Field:
        along, across = self.along_and_across_mm(x_mm, y_mm)
        half_width = np.maximum(self.half_width_mm(along), mm_per_px)
        inside: Field = (np.abs(along) <= self.size_mm / 2) & (np.abs(across) <= half_width)
        return inside

    def footprint(self) -> shapely.Geometry:
        turn = np.linspace(-0.5, 0.5, 9) * self.turn_rad
        arc = (np.sin(turn) + 1j * (1 - np.cos(turn))) * self.size_mm / self.turn_rad
        arc = arc * np.exp(1j * self.angle_rad) + complex(self.x_mm, self.y_mm)
        return shapely.LineString(np.column_stack([arc.real, arc.imag])).buffer(self.width_mm)


@dataclass(frozen=True, kw_only=True)
class MissingPaint(Flaw):
    """A ragged patch of matt primer. Its size is the diameter of a circle of equal area."""

    kind = "lack_of_paint"
    limit = 1.0
    span = (0.4, 5.0)

    lobes: tuple[tuple[float, float], ...] = ()
    """The amplitude and phase of each harmonic of its radius, from the second."""
    primer_albedo: float = 0.25

    @classmethod
    def shaped(cls, rng: np.random.Generator, measure: float) -> Self:
        lobes = tuple((rng.uniform(0, 0.4 / n), rng.uniform(0, math.tau)) for n in range(2, 7))
        return cls(size_mm=measure, lobes=lobes, primer_albedo=rng.uniform(0.15, 0.35))

    @property
    def reach_mm(self) -> float:
        return self.size_mm / 2 * (1 + sum(amplitude for amplitude, _ in self.lobes))

    def depth_inside_mm(self, x_mm: Field, y_mm: Field) -> Field:
        """The radial distance to its edge, positive inside."""
        u, v = self._local(x_mm, y_mm)
        bearing = np.arctan2(v, u)
        radius = 1 + sum(a * np.cos(n * bearing + p) for n, (a, p) in enumerate(self.lobes, 2))
        mean_square = 1 + sum(amplitude**2 for amplitude, _ in self.lobes) / 2
        depth: Field = radius * (self.size_mm / 2 / math.sqrt(mean_square)) - np.hypot(u, v)
        return depth

    def mask(self, x_mm: Field, y_mm: Field, mm_per_px: float) -> Field:
        nearest_pixel = np.maximum(*np.abs([x_mm - self.x_mm, y_mm - self.y_mm])) <= mm_per_px / 2
        inside: Field = (self.depth_inside_mm(x_mm, y_mm) >= 0) | nearest_pixel
        return inside
