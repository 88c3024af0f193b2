"""One face's evidence becomes findings, and a part's faces become its judgement."""

import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from cell.configuration.lights import Light
from cell.configuration.recipe import Recipe
from cell.inspection.capture import CannotInspect
from cell.inspection.close_ups import CloseUps
from cell.inspection.coverage import Coverage, patches_of
from cell.inspection.face_reference import FaceReference
from cell.inspection.flaws import Flaw, find_flaws
from cell.inspection.gauge.merged import MergedSurface
from cell.inspection.gauge.reading import DOUBT, GAUGE
from cell.inspection.gauge.survey import FaceGauge
from cell.inspection.grid import FaceGrid
from cell.inspection.judgement import (
    CloseUp,
    Explanation,
    Finding,
    Judgement,
    Opinion,
    Outline,
    Unmarked,
    Verdict,
    rings_of,
)
from cell.inspection.limits import AssessedFlaw, FaceRules
from cell.inspection.listing import distinct, worst_first
from cell.inspection.mosaic import Mosaic
from cell.inspection.part_flaws import PartFlaw, once_each
from cell.inspection.part_surface import PartSurface
from cell.inspection.picture import draw_findings
from cell.inspection.pixels import Bytes, Mask, Matrix, project, window_from_image
from cell.inspection.seams import answers_for, counts_on
from cell.inspection.sizes import LINE_KINDS
from cell.inspection.standards import Breach, breaches
from cell.inspection.verdict_rule import SEVERITY, Indication, decide_verdict
from cell.inspection.views import RegisteredView
from models.evidence import UNSEEN_LOGIT, FaceEvidence

_MAX_OUTLINES = 30
_MAX_OUTLINE_POINTS = 2000
_MOST_UNCOVERED_RIMS = 100
_GAUGE_DOUBTS_FROM = 1 / DOUBT
_MOST_GAUGE_SCORE = 100
_MOST_RULES_NAMED = 3
_CLOSE_UPS_OF_DEFECTS, _CLOSE_UPS_OF_TOLERATED = 6, 2
"""On one face. Pictures are kept for good, and the verdict waits for them."""
_Drawing = TypeVar("_Drawing")


@dataclass(frozen=True)
class FaceResult:
    grid: FaceGrid | None
    listed: Sequence[AssessedFlaw]
    """Each by itself, the worst first."""
    indications: Sequence[Indication]
    score: float
    uncovered_mm2: float
    mask: Bytes
    uncovered: Mask
    unmarked: Unmarked
    explanation: Explanation

    @property
    def findings(self) -> list[Finding]:
        return [each.finding for each in self.listed]


class FaceViews:
    """A face's views, with as much done on each one's arrival as needs no evidence."""

    def __init__(
        self,
        grid: FaceGrid | None,
        picture_light: str,
        views: Sequence[RegisteredView] = (),
        reference: FaceReference | None = None,
        lights: Sequence[Light] = (),
    ) -> None:
        """Close-ups are chosen from the photographs under `lights`, and from the gauge's maps."""
        self.grid = grid
        self.shape = grid.shape if grid else (0, 0)
        """A photograph's is known once it is added."""
        self._picture_light = picture_light
        self.face_from_grid = grid.face_from_grid if grid else np.eye(3)
        self.close_ups = CloseUps(lights)
        self._coverage = Coverage(grid) if grid else None
        self.surface = MergedSurface(grid, reference) if grid else None
        for seen in views:
            self.add(seen)

    @cached_property
    def mosaic(self) -> Mosaic:
        return Mosaic.of_grid(self.shape)

    def add(self, seen: RegisteredView) -> None:
        if self.grid is None:
            self.shape = seen.usable.shape
        self.mosaic.add(seen, seen.view.images[self._picture_light])
        if self._coverage:
            self._coverage.add(seen)
        if self.surface:
            self.surface.add(seen)
        self.close_ups.add(seen, self.surface.views[-1] if self.surface else seen)

    def uncovered(self, flaws: Sequence[Flaw]) -> Mask:
        return self._coverage.uncovered(flaws) if self._coverage else np.zeros(self.shape, bool)


