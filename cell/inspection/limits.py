"""Flaws held against the limits of the zones that they touch, and listed once each."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cell.inspection.flaws import Flaw
from cell.inspection.gauge.reading import GAUGE, GaugeReading, length_px, width_px
from cell.inspection.gauge.survey import FaceGauge
from cell.inspection.grid import FaceGrid
from cell.inspection.judgement import RELIEF_KINDS, Finding, Verdict
from cell.inspection.pixels import Mask, Window, project
from cell.inspection.verdict_rule import SEVERITY, Indication, grade
from models.evidence import Thresholds

_PLAUSIBLE_CHANCE = 0.05
_PATCH_KINDS = ("lack_of_paint", "gloss", "colour", "unknown")
_NEAR_PX = 6


@dataclass(frozen=True)
class AssessedFlaw:
    flaw: Flaw
    finding: Finding
    indications: Sequence[Indication]
    reading: GaugeReading | None = None
    """Where its size is the gauge's."""


@dataclass(frozen=True)
class _Measure:
    """One quantity that a limit applies to."""

    value: float
    at_most: float
    limit: float
    unit: str

    def over_limit(self) -> tuple[float, float]:
        if self.limit == 0:
            return math.inf, math.inf
        return self.value / self.limit, self.at_most / self.limit


@dataclass(frozen=True)
class FaceRules:
    """What is needed to judge the flaws of one face. A photograph has no grid and no limits."""

    name: str
    grid: FaceGrid | None
    kinds: Sequence[str]
    kind_confidence: float
    thresholds: Mapping[str, Thresholds]

    def assess_reading(self, reading: GaugeReading) -> AssessedFlaw:
        """No network has a say in what the gauge measured."""
        measure = self._measure_of(reading)
        indication = Indication(0, 0, *measure.over_limit(), kind_unsure=False)
        flaw = Flaw(reading.window, reading.outline, reading.outline, True, np.empty(0), {})
        x, y = self._place(reading.centre_px)
        height_um = None if reading.height_um is None else round(reading.height_um, 1)
        finding = Finding(
            face=self.name,
            kind=reading.kind,
            confidence=1.0,
            x=x,
            y=y,
            size=round(reading.size_mm, 2),
            unit="mm",
            depth_um=-height_um if height_um and height_um < 0 else None,
            zone=self._limit(reading.kind, reading.window, reading.outline)[0],
            model=GAUGE,
            verdict=grade(indication),
            reason=_explain(indication, measure, 1),
            height_um=height_um,
            table_mm=self._table_mm(reading.centre_px),
        )
        return AssessedFlaw(flaw, finding, [indication], reading)

    def assess(self, flaw: Flaw, survey: FaceGauge | None) -> AssessedFlaw:
        """A network's flaw. The gauge measures it if it is relief, and may dispute its kind."""
        best = int(np.argmax(flaw.kind_chances))
        kind, confidence = self.kinds[best], float(flaw.kind_chances[best])
        unsure = confidence < self.kind_confidence
        # An unsure flaw is rejected outright only if it is too large for every kind it may be.
        candidates = [
            other
            for other, chance in zip(self.kinds, flaw.kind_chances, strict=True)
            if other == kind or (unsure and chance >= _PLAUSIBLE_CHANCE)
        ]
        relief, disputed = None, False
        if survey and flaw.outlined:
            disputed = kind == "lack_of_paint" and survey.keeps_its_colour(flaw.window, flaw.core)
            if disputed or set(candidates) & set(RELIEF_KINDS):
                relief = survey.relief_at(flaw.centre_px, length_px(flaw.extent))
            if disputed and relief and math.isinf(relief.at_most):
                kind, candidates, disputed = relief.kind, [relief.kind], False
            if (
                relief
                and not relief.at_most
                and kind in RELIEF_KINDS
                and self._is_surely_relief(flaw)
            ):
                # Whichever relief it is, good parts have as much there.
                unsure, candidates = False, [kind]
        measures = {other: self._measure(flaw, other, relief) for other in candidates}
        least, greatest = zip(*(each.over_limit() for each in measures.values()), strict=True)
        indications = {
            model: Indication(
                score - self.thresholds[model].pass_below,
                score - self.thresholds[model].reject_from,
                min(least),
                max(greatest),
                unsure or disputed,
            )
            for model, score in flaw.scores.items()
        }
        model = max(
            indications,
            key=lambda m: (SEVERITY.index(grade(indications[m])), indications[m].past_pass),
        )
        reason = _explain(indications[model], measures[kind], confidence)
        if disputed:
            kind, reason = "unknown", "it has lost its gloss but not its colour, unlike bare primer"
        x, y = self._place(flaw.centre_px)
        finding = Finding(
            face=self.name,
            kind=kind,
            confidence=round(confidence, 3),
            x=x,
            y=y,
            size=round(self._size(kind, flaw, flaw.core), 2),
            unit="mm" if self.grid else "px",
            depth_um=None,
            zone=self._limit(kind, flaw.window, flaw.extent)[0],
            model=model,
            verdict=grade(indications[model]),
            reason=reason,
            table_mm=self._table_mm(flaw.centre_px),
        )
        if relief is None or kind not in RELIEF_KINDS:
            return AssessedFlaw(flaw, finding, list(indications.values()))
        measured = self.assess_reading(relief).finding
        said = {key: getattr(finding, key) for key in ("confidence", "model", "verdict", "reason")}
        finding = replace(measured, zone=finding.zone, **said)
        return AssessedFlaw(flaw, finding, list(indications.values()), relief)

    def _is_surely_relief(self, flaw: Flaw) -> bool:
        is_relief = np.isin(self.kinds, RELIEF_KINDS)
        return bool(flaw.kind_chances @ is_relief >= self.kind_confidence)

    def _place(self, point_px: tuple[float, float]) -> tuple[float, float]:
        x, y = project(self.grid.face_from_grid, np.array(point_px)) if self.grid else point_px
        return round(float(x), 2), round(float(y), 2)

    def _table_mm(self, point_px: tuple[float, float]) -> list[float] | None:
        if self.grid is None or self.grid.is_flat:
            return None
        return [round(float(mm), 2) for mm in self.grid.points_mm(np.array([point_px]))[0]]

    def _size(self, kind: str, flaw: Flaw, mask: Mask) -> float:
        """On the surface, or in a photograph's pixels."""
        if kind == "scratch":
            return self.grid.length_mm(flaw.window, mask) if self.grid else length_px(mask)
        return width_px(mask) * (self.grid.pitch_mm_at(flaw.centre_px) if self.grid else 1)

    def _limit(self, kind: str, window: Window, extent: Mask) -> tuple[str | None, float]:
        """The first zone that a flaw touches, and the strictest limit of all that it does."""
        if self.grid is None:
            return None, 0
        if kind == "form":
            return None, self.grid.face.floors.form_mm
        touched: list[tuple[str | None, float]] = []
        outside_zones = extent.copy()
        for zone in self.grid.face.zones:
            if zone.limits is not None:
                inside = self.grid.zone_masks[zone.name][window]
                outside_zones &= ~inside
                if (inside & extent).any():
                    touched.append((zone.name, zone.limits.of(kind)))
        if outside_zones.any():
            touched.append((None, self.grid.face.limits.of(kind)))
        return touched[0][0], min(limit for _, limit in touched)

    def _measure_of(self, reading: GaugeReading) -> _Measure:
        _, limit = self._limit(reading.kind, reading.window, reading.outline)
        return _Measure(reading.value, reading.at_most, limit, reading.unit)

    def _measure(self, flaw: Flaw, kind: str, relief: GaugeReading | None) -> _Measure:
        if kind in RELIEF_KINDS and relief:
            measure = self._measure_of(relief)
            _, limit = self._limit(relief.kind, flaw.window, flaw.extent)
            return replace(measure, limit=min(limit, measure.limit))
        _, limit = self._limit(kind, flaw.window, flaw.extent)
        if self.grid is None or not flaw.outlined or kind in RELIEF_KINDS:
            return _Measure(0, math.inf, limit, "")
        size_mm, at_most_mm = (self._size(kind, flaw, mask) for mask in (flaw.core, flaw.extent))
        if self.grid.runs_off(flaw.window, flaw.extent):
            at_most_mm = math.inf
        return _Measure(size_mm, at_most_mm, limit, "mm long" if kind == "scratch" else "mm wide")


