"""Divides a part's surface into flat faces and the rest, and names each."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import shapely
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from cell.configuration.faces import Face, FaceRegion, Point
from cell.configuration.inspected import UNDERSIDE
from cell.configuration.schema import Pose
from cell.control.paths import PlanError
from cell.geometry.mesh import Mesh
from cell.geometry.transforms import Array, inverse, transform_points, unit, upward_directions

FLAT_MM = 0.15
"""Further off its plane, a point moves by over half a pixel between slanting views."""
NARROWEST_MM = 15
_FLAT_DEG = 1.0
_COPLANAR_DEG = 0.05
_LEVEL_MM = 0.02
_BESIDE_MM = 60
_SMOOTH_DEG = 25.0
_WIDER_THAN_FACETS = 3
_MOST_CURVED_NAMES = 20
_OPENNESS_SAMPLES = 200
_COMPASS = ("east", "north", "west", "south")
SIDE_NAMES = ("front", "back")


@dataclass(frozen=True, eq=False)
class Surface:
    name: str
    triangles: Array
    area_mm2: float
    side: int | None
    """The loading in which it lies open to view, if any does."""
    face: Face | None = None
    """Its pose and outline, if it is flat and wide enough to inspect."""
    obstacle: str = ""
    """Otherwise, why it cannot be inspected."""


@dataclass(frozen=True, eq=False)
class _Flat:
    side: int
    triangles: Array
    pose: Array
    outline: shapely.Polygon

    def is_beside(self, other: "_Flat") -> bool:
        """In the same plane, and near enough for one view to show both."""
        from_other = inverse(self.pose) @ other.pose
        rim_mm = transform_points(from_other, shapely.get_coordinates(other.outline.exterior))
        if self.side != other.side or from_other[2, 2] < 0 or abs(rim_mm[:, 2]).max() > _LEVEL_MM:
            return False
        # One that lies in a hole of the other would be lost with that hole.
        filled = shapely.Polygon(self.outline.exterior), shapely.Polygon(rim_mm[:, :2])
        return bool(0 < shapely.distance(*filled) < _BESIDE_MM)


def find_surfaces(lying: Sequence[Mesh]) -> list[Surface]:
    """`lying` is the same mesh on each of its sides. Every triangle is in one surface."""
    mesh = lying[0]
    left = np.ones(len(mesh.corners), bool)
    names: Counter[str] = Counter()
    surfaces, unseen = [], []

    def add(stem: str, triangles: Array, obstacle: str, numbered: bool = False) -> None:
        left[triangles] = False
        if (side := _open_side(lying, triangles)) is None:
            unseen.append(triangles)
            return
        names[stem] += 1
        name = f"{stem}-{names[stem]}" if numbered else stem
        surfaces.append(Surface(name, triangles, _area(mesh, triangles), side, None, obstacle))

    flats: list[list[_Flat]] = []
    for triangles in _flat_pieces(mesh):
        side = _open_side(lying, triangles)
        if side is None:
            if not mesh.is_sheet and _open_side(lying, triangles, behind=True) is not None:
                raise PlanError(
                    f"The flat face around {_pose_of(mesh, triangles).position_mm} mm shows only"
                    " its back. Repair the mesh, or export it as a closed solid"
                )
            left[triangles] = False
            unseen.append(triangles)
            continue
        pose = _pose_of(lying[side], triangles)
        flat = _Flat(side, triangles, pose.matrix(), _outline(lying[side], triangles, pose))
        if not flat.outline.buffer(-NARROWEST_MM / 2).is_empty:
            beside = [group for group in flats if any(flat.is_beside(each) for each in group)]
            flats = [group for group in flats if group not in beside]
            flats.append([*chain(*beside), flat])
            left[triangles] = False
    flats.sort(key=lambda group: -round(sum(_area(mesh, each.triangles) for each in group), 1))
    for group in flats:
        side, triangles = group[0].side, np.concatenate([each.triangles for each in group])
        pose = _pose_of(lying[side], triangles)
        stem = ("back-" if side else "") + _bearing_name(pose.matrix()[:3, 2])
        names[stem] += 1
        outlines = [_outline(lying[side], each.triangles, pose) for each in group]
        face = _face(stem if names[stem] == 1 else f"{stem}-{names[stem]}", pose, outlines)
        surfaces.append(Surface(face.name, triangles, _area(mesh, triangles), side, face))

    smooth = mesh.bends_deg < _SMOOTH_DEG
    bent = np.zeros_like(left)
    bent[mesh.edges[1][smooth & (mesh.bends_deg > 0.001)]] = True
    patch = _groups(mesh, smooth & left[mesh.edges[1]].all(axis=1))
    curved = left & np.isin(patch, patch[bent & left])
    together = _groups(mesh, np.logical_and(*curved[mesh.edges[1].T]))
    for number in _largest(mesh, together, curved)[:_MOST_CURVED_NAMES]:
        triangles = np.flatnonzero(together == number)
        off_mm = _unflatness(mesh, triangles)[0]
        add("curved", triangles, f"not flat: up to {off_mm:.2g} mm off a plane", numbered=True)
    if (curved & left).any():
        add("curved-rest", np.flatnonzero(curved & left), "small pieces that are not flat")
    if left.any():
        add("narrow", np.flatnonzero(left), f"flat, but under {NARROWEST_MM} mm wide")
    if unseen:
        triangles = np.concatenate(unseen)
        obstacle = "turned to the table, or enclosed"
        surfaces.append(Surface(UNDERSIDE, triangles, _area(mesh, triangles), None, None, obstacle))
    return surfaces


def _area(mesh: Mesh, triangles: Array) -> float:
    return float(mesh.areas_mm2[triangles].sum())


def _groups(mesh: Mesh, joining_edges: Array) -> Array:
    pairs = mesh.edges[1][joining_edges]
    links = coo_array((np.ones(len(pairs)), pairs.T), shape=(len(mesh.corners),) * 2)
    return np.asarray(connected_components(links, directed=False)[1])


def _largest(mesh: Mesh, group: Array, among: Array, least_mm2: float = 1) -> list[int]:
    areas_mm2 = np.bincount(group, mesh.areas_mm2 * among).round(1)
    order = np.argsort(-areas_mm2, kind="stable")
    return list(order[areas_mm2[order] >= least_mm2].tolist())


def _flat_pieces(mesh: Mesh) -> list[Array]:
    """Smooth patches that are flat as a whole, and flat faces that run out into rounded edges."""
    has_area = (mesh.areas_mm2[mesh.edges[1]] > 1e-9).all(axis=1)
    smooth = has_area & (mesh.bends_deg < _SMOOTH_DEG)
    patch = _groups(mesh, smooth)
    facet = _groups(mesh, has_area & (mesh.bends_deg < _COPLANAR_DEG))
    pieces, left = [], np.ones(len(patch), bool)
    for group, eligible in ((patch, left), (facet, _stands_out(mesh, facet, smooth)[facet])):
        for number in _largest(mesh, group, eligible & left, NARROWEST_MM**2 * math.pi / 4):
            triangles = np.flatnonzero(group == number)
            off_mm, off_deg = _unflatness(mesh, triangles)
            if off_mm <= FLAT_MM and off_deg <= _FLAT_DEG:
                pieces.append(triangles)
                left[triangles] = False
    return sorted(pieces, key=lambda triangles: -round(_area(mesh, triangles), 1))


def _stands_out(mesh: Mesh, facet: Array, smooth: Array) -> Array:
    """A facet that is about as wide as a smooth neighbour is part of a curve, however flat."""
    ends, sides = mesh.edges
    lengths_mm = np.linalg.norm(np.subtract(*mesh.vertices_mm[ends.T]), axis=1)
    pairs = facet[sides]
    on_rim = (pairs[:, 0] != pairs[:, 1]) | (sides[:, 0] == sides[:, 1])
    count = facet.max() + 1
    rims_mm = np.bincount(pairs[on_rim].ravel(), lengths_mm[on_rim].repeat(2), count)
    widths_mm = 2 * np.bincount(facet, mesh.areas_mm2) / np.maximum(rims_mm, 1e-9)
    pairs = pairs[smooth & (pairs[:, 0] != pairs[:, 1])]
    widest_beside_mm = np.zeros(count)
    np.maximum.at(widest_beside_mm, pairs.ravel(), widths_mm[pairs[:, ::-1].ravel()])
    return np.asarray(widths_mm > _WIDER_THAN_FACETS * widest_beside_mm)


def _unflatness(mesh: Mesh, triangles: Array) -> tuple[float, float]:
    """How far the triangles lie from their best plane, and how far they lean (RMS, in degrees)."""
    points_mm = mesh.vertices_mm[np.unique(mesh.corners[triangles])]
    normal = np.linalg.eigh(np.cov(points_mm.T))[1][:, 0]
    cosines = mesh.normals[triangles] @ normal
    lean = np.average(np.maximum(1 - cosines**2, 0), weights=mesh.areas_mm2[triangles] + 1e-12)
    return float(np.ptp(points_mm @ normal)) / 2, math.degrees(math.sqrt(lean))


def _open_side(lying: Sequence[Mesh], triangles: Array, behind: bool = False) -> int | None:
    """The side on which the most lines of sight reach these triangles from above the table."""
    running_mm2 = np.cumsum(lying[0].areas_mm2[triangles])
    marks_mm2 = (np.arange(_OPENNESS_SAMPLES) + 0.5) / _OPENNESS_SAMPLES * running_mm2[-1]
    sample = triangles[np.searchsorted(running_mm2, marks_mm2)]
    weights = np.random.default_rng(0).dirichlet((1, 1, 1), _OPENNESS_SAMPLES)
    directions, sights = upward_directions(), []
    for mesh in lying:
        normals = mesh.normals[sample] * (-1 if behind else 1)
        starts_mm = np.einsum("nk,nkc->nc", weights, mesh.triangles_mm[sample]) + 0.05 * normals
        free = ~mesh.blocks(starts_mm[:, None], directions) & (normals @ directions.T > 0.3)
        sights.append(int(free.sum()))
    return int(np.argmax(sights)) if any(sights) else None


def _pose_of(mesh: Mesh, triangles: Array) -> Pose:
    """A level face has the table's x and y; any other has y uphill. The origin is its middle."""
    normal = unit(mesh.areas_mm2[triangles] @ mesh.normals[triangles])
    tilt_deg = round(math.degrees(math.atan2(math.hypot(*normal[:2]), normal[2])), 3)
    turn_deg = round(math.degrees(math.atan2(normal[0], -normal[1])), 3) if tilt_deg > 0.01 else 0
    rotation_deg = (tilt_deg if tilt_deg > 0.01 else 0, 0, turn_deg + 0.0)
    axes = Pose(rotation_deg=rotation_deg).matrix()[:3, :3]
    local_mm = mesh.vertices_mm[np.unique(mesh.corners[triangles])] @ axes
    middle_mm = (axes @ (local_mm.min(axis=0) + local_mm.max(axis=0)) / 2).round(3) + 0.0
    return Pose(position_mm=middle_mm.tolist(), rotation_deg=rotation_deg)


