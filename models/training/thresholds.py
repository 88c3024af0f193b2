"""Thresholds from validation scores and a stated miss rate."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.stats import beta

from models.evidence import Thresholds

_CONFIDENCE = 0.95
_FALSE_ALARM_RATE = 0.02
# In logits.
_MARGIN = 0.25
_MAX_HEADROOM = 3.0
_NINETY_PERCENT = math.log(9)
_REVIEW_BAND = 1.0


def choose_thresholds(
    sound: NDArray[np.float64], defective: NDArray[np.float64], miss_rate: float
) -> list[Thresholds]:
    """From samples × models: each sample's worst score where sound, and its peak on its defect.

    A defect is missed only if every model passes it.
    """
    count, models = defective.shape
    allowed = 0
    while miss_rate_bound(allowed + 1, count) <= miss_rate:
        allowed += 1
    quantile = 1 - _FALSE_ALARM_RATE / models
    limits = np.quantile(sound, quantile, axis=0, method="higher") + _MARGIN
    while (missed := defective[(defective < limits).all(axis=1)]).shape[0] > allowed:
        limits = _catch_cheapest(limits, missed, sound)
    # Classifiers come last and are relaxed first, as the segmenter also measures what it finds.
    for model in reversed(range(models)):
        relaxed = min(limits[model] + _headroom(limits, defective, model), _NINETY_PERCENT)
        limits[model] = max(limits[model], relaxed)
    return [
        Thresholds(float(limit), float(max(limit + _REVIEW_BAND, worst + _MARGIN, 0)))
        for limit, worst in zip(limits, sound.max(axis=0), strict=True)
    ]


def miss_rate_bound(missed: int, parts: int) -> float:
    """Clopper and Pearson's upper bound."""
    return 1.0 if missed == parts else float(beta.ppf(_CONFIDENCE, missed + 1, parts - missed))


def parts_to_support(miss_rate: float) -> int:
    """How many defective parts, none of them missed, bound the rate this low."""
    return math.ceil(math.log(1 - _CONFIDENCE) / math.log(1 - miss_rate))


def _catch_cheapest(
    limits: NDArray[np.float64], missed: NDArray[np.float64], sound: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Lowers the one limit that catches one more defect while blocking the fewest sound samples.

    A model that is blind to the defect would block nearly all of them, so it is left alone.
    """
    options = []
    for model, peak in enumerate(missed.max(axis=0)):
        lowered = limits.copy()
        lowered[model] = peak - _MARGIN
        blocked = int((sound >= lowered).any(axis=1).sum())
        options.append((blocked, limits[model] - lowered[model], model, lowered))
    return min(options)[-1]


def _headroom(limits: NDArray[np.float64], defective: NDArray[np.float64], model: int) -> float:
    """Half the gap up to the weakest defect that only this model catches, or its typical one."""
    caught = defective >= limits
    peaks = defective[caught[:, model], model]
    if not peaks.size:
        return _MAX_HEADROOM
    alone = defective[caught[:, model] & (caught.sum(axis=1) == 1), model]
    ceiling = alone.min(initial=np.median(peaks))
    return float(min((ceiling - limits[model]) / 2, _MAX_HEADROOM))
