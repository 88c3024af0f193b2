"""Reading a part's mesh from a file that cannot be trusted."""

import io
import re
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely

from cell.geometry.mesh import SIZES_MM, Mesh, MeshError
from cell.geometry.transforms import Array, from_euler, transform_points
from models.data.images import DataError, read_limited

if TYPE_CHECKING:
    import trimesh

MAX_TRIANGLES = 1_000_000
MAX_FILE_MB = 200
KEPT_TRIANGLES = 40_000
"""A finer mesh is made coarser, so that it fits in a recipe."""
_FORMATS = ("step", "stp", "3mf", "stl", "obj", "ply")
_STEP_TOLERANCES: dict[str, Any] = {"tol_linear": 0.02, "tol_angular": 0.2}
_STL_HEADER_BYTES, _STL_TRIANGLE_BYTES = 84, 50
_PLY_HEADER_BYTES = 10_000
_3MF_BYTES = 150
"""The most that a triangle and its share of the vertices take, unpacked."""
_ROTATIONS_UP_DEG = {
    "+x": (0, -90, 0),
    "-x": (0, 90, 0),
    "+y": (90, 0, 0),
    "-y": (-90, 0, 0),
    "+z": (0, 0, 0),
    "-z": (0, 180, 0),
}


def states_units(path: Path) -> bool:
    return path.suffix.lower() in (".step", ".stp", ".3mf")


def read_mesh(path: Path, units: str, mm_per_unit: float, up: str, height_mm: float) -> Mesh:
    """With the axis `up` upwards, centred on the table's axis and resting at this height."""
    loaded = _load(path)
    if states_units(path):
        units, mm_per_unit = "its own units", 1
    size_mm = loaded.extents * mm_per_unit
    if not SIZES_MM[0] <= size_mm.max() <= SIZES_MM[1]:
        raise MeshError(
            f"In {units}, {path.name} measures {'×'.join(f'{mm:.4g}' for mm in size_mm)} mm."
            f" A part is {SIZES_MM[0]}–{SIZES_MM[1]} mm long: check --units"
        )
    loaded.vertices = loaded.vertices * mm_per_unit
    loaded.merge_vertices(merge_tex=True, merge_norm=True, digits_vertex=3)
    if not loaded.is_winding_consistent:
        raise MeshError(
            f"Some triangles of {path.name} face inwards. Repair it, or export it again"
        )
    if len(loaded.faces) > KEPT_TRIANGLES:
        loaded = loaded.simplify_quadric_decimation(face_count=KEPT_TRIANGLES)
    corners = np.array(loaded.faces)
    corners = corners[(corners != np.roll(corners, 1, axis=1)).all(axis=1)]
    table_from_file = from_euler(_ROTATIONS_UP_DEG[up])
    vertices_mm = transform_points(table_from_file, loaded.vertices)
    low_mm, high_mm = vertices_mm.min(axis=0), vertices_mm.max(axis=0)
    table_from_file[:3, 3] -= (*(low_mm + high_mm)[:2] / 2, low_mm[2] - height_mm)
    vertices_mm += table_from_file[:3, 3]
    mesh = Mesh(vertices_mm, corners, table_from_file=table_from_file)
    is_closed = (mesh.edges[1][:, 0] != mesh.edges[1][:, 1]).all()
    volume = np.einsum("n,nc,nc->", mesh.areas_mm2, mesh.normals, mesh.triangles_mm[:, 0])
    if is_closed and volume < 0:
        return Mesh(vertices_mm, corners[:, ::-1], table_from_file=table_from_file)
    return mesh


def read_surfaces(path: Path, mm_per_unit: float, table_from_file: Array) -> Mesh:
    """Some of a part's surfaces, exported in the part's own frame, laid where the part lies."""
    loaded = _load(path)
    vertices_mm = loaded.vertices * (1 if states_units(path) else mm_per_unit)
    return Mesh(transform_points(table_from_file, vertices_mm), np.array(loaded.faces))


