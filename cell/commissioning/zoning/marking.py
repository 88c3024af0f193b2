"""What marks a zone on a part: paint on a picture of it, or surfaces exported from CAD."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import shapely
from PIL import Image, ImageDraw, ImageFont

from cell.commissioning.planning.cutting.regions import regions_of, simplified, trace
from cell.configuration.cad import MM_PER_UNIT
from cell.configuration.faces import Face, FaceRegion
from cell.configuration.inspected import UNREACHABLE
from cell.configuration.recipe import Recipe, RecipeSide
from cell.configuration.surface import mesh_of
from cell.control.paths import read_cad
from cell.geometry.mesh import Mesh
from cell.geometry.mesh_files import read_surfaces
from cell.geometry.transforms import Array, inverse, transform_points, unit
from cell.inspection.grid import FaceGrid, grid_in
from cell.inspection.pixels import Bytes, Mask, dilate_outside

Marker = Callable[[RecipeSide, Array, Array], Mask]
"""Whether points with their normals are in the zone. In the table's frame, as the side lies."""

_TILE_PX, _CAPTION_PX, _COLUMNS = 800, 36, 3
_PAPER, _INSPECTED, _LEFT_OUT = 255, 215, 110
_COLOURS = ((230, 120, 0), (0, 110, 200), (0, 160, 110), (200, 80, 160), (200, 180, 0))
_EYES = {
    "from above": (0, 0, 1),
    "from the south": (0, -1, 0),
    "from the east": (1, 0, 0),
    "from the north": (0, 1, 0),
    "from the west": (-1, 0, 0),
    "from the south-east": (1, -1, 1.2),
    "from the north-east": (1, 1, 1.2),
    "from the north-west": (-1, 1, 1.2),
    "from the south-west": (-1, -1, 1.2),
}
_LEAST_FACING = 0.25
"""A surface that is seen more steeply has too few pixels to be painted on purpose."""
_PAINT_LEVELS = 40
"""Between a pixel's channels. The picture is grey, and JPEG's fringes are fainter."""
_MOST_CHANGED = 0.01
_ON_SURFACE_MM = 0.4
"""Two meshes of one surface differ by their facets."""
_LEAST_ON_PART = 0.8
_FINEST_MM, _MOST_CELLS = 0.5, 600
_LEAST_PIECE_MM2 = 2
_TOLERANCE_CELLS = 0.7


class ZoneError(Exception):
    """The message names the cause and the remedy."""


def is_planners(zone: str) -> bool:
    return zone.startswith(f"{UNREACHABLE}-")


def require_own_name(name: str) -> None:
    if is_planners(name):
        raise ZoneError(f"zones named {UNREACHABLE}-… are the planner's")


def coarse_grid(recipe: Recipe, face: Face) -> FaceGrid:
    """As fine as a zone's border needs."""
    left, bottom, right, top = face.surface().bounds
    return grid_in(recipe, face, max(_FINEST_MM, max(right - left, top - bottom) / _MOST_CELLS))


def marked_area(recipe: Recipe, side: RecipeSide, face: Face, marker: Marker) -> shapely.Geometry:
    """In the face's frame. The face's rim, and all beyond it, goes with the nearest place on it."""
    from scipy import ndimage

    grid = coarse_grid(recipe, face)
    inner = ~dilate_outside(~grid.surface, 1)
    cells = np.argwhere(inner)[:, ::-1].astype(float)
    marked = np.zeros(grid.shape, bool)
    if len(cells):
        marked[inner] = marker(side, grid.points_mm(cells), grid.normals(cells))
    if not marked.any():
        return shapely.Polygon()
    nearest = ndimage.distance_transform_edt(~inner, return_distances=False, return_indices=True)
    held = np.pad(np.pad(marked[tuple(nearest)], 2, "edge"), 1)
    nodes = np.moveaxis(np.indices(held.shape)[::-1], 0, -1) - 3.0

    def holds(places_mm: Array) -> Array:
        column, row = np.rint(grid.cells_of(places_mm) + 3).astype(int).T
        return np.asarray(held[row, column])

    area = trace(holds, grid.face_mm(nodes), held)
    return shapely.MultiPolygon(simplified(area, _TOLERANCE_CELLS * grid.mm_per_px))


def regions_on(face: Face, area: shapely.Geometry) -> tuple[FaceRegion, ...]:
    """As a zone holds them, without crumbs."""
    pieces = simplified(area, 0.01)
    kept = (each for each in pieces if (each & face.surface()).area >= _LEAST_PIECE_MM2)
    return tuple(region for piece in kept for region in regions_of(piece))


