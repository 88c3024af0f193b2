"""A mesh as it lies on the table: its flat faces, and what a ray meets."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray

from drivers.sim.arrays import Field, Transform, look_up
from drivers.sim.optics.kinematics import shift, turn
from drivers.sim.surface.designs import FACE_HEIGHT_MM, PartOutline, Point

_TURNS_UP = {
    "+z": ("x", 0),
    "-z": ("y", 180),
    "+y": ("x", 90),
    "-y": ("x", -90),
    "+x": ("y", -90),
    "-x": ("y", 90),
}
_LARGEST_MM = 2000
_COPLANAR_RAD = 1e-3
_FLAT_MM = 0.25
_NARROWEST_FACE_MM = 10.0
_MOST_FACES = 64
_MAP_PITCH_MM = 0.5
_MAP_REACH_MM = 3.0


@dataclass(frozen=True)
class MeshFile:
    """It lies with the middle of its bounding box on the table's axis."""

    path: Path
    mm_per_unit: float = 1.0
    up: str = "+z"
    """The mesh's axis that points upwards. Turning the part over turns it about the table's y."""
    height_mm: float = FACE_HEIGHT_MM
    """Of its lowest point, on a hidden stand."""
    sides: int = 1
    """Two if it is turned over for inspection, so that the underside gets flaws too."""


@dataclass(frozen=True)
class CutOutline(PartOutline):
    """An outline of any size, with holes of any shape."""

    cutouts_mm: tuple[tuple[Point, ...], ...] = ()

    def material(self) -> shapely.Geometry:
        return shapely.Polygon(self.corners_mm, self.cutouts_mm)

    def depth_inside_mm(self, x_mm: Field, y_mm: Field) -> Field:
        """Exact within a few millimetres of an edge."""
        depths, left, bottom = _depth_map(self)
        return look_up(depths, (x_mm - left) / _MAP_PITCH_MM, (y_mm - bottom) / _MAP_PITCH_MM)


@lru_cache(maxsize=_MOST_FACES)
def _depth_map(outline: CutOutline) -> tuple[Field, float, float]:
    from scipy.spatial import KDTree

    material = outline.material()
    left, bottom, right, top = material.envelope.buffer(2 * _MAP_REACH_MM).bounds
    x, y = np.meshgrid(np.arange(left, right, _MAP_PITCH_MM), np.arange(bottom, top, _MAP_PITCH_MM))
    edge = KDTree(shapely.get_coordinates(material.boundary.segmentize(0.04)))
    distance = edge.query(np.dstack([x, y]), distance_upper_bound=_MAP_REACH_MM)[0]
    sign = np.where(shapely.contains_xy(material, x, y), 1, -1)
    return (sign * np.minimum(distance, _MAP_REACH_MM)).astype(np.float32), left, bottom


@dataclass(frozen=True, eq=False)
class FlatFace:
    solid_from_face: Transform
    outline: CutOutline