def judge_face(
    name: str,
    views: FaceViews,
    evidence: FaceEvidence,
    kind_confidence: float,
) -> FaceResult:
    grid, shape = views.grid, views.shape
    _require_live_models(evidence, shape)
    thresholds = {each.model: each.thresholds for each in evidence.maps}
    rules = FaceRules(name, grid, evidence.kinds, kind_confidence, thresholds)
    survey = None
    if views.surface:
        survey = FaceGauge(views.surface, lambda reading: _is_defect(rules.assess_reading(reading)))
    flaws, elsewhere = find_flaws(evidence, shape)
    indications = [
        _unmeasured(score - thresholds[model].pass_below) for model, score in elsewhere.items()
    ]
    if survey and not survey.complete:
        indications.append(_unmeasured(0))
    score = max(indication.past_pass for indication in indications)
    gauged = [rules.assess_reading(reading) for reading in survey.readings] if survey else []
    spoiling = [*flaws, *(each.flaw for each in gauged)]
    if grid and grid.face.curved:
        # What lies only in the overlap is a neighbour's, which sees it less slanted.
        flaws = [flaw for flaw in flaws if counts_on(grid, flaw)]
        gauged = [each for each in gauged if answers_for(grid, each)]
    assessed = [*_assessed(flaws, rules, survey), *gauged]
    mask, outlined = np.zeros(shape, np.uint8), False
    for each in assessed:
        indications += each.indications
        if _is_defect(each):
            score = max(score, *(indication.past_pass for indication in each.indications))
            # Where one model outlines a defect, another's coarse cells would only blur the mask.
            outlined |= each.flaw.outlined
            if each.flaw.outlined or not outlined:
                mask[each.flaw.window][each.flaw.drawn] = 255
    listed = distinct(assessed, rules.is_counted)
    uncovered = views.uncovered(spoiling)
    opinions = [
        Opinion(name, each.model, float(each.logits.max()), **vars(each.thresholds))
        for each in evidence.maps
    ]
    if survey:
        opinions.append(_gauge_opinion(name, gauged))
    close_ups = _drawn(lambda: _close_ups(views, listed)) or ()
    unseen = _drawn(lambda: _uncovered_outlines(name, uncovered, views.face_from_grid)) or ()
    return FaceResult(
        grid,
        listed,
        indications,
        score,
        float(uncovered.sum()) * (grid.mm_per_px**2 if grid else 0),
        mask,
        uncovered,
        replace(views.mosaic.unmarked(views.face_from_grid), close_ups=close_ups),
        Explanation(tuple(opinions), _outlines(name, grid, listed), unseen),
    )


def _drawn(draw: Callable[[], _Drawing]) -> _Drawing | None:
    """None if that fails: a verdict is never lost for the sake of its picture."""
    try:
        return draw()
    except Exception as error:
        warnings.warn(f"A picture was left out or unmarked: {error!r}", stacklevel=2)
        return None


def _close_ups(views: FaceViews, listed: Sequence[AssessedFlaw]) -> tuple[CloseUp, ...]:
    defects = [each for each in listed if _is_defect(each)]
    tolerated = [each for each in listed if not _is_defect(each)]
    shown = [*defects[:_CLOSE_UPS_OF_DEFECTS], *tolerated[:_CLOSE_UPS_OF_TOLERATED]]
    return tuple(views.close_ups.of([(e.finding, e.flaw) for e in shown], views.face_from_grid))


def _uncovered_outlines(face: str, uncovered: Mask, face_from_grid: Matrix) -> tuple[Outline, ...]:
    outlines = []
    for rims in patches_of(uncovered):
        rims = sorted(rims, key=len, reverse=True)[:_MOST_UNCOVERED_RIMS]
        step = math.ceil(sum(map(len, rims)) / _MAX_OUTLINE_POINTS)
        rings = [project(face_from_grid, rim[::step]).round(2).tolist() for rim in rims]
        outlines.append(Outline(face, "uncovered", Verdict.ERROR, rings))
    return tuple(outlines)


def _is_defect(assessed: AssessedFlaw) -> bool:
    return assessed.finding.verdict is not Verdict.OK


