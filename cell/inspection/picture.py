"""A face with its findings drawn on it, for people."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from scipy import ndimage

from cell.inspection.flaws import Flaw
from cell.inspection.judgement import Finding, Verdict
from cell.inspection.mosaic import Mosaic
from cell.inspection.pixels import Bytes, Mask, Window, resample_mask
from models.data.images import encode_jpeg, read_rgb

_FULL_PEN_SIDE_PX = 1200
_UNCOVERED = (200, 60, 220)
_COLOURS = {
    Verdict.OK: (70, 210, 110),
    Verdict.REVIEW: (255, 190, 40),
    Verdict.NOK: (255, 70, 60),
    Verdict.ERROR: _UNCOVERED,
}
_MAX_LABELS = 20
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def draw_face(mosaic: Mosaic, uncovered: Mask, findings: Sequence[tuple[Finding, Flaw]]) -> bytes:
    """A JPEG. Findings come worst first."""
    picture, scale = mosaic.picture(), mosaic.scale
    if uncovered.any():
        grid_from_picture = np.diag([1 / scale, 1 / scale, 1])
        picture[resample_mask(uncovered, grid_from_picture, picture.shape)] = _UNCOVERED
        for window in ndimage.find_objects(ndimage.label(uncovered)[0], _MAX_LABELS):
            if window:
                _box(picture, window, scale, _UNCOVERED, "not seen")
    return _with_findings(picture, scale, findings)


def draw_over(jpeg: bytes, scale: float, findings: Sequence[tuple[Finding, Flaw]]) -> bytes:
    """For flaws that were drawn as tolerated. A defect's caption is longer, and hides theirs."""
    return _with_findings(read_rgb(Path("picture.jpg"), jpeg), scale, findings)


def _with_findings(picture: Bytes, scale: float, findings: Sequence[tuple[Finding, Flaw]]) -> bytes:
    for rank, (finding, flaw) in reversed(list(enumerate(findings))):
        text = _caption(finding) if rank < _MAX_LABELS else None
        _box(picture, flaw.window, scale, _COLOURS[finding.verdict], text)
    return encode_jpeg(picture)


def _caption(finding: Finding) -> str:
    height = ""
    if finding.height_um is not None:
        height = f", {abs(finding.height_um):.0f} um {'deep' if finding.height_um < 0 else 'high'}"
    return f"{finding.verdict} {finding.kind} {finding.size:.1f} {finding.unit}{height}"


def _box(
    picture: Bytes, window: Window, scale: float, colour: tuple[int, int, int], text: str | None
) -> None:
    rows, columns = window
    left, top = int(columns.start * scale) - 6, int(rows.start * scale) - 6
    right, bottom = int(columns.stop * scale) + 6, int(rows.stop * scale) + 6
    pen = max(0.5, max(picture.shape) / _FULL_PEN_SIDE_PX)  # Legible on a small screen.
    cv2.rectangle(picture, (left, top), (right, bottom), colour, round(4 * pen))
    if text is None:
        return
    (width, height), descent = cv2.getTextSize(text, _FONT, pen, 1)
    height += descent
    left = max(0, min(left, picture.shape[1] - width - 8))
    top = max(top, height + 8)
    cv2.rectangle(picture, (left, top - height - 8), (left + width + 8, top), colour, -1)
    cv2.putText(picture, text, (left + 4, top - 4 - descent), _FONT, pen, (0, 0, 0), 1, cv2.LINE_AA)
