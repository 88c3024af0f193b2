"""The recipe's limits on paint, held against a part's figures."""

import math
from collections.abc import Iterator
from dataclasses import replace

import shapely

from cell.configuration.faces import Face, Zone
from cell.configuration.recipe import Recipe
from cell.inspection.judgement import Finding, Judgement, Verdict
from cell.inspection.paint.reference import WHITE
from cell.inspection.paint_figures import FIGURES, ORANGE_PEEL, PAINT, Figures, Paint
from cell.inspection.verdict_rule import SEVERITY
from cell.inspection.view_reference import Arrays

_LEAST, _MOST = "least_", "most_"
_MOST_NAMED = 3


def lacking_reference(recipe: Recipe, reference: Arrays | None) -> list[str]:
    """A limit against a reference that is not there would hold nothing."""
    if reference is not None and WHITE in reference:
        return []
    return [
        f"paint_limits.{key} on face {face.name} needs a reference that holds good parts' paint"
        for face in recipe.faces()
        for key in face.paint_limit_keys()
        if not key.endswith("_mrad")
    ][:1]


def with_paint(
    judgement: Judgement, paint: Paint | None, recipe: Recipe, complete: bool = True
) -> Judgement:
    """If the part is not `complete`, a figure that is missing may only be yet to come."""
    found = {each.reason: each for each in _breaches(paint or Paint({}), recipe)}
    broken = [each for each in found.values() if complete or each.verdict is Verdict.NOK]
    if not broken:
        return replace(judgement, paint=paint)
    verdict = max(judgement.verdict, *(each.verdict for each in broken), key=SEVERITY.index)
    reasons = [each.reason for each in broken if each.verdict is verdict]
    named = [judgement.reason] * (judgement.verdict is verdict) + reasons[:_MOST_NAMED]
    more = f" (and {len(reasons) - _MOST_NAMED} more)" if len(reasons) > _MOST_NAMED else ""
    defects = sorted([*judgement.defects, *broken], key=lambda each: -SEVERITY.index(each.verdict))
    return replace(
        judgement,
        verdict=verdict,
        reason=". Also ".join(named) + more,
        score=max(judgement.score, 0),
        defects=tuple(defects),
        paint=paint,
    )


def _breaches(paint: Paint, recipe: Recipe) -> Iterator[Finding]:
    for face in recipe.faces():
        for zone in (None, *(each for each in face.zones if each.limits)):
            limits = (zone and zone.paint_limits) or face.paint_limits
            if limits is None:
                continue
            area = f"zone {zone.name}" if zone else f"face {face.name}"
            areas: list[tuple[str, Figures]] = [
                (area, paint.zones.get(zone.name, {}) if zone else paint.faces.get(face.name, {}))
            ]
            # What is too small for a figure takes the part's, unless it was singled out.
            if not (zone and zone.paint_limits):
                areas.append(("the part", paint.part))
            for key, limit in limits.stated().items():
                if breach := _breach(key, limit, areas):
                    yield _finding(face, zone, key, *breach)


def _breach(key: str, limit: float, areas: list[tuple[str, Figures]]) -> tuple[Verdict, str] | None:
    name = key.removeprefix(_LEAST).removeprefix(_MOST)
    figure = FIGURES[name]
    for area, figures in areas:
        if (value := figures.get(name)) is None:
            continue
        too_low = key.startswith(_LEAST)
        if value >= limit if too_low else value <= limit:
            return None
        side = "under" if too_low else "over"
        return Verdict.NOK, f"paint of {area}: {figure.text(value)} is {side} {key} {limit:g}"
    area = areas[0][0]
    return Verdict.REVIEW, f"paint of {area}: too little of it could be measured for {key}"


def _finding(face: Face, zone: Zone | None, key: str, verdict: Verdict, reason: str) -> Finding:
    """In the middle of its area, and as wide as a circle of that size."""
    region: shapely.Geometry = face.own()
    if zone and not (region & zone.polygon()).is_empty:
        region &= zone.polygon()
    middle = (face.inspected() if region.is_empty else region).representative_point()
    return Finding(
        face=face.name,
        kind=ORANGE_PEEL if "peel" in key else "gloss" if "gloss" in key else "colour",
        confidence=1.0,
        x=round(middle.x, 2),
        y=round(middle.y, 2),
        size=round(2 * math.sqrt(region.area * face.area_scale / math.pi), 2),
        unit="mm",
        depth_um=None,
        zone=zone.name if zone else None,
        model=PAINT,
        verdict=verdict,
        reason=reason,
        rule=key,
    )
