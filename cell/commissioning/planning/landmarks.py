"""The edges of a solid part that a view shows plainly, by which the part is found and aligned."""

import numpy as np
import shapely

from cell.commissioning.planning.scene import PlanningScene
from cell.configuration.faces import Face
from cell.configuration.recipe import Edges
from cell.geometry.transforms import Array, inverse, transform_points, unit
from cell.inspection.registration.occlusion import on_plane

_PIECE_MM = 2.0
_SHARP_DEG = 40
_PROBES_PX = np.concatenate([-np.arange(0.7, 12, 1.4)[::-1], np.arange(0.7, 12, 1.4)])
"""Across an edge, and a little further than inspection searches for it."""
_STEP_PX = 20
_NEAR_FACE_MM = 8
_IN_FOCUS_MM = 25
_SHORTEST_PX = 10
_STRAIGHT_PX = 0.1
_WIDEST_GAP_DEG = 70


def landmarks(
    scene: PlanningScene, table_from_camera: Array, face: Face | None = None
) -> Edges | None:
    """Edges against the background or, given a gloss face, any on and around it.

    An edge with another close by, such as the foot of a low wall, is left out: the two would be
    mistaken for each other. A sheet has none but its faces' outlines, and so gets None.
    """
    if scene.mesh.is_sheet:
        return None
    camera_from_table = inverse(table_from_camera)
    pieces_mm = _pieces(scene, table_from_camera[:3, 3], only_sharp=face is not None)
    middles_mm = pieces_mm.mean(axis=1)
    wanted = scene.optics.in_frame(transform_points(camera_from_table, middles_mm))
    # A gloss face stands out by mirroring the LCD. A matt one may look just like the wall below it.
    needs_background = face is None or face.finish == "matt"
    if face:
        x, y, z = transform_points(inverse(face.pose.matrix()), middles_mm).T
        near = shapely.contains_xy(face.surface().buffer(_NEAR_FACE_MM), x, y)
        wanted &= abs(z) < _IN_FOCUS_MM if needs_background else near & (abs(z) < _NEAR_FACE_MM)
    elif stands_before_table(scene, table_from_camera):
        wanted &= _on_table(scene, on_plane(middles_mm, table_from_camera[:3, 3]))
    pieces_mm = pieces_mm[wanted]
    if not len(pieces_mm):
        return ()
    pieces_mm = pieces_mm[_is_plain(scene, table_from_camera[:3, 3], pieces_mm, needs_background)]
    if not len(pieces_mm):
        return ()

    # Pieces are joined and straightened in the image, where depth rides along as a third value.
    focal_px = scene.optics.focal_px
    seen = transform_points(camera_from_table, pieces_mm.reshape(-1, 3))
    seen[:, :2] *= focal_px / seen[:, 2:]
    lines = shapely.line_merge(shapely.multilinestrings(seen.round(4).reshape(-1, 2, 3)))
    edges = []
    for line in shapely.get_parts(lines.simplify(_STRAIGHT_PX)):
        if line.length >= _SHORTEST_PX:
            seen = shapely.get_coordinates(line, include_z=True)
            seen[:, :2] *= seen[:, 2:] / focal_px
            edges.append(
                tuple(
                    map(tuple, (transform_points(table_from_camera, seen).round(2) + 0.0).tolist())
                )
            )
    return tuple(edges)


def stands_before_table(scene: PlanningScene, table_from_camera: Array) -> bool:
    """On every side. The table's cover is chosen to stand out from parts, and the room is not."""
    behind_mm = on_plane(scene.mesh.vertices_mm, table_from_camera[:3, 3])
    outline = shapely.LineString(behind_mm)
    rim_mm = shapely.get_coordinates(outline.convex_hull.segmentize(_PIECE_MM))
    x, y = (rim_mm - shapely.get_coordinates(outline.envelope.centroid))[_on_table(scene, rim_mm)].T
    bearings_deg = np.sort(np.degrees(np.arctan2(y, x)))
    gaps_deg = np.diff(bearings_deg, append=bearings_deg[:1] + 360)
    return bool(gaps_deg.size and gaps_deg.max() < _WIDEST_GAP_DEG)


def _on_table(scene: PlanningScene, points_mm: Array) -> Array:
    radius_mm = scene.optics.workspace.table_radius_mm
    return np.asarray(np.linalg.norm(points_mm, axis=1) < 0.9 * radius_mm)


def _pieces(scene: PlanningScene, camera_mm: Array, only_sharp: bool) -> Array:
    """Short pieces, by their two ends, of the mesh's edges that may show."""
    mesh = scene.mesh
    ends, sides = mesh.edges
    facing = np.einsum("nc,nc->n", mesh.normals, camera_mm - mesh.triangles_mm[:, 0]) > 0
    first, second = facing[sides.T]
    shown = (first != second) | (first & (sides[:, 0] == sides[:, 1]))
    if only_sharp:
        # A rounded edge fades out, and would be taken for a blurred one.
        shown &= (mesh.bends_deg > _SHARP_DEG) | (sides[:, 0] == sides[:, 1])
        creases = np.flatnonzero(first & second & (mesh.bends_deg > _SHARP_DEG))
        one, other = sides[creases].T
        across_mm = mesh.triangles_mm[other].mean(axis=1) - mesh.triangles_mm[one, 0]
        shown[creases[np.einsum("nc,nc->n", mesh.normals[one], across_mm) < 0]] = True
    starts_mm, ends_mm = mesh.vertices_mm[ends[shown].T]
    counts = np.ceil(np.linalg.norm(ends_mm - starts_mm, axis=1) / _PIECE_MM).astype(int)
    edge = np.repeat(np.arange(len(counts)), counts)
    step = np.arange(len(edge)) - (np.cumsum(counts) - counts)[edge]
    shares = ((step[:, None] + (0, 1)) / counts[edge, None])[..., None]
    return np.asarray(starts_mm[edge, None] * (1 - shares) + ends_mm[edge, None] * shares)


def _is_plain(
    scene: PlanningScene, camera_mm: Array, pieces_mm: Array, needs_background: bool
) -> Array:
    sights_mm = pieces_mm.mean(axis=1) - camera_mm
    across = unit(np.cross(sights_mm, pieces_mm[:, 1] - pieces_mm[:, 0]))
    rays = unit(sights_mm)[:, None] + across[:, None] * _PROBES_PX[:, None] / scene.optics.focal_px
    triangle, distance_mm = scene.mesh.cast(camera_mm, rays)
    met, normals = triangle >= 0, scene.mesh.normals[triangle]
    own_mm = np.linalg.norm(sights_mm, axis=1, keepdims=True)
    step_mm = _STEP_PX * own_mm / scene.optics.focal_px
    distance_mm = np.where(met, distance_mm, 0)

    both, ends = met[:, 1:] & met[:, :-1], met[:, 1:] != met[:, :-1]
    bends = both & (np.sum(normals[:, 1:] * normals[:, :-1], -1) < np.cos(np.radians(_SHARP_DEG)))
    steps = both & (np.abs(np.diff(distance_mm, axis=1)) > step_mm)
    middle = len(_PROBES_PX) // 2 - 1
    alone = (ends | bends | steps).sum(axis=1) == 1
    contrasts = ends[:, middle] | (bends[:, middle] & (not needs_background))
    is_this_edge = (np.abs(distance_mm - own_mm) < step_mm / 2)[:, middle : middle + 2].any(axis=1)
    return np.asarray(alone & contrasts & is_this_edge)