class Solid:
    """Its origin is the middle of its bounding box, and z points up on its first side."""

    def __init__(self, file: MeshFile) -> None:
        import trimesh
        from embreex import mesh_construction, rtcore_scene
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        try:
            mesh = trimesh.load_mesh(file.path)
            mesh.merge_vertices(merge_tex=True, merge_norm=True)
        except Exception as error:  # Each of trimesh's readers fails in ways of its own.
            raise ValueError(f"cannot read the mesh {file.path}: {error}") from error
        if not len(mesh.faces) or max(mesh.extents) * file.mm_per_unit > _LARGEST_MM:
            raise ValueError(f"{file.path} is empty or over {_LARGEST_MM} mm. Check its units")
        mesh.vertices = mesh.vertices * file.mm_per_unit
        mesh.apply_transform(turn(*_TURNS_UP[file.up]))
        mesh.apply_translation(-mesh.bounds.mean(axis=0))
        if mesh.is_watertight and mesh.volume < 0:
            mesh.invert()
        self._centre_height_mm = file.height_mm + float(mesh.extents[2]) / 2
        self.corners_mm: Field = np.array(mesh.vertices)
        self.normals: Field = np.array(mesh.face_normals, np.float32)
        self._scene = rtcore_scene.EmbreeScene(robust=True)
        mesh_construction.TriangleMesh(self._scene, np.array(mesh.triangles, np.float32))

        pairs = mesh.face_adjacency[mesh.face_adjacency_angles < _COPLANAR_RAD]
        links = coo_array((np.ones(len(pairs)), pairs.T), shape=(len(mesh.faces),) * 2)
        group = connected_components(links, directed=False)[1]
        areas_mm2 = np.bincount(group, mesh.area_faces)
        self.faces: list[FlatFace] = []
        self.face_of_triangle = np.full(len(group), -1)
        for number in np.argsort(-areas_mm2, kind="stable")[: 4 * _MOST_FACES]:
            if areas_mm2[number] < _NARROWEST_FACE_MM**2 or len(self.faces) == _MOST_FACES:
                break
            if face := _flat_face(self.corners_mm, mesh.faces[group == number]):
                self.face_of_triangle[group == number] = len(self.faces)
                self.faces.append(face)

    def table_from_solid(self, side: int) -> Transform:
        """With the part exactly in place."""
        return shift(0, 0, self._centre_height_mm) @ turn("y", 180 * side)

    def cast(self, origins_mm: Field, directions: Field) -> tuple[NDArray[np.int32], Field]:
        """The triangle that each ray meets first, or −1, and how many directions away."""
        origins_mm, directions = np.broadcast_arrays(origins_mm, directions)
        rays = (
            np.array(each, np.float32, order="C").reshape(-1, 3)
            for each in (origins_mm, directions)
        )
        found = self._scene.run(*rays, output=1)
        shape = directions.shape[:-1]
        return found["primID"].reshape(shape), found["tfar"].reshape(shape)

    def blocks(self, origins_mm: Field, directions: Field) -> NDArray[np.bool_]:
        return self.cast(origins_mm, directions)[0] >= 0


@lru_cache(maxsize=2)
def solid_of(file: MeshFile) -> Solid:
    """Raises ValueError for a file that holds no usable mesh."""
    return Solid(file)


def _flat_face(vertices_mm: Field, triangles: NDArray[np.int64]) -> FlatFace | None:
    a, b, c = vertices_mm[triangles].transpose(1, 0, 2)
    normal = np.cross(b - a, c - a).sum(axis=0)
    points_mm = vertices_mm[np.unique(triangles)]
    if not normal.any():
        return None
    normal /= np.linalg.norm(normal)
    if np.ptp(points_mm @ normal) > 2 * _FLAT_MM:
        return None
    along = np.cross(np.eye(3)[np.argmin(np.abs(normal))], normal)
    along /= np.linalg.norm(along)
    solid_from_face = np.eye(4)
    solid_from_face[:3, :3] = axes = np.column_stack([along, np.cross(normal, along), normal])
    local_mm = points_mm @ axes
    solid_from_face[:3, 3] = axes @ (local_mm.min(axis=0) + local_mm.max(axis=0)) / 2

    edges = np.sort(triangles[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2), axis=1)
    _, first, uses = np.unique(edges @ (len(vertices_mm), 1), return_index=True, return_counts=True)
    rim_mm = (vertices_mm[edges[first[uses == 1]]] - solid_from_face[:3, 3]) @ axes[:, :2]
    area = shapely.build_area(shapely.multilinestrings(rim_mm.round(6))).simplify(0.005)
    if area.buffer(-_NARROWEST_FACE_MM / 2).is_empty:
        return None
    polygon = max(shapely.get_parts(area), key=lambda part: part.area)
    outer, *inner = (tuple(ring.coords) for ring in shapely.get_rings(polygon))
    return FlatFace(solid_from_face, CutOutline(outer, (), tuple(inner)))
