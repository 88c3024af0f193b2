"""What several runs of known parts show. Rates count parts, since one part's runs are alike."""

import math
import random
from bisect import bisect_left
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cell.configuration.recipe import Criteria
from cell.control.policy import Batch
from cell.inspection.judgement import Verdict
from cell.qualification.drift import qualified_ranges
from cell.qualification.fingerprint import Fingerprint
from cell.qualification.known_parts import KnownPart
from cell.qualification.ledger import Qualified
from cell.records.record import Record
from cell.reports.criteria import Criterion
from models.metrics.rates import Rate

CLAIMS = (0.1, 0.05, 0.02, 0.01)
_SIZES_MM = (0, 0.5, 1, 2, 5, 10, 20, 50, math.inf)
_RESAMPLES = 2000
_MOST_PARTS = 10**9


def lack_of_parts(parts: Sequence[KnownPart], wanted: Criteria) -> str | None:
    defective = sum(part.defect is not None for part in parts)
    if min(defective, len(parts) - defective) >= wanted.min_parts:
        return None
    return (
        f"{len(parts) - defective} good and {defective} defective parts are listed."
        f" The recipe's criteria.min_parts asks for {wanted.min_parts} of each"
    )


def running_order(parts: Sequence[KnownPart], runs: int) -> list[str]:
    """Round after round, each shuffled, so that drift cannot pose as a property of some parts."""
    rng, ids = random.Random(0), sorted(part.part_id for part in parts)
    return [part_id for _ in range(runs) for part_id in rng.sample(ids, len(ids))]


def failure_by_miss(
    parts: Sequence[KnownPart], batch: Batch, fingerprint: Fingerprint
) -> Qualified | None:
    """One miss fails an unfinished qualification, however the list is changed afterwards."""
    passed = {record.part_id for record in batch.records if record.judged is Verdict.OK}
    missed = [part.part_id for part in parts if part.defect and part.part_id in passed]
    if not missed:
        return None
    return Qualified(
        recipe=batch.recipe,
        fingerprint=dict(fingerprint),
        passed=False,
        problems=[f"Defective parts that passed: {', '.join(missed)}"],
        camera=batch.camera,
        runs=[record.id for record in batch.records],
        figures={"misses": {"count": len(missed)}},
        ranges={},
        parts=tuple(parts),
    )


@dataclass(frozen=True)
class Subject:
    part: KnownPart
    records: Sequence[Record]

    @property
    def verdicts(self) -> list[Verdict]:
        """Before the retest rule, which would hide a miss that follows a NOK."""
        return [record.judged for record in self.records]

    @property
    def right(self) -> Verdict:
        return self.part.right


