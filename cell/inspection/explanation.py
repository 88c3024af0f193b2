"""What each model said, and where each flaw lies. People read it; no verdict depends on it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import cv2
import numpy as np

from cell.inspection.pixels import Mask, Matrix, project

Ring = Sequence[Sequence[float]]
"""Points, each x and y."""


@dataclass(frozen=True)
class Opinion:
    """One model's worst score anywhere on a face, within limits or not. All in logits."""

    face: str
    model: str
    score: float
    pass_below: float
    reject_from: float


@dataclass(frozen=True)
class Outline:
    face: str
    kind: str
    verdict: str
    rings: Sequence[Ring]
    """In the units of the face's findings. A ring inside another is a hole."""


@dataclass(frozen=True)
class Explanation:
    opinions: tuple[Opinion, ...] = ()
    outlines: tuple[Outline, ...] = ()

    @classmethod
    def joined(cls, parts: Iterable["Explanation"]) -> Self:
        parts = list(parts)
        return cls(
            tuple(opinion for part in parts for opinion in part.opinions),
            tuple(outline for part in parts for outline in part.outlines),
        )

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        return cls(
            tuple(Opinion(**each) for each in fields.get("opinions", ())),
            tuple(Outline(**each) for each in fields.get("outlines", ())),
        )


def rings_of(mask: Mask, face_from_mask: Matrix) -> list[Ring]:
    """Through the centres of the border's pixels, so that filling them gives the mask again."""
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    return [project(face_from_mask, each[:, 0] * 1.0).round(3).tolist() for each in contours]