def _unmeasured(past_pass: float) -> Indication:
    return Indication(past_pass, -math.inf, 0, math.inf, kind_unsure=True)


def _gauge_opinion(face: str, gauged: Sequence[AssessedFlaw]) -> Opinion:
    """Its worst reading over the limit. One that only may be past it counts as just short."""
    shares = [
        max(indication.least_size, _GAUGE_DOUBTS_FROM * _is_defect(each))
        for each in gauged
        for indication in each.indications
    ]
    return Opinion(
        face, GAUGE, min(max(shares, default=0), _MOST_GAUGE_SCORE), _GAUGE_DOUBTS_FROM, 1
    )


def _outlines(
    face: str, grid: FaceGrid | None, listed: Sequence[AssessedFlaw]
) -> tuple[Outline, ...]:
    face_from_grid = grid.face_from_grid if grid else np.eye(3)
    outlines = []
    for finding, flaw in ((each.finding, each.flaw) for each in listed[:_MAX_OUTLINES]):
        rings = rings_of(flaw.core, face_from_grid @ np.linalg.inv(window_from_image(flaw.window)))
        # A ruined part's ragged outlines would swell its record.
        if flaw.outlined and sum(map(len, rings)) <= _MAX_OUTLINE_POINTS:
            outlines.append(Outline(face, finding.kind, finding.verdict, rings))
    return tuple(outlines)


def _assessed(
    flaws: Sequence[Flaw], rules: FaceRules, survey: FaceGauge | None
) -> Iterator[AssessedFlaw]:
    """A flaw within its own limit excuses nothing of another kind that lies in it."""
    for flaw in flaws:
        whole = rules.assess(flaw, survey)
        if _is_defect(whole):
            yield whole
            continue
        kind, spots = whole.finding.kind, [whole]
        if whole.counts_in and kind not in LINE_KINDS and rules.is_counted(kind):
            spots = [whole if s is flaw else rules.assess(s, survey) for s in flaw.spots()]
        yield from (s for s in spots if _is_defect(s) or s.reading is None or s.reading.at_most)
        for patch in (rules.assess(each, survey) for each in flaw.patches):
            if _is_defect(patch) or (patch.counts_in and rules.is_counted(patch.finding.kind)):
                yield replace(patch, counts_in=dict.fromkeys(patch.counts_in, False))


def _require_live_models(evidence: FaceEvidence, shape: tuple[int, ...]) -> None:
    problems = [] if evidence.maps else ["No model gave an answer"]
    for each in evidence.maps:
        if each.logits.shape != tuple(math.ceil(size / each.stride_px) for size in shape):
            problems.append(f"Model {each.model} did not judge the whole face")
        elif not (np.isfinite(each.logits).all() and np.isfinite(each.kind_logits).all()):
            problems.append(f"Model {each.model} gave a score that is not a number")
        elif (each.logits == UNSEEN_LOGIT).all():
            problems.append(f"Model {each.model} saw nothing of the face")
    if problems:
        raise CannotInspect(
            "model_failed", problems[0], "Reset; if this repeats, restore the bundle"
        )


def judge_part(faces: Mapping[str, FaceResult], recipe: Recipe | None = None) -> Judgement:
    """Without the recipe, the faces are taken to be of one side."""
    surface = PartSurface({name: face.grid for name, face in faces.items() if face.grid}, recipe)
    flaws = once_each((each for face in faces.values() for each in face.listed), surface)
    broken = breaches(flaws, surface)
    alone = worst_first(flaw.first.assessed for flaw in flaws)
    too_large = [each.finding for each in alone if _is_defect(each)]
    listed, failed = _with_breaches(flaws, broken)
    faces = {name: _showing(name, face, failed) for name, face in faces.items()}
    uncovered_mm2 = {name: face.uncovered_mm2 for name, face in faces.items()}
    verdict = decide_verdict(
        [indication for face in faces.values() for indication in face.indications],
        complete=not any(uncovered_mm2.values()),
        together=[breach.verdict for breach in broken],
    )
    findings = [each.finding for each in worst_first(listed)]
    defects = tuple(finding for finding in findings if finding.verdict is not Verdict.OK)
    tolerated = tuple(finding for finding in findings if finding.verdict is Verdict.OK)
    return Judgement(
        verdict=verdict,
        reason=_reason(verdict, too_large, broken, tolerated, uncovered_mm2),
        score=round(max(face.score for face in faces.values()), 4),
        defects=defects,
        tolerated=tolerated,
        uncovered_mm2=uncovered_mm2,
        masks={name: face.mask for name, face in faces.items()},
        pictures={name: _marked(face) for name, face in faces.items()},
        explanation=Explanation.joined(face.explanation for face in faces.values()),
        unmarked={name: face.unmarked for name, face in faces.items()},
    )


