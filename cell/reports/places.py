"""Where on a part a place is, in words that go with its picture."""

import numpy as np

from cell.geometry.transforms import Array, transform_points
from cell.reports.shape import SideShape

_ENDS = (("left", "right"), ("front", "back"), ("bottom", "top"))
_WALLS = (("Left side", "Right side"), ("Front", "Back"), ("Underside", "Top"))
_THIRDS = (("left", "middle", "right"), ("front", "middle", "back"), ("lower", "middle", "upper"))
_CLEAR_MM = 0.5


def place_words(side: SideShape, face: str, point: tuple[float, float], unit: str) -> str:
    """Such as "Upper left: 42 mm from the left, 18 mm from the top".

    A sheet is seen square on, as its face is drawn. A solid's front is towards the table's −y.
    """
    point_mm, normal = side.locate(face, point)
    if side.is_flat:
        pose = side.faces[0].face_from_table
        right = pose[0, :3]
        # As axes 0 and 2, which have the words for a wall.
        upright = np.eye(4)
        upright[:3, :3] = right, -pose[2, :3], np.cross(pose[2, :3], right)
        vertices_mm = transform_points(upright, side.mesh.vertices_mm)
        bounds_mm = np.array([vertices_mm.min(axis=0), vertices_mm.max(axis=0)])
        region, distances = _within(upright[:3, :3] @ point_mm, bounds_mm, (2, 0), unit)
        return f"{region.capitalize()}: {distances}"
    facing = int(np.abs(normal).argmax())
    is_high = int(normal[facing] > 0)
    across = tuple(axis for axis in (2, 1, 0) if axis != facing)
    region, distances = _within(point_mm, side.mesh.bounds_mm, across, unit)
    wall = _WALLS[facing][is_high]
    middle_mm = side.mesh.bounds_mm[:, facing].mean()
    looks_inwards = (point_mm[facing] - middle_mm) * normal[facing] < 0
    if facing < 2 and (looks_inwards or side.mesh.blocks(point_mm + _CLEAR_MM * normal, normal)):
        wall = f"Inner wall that faces the {_ENDS[facing][is_high]}"
    # From behind, left and right would change places.
    seen_from = ", as seen from the front" if (facing, is_high) == (1, 1) else ""
    return f"{wall}, {region}{seen_from}: {distances}"


def _within(point_mm: Array, bounds_mm: Array, axes: tuple[int, ...], unit: str) -> tuple[str, str]:
    """Its ninth of the part along two axes, and how far it is from the nearer end of each."""
    thirds, distances = [], []
    for axis in axes:
        gaps_mm = np.maximum((point_mm[axis] - bounds_mm[:, axis]) * (1, -1), 0)
        thirds.append(_THIRDS[axis][min(int(3 * gaps_mm[0] / max(gaps_mm.sum(), 1e-9)), 2)])
        distances.append(f"{gaps_mm.min():.0f} {unit} from the {_ENDS[axis][gaps_mm.argmin()]}")
    return " ".join(dict.fromkeys(thirds)), ", ".join(reversed(distances))
