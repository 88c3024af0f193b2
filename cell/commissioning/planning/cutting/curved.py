"""Shares a smooth patch out among overlapping charts.

Whose a point is follows from its triangle, its normal and one ray, so that outlines can be traced
through triangles of any size.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
import shapely
from scipy.spatial import KDTree

from cell.commissioning.planning.cutting.axes import choose_axes
from cell.commissioning.planning.cutting.flat import facing
from cell.commissioning.planning.cutting.regions import corners_of, regions_of, simplified, trace
from cell.commissioning.planning.cutting.samples import Samples
from cell.commissioning.planning.cutting.visibility import sides_of
from cell.configuration.faces import MOST_REGIONS, CurvedSurface, Face, FaceRegion
from cell.configuration.schema import Pose
from cell.geometry.mesh import Mesh
from cell.geometry.transforms import Array, from_euler, inverse, transform_points

LEAST_FACE_MM2 = 8.0
NOBODY = -1
_OWN_COS = math.cos(math.radians(38))
_CHART_DEG = 60.0
_CHART_COS = math.cos(math.radians(_CHART_DEG))
_FAVOUR_RAD = math.radians(8)
_OVERLAP_MM, _WIDE_OVERLAP_MM, _WIDE_FROM_MM2 = 20.0, 30.0, 20_000
_SEAM_MM = 0.3
"""By which a face's own area reaches into its neighbours', so that rounding leaves no gap."""
_SPARE_MM = 0.7
"""By which a chart reaches into the edge margin, since resampling wears its rim away."""
_TOLERANCE_MM = 0.08
_HEADROOM_MM = 0.5
_NODES = 100_000
_STEPS_MM = (0.4, 2.0)
_ROUNDS = 3
_RIM_STEP_MM = 0.3


@dataclass(frozen=True, eq=False)
class _Claim:
    """A chart to be: what is first met along an axis from a height, on connected triangles."""

    axis: Array
    top_mm: float
    holds: Array
    """For each of the mesh's triangles."""
    favour_rad: float


