"""A face as a lattice of points on the surface, and the fewer samples that stand for them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import cv2
import numpy as np
import shapely

from cell.commissioning.planning.scene import PlanningScene, coarsest_pixel_mm
from cell.configuration.faces import Face
from cell.geometry.chart import CURVATURE_ACROSS_MM, Chart
from cell.geometry.transforms import Array, unit

_MOST_NODES, _FINEST_MM = 500_000, 0.5
_SAMPLES, _FINEST_SAMPLE_MM = 10_000, 2.5
_BESIDE_A_CURVE_MM = 2.0
"""Inspection treats what lies this near a tight curve as part of it."""
_TURN_RAD = 0.08
"""Between two samples, the surface turns by about this much at most."""
_MOST_CURVATURE_PER_MM = 0.15
"""No view covers a tighter curve, so it earns no more samples."""


@dataclass(frozen=True, eq=False)
class Points:
    points_mm: Array
    normals: Array
    curvature_per_mm: Array
    """The most, there or just beside it."""
    bends_per_mm: Array
    """Points × 2 × 3: how the normal changes along each of the chart's axes."""
    area_mm2: Array
    spare_mm: Array
    """How far from it lies the furthest surface that it stands for."""
    coarsest_pixel_mm: Array
    on_hull: Array
    directions: Array
    """From how many it must be seen."""
    is_gloss: Array
    face: Array
    """Its face's number."""

    def __len__(self) -> int:
        return len(self.face)

    def __getitem__(self, which: Array) -> Self:
        return type(self)(*(getattr(self, each.name)[which] for each in fields(self)))

    @classmethod
    def joined(cls, some: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(each, f.name) for each in some]) for f in fields(cls)))

    @property
    def tangents(self) -> tuple[Array, Array]:
        """From which bearings are counted."""
        first = np.eye(3)[(np.abs(self.normals[:, 0]) > 0.9).astype(int)]
        along = unit(first - np.vecdot(first, self.normals)[:, None] * self.normals)
        return along, np.cross(self.normals, along)


class FaceNodes:
    """Each node stands for its own square of the chart."""

    def __init__(self, scene: PlanningScene, face: Face, number: int, pitch_mm: float) -> None:
        self.face = face
        mesh, top_mm = (scene.mesh, face.curved.top_mm) if face.curved else (None, 0)
        self.chart = chart = Chart(face.surface(), face.pose.matrix(), pitch_mm, mesh, top_mm)
        self.mask = chart.fill(face.inspected().buffer(pitch_mm / 2))
        self.cells = cells = np.argwhere(self.mask)[:, ::-1].astype(float)
        self.own = shapely.contains_xy(face.own().buffer(0.71 * pitch_mm), chart.face_mm(cells))
        """For each node, whether its square touches what the face answers for."""
        points_mm, normals, alike = (
            chart.points_mm(cells),
            chart.normals(cells),
            np.ones(len(cells)),
        )
        bends_per_mm = np.zeros((len(cells), 2, 3), np.float32)
        for axis, step in enumerate(np.eye(2) * CURVATURE_ACROSS_MM / 2 / pitch_mm):
            moved_mm = chart.points_mm(cells + step) - chart.points_mm(cells - step)
            turned = chart.normals(cells + step) - chart.normals(cells - step)
            bends_per_mm[:, axis] = turned / np.linalg.norm(moved_mm, axis=-1, keepdims=True)
        self.points = Points(
            points_mm.astype(np.float32),
            normals.astype(np.float32),
            self._most_around(np.linalg.norm(bends_per_mm, axis=(1, 2)), _BESIDE_A_CURVE_MM),
            bends_per_mm,
            chart.area_scale(cells) * pitch_mm**2,
            alike * 0.71 * pitch_mm,
            alike * coarsest_pixel_mm(face, scene.optics),
            scene.on_hull(points_mm, normals),
            np.full(len(cells), face.min_views),
            np.full(len(cells), face.finish == "gloss"),
            np.full(len(cells), number),
        )

    def image(self, values: Array) -> Array:
        image = np.zeros(self.mask.shape, values.dtype)
        image[self.mask] = values
        return image

    def grown(self, flags: Array, by_mm: float) -> Array:
        return self._most_around(flags.view(np.uint8), by_mm) > 0

    def _most_around(self, values: Array, reach_mm: float) -> Array:
        size = 2 * round(reach_mm / self.chart.mm_per_px) + 1
        disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (size, size))
        return np.asarray(cv2.dilate(self.image(values), disc)[self.mask])

    def region(self, flags: Array) -> shapely.Geometry:
        """The squares of these nodes, in the face's plane."""
        steps = np.diff(self.image(flags).astype(np.int8), axis=1, prepend=0, append=0)
        (rows, starts), (_, ends) = np.nonzero(steps > 0), np.nonzero(steps < 0)
        runs = shapely.union_all(shapely.box(starts - 0.5, rows - 0.5, ends - 0.5, rows + 0.5))
        return shapely.transform(runs, self.chart.face_mm)

    def area_mm2(self, region: shapely.Geometry) -> float:
        """On the surface."""
        inside = shapely.contains_xy(region, self.chart.face_mm(self.cells))
        scales = self.points.area_mm2[inside] / self.chart.mm_per_px**2
        return float(region.area * (scales.mean() if scales.size else 1))

    def samples(self, spacing_mm: float) -> Points:
        """One for each block of a gentle surface. On a curve there are more, drawn by lot."""
        stride = max(round(spacing_mm / self.chart.mm_per_px), 1)
        points, cells = self.points[self.own], self.cells[self.own]
        turns = np.minimum(points.curvature_per_mm, _MOST_CURVATURE_PER_MM) * spacing_mm / _TURN_RAD
        gentle = np.flatnonzero(turns < 1)
        blocks, within = np.divmod(cells[gentle].astype(int), stride)
        order = np.argsort(np.square(within - (stride - 1) / 2).sum(axis=1), kind="stable")
        _, first, block = np.unique(
            blocks[order] @ (1, self.mask.shape[1]), return_index=True, return_inverse=True
        )
        middles = points[gentle[order[first]]]
        middles.area_mm2[:] = np.bincount(block, points.area_mm2[gentle[order]])
        middles.spare_mm[:] = 0.71 * (stride + 1) * self.chart.mm_per_px
        chances = np.minimum(turns / stride**2, 1) * (turns >= 1)
        drawn = np.random.default_rng(0).random(len(points)) < chances
        on_curves = points[drawn]
        on_curves.area_mm2[:] /= chances[drawn]
        return Points.joined([middles, on_curves])


def nodes_of(scene: PlanningScene, faces: Sequence[Face]) -> list[FaceNodes]:
    area_mm2 = sum(face.surface().area for face in faces)
    pitch_mm = max(math.sqrt(area_mm2 / _MOST_NODES), _FINEST_MM)
    return [FaceNodes(scene, face, number, pitch_mm) for number, face in enumerate(faces)]


def samples_of(nodes: Sequence[FaceNodes]) -> Points:
    area_mm2 = sum(each.points.area_mm2[each.own].sum() for each in nodes)
    spacing_mm = max(math.sqrt(area_mm2 / _SAMPLES), _FINEST_SAMPLE_MM)
    return Points.joined([each.samples(spacing_mm) for each in nodes])
