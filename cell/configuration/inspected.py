"""How much of a part a recipe inspects, and what it leaves out."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cell.configuration.faces import Face
from cell.configuration.recipe import Recipe

__all__ = [
    "UNDERSIDE",
    "UNREACHABLE",
    "Exclusion",
    "InspectedSurface",
    "inspected_share",
    "inspected_surface",
]

UNDERSIDE = "underside"
"""Names the entry of `not_inspected` that faces the table or is enclosed."""
UNREACHABLE = "unreachable"
"""The planner lists `FACE-unreachable`, and fences it off as zones `unreachable-1` and so on."""


@dataclass(frozen=True)
class Exclusion:
    name: str
    area_mm2: float | None
    """None where the recipe does not tell."""
    because: str
    visible: bool = True
    """False for what faces the table or is enclosed, which the share leaves out of its total."""


@dataclass(frozen=True)
class InspectedSurface:
    share: float | None
    """Of the visible surface, from 0 to 1 and rounded down. None if its area is unknown."""
    exclusions: tuple[Exclusion, ...]
    """Largest first, and the underside last. No area is in two of them."""


def inspected_share(recipe: Recipe) -> float | None:
    return inspected_surface(recipe).share


def inspected_surface(recipe: Recipe) -> InspectedSurface:
    """Without a mesh, a part whose faces lie in one plane on each side is taken for a sheet."""
    faces = [face for face in recipe.faces() if face.outline]
    exclusions = [
        *(exclusion for face in faces for exclusion in _of_face(face)),
        *_of_part(recipe),
        *_unmeasured(recipe),
    ]
    exclusions.sort(key=lambda each: (not each.visible, -(each.area_mm2 or math.inf)))
    areas_mm2 = [each.area_mm2 for each in exclusions if each.visible]
    if None in areas_mm2:
        return InspectedSurface(None, tuple(exclusions))
    inspected_mm2 = sum(face.inspected().area for face in faces)
    share = inspected_mm2 / (inspected_mm2 + sum(filter(None, areas_mm2)))
    return InspectedSurface(math.floor(share * 10_000) / 10_000, tuple(exclusions))


def _of_face(face: Face) -> Iterator[Exclusion]:
    rest = face.surface().buffer(-face.edge_margin_mm)
    if face.edge_margin_mm:
        because = f"{face.edge_margin_mm:g} mm along the outline and any holes"
        yield Exclusion(
            f"{face.name}/edge-margin", _rounded(face.surface().area - rest.area), because
        )
    areas_mm2: dict[tuple[str, str], float] = {}
    for zone in face.zones:
        if zone.excluded_because:
            name = UNREACHABLE if zone.name.startswith(f"{UNREACHABLE}-") else zone.name
            key = name, zone.excluded_because
            areas_mm2[key] = areas_mm2.get(key, 0) + rest.intersection(zone.polygon()).area
            rest = rest.difference(zone.polygon())
    for (name, because), area_mm2 in areas_mm2.items():
        if _rounded(area_mm2):
            yield Exclusion(f"{face.name}/{name}", _rounded(area_mm2), because)


def _of_part(recipe: Recipe) -> Iterator[Exclusion]:
    fenced = {f"{face.name}-{UNREACHABLE}" for face in recipe.faces()}
    for each in recipe.not_inspected:
        if each.area_mm2 and each.name not in fenced:
            yield Exclusion(each.name, each.area_mm2, each.because, each.name != UNDERSIDE)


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


def _rounded(area_mm2: float) -> float:
    return round(area_mm2, 1)
