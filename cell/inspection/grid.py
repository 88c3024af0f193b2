"""A face's millimetre grid: on which its views meet."""

import math
from functools import lru_cache

import cv2
import numpy as np
import shapely

from cell.configuration.faces import Face
from cell.inspection.pixels import Mask, Matrix, project

DEFAULT_MM_PER_PX = 0.25
_SUBPIXEL_BITS = 4


def grid_shape(face: Face, mm_per_px: float) -> tuple[int, int]:
    left, bottom, right, top = face.surface().bounds
    return math.ceil((top - bottom) / mm_per_px), math.ceil((right - left) / mm_per_px)


class FaceGrid:
    """The face as seen from outside: x to the right and y upwards."""

    def __init__(self, face: Face, mm_per_px: float) -> None:
        self.face = face
        self.mm_per_px = mm_per_px
        self.shape = grid_shape(face, mm_per_px)
        left, _, _, top = face.surface().bounds
        self.top_left_mm = (left + mm_per_px / 2, top - mm_per_px / 2)
        self.face_from_grid: Matrix = np.array(
            [[mm_per_px, 0, self.top_left_mm[0]], [0, -mm_per_px, self.top_left_mm[1]], [0, 0, 1]]
        )
        self.surface = self.fill(face.surface())
        self.inspected = self.fill(face.inspected())
        self.zone_masks = {
            zone.name: self.fill(zone.polygon()) for zone in face.zones if zone.limits
        }
        # Slightly more than must be covered, so that rounding at the border uncovers nothing.
        self.shown = self.fill(face.inspected().buffer(max(face.edge_margin_mm / 3, 2 * mm_per_px)))

    def fill(self, region: shapely.Geometry) -> Mask:
        rings = shapely.get_rings(shapely.get_parts(region))
        grid_from_face = np.linalg.inv(self.face_from_grid)
        corners = [project(grid_from_face, shapely.get_coordinates(ring)) for ring in rings]
        fixed_point = [np.rint(ring * 2**_SUBPIXEL_BITS).astype(np.int32) for ring in corners]
        mask = np.zeros(self.shape, np.uint8)
        cv2.fillPoly(mask, fixed_point, (1,), shift=_SUBPIXEL_BITS)
        return mask.view(np.bool_)


@lru_cache(maxsize=32)
def grid_of(face: Face, mm_per_px: float) -> FaceGrid:
    return FaceGrid(face, mm_per_px)
