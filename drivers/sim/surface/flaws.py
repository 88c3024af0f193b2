"""The shapes of relief, scratches and patches, in the frame of their face."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, Self

import numpy as np
import shapely

from drivers.sim.arrays import Field, log_uniform

Albedo = tuple[float, float, float]
Profile = Literal["bowl", "gaussian"]

LIMIT_GAP = 0.25
_HALF_HEIGHT_RADII = math.sqrt(1 - 0.5 ** (1 / 3))
_GAUSSIAN_RADII = 1.8
"""Beyond which a Gaussian has under 1/50,000 of its height."""
_CRATER_HALF_DEPTH_T = 0.31492
_RIDGE_SHARE = 0.55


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
            return cls.shaped(rng, log_uniform(rng, cls.limit * (1 + LIMIT_GAP), cls.span[1]))
        return cls.shaped(rng, log_uniform(rng, cls.span[0], cls.limit * (1 - LIMIT_GAP)))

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

    def _nearest_pixel(self, x_mm: Field, y_mm: Field, mm_per_px: float) -> Field:
        return np.asarray(np.maximum(abs(x_mm - self.x_mm), abs(y_mm - self.y_mm)) <= mm_per_px / 2)


@dataclass(frozen=True, kw_only=True)
class Relief(Flaw):
    """A departure from the face's plane. Its size is its length from rim to rim.

    `depth_um` is how far it departs, inwards or outwards.
    """

    limit = 25.0
    span = (10.0, 200.0)
    outwards: ClassVar[bool] = True
    labelled_radii: ClassVar[float] = 0.8
    sizes_per_length: ClassVar[float] = 1 / _HALF_HEIGHT_RADII

    roundness: float = 1.0
    """Its least width over its greatest."""
    profile: Profile = "bowl"
    """(1 − r²)³ with r = 1 at the rim, or a Gaussian that is as wide at half height."""

    @classmethod
    def sized(
        cls,
        depth_um: float,
        width_mm: float,
        length_mm: float | None = None,
        *,
        profile: Profile = "gaussian",
        x_mm: float = 0.0,
        y_mm: float = 0.0,
        angle_rad: float = 0.0,
    ) -> Self:
        """By its width and length at half height. Its kind gives the sign."""
        across_mm = width_mm / _HALF_HEIGHT_RADII
        size_mm = across_mm if length_mm is None else length_mm * cls.sizes_per_length
        if not (depth_um > 0 and 0 < across_mm <= size_mm * (1 + 1e-9)):
            raise ValueError(
                f"a {cls.kind} needs a positive depth and width, and a length of at least"
                f" {across_mm / cls.sizes_per_length:.3g} mm"
            )
        return cls(
            size_mm=size_mm,
            roundness=across_mm / size_mm,
            depth_um=depth_um,
            profile=profile,
            x_mm=x_mm,
            y_mm=y_mm,
            angle_rad=angle_rad,
        )

    @classmethod
    def shaped(cls, rng: np.random.Generator, measure: float) -> Self:
        # Paint cracks in a bowl deeper than a thirtieth of its width.
        width_mm = log_uniform(rng, max(2, 30 * measure / 1000), 15)
        return cls(size_mm=width_mm, depth_um=measure, roundness=rng.uniform(0.8, 1))

    @property
    def out_of_limit(self) -> bool:
        return self.depth_um >= self.limit

    @property
    def height_um(self) -> float:
        """Negative for a hollow."""
        return self.depth_um if self.outwards else -self.depth_um

    @property
    def width_mm(self) -> float:
        """At half height, the narrow way."""
        return self.size_mm * self.roundness * _HALF_HEIGHT_RADII

    @property
    def finest_mm(self) -> float:
        """The width of the narrowest thing about it."""
        return self.width_mm

    @property
    def extreme_mm(self) -> float:
        """No point of it is further from the plane."""
        return self.depth_um / 1000

    @property
    def gentle(self) -> bool:
        """Whether its slope at the point where a pixel's ray meets the plane says enough."""
        return False

    @property
    def reach_mm(self) -> float:
        return self.size_mm / 2 * (1 if self.profile == "bowl" else _GAUSSIAN_RADII)

    def footprint(self) -> shapely.Geometry:
        radius_mm = self.size_mm / 2 * max(1, self.labelled_radii)
        return shapely.Point(self.x_mm, self.y_mm).buffer(radius_mm)

    def heights_mm(self, x_mm: Field, y_mm: Field) -> Field:
        """Above the face's plane."""
        heights: Field = self._shape(*self._on_unit_circle(x_mm, y_mm)) * (self.height_um / 1000)
        return heights

    def slopes(self, x_mm: Field, y_mm: Field) -> tuple[Field, Field]:
        """The rise of the surface along x and along y."""
        step_mm, heights = self.finest_mm / 50, self.heights_mm
        return (
            (heights(x_mm + step_mm, y_mm) - heights(x_mm - step_mm, y_mm)) / (2 * step_mm),
            (heights(x_mm, y_mm + step_mm) - heights(x_mm, y_mm - step_mm)) / (2 * step_mm),
        )

    def mask(self, x_mm: Field, y_mm: Field, mm_per_px: float) -> Field:
        inside: Field = np.hypot(*self._on_unit_circle(x_mm, y_mm)) <= self.labelled_radii
        inside |= self._nearest_pixel(x_mm, y_mm, mm_per_px)
        return inside

    def _shape(self, u: Field, v: Field) -> Field:
        """As a share of its height."""
        return self._hill(u * u + v * v)

    def _hill(self, square_radii: Field) -> Field:
        if self.profile == "bowl":
            inside: Field = np.maximum(1 - square_radii, 0)
            return np.asarray(inside * inside * inside)
        return _decay(square_radii * (math.log(2) / _HALF_HEIGHT_RADII**2))

    def _on_unit_circle(self, x_mm: Field, y_mm: Field) -> tuple[Field, Field]:
        u, v = self._local(x_mm, y_mm)
        radius_mm = self.size_mm / 2
        return u / radius_mm, v / (radius_mm * self.roundness)


