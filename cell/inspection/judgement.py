"""The result of inspecting one part."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from cell.inspection.paint_figures import Paint
from cell.inspection.pixels import Mask, Matrix, project

Ring = Sequence[Sequence[float]]
"""Points, each x and y."""
Edges = tuple[float, float, float, float]
"""Of a picture, in the units of its face's findings: left, top, right and bottom."""
RULES_VERSION = 6
"""Raised whenever the same frames and setup may be judged differently."""

RELIEF_KINDS = ("dent", "bump", "inclusion", "crater", "run")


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
    uncovered: tuple[Outline, ...] = ()
    """What had to be inspected but was not seen usably, each face's largest patch first."""

    @classmethod
    def joined(cls, parts: Iterable["Explanation"]) -> Self:
        parts = list(parts)
        return cls(
            tuple(opinion for part in parts for opinion in part.opinions),
            tuple(outline for part in parts for outline in part.outlines),
            tuple(outline for part in parts for outline in part.uncovered),
        )

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        return cls(
            tuple(Opinion(**each) for each in fields.get("opinions", ())),
            tuple(Outline(**each) for each in fields.get("outlines", ())),
            tuple(Outline(**each) for each in fields.get("uncovered", ())),
        )


@dataclass(frozen=True)
class CloseUp:
    at: tuple[float, float]
    """Its finding's x and y."""
    light: str
    """In words."""
    edges: Edges
    jpeg: bytes


@dataclass(frozen=True)
class Unmarked:
    """A face's pictures with nothing drawn on them, for a page to mark."""

    jpeg: bytes
    edges: Edges
    close_ups: tuple[CloseUp, ...] = ()


def edges_of(shape: tuple[int, ...], face_from_picture: Matrix) -> Edges:
    corners = np.array([(0, 0), (shape[1], shape[0])]) - 0.5
    left, top, right, bottom = project(face_from_picture, corners).round(3).ravel().tolist()
    return left, top, right, bottom


def rings_of(mask: Mask, face_from_mask: Matrix) -> list[Ring]:
    """Through the centres of the border's pixels, so that filling them gives the mask again."""
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    return [project(face_from_mask, each[:, 0] * 1.0).round(3).tolist() for each in contours]


class Verdict(StrEnum):
    OK = "OK"
    REVIEW = "REVIEW"
    NOK = "NOK"
    ERROR = "ERROR"


@dataclass(frozen=True)
class Finding:
    """A flaw on a face. Plain values only, so `dataclasses.asdict` gives its JSON form."""

    face: str
    kind: str
    """The likeliest kind."""
    confidence: float
    """Of that kind, from 0 to 1."""
    x: float
    y: float
    size: float
    """A scratch's length, or the width of anything else."""
    unit: str
    """Of x, y and size: mm in the face's frame, or px on a photograph."""
    depth_um: float | None
    """Of a hollow, where it could be measured."""
    zone: str | None
    model: str
    verdict: Verdict
    """OK for a flaw within its limit."""
    reason: str
    height_um: float | None = None
    """Of relief, against the surface around it: negative for a hollow."""
    table_mm: Sequence[float] | None = None
    """On a curved face: x, y and z in the table's frame, for a part that lies exactly in place."""
    rule: str | None = None
    """Of a defect: the key of the limit that it breaks, if one is stated."""


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reason: str
    score: float
    """How far the worst flaw is past its pass threshold, in logits; higher is worse."""
    defects: tuple[Finding, ...]
    """Worst first."""
    tolerated: tuple[Finding, ...]
    """Flaws within their limits."""
    uncovered_mm2: Mapping[str, float]
    """By face: area that had to be inspected but was not seen usably."""
    masks: Mapping[str, NDArray[np.uint8]] = field(repr=False, compare=False)
    """By face, on its grid: 255 on defects."""
    pictures: Mapping[str, bytes] = field(repr=False, compare=False)
    """By face: a JPEG with the findings drawn on it."""
    explanation: Explanation = field(default=Explanation(), repr=False, compare=False)
    conditions: Mapping[str, float] = field(default_factory=dict, compare=False)
    """The views' mean brightness under each light, and their blur, in which drift shows."""
    paint: Paint | None = None
    unmarked: Mapping[str, Unmarked] = field(default_factory=dict, repr=False, compare=False)
    """By face."""


@dataclass(frozen=True)
class Suspicion:
    defects: tuple[Finding, ...] = ()
    unjudged: bool = False
    """The frames may show a defect that is not listed. That holds a retest, as a defect does."""

    @classmethod
    def of(cls, judgement: Judgement) -> Self:
        """A face may fail with no defect, by having more flaws than can be measured."""
        # ERROR for an uncovered area outranks REVIEW, and then only the score tells.
        hidden = any(judgement.uncovered_mm2.values()) and judgement.score >= 0
        doubted = judgement.verdict is Verdict.REVIEW or hidden
        return cls(judgement.defects, unjudged=doubted and not judgement.defects)
