"""Seeded parts, and the truth about them."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from drivers.sim.arrays import seeded
from drivers.sim.surface.designs import OUTLINES, PartOutline, PartType
from drivers.sim.surface.finishes import PAINTS, SurfaceFinish, random_finish
from drivers.sim.surface.flaws import Dent, Flaw, MissingPaint, Scratch
from drivers.sim.surface.wider import defective_relief, tolerable_relief

__all__ = ["Part", "PartType", "Placement", "flaw_masks", "make_panel", "make_part"]

_EDGE_CLEARANCE_MM = 2.0
FLAW_SPACING_MM = 6.0
KINDS: dict[PartType, tuple[type[Flaw], ...]] = {
    "painted_panel": (Dent, Scratch, MissingPaint),
    "brushed_plate": (Scratch,),
}
_INSPECTED_SIDES: dict[PartType, int] = {"painted_panel": 1, "brushed_plate": 2}
_MOST_DEFECTS: dict[PartType, int] = {"painted_panel": 2, "brushed_plate": 5}
_WIDER_DEFECT_SHARE = 0.3
_WIDER_TOLERABLE_SHARE = 0.2


@dataclass(frozen=True)
class Placement:
    """How a face lies on the table: turned about its origin, then shifted."""

    x_mm: float = 0.0
    y_mm: float = 0.0
    turn_deg: float = 0.0


@dataclass(frozen=True)
class Side:
    outline: PartOutline
    finish: SurfaceFinish
    placement: Placement


@dataclass(frozen=True)
class Part:
    part_type: PartType
    seed: int
    colour: str
    sides: tuple[Side, ...]
    flaws: tuple[Flaw, ...]

    @property
    def truth(self) -> list[str]:
        """The kinds of its out-of-limit flaws, each once."""
        return sorted({flaw.kind for flaw in self.flaws if flaw.out_of_limit})

    def placed(self, placement: Placement) -> "Part":
        """The same part, lying like this on whichever side."""
        return replace(self, sides=tuple(replace(s, placement=placement) for s in self.sides))


def make_part(
    part_type: PartType, seed: int, defective: bool | None = None, colour: str | None = None
) -> Part:
    """The part of this seed. Half are defective; `colour` names a paint, and plates have none."""
    if part_type not in OUTLINES:
        raise ValueError(f"no part type {part_type!r}: choose from {', '.join(OUTLINES)}")
    rng = seeded("part", part_type, seed)
    by_chance, paint = rng.random() < 0.5, str(rng.choice(list(PAINTS)))
    colour = (colour or paint) if part_type == "painted_panel" else "steel"
    sides = tuple(
        Side(outline, random_finish(rng, part_type, colour, outline), _random_placement(rng))
        for outline in (OUTLINES[part_type], OUTLINES[part_type].turned_over())
    )
    tolerable = rng.integers(1, 4) if rng.random() < 1 / 3 else 0
    defects = int(rng.integers(1, _MOST_DEFECTS[part_type] + 1))
    if not (by_chance if defective is None else defective):
        defects = 0
    flaws: list[Flaw] = []
    for out_of_limit in [False] * tolerable + [True] * defects:
        kind = KINDS[part_type][rng.integers(len(KINDS[part_type]))]
        side = int(rng.integers(_INSPECTED_SIDES[part_type]))
        flaw = replace(kind.random(rng, out_of_limit), side=side)
        planted = find_room(rng, flaw, sides[side].outline, flaws, tries=100_000)
        assert planted is not None
        flaws.append(planted)
    if part_type == "painted_panel":
        flaws = _with_wider_relief(seeded("wider relief", seed), flaws, sides[0].outline)
    return Part(part_type, seed, colour, sides, tuple(flaws))


def _with_wider_relief(
    rng: np.random.Generator, flaws: list[Flaw], outline: PartOutline
) -> list[Flaw]:
    """Now and then it takes the place of the last defect, or joins the tolerable flaws."""
    if not flaws:
        return flaws
    defective = flaws[-1].out_of_limit
    if rng.random() >= (_WIDER_DEFECT_SHARE if defective else _WIDER_TOLERABLE_SHARE):
        return flaws
    relief = defective_relief(rng) if defective else tolerable_relief(rng)
    kept = flaws[:-1] if defective else flaws
    planted = find_room(rng, relief, outline, kept, tries=500)
    return [*kept, planted] if planted else flaws


def make_panel(colour: str, *flaws: Flaw, seed: int = 0, clean: bool = False) -> Part:
    """A painted panel with just these flaws. If `clean`, it has no dust, smudges or glints."""
    if colour not in PAINTS:
        raise ValueError(f"no paint {colour!r}: choose from {', '.join(PAINTS)}")
    part = replace(make_part("painted_panel", seed, False, colour), flaws=flaws)
    if not clean:
        return part
    sides = tuple(
        replace(side, finish=replace(side.finish, dust=(), smudges=(), glints=()))
        for side in part.sides
    )
    return replace(part, sides=sides)


def flaw_masks(
    part: Part,
    side: int,
    top_left_mm: tuple[float, float],
    shape: tuple[int, int],
    mm_per_px: float,
) -> dict[str, NDArray[np.bool_]]:
    """Every flaw of a side by kind, tolerable ones too, on a grid whose rows run towards −y."""
    x_mm = top_left_mm[0] + np.arange(shape[1]) * mm_per_px
    y_mm = top_left_mm[1] - np.arange(shape[0]) * mm_per_px
    masks = {kind.kind: np.zeros(shape, bool) for kind in KINDS[part.part_type]}
    for flaw in part.flaws:
        if flaw.side == side:
            reach_mm = flaw.reach_mm + 2 * mm_per_px
            rows, columns = abs(y_mm - flaw.y_mm) <= reach_mm, abs(x_mm - flaw.x_mm) <= reach_mm
            x, y = np.meshgrid(x_mm[columns], y_mm[rows])
            mask = masks.setdefault(flaw.kind, np.zeros(shape, bool))
            mask[np.ix_(rows, columns)] |= flaw.mask(x, y, mm_per_px)
    return masks


def _random_placement(rng: np.random.Generator) -> Placement:
    return Placement(rng.uniform(-2, 2), rng.uniform(-2, 2), rng.uniform(-2, 2))


def find_room(
    rng: np.random.Generator, flaw: Flaw, outline: PartOutline, others: list[Flaw], tries: int
) -> Flaw | None:
    """Put the flaw inside the inspected area, and apart from the others so that none merge."""
    room = outline.material().buffer(-_EDGE_CLEARANCE_MM)
    for other in others:
        if other.side == flaw.side:
            room = room.difference(other.footprint().buffer(FLAW_SPACING_MM))
    left, bottom, right, top = room.bounds
    for _ in range(0 if room.is_empty else tries):
        x_mm, y_mm = rng.uniform(left, right), rng.uniform(bottom, top)
        flaw = replace(flaw, x_mm=x_mm, y_mm=y_mm, angle_rad=rng.uniform(0, math.tau))
        if room.contains(flaw.footprint()):
            return flaw
    return None
