"""Seeded parts of any shape, from a CAD file: bowed, twisted, painted and flawed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely
import trimesh
from scipy.spatial import KDTree

from tests.second_opinion.flaws import FLAWS
from tests.second_opinion.parts import (
    FAR_FROM_EDGE_MM,
    WAVES,
    Part,
    Texture,
    flaw_share,
    wave_numbers_per_mm,
    waves_of,
)

_STEP_TOLERANCES = {"tol_linear": 0.004, "tol_angular": 0.05}
"""Four or five times as fine as the inspector's."""
_SHARP_RAD = np.radians(30)
_LONGEST_MM, _BESIDE_EDGE_MM = 25, 3
"""Of a triangle's sides. A bow then sags by a few micrometres between corners."""
_BUILD_UP_REACH_MM = 7
_LARGE_MM = 400
_ENDS_ASTRAY_MM = 5
_NEAR_BORDER_MM = 5
_SPARE_PAINT_MM = 5
_DUST_PER_MM2 = (1e-4, 6e-4)


def _unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def read_corners(file, mm_per_unit):
    """By triangle and corner: the place, then the normal. A STEP file's are its surfaces' own."""
    if file.suffix.lower() in (".step", ".stp"):
        scene = trimesh.load_scene(file, **_STEP_TOLERANCES)
        placed = map(scene.graph.get, scene.graph.nodes_geometry)
        pieces = [(scene.geometry[name], pose, 1000) for pose, name in placed]
    else:
        mesh = trimesh.graph.smooth_shade(trimesh.load_mesh(file), _SHARP_RAD, facet_minarea=None)
        pieces = [(mesh, np.eye(4), mm_per_unit)]
    corners = []
    for mesh, pose, scale in pieces:
        normals = mesh.vertex_normals[mesh.faces]
        # A surface's normal may point into the material, but its triangles never do.
        normals *= np.where(np.einsum("ncx,nx->nc", normals, mesh.face_normals) < 0, -1, 1)[
            ..., None
        ]
        places_mm = scale * trimesh.transform_points(mesh.vertices, pose)[mesh.faces]
        corners.append(np.dstack([places_mm, normals @ pose[:3, :3].T]))
    corners = np.concatenate(corners)
    # Triangles collapse at a surface's pole, and would pass for sharp edges.
    sides_mm = np.linalg.norm(corners[..., :3] - np.roll(corners[..., :3], 1, axis=1), axis=2)
    return corners[sides_mm.min(axis=1) > 1e-3]


def subdivided(corners, longest_mm):
    """Halves each side that is longer than allowed at its middle.

    That depends on the side alone, so its two triangles are cut alike and no crack opens.
    """
    done = []
    while len(corners):
        places_mm = corners[..., :3]
        ahead_mm = np.roll(places_mm, -1, axis=1)
        sides_mm = np.linalg.norm(ahead_mm - places_mm, axis=2)
        sides_mm[sides_mm <= longest_mm((places_mm + ahead_mm) / 2, sides_mm)] = 0
        cut = sides_mm.any(axis=1)
        done.append(corners[~cut])
        order = (sides_mm[cut].argmax(axis=1)[:, None] + np.arange(3)) % 3
        start, end, apex = np.take_along_axis(corners[cut], order[..., None], 1).swapaxes(0, 1)
        middle = (start + end) / 2
        corners = np.r_[np.stack([start, middle, apex], 1), np.stack([middle, end, apex], 1)]
    return np.concatenate(done)


class _SharpEdges:
    def __init__(self, mesh):
        sharp = mesh.face_adjacency_edges[mesh.face_adjacency_angles > _SHARP_RAD]
        free = mesh.edges[trimesh.grouping.group_rows(mesh.edges_sorted, require_count=1)]
        starts_mm, ends_mm = mesh.vertices[np.r_[sharp, free]].swapaxes(0, 1)
        counts = np.ceil(np.linalg.norm(ends_mm - starts_mm, axis=1)).astype(int)
        self._steps_mm = np.repeat((ends_mm - starts_mm) / counts[:, None], counts, axis=0)
        taken = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts) + 0.5
        self._tree = KDTree(np.repeat(starts_mm, counts, axis=0) + taken[:, None] * self._steps_mm)

    def way_to(self, points_mm):
        """From the nearest edge, then its length. Far from any, the way is nothing."""
        distances_mm, nearest = self._tree.query(points_mm, distance_upper_bound=FAR_FROM_EDGE_MM)
        near, ways_mm = np.isfinite(distances_mm), np.zeros(points_mm.shape)
        step_mm, way_mm = (
            self._steps_mm[nearest[near]],
            points_mm[near] - self._tree.data[nearest[near]],
        )
        along = (way_mm * step_mm).sum(axis=1) / (step_mm**2).sum(axis=1)
        ways_mm[near] = way_mm - along.clip(-0.5, 0.5)[:, None] * step_mm
        lengths_mm = np.where(near, np.linalg.norm(ways_mm, axis=-1), FAR_FROM_EDGE_MM)
        return np.concatenate([ways_mm, lengths_mm[..., None]], axis=-1)


