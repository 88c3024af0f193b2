"""The result of inspecting one part."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from cell.inspection.explanation import Explanation

RULES_VERSION = 2
"""Raised whenever the same frames and setup may be judged differently."""

RELIEF_KINDS = ("dent", "bump", "inclusion", "crater", "run")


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


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reason: str
    score: float
    """The most by which any model's evidence for a defect exceeds its pass threshold, in logits."""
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
