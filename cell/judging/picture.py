"""A face with its findings drawn on it, for people."""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy import ndimage

from cell.judging.flaws import Flaw
from cell.judging.judgement import Finding, Verdict
from cell.seeing.pixels import Bytes, Mask, Window, resample, resample_mask
from cell.seeing.views import SeenView

_LONGEST_SIDE_PX = 1200
_BACKGROUND = (28, 30, 34)
_UNCOVERED = (200, 60, 220)
_COLOURS = {
    Verdict.OK: (70, 210, 110),
    Verdict.REVIEW: (255, 190, 40),
    Verdict.NOK: (255, 70, 60),
    Verdict.ERROR: _UNCOVERED,
}
_MAX_LABELS = 20
_FADE_PX = 200
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def draw_face(
    views: Sequence[SeenView], light: str, uncovered: Mask, findings: Sequence[tuple[Finding, Flaw]]
) -> bytes:
    """A JPEG of the views merged on the face's grid. Findings come worst first."""
    scale = min(1.0, _LONGEST_SIDE_PX / max(uncovered.shape))
    shape = tuple(max(1, round(size * scale)) for size in uncovered.shape)
    grid_from_picture = np.diag([1 / scale, 1 / scale, 1])
    picture = merge_views(views, [seen.view.images[light] for seen in views], scale, shape)
    picture[resample_mask(uncovered, grid_from_picture, shape)] = _UNCOVERED
    if uncovered.any():
        for window in ndimage.find_objects(ndimage.label(uncovered)[0], _MAX_LABELS):
            if window:
                _box(picture, window, scale, _UNCOVERED, "not seen")
    for rank, (finding, flaw) in reversed(list(enumerate(findings))):
        text = _caption(finding) if rank < _MAX_LABELS else None
        _box(picture, flaw.window, scale, _COLOURS[finding.verdict], text)
    _, jpeg = cv2.imencode(".jpg", picture[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 85])
    return jpeg.tobytes()


def merge_views(
    views: Sequence[SeenView], images: Sequence[Bytes], scale: float, shape: tuple[int, ...]
) -> Bytes:
    """One image of each view, blended on the face's grid times `scale`."""
    total, weights = np.zeros((*shape, 3), np.float32), np.zeros(shape, np.float32)
    for seen, image in zip(views, images, strict=True):
        view_from_picture = seen.view.view_from_grid @ np.diag([1 / scale, 1 / scale, 1])
        valid = resample_mask(seen.view.valid, view_from_picture, shape)
        # Each view fades towards its border, where a seam would look like a flaw.
        weight = cv2.distanceTransform(valid.astype(np.uint8), cv2.DIST_L1, 3).clip(0, _FADE_PX)
        total += resample(image, view_from_picture, shape) * weight[..., None]
        weights += weight
    picture = cv2.convertScaleAbs(total / np.maximum(weights, 1)[..., None]).astype(np.uint8)
    picture[weights == 0] = _BACKGROUND
    return picture


def _caption(finding: Finding) -> str:
    depth = "" if finding.depth_um is None else f", {finding.depth_um:.0f} um deep"
    return f"{finding.verdict} {finding.kind} {finding.size:.1f} {finding.unit}{depth}"


def _box(
    picture: Bytes, window: Window, scale: float, colour: tuple[int, int, int], text: str | None
) -> None:
    rows, columns = window
    left, top = int(columns.start * scale) - 6, int(rows.start * scale) - 6
    right, bottom = int(columns.stop * scale) + 6, int(rows.stop * scale) + 6
    pen = max(0.5, max(picture.shape) / _LONGEST_SIDE_PX)  # Legible on a small screen.
    cv2.rectangle(picture, (left, top), (right, bottom), colour, round(4 * pen))
    if text is None:
        return
    (width, height), descent = cv2.getTextSize(text, _FONT, pen, 1)
    height += descent
    left = max(0, min(left, picture.shape[1] - width - 8))
    top = max(top, height + 8)
    cv2.rectangle(picture, (left, top - height - 8), (left + width + 8, top), colour, -1)
    cv2.putText(picture, text, (left + 4, top - 4 - descent), _FONT, pen, (0, 0, 0), 1, cv2.LINE_AA)
