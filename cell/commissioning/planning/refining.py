"""Moves chosen views a little at a time, so that they overlap less and fewer of them will do."""

from itertools import cycle, islice

import numpy as np
from scipy.special import expit

from cell.commissioning.planning.candidates import Aims, Candidate, CandidateViews
from cell.commissioning.planning.sight import BEARINGS, bearings
from cell.commissioning.planning.tally import Tally
from cell.geometry.transforms import Array

_NUDGES, _NUDGES_CHECKED = 24, 4
_SIZES = (1, 0.5, 1, 0.5, 0.5, 0.25)
"""Of the nudges, round by round."""
_SOFTNESS_MM = 3
"""At size 1. A sample counts more the deeper it lies in a view, which draws views towards gaps."""
_RIM_MM = 15
"""At size 1. Few nudges shift a view's border further."""
_MOST_JUDGED, _DEEP_CHANCE = 240, 0.25
"""Samples are drawn mostly from the rim. Those deep inside matter only if their bearing changes."""
_URGING = 2
_NEIGHBOURS = 6
_MOST_ROUNDS = 14
_PATIENCE, _PROGRESS = 3, 0.85
"""A gap that so many rounds do not shrink to this share is given up."""


class Refiner:
    def __init__(self, candidates: CandidateViews, tally: Tally) -> None:
        self._candidates, self._tally = candidates, tally
        self._random = np.random.default_rng(0)
        self._urgency = np.ones(len(candidates.samples))

    def settle(self) -> None:
        """Moves every view a few times, and keeps the best that it found."""
        tally = self._tally
        best, best_mm2 = list(tally.views), tally.worth_mm2
        self._urgency[:] = 1
        for size in _SIZES:
            for view in list(tally.views):
                self._move(view, size)
            self._urge()
            if tally.worth_mm2 > best_mm2:
                best, best_mm2 = list(tally.views), tally.worth_mm2
        tally.become(best)

    def close_gap(self, lacked: Array, to_beat_mm2: float) -> bool:
        """Moves the views beside what more is lacking now. Returns whether that was enough."""
        tally = self._tally
        self._urgency[:] = 1
        short_mm2 = [to_beat_mm2 - tally.worth_mm2]
        for size in islice(cycle(_SIZES), _MOST_ROUNDS):
            earlier_mm2 = min(short_mm2[:-_PATIENCE], default=np.inf)
            if not 0 <= min(short_mm2[-_PATIENCE:]) < _PROGRESS * earlier_mm2:
                break
            for neighbour in self._beside(np.flatnonzero(tally.lacking > lacked)):
                self._move(neighbour, size)
            self._urge()
            short_mm2.append(to_beat_mm2 - tally.worth_mm2)
        return short_mm2[-1] < 0

    def _beside(self, gap: Array) -> list[Candidate]:
        """The views that see some of these samples, or nearly do."""
        views, sight = self._tally.views, self._candidates.sight
        points = self._candidates.samples[self._random.permutation(gap)[:20]]
        if not len(points):
            return []
        poses = np.array([view.table_from_camera for view in views])
        coarsening = max(view.aim.coarsening for view in views)
        nearness = expit(sight.leeway_mm(poses, coarsening, points) / _RIM_MM).sum(axis=1)
        drawn = np.argsort(-nearness * self._random.random(len(views)))[:_NEIGHBOURS]
        return [views[number] for number in drawn if nearness[number] > 0.01]

    def _urge(self) -> None:
        """A gap that must be closed counts for more the longer it stays open."""
        self._urgency[self._tally.essential & (self._tally.lacking > 0)] *= _URGING

    def _move(self, view: Candidate, size: float) -> None:
        self._tally.remove(view)
        self._tally.add(self._nudged(view, size) or view)

    def _nudged(self, view: Candidate, size: float) -> Candidate | None:
        candidates, sight = self._candidates, self._candidates.sight
        here, samples = view.aim.table_from_camera, candidates.samples
        near = sight.near(here, samples)
        added_mm2 = self._tally.would_add_mm2(near) * self._urgency[near, None]
        useful = added_mm2.any(axis=1)
        if not useful.any():
            return None
        near, added_mm2 = near[useful], added_mm2[useful]
        leeway_mm = sight.leeway_mm(here, view.aim.coarsening, samples[near])[0]
        # A nudge does not bring out what the part hides, as far as this can tell.
        hidden = (leeway_mm > 0) & ~np.isin(near, view.seen // BEARINGS)
        on_rim = expit(3 - 3 * np.abs(leeway_mm) / (size * _RIM_MM))
        chances = np.maximum(on_rim, _DEEP_CHANCE * (leeway_mm > 0)) * ~hidden
        chances = chances * added_mm2.max(axis=1)
        if not chances.any():
            return None
        chances = np.minimum(chances * _MOST_JUDGED / chances.sum(), 1)
        judged = np.flatnonzero(self._random.random(len(near)) < chances)
        points, worths_mm2 = samples[near[judged]], added_mm2[judged] / chances[judged, None]

        aims = candidates.nudged(view, _NUDGES, size)
        poses = np.concatenate([here, aims.table_from_camera])
        depths = expit(sight.leeway_mm(poses, aims.coarsening, points) / (size * _SOFTNESS_MM))
        scores = np.vecdot(depths, worths_mm2[np.arange(len(judged)), bearings(poses, points)])
        gains = scores[1:] - scores[0]
        aims = aims[np.argsort(-gains)[: np.count_nonzero(gains > 0)]]
        if (aim := self._first_in_reach(aims, view.table_deg)) is None:
            return None
        (seen,) = candidates.seen_by(aim)
        return Candidate(aim, view.table_deg, seen) if seen.size else None

    def _first_in_reach(self, aims: Aims, table_deg: float) -> Aims | None:
        scene = self._candidates.sight.scene
        tried = np.flatnonzero(scene.checker.head_is_clear(aims.table_from_camera))
        if not (tried := tried[:_NUDGES_CHECKED]).size:
            return None
        postures, served = scene.robot.reaching(
            aims.table_from_camera[tried], np.array(table_deg), self._candidates.home
        )
        reached = served[scene.checker.is_clear(postures)]
        return aims[[tried[reached.min()]]] if reached.size else None
