"""The ways to light a view, and the exposures that each needs."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Literal

from pydantic import Field, field_validator

from cell.configuration.schema import Name, Section
from drivers.display.patterns import BLACK, WHITE, Pattern, Sinusoid


@dataclass(frozen=True)
class Shot:
    """One exposure. Its name is unique within a view."""

    name: str
    pattern: Pattern
    lamps: frozenset[str]
    exposure_us: float


class _Light(Section):
    name: Name
    """Unique among the lights."""
    exposure_us: float = Field(default=8000, ge=10, le=1_000_000)
    """Of each frame."""

    def _shot(self, pattern: Pattern, suffix: str = "", lamps: tuple[str, ...] = ()) -> Shot:
        return Shot(self.name + suffix, pattern, frozenset(lamps), self.exposure_us)


GreyLevel = Annotated[int, Field(ge=0, le=255)]


class PlainLight(_Light):
    grey_levels: tuple[GreyLevel, GreyLevel] = (0, 255)
    """A view is refused if the face's median grey is outside this range."""

    @field_validator("grey_levels")
    @classmethod
    def _low_to_high(cls, levels: tuple[int, int]) -> tuple[int, int]:
        if levels[0] >= levels[1]:
            raise ValueError("give the lowest level, then the highest")
        return levels


class WhiteLight(PlainLight):
    """The LCD all white; in a cell without one, whatever light there is."""

    kind: Literal["white"]
    """The LCD all white, which reveals missing paint."""

    def shots(self) -> list[Shot]:
        return [self._shot(WHITE)]

    def signature(self) -> str:
        """What a model must have been trained under to judge this light."""
        return self.kind


class LampLight(PlainLight):
    kind: Literal["lamps"]
    """Lamps, with the LCD black."""
    lamps: tuple[Name, ...] = Field(min_length=1)
    """From `panel.lamps`."""

    def shots(self) -> list[Shot]:
        return [self._shot(BLACK, lamps=self.lamps)]

    def signature(self) -> str:
        return f"{self.kind} {'+'.join(sorted(self.lamps))}"


class StripeLight(_Light):
    """One sinusoid across the LCD, judged after adaptive binarisation."""

    kind: Literal["stripes"]
    """One sinusoid."""
    stripes: int = Field(default=20, ge=4, le=200)
    """Across the LCD."""

    def shots(self) -> list[Shot]:
        return [self._shot(Sinusoid("x", self.stripes))]

    def signature(self) -> str:
        return f"{self.kind} {self.stripes}"


Periods = Annotated[
    tuple[Annotated[float, Field(ge=0.5, le=200)], ...], Field(min_length=1, max_length=6)
]


class PhaseShiftLight(_Light):
    """Shifted sinusoids in two directions, decoded to modulation and curvature.

    Periods are counted across the whole LCD, from coarse to fine. The finest is judged; the
    others unwrap it.
    """

    kind: Literal["phase_shift"]
    """Shifted sinusoids in two directions, which measure relief and gloss."""
    steps: int = Field(default=4, ge=3, le=16)
    """Frames for each period and direction."""
    periods_x: Periods = (12,)
    """Across the LCD, coarse to fine, each at most five times the last."""
    periods_y: Periods = (7,)
    """The same, down the LCD."""

    @field_validator("periods_x", "periods_y")
    @classmethod
    def _coarse_to_fine(cls, periods: tuple[float, ...]) -> tuple[float, ...]:
        # A coarse phase's noise is multiplied by the ratio, and must stay under half a turn.
        if not all(coarse < fine <= 5 * coarse for coarse, fine in pairwise(periods)):
            raise ValueError("list the periods from coarse to fine, each at most 5 times the last")
        return periods

    def periods(self, axis: Literal["x", "y"]) -> tuple[float, ...]:
        return self.periods_x if axis == "x" else self.periods_y

    def series(self, axis: Literal["x", "y"], level: int) -> list[Shot]:
        """The phase steps of one direction and period."""
        periods = self.periods(axis)[level]
        return [
            self._shot(
                Sinusoid(axis, periods, math.tau * step / self.steps), f".{axis}{level}.{step}"
            )
            for step in range(self.steps)
        ]

    def shots(self) -> list[Shot]:
        return [
            shot
            for axis in ("x", "y")
            for level in range(len(self.periods(axis)))
            for shot in self.series(axis, level)
        ]

    def signature(self) -> str:
        # Decoding yields physical quantities, which depend on neither the steps nor the periods.
        return self.kind


Light = Annotated[
    WhiteLight | LampLight | StripeLight | PhaseShiftLight, Field(discriminator="kind")
]


def finest_period_mm(lights: Iterable[Light], lcd_size_mm: tuple[float, float]) -> float:
    """On the LCD. Infinite if no light has a pattern."""
    (width_mm, height_mm), periods_mm = lcd_size_mm, [math.inf]
    for light in lights:
        if isinstance(light, PhaseShiftLight):
            periods_mm += [width_mm / light.periods_x[-1], height_mm / light.periods_y[-1]]
        elif isinstance(light, StripeLight):
            periods_mm.append(width_mm / light.stripes)
    return min(periods_mm)
