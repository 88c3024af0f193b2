"""Thousands of views that the arm can take, each with the samples that it inspects."""

from collections.abc import Sequence

import numpy as np

from cell.commissioning.planning.nodes import Points
from cell.commissioning.planning.sight import BEARINGS, HeadSight, bearings
from cell.geometry.transforms import Array, from_rotvec, planar

_MOST_AIMS, _FEWEST_AIMS, _MM2_PER_AIM = 450, 24, 900
_CURVED_AIMS_MM = 150
"""An area gets one more share of the aims for each time that its radius goes into this."""
_GENTLE_PER_MM = 1 / 300
_ASIDE_MM = 35
"""Aiming past a face's edge can keep the head off the table."""
_NUDGES = 16
_NUDGE_MM, _NUDGE_RAD = 10, 0.05
_COARSER, _COARSER_FOR_MM2 = 2.0, 60
_COARSER_FROM_PER_MM = 1 / 25
"""For fringes of 40 mm."""


class CandidateViews:
    def __init__(
        self, sight: HeadSight, samples: Points, spots_from_camera: Sequence[Array], home: Array
    ) -> None:
        self._sight, self.samples, self._home = sight, samples, home
        self._random = np.random.default_rng(0)
        self.table_from_camera, self.coarsening = np.empty((0, 4, 4)), np.empty(0)
        """How many times coarser than the recipe's its fringes are."""
        self.seen: list[Array] = []
        """For each view, its samples' numbers times BEARINGS, plus its bearings over them."""
        self._aims = np.empty((0, 4, 4))
        self._spots = spots_from_camera
        weights = samples.area_mm2 * (
            1 + _CURVED_AIMS_MM * np.minimum(samples.curvature_per_mm, 0.04)
        )
        self.aim_at(weights, int(np.clip(weights.sum() / _MM2_PER_AIM, _FEWEST_AIMS, _MOST_AIMS)))

    def aim_at(self, weights: Array, count: int) -> None:
        """Adds views from every bearing at samples that are drawn by these weights."""
        samples, marks = self.samples, (np.arange(count) + self._random.random()) / count
        chosen = np.searchsorted(np.cumsum(weights), marks * weights.sum())
        along, across = samples.tangents
        groups = []
        for number, sample in enumerate(chosen):
            aim = np.eye(4)
            aim[:3] = np.column_stack(
                [along[sample], across[sample], samples.normals[sample], samples.points_mm[sample]]
            )
            curvature_per_mm = samples.curvature_per_mm[sample]
            aside_mm = self._random.normal(0, _ASIDE_MM, (2, 2 * BEARINGS))
            aside_mm *= curvature_per_mm < _GENTLE_PER_MM
            aims = aim @ planar(np.arange(2 * BEARINGS) * 180 / BEARINGS, *aside_mm)
            tight = curvature_per_mm > _COARSER_FROM_PER_MM * self._sight.period_mm / 40
            spot = self._spots[0 if tight else number % len(self._spots)]
            groups.append((aims, aims @ spot, _COARSER if tight else 1.0))
        self._add(groups)

    def nudge(self, views: Sequence[int], size: float) -> None:
        """Adds views close to each of these. On a curve, a small turn does what a shift does."""
        groups = []
        for view in views:
            steps = self._random.normal(0, size, (_NUDGES, 4)) * self._random.random((_NUDGES, 4))
            turns = [from_rotvec((x * _NUDGE_RAD, y * _NUDGE_RAD, 0)) for x, y in steps[:, 2:]]
            aims = self._aims[view] @ planar(0, *steps[:, :2].T * 2 * _NUDGE_MM)
            is_flat = not self.samples.curvature_per_mm[self.seen[view] // BEARINGS].any()
            aims = aims if is_flat else aims @ turns
            spot = np.linalg.inv(self._aims[view]) @ self.table_from_camera[view]
            groups.append((aims, aims @ spot, self.coarsening[view]))
        self._add(groups)

    def needed_coarsening(self, view: int) -> float:
        """On pale paint, coarse fringes ripple a flat area. They must gain something for that."""
        points = self.samples[self.seen[view] // BEARINGS]
        finely = self._sight.pixels_mm(self.table_from_camera[[view]], np.ones(1), points)[0]
        is_worthwhile = points.area_mm2[np.isinf(finely)].sum() >= _COARSER_FOR_MM2
        return float(self.coarsening[view]) if is_worthwhile else 1

    def _add(self, groups: Sequence[tuple[Array, Array, float]]) -> None:
        if not groups:
            return
        scene, poses = self._sight.scene, np.concatenate([poses for _, poses, _ in groups])
        free = scene.checker.head_is_clear(poses)
        free[free] = scene.reachable(poses[free], self._home)
        ends = np.cumsum([len(poses) for _, poses, _ in groups])
        for (aims, poses, coarsening), its in zip(groups, np.split(free, ends[:-1]), strict=True):
            if its.any():
                self._keep(aims[its], poses[its], np.full(its.sum(), coarsening))

    def _keep(self, aims: Array, poses: Array, coarsening: Array) -> None:
        near = self._sight.near(poses, self.samples)
        points = self.samples[near]
        usable = np.isfinite(self._sight.pixels_mm(poses, coarsening, points))
        views, doubted = np.nonzero(usable & ~points.on_hull)
        if views.size:
            usable[views, doubted] = ~self._sight.hidden(poses[views], points[doubted])
        entries, kept = (
            (near * BEARINGS + bearings(poses, points)).astype(np.int32),
            usable.any(axis=1),
        )
        self.seen += [each[its] for each, its in zip(entries[kept], usable[kept], strict=True)]
        self._aims = np.concatenate([self._aims, aims[kept]])
        self.table_from_camera = np.concatenate([self.table_from_camera, poses[kept]])
        self.coarsening = np.concatenate([self.coarsening, coarsening[kept]])
