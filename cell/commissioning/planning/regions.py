"""Areas of a face, as a recipe writes them."""

import shapely

from cell.configuration.faces import Point


def corners_of(ring: shapely.LinearRing) -> tuple[Point, ...]:
    return tuple(
        (x + 0.0, y + 0.0) for x, y in shapely.get_coordinates(ring)[:-1].round(2).tolist()
    )


def outlines_around(area: shapely.Geometry) -> list[tuple[Point, ...]]:
    """Plain polygons that together hold the area, and little more."""
    return [
        corners_of(piece.exterior) for piece in _without_holes(area.buffer(0.5, 2).simplify(0.45))
    ]


def _without_holes(area: shapely.Geometry) -> list[shapely.Polygon]:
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
            pieces += _without_holes(part.intersection(shapely.box(low, bottom, high, top)))
    return pieces
