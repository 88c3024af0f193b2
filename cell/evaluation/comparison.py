"""One judgement held against its labels."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

import cv2
import numpy as np

from cell.evaluation.picture import draw_comparison
from cell.inspection.judgement import Finding, Verdict
from cell.inspection.pixels import Mask, dilate
from cell.records.outcome import Outcome
from models.data.fingerprints import fingerprint
from models.metrics.components import ComponentCounts, count_components, numbered, overlaps
from models.sample import Sample

_TOUCHING_PX = 2


class Mistake(IntEnum):
    """Worst first."""

    MISS = 0
    FALSE_REJECT = 1
    NOT_JUDGED = 2
    NEEDLESS_REVIEW = 3
    WRONG_KIND = 4
    WRONG_OUTLINE = 5


@dataclass(frozen=True)
class Labels:
    name: str
    part: str
    defect: str | None
    simulated: bool
    decidable: bool = True
    """False for a good sample with flaws, when the limits that excuse them are not known."""
    kind_labelled: bool = True


@dataclass(frozen=True)
class ComparedFace:
    sample: Sample
    labelled: Mapping[str, Mask] | None
    """By kind, or None where nobody has said where the flaws are."""
    predicted: Mask
    findings: Sequence[Finding]
    """In pixels, worst first. Like `predicted`, with the flaws that limits would excuse."""

    def flaws(self) -> Mask:
        masks = [np.zeros_like(self.predicted), *(self.labelled or {}).values()]
        return np.asarray(np.any(masks, axis=0))


@dataclass(frozen=True)
class LabelledFlaw:
    kind: str
    size: float
    """The greatest distance across, in the trial's unit."""
    detected: bool
    """Whether any prediction touches it."""


@dataclass(frozen=True)
class Comparison:
    labels: Labels
    verdict: Verdict
    reason: str
    score: float | None
    named_kind: str | None
    components: ComponentCounts | None
    flaws: Sequence[LabelledFlaw]
    unit: str
    fingerprints: Sequence[str]
    mistake: Mistake | None
    picture: bytes | None

    def badness(self) -> tuple[int, float]:
        """Sorts the worst mistake first."""
        score, counts = self.score or 0, self.components or ComponentCounts()
        if self.mistake is None:
            return len(Mistake), 0
        if self.mistake is Mistake.WRONG_OUTLINE:
            return self.mistake, -_wrong_components(counts)
        return self.mistake, score if self.mistake is Mistake.MISS else -score


def compare(labels: Labels, outcome: Outcome, faces: Sequence[ComparedFace]) -> Comparison:
    located = [face for face in faces if face.labelled is not None]
    counts = [count_components(face.predicted, face.flaws()) for face in located]
    components = sum(counts, ComponentCounts()) if counts else None
    named_kind = _named_kind(labels.defect, outcome, faces)
    mistake = _mistake(labels, outcome.verdict, named_kind, components)
    picture = None
    if mistake is not None and faces:
        face = max(faces, key=lambda each: (each.flaws() ^ each.predicted).sum())
        picture = draw_comparison(face.sample, face.flaws(), face.predicted, _focus(face, labels))
    return Comparison(
        labels=labels,
        verdict=outcome.verdict,
        reason=outcome.reason,
        score=outcome.score,
        named_kind=named_kind,
        components=components,
        flaws=[flaw for face in located for flaw in _labelled_flaws(face)],
        unit="mm" if any(face.sample.mm_per_px for face in faces) else "px",
        fingerprints=[fingerprint(face.sample.views[0]) for face in faces],
        mistake=mistake,
        picture=picture,
    )


def _focus(face: ComparedFace, labels: Labels) -> Mask:
    """The largest component that is wrong, or else the largest of all."""
    pairs = [(face.predicted, face.flaws()), (face.flaws(), face.predicted)]
    if labels.defect:
        pairs.reverse()
    for wrong_only in (True, False):
        for mask, other in pairs:
            areas, covered = overlaps(mask, other)
            areas[wrong_only & (2 * covered > areas)] = 0
            if areas.any():
                return np.asarray(numbered(mask)[1] == areas.argmax() + 1)
    return face.predicted


def _named_kind(defect: str | None, outcome: Outcome, faces: Sequence[ComparedFace]) -> str | None:
    """Of the finding nearest the labelled defect, since a part may have flaws of other kinds."""
    if not outcome.defects:
        return None
    nearest: list[tuple[float, str]] = []
    for face in faces:
        if defect and face.labelled and defect in face.labelled:
            y, x = np.nonzero(face.labelled[defect])
            nearest += [
                (float(np.hypot(x - each.x, y - each.y).min(initial=np.inf)), each.kind)
                for each in face.findings
            ]
    return min(nearest)[1] if nearest else outcome.defects[0].kind


def _mistake(
    labels: Labels, verdict: Verdict, named_kind: str | None, components: ComponentCounts | None
) -> Mistake | None:
    if verdict is Verdict.ERROR:
        return Mistake.NOT_JUDGED
    if labels.defect and verdict is Verdict.OK:
        return Mistake.MISS
    if not labels.defect and labels.decidable and verdict is not Verdict.OK:
        return Mistake.FALSE_REJECT if verdict is Verdict.NOK else Mistake.NEEDLESS_REVIEW
    if labels.defect and labels.kind_labelled and named_kind != labels.defect:
        return Mistake.WRONG_KIND
    if components and _wrong_components(components):
        return Mistake.WRONG_OUTLINE
    return None


def _wrong_components(counts: ComponentCounts) -> int:
    return counts.predicted - counts.correct + counts.labelled - counts.found


def _labelled_flaws(face: ComparedFace) -> Iterator[LabelledFlaw]:
    near = dilate(face.predicted, _TOUCHING_PX)
    for kind, mask in (face.labelled or {}).items():
        _, numbers, boxes, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
        for number, (left, top, width, height, _) in enumerate(boxes[1:].tolist(), 1):
            window = np.s_[top : top + height, left : left + width]
            flaw = numbers[window] == number
            size_px = 2 * cv2.minEnclosingCircle(np.argwhere(flaw).astype(np.int32))[1] + 1
            size = size_px * (face.sample.mm_per_px or 1)
            yield LabelledFlaw(kind, size, bool(near[window][flaw].any()))