def _explain(indication: Indication, measure: _Measure, confidence: float) -> str:
    steep = bool(measure.unit) and math.isinf(measure.at_most)
    value = f"{measure.value:.3g}" if measure.value < 999 else f"{measure.value:.0f}"
    measured = f"{value} {measure.unit}{' or more' if steep else ''}"
    if measure.limit == 0:
        size = "none is tolerated"
    elif measure.unit:
        size = f"{measured} against a limit of {measure.limit:g}"
    else:
        size = "its size could not be measured"
    if grade(indication) is not Verdict.REVIEW:
        return size
    if indication.kind_unsure and indication.least_size < 1:
        return f"{size}; its kind is only {confidence:.0%} certain"
    if indication.least_size < 1:
        doubt = "too steep to measure" if steep else "too close to call"
        return f"{size}; {doubt}" if measure.unit else size
    return f"{size}; the evidence is between the pass and reject thresholds"


def distinct(found: Sequence[AssessedFlaw]) -> list[AssessedFlaw]:
    """The gauge and the networks often find the same flaw. The worst comes first.

    Only the list is shortened: every indication still counts.
    """
    kept: list[AssessedFlaw] = []
    for each in sorted(found, key=_precedence):
        if not any(_stands_for(other, each) for other in kept):
            kept.append(each)
    return sorted(kept, key=lambda each: (-_severity(each), -each.finding.size))


