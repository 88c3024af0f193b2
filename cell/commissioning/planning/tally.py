"""What a choice of views is worth: the surface that it sees, less the price of its time."""

from collections.abc import Sequence

import numpy as np

from cell.commissioning.planning.candidates import Candidate, CandidateViews
from cell.commissioning.planning.sight import BEARINGS, DIRECTIONS_SEEN
from cell.geometry.transforms import Array

_WORTHWHILE, _ALWAYS_WORTHWHILE_MM2 = 0.0008, 90
"""One more view must gain this share of the surface or, on a large part, this area."""
_FIRST_SIGHT = 0.4
"""Of a sample's worth, on top of that direction's share: it then is inspected for most flaws."""
_TURN_PER_VIEW_DEG = 150
"""Turning the head this far, and some of the way back, takes about as long as one more view."""
_ESSENTIAL_PRICES = 4
"""So that one sample's last direction pays for a view, and for the turn to it."""
_BITS = 1 << np.arange(BEARINGS)
_SHARES = (
    DIRECTIONS_SEEN / np.maximum(np.arange(len(DIRECTIONS_SEEN)), 1)[:, None]
    + _FIRST_SIGHT * (DIRECTIONS_SEEN > 0)
) / (1 + _FIRST_SIGHT)
"""Of a sample's worth: by directions wanted, and by bearings seen as a set of bits."""


class Tally:
    """It starts with no views."""

    def __init__(self, candidates: CandidateViews) -> None:
        self._samples = samples = candidates.samples
        self._home = candidates.sight.scene.robot.table_from_camera(candidates.home)
        self.views: list[Candidate] = []
        self.price_mm2 = min(_WORTHWHILE * float(samples.area_mm2.sum()), _ALWAYS_WORTHWHILE_MM2)
        """Of one view."""
        self._counts = np.zeros((len(samples), BEARINGS), np.int16)
        self.bearings = np.zeros(len(samples), int)
        """For each sample, those from which it is seen, as a set of bits."""
        self.reckon_with(candidates.views)

    def reckon_with(self, candidates: Sequence[Candidate]) -> None:
        """What a sample is worth depends on what all the candidates together could see."""
        samples, offered = self._samples, np.zeros(self._counts.shape, bool)
        for view in candidates:
            offered.flat[view.seen] = True
        self.within_reach = _SHARES[samples.directions, offered @ _BITS] == 1
        """For each sample, whether they see it from enough directions."""
        lacking = ~self.within_reach | (samples.curvature_per_mm > 0)
        self.essential = (np.bincount(samples.face, lacking) == 0)[samples.face]
        """A flat face that can be covered is covered wholly, however little the last view adds."""
        bonus_mm2 = _ESSENTIAL_PRICES * samples.directions * self.price_mm2
        self._worth_mm2 = samples.area_mm2 + self.essential * bonus_mm2

    def add(self, view: Candidate) -> None:
        self.views.append(view)
        self._count(view.seen, 1)

    def remove(self, view: Candidate) -> None:
        self.views.remove(view)
        self._count(view.seen, -1)

    def become(self, views: Sequence[Candidate]) -> None:
        for view in self.views:
            if view not in views:
                self._count(view.seen, -1)
        for view in views:
            if view not in self.views:
                self._count(view.seen, 1)
        self.views = list(views)

    @property
    def lacking(self) -> Array:
        """By sample, the share of its worth that is still to be had."""
        return np.asarray(1 - _SHARES[self._samples.directions, self.bearings])

    @property
    def seen_mm2(self) -> float:
        return float(self._worth_mm2 @ (1 - self.lacking))

    @property
    def cost_mm2(self) -> float:
        """With the least turning that joins all the views to the load pose (Prim's algorithm)."""
        poses = self._poses()
        apart_deg, turned_deg = _turns_deg(poses, poses), 0.0
        nearest_deg, joined = np.full(len(poses), np.inf), 0
        for _ in self.views:
            apart_deg[:, joined] = nearest_deg[joined] = np.inf
            joined = int(np.minimum(nearest_deg, apart_deg[joined], out=nearest_deg).argmin())
            turned_deg += nearest_deg[joined]
        return float(self.price_mm2 * (len(self.views) + turned_deg / _TURN_PER_VIEW_DEG))

    @property
    def worth_mm2(self) -> float:
        return self.seen_mm2 - self.cost_mm2

    def prices_mm2(self, table_from_camera: Array) -> Array:
        """Of one more view at each of these poses."""
        turns_deg = _turns_deg(table_from_camera, self._poses()).min(axis=1)
        return np.asarray(self.price_mm2 * (1 + turns_deg / _TURN_PER_VIEW_DEG))

    def would_add_mm2(self, which: Array) -> Array:
        """By sample and bearing."""
        wanted, seen = self._samples.directions[which, None], self.bearings[which, None]
        added = _SHARES[wanted, seen | _BITS] - _SHARES[wanted, seen]
        return np.asarray(added * self._worth_mm2[which, None])

    def needed_mm2(self, view: Candidate) -> float:
        """What would be lost without one of its views."""
        which, bearings = np.divmod(view.seen, BEARINGS)
        wanted, seen = self._samples.directions[which], self.bearings[which]
        without = seen & ~(_BITS[bearings] * (self._counts.flat[view.seen] == 1))
        return float(self._worth_mm2[which] @ (_SHARES[wanted, seen] - _SHARES[wanted, without]))

    def _count(self, entries: Array, step: int) -> None:
        self._counts.flat[entries] += step
        which = entries // BEARINGS
        self.bearings[which] = (self._counts[which] > 0) @ _BITS

    def _poses(self) -> Array:
        return np.array([self._home, *(view.table_from_camera for view in self.views)])


def _turns_deg(some: Array, others: Array) -> Array:
    """Between each of some poses and each of the others."""
    traces = some[:, :3, :3].reshape(-1, 9) @ others[:, :3, :3].reshape(-1, 9).T
    return np.asarray(np.degrees(np.arccos(np.clip((traces - 1) / 2, -1, 1))))
