"""A face with its findings drawn on it: the picture that travels without a page to mark it."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from cell.inspection.callouts import Capsule, Point, place_tags
from cell.inspection.coverage import patches_of
from cell.inspection.flaws import Flaw
from cell.inspection.judgement import Finding, Verdict
from cell.inspection.mosaic import Mosaic
from cell.inspection.pixels import Bytes, Mask, resample_mask
from cell.inspection.verdict_rule import SEVERITY
from models.data.images import encode_jpeg, read_rgb

_FULL_PEN_SIDE_PX = 1200
_GAP_PX, _RING_PX, _PADDING_PX = 14, 24, 8
_BLACK, _WHITE = (0, 0, 0), (255, 255, 255)
_COLOURS = {
    Verdict.REVIEW: (255, 190, 40),
    Verdict.NOK: (225, 25, 20),
    Verdict.ERROR: (200, 60, 220),
}
_FONT = cv2.FONT_HERSHEY_DUPLEX


def draw_findings(jpeg: bytes, uncovered: Mask, findings: Sequence[tuple[Finding, Flaw]]) -> bytes:
    """On a mosaic of the grid that `uncovered` spans. With nothing to mark, it stays as it is."""
    if not findings and not uncovered.any():
        return jpeg
    picture, scale = read_rgb(Path("picture.jpg"), jpeg), Mosaic.scale_for(uncovered.shape)
    grid_from_picture = np.diag([1 / scale, 1 / scale, 1])
    picture[resample_mask(uncovered, grid_from_picture, picture.shape)] = _COLOURS[Verdict.ERROR]
    marks = [(each.verdict, each.kind.replace("_", " "), flaw.rim_px) for each, flaw in findings]
    marks += [(Verdict.ERROR, "not seen", np.vstack(rims)) for rims in patches_of(uncovered)]
    marks.sort(key=lambda mark: -SEVERITY.index(mark[0]))
    pen = max(0.5, max(picture.shape) / _FULL_PEN_SIDE_PX)  # Legible on a small screen.
    capsules = [Capsule.around(rim_px * scale) for *_, rim_px in marks]
    verdicts = [verdict for verdict, *_ in marks]

    drawn, inside = picture.copy(), np.zeros(picture.shape[:2], np.uint8)
    for verdict, capsule in zip(verdicts[::-1], capsules[::-1], strict=True):
        # Black and white together stand out from any paint.
        bands = [(0.25, _BLACK), (0.12, _WHITE)]
        if verdict is not Verdict.OK:
            bands = [(1, _BLACK), (0.85, _WHITE), (0.55, _COLOURS[verdict]), (0.15, _WHITE)]
        for share, colour in bands:
            _fill(drawn, capsule, (_GAP_PX + share * _RING_PX) * pen, colour)
        _fill(inside, capsule, _GAP_PX * pen, (1,))
    labels = [(verdict, f"{verdict} {name}") for verdict, name, _ in marks if verdict in _COLOURS]
    rings = [Capsule(c.start, c.end, c.radius + (_GAP_PX + _RING_PX) * pen) for c in capsules]
    _draw_tags(drawn, rings, labels, pen)
    return encode_jpeg(np.where(inside[..., None] > 0, picture, drawn))


def _pixel(point: Sequence[float]) -> tuple[int, int]:
    return round(point[0]), round(point[1])


def _fill(picture: Bytes, capsule: Capsule, beyond_px: float, colour: Sequence[int]) -> None:
    width_px = max(1, round(2 * (capsule.radius + beyond_px)))
    cv2.line(picture, _pixel(capsule.start), _pixel(capsule.end), colour, width_px, cv2.LINE_AA)


def _draw_tags(
    picture: Bytes, rings: Sequence[Capsule], labels: Sequence[tuple[Verdict, str]], pen: float
) -> None:
    font_scale, weight, padding_px = 1.2 * pen, round(2 * pen), _PADDING_PX * pen

    def size_of(text: str) -> Point:
        (width, height), descent = cv2.getTextSize(text, _FONT, font_scale, weight)
        return width + 2 * padding_px, height + descent + 2 * padding_px

    sizes = [[size_of(text), size_of(verdict)] for verdict, text in labels]
    tags = place_tags(rings, sizes, (picture.shape[1], picture.shape[0]))
    placed = [(tag, *label) for tag, label in zip(tags, labels, strict=False) if tag]
    for tag, *_ in placed:
        for width_px, colour in ((8 * pen, _BLACK), (4 * pen, _WHITE)):
            start, end = map(_pixel, tag.leader)
            cv2.line(picture, start, end, colour, round(width_px), cv2.LINE_AA)
    for tag, verdict, text in placed:
        corner, opposite = _pixel(tag.box[:2]), _pixel(tag.box[2:])
        for line_px, colour in ((8 * pen, _BLACK), (-1, _COLOURS[verdict]), (3 * pen, _WHITE)):
            cv2.rectangle(picture, corner, opposite, colour, round(line_px))
        baseline = _pixel((tag.box[0] + padding_px, tag.box[3] - 1.8 * padding_px))
        ink = _BLACK if verdict is Verdict.REVIEW else _WHITE
        shown = verdict.value if tag.wording else text
        cv2.putText(picture, shown, baseline, _FONT, font_scale, ink, weight, cv2.LINE_AA)
