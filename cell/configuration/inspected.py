"""How much of a part a recipe inspects, and what it leaves out."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from cell.configuration.faces import Face, union_of
from cell.configuration.recipe import Recipe

EDGE_MARGIN = "edge-margin"
UNDERSIDE = "underside"
"""Names the entry of `not_inspected` that faces the table or is enclosed."""
UNREACHABLE = "unreachable"
"""The planner lists `FACE-unreachable`, and fences it off as zones `unreachable-1` and so on."""
COARSE = "larger-flaws-only"
_FEW_DIRECTIONS = "seen from too few directions for thin scratches, but inspected for all else"
_OUTLINE_ERROR = 0.01
"""The most by which the area of a planned outline differs from that of its triangles."""


@dataclass(frozen=True)
class Exclusion:
    name: str
    area_mm2: float | None
    """None where the recipe does not tell."""
    because: str
    visible: bool = True
    """False for what faces the table or is enclosed, which the share leaves out of its total."""
    face: str | None = None
    """The inspected face that it lies on, if any. Its name then begins `FACE/`."""

    def __str__(self) -> str:
        area = "area unknown" if self.area_mm2 is None else f"{self.area_mm2:,.0f} mm²"
        return f"{self.name} ({area}): {self.because}"


@dataclass(frozen=True)
class InspectedSurface:
    share: float | None
    """Of the visible surface, from 0 to 1 and rounded down. None if its area is unknown."""
    exclusions: tuple[Exclusion, ...]
    """Largest first, and the underside last. No area is in two of them."""
    coarse_share: float = 0
    """Inspected only for larger flaws. It is among the exclusions, and not in `share`."""

    @property
    def percent(self) -> str:
        """Rounded down, so that 100% means all."""
        return "unknown" if self.share is None else f"{round(self.share * 10_000) // 10 / 10:g}%"

    @property
    def statement(self) -> str:
        share = "an unknown share" if self.share is None else self.percent
        return f"The recipe inspects {share} of the part's visible surface"

    def to_json(self) -> dict[str, Any]:
        return {
            "inspected_share": self.share,
            "exclusions": [
                vars(each) | {"area_mm2": each.area_mm2 and round(each.area_mm2, 1)}
                for each in self.exclusions
            ],
        }


def inspected_surface(recipe: Recipe) -> InspectedSurface:
    """Without a mesh, a part whose faces lie in one plane on each side is taken for a sheet."""
    faces = [face for face in recipe.faces() if face.outline]
    exclusions = [
        *(exclusion for face in faces for exclusion in exclusions_on(face)),
        *_of_part(recipe),
        *_unmeasured(recipe),
    ]
    coarse_mm2 = sum(area.area_mm2 for face in faces for area in face.coarse)
    inspected_mm2 = sum(map(own_mm2, faces)) - coarse_mm2
    if coarse_mm2:
        exclusions.append(Exclusion(COARSE, coarse_mm2, _FEW_DIRECTIONS))
    areas_mm2 = [each.area_mm2 for each in exclusions if each.visible]
    visible_mm2 = inspected_mm2 + sum(filter(None, areas_mm2))
    planned_mm2 = (recipe.cad and recipe.cad.visible_mm2) or 0
    if visible_mm2 < (1 - _OUTLINE_ERROR) * planned_mm2:
        because = "taken out of the recipe after planning, with no reason given"
        exclusions.append(Exclusion("unlisted", planned_mm2 - visible_mm2, because))
        visible_mm2 = planned_mm2
    exclusions.sort(key=lambda each: (not each.visible, -(each.area_mm2 or math.inf)))
    if None in areas_mm2:
        return InspectedSurface(None, tuple(exclusions))
    share, coarse_share = (
        math.floor(each / visible_mm2 * 10_000) / 10_000 for each in (inspected_mm2, coarse_mm2)
    )
    return InspectedSurface(share, tuple(exclusions), coarse_share)


def own_mm2(face: Face) -> float:
    """On the surface: what the face inspects and answers for."""
    return float(face.own().area * face.area_scale)


def exclusions_on(face: Face) -> Iterator[Exclusion]:
    whole = face.surface() & union_of(face.curved.own) if face.curved else face.surface()
    rest = whole & face.within_margin()
    areas_mm2: dict[tuple[str, str], float] = {}
    if face.edge_margin_mm and not face.curved:
        because = f"{face.edge_margin_mm:g} mm along the outline and any holes"
        areas_mm2[EDGE_MARGIN, because] = whole.area - rest.area
    for zone in face.zones:
        if zone.excluded_because:
            name = UNREACHABLE if zone.name.startswith(f"{UNREACHABLE}-") else zone.name
            key = name, zone.excluded_because
            areas_mm2[key] = areas_mm2.get(key, 0) + rest.intersection(zone.polygon()).area
            rest = rest.difference(zone.polygon())
    for (name, because), area_mm2 in areas_mm2.items():
        if area_mm2:
            yield Exclusion(
                f"{face.name}/{name}", area_mm2 * face.area_scale, because, face=face.name
            )


def _of_part(recipe: Recipe) -> Iterator[Exclusion]:
    fenced = {f"{face.name}-{UNREACHABLE}" for face in recipe.faces() if not face.curved}
    for each in recipe.not_inspected:
        if each.area_mm2 and each.name not in fenced:
            area_mm2 = each.area_mm2
            if each.name.endswith(f"-{UNREACHABLE}") and not recipe.mesh:
                # 0.1.0 listed a face wholly out of reach without its margin. Add a square's.
                side_mm = math.sqrt(area_mm2) + 2 * recipe.faces()[0].edge_margin_mm
                area_mm2 = side_mm**2
            yield Exclusion(each.name, area_mm2, each.because, each.name != UNDERSIDE)


def _unmeasured(recipe: Recipe) -> Iterator[Exclusion]:
    if not all(side.has_geometry for side in recipe.sides):
        yield Exclusion("outside-photograph", None, "the recipe gives the part no outline")
    elif not (recipe.cad or recipe.not_inspected or _is_sheet(recipe)):
        yield Exclusion("other-surfaces", None, "the recipe lists only some faces of a solid part")


def _is_sheet(recipe: Recipe) -> bool:
    for side in recipe.sides:
        first, *others = (face.pose.matrix() for face in side.faces)
        planes = [(np.linalg.inv(first) @ other)[2, 2:] for other in others]
        if side.edges or not all(np.allclose(plane, (1, 0), atol=1e-3) for plane in planes):
            return False
    return True
