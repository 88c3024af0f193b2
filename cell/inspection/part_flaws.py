"""The flaws of a whole part, each once, though overlapping faces find the same."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import cv2
import numpy as np
from scipy.spatial.distance import pdist

from cell.geometry.transforms import Array
from cell.inspection.judgement import Finding
from cell.inspection.limits import AssessedFlaw, Place
from cell.inspection.listing import counted_together, largest_first
from cell.inspection.part_surface import PartSurface, SurfacePoint
from cell.inspection.sizes import LINE_KINDS

_SEAM_MM = 1
_MAYBE_SAME_MM = 3
"""Two faces may place one flaw this far apart, if their views are poorly aligned."""
_MOST_RIM_POINTS = 200


@dataclass(frozen=True, eq=False)
class Sighting:
    """A flaw as one face lists it."""

    assessed: AssessedFlaw
    surface: PartSurface

    @property
    def finding(self) -> Finding:
        return self.assessed.finding

    @cached_property
    def centre(self) -> SurfacePoint:
        found = self.finding
        cell = self.surface.grids[found.face].cells_of(np.array([found.x, found.y]))
        return self.surface.point(found.face, cell)

    @cached_property
    def rim_mm(self) -> Array:
        flaw = self.assessed.flaw
        rims, _ = cv2.findContours(
            flaw.drawn.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE
        )
        cells = np.vstack(rims)[:, 0] + np.array([flaw.window[1].start, flaw.window[0].start])
        step = math.ceil(len(cells) / _MOST_RIM_POINTS)
        return self.surface.points_mm(self.finding.face, cells[::step].astype(float))

    @cached_property
    def reach_mm(self) -> float:
        return float(np.linalg.norm(self.rim_mm - self.centre.point_mm, axis=1).max())

    def nearest_mm(self, other: "Sighting") -> tuple[Array, Array]:
        """The point of its rim, and that of the other's, between which the gap is least."""
        gaps_mm = np.linalg.norm(self.rim_mm[:, None] - other.rim_mm, axis=-1)
        own, others = np.unravel_index(gaps_mm.argmin(), gaps_mm.shape)
        start_mm, end_mm = self.rim_mm[own], other.rim_mm[others]
        # A rim runs through the middles of the flaw's outermost cells.
        pitch_mm, gap_mm = self.surface.grids[self.finding.face].mm_per_px, gaps_mm[own, others]
        outwards_mm = (end_mm - start_mm) / 2 * pitch_mm / max(gap_mm, pitch_mm)
        return start_mm + outwards_mm, end_mm - outwards_mm


@dataclass(eq=False)
class PartFlaw:
    sightings: list[Sighting]
    """The largest first, which is the one that is listed."""
    may_be_a_repeat: bool = False

    @property
    def first(self) -> Sighting:
        return self.sightings[0]

    @property
    def faces(self) -> set[str]:
        return {each.finding.face for each in self.sightings}

    def counts_in(self) -> dict[Place, bool]:
        counts_in = counted_together(each.assessed.counts_in for each in self.sightings)
        return {place: sure and not self.may_be_a_repeat for place, sure in counts_in.items()}


def once_each(listed: Iterable[AssessedFlaw], surface: PartSurface) -> list[PartFlaw]:
    """The largest of each verdict first, since it takes in its pieces on other faces."""
    flaws: list[PartFlaw] = []
    for assessed in sorted(listed, key=largest_first):
        sighting = Sighting(assessed, surface)
        apart_mm = _apart_mm(sighting, flaws)
        nearest = min(apart_mm, key=apart_mm.__getitem__, default=None)
        if nearest and apart_mm[nearest] < _SEAM_MM:
            nearest.sightings.append(sighting)
        else:
            flaws.append(PartFlaw([sighting]))
    for number, flaw in enumerate(flaws):
        others = [each for each in flaws[:number] if not each.faces & flaw.faces]
        flaw.may_be_a_repeat = any(
            mm < _MAYBE_SAME_MM for mm in _apart_mm(flaw.first, others).values()
        )
    return flaws


def pieces_of_one(flaws: Sequence[PartFlaw]) -> list[list[Sighting]]:
    """Sightings of one kind that touch across seams, however many faces they lead over."""
    groups: list[list[Sighting]] = []
    for each in (each for flaw in flaws for each in flaw.sightings if each.finding.table_mm):
        joined = [group for group in groups if any(_touch(each, other) for other in group)]
        groups = [group for group in groups if group not in joined]
        groups.append([*chain.from_iterable(joined), each])
    return [group for group in groups if len(group) > 1]


def span_mm(sightings: Sequence[Sighting]) -> float:
    """The greatest distance across them all."""
    first = sightings[0]
    across_mm = pdist(np.vstack([each.rim_mm for each in sightings])).max(initial=0)
    return float(across_mm) + first.surface.grids[first.finding.face].mm_per_px


def _touch(one: Sighting, other: Sighting) -> bool:
    if one.finding.kind != other.finding.kind or one.finding.face == other.finding.face:
        return False
    apart_mm = math.dist(one.centre.point_mm, other.centre.point_mm)
    return (
        apart_mm < one.reach_mm + other.reach_mm + _SEAM_MM
        and one.surface.are_neighbours(one.centre, other.centre)
        and math.dist(*one.nearest_mm(other)) < _SEAM_MM
    )


def _apart_mm(sighting: Sighting, flaws: Sequence[PartFlaw]) -> dict[PartFlaw, float]:
    """How far it is from each flaw of another face that it might be. Only curved faces overlap."""
    found, apart_mm = sighting.finding, {}
    is_line = found.kind in LINE_KINDS
    for flaw in flaws if found.table_mm else ():
        other = flaw.first
        # What one face shows as two flaws is two, but a line may break into pieces.
        taken = {other.finding.face} if is_line else flaw.faces
        if other.finding.kind != found.kind or not other.finding.table_mm or found.face in taken:
            continue
        if sighting.surface.are_neighbours(sighting.centre, other.centre):
            size_mm = max(found.size, other.finding.size)
            apart_mm[flaw] = (
                math.dist(sighting.centre.point_mm, other.centre.point_mm) - size_mm / 2
            )
            if is_line and apart_mm[flaw] < _MAYBE_SAME_MM + size_mm / 2:
                apart_mm[flaw] = math.dist(*sighting.nearest_mm(other))
    return apart_mm
