"""Raw frames as pictures, also those of the part that is still being inspected."""

import threading
from functools import lru_cache
from pathlib import Path

from cell.inspection.pixels import to_rgb
from cell.records.capture_files import read_capture, shot_names
from cell.records.reader import Records
from cell.web.viewing.views import as_jpeg

_LATEST_TURN = threading.Lock()
"""Every open page asks at once, and the frame should be decoded for only the first."""


@lru_cache(maxsize=4)
def frame_jpeg(capture: Path, sha256: str, shot_number: int) -> bytes | None:
    shots = shot_names(capture, sha256)
    if shot_number >= len(shots):
        return None
    (frame,) = read_capture(capture, sha256, shots[shot_number]).frames.values()
    return as_jpeg(to_rgb(frame))


def latest_frame_jpeg(records: Records) -> bytes | None:
    if (latest := records.latest_capture()) is None:
        return None
    with _LATEST_TURN:
        return frame_jpeg(*latest, 0)
