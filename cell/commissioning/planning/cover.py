"""Chooses few views, such that each cell is seen from as many distinct directions as it needs.

A scratch hides from a camera that looks along it either way, so bearings count modulo 180°. A
sweep is the views from about one bearing, and a round is one sweep for each direction needed.
"""

from dataclasses import dataclass, replace

import numpy as np

from cell.commissioning.planning.candidates import BEARING_STEP_DEG, Candidates, count
from cell.geometry.transforms import Array

_MOST_ROUNDS = 3
_FEWEST_CELLS = 20
_POLISHED = 2
_QUICK_SWAPS, _SWAPS = 40, 300
_WORTHWHILE = 0.002
"""The share of a face that one more view must gain, if the face cannot be covered wholly anyway."""


@dataclass(eq=False)
class Sweep:
    candidates: Candidates
    eligible: Array
    wanted: Array
    views: list[int]

    def __post_init__(self) -> None:
        self.wanted = self.wanted & np.bitwise_or.reduce(self.candidates.covered[self.views])


@dataclass(frozen=True)
class Slot:
    """One view of a sweep, as a job that other candidates might do as well."""

    sweep: Sweep
    place: int

    @property
    def view(self) -> int:
        return self.sweep.views[self.place]

    def take(self, view: int) -> None:
        self.sweep.views[self.place] = view

    @property
    def poses(self) -> Array:
        return self.sweep.candidates.table_from_camera

    def stand_ins(self) -> Array:
        """Not those that show only a sliver of the face, which is hard to align and to expose."""
        sweep, bits = self.sweep, self.sweep.candidates.covered
        own = sweep.wanted & ~np.bitwise_or.reduce(np.delete(bits[sweep.views], self.place, axis=0))
        able = sweep.eligible[~(own & ~bits[sweep.eligible]).any(axis=1)]
        shown = count(bits[able])
        return np.asarray(able[shown >= shown.max() / 2])


@dataclass(frozen=True)
class Cover:
    rounds: list[list[Sweep]]
    reachable_share: float
    """Of the cells, those that all the candidates together could cover."""
    covered_share: float

    @property
    def slots(self) -> list[Slot]:
        sweeps = [sweep for sweeps in self.rounds for sweep in sweeps]
        return [Slot(sweep, place) for sweep in sweeps for place in range(len(sweep.views))]


def choose_views(candidates: Candidates, directions: int) -> Cover:
    bits, every_cell = candidates.covered, candidates.cells.all
    straight = _straight_options(candidates.bearings_deg, directions)
    options = [*straight, *_loose_options(candidates.bearings_deg, directions)]
    within_reach = [
        np.bitwise_and.reduce([np.bitwise_or.reduce(bits[sweep]) for sweep in sweeps])
        for sweeps in options
    ]
    left = np.bitwise_or.reduce(within_reach)
    reachable = count(left)
    reachable_share = float(reachable / count(every_cell))
    least_gain = (
        1 if reachable_share == 1 else max(_FEWEST_CELLS, int(_WORTHWHILE * count(every_cell)))
    )
    solved: dict[bytes, Sweep] = {}

    def solve(eligible: Array, wanted: Array) -> Sweep:
        if (key := eligible.tobytes() + wanted.tobytes()) not in solved:
            views = eligible[_greedy(bits[eligible], wanted, least_gain)].tolist()
            solved[key] = _polished(Sweep(candidates, eligible, wanted, views), _QUICK_SWAPS)
        return solved[key]

    rounds: list[list[Sweep]] = []
    for _ in range(_MOST_ROUNDS):
        gains = [int(count(cells & left)) for cells in within_reach]
        if max(gains) < (1 if reachable_share == 1 else least_gain * directions):
            break
        drafts = [
            (number < len(straight), [solve(sweep, cells & left) for sweep in sweeps])
            for number, (sweeps, cells) in enumerate(zip(options, within_reach, strict=True))
            if gains[number] > max(gains) - least_gain
        ]
        loose = sorted((sweeps for is_straight, sweeps in drafts if not is_straight), key=_size)
        polished = [[_polished(sweep, _SWAPS) for sweep in sweeps] for sweeps in loose[:_POLISHED]]
        # A tie goes to sweeps that keep one bearing, which waste no time in turning.
        best = min(
            [*(sweeps for is_straight, sweeps in drafts if is_straight), *polished], key=_size
        )
        gained = np.bitwise_and.reduce([sweep.wanted for sweep in best])
        if rounds and directions * count(gained) < least_gain * _size(best):
            break
        rounds.append(best)
        left &= ~gained
    return Cover(rounds, reachable_share, float((reachable - count(left)) / count(every_cell)))