def _outline(mesh: Mesh, triangles: Array, pose: Pose) -> shapely.Geometry:
    ends, sides = mesh.edges
    inside = np.zeros(len(mesh.corners), bool)
    inside[triangles] = True
    first, second = inside[sides.T]
    rim = (first != second) | (first & (sides[:, 0] == sides[:, 1]))
    rim_mm = transform_points(inverse(pose.matrix()), mesh.vertices_mm[ends[rim].ravel()])[:, :2]
    lines = shapely.multilinestrings(rim_mm.round(5).reshape(-1, 2, 2))
    area = shapely.build_area(shapely.node(lines)).buffer(0.01, join_style="mitre")
    area = shapely.set_precision(area.buffer(-0.01, join_style="mitre").simplify(0.02), 0.01)
    largest = max(shapely.get_parts(area), key=lambda part: part.area, default=area)
    if not math.isclose(largest.area, _area(mesh, triangles), rel_tol=0.01, abs_tol=20):
        raise PlanError(
            f"The triangles of the flat face around {pose.position_mm} mm overlap or are torn."
            " Repair the mesh, or export it again"
        )
    return largest


def _face(name: str, pose: Pose, outlines: Sequence[shapely.Polygon]) -> Face:
    first, *islands = (_region(outline.exterior) for outline in outlines)
    holes = tuple(_region(ring) for outline in outlines for ring in outline.interiors)
    return Face(name=name, pose=pose, outline=first, islands=tuple(islands), holes=holes)


def _region(ring: shapely.LinearRing) -> FaceRegion:
    centre_mm = shapely.get_coordinates(ring.centroid)[0]
    radii_mm = np.linalg.norm(shapely.get_coordinates(ring.segmentize(1)) - centre_mm, axis=1)
    if np.ptp(radii_mm) < 0.1:
        centre_mm = centre_mm.round(2) + 0.0
        return FaceRegion(centre_mm=centre_mm.tolist(), diameter_mm=round(2 * radii_mm.mean(), 2))
    return FaceRegion(corners_mm=corners_of(ring))


def _bearing_name(normal: Array) -> str:
    if normal[2] > math.sqrt(0.5):
        return "top"
    return _COMPASS[round(math.atan2(normal[1], normal[0]) / (math.pi / 2)) % 4]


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
