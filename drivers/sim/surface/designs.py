"""The drawings of the simulated part types."""

from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np
import shapely

from drivers.sim.arrays import Field, look_up

PartType = Literal["painted_panel", "brushed_plate"]
Point = tuple[float, float]

FACE_HEIGHT_MM = 20.0
"""Parts are thin sheets, on hidden stand-offs this far above the table."""
_MAP_PITCH_MM = 0.5
_MAP_REACH_MM = (190.0, 150.0)


@dataclass(frozen=True)
class PartOutline:
    """One side of a sheet, in the frame of that face."""

    corners_mm: tuple[Point, ...]
    holes_mm: tuple[tuple[float, float, float], ...]
    """The x, y and diameter of each."""

    def turned_over(self) -> "PartOutline":
        """The other side, after turning the sheet about its y axis."""
        return PartOutline(
            tuple((-x, y) for x, y in reversed(self.corners_mm)),
            tuple((-x, y, diameter) for x, y, diameter in self.holes_mm),
        )

    def material(self) -> shapely.Geometry:
        holes = [shapely.Point(x, y).buffer(diameter / 2) for x, y, diameter in self.holes_mm]
        return shapely.Polygon(self.corners_mm).difference(shapely.union_all(holes))

    def depth_inside_mm(self, x_mm: Field, y_mm: Field) -> Field:
        """The distance to the nearest edge: positive on the material, negative off it."""
        return look_up(
            _distance_map(self),
            (x_mm + _MAP_REACH_MM[0]) / _MAP_PITCH_MM,
            (y_mm + _MAP_REACH_MM[1]) / _MAP_PITCH_MM,
        )


@cache
def _distance_map(outline: PartOutline) -> Field:
    x, y = np.meshgrid(
        *(np.arange(-reach, reach, _MAP_PITCH_MM, dtype=np.float32) for reach in _MAP_REACH_MM)
    )
    corners = outline.corners_mm
    distance: Field = np.full_like(x, np.inf)
    for (x0, y0), (x1, y1) in zip(corners, (*corners[1:], corners[0]), strict=True):
        run, rise = x1 - x0, y1 - y0
        along = np.clip(((x - x0) * run + (y - y0) * rise) / (run**2 + rise**2), 0, 1)
        distance = np.minimum(distance, np.hypot(x - x0 - along * run, y - y0 - along * rise))
    distance[~shapely.contains_xy(shapely.Polygon(corners), x, y)] *= -1
    for hole_x, hole_y, diameter in outline.holes_mm:
        distance = np.minimum(distance, np.hypot(x - hole_x, y - hole_y) - diameter / 2)
    return distance


OUTLINES: dict[PartType, PartOutline] = {
    "painted_panel": PartOutline(
        ((-150, -110), (150, -110), (150, 85), (125, 110), (-150, 110)),
        ((105, 62, 16), (-118, 80, 12), (-62, 38, 22), (-112, -72, 16), (84, -78, 12)),
    ),
    "brushed_plate": PartOutline(
        ((-65, -45), (65, -45), (65, 20), (40, 45), (-65, 45)),
        ((-48, 27, 10), (44, -28, 7)),
    ),
}
