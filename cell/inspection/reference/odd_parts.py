"""Finds the part among good ones that has a defect of its own."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from cell.inspection.gauge.merged import MergedSurface
from cell.inspection.gauge.survey import FaceGauge
from cell.inspection.judgement import Finding, Verdict
from cell.inspection.limits import FaceRules

_OVER_LIMIT = 1.3
_OVER_OTHERS = 2.0
"""A deep dent is in the mean too, and so shows in every other part, though less."""
_NEAR_MM = 2


@dataclass(frozen=True)
class Suspect:
    finding: Finding
    value: float
    """In the unit of its limit."""


def suspects_on(surface: MergedSurface) -> list[Suspect]:
    """What the gauge rejects by a wide margin, on a face that was measured against the mean."""
    grid = surface.grid
    rules = FaceRules(grid.face.name, grid, (), 1, {})
    gauge = FaceGauge(
        surface, lambda reading: rules.assess_reading(reading).finding.verdict is Verdict.NOK
    )
    return [
        Suspect(each.finding, reading.value)
        for reading in gauge.readings
        if (grid.own[reading.window] & reading.outline).any()
        and (each := rules.assess_reading(reading)).indications[0].least_size >= _OVER_LIMIT
    ]


def odd_parts(suspects: Mapping[str, Sequence[Suspect]]) -> Iterator[tuple[str, str]]:
    """Each part's name, with the reason."""
    for name, its in suspects.items():
        others = [each for other in suspects if other != name for each in suspects[other]]
        for each in sorted(its, key=lambda each: -each.value):
            if all(
                each.value > _OVER_OTHERS * other.value for other in others if _meet(each, other)
            ):
                found = each.finding
                place = f"face {found.face} at ({found.x:.0f}, {found.y:.0f}) mm"
                yield name, f"it alone has {found.kind} on {place}: {found.reason}"
                break


def _meet(one: Suspect, other: Suspect) -> bool:
    a, b = one.finding, other.finding
    reach_mm = _NEAR_MM + (a.size + b.size) / 2
    alike = a.face == b.face and (a.height_um is None) == (b.height_um is None)
    return alike and math.dist((a.x, a.y), (b.x, b.y)) < reach_mm
