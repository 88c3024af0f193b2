"""Smooth patches that are flat as a whole, and so need no heights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import shapely

from cell.commissioning.planning.cutting.regions import region_of
from cell.commissioning.planning.cutting.samples import sample
from cell.commissioning.planning.cutting.visibility import UNSEEN, sides_of
from cell.configuration.faces import Face
from cell.configuration.schema import Pose
from cell.control.paths import PlanError
from cell.geometry.mesh import Mesh
from cell.geometry.transforms import Array, inverse, transform_points, unit

FLAT_MM = 0.15
"""Further off its plane, a point moves by over half a pixel between slanting views."""
_FLAT_DEG = 1.0
_LEVEL_MM = 0.02
_BESIDE_MM = 60
_SAMPLES = 100
_LEAST_BACK_MM2 = 175


@dataclass(frozen=True, eq=False)
class Flat:
    side: int
    triangles: Array
    pose: Array
    outline: shapely.Polygon

    def is_beside(self, other: "Flat") -> bool:
        """In the same plane, and near enough for one view to show both."""
        from_other = inverse(self.pose) @ other.pose
        rim_mm = transform_points(from_other, shapely.get_coordinates(other.outline.exterior))
        if self.side != other.side or from_other[2, 2] < 0 or abs(rim_mm[:, 2]).max() > _LEVEL_MM:
            return False
        # One that lies in a hole of the other would be lost with that hole.
        filled = shapely.Polygon(self.outline.exterior), shapely.Polygon(rim_mm[:, :2])
        return bool(0 < shapely.distance(*filled) < _BESIDE_MM)


def is_flat(mesh: Mesh, triangles: Array) -> bool:
    areas_mm2 = mesh.areas_mm2[triangles]
    normal = areas_mm2 @ mesh.normals[triangles] / areas_mm2.sum()
    if np.linalg.norm(normal) < math.cos(math.radians(_FLAT_DEG)):
        return False
    return bool(np.ptp(mesh.triangles_mm[triangles] @ unit(normal)) <= 2 * FLAT_MM)


def open_flat(lying: Sequence[Mesh], triangles: Array) -> Flat | None:
    """A flat patch on the side that shows most of it, unless none shows half."""
    mesh = lying[0]
    samples = sample(mesh, triangles, _SAMPLES)
    sides = sides_of(lying, samples.points_mm, samples.normals)
    is_hidden = (sides == UNSEEN).all() and not mesh.is_sheet and samples.area_mm2 > _LEAST_BACK_MM2
    if is_hidden and (sides_of(lying, samples.points_mm, -samples.normals) != UNSEEN).mean() > 0.5:
        raise PlanError(
            f"The flat face around {_pose_of(mesh, triangles).position_mm} mm shows only"
            " its back. Repair the mesh, or export it as a closed solid"
        )
    if (sides == UNSEEN).mean() > 0.5:
        return None
    side = int(np.bincount(sides[sides != UNSEEN]).argmax())
    pose = _pose_of(lying[side], triangles)
    return Flat(side, triangles, pose.matrix(), _outline(lying[side], triangles, pose))


def in_one_plane(flats: Sequence[Flat]) -> list[list[Flat]]:
    """Those that can share their views, and so are one face."""
    groups: list[list[Flat]] = []
    for flat in flats:
        beside = [group for group in groups if any(flat.is_beside(each) for each in group)]
        groups = [group for group in groups if group not in beside]
        groups.append([*chain(*beside), flat])
    return groups


def flat_face(mesh: Mesh, group: Sequence[Flat]) -> Face:
    pose = _pose_of(mesh, np.concatenate([each.triangles for each in group]))
    outlines = [_outline(mesh, each.triangles, pose) for each in group]
    first, *islands = (region_of(outline.exterior) for outline in outlines)
    holes = tuple(region_of(ring) for outline in outlines for ring in outline.interiors)
    return Face(name="flat", pose=pose, outline=first, islands=tuple(islands), holes=holes)


def facing(normal: Array) -> tuple[float, float, float]:
    """A face's rotation. A level one has the table's x and y; any other has y uphill."""
    tilt_deg = round(math.degrees(math.atan2(math.hypot(*normal[:2]), normal[2])), 3)
    turn_deg = round(math.degrees(math.atan2(normal[0], -normal[1])), 3) if tilt_deg > 0.01 else 0
    return (tilt_deg if tilt_deg > 0.01 else 0, 0, turn_deg + 0.0)


def _pose_of(mesh: Mesh, triangles: Array) -> Pose:
    """The origin is its middle."""
    rotation_deg = facing(unit(mesh.areas_mm2[triangles] @ mesh.normals[triangles]))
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
    if not math.isclose(largest.area, mesh.areas_mm2[triangles].sum(), rel_tol=0.01, abs_tol=20):
        raise PlanError(
            f"The triangles of the flat face around {pose.position_mm} mm overlap or are torn."
            " Repair the mesh, or export it again"
        )
    return largest
