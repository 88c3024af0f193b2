"""A picture travels without its record, so one that is not of a real part says so itself."""

import cv2
import numpy as np

from drivers.device import Provenance

_FONT = cv2.FONT_HERSHEY_SIMPLEX
_COMMENT_MARKER = b"\xff\xfe"


def marked(jpeg: bytes, provenance: Provenance) -> bytes:
    """In shadowed letters at the bottom left, which hide next to nothing."""
    if provenance is Provenance.REAL:
        return jpeg
    picture = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)
    if picture is None:  # A verdict is never lost for the sake of its picture.
        return jpeg
    pen = picture.shape[1] / 1200
    margin_px = round(12 * pen)
    x, y = margin_px, picture.shape[0] - margin_px
    for shift_px, colour in ((2, (0, 0, 0)), (0, (255, 230, 0))):
        place = (x + shift_px, y + shift_px)
        cv2.putText(
            picture, provenance.upper(), place, _FONT, max(pen, 0.3), colour, 2, cv2.LINE_AA
        )
    return cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()


def commented(jpeg: bytes, provenance: Provenance) -> bytes:
    """For one that a page lays on the part, where letters would pass for a flaw."""
    if provenance is Provenance.REAL:
        return jpeg
    text = provenance.upper().encode()
    after_header = 4 + int.from_bytes(jpeg[4:6])
    comment = _COMMENT_MARKER + (len(text) + 2).to_bytes(2) + text
    return jpeg[:after_header] + comment + jpeg[after_header:]
