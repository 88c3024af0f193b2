"""What the chosen views really inspect of each face, checked node by node."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely

from cell.commissioning.planning.nodes import FaceNodes
from cell.commissioning.planning.sight import DIRECTIONS_SEEN, HeadSight, bearings
from cell.geometry.transforms import Array

_SHADOW_RIM_MM = 2.0
"""A shadow moves with the part, and inspection keeps clear of its edge."""
_LEAST_CONTEXT_MM2 = 150
"""A view that shows less of a face, and none of its own area, is not laid on it."""


@dataclass(frozen=True, eq=False)
class PlannedView:
    table_from_camera: Array
    coarsening: float
    """How many times coarser than the recipe's its fringes are."""


class FacePlan:
    def __init__(self, sight: HeadSight, nodes: FaceNodes, views: Sequence[PlannedView]) -> None:
        self.nodes, self.face, points = nodes, nodes.face, nodes.points
        self.seen_mm2: dict[PlannedView, float] = {}
        """For each view that is laid on the face: how much of its own area that inspects."""
        self.middles_mm: dict[PlannedView, Array] = {}
        """Of what each shows, in the face's plane."""
        seen = np.zeros(len(points), np.int16)
        self.pixel_mm = np.full(len(points), np.inf)
        """By node: the finest that any view has there."""
        for view in views:
            pose = view.table_from_camera[None]
            near = sight.near(pose, points)
            pixel_mm = sight.pixel_mm(view.table_from_camera, view.coarsening, points[near])
            usable, hidden = np.zeros((2, len(points)), bool)
            usable[near] = np.isfinite(pixel_mm)
            if (doubted := usable & ~points.on_hull).any():
                doubted = nodes.grown(doubted, _SHADOW_RIM_MM) & ~points.on_hull
                hidden[doubted] = sight.hidden(pose, points[doubted])
                usable &= ~nodes.grown(hidden, _SHADOW_RIM_MM)
            own_mm2 = float(points.area_mm2[usable & nodes.own].sum())
            if own_mm2 or points.area_mm2[usable].sum() > _LEAST_CONTEXT_MM2:
                self.seen_mm2[view] = own_mm2
                self.middles_mm[view] = nodes.chart.face_mm(nodes.cells[usable].mean(axis=0))
                seen[usable] |= 1 << bearings(pose, points[usable])[0]
                self.pixel_mm[usable] = np.minimum(self.pixel_mm[usable], pixel_mm[usable[near]])
        self.directions = DIRECTIONS_SEEN[points.directions, seen]
        """By node: from how many it is seen, up to as many as it needs."""

    @property
    def views(self) -> list[PlannedView]:
        return list(self.seen_mm2)

    @cached_property
    def unseen(self) -> shapely.Geometry:
        return self._own_where(self.directions == 0)

    @cached_property
    def uncovered(self) -> shapely.Geometry:
        """Seen from too few directions, or from none."""
        return self._own_where(self.directions < self.face.min_views)

    def _own_where(self, flags: Array) -> shapely.Geometry:
        """With a plain outline that holds them all."""
        pitch_mm = self.nodes.chart.mm_per_px
        squares = self.nodes.region(flags & self.nodes.own)
        return squares.buffer(0.55 * pitch_mm, join_style="mitre").simplify(0.54 * pitch_mm)
