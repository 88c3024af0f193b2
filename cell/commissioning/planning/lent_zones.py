"""A new plan takes each face's zones from its namesake, which may be cut differently."""

import numpy as np

from cell.configuration.faces import Face
from cell.configuration.inspected import UNREACHABLE
from cell.configuration.recipe import Recipe
from cell.control.paths import PlanError

_SAME_AXIS = 0.005
_SAME_OUTLINE_MM = 1


def require_zones_in_place(lender: Recipe, planned: Recipe) -> None:
    """Raises PlanError if a zone on a curved face would come to lie elsewhere on the part."""
    namesakes = {face.name: face for face in planned.faces()}
    for face in lender.faces():
        names = [zone.name for zone in face.zones if not zone.name.startswith(f"{UNREACHABLE}-")]
        new = namesakes.get(face.name)
        if names and new and (face.curved or new.curved) and not _is_cut_alike(face, new):
            raise PlanError(
                f"face {face.name} is cut differently now, so zone {names[0]} would lie elsewhere."
                " Take it off with `cell zone remove`, plan, and add it again"
            )


def _is_cut_alike(one: Face, other: Face) -> bool:
    turned = np.abs(one.pose.matrix() - other.pose.matrix())[:3, :3].max()
    moved_mm = np.abs(np.subtract(one.surface().bounds, other.surface().bounds)).max()
    return bool(turned < _SAME_AXIS and moved_mm < _SAME_OUTLINE_MM)