@dataclass(frozen=True, eq=False)
class _Tile:
    """One side of the part, seen along one direction."""

    side: RecipeSide
    mesh: Mesh
    eye: str

    @cached_property
    def axes(self) -> Array:
        """To the right, downwards, and towards the eye."""
        towards = unit(np.array(_EYES[self.eye], float))
        right = unit(np.cross((0, 0, 1), towards)) if towards[:2].any() else np.eye(3)[0]
        return np.array([right, np.cross(right, towards), towards])

    @cached_property
    def _frame_mm(self) -> tuple[Array, float]:
        """The point at the first pixel, in front of the part, and a pixel's size."""
        seen_mm = self.mesh.vertices_mm @ self.axes.T
        low_mm, high_mm = seen_mm.min(axis=0), seen_mm.max(axis=0)
        size_mm = 1.06 * float((high_mm - low_mm)[:2].max())
        first_mm = np.append((low_mm + high_mm - size_mm)[:2] / 2, high_mm[2] + 1)
        return first_mm @ self.axes, size_mm / (_TILE_PX - 1)

    @cached_property
    def hits(self) -> tuple[Mask, Array, Array]:
        """The pixels that show the part, with their points and normals."""
        first_mm, pixel_mm = self._frame_mm
        pixels = np.moveaxis(np.indices((_TILE_PX, _TILE_PX))[::-1], 0, -1)
        starts_mm = first_mm + pixel_mm * pixels @ self.axes[:2]
        triangles, away_mm = self.mesh.cast(starts_mm, -self.axes[2])
        met = triangles >= 0
        points_mm = starts_mm[met] - away_mm[met, None] * self.axes[2]
        return met, points_mm, self.mesh.normals[triangles[met]]

    def shows_as(self, pixels: Mask, points_mm: Array, normals: Array) -> Mask:
        """Which points this tile shows, and in one of these pixels."""
        first_mm, pixel_mm = self._frame_mm
        places = np.rint((points_mm - first_mm) @ self.axes[:2].T / pixel_mm)
        column, row = places.clip(0, _TILE_PX - 1).astype(int).T
        shown = pixels[row, column]
        shown[shown] = faces_towards(self.mesh, points_mm[shown], normals[shown], self.axes[2])
        return np.asarray(shown)


