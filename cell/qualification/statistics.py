"""How well repeated verdicts agree, and how many parts a claim takes."""

from bisect import bisect_left
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from models.metrics.rates import Rate

_RESAMPLES = 2000
_MOST_PARTS = 10**9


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