class Patch:
    """Triangles that no sharp edge divides, as they lie on one side."""

    def __init__(self, lying: Sequence[Mesh], side: int, triangles: Array, rim_mm: float) -> None:
        self._lying, self._side, self._mesh, self._rim_mm = lying, side, lying[side], rim_mm
        self._holds = np.zeros(len(self._mesh.corners), bool)
        self._holds[triangles] = True
        ends, sides = self._mesh.edges
        rim = self._mesh.sharp_edges & self._holds[sides].any(axis=1)
        lines_mm = self._mesh.vertices_mm[ends[rim]]
        counts = np.ceil(np.linalg.norm(np.diff(lines_mm, axis=1)[:, 0], axis=1) / _RIM_STEP_MM)
        line = np.repeat(np.arange(len(counts)), counts.astype(int))
        along = (np.arange(len(line)) - (np.cumsum(counts) - counts)[line] + 0.5) / counts[line]
        self._rim = KDTree(np.einsum("kn,nkc->nc", [1 - along, along], lines_mm[line]))

    def on_rim(self, points_mm: Array, nearer_mm: float = 0) -> Array:
        reach_mm = max(self._rim_mm - nearer_mm, 0)
        return np.asarray(self._rim.query(points_mm, distance_upper_bound=reach_mm)[0] < np.inf)

    def faces(self, samples: Samples) -> tuple[list[Face], Array]:
        """For samples off the rim. Also returns the face that owns each, or NOBODY."""
        claims = self._claims(samples)
        leans_rad = np.array([self._lean_rad(claim, samples) for claim in claims])
        faces = []
        for number in range(len(claims)):
            won = np.isfinite(leans_rad[number]) & (leans_rad.argmin(axis=0) == number)
            if won.any() and (face := self._face(claims, number, samples[won])):
                faces.append((face, np.minimum(leans_rad[number], math.pi)))
        # The faces as they are written have the last word.
        owners, least_rad = np.full(len(samples.triangles), NOBODY), np.array(np.inf)
        for number, (face, lean_rad) in enumerate(faces):
            won = _owns(self._mesh, face, samples.points_mm) & (lean_rad < least_rad)
            owners[won], least_rad = number, np.where(won, lean_rad, least_rad)
        return [face for face, _ in faces], owners

    def _claims(self, samples: Samples) -> list[_Claim]:
        """Further rounds are for what the part hides along the first round's axes."""
        claims: list[_Claim] = []
        left = samples
        for _ in range(_ROUNDS):
            if left.area_mm2 < LEAST_FACE_MM2:
                break
            axes = list(choose_axes(left.normals, np.full(len(left.normals), left.each_mm2)))
            leans_rad = [_angle_rad(left.normals, axis) - _FAVOUR_RAD * peak for axis, peak in axes]
            nearest = np.argmin(leans_rad, axis=0)
            new = [
                claim
                for number, (axis, is_peak) in enumerate(axes)
                for claim in self._along(axis, is_peak, left[nearest == number], samples)
            ]
            for claim in new:
                left = left[np.isinf(self._lean_rad(claim, left))]
            claims += new
        takes = [np.isfinite(self._lean_rad(claim, samples)) for claim in claims]
        takers, kept = np.sum(takes, axis=0), []
        for number in np.argsort([each.sum() for each in takes], kind="stable"):
            if (takes[number] & (takers == 1)).sum() * samples.each_mm2 < LEAST_FACE_MM2:
                takers -= takes[number]
            else:
                kept.append(claims[number])
        # No two may lean exactly alike, or rounding would speckle a flat area between them.
        return [replace(c, favour_rad=c.favour_rad + 1e-4 * n) for n, c in enumerate(kept)]

    def _along(self, axis: Array, is_peak: bool, own: Samples, every: Samples) -> Iterator[_Claim]:
        mesh = self._mesh
        leaning = self._holds & (mesh.normals @ axis > _CHART_COS)
        piece = mesh.groups(leaning[mesh.edges[1]].all(axis=1) & ~mesh.sharp_edges)
        own = own[leaning[own.triangles] & (own.normals @ axis > _OWN_COS)]
        areas_mm2 = np.bincount(piece[own.triangles]) * own.each_mm2
        for number in np.flatnonzero(areas_mm2 >= LEAST_FACE_MM2):
            holds, its_mm = piece == number, own.points_mm[piece[own.triangles] == number]
            around_mm = every.points_mm[holds[every.triangles]]
            low_mm, high_mm = its_mm.min(axis=0) - _OVERLAP_MM, its_mm.max(axis=0) + _OVERLAP_MM
            around_mm = around_mm[((around_mm > low_mm) & (around_mm < high_mm)).all(axis=1)]
            top_mm = float((around_mm @ axis).max()) + _HEADROOM_MM
            yield _Claim(axis, top_mm, holds, _FAVOUR_RAD * is_peak)

    def _lean_rad(self, claim: _Claim, samples: Samples) -> Array:
        """Less the claim's favour, and infinite where it cannot own the point."""
        leans_rad = np.full(len(samples.triangles), np.inf)
        near = np.flatnonzero(
            claim.holds[samples.triangles] & (samples.normals @ claim.axis > _OWN_COS)
        )
        points_mm = samples.points_mm[near]
        below_mm = claim.top_mm - points_mm @ claim.axis
        met_mm = self._mesh.cast(points_mm + below_mm[:, None] * claim.axis, -claim.axis)[1]
        near = near[abs(met_mm - below_mm) < 0.02]
        leans_rad[near] = _angle_rad(samples.normals[near], claim.axis) - claim.favour_rad
        return leans_rad

    def _face(self, claims: Sequence[_Claim], number: int, won: Samples) -> Face | None:
        claim = claims[number]
        overlap_mm = _WIDE_OVERLAP_MM if won.area_mm2 > _WIDE_FROM_MM2 else _OVERLAP_MM
        pose = _pose_around(claim.axis, won.points_mm)
        matrix = pose.matrix()
        top_mm = round(claim.top_mm - float(claim.axis @ matrix[:3, 3]), 2)

        def met(places_mm: Array) -> tuple[Array, Samples]:
            """Which places are on the chart, and the surface there."""
            starts_mm = transform_points(matrix, places_mm) + top_mm * matrix[:3, 2]
            triangles, down_mm = self._mesh.cast(starts_mm, -matrix[:3, 2])
            which = np.flatnonzero((triangles >= 0) & claim.holds[triangles])
            points_mm = starts_mm[which] - down_mm[which, None] * matrix[:3, 2]
            normals = self._mesh.smooth_normals(triangles[which], points_mm)
            fit = (normals @ claim.axis > _CHART_COS) & ~self.on_rim(points_mm, _SPARE_MM)
            return which[fit], Samples(triangles[which], points_mm, normals, 0)[fit]

        def wins(on: Samples) -> Array:
            lean_rad = _angle_rad(on.normals, claim.axis) - claim.favour_rad
            which = np.flatnonzero(on.normals @ claim.axis > _OWN_COS)
            which = which[~self.on_rim(on.points_mm[which], -0.9 * _SEAM_MM)]
            for other in claims:
                if other is not claim:
                    rival = on.normals[which] @ other.axis > np.cos(
                        lean_rad[which] + other.favour_rad
                    )
                    asked = which[rival]
                    lost = asked[self._lean_rad(other, on[asked]) < lean_rad[asked]]
                    which = np.setdiff1d(which, lost, assume_unique=True)
            sides = sides_of(self._lying, on.points_mm[which], on.normals[which], self._side)
            return np.asarray(which[sides == self._side])

        def on_chart(places_mm: Array) -> Array:
            return _mask(len(places_mm), met(places_mm)[0])

        def is_own(places_mm: Array) -> Array:
            which, on = met(places_mm)
            return _mask(len(places_mm), which[wins(on)])

        local_mm = (won.points_mm - matrix[:3, 3]) @ matrix[:3, :2]
        reach_mm = overlap_mm + 3 * math.sqrt(won.each_mm2)
        held_mm = (self._mesh.triangles_mm[claim.holds].reshape(-1, 3) - matrix[:3, 3]) @ matrix[
            :3, :2
        ]
        nodes_mm, step_mm = _nodes(
            np.maximum(local_mm.min(axis=0) - reach_mm, held_mm.min(axis=0)),
            np.minimum(local_mm.max(axis=0) + reach_mm, held_mm.max(axis=0)),
        )
        shape = nodes_mm.shape[:2]
        which, on = met(nodes_mm.reshape(-1, 2))
        heights_mm = np.full(shape, np.nan)
        heights_mm.flat[which] = on.points_mm @ claim.axis
        within = np.pad(np.ones(np.subtract(shape, 2), bool), 1)
        chart = trace(on_chart, nodes_mm, ~np.isnan(heights_mm) & within)
        chart = chart.difference(_cliffs(nodes_mm, heights_mm, step_mm))
        own_nodes = _mask(within.size, which[wins(on)]).reshape(shape) & within
        own = trace(is_own, nodes_mm, own_nodes).simplify(_TOLERANCE_MM / 2)
        own = own.buffer(_SEAM_MM, join_style="mitre", mitre_limit=3)
        return _written(pose, top_mm, chart.intersection(own.buffer(overlap_mm, 4)), own)


