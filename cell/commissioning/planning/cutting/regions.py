"""Areas of a plane: tracing one from a test of points, and writing one as a recipe does."""

from collections.abc import Callable

import numpy as np
import shapely

from cell.configuration.faces import MOST_CORNERS, FaceRegion, Point
from cell.geometry.transforms import Array

_HALVINGS = 4
_ROUND_MM = 0.1


def trace(holds: Callable[[Array], Array], nodes_mm: Array, held: Array) -> shapely.Geometry:
    """Where `holds` is true, by marching squares, to a thirtieth of the nodes' spacing.

    `held` is its answer on a grid of nodes, and is false all along the grid's border.
    """
    rows, columns = held.shape
    numbers = np.arange(held.size).reshape(held.shape)
    around = np.stack([numbers[:-1, :-1], numbers[:-1, 1:], numbers[1:, 1:], numbers[1:, :-1]], -1)
    inside = held.ravel()[around]
    starts = around[inside.any(-1) != inside.all(-1)]
    ends = np.roll(starts, -1, axis=1)
    crossed = held.ravel()[starts] != held.ravel()[ends]
    if not crossed.any():
        return shapely.Polygon()
    # Each square has two crossed sides or four, which pair off in their order around it.
    pairs = np.column_stack([starts[crossed], ends[crossed]])
    pairs = np.where(held.ravel()[pairs[:, :1]], pairs, pairs[:, ::-1])
    pairs, again = np.unique(pairs, axis=0, return_inverse=True)
    inner_mm, outer_mm = nodes_mm.reshape(rows * columns, 2)[pairs.T]
    for _ in range(_HALVINGS):
        middles_mm = (inner_mm + outer_mm) / 2
        within = holds(middles_mm)[:, None]
        inner_mm = np.where(within, middles_mm, inner_mm)
        outer_mm = np.where(within, outer_mm, middles_mm)
    lines_mm = ((inner_mm + outer_mm) / 2)[again.ravel()].reshape(-1, 2, 2)
    return shapely.build_area(shapely.multilinestrings(lines_mm))


def simplified(area: shapely.Geometry, tolerance_mm: float) -> list[shapely.Polygon]:
    """Its pieces as a recipe can hold them, largest first."""
    while True:
        pieces = shapely.get_parts(shapely.set_precision(area.simplify(tolerance_mm), 0.01))
        pieces = [piece for piece in pieces if piece.area > 0]
        if all(len(ring.coords) <= MOST_CORNERS for ring in shapely.get_rings(pieces or None)):
            return sorted(pieces, key=lambda piece: -piece.area)
        tolerance_mm *= 1.5


def region_of(ring: shapely.LinearRing) -> FaceRegion:
    """A circle, if it is one."""
    centre_mm = shapely.get_coordinates(ring.centroid)[0]
    radii_mm = np.linalg.norm(shapely.get_coordinates(ring.segmentize(1)) - centre_mm, axis=1)
    if np.ptp(radii_mm) < _ROUND_MM:
        centre_mm = centre_mm.round(2) + 0.0
        return FaceRegion(centre_mm=centre_mm.tolist(), diameter_mm=round(2 * radii_mm.mean(), 2))
    return FaceRegion(corners_mm=corners_of(ring))


def regions_of(area: shapely.Geometry) -> tuple[FaceRegion, ...]:
    return tuple(FaceRegion(corners_mm=corners_of(each.exterior)) for each in without_holes(area))


def corners_of(ring: shapely.LinearRing) -> tuple[Point, ...]:
    return tuple(
        (x + 0.0, y + 0.0) for x, y in shapely.get_coordinates(ring)[:-1].round(2).tolist()
    )


def without_holes(area: shapely.Geometry) -> list[shapely.Polygon]:
    pieces = []
    for part in shapely.get_parts(shapely.set_precision(area, 0.01)):
        if part.area < 0.01:
            continue
        if not part.interiors:
            pieces.append(part)
            continue
        left, bottom, right, top = part.bounds
        cut = shapely.Polygon(part.interiors[0]).representative_point().x
        for low, high in ((left, cut), (cut, right)):
            pieces += without_holes(part.intersection(shapely.box(low, bottom, high, top)))
    return pieces