def _load(path: Path) -> "trimesh.Trimesh":
    import trimesh  # It takes half a second, which a starting daemon seldom needs to spend.

    kind = path.suffix.lower().lstrip(".")
    if kind not in _FORMATS:
        raise MeshError(f"{path} is not a STEP, 3MF, STL, OBJ or PLY file. Export the part as one")
    try:
        content = read_limited(path, MAX_FILE_MB)
    except DataError as error:
        raise MeshError(f"{error}. Check the path, or export it more coarsely") from None
    try:
        _require_few_enough(path, _faces_declared(content, kind))
        file = io.BytesIO(_triangulated(content) if kind == "obj" else content)
        tolerances = _STEP_TOLERANCES if kind in ("step", "stp") else {}
        scene = trimesh.load_scene(file, kind, process=False, skip_materials=True, **tolerances)
        mesh: trimesh.Trimesh = (
            scene.convert_units("mm") if states_units(path) else scene
        ).to_mesh()
        _require_few_enough(path, len(mesh.faces))
        is_sound = mesh.triangles.shape[1:] == (3, 3) and np.isfinite(mesh.vertices).all()
    except MeshError:
        raise
    except Exception:  # Each of trimesh's readers fails in ways of its own.
        is_sound = False
    if not is_sound or not len(mesh.faces):
        raise MeshError(f"{path} holds no sound triangles. Export it again as {kind.upper()}")
    return mesh


def _faces_declared(content: bytes, kind: str) -> int:
    """Parsing takes many times the file's size in memory, so this comes first."""
    if kind in ("step", "stp"):
        return 0
    if kind == "3mf":
        return (
            sum(each.file_size for each in zipfile.ZipFile(io.BytesIO(content)).filelist)
            // _3MF_BYTES
        )
    if kind == "obj":
        return content.count(b"\nf ")
    if kind == "ply":
        stated = re.search(rb"element face (\d{1,12})", content[:_PLY_HEADER_BYTES])
        return int(stated[1]) if stated else 0
    count = int.from_bytes(content[_STL_HEADER_BYTES - 4 : _STL_HEADER_BYTES], "little")
    is_binary = len(content) == _STL_HEADER_BYTES + count * _STL_TRIANGLE_BYTES
    return count if is_binary else content.count(b"endfacet")


def _require_few_enough(path: Path, triangles: int) -> None:
    if triangles > MAX_TRIANGLES:
        raise MeshError(
            f"{path} has {triangles:,} triangles, over the limit of {MAX_TRIANGLES:,}."
            " Export it more coarsely"
        )


def _triangulated(obj: bytes) -> bytes:
    """Readers cut a polygon into a fan, which spills out of a concave one."""
    lines, vertices = obj.splitlines(), []
    for number, (key, *words) in enumerate(line.split() or [b""] for line in lines):
        if key == b"v":
            vertices.append(list(map(float, words[:3])))
        elif key == b"f" and len(words) > 3:
            indices = [int(word.split(b"/")[0]) for word in words]
            corners = np.array([vertices[index - (index > 0)] for index in indices])
            corners -= corners.mean(axis=0)
            normal = np.cross(corners, np.roll(corners, -1, axis=0)).sum(axis=0)
            edges = np.roll(corners, -1, axis=0) - corners
            if (np.cross(edges, np.roll(edges, -1, axis=0)) @ normal >= 0).all():
                continue
            along = edges[np.vecdot(edges, edges).argmax()]
            flat = corners @ np.array([along, np.cross(normal, along) / np.linalg.norm(normal)]).T
            cut = shapely.constrained_delaunay_triangles(shapely.Polygon(flat))
            places = shapely.get_coordinates(shapely.orient_polygons(cut)).reshape(-1, 4, 1, 2)
            triangles = np.abs(places[:, :3] - flat).sum(axis=-1).argmin(axis=-1)
            lines[number] = b"\n".join(b"f " + b" ".join(words[n] for n in t) for t in triangles)
    return b"\n".join(lines)