def _size(sweeps: list[Sweep]) -> int:
    return sum(len(sweep.views) for sweep in sweeps)


def _polished(sweep: Sweep, swaps: int) -> Sweep:
    chosen = np.searchsorted(sweep.eligible, sweep.views).tolist()
    fewer = _fewer(sweep.candidates.covered[sweep.eligible], sweep.wanted, chosen, swaps)
    return replace(sweep, views=sweep.eligible[fewer].tolist())


def _straight_options(bearings_deg: Array, directions: int) -> list[list[Array]]:
    """One bearing for each direction, evenly spaced; first those nearest the load pose's."""
    steps_deg = BEARING_STEP_DEG * np.rint(
        np.arange(directions) * 180 / directions / BEARING_STEP_DEG
    )
    firsts_deg = sorted(
        range(-180, 180, BEARING_STEP_DEG), key=lambda deg: abs(deg + steps_deg.mean())
    )
    return [
        [np.flatnonzero(bearings_deg == (first_deg + step_deg) % 360) for step_deg in steps_deg]
        for first_deg in firsts_deg
    ]


def _loose_options(bearings_deg: Array, directions: int) -> list[list[Array]]:
    """Evenly spaced directions, each served from either end and with some leeway."""
    if directions == 1:
        return [[np.arange(len(bearings_deg))]]
    spacing_deg = 180 / directions
    leeway_deg = max(spacing_deg / 6, BEARING_STEP_DEG / 2 - 0.01)
    return [
        [
            np.flatnonzero(np.abs((bearings_deg - middle_deg + 90) % 180 - 90) <= leeway_deg)
            for middle_deg in first_deg + spacing_deg * np.arange(directions)
        ]
        for first_deg in np.arange(0, spacing_deg, BEARING_STEP_DEG)
    ]


def _greedy(bits: Array, wanted: Array, least_gain: int) -> list[int]:
    chosen: list[int] = []
    while (gains := count(bits & wanted)).max() >= (least_gain if chosen else 1):
        chosen.append(int(gains.argmax()))
        wanted = wanted & ~bits[chosen[-1]]
    return chosen


def _fewer(bits: Array, wanted: Array, chosen: list[int], swaps: int) -> list[int]:
    """Drops a view and moves the others to close the gap, for as long as that succeeds."""
    rng = np.random.default_rng(0)
    sizes = count(bits & wanted)

    def left_by_others(views: list[int], place: int) -> Array:
        return np.asarray(wanted & ~np.bitwise_or.reduce(np.delete(bits[views], place, axis=0)))

    while (len(chosen) - 1) * sizes.max() >= count(wanted):
        trial = list(chosen)
        del trial[min(range(len(trial)), key=lambda n: int(count(left_by_others(trial, n))))]
        for _ in range(swaps):
            gaps = wanted & ~np.bitwise_or.reduce(bits[trial])
            if not gaps.any():
                break
            # The view that comes in must close one gap, drawn by lot, whatever that opens.
            word = rng.choice(np.flatnonzero(gaps))
            closers = np.flatnonzero(bits[:, word] & gaps[word] & ~(gaps[word] - np.uint64(1)))
            tried = []
            for place in rng.permutation(len(trial))[:6].tolist():
                left = left_by_others(trial, place)
                missed = count(left & ~bits[closers]) + rng.random(len(closers))
                tried.append((missed.min(), place, int(closers[missed.argmin()])))
            _, place, trial[place] = min(tried)
        else:
            break
        chosen = trial

    # Among the views that could do one's job, the one that shows most of the face is the safest.
    shown = count(bits)
    for place in range(len(chosen)):
        able = np.flatnonzero(~(left_by_others(chosen, place) & ~bits).any(axis=1))
        chosen[place] = int(able[shown[able].argmax()])
    return chosen
