"""Chooses few views, among the candidates, that see the surface from enough directions."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from cell.commissioning.planning.candidates import Candidate, CandidateViews
from cell.commissioning.planning.refining import Refiner
from cell.commissioning.planning.sight import BEARINGS
from cell.commissioning.planning.tally import Tally
from cell.configuration.recipe import MOST_VIEWS
from cell.geometry.transforms import Array

_ROUNDS = 4
_FURTHER_AIMS = 150
_STAND_INS, _STAND_IN_SIZE = 16, 0.7
_SAME_PLACE_MM = 50
_SHAKES_PER_VIEW, _MOST_SHAKES = 3, 100
_MOST_FAILURES = 12
_MOST_TRADED = 2
_PRICED = 300
_NOISE = 0.2


class Cover:
    """Greedy at first. Then views are traded for others, moved, and dropped where that pays."""

    def __init__(self, candidates: CandidateViews) -> None:
        self.candidates, self.tally = candidates, Tally(candidates)
        self._random = np.random.default_rng(0)
        if not candidates.views:
            return
        self._refiner = Refiner(candidates, self.tally)
        for number in range(_ROUNDS):
            if number and (lacking := candidates.samples.area_mm2 * self.tally.lacking).any():
                candidates.aim_at(lacking, min(_FURTHER_AIMS, 2 * len(self.views)))
            self._index()
            before_mm2 = self.tally.worth_mm2
            self._fill()
            self._shake()
            self._refiner.settle()
            self._thin()
            if self.tally.worth_mm2 < before_mm2 + self.tally.price_mm2 / 2:
                break
        self._fill()
        self._refiner.settle()
        candidates.add([candidates.nudged(each, _STAND_INS, _STAND_IN_SIZE) for each in self.views])
        self._index()

    @property
    def views(self) -> list[Candidate]:
        return self.tally.views

    @property
    def slots(self) -> list["ViewSlot"]:
        return [ViewSlot(self, place) for place in range(len(self.views))]

    def stand_ins(self, view: Candidate) -> list[Candidate]:
        """The candidates that would do this view's job as well."""
        before, needed_mm2 = list(self.views), self.tally.needed_mm2(view)
        self.tally.remove(view)
        able = np.flatnonzero(self._gains_mm2() >= needed_mm2 - self.tally.price_mm2 / 10)
        self.tally.become(before)
        # One that shows only a sliver is hard to align and to expose.
        shown_mm2 = self._shown_mm2[able]
        return [self.candidates.views[n] for n in able[shown_mm2 >= shown_mm2.max(initial=0) / 2]]

    def give_up(self, views: list[Candidate]) -> None:
        """These, and the candidates that stand where they do. Others fill the gap."""
        if not views:
            return
        self.tally.become([view for view in self.views if view not in views])
        barred_mm = [view.table_from_camera[:3, 3] for view in views]
        apart_mm = np.linalg.norm(self._poses[:, None, :3, 3] - barred_mm, axis=-1).min(axis=1)
        kept = np.flatnonzero(apart_mm >= _SAME_PLACE_MM)
        self.candidates.views = [self.candidates.views[number] for number in kept]
        if self.candidates.views or self.views:
            self._index()
            self._fill()

    def _index(self) -> None:
        candidates, samples = self.candidates, self.candidates.samples
        every = candidates.views = list(dict.fromkeys([*candidates.views, *self.views]))
        self.tally.reckon_with(every)
        self._poses = np.array([view.table_from_camera for view in every])
        entries = np.concatenate([view.seen for view in every])
        ends = np.cumsum([0, *(len(view.seen) for view in every)])
        shape = (len(every), len(samples) * BEARINGS)
        sees = csr_array((np.ones(len(entries)), entries, ends), shape)
        self._seen_by = sees.T.tocsr()
        self._shown_mm2 = sees @ samples.area_mm2.repeat(BEARINGS)
        self._bearings = self.tally.bearings.copy()
        self._added_mm2 = self.tally.would_add_mm2(np.arange(len(samples)))
        self._summed_mm2 = sees @ self._added_mm2.ravel()

    def _gains_mm2(self) -> Array:
        """What each candidate would add. Only samples that have changed are worked out again."""
        which = np.flatnonzero(self.tally.bearings != self._bearings)
        added_mm2 = self.tally.would_add_mm2(which)
        rows, bearings = np.nonzero(changes_mm2 := added_mm2 - self._added_mm2[which])
        self._summed_mm2 += (
            changes_mm2[rows, bearings] @ self._seen_by[which[rows] * BEARINGS + bearings]
        )
        self._added_mm2[which], self._bearings[which] = added_mm2, self.tally.bearings[which]
        return np.asarray(self._summed_mm2)

    def _add_best(self, noise: float = 0) -> bool:
        """The one that gains most for its price, unless even that does not pay."""
        gains_mm2 = self._gains_mm2()
        # Among equals, the one that shows most is the safest.
        ranks = gains_mm2 + 1e-4 * self._shown_mm2
        good = np.argpartition(-ranks, min(_PRICED, len(ranks) - 1))[:_PRICED]
        prices_mm2 = self.tally.prices_mm2(self._poses[good])
        best = np.argmax(ranks[good] / prices_mm2 * self._random.uniform(1 - noise, 1, len(good)))
        if pays := bool(gains_mm2[good[best]] >= prices_mm2[best] or not self.views):
            self.tally.add(self.candidates.views[good[best]])
        return pays

    def _fill(self) -> None:
        while len(self.views) < MOST_VIEWS and self._add_best():
            pass

    def _take_out(self, view: Candidate, neighbours: int) -> None:
        """With some of those that share most with it, drawn by lot."""
        self.tally.remove(view)
        its = np.bincount(view.seen // BEARINGS, minlength=len(self._bearings)) > 0
        shared = np.array([its[each.seen // BEARINGS].sum() for each in self.views])
        drawn = np.argsort(-shared * self._random.random(len(shared)))[:neighbours]
        for each in [self.views[number] for number in drawn]:
            self.tally.remove(each)

    def _shake(self) -> None:
        """Takes out one view or a few neighbours, fills the gap, and keeps what is no worse."""
        singles, best_mm2 = len(self.views), self.tally.worth_mm2
        for number in range(singles + min(_SHAKES_PER_VIEW * singles, _MOST_SHAKES)):
            first, *others = self.views
            self._take_out(first, 0 if number < singles else int(self._random.integers(1, 4)))
            self._add_best(0 if number < singles else _NOISE)
            self._fill()
            if (worth_mm2 := self.tally.worth_mm2) < best_mm2 - 1e-6:
                self.tally.become([*others, first])
            best_mm2 = max(best_mm2, worth_mm2)

    def _thin(self) -> None:
        """Drops views, the least needed first, if moving and trading others closes the gap."""
        tally, failures = self.tally, Counter[Candidate]()
        while failures.total() < min(_MOST_FAILURES, len(self.views) - 1):
            view = min(self.views, key=lambda each: tally.needed_mm2(each) * 2 ** failures[each])
            before, before_mm2, lacked = list(self.views), tally.worth_mm2, tally.lacking
            self._take_out(view, min(failures[view], _MOST_TRADED))
            for _ in range(len(before) - len(self.views) - 1):
                self._add_best(_NOISE)
            if not self._refiner.close_gap(lacked, before_mm2):
                tally.become(before)
                failures[view] += 1


@dataclass(frozen=True)
class ViewSlot:
    """One view of a cover, as a job that other candidates might do as well."""

    cover: Cover
    place: int

    @property
    def view(self) -> Candidate:
        return self.cover.views[self.place]

    def take(self, view: Candidate) -> None:
        views = self.cover.views
        self.cover.tally.become([*views[: self.place], view, *views[self.place + 1 :]])

    def stand_ins(self) -> list[Candidate]:
        return self.cover.stand_ins(self.view)