class Study:
    def __init__(self, parts: Sequence[KnownPart], records: Sequence[Record]) -> None:
        runs: dict[str, list[Record]] = {part.part_id: [] for part in parts}
        for record in records:
            runs[record.part_id].append(record)
        self.subjects = [Subject(part, runs[part.part_id]) for part in parts]
        self.good = [each for each in self.subjects if not each.part.defect]
        # A part that was never judged was never caught either.
        self.defective = [
            each
            for each in self.subjects
            if each.part.defect and set(each.verdicts) != {Verdict.ERROR}
        ]
        self.simulated = any(record.simulated for record in records)
        self.misses = Rate.of(Verdict.OK in each.verdicts for each in self.defective)
        self.false_rejects = Rate.of(Verdict.NOK in each.verdicts for each in self.good)
        self.good_held = Rate.of(set(each.verdicts) != {Verdict.OK} for each in self.good)
        self.errors = Rate.of(record.judged is Verdict.ERROR for record in records)
        ratings = [each.verdicts for each in self.subjects]
        self.repeated = Rate.of(len(set(verdicts)) == 1 for verdicts in ratings)
        self.kappa, self.kappa_bounds = fleiss_kappa(ratings), kappa_bounds(ratings)

    def detection_by_size(self) -> dict[str, Rate]:
        """Of the parts whose largest defect has that size, those that no run passed."""
        rates = {}
        for low, high in pairwise(_SIZES_MM):
            name = f"{low:g}-{high:g} mm" if math.isfinite(high) else f"from {low:g} mm"
            rates[name] = _detected(
                [s for s in self.defective if s.part.size_mm and low <= s.part.size_mm < high]
            )
        rates["size not given"] = _detected([s for s in self.defective if not s.part.size_mm])
        return {name: rate for name, rate in rates.items() if rate.total}

    def detection_by_kind(self) -> dict[str, Rate]:
        kinds = sorted({str(each.part.defect) for each in self.defective})
        return {k: _detected([s for s in self.defective if s.part.defect == k]) for k in kinds}

    def criteria(self, wanted: Criteria) -> list[Criterion]:
        retrain = "Label more parts like those in the picture, and train again"

        def share(name: str, value: float | None, most: float, remedy: str) -> Criterion:
            return Criterion(name, 100 * (value or 0), "%", remedy, most=round(100 * most, 9))

        repair = "Read their reasons, and mend the cell or the recipe"
        found = [
            Criterion("Defective parts that passed", self.misses.count, "", retrain, most=0),
            share("False rejects", self.false_rejects.share, wanted.max_false_rejects, retrain),
            share("Good parts held", self.good_held.share, wanted.max_good_held, retrain),
            share("Runs in ERROR", self.errors.share, wanted.max_errors, repair),
            Criterion("Fleiss' kappa", self.kappa or 0, "", retrain, least=wanted.min_kappa),
            Criterion(
                "Defective parts judged", self.misses.total, "", repair, least=wanted.min_parts
            ),
        ]
        if wanted.max_miss_bound < 1:
            more = f"Add {more_parts_for(self.misses, wanted.max_miss_bound)} defective parts"
            found.append(share("Miss rate's bound", self.misses.high, wanted.max_miss_bound, more))
        return found

    def entry(
        self, wanted: Criteria, batch: Batch, fingerprint: Fingerprint, parts_vouched_for: int
    ) -> Qualified:
        """For the ledger. `batch` is the one that was studied."""
        problems = [str(each) for each in self.criteria(wanted) if not each.met]
        return Qualified(
            recipe=batch.recipe,
            fingerprint=dict(fingerprint),
            passed=not problems,
            problems=problems,
            camera=batch.camera,
            runs=[record.id for record in batch.records],
            figures=self.figures() | {"training_parts_vouched_for": parts_vouched_for},
            ranges=qualified_ranges(record for each in self.good for record in each.records),
            parts=tuple(each.part for each in self.subjects),
        )

    def figures(self) -> dict[str, Any]:
        rates = ("misses", "false_rejects", "good_held", "errors", "repeated")
        return {
            **{name: _to_json(getattr(self, name)) for name in rates},
            "kappa": self.kappa,
            "kappa_bounds": self.kappa_bounds and list(self.kappa_bounds),
            "detection_by_size": {k: _to_json(r) for k, r in self.detection_by_size().items()},
            "detection_by_kind": {k: _to_json(r) for k, r in self.detection_by_kind().items()},
            "more_parts": {
                name: {f"{claim:g}": more_parts_for(rate, claim) for claim in CLAIMS}
                for name, rate in (("misses", self.misses), ("false_rejects", self.false_rejects))
            },
        }


def _detected(subjects: Sequence[Subject]) -> Rate:
    return Rate.of(Verdict.OK not in each.verdicts for each in subjects)


def _to_json(rate: Rate) -> dict[str, float | None]:
    return vars(rate) | {"rate": rate.share, "low": rate.low, "high": rate.high}


def fleiss_kappa(ratings: Sequence[Sequence[Hashable]]) -> float | None:
    """Each subject has the same number of ratings. None if they are all alike."""
    kappa = _kappa(_counts(ratings))
    return float(kappa) if np.isfinite(kappa) else None


def kappa_bounds(ratings: Sequence[Sequence[Hashable]]) -> tuple[float, float] | None:
    """The middle 95% over resampled subjects. None without a disagreement to resample."""
    if all(len(set(subject)) == 1 for subject in ratings):
        return None
    counts, rng = _counts(ratings), np.random.default_rng(0)
    kappas = [_kappa(rng.choice(counts, len(counts))) for _ in range(_RESAMPLES)]
    low, high = np.nanquantile(kappas, (0.025, 0.975))
    return float(low), float(high)


def more_parts_for(rate: Rate, claim: float) -> int:
    """Further parts, none of them wrong, that bring the upper bound down to the claim."""
    return bisect_left(
        range(_MOST_PARTS), True, key=lambda more: Rate(rate.count, rate.total + more).high <= claim
    )


def _counts(ratings: Sequence[Sequence[Hashable]]) -> NDArray[np.float64]:
    categories = list(dict.fromkeys(rating for subject in ratings for rating in subject))
    return np.array([[subject.count(each) for each in categories] for subject in ratings], float)


def _kappa(counts: NDArray[np.float64]) -> float:
    raters = counts[0].sum()
    observed = (counts * (counts - 1)).sum(axis=1).mean() / (raters * (raters - 1))
    by_chance = ((counts.sum(axis=0) / counts.sum()) ** 2).sum()
    return float((observed - by_chance) / (1 - by_chance)) if by_chance < 1 else np.nan
