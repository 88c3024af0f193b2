"""A quick order for the views, a posture for each, and clear ways between them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from cell.commissioning.planning.detours import find_way
from cell.commissioning.planning.scene import PlanningScene
from cell.control.paths import PlanError
from cell.geometry.transforms import Array

_SHAKES = 40
_REROUTINGS = 40
_NO_WAY_S = 1e4
_USUAL_DETOUR_S = 1.5
_HOME = 0


@dataclass(frozen=True, eq=False)
class Stop:
    view: int | None
    """None for the load pose, where the route ends."""
    posture: Array
    via: list[Array]


def plan_route(
    stage: PlanningScene, options: Sequence[Array], home: Array, in_order: bool = False
) -> list[Stop]:
    """`options` holds each view's possible postures. With `in_order`, only those are chosen."""
    tours = _Tours(stage, options, home)
    tour = tours.best_postures(list(range(len(options))))
    tour = tour if in_order else tours.shaken(tour)
    ways: dict[tuple[int, int], list[Array] | None] = {}
    checked: list[list[int]] = []
    for _ in range(_REROUTINGS):
        # Collisions are dear to check, so only the moves of the best tour so far are.
        surprised = False
        for leg in pairwise([_HOME, *tour, _HOME]):
            if leg not in ways:
                start, end = tours.postures[list(leg)]
                via = ways[leg] = find_way(stage, start, end, home)
                ways[leg[::-1]] = via and via[::-1]
                path = np.array([start, *(via or ()), end])
                took_s = stage.robot.move_s(path[:-1], path[1:]).sum() + _NO_WAY_S * (via is None)
                tours.learn(leg, float(took_s))
                surprised |= via is None or len(via) > 0
        checked.append(tour)
        if not surprised:
            break
        tour = tours.best_postures(tours.view[tour].tolist()) if in_order else tours.improved(tour)
    stops = []
    for leg in pairwise([_HOME, *min(checked, key=tours.time_s), _HOME]):
        start, end = tours.postures[list(leg)]
        if (via := ways[leg]) is None:
            raise PlanError(
                f"No clear way joins two views: {stage.clearance.conflict(start, end)}."
                " Raise the part with --height-mm, move what is in the way, or exclude a face"
            )
        stops.append(Stop(None if leg[1] == _HOME else int(tours.view[leg[1]]), end, via))
    return stops


class _Tours:
    """A tour lists one posture of each view, by its number here."""

    def __init__(self, stage: PlanningScene, options: Sequence[Array], home: Array) -> None:
        self.postures = np.vstack([home, *options])
        self.view = np.repeat(np.arange(-1, len(options)), [1, *map(len, options)])
        self._of_view = [np.flatnonzero(self.view == view) for view in range(len(options))]
        rows = [
            stage.robot.move_s(each, self.postures).astype(np.float32) for each in self.postures
        ]
        self.times_s = np.array(rows)
        self._known = np.zeros(self.times_s.shape, bool)

    def learn(self, leg: tuple[int, int], took_s: float) -> None:
        """What one move between two views lost to a detour, the others are expected to lose too."""
        lost_s = took_s - self.times_s[leg]
        starts, ends = (np.flatnonzero(self.view == self.view[each]) for each in leg)
        if 0 < lost_s < _NO_WAY_S / 2:
            for block in (np.ix_(starts, ends), np.ix_(ends, starts)):
                self.times_s[block] += min(lost_s, _USUAL_DETOUR_S) * ~self._known[block]
        self.times_s[leg] = self.times_s[leg[::-1]] = took_s
        self._known[leg] = self._known[leg[::-1]] = True

    def time_s(self, tour: list[int]) -> float:
        return float(self.times_s[[_HOME, *tour], [*tour, _HOME]].sum())

    def best_postures(self, views: list[int]) -> list[int]:
        """For this order, by dynamic programming."""
        layers = [np.array([_HOME]), *(self._of_view[view] for view in views), np.array([_HOME])]
        so_far_s, came_from = np.zeros(1), []
        for before, after in pairwise(layers):
            through_s = so_far_s[:, None] + self.times_s[np.ix_(before, after)]
            so_far_s = through_s.min(axis=0)
            came_from.append(through_s.argmin(axis=0))
        tour, choice = [], 0
        for layer, origins in zip(layers[-2:0:-1], came_from[:0:-1], strict=True):
            choice = origins[choice]
            tour.append(int(layer[choice]))
        return tour[::-1]

    def shaken(self, tour: list[int]) -> list[int]:
        """Takes some views out and puts them back, many times, and keeps the best."""
        rng, best = np.random.default_rng(0), self.improved(tour)
        for _ in range(_SHAKES):
            out = rng.permutation(best)[: rng.integers(1, len(best) + 1)].tolist()
            trial = [posture for posture in best if posture not in out]
            trial.insert(rng.integers(len(trial) + 1), rng.choice(self._of_view[self.view[out[0]]]))
            for posture in out[1:]:
                trial = self._with(trial, self.view[posture])
            best = min(best, self.improved(trial), key=self.time_s)
        return best

    def improved(self, tour: list[int]) -> list[int]:
        while True:
            before_s = self.time_s(tour)
            for view in self.view[tour]:
                tour = self._with([each for each in tour if self.view[each] != view], view)
            tour = self.best_postures(self.view[self._uncrossed(tour)].tolist())
            if self.time_s(tour) > before_s - 1e-3:
                return tour

    def _with(self, tour: list[int], view: int) -> list[int]:
        befores, afters, its = [_HOME, *tour], [*tour, _HOME], self._of_view[view]
        added_s = self.times_s[np.c_[befores], its] + self.times_s[np.c_[afters], its]
        added_s -= self.times_s[befores, afters][:, None]
        place, choice = np.unravel_index(added_s.argmin(), added_s.shape)
        return [*tour[:place], int(its[choice]), *tour[place:]]

    def _uncrossed(self, tour: list[int]) -> list[int]:
        """With the one stretch reversed that saves most."""
        befores, afters = [_HOME, *tour], [*tour, _HOME]
        legs_s = self.times_s[befores, afters]
        swapped_s = self.times_s[np.ix_(befores, befores)] + self.times_s[np.ix_(afters, afters)]
        saved_s = np.triu(legs_s[:, None] + legs_s - swapped_s, 1)
        first, last = np.unravel_index(saved_s.argmax(), saved_s.shape)
        return [*tour[:first], *tour[first:last][::-1], *tour[last:]]
