"""Where on each face the defects fall."""

import math
from collections import Counter
from dataclasses import dataclass
from datetime import datetime

import shapely

from cell.configuration.faces import Face
from cell.records import names
from cell.records.errors import StorageError
from cell.records.reader import Records
from cell.records.trends import DefectPosition, defect_positions, faces_with_defects

MAX_DEFECTS = 5000
_MAX_MAPS = 6
_CELLS_ACROSS = 24


@dataclass(frozen=True)
class HeatMap:
    recipe: str
    face: str
    defects: int
    rings: list[list[tuple[float, ...]]]
    """The face's edges in mm, with y upwards. Empty for a photograph: px, with y downwards."""
    bounds: tuple[float, float, float, float]
    cell_size: float
    cells: list[tuple[float, float, int]]
    """Each square's least x and y, and its number of defects."""


def heat_maps(
    records: Records, since: datetime, until: datetime, recipe: str | None, kind: str | None
) -> list[HeatMap]:
    """Of the latest defects. Without a recipe, only the first few faces that have any."""
    maps: list[HeatMap] = []
    faces = (
        (name, face)
        for name in names.recipes(records)
        if recipe in (None, name)
        for face in faces_with_defects(records, name, since, until)
    )
    for name, face in faces:
        found = defect_positions(records, name, face, since, until, kind=kind, limit=MAX_DEFECTS)
        if found:
            maps.append(_binned(name, face, found, _latest_face(records, name, face)))
        if recipe is None and len(maps) == _MAX_MAPS:
            break
    return maps


def _latest_face(records: Records, recipe: str, name: str) -> Face | None:
    try:
        faces = records.latest_setup(recipe).recipe.faces()
    except StorageError:
        return None
    return next((face for face in faces if face.name == name and face.outline), None)


def _binned(recipe: str, name: str, found: list[DefectPosition], face: Face | None) -> HeatMap:
    edges = shapely.get_rings(shapely.get_parts(face.surface())) if face else []
    rings = [list(map(tuple, shapely.get_coordinates(ring).round(2).tolist())) for ring in edges]
    corners = [corner for ring in rings for corner in ring] or [(0.0, 0.0)]
    xs, ys = zip(*corners, *((each.x, each.y) for each in found), strict=True)
    left, low = min(xs), min(ys)
    size = max(max(xs) - left, max(ys) - low, 1) / _CELLS_ACROSS
    columns, rows = (max(1, math.ceil(reach / size)) for reach in (max(xs) - left, max(ys) - low))
    counts = Counter(
        (min((each.x - left) // size, columns - 1), min((each.y - low) // size, rows - 1))
        for each in found
    )
    cells = [(left + i * size, low + j * size, count) for (i, j), count in counts.items()]
    bounds = (left, low, left + columns * size, low + rows * size)
    return HeatMap(recipe, name, len(found), rings, bounds, size, cells)