@dataclass(frozen=True)
class Shape:
    cad: np.ndarray
    """As `read_corners` gives it."""
    is_inspected: Callable
    """For points of the CAD: whether every limit holds there."""

    @cached_property
    def mesh(self):
        mesh = trimesh.Trimesh(**trimesh.triangles.to_kwargs(self.cad[..., :3]), process=False)
        mesh.merge_vertices(digits_vertex=3)
        return mesh

    @cached_property
    def corners(self):
        """Of triangles that are small enough to bend: the place, the normal and `from_edge_mm`."""
        edges = _SharpEdges(self.mesh)

        def longest_mm(middles_mm, sides_mm):
            allowed_mm = np.full(sides_mm.shape, _LONGEST_MM, float)
            asked = (sides_mm > _BESIDE_EDGE_MM) & (sides_mm <= _LONGEST_MM)
            beyond_mm = edges.way_to(middles_mm[asked])[:, 3] - _BUILD_UP_REACH_MM
            allowed_mm[asked] = (2 * beyond_mm).clip(_BESIDE_EDGE_MM)
            return allowed_mm

        corners = subdivided(self.cad, longest_mm)
        return np.dstack([corners, edges.way_to(corners[..., :3])])

    def holds(self, outline, part_from_flaw):
        """Whether all of an outline, laid on the surface along the flaw's z, is inspected."""
        flat_mm = shapely.get_coordinates(outline.boundary.segmentize(1))
        above_mm = trimesh.transform_points(
            np.c_[flat_mm, np.full(len(flat_mm), 2)], part_from_flaw
        )
        down = np.tile(-part_from_flaw[:3, 2], (len(flat_mm), 1))
        hits_mm, _, faces = self.mesh.ray.intersects_location(above_mm, down, multiple_hits=False)
        return (
            len(faces) == len(flat_mm)
            # On a steeper slant, the flaw would be over 15% longer than its truth says.
            and (self.mesh.face_normals[faces] @ down[0] < -0.87).all()
            and self.is_inspected(hits_mm).all()
        )


def _place(rng, shape, flaw):
    """Anywhere that is inspected, and one time in four beside its border or a tight bend."""
    near_border, areas_mm2 = rng.random() < 0.25, shape.mesh.area_faces
    chosen = shape.cad[rng.choice(len(areas_mm2), 2000, p=areas_mm2 / areas_mm2.sum())]
    spots = np.einsum("nc,ncx->nx", rng.dirichlet(np.ones(3), len(chosen)), chosen)
    for spot in spots[shape.is_inspected(spots[:, :3])]:
        pose, normal = np.eye(4), _unit(spot[3:])
        along = _unit(np.cross(normal, rng.standard_normal(3)))
        pose[:3] = np.transpose([along, np.cross(normal, along), normal, spot[:3]])
        if shape.holds(flaw.core, pose) and not (
            near_border and shape.holds(flaw.core.buffer(_NEAR_BORDER_MM), pose)
        ):
            return pose
    raise ValueError(f"The inspected surface has no room for {flaw.truth}")


class _Form:
    """Bow and twist: along each axis, a shift that is quadratic in the other two."""

    def __init__(self, rng, mesh, span_mm):
        """From peak to valley it spans this much, mostly along the part's shortest axis."""
        self._centre_mm, bends = mesh.bounds.mean(axis=0), rng.uniform(-1, 1, (3, 3, 3))
        for axis, bend in enumerate(bends):
            bend[axis], bend[:, axis] = 0, 0
            bend *= 1 if axis == mesh.extents.argmin() else 0.3
        self._bends, self._mean_mm = bends + bends.swapaxes(1, 2), 0
        sample_mm = np.r_[mesh.vertices, trimesh.sample.sample_surface(mesh, 5000, seed=0)[0]]
        self._bends *= span_mm / np.ptp(self.moved(sample_mm) - sample_mm, axis=0).max()
        self._mean_mm = (self.moved(sample_mm) - sample_mm)[-5000:].mean(axis=0)

    def _rates(self, points_mm):
        """Of the shift along each axis, by each axis."""
        rates = (points_mm - self._centre_mm) @ self._bends.reshape(9, 3).T
        return rates.reshape(*points_mm.shape, 3)

    def moved(self, points_mm):
        shifts_mm = np.einsum(
            "...ij,...j->...i", self._rates(points_mm), points_mm - self._centre_mm
        )
        return points_mm + shifts_mm / 2 - self._mean_mm

    def turned(self, points_mm, normals):
        """To first order in the rates, which are about a hundredth."""
        return _unit(normals - np.einsum("...ij,...i->...j", self._rates(points_mm), normals))