def _owns(mesh: Mesh, face: Face, points_mm: Array) -> Array:
    assert face.curved is not None
    pose = face.pose.matrix()
    x, y, z = transform_points(inverse(pose), points_mm).T
    owned = shapely.contains_xy(face.own(), x, y)
    below_mm = face.curved.top_mm - z[owned]
    met_mm = mesh.cast(points_mm[owned] + below_mm[:, None] * pose[:3, 2], -pose[:3, 2])[1]
    owned[owned] = abs(met_mm - below_mm) < 0.05
    return np.asarray(owned)


def _angle_rad(normals: Array, axis: Array) -> Array:
    return np.asarray(np.arccos(np.clip(normals @ axis, -1, 1)))


def _mask(size: int, which: Array) -> Array:
    return np.bincount(which, minlength=size).astype(bool)


def _pose_around(axis: Array, points_mm: Array) -> Pose:
    """Upright like a flat face, unless a turn about the axis much shrinks its bounding box."""
    rotation_deg = facing(axis)
    axes = from_euler(rotation_deg)[:3, :3]
    local_mm = points_mm @ axes
    _, size_mm, spin_deg = cv2.minAreaRect(local_mm[:, :2].astype(np.float32))
    upright_mm = np.ptp(local_mm[:, :2], axis=0)
    if np.prod(np.add(size_mm, _OVERLAP_MM)) < 0.85 * np.prod(upright_mm + _OVERLAP_MM):
        # Under 45°, which also keeps clear of gimbal lock.
        axes = axes @ from_euler((0, 0, (spin_deg + 45) % 90 - 45))[:3, :3]
        sines = (axes[2, 1], -axes[2, 0], axes[1, 0])
        cosines = (axes[2, 2], math.hypot(*axes[:2, 0]), axes[0, 0])
        rotation_deg = (np.degrees(np.arctan2(sines, cosines)).round(3) + 0.0).tolist()
        local_mm = points_mm @ axes
    middle_mm = (local_mm.min(axis=0) + local_mm.max(axis=0)) / 2
    origin_mm = axes @ (*middle_mm[:2].round(), np.median(local_mm[:, 2]))
    return Pose(position_mm=(origin_mm.round(3) + 0.0).tolist(), rotation_deg=rotation_deg)


