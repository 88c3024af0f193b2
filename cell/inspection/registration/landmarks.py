"""The edges by which a part is found: a sheet's outline and holes, or what shows of a mesh."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np
import shapely
from numpy.typing import NDArray

from cell.configuration.faces import Face
from cell.configuration.recipe import Edges
from cell.geometry.mesh import Mesh
from cell.geometry.transforms import Array, transform_points, unit
from cell.geometry.view_map import Viewpoint

SPACING_MM = 1.5
_SHARP_DEG = 40
_PROBES_PX = np.concatenate([-np.arange(0.7, 12, 1.4)[::-1], np.arange(0.7, 12, 1.4)])
"""Across an edge, and a little further than it is searched for."""
_STEP_PX = 20
_MIRROR_PROBES_PX = np.array([-10, -5, -0.5, 0.5, 5, 10])
_BESIDE_MM = 8
_IN_FOCUS_TO = 1.4
"""Times the distance of the nearest edge."""


@dataclass(frozen=True)
class Contours:
    """Evenly spaced points along an outline (contour 0) and holes, in the part's frame."""

    points_mm: Array
    tangents: Array
    """Seen from the camera, the part lies on the same side of all those of one outline."""
    contour: NDArray[np.intp]
    centre_mm: Array

    def __getitem__(self, which: Array) -> Self:
        kept = {name: getattr(self, name)[which] for name in ("points_mm", "tangents", "contour")}
        return replace(self, **kept)


@lru_cache(maxsize=32)
def contours_of(face: Face) -> Contours:
    return contours_around(face.surface(), face.pose.matrix())


def contours_around(surface: shapely.Geometry, pose: Array) -> Contours:
    points, tangents, numbers = [], [], []
    rings = shapely.get_rings(shapely.get_parts(shapely.orient_polygons(surface)))
    for number, ring in enumerate(rings):
        along_mm = np.linspace(0, ring.length, max(12, int(ring.length / SPACING_MM)), False)
        here, before, after = (
            shapely.get_coordinates(ring.interpolate((along_mm + lead_mm) % ring.length))
            for lead_mm in (0, -0.5, 0.5)
        )
        points.append(transform_points(pose, here))
        tangents.append(unit(after - before) @ pose[:3, :2].T)
        numbers.append(np.full(len(here), number))
    (centre_mm,) = transform_points(pose, shapely.get_coordinates(surface.centroid))
    return Contours(np.vstack(points), np.vstack(tangents), np.concatenate(numbers), centre_mm)


def stated(edges: Edges) -> Contours:
    samples = [np.empty((3, 0, 3))]
    for edge in edges:
        corners_mm = np.array(edge)
        run_mm = np.r_[0, np.linalg.norm(np.diff(corners_mm, axis=0), axis=1).cumsum()]
        along_mm = np.arange(SPACING_MM / 2, run_mm[-1], SPACING_MM) + np.c_[[0, -0.5, 0.5]]
        samples.append(np.dstack([np.interp(along_mm, run_mm, axis) for axis in corners_mm.T]))
    here, before, after = np.concatenate(samples, axis=1)
    return _of_a_solid(here, unit(after - before))


def outline_of(mesh: Mesh, viewpoint: Viewpoint, table_radius_mm: float | None) -> Contours:
    """Against the background: that of the table alone, if its radius is given."""
    found, plain, against_background = _edges_shown(mesh, viewpoint, only_sharp=False)
    wanted = plain & against_background
    if table_radius_mm:
        behind_mm = on_table(found.points_mm, viewpoint.camera_mm)
        wanted &= np.linalg.norm(behind_mm, axis=1) < 0.9 * table_radius_mm
    return found[wanted]


def edges_in_view(mesh: Mesh, viewpoint: Viewpoint, size_px: tuple[int, int]) -> Contours:
    """Sharp ones, since a rounded edge fades out and would be taken for a blurred one.

    They stand against the background, since a matt face may look like the wall below it.
    """
    found, plain, against_background = _edges_shown(mesh, viewpoint, only_sharp=True)
    pixels, depth_mm = viewpoint.project(found.points_mm)
    plain &= against_background & (np.abs(pixels / size_px - 0.5) < 0.5).all(axis=1)
    # The foot of a tall part is out of focus.
    return found[plain & (depth_mm < _IN_FOCUS_TO * depth_mm[plain].min(initial=np.inf))]


