"""A finger's strokes on a part, which add to a zone or take from it."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

import numpy as np
import shapely
from pydantic import Field

from cell.commissioning.zoning.marking import (
    Marker,
    ZoneError,
    coarse_grid,
    faces_towards,
    marked_area,
    regions_on,
)
from cell.configuration.faces import MOST_REGIONS, Face, FaceRegion, Point, union_of
from cell.configuration.recipe import Recipe, RecipeSide
from cell.configuration.schema import Millimetres, Name, Section
from cell.configuration.surface import mesh_of
from cell.geometry.transforms import Array, inverse, transform_points
from cell.inspection.pixels import Mask

_MOST_DABS = 5000
_RIM_MM = 5
_LEAST_ALIKE = 0.2
"""Of two normals. Paint runs round a curve, but not over a square edge or through a wall."""

Vector = tuple[Millimetres, Millimetres, Millimetres]


class Brush(Section):
    tool: Literal["brush"]
    side: Name
    dabs: tuple[tuple[Vector, Vector], ...] = Field(min_length=1, max_length=_MOST_DABS)
    """Points with their normals, in the table's frame as the side lies."""
    radius_mm: float = Field(gt=0, le=1000)

    def marker(self, _: Recipe) -> Marker:
        from scipy.spatial import KDTree

        middles_mm, its_normals = np.array(self.dabs).swapaxes(0, 1)
        tree, reach_mm = KDTree(middles_mm), self.radius_mm
        low_mm, high_mm = middles_mm.min(axis=0) - reach_mm, middles_mm.max(axis=0) + reach_mm

        def marks(side: RecipeSide, points_mm: Array, normals: Array) -> Mask:
            near = ((points_mm > low_mm) & (points_mm < high_mm)).all(axis=1)
            near &= side.name == self.side
            away_mm, dab = tree.query(points_mm[near])
            alike = np.vecdot(normals[near], its_normals[dab]) > _LEAST_ALIKE
            near[near] = alike & (away_mm <= reach_mm)
            return np.asarray(near)

        return marks


class Box(Section):
    """All that shows within a rectangle, looking straight at a face."""

    tool: Literal["box"]
    face: Name
    corners_mm: tuple[Point, Point]
    """Opposite ones, in the face's frame."""

    def marker(self, recipe: Recipe) -> Marker:
        its_side, face = _found(recipe, self.face)
        low_mm, high_mm = np.sort(self.corners_mm, axis=0)
        pose, mesh = face.pose.matrix(), mesh_of(recipe, its_side)

        def marks(side: RecipeSide, points_mm: Array, normals: Array) -> Mask:
            local_mm = transform_points(inverse(pose), points_mm)[:, :2]
            inside = ((local_mm >= low_mm) & (local_mm <= high_mm)).all(axis=1)
            inside &= side.name == its_side.name
            inside[inside] = faces_towards(mesh, points_mm[inside], normals[inside], pose[:3, 2])
            return np.asarray(inside)

        return marks


class WholeFace(Section):
    tool: Literal["face"]
    face: Name

    def marker(self, recipe: Recipe) -> Marker:
        """A curved face's own area also lies on its neighbours, where they overlap it."""
        its_side, face = _found(recipe, self.face)
        grid = coarse_grid(recipe, face.model_copy(update={"edge_margin_mm": 0}))

        def marks(side: RecipeSide, points_mm: Array, normals: Array) -> Mask:
            facing = normals @ grid.part_from_face[:3, 2] > _LEAST_ALIKE
            return np.asarray(grid.owns(points_mm) & facing & (side.name == its_side.name))

        return marks


Stroke = Annotated[Brush | Box | WholeFace, Field(discriminator="tool")]
Areas = Mapping[str, Sequence[FaceRegion]]
"""One zone's, by face."""


def after_stroke(recipe: Recipe, areas: Areas, stroke: Stroke, erase: bool) -> Areas:
    """A face that the stroke misses keeps its very corners. Raises ZoneError."""
    marker, after = stroke.marker(recipe), dict(areas)
    for side in (side for side in recipe.sides if side.has_geometry):
        for face in map(_bare, side.faces):
            marked = marked_area(recipe, side, face, marker)
            before = union_of(areas.get(face.name, ()))
            if not marked.is_empty:
                area = before - _with_rim(marked, face) if erase else marked | before
                after[face.name] = regions_on(face, area)
            if len(after.get(face.name, ())) > MOST_REGIONS:
                raise ZoneError(f"the zone would have over {MOST_REGIONS} pieces on {face.name}")
    return {face: regions for face, regions in after.items() if regions}


def _with_rim(area: shapely.Geometry, face: Face) -> shapely.Geometry:
    """A zone reaches a little beyond its face, where erasing would leave slivers."""
    return area | (area.buffer(_RIM_MM) - face.surface())


def _bare(face: Face) -> Face:
    """So that its grid is made once, whatever is painted on it."""
    return face.model_copy(update={"zones": ()})


def _found(recipe: Recipe, name: str) -> tuple[RecipeSide, Face]:
    for side in recipe.sides:
        for face in side.faces:
            if face.name == name and face.outline:
                return side, _bare(face)
    raise ZoneError(f"recipe {recipe.name} has no face {name} with an outline")