def _nodes(low_mm: Array, high_mm: Array) -> tuple[Array, float]:
    step_mm = float(np.clip(math.sqrt(np.prod(high_mm - low_mm) / _NODES), *_STEPS_MM))
    x, y = (
        np.arange(low - 1.37 * step_mm, high + 2 * step_mm, step_mm)
        for low, high in zip(low_mm, high_mm, strict=True)
    )
    return np.stack(np.meshgrid(x, y), axis=-1), step_mm


def _cliffs(nodes_mm: Array, heights_mm: Array, step_mm: float) -> shapely.Geometry:
    """Where one level of the chart overhangs another, with no width between them to trace."""
    most_mm = step_mm * math.tan(math.radians(_CHART_DEG + 8))
    middles_mm = [
        nodes_mm[:-1][abs(np.diff(heights_mm, axis=0)) > most_mm] + (0, step_mm / 2),
        nodes_mm[:, :-1][abs(np.diff(heights_mm, axis=1)) > most_mm] + (step_mm / 2, 0),
    ]
    middles = shapely.points(np.vstack(middles_mm))
    return shapely.union_all(shapely.buffer(middles, 0.8 * step_mm, cap_style="square"))


def _written(
    pose: Pose, top_mm: float, chart: shapely.Geometry, own: shapely.Geometry
) -> Face | None:
    pieces: list[shapely.Polygon] = []
    for piece in simplified(chart, _TOLERANCE_MM)[:MOST_REGIONS]:
        # One that lies in a hole of another would be lost with that hole.
        is_apart = not any(shapely.Polygon(each.exterior).intersects(piece) for each in pieces)
        if is_apart and piece.intersection(own).area >= 1:
            pieces.append(piece)
    regions = regions_of(shapely.union_all(simplified(own, _TOLERANCE_MM)))
    rings = [ring for piece in pieces for ring in piece.interiors]
    if not pieces or max(len(regions), len(rings)) > MOST_REGIONS:
        return None
    first, *islands = (FaceRegion(corners_mm=corners_of(piece.exterior)) for piece in pieces)
    return Face(
        name="curved",
        pose=pose,
        outline=first,
        islands=tuple(islands),
        holes=tuple(FaceRegion(corners_mm=corners_of(ring)) for ring in rings),
        curved=CurvedSurface(top_mm=top_mm, own=regions, own_mm2=own.area),
    )