def mirroring_edges(mesh: Mesh, viewpoint: Viewpoint) -> Contours:
    """The sharp edges of a gloss part at which the LCD's image ends."""
    camera_mm = viewpoint.camera_mm
    points_mm, tangents = _along_edges(mesh, camera_mm, only_sharp=True)
    sights_mm = points_mm - camera_mm
    across = unit(np.cross(sights_mm, tangents))[:, None] / viewpoint.camera_matrix[0, 0]
    rays = unit(sights_mm)[:, None] + across * _MIRROR_PROBES_PX[:, None]
    triangles, distance_mm = mesh.cast(camera_mm, rays)
    met_mm = camera_mm + rays * np.where(triangles >= 0, distance_mm, 1)[..., None]
    normals = mesh.smooth_normals(triangles, met_mm)
    lcd_mm, onwards_mm = viewpoint.mirrored(met_mm, normals)
    off_middle = np.abs(lcd_mm / viewpoint.lcd_size_mm - 0.5).max(axis=-1)
    off_middle[(triangles < 0) | (onwards_mm <= 0)] = np.inf
    is_beside = np.linalg.norm(met_mm - points_mm[:, None], axis=-1) < _BESIDE_MM
    lit, dark = (off_middle < 0.47) & is_beside, off_middle > 0.55
    lit[lit] = np.isfinite(viewpoint.sight(mesh, met_mm[lit], normals[lit]).lcd_mm[:, 0])
    half = len(_MIRROR_PROBES_PX) // 2
    before, after = (
        lit[:, one].all(axis=1) & dark[:, other].all(axis=1)
        for one, other in ((np.s_[:half], np.s_[half:]), (np.s_[half:], np.s_[:half]))
    )
    tangents *= np.where(before, 1, -1)[:, None]
    return _of_a_solid(points_mm, tangents)[before | after]


def on_table(points_mm: Array, camera_mm: Array) -> Array:
    """Where the lines of sight through points meet the plane z = 0."""
    stretch = camera_mm[2] / np.maximum(camera_mm[2] - points_mm[:, 2:], 1)
    return np.asarray(camera_mm[:2] + (points_mm[:, :2] - camera_mm[:2]) * stretch)


def _of_a_solid(points_mm: Array, tangents: Array) -> Contours:
    """It turns about the table's axis."""
    centre_mm = np.array([0, 0, points_mm[:, 2].max(initial=0)])
    return Contours(points_mm, tangents, np.zeros(len(points_mm), np.intp), centre_mm)


def _edges_shown(
    mesh: Mesh, viewpoint: Viewpoint, only_sharp: bool
) -> tuple[Contours, Array, Array]:
    """Also whether each point is plain to see, and whether the background is beyond it.

    An edge with another close by, such as the foot of a low wall, is not plain: the two would be
    mistaken for each other.
    """
    camera_mm, focal_px = viewpoint.camera_mm, viewpoint.camera_matrix[0, 0]
    points_mm, tangents = _along_edges(mesh, camera_mm, only_sharp)
    sights_mm = points_mm - camera_mm
    across = unit(np.cross(sights_mm, tangents))
    rays = unit(sights_mm)[:, None] + across[:, None] * _PROBES_PX[:, None] / focal_px
    triangle, distance_mm = mesh.cast(camera_mm, rays)
    met, normals = triangle >= 0, mesh.normals[triangle]
    own_mm = np.linalg.norm(sights_mm, axis=1, keepdims=True)
    step_mm = _STEP_PX * own_mm / focal_px
    distance_mm = np.where(met, distance_mm, 0)

    both, ends = met[:, 1:] & met[:, :-1], met[:, 1:] != met[:, :-1]
    bends = both & (np.vecdot(normals[:, 1:], normals[:, :-1]) < np.cos(np.radians(_SHARP_DEG)))
    steps = both & (np.abs(np.diff(distance_mm, axis=1)) > step_mm)
    changes, middle = ends | bends | steps, len(_PROBES_PX) // 2 - 1
    is_this_edge = (np.abs(distance_mm - own_mm) < step_mm)[:, middle : middle + 2].any(axis=1)
    plain = (changes.sum(axis=1) == 1) & changes[:, middle] & is_this_edge
    tangents *= np.where(met[:, middle], 1, -1)[:, None]
    return _of_a_solid(points_mm, tangents), plain, ends[:, middle]


def _along_edges(mesh: Mesh, camera_mm: Array, only_sharp: bool) -> tuple[Array, Array]:
    """Points on the mesh's edges that may show, and their directions."""
    ends, sides = mesh.edges
    facing = np.einsum("nc,nc->n", mesh.normals, camera_mm - mesh.triangles_mm[:, 0]) > 0
    first, second = facing[sides.T]
    is_border = sides[:, 0] == sides[:, 1]
    shown = (first != second) | (first & is_border)
    if only_sharp:
        shown &= (mesh.bends_deg > _SHARP_DEG) | is_border
        creases = np.flatnonzero(first & second & (mesh.bends_deg > _SHARP_DEG))
        one, other = sides[creases].T
        across_mm = mesh.triangles_mm[other].mean(axis=1) - mesh.triangles_mm[one, 0]
        shown[creases[np.einsum("nc,nc->n", mesh.normals[one], across_mm) < 0]] = True
    starts_mm, ends_mm = mesh.vertices_mm[ends[shown].T]
    runs_mm = ends_mm - starts_mm
    # Measured across the line of sight, along which an outline may run for some way.
    lengths_mm = np.linalg.norm(np.cross(runs_mm, unit(starts_mm - camera_mm)), axis=1)
    run_mm = np.r_[0, lengths_mm.cumsum()]
    along_mm = np.arange(SPACING_MM / 2, run_mm[-1], SPACING_MM)
    edge = np.searchsorted(run_mm, along_mm) - 1
    shares = (along_mm - run_mm[edge]) / lengths_mm[edge]
    return starts_mm[edge] + shares[:, None] * runs_mm[edge], unit(runs_mm[edge])
