"""What the models say about one face."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

UNSEEN_LOGIT = -30.0


@dataclass(frozen=True)
class Thresholds:
    """In logits. Between the two, a person decides."""

    pass_below: float
    reject_from: float


@dataclass(frozen=True)
class ScoreMap:
    """One model's opinion of every place on the face's grid.

    Cell (i, j) covers the `stride_px` square of grid pixels from (i·stride_px, j·stride_px).
    """

    model: str
    logits: NDArray[np.float32]
    """Log-odds of a defect, rows × columns; UNSEEN_LOGIT where no view votes."""
    kind_logits: NDArray[np.float32]
    """Kinds × rows × columns; a softmax over kinds names a defect, given that there is one."""
    stride_px: int
    thresholds: Thresholds
    outline_from: float | None
    """The logit whose contour traces a defect, or None if the model only points at defects."""


@dataclass(frozen=True)
class FaceEvidence:
    kinds: Sequence[str]
    maps: Sequence[ScoreMap]
