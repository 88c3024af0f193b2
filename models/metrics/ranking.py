"""How well scores rank defective cases above good ones, whatever the threshold."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


def roc_curve(good: Sequence[float], defective: Sequence[float]) -> NDArray[np.float64]:
    """Points × (share of good, share of defective) at or above each score, from (0, 0) up."""
    thresholds = np.unique([*good, *defective])[::-1]
    shares = [
        1 - np.searchsorted(np.sort(scores), thresholds) / len(scores)
        for scores in (good, defective)
    ]
    return np.vstack([[0, 0], np.column_stack(shares)])


def auroc(good: Sequence[float], defective: Sequence[float]) -> float | None:
    """The chance that a defective case outscores a good one; a tie counts half."""
    if not len(good) or not len(defective):
        return None
    false_alarms, detections = roc_curve(good, defective).T
    return float(np.trapezoid(detections, false_alarms))