class PartPicture:
    """The part in grey, from every direction that shows something else."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._tiles = [
            _Tile(side, mesh_of(recipe, side), eye)
            for side in recipe.sides
            if side.has_geometry
            for eye in (list(_EYES)[:1] if all(map(_is_level, side.faces)) else _EYES)
        ]
        if not self._tiles:
            raise ZoneError(f"recipe {recipe.name} takes plain photographs, which have no zones")
        rows = -(-len(self._tiles) // _COLUMNS)
        self._shape = rows * (_TILE_PX + _CAPTION_PX), min(len(self._tiles), _COLUMNS) * _TILE_PX

    def blank(self) -> Bytes:
        """To paint on. What is not inspected is darker."""
        return self._drawn({})

    def with_zones(self) -> Bytes:
        """Each zone in a colour of its own, where it is inspected; an excluded one is darker."""
        zones = (zone for face in self._recipe.faces() for zone in face.zones if zone.limits)
        names = dict.fromkeys(zone.name for zone in zones)
        return self._drawn({name: _COLOURS[n % len(_COLOURS)] for n, name in enumerate(names)})

    def marker(self, painted: Bytes) -> Marker:
        """Of whatever has a colour in a copy of the blank picture. Raises ZoneError."""
        remedy = "Paint on the picture that `cell zone picture` writes for this recipe"
        if painted.shape[:2] != self._shape:
            sizes = ["{1}×{0}".format(*shape) for shape in (painted.shape, self._shape)]
            raise ZoneError(f"it is {sizes[0]}, not {sizes[1]}. {remedy}, and keep its size")
        paint = np.ptp(painted, axis=2) >= _PAINT_LEVELS
        if not paint.any():
            raise ZoneError("nothing on it has a colour. Paint the zone, but not in grey or black")
        for tile, window in self._windows():
            is_paper = (painted[window].min(axis=2) > (_PAPER + _INSPECTED) / 2) & ~paint[window]
            is_part = ~is_paper & ~paint[window]
            met = tile.hits[0]
            # Notes may be written beside the part, but not so many.
            if (is_paper & met).mean() > _MOST_CHANGED or (
                is_part & ~met
            ).mean() > 3 * _MOST_CHANGED:
                raise ZoneError(f"it shows another part. {remedy}")
        marked = [(tile, paint[window]) for tile, window in self._windows() if paint[window].any()]

        def marks(side: RecipeSide, points_mm: Array, normals: Array) -> Mask:
            inside = np.zeros(len(points_mm), bool)
            for tile, pixels in marked:
                if tile.side.name == side.name:
                    inside |= tile.shows_as(pixels, points_mm, normals)
            return inside

        return marks

    def _windows(self) -> Iterator[tuple[_Tile, tuple[slice, slice]]]:
        for number, tile in enumerate(self._tiles):
            top = number // _COLUMNS * (_TILE_PX + _CAPTION_PX) + _CAPTION_PX
            left = number % _COLUMNS * _TILE_PX
            yield tile, (slice(top, top + _TILE_PX), slice(left, left + _TILE_PX))

    def _drawn(self, colours: dict[str, tuple[int, int, int]]) -> Bytes:
        pixels = np.full((*self._shape, 3), _PAPER, np.uint8)
        for tile, window in self._windows():
            met, points_mm, normals = tile.hits
            shown = np.full((len(points_mm), 3), _LEFT_OUT, float)
            for face in tile.side.faces:
                grid = coarse_grid(self._recipe, face)
                own = np.flatnonzero(grid.owns(points_mm))
                shown[own] = _INSPECTED
                local_mm = transform_points(inverse(grid.part_from_face), points_mm[own])
                column, row = np.rint(grid.cells_of(local_mm)).astype(int).T
                for name in filter(grid.zone_masks.__contains__, colours):
                    shown[own[grid.zone_masks[name][row, column]]] = colours[name]
            light = unit(tile.axes.T @ (0.3, -0.5, 1))
            pixels[window][met] = shown * (0.6 + 0.4 * np.abs(normals @ light))[:, None]
        picture = Image.fromarray(pixels)
        pen, font = ImageDraw.Draw(picture), ImageFont.load_default(22)
        for tile, (rows, columns) in self._windows():
            left, top = columns.start + 12, rows.start - _CAPTION_PX + 6
            words = [(f"Side {tile.side.name}, {tile.eye}", (0, 0, 0))]
            for text, colour in words + list(colours.items() if tile is self._tiles[0] else ()):
                pen.text((left, top), text, colour, font)
                left += round(pen.textlength(text, font)) + 24
        return np.array(picture)


def _is_level(face: Face) -> bool:
    return not face.curved and bool(face.pose.matrix()[2, 2] > 0.99)


def surfaces_marker(recipe: Recipe, recipe_file: Path, surfaces_file: Path) -> Marker:
    """Of surfaces in the frame and units of the recipe's CAD file.

    Raises ZoneError, MeshError or PlanError.
    """
    if recipe.cad is None:
        raise ZoneError(f"recipe {recipe.name} was not planned from CAD. Paint the zone instead")
    part = read_cad(recipe.cad.path(recipe_file), recipe.cad)
    surfaces = read_surfaces(surfaces_file, MM_PER_UNIT[recipe.cad.units], part.table_from_file)
    on_part = _lie_on(part, surfaces.triangles_mm.mean(axis=1), surfaces.normals)
    if surfaces.areas_mm2 @ on_part <= _LEAST_ON_PART * surfaces.areas_mm2.sum():
        raise ZoneError(
            "its surfaces do not lie on the part. Export them finely, and in the same frame and"
            f" units as {recipe.cad.file}"
        )

    def marks(side: RecipeSide, points_mm: Array, normals: Array) -> Mask:
        if side.name == recipe.sides[0].name:
            return _lie_on(surfaces, points_mm, normals)
        return _lie_on(surfaces, part.turned(points_mm), normals * (-1, 1, -1))

    return marks


def faces_towards(mesh: Mesh, points_mm: Array, normals: Array, towards: Array) -> Mask:
    """Which points show plainly from this direction."""
    shown = normals @ towards > _LEAST_FACING
    if shown.any():
        shown[shown] = ~mesh.blocks(points_mm[shown] + _ON_SURFACE_MM * normals[shown], towards)
    return np.asarray(shown)


def _lie_on(mesh: Mesh, points_mm: Array, normals: Array) -> Mask:
    triangles, away_mm = mesh.cast(points_mm + _ON_SURFACE_MM * normals, -normals)
    return np.asarray((triangles >= 0) & (away_mm < 2 * _ON_SURFACE_MM))
