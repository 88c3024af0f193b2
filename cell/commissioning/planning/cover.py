"""Chooses few views, such that each cell is seen from as many distinct directions as it needs.

A scratch hides from a camera that looks along it either way, so bearings count modulo 180°. A
sweep is the views from about one bearing, and a round is one sweep for each direction needed.
"""

from dataclasses import dataclass

import numpy as np

from cell.commissioning.planning.candidates import BEARING_STEP_DEG, Candidates, count
from cell.commissioning.planning.frames import Array

Round = list[list[int]]
"""The candidates of each sweep."""

_MOST_ROUNDS = 3
_POLISHED = 3
_SWAPS = 400
_WORTHWHILE = 0.002
"""The share of a face that one more view must gain, if the face cannot be covered wholly anyway."""


@dataclass(frozen=True)
class Cover:
    rounds: list[Round]
    reachable_share: float
    """Of the cells, those that all the candidates together could cover."""

    @property
    def views(self) -> list[int]:
        return sorted({view for sweeps in self.rounds for sweep in sweeps for view in sweep})


def choose_views(candidates: Candidates, directions: int) -> Cover:
    bits, every_cell = candidates.covered, candidates.cells.all
    options = _sweep_options(candidates.bearings_deg, directions)
    within_reach = [
        np.bitwise_and.reduce([np.bitwise_or.reduce(bits[sweep]) for sweep in sweeps])
        for sweeps in options
    ]
    left = np.bitwise_or.reduce(within_reach)
    reachable_share = float(count(left) / count(every_cell))
    least_gain = 1 if reachable_share == 1 else max(1, int(_WORTHWHILE * count(every_cell)))
    rounds: list[Round] = []
    for _ in range(_MOST_ROUNDS):
        gains = [int(count(cells & left)) for cells in within_reach]
        if max(gains) < (least_gain * directions if rounds and least_gain > 1 else 1):
            break
        drafts = [
            (sweeps, wanted, [_greedy(bits[sweep], wanted, least_gain) for sweep in sweeps])
            for sweeps, cells, gain in zip(options, within_reach, gains, strict=True)
            if gain > max(gains) - least_gain
            for wanted in [cells & left]
        ]
        drafts.sort(key=lambda draft: sum(map(len, draft[2])))
        polished = [
            [
                sweep[_fewer(bits[sweep], wanted, chosen)].tolist()
                for sweep, chosen in zip(sweeps, chosens, strict=True)
            ]
            for sweeps, wanted, chosens in drafts[:_POLISHED]
        ]
        best = min(polished, key=lambda sweeps: sum(map(len, sweeps)))
        rounds.append(best)
        left &= ~np.bitwise_and.reduce([np.bitwise_or.reduce(bits[sweep]) for sweep in best])
    return Cover(rounds, reachable_share)


def _sweep_options(bearings_deg: Array, directions: int) -> list[list[Array]]:
    """For each way to space the directions evenly, the candidates that may serve each."""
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


def _fewer(bits: Array, wanted: Array, chosen: list[int]) -> list[int]:
    """Drops a view and moves the others to close the gap, for as long as that succeeds."""
    rng = np.random.default_rng(0)
    wanted = wanted & np.bitwise_or.reduce(bits[chosen])
    sizes = count(bits & wanted)

    def left_by_others(views: list[int], place: int) -> Array:
        return np.asarray(wanted & ~np.bitwise_or.reduce(np.delete(bits[views], place, axis=0)))

    while (len(chosen) - 1) * sizes.max() >= count(wanted):
        trial = list(chosen)
        del trial[min(range(len(trial)), key=lambda n: int(count(left_by_others(trial, n))))]
        for _ in range(_SWAPS):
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
