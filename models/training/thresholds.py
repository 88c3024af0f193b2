"""Thresholds from validation scores and a stated miss rate."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.stats import beta, median_abs_deviation
from scipy.stats import t as student

from models.evidence import Thresholds

_CONFIDENCE = 0.95
DEFAULT_MISS_RATE = 0.02
_FALSE_ALARM_RATE = 0.02
_UNFAMILIAR_ALARM_RATE = 0.05
# The share of sound samples that may be blocked for caution's sake alone.
_BEARABLE_ALARM_RATE = 0.12
_FORGIVABLE_MISS_RATE = 0.05
_FAR_SPREADS = 5
# In logits.
_FAR_LOGITS = 3.0
_MARGIN = 0.25
_MAX_HEADROOM = 3.0
_NINETY_PERCENT = math.log(9)
_REVIEW_BAND = 1.0
NEVER = 1000.0


def choose_thresholds(
    sound: NDArray[np.float64], defective: NDArray[np.float64], parts: int, miss_rate: float | None
) -> list[Thresholds]:
    """From samples × models: each sample's worst score where sound, and its peak on its defect.

    A defect is missed only if every model passes it. A stated rate is binding. Without one, a few
    defects that score as sound surfaces do may not drag most sound parts into review. Only further
    defective `parts`, not further pictures of them, earn the right to miss one.
    """
    count, models = defective.shape
    allowed = 0
    while miss_rate_bound(allowed + 1, parts) <= (miss_rate or DEFAULT_MISS_RATE):
        allowed += 1
    forgivable = 0 if miss_rate else _FORGIVABLE_MISS_RATE * count
    quantile = 1 - _FALSE_ALARM_RATE / models
    limits = np.quantile(sound, quantile, axis=0, method="higher") + _MARGIN
    while len(missed := defective[(defective < limits).all(axis=1)]) > allowed:
        lowered = _catch_cheapest(limits, missed, sound)
        unbearable = (sound >= lowered).any(axis=1).mean() > _BEARABLE_ALARM_RATE
        if unbearable and len(missed) <= forgivable:
            break
        limits = lowered
    # Classifiers come last and are relaxed first, as the segmenter also measures what it finds.
    for model in reversed(range(models)):
        relaxed = limits[model] + _headroom(limits, defective, model)
        limits[model] = max(limits[model], relaxed if model else min(relaxed, _NINETY_PERCENT))
    if not allowed:
        limits = limits - _caution(limits, sound, defective)
    return _with_review_bands(limits, sound)


def thresholds_from_good(sound: NDArray[np.float64], parts: int) -> list[Thresholds]:
    """Without defects: what a further good part should stay under, judging by so few."""
    quantile = 1 - _UNFAMILIAR_ALARM_RATE / sound.shape[1]
    spread = sound.std(axis=0, ddof=1) if len(sound) > 1 else 0
    reach = student.ppf(quantile, max(parts - 1, 1)) * math.sqrt(1 + 1 / parts)
    observed = np.quantile(sound, quantile, axis=0, method="higher") + _MARGIN
    predicted = np.minimum(sound.mean(axis=0) + reach * spread, observed + _REVIEW_BAND)
    return _with_review_bands(np.maximum(observed, predicted), sound)


def far_above_the_rest(sound: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Which good samples look defective. One of them would raise a threshold above every defect."""
    spread = median_abs_deviation(sound, axis=0, scale="normal")
    usual_up_to = np.median(sound, axis=0) + np.maximum(_FAR_SPREADS * spread, _FAR_LOGITS)
    far = np.asarray((sound > usual_up_to.clip(min=0)).any(axis=1))
    return far if far.mean() < 0.5 else np.zeros_like(far)


def without_strong_evidence(sound: NDArray[np.float64]) -> NDArray[np.float64]:
    """For scores from rejects alone: what the segmenter is sure of there is unmarked damage."""
    return np.column_stack([sound[:, 0].clip(max=_NINETY_PERCENT - _MARGIN), sound[:, 1:]])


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


def _caution(
    limits: NDArray[np.float64], sound: NDArray[np.float64], defective: NDArray[np.float64]
) -> float:
    """How far to lower every limit, since a few defects seldom include the faintest there is.

    That one is taken to lie half as far again below their median as the faintest seen.
    """
    margins = (defective - limits).max(axis=1)
    faintest = margins.min() - (np.median(margins) - margins.min()) / 2
    sound_margins = np.sort((sound - limits).max(axis=1))[::-1]
    first_unbearable = sound_margins[int(_BEARABLE_ALARM_RATE * len(sound))]
    return float(max(min(-faintest, -first_unbearable - _MARGIN / 10), 0))


def _with_review_bands(limits: NDArray[np.float64], sound: NDArray[np.float64]) -> list[Thresholds]:
    return [
        Thresholds(float(limit), float(max(limit + _REVIEW_BAND, worst + _MARGIN, 0)))
        for limit, worst in zip(limits, sound.max(axis=0), strict=True)
    ]