def _marked(face: FaceResult) -> bytes:
    findings = [(each.finding, each.flaw) for each in face.listed]
    jpeg = face.unmarked.jpeg
    return _drawn(lambda: draw_findings(jpeg, face.uncovered, findings)) or jpeg


def _with_breaches(
    flaws: Sequence[PartFlaw], broken: Sequence[Breach]
) -> tuple[list[AssessedFlaw], dict[AssessedFlaw, Finding]]:
    """Each flaw's finding, and the faces' listings that a breach made worse."""
    by_flaw: dict[PartFlaw, dict[str, Breach]] = defaultdict(dict)
    for breach in broken:
        for flaw in breach.flaws:
            by_flaw[flaw].setdefault(breach.rule, breach)
    failed = {}
    for flaw, by_rule in by_flaw.items():
        worst = next(iter(by_rule.values()))
        reason = "; ".join(
            each.reason for each in by_rule.values() if each.verdict is worst.verdict
        )
        for each in flaw.sightings:
            if SEVERITY.index(worst.verdict) > SEVERITY.index(each.finding.verdict):
                failed[each.assessed] = replace(
                    each.finding, verdict=worst.verdict, reason=reason, rule=worst.rule
                )
    listed = (flaw.first.assessed for flaw in flaws)
    return [replace(each, finding=failed.get(each, each.finding)) for each in listed], failed


def _showing(name: str, face: FaceResult, failed: Mapping[AssessedFlaw, Finding]) -> FaceResult:
    """With the flaws that failed together in its mask, list and outlines."""
    new = [(failed[each], each.flaw) for each in face.listed if each in failed]
    if not new:
        return face
    mask = face.mask.copy()
    for _, flaw in new:
        mask[flaw.window][flaw.drawn] = 255
    listed = worst_first(
        replace(each, finding=failed.get(each, each.finding)) for each in face.listed
    )
    return replace(
        face,
        listed=listed,
        score=max(face.score, 0),
        mask=mask,
        explanation=replace(face.explanation, outlines=_outlines(name, face.grid, listed)),
    )


def _reason(
    verdict: Verdict,
    too_large: Sequence[Finding],
    broken: Sequence[Breach],
    tolerated: Sequence[Finding],
    uncovered_mm2: Mapping[str, float],
) -> str:
    if verdict is Verdict.OK:
        return f"Within limits: {_first_of(tolerated)}" if tolerated else "No flaw was found"
    if verdict is Verdict.ERROR:
        name = max(uncovered_mm2, key=uncovered_mm2.__getitem__)
        return (
            f"{uncovered_mm2[name]:.1f} mm² of face {name} was not seen usably."
            " Clean the part, lens and LCD; the picture marks the area"
        )
    by_rule: dict[str, str] = {}
    for breach in broken:
        if breach.verdict is verdict:
            by_rule.setdefault(breach.rule, str(breach))
    reasons = list(by_rule.values())[:_MOST_RULES_NAMED]
    if too_large and (too_large[0].verdict is verdict or not reasons):
        reasons.insert(0, _first_of(too_large))
    return ". Also ".join(reasons) or "There are too many flaws to measure them all"


def _first_of(findings: Sequence[Finding]) -> str:
    others = f" (and {len(findings) - 1} more)" if len(findings) > 1 else ""
    return f"{findings[0].kind} on face {findings[0].face}: {findings[0].reason}{others}"
