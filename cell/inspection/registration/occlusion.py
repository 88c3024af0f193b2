"""The areas of a face that the rest of the part hides from a view."""

from collections.abc import Iterator

import numpy as np
import shapely

from cell.configuration.faces import Face
from cell.configuration.recipe import RecipeSide, RecipeView
from cell.inspection.pixels import Matrix

_ABOVE_MM = 0.5
_FAR_MM = 20_000


def hidden_area(
    side: RecipeSide, face: Face, view: RecipeView, camera_mm: Matrix
) -> shapely.Geometry:
    """What the recipe states, and what the side's other faces cover from where the camera was."""
    stated = [region.polygon() for region in view.hidden]
    return shapely.union_all([*stated, *_shadows(side, face, camera_mm)])


def _shadows(side: RecipeSide, face: Face, camera_mm: Matrix) -> Iterator[shapely.Geometry]:
    for other in side.faces:
        if other.name == face.name or camera_mm[2] <= _ABOVE_MM:
            continue
        placed = (np.linalg.inv(face.pose.matrix()) @ other.pose.matrix())[:3, [0, 1, 3]]
        between = other.surface().intersection(
            _at_heights(placed[2], _ABOVE_MM, 0.9 * camera_mm[2])
        )

        def along_sight(points_mm: Matrix, placed: Matrix = placed) -> Matrix:
            return on_plane(points_mm @ placed[:, :2].T + placed[:, 2], camera_mm)

        if between.area > 0:
            yield shapely.make_valid(shapely.transform(between, along_sight)).buffer(_ABOVE_MM)


def on_plane(points_mm: Matrix, camera_mm: Matrix) -> Matrix:
    """Where the lines of sight through points meet the plane z = 0."""
    stretch = camera_mm[2] / (camera_mm[2] - points_mm[:, 2:])
    return np.asarray(camera_mm[:2] + (points_mm[:, :2] - camera_mm[:2]) * stretch)


def _at_heights(height: Matrix, low_mm: float, high_mm: float) -> shapely.Polygon:
    """The band of a plane on which the height ax + by + c lies between two values."""
    slope = float(np.hypot(*height[:2]))
    if slope < 1e-5:
        everywhere = shapely.Point(0, 0).buffer(_FAR_MM)
        return everywhere if low_mm < height[2] < high_mm else shapely.Polygon()
    uphill = height[:2] / slope
    ends_mm = [uphill * (each - height[2]) / slope for each in (low_mm, high_mm)]
    return shapely.LineString(ends_mm).buffer(_FAR_MM, cap_style="flat")
