"""A flaw measured, and held against the limits of the zones that it touches."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from cell.configuration.faces import Limits
from cell.judging.dents import dent_depth_um
from cell.judging.flaws import Flaw
from cell.judging.fusion import SEVERITY, Indication, grade
from cell.judging.judgement import Finding, Verdict
from cell.seeing.grid import FaceGrid
from cell.seeing.pixels import Mask, project
from cell.seeing.views import SeenView
from models.evidence import Thresholds

_PLAUSIBLE_CHANCE = 0.05


@dataclass(frozen=True)
class _Measure:
    """One quantity that a limit applies to."""

    value: float
    at_most: float
    limit: float
    words: str

    def over_limit(self) -> tuple[float, float]:
        if self.limit == 0:
            return math.inf, math.inf
        return self.value / self.limit, self.at_most / self.limit


def _length_px(mask: Mask) -> float:
    """The greatest distance across."""
    hull = cv2.convexHull(np.argwhere(mask).astype(np.int32))[:, 0]
    return float(np.linalg.norm(hull[:, None] - hull, axis=-1).max()) + 1


def _width_px(mask: Mask) -> float:
    """The diameter of a circle with the same area."""
    return 2 * math.sqrt(mask.sum() / math.pi)


@dataclass(frozen=True)
class FaceRules:
    """What is needed to judge the flaws of one face. A photograph has no grid and no limits."""

    name: str
    grid: FaceGrid | None
    views: Sequence[SeenView]
    kinds: Sequence[str]
    kind_confidence: float
    thresholds: Mapping[str, Thresholds]

    def assess(self, flaw: Flaw) -> tuple[Finding, list[Indication]]:
        best = int(np.argmax(flaw.kind_chances))
        kind, confidence = self.kinds[best], float(flaw.kind_chances[best])
        unsure = confidence < self.kind_confidence
        zone, limits = self._strictest_limits(flaw)
        # An unsure flaw is rejected outright only if it is too large for every kind it may be.
        candidates = [
            other
            for other, chance in zip(self.kinds, flaw.kind_chances, strict=True)
            if other == kind or (unsure and chance >= _PLAUSIBLE_CHANCE)
        ]
        measures = {other: self._measure(flaw, other, limits) for other in candidates}
        least, greatest = zip(*(each.over_limit() for each in measures.values()), strict=True)
        indications = {
            model: Indication(
                score - self.thresholds[model].pass_below,
                score - self.thresholds[model].reject_from,
                min(least),
                max(greatest),
                unsure,
            )
            for model, score in flaw.scores.items()
        }
        model = max(
            indications,
            key=lambda m: (SEVERITY.index(grade(indications[m])), indications[m].past_pass),
        )
        x, y = flaw.centre_px
        if self.grid is not None:
            x, y = project(self.grid.face_from_grid, np.array([x, y]))
        size_px = _length_px(flaw.core) if kind == "scratch" else _width_px(flaw.core)
        depth_known = kind == "dent" and measures[kind].value > 0
        finding = Finding(
            face=self.name,
            kind=kind,
            confidence=round(confidence, 3),
            x=round(float(x), 2),
            y=round(float(y), 2),
            size=round(size_px * (self.grid.mm_per_px if self.grid else 1), 2),
            unit="mm" if self.grid else "px",
            depth_um=round(measures[kind].value, 1) if depth_known else None,
            zone=zone,
            model=model,
            verdict=grade(indications[model]),
            reason=_explain(indications[model], measures[kind], confidence),
        )
        return finding, list(indications.values())

    def _strictest_limits(self, flaw: Flaw) -> tuple[str | None, Limits]:
        if self.grid is None:
            return None, Limits()
        touched: list[tuple[str | None, Limits]] = []
        outside_zones = flaw.extent.copy()
        for zone in self.grid.face.zones:
            if zone.limits is not None:
                inside = self.grid.zone_masks[zone.name][flaw.window]
                outside_zones &= ~inside
                if (inside & flaw.extent).any():
                    touched.append((zone.name, zone.limits))
        if outside_zones.any():
            touched.append((None, self.grid.face.limits))
        strictest = {
            field: min(getattr(limits, field) for _, limits in touched)
            for field in Limits.model_fields
        }
        return touched[0][0], Limits(**strictest)

    def _measure(self, flaw: Flaw, kind: str, limits: Limits) -> _Measure:
        limit = {
            "scratch": limits.scratch_length_mm,
            "lack_of_paint": limits.lack_of_paint_width_mm,
            "dent": limits.dent_depth_um,
        }.get(kind, 0)
        if self.grid is None or not flaw.outlined:
            return _Measure(0, math.inf, limit, "")
        pitch_mm = self.grid.mm_per_px
        if kind == "dent":
            width_mm = _length_px(flaw.extent) * pitch_mm
            depth_um, at_most_um = dent_depth_um(self.views, flaw.centre_px, width_mm, pitch_mm)
            words = "µm deep" if math.isfinite(at_most_um) else "µm deep or more"
            return _Measure(depth_um, at_most_um, limit, words)
        size_px, words = (_length_px, "mm long") if kind == "scratch" else (_width_px, "mm wide")
        return _Measure(
            size_px(flaw.core) * pitch_mm, size_px(flaw.extent) * pitch_mm, limit, words
        )


def _explain(indication: Indication, measure: _Measure, confidence: float) -> str:
    if measure.limit == 0:
        size = "none is tolerated"
    elif measure.words:
        size = f"{measure.value:.3g} {measure.words} against a limit of {measure.limit:g}"
    else:
        size = "its size could not be measured"
    if grade(indication) is not Verdict.REVIEW:
        return size
    if indication.kind_unsure and indication.least_size < 1:
        return f"{size}; its kind is only {confidence:.0%} certain"
    if indication.least_size < 1:
        return f"{size}; too close to call" if measure.words else size
    return f"{size}; the evidence is between the pass and reject thresholds"