def _with_flaw(corners, flaw, flaw_from_part):
    def local(points_mm):
        return np.moveaxis(points_mm @ flaw_from_part[:3, :3].T + flaw_from_part[:3, 3], -1, 0)

    def longest_mm(middles_mm, _sides_mm):
        away_mm = np.linalg.norm(local(middles_mm), axis=0) - flaw.truth["length_mm"]
        return np.maximum(away_mm / 2, max(flaw.detail_mm / 6, flaw.truth["length_mm"] / 30))

    if "height_um" in flaw.truth:
        corners = subdivided(corners, longest_mm)
        along, across, depth_mm = local(corners[..., :3])
        heights_mm = flaw.height_mm(along, across) * flaw_share(depth_mm)
        corners[..., :3] += heights_mm[..., None] * flaw_from_part[2, :3]
    return corners


def make_shaped(shape, seed, paint, kind=None, grade=None):
    """Relief of a few hundredths of a millimetre, such as waviness, only tilts the normals."""
    rng, mesh = np.random.default_rng([seed, 0]), shape.mesh
    flaw = FLAWS[kind](rng, grade)
    part_from_flaw = _place(rng, shape, flaw) if kind else np.eye(4)
    truth = {
        "seed": seed,
        "defective": kind is not None and grade != "tolerable",
        "paint": paint,
        "orange_peel_mrad": rng.uniform(0.4, 3),
        "waviness_mrad": rng.uniform(0.2, 1),
        "form_mm": rng.uniform(0.3, 1) * (2 if mesh.extents.max() > _LARGE_MM else 1),
        "build_up_um": rng.uniform(8, 16),
        "flaw": kind
        and {
            "kind": kind,
            "grade": grade,
            "point_mm": part_from_flaw[:3, 3].tolist(),
            "along": part_from_flaw[:3, 0].tolist(),
            "normal": part_from_flaw[:3, 2].tolist(),
            **flaw.truth,
        },
    }
    form = _Form(rng, mesh, truth["form_mm"])
    places_mm, normals, from_edge_mm = np.split(shape.corners, [3, 6], axis=2)
    corners = np.dstack([form.moved(places_mm), form.turned(places_mm, normals), from_edge_mm])
    part_from_flaw[:3, 3] = form.moved(part_from_flaw[:3, 3])
    flaw_from_part = np.linalg.inv(part_from_flaw)

    # A third of a wave's mean square slope is along the normal, where it tilts nothing.
    slope_mrad, headings = truth["waviness_mrad"] * 1.5**0.5, _unit(rng.standard_normal((WAVES, 3)))
    waves = waves_of(
        wave_numbers_per_mm(rng), headings, rng.uniform(0, 2 * np.pi, WAVES), slope_mrad
    )
    bounds_mm = np.add(mesh.bounds, [[-_SPARE_PAINT_MM], [_SPARE_PAINT_MM]])
    dust_per_mm2, textures = rng.uniform(*_DUST_PER_MM2), []
    for axes in ((0, 1), (0, 2), (1, 2)):
        specks = int(dust_per_mm2 * mesh.extents[list(axes)].prod())
        textures.append(Texture.drawn(rng, axes, bounds_mm, truth["orange_peel_mrad"], specks))
    return Part(
        truth,
        *np.split(_with_flaw(corners, flaw, flaw_from_part), [3, 6], axis=2),
        flaw,
        flaw_from_part,
        waves,
        textures,
        build_up_mm=(truth["build_up_um"] / 1000, rng.uniform(2.2, 2.8), rng.uniform(2.2, 2.8)),
        turn_deg=min(1.5, np.degrees(2 * _ENDS_ASTRAY_MM / mesh.scale)),
    )
