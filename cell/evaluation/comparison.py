"""One judgement held against its labels, with a picture of what it got wrong."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

import cv2
import numpy as np

from cell.inspection.judgement import Finding, Verdict
from cell.inspection.pixels import Bytes, Mask, Matrix, dilate, resample, resample_mask
from cell.records.record import Outcome
from models.data.fingerprints import fingerprint
from models.data.images import encode_jpeg
from models.metrics.components import ComponentCounts, count_components, numbered, overlaps
from models.sample import Sample

_TOUCHING_PX = 2

_SIDE_PX = 420
_LEAST_CROP_PX = 160
_MARGIN_PX = 40
_GAP_PX = 6
_SPECK_PX2 = 200
_RING_PX = 36
_MOST_LIGHTS = 3
_BACKGROUND = (28, 30, 34)
_LABELLED = (0, 200, 255)
_PREDICTED = (255, 40, 200)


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
    """The greatest distance across, in the comparison's unit."""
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
        picture = _draw(face.sample, face.flaws(), face.predicted, _focus(face, labels))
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


def _draw(sample: Sample, labelled: Mask, predicted: Mask, focus: Mask) -> bytes:
    """A JPEG of the face under each light, then with its labels and predictions outlined.

    It is cropped around `focus`, or whole if that is empty.
    """
    (left, width), (top, height) = (
        _span(np.flatnonzero(focus.any(axis=axis)), sample.grid_shape[1 - axis]) for axis in (0, 1)
    )
    step = max(width, height) / _SIDE_PX
    shape = (max(round(height / step), 1), max(round(width / step), 1))
    shift = (step - 1) / 2
    grid_from_picture = np.array([[step, 0, left + shift], [0, step, top + shift], [0, 0, 1]])
    lights = list(sample.views[0].images)[:_MOST_LIGHTS]
    panels = [_merged(sample, light, grid_from_picture, shape) for light in lights]
    marked = panels[0].copy()
    for mask, colour in ((labelled, _LABELLED), (predicted, _PREDICTED)):
        # A flaw thinner than the picture's pixels would otherwise fall between them.
        grown = dilate(mask, int(step))
        _outline(marked, resample_mask(grown, grid_from_picture, shape), colour)
    marks = np.argwhere(resample_mask(dilate(focus, int(step)), grid_from_picture, shape))
    if 0 < len(marks) < _SPECK_PX2:
        row, column = marks.mean(axis=0).astype(int).tolist()
        cv2.circle(marked, (column, row), _RING_PX, (255, 255, 255), 2, cv2.LINE_AA)
    gap = np.full((shape[0], _GAP_PX, 3), 255, np.uint8)
    picture = np.hstack([*(piece for panel in panels for piece in (panel, gap)), marked])
    return encode_jpeg(picture, 88)


def _merged(sample: Sample, light: str, grid_from_picture: Matrix, shape: tuple[int, int]) -> Bytes:
    total, count = np.zeros((*shape, 3), np.float32), np.zeros(shape, np.float32)
    for view in sample.views:
        view_from_picture = view.view_from_grid @ grid_from_picture
        total += resample(view.images[light] * view.valid[..., None], view_from_picture, shape)
        count += resample(view.valid, view_from_picture, shape)
    picture = cv2.convertScaleAbs(total / np.maximum(count, 0.2)[..., None]).astype(np.uint8)
    picture[count < 0.2] = _BACKGROUND
    return picture


def _span(marked: np.ndarray, length: int) -> tuple[int, int]:
    if not marked.size:
        return 0, length
    size = min(max(int(marked[-1] - marked[0]) + 2 * _MARGIN_PX, _LEAST_CROP_PX), length)
    return int(np.clip((marked[0] + marked[-1] - size) // 2, 0, length - size)), size


def _outline(picture: Bytes, mask: Mask, colour: tuple[int, int, int]) -> None:
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(picture, contours, -1, colour, 2, cv2.LINE_AA)