def _severity(each: AssessedFlaw) -> int:
    return SEVERITY.index(each.finding.verdict)


def _is_steep(each: AssessedFlaw) -> bool:
    return each.reading is not None and math.isinf(each.reading.at_most)


def _precedence(each: AssessedFlaw) -> tuple[int, bool, bool, float]:
    """A network follows a faint scratch farther; anything else the gauge sizes better."""
    measured = (each.reading is not None) != (each.finding.kind == "scratch")
    size = abs(each.finding.height_um or each.finding.size)
    return -_severity(each), not _is_steep(each), not measured, -size


def _stands_for(kept: AssessedFlaw, other: AssessedFlaw) -> bool:
    kinds = {kept.finding.kind, other.finding.kind}
    if "form" in kinds:
        return False
    window = kept.flaw.window
    on_a_defect = kept.finding.kind in RELIEF_KINDS and kept.finding.verdict is not Verdict.OK
    if on_a_defect and (_is_steep(kept) or other.finding.verdict is Verdict.OK):
        # Its flanks lose the fringes, and are taken for scratches and bare patches.
        width_px = min(span.stop - span.start for span in window)
        if _holds(window, other.flaw.window, _NEAR_PX + width_px):
            return True
    if on_a_defect and other.finding.kind == "scratch" and other.reading:
        return _lies_on(kept, other)  # A steep flank is a line without fringes too.
    alike = len(kinds) == 1 or kinds <= set(RELIEF_KINDS) or kinds <= set(_PATCH_KINDS)
    return alike and (_lies_on(other, kept) or _lies_on(kept, other))


def _holds(outer: Window, inner: Window, margin_px: int) -> bool:
    return all(
        around.start - margin_px <= span.start and span.stop <= around.stop + margin_px
        for around, span in zip(outer, inner, strict=True)
    )


def _lies_on(one: AssessedFlaw, other: AssessedFlaw) -> bool:
    x, y = map(round, one.flaw.centre_px)
    rows, columns = (
        slice(max(at - span.start - _NEAR_PX, 0), max(at - span.start + _NEAR_PX + 1, 0))
        for at, span in zip((y, x), other.flaw.window, strict=True)
    )
    return bool(other.flaw.extent[rows, columns].any())