def _decay(exponent: Field) -> Field:
    # The cap keeps clear of denormal numbers, which are slow.
    return np.asarray(np.exp(-np.minimum(exponent, 30)))


@dataclass(frozen=True, kw_only=True)
class Dent(Relief):
    kind = "dent"
    outwards = False

    @property
    def gentle(self) -> bool:
        # Such a bowl spans eight pixels, and moves no ray by more than about half of one.
        return self.profile == "bowl" and self.size_mm >= 2 and self.depth_um <= self.span[1]

    def slopes(self, x_mm: Field, y_mm: Field) -> tuple[Field, Field]:
        if self.profile != "bowl":
            return super().slopes(x_mm, y_mm)
        u, v = self._on_unit_circle(x_mm, y_mm)
        steepness = 6e-3 * self.depth_um / self.reach_mm * np.maximum(1 - u * u - v * v, 0) ** 2
        along, across = steepness * u, steepness * v / self.roundness
        cos, sin = math.cos(self.angle_rad), math.sin(self.angle_rad)
        return cos * along - sin * across, sin * along + cos * across


@dataclass(frozen=True, kw_only=True)
class Bump(Relief):
    kind = "bump"


@dataclass(frozen=True, kw_only=True)
class Inclusion(Relief):
    """A speck under the paint: a bump of about a pixel, with the paint's own colour and gloss."""

    kind = "inclusion"


@dataclass(frozen=True, kw_only=True)
class Crater(Relief):
    """A hollow of height −depth·(1 − t)·exp(−t), t ∝ r², whose paint has gone into its rim.

    The rim stands 0.135 of the depth above the face.
    """

    kind = "crater"
    outwards = False
    labelled_radii = 1.4

    @property
    def reach_mm(self) -> float:
        return 1.5 * self.size_mm

    def _shape(self, u: Field, v: Field) -> Field:
        t = (u * u + v * v) * (_CRATER_HALF_DEPTH_T / _HALF_HEIGHT_RADII**2)
        return np.asarray((1 - t) * _decay(t))


@dataclass(frozen=True, kw_only=True)
class Run(Relief):
    """A ridge that grows along its angle and ends in a drop, whose height and width it states.

    Its length is from end to end, and its position is halfway.
    """

    kind = "run"
    sizes_per_length = 1.0

    @property
    def drop_mm(self) -> tuple[float, float]:
        """Where it is highest."""
        ahead_mm = self.size_mm / 2 * (1 - self.roundness)
        cos, sin = math.cos(self.angle_rad), math.sin(self.angle_rad)
        return self.x_mm + ahead_mm * cos, self.y_mm + ahead_mm * sin

    @property
    def reach_mm(self) -> float:
        return self.size_mm / 2 * (1 + (_GAUSSIAN_RADII - 1) * self.roundness)

    def mask(self, x_mm: Field, y_mm: Field, mm_per_px: float) -> Field:
        inside: Field = self._shape(*self._on_unit_circle(x_mm, y_mm)) >= 0.1
        return inside

    def _shape(self, u: Field, v: Field) -> Field:
        past_drop = (u - 1) / self.roundness + 1
        drop = self._hill(past_drop * past_drop)
        grown = np.clip(u + 1, 0, 1)
        ridge = _RIDGE_SHARE * grown * grown * (3 - 2 * grown) * (past_drop < 0)
        return np.asarray((drop + ridge * (1 - drop)) * self._hill(v * v))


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
class Patch(Flaw):
    """A ragged area. Its size is the diameter of a circle of equal area."""

    limit = 1.0
    span = (0.4, 5.0)

    lobes: tuple[tuple[float, float], ...] = ()
    """The amplitude and phase of each harmonic of its radius, from the second."""

    @classmethod
    def shaped(cls, rng: np.random.Generator, measure: float) -> Self:
        lobes = tuple((rng.uniform(0, 0.4 / n), rng.uniform(0, math.tau)) for n in range(2, 7))
        return cls(size_mm=measure, lobes=lobes)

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
        nearest_pixel = self._nearest_pixel(x_mm, y_mm, mm_per_px)
        inside: Field = (self.depth_inside_mm(x_mm, y_mm) >= 0) | nearest_pixel
        return inside


@dataclass(frozen=True, kw_only=True)
class MissingPaint(Patch):
    """Matt grey primer."""

    kind = "lack_of_paint"

    primer_albedo: float = 0.25

    @classmethod
    def shaped(cls, rng: np.random.Generator, measure: float) -> Self:
        patch = super().shaped(rng, measure)
        return replace(patch, primer_albedo=rng.uniform(0.15, 0.35))


@dataclass(frozen=True, kw_only=True)
class Stain(Patch):
    """Another colour under the same gloss."""

    kind = "stain"

    albedo: Albedo = (0.30, 0.17, 0.07)


@dataclass(frozen=True, kw_only=True)
class DullPatch(Patch):
    """The same colour with less gloss."""

    kind = "dull_patch"

    gloss_lost: float = 0.8
