"""One face's evidence becomes findings, and a part's faces become its judgement."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cell.judging.coverage import Coverage
from cell.judging.explanation import Explanation, Opinion, Outline, rings_of
from cell.judging.flaws import Flaw, find_flaws
from cell.judging.fusion import SEVERITY, Indication, fuse
from cell.judging.judgement import Finding, Judgement, Verdict
from cell.judging.limits import FaceRules
from cell.judging.mosaic import Mosaic
from cell.judging.picture import draw_face
from cell.seeing.capture import CannotInspect
from cell.seeing.grid import FaceGrid
from cell.seeing.pixels import Bytes, Mask, window_from_image
from cell.seeing.views import SeenView
from models.evidence import UNSEEN_LOGIT, FaceEvidence

_MAX_OUTLINES = 30
_MAX_OUTLINE_POINTS = 2000


@dataclass(frozen=True)
class FaceResult:
    findings: Sequence[Finding]
    indications: Sequence[Indication]
    score: float
    uncovered_mm2: float
    mask: Bytes
    picture: bytes
    explanation: Explanation


class FaceViews:
    """A face's views, with as much done on each one's arrival as needs no evidence."""

    def __init__(
        self, grid: FaceGrid | None, picture_light: str, views: Sequence[SeenView] = ()
    ) -> None:
        self.grid = grid
        self.seen: list[SeenView] = []
        self._picture_light = picture_light
        self._coverage = Coverage(grid) if grid else None
        for seen in views:
            self.add(seen)

    @property
    def shape(self) -> tuple[int, int]:
        return self.grid.shape if self.grid else self.seen[0].usable.shape

    @cached_property
    def mosaic(self) -> Mosaic:
        return Mosaic.of_grid(self.shape)

    def add(self, seen: SeenView) -> None:
        self.seen.append(replace(seen, reflection=None))
        self.mosaic.add(seen, seen.view.images[self._picture_light])
        if self._coverage:
            self._coverage.add(seen)

    def uncovered(self, flaws: Sequence[Flaw]) -> Mask:
        return self._coverage.uncovered(flaws) if self._coverage else np.zeros(self.shape, bool)


def judge_face(
    name: str, views: FaceViews, evidence: FaceEvidence, kind_confidence: float
) -> FaceResult:
    grid, shape = views.grid, views.shape
    _require_live_models(evidence, shape)
    thresholds = {each.model: each.thresholds for each in evidence.maps}
    rules = FaceRules(name, grid, views.seen, evidence.kinds, kind_confidence, thresholds)
    flaws, elsewhere = find_flaws(evidence, shape)
    indications = [
        Indication(score - thresholds[model].pass_below, -math.inf, 0, math.inf, kind_unsure=True)
        for model, score in elsewhere.items()
    ]
    score = max(indication.past_pass for indication in indications)
    mask = np.zeros(shape, np.uint8)
    findings, outlined = [], False
    for flaw, finding, its_indications in _assessed(flaws, rules):
        findings.append((finding, flaw))
        indications += its_indications
        if finding.verdict is not Verdict.OK:
            score = max(score, *(indication.past_pass for indication in its_indications))
            # Where one model outlines a defect, another's coarse cells would only blur the mask.
            outlined |= flaw.outlined
            if flaw.outlined or not outlined:
                mask[flaw.window][flaw.drawn] = 255
    findings.sort(key=lambda pair: _worst_first(pair[0]))
    uncovered = views.uncovered(flaws)
    return FaceResult(
        [finding for finding, _ in findings],
        indications,
        score,
        float(uncovered.sum()) * (grid.mm_per_px**2 if grid else 0),
        mask,
        draw_face(views.mosaic, uncovered, findings),
        _explain(name, grid, evidence, findings),
    )


def _explain(
    face: str,
    grid: FaceGrid | None,
    evidence: FaceEvidence,
    findings: Sequence[tuple[Finding, Flaw]],
) -> Explanation:
    opinions = [
        Opinion(face, each.model, float(each.logits.max()), **vars(each.thresholds))
        for each in evidence.maps
    ]
    face_from_grid = grid.face_from_grid if grid else np.eye(3)
    outlines = []
    for finding, flaw in findings[:_MAX_OUTLINES]:
        rings = rings_of(flaw.core, face_from_grid @ np.linalg.inv(window_from_image(flaw.window)))
        # A ruined part's ragged outlines would swell its record.
        if flaw.outlined and sum(map(len, rings)) <= _MAX_OUTLINE_POINTS:
            outlines.append(Outline(face, finding.kind, finding.verdict, rings))
    return Explanation(tuple(opinions), tuple(outlines))


def _assessed(
    flaws: Sequence[Flaw], rules: FaceRules
) -> Iterator[tuple[Flaw, Finding, list[Indication]]]:
    """A flaw within its own limit excuses nothing of another kind that lies in it."""
    for flaw in flaws:
        finding, indications = rules.assess(flaw)
        yield flaw, finding, indications
        for inclusion in flaw.inclusions if finding.verdict is Verdict.OK else ():
            finding, indications = rules.assess(inclusion)
            if finding.verdict is not Verdict.OK:
                yield inclusion, finding, indications


def _worst_first(finding: Finding) -> tuple[int, float]:
    return -SEVERITY.index(finding.verdict), -finding.size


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


def judge_part(faces: Mapping[str, FaceResult]) -> Judgement:
    uncovered_mm2 = {name: face.uncovered_mm2 for name, face in faces.items()}
    verdict = fuse(
        [indication for face in faces.values() for indication in face.indications],
        complete=not any(uncovered_mm2.values()),
    )
    findings = sorted((f for face in faces.values() for f in face.findings), key=_worst_first)
    defects = tuple(finding for finding in findings if finding.verdict is not Verdict.OK)
    return Judgement(
        verdict=verdict,
        reason=_reason(verdict, defects, uncovered_mm2),
        score=round(max(face.score for face in faces.values()), 4),
        defects=defects,
        tolerated=tuple(finding for finding in findings if finding.verdict is Verdict.OK),
        uncovered_mm2=uncovered_mm2,
        masks={name: face.mask for name, face in faces.items()},
        pictures={name: face.picture for name, face in faces.items()},
        explanation=Explanation.joined(face.explanation for face in faces.values()),
    )


def _reason(
    verdict: Verdict, defects: Sequence[Finding], uncovered_mm2: Mapping[str, float]
) -> str:
    if verdict is Verdict.OK:
        return "Every model passed every view"
    if verdict is Verdict.ERROR:
        name = max(uncovered_mm2, key=uncovered_mm2.__getitem__)
        return (
            f"{uncovered_mm2[name]:.1f} mm² of face {name} was not seen usably."
            " Clean the part, lens and LCD; the picture marks the area"
        )
    if not defects:
        return "There are too many flaws to measure them all"
    others = f" (and {len(defects) - 1} more)" if len(defects) > 1 else ""
    return f"{defects[0].kind} on face {defects[0].face}: {defects[0].reason}{others}"
