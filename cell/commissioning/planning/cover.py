"""Chooses few views, among the candidates, that see the surface from enough directions."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from cell.commissioning.planning.candidates import CandidateViews
from cell.commissioning.planning.sight import BEARINGS, DIRECTIONS_SEEN
from cell.configuration.recipe import MOST_VIEWS
from cell.geometry.transforms import Array

_WORTHWHILE = 0.0008
"""The share of the surface that one more view must gain."""
_FIRST_SIGHT = 0.6
"""Of a sample's worth, on top of that direction's share: it then is inspected for most flaws."""
_NUDGE_SIZES = (1.5, 1, 0.5)
_FURTHER_AIMS = 60
_PASSES = 3
_SAME_PLACE_MM = 50
_SHAKES_PER_VIEW, _MOST_SHAKES = 10, 200
_BITS = 1 << np.arange(BEARINGS)


class Cover:
    """A choice of views, with what each candidate would add to it kept up to date."""

    def __init__(self, candidates: CandidateViews) -> None:
        self.candidates, samples = candidates, candidates.samples
        self.views: list[int] = []
        self._least_mm2 = _WORTHWHILE * samples.area_mm2.sum()
        self._random = np.random.default_rng(0)
        wanted = np.arange(len(DIRECTIONS_SEEN))[:, None]
        self._shares = (
            DIRECTIONS_SEEN / np.maximum(wanted, 1) + _FIRST_SIGHT * (DIRECTIONS_SEEN > 0)
        ) / (1 + _FIRST_SIGHT)
        self._counts = np.zeros((len(samples), BEARINGS), np.int16)
        self._worth_mm2 = samples.area_mm2
        if not candidates.seen:
            return
        self._index()
        self._fill()
        for size in _NUDGE_SIZES:
            lacking = samples.area_mm2 * (1 - self._share_seen(slice(None)))
            if lacking.sum() > 1e-6:
                candidates.aim_at(lacking, min(_FURTHER_AIMS, 2 * len(self.views)))
            candidates.nudge(self.views, size)
            self._index()
            self._improve()

    @property
    def slots(self) -> list["ViewSlot"]:
        return [ViewSlot(self, place) for place in range(len(self.views))]

    @property
    def worth_mm2(self) -> float:
        """What it sees, less the price of its views."""
        seen_mm2 = self._worth_mm2 @ self._share_seen(slice(None))
        return float(seen_mm2 - self._least_mm2 * len(self.views))

    def within_reach(self) -> Array:
        """For each sample, whether all the candidates together see it from enough directions."""
        samples, seen = self.candidates.samples, np.zeros(self._counts.shape, bool)
        seen.flat[np.concatenate([np.empty(0, int), *self.candidates.seen])] = True
        return np.asarray(DIRECTIONS_SEEN[samples.directions, seen @ _BITS] == samples.directions)

    def stand_ins(self, place: int) -> Array:
        """The candidates that would do this view's job as well."""
        view = self.views[place]
        self._count(view, -1)
        able = np.flatnonzero(self._gains_mm2 >= self._gains_mm2[view] - self._least_mm2 / 10)
        self._count(view, 1)
        # One that shows only a sliver is hard to align and to expose.
        shown_mm2 = self._shown_mm2[able]
        return np.asarray(able[shown_mm2 >= shown_mm2.max() / 2])

    def exchange(self, place: int, view: int) -> None:
        self._count(self.views[place], -1)
        self.views[place] = view
        self._count(view, 1)

    def give_up(self, views: list[int]) -> None:
        """These, and the candidates that stand where they do. Others fill the gap."""
        if not views:
            return
        self._replace(views, [])
        places_mm = self.candidates.table_from_camera[:, :3, 3]
        apart_mm = np.linalg.norm(places_mm[:, None] - places_mm[views], axis=-1).min(axis=1)
        for view in set(np.flatnonzero(apart_mm < _SAME_PLACE_MM).tolist()) - set(self.views):
            self.candidates.seen[view] = self.candidates.seen[view][:0]
        self._index()
        self._fill()

    def _index(self) -> None:
        candidates, samples = self.candidates, self.candidates.samples
        entries, ends = np.concatenate(candidates.seen), np.cumsum([0, *map(len, candidates.seen)])
        shape = (len(candidates.seen), self._counts.size)
        sees = csr_array((np.ones(len(entries)), entries, ends), shape)
        self._seen_by = sees.T.tocsr()
        self._shown_mm2 = sees @ samples.area_mm2.repeat(BEARINGS)
        # A flat face that can be covered is covered wholly, however little the last view adds.
        lacking = ~self.within_reach() | (samples.curvature_per_mm > 0)
        whole = (np.bincount(samples.face, lacking) == 0)[samples.face]
        self._worth_mm2 = samples.area_mm2 + whole * 2 * samples.directions * self._least_mm2
        self._added_mm2 = self._would_add_mm2(np.arange(len(samples)))
        self._gains_mm2 = sees @ self._added_mm2.ravel()

    def _share_seen(self, which: Array | slice) -> Array:
        wanted = self.candidates.samples.directions[which]
        return np.asarray(self._shares[wanted, (self._counts[which] > 0) @ _BITS])

    def _would_add_mm2(self, which: Array) -> Array:
        """By sample and bearing."""
        wanted = self.candidates.samples.directions[which, None]
        seen = ((self._counts[which] > 0) @ _BITS)[:, None]
        added = self._shares[wanted, seen | _BITS] - self._shares[wanted, seen]
        return np.asarray(added * self._worth_mm2[which, None])

    def _count(self, view: int, step: int) -> None:
        entries = self.candidates.seen[view]
        self._counts.flat[entries] += step
        which = entries // BEARINGS
        added_mm2 = self._would_add_mm2(which)
        rows, bearings = np.nonzero(changes_mm2 := added_mm2 - self._added_mm2[which])
        self._gains_mm2 += (
            changes_mm2[rows, bearings] @ self._seen_by[which[rows] * BEARINGS + bearings]
        )
        self._added_mm2[which] = added_mm2

    def _best(self) -> int:
        """Among equals, the one that shows most is the safest."""
        return int(np.argmax(self._gains_mm2 + 1e-4 * self._shown_mm2))

    def _fill(self) -> None:
        while len(self.views) < MOST_VIEWS:
            if self._gains_mm2[best := self._best()] < (self._least_mm2 if self.views else 1e-6):
                return
            self.views.append(best)
            self._count(best, 1)

    def _improve(self) -> None:
        """Takes out one view or a few neighbours, fills the gap, and keeps what is no worse."""
        self._fill()
        singles = _PASSES * len(self.views)
        for number in range(singles + min(_SHAKES_PER_VIEW * len(self.views), _MOST_SHAKES)):
            before, before_mm2 = list(self.views), self.worth_mm2
            first = self.views[number % len(before)]
            out = [first]
            if number >= singles:
                its = self.candidates.seen[first] // BEARINGS
                wanted = np.bincount(its, minlength=len(self._counts)) > 0
                shared = np.array(
                    [wanted[self.candidates.seen[v] // BEARINGS].sum() for v in before]
                )
                order = np.argsort(-shared * self._random.random(len(before)))
                out = list(
                    dict.fromkeys(
                        [first, *(before[n] for n in order[: self._random.integers(1, 4)])]
                    )
                )
            self._replace(out, [])
            if len(out) > 1:
                noisy = self._gains_mm2 * self._random.uniform(0.8, 1, len(self._gains_mm2))
                self._replace([], [int(noisy.argmax())])
            self._fill()
            if self.worth_mm2 < before_mm2 - 1e-6:
                self._replace(self.views[len(before) - len(out) :], out)
            self.views.sort(
                key=lambda view: before.index(view) if view in before else number % len(before)
            )

    def _replace(self, out: list[int], added: list[int]) -> None:
        for view in out:
            self.views.remove(view)
            self._count(view, -1)
        for view in added:
            self.views.append(view)
            self._count(view, 1)


@dataclass(frozen=True)
class ViewSlot:
    """One view of a cover, as a job that other candidates might do as well."""

    cover: Cover
    place: int

    @property
    def view(self) -> int:
        return self.cover.views[self.place]

    def take(self, view: int) -> None:
        self.cover.exchange(self.place, view)

    @property
    def poses(self) -> Array:
        return self.cover.candidates.table_from_camera

    def stand_ins(self) -> Array:
        return self.cover.stand_ins(self.place)
