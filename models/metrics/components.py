"""Component-overlap precision, recall and F1, which forgive a flaw drawn in pieces or too thick."""

import operator
from dataclasses import astuple, dataclass

import cv2
import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class ComponentCounts:
    """Add the counts of several images to pool them. A share of nothing is None."""

    predicted: int = 0
    correct: int = 0
    """Predicted components that lie more than half on labelled pixels."""
    labelled: int = 0
    found: int = 0
    """Labelled components that lie more than half under predicted pixels."""

    def __add__(self, other: "ComponentCounts") -> "ComponentCounts":
        return ComponentCounts(*map(operator.add, astuple(self), astuple(other)))

    @property
    def precision(self) -> float | None:
        return self.correct / self.predicted if self.predicted else None

    @property
    def recall(self) -> float | None:
        return self.found / self.labelled if self.labelled else None

    @property
    def f1(self) -> float | None:
        if not self.predicted and not self.labelled:
            return None
        if not self.precision or not self.recall:
            return 0.0
        return 2 * self.precision * self.recall / (self.precision + self.recall)


def count_components(predicted: NDArray[np.bool_], labelled: NDArray[np.bool_]) -> ComponentCounts:
    predicted_px, on_label_px = overlaps(predicted, labelled)
    labelled_px, under_prediction_px = overlaps(labelled, predicted)
    return ComponentCounts(
        predicted=len(predicted_px),
        correct=int((2 * on_label_px > predicted_px).sum()),
        labelled=len(labelled_px),
        found=int((2 * under_prediction_px > labelled_px).sum()),
    )


def overlaps(
    mask: NDArray[np.bool_], other: NDArray[np.bool_]
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The area of each 8-connected component of `mask`, and how much of it `other` covers."""
    if mask.shape != other.shape:
        raise ValueError(f"masks of shapes {mask.shape} and {other.shape} cannot be compared")
    count, numbers = numbered(mask)
    areas, covered = (
        np.bincount(numbers[where != 0].astype(np.intp), minlength=count) for where in (mask, other)
    )
    return areas[1:], covered[1:]


def numbered(mask: NDArray[np.bool_]) -> tuple[int, NDArray[np.int32]]:
    """How many numbers there are, and each pixel's: 0, or its component's from 1."""
    count, numbers = cv2.connectedComponents((mask != 0).view(np.uint8), connectivity=8)
    return count, np.asarray(numbers, np.int32)
