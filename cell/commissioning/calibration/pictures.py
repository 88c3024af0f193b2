"""The tiles of a calibration step's picture."""

from collections.abc import Sequence

import cv2
import numpy as np

from cell.inspection.pixels import Bytes, Matrix
from cell.reports.contact_sheet import INK, TILE_PX, captioned, write

_MOST_ARROWS = 150
_MARK, _ARROW = (0, 140, 255), (255, 110, 0)


def thumbnail(grey: Bytes) -> Bytes:
    return np.asarray(cv2.resize(grey, TILE_PX, interpolation=cv2.INTER_AREA), np.uint8)


def error_tile(caption: str, places: Matrix, errors: Matrix, photo: Bytes | None = None) -> Bytes:
    """A dot at each place and a line for its error, both as fractions of the tile."""
    backdrop = np.full(TILE_PX[::-1], 235, np.uint8) if photo is None else photo // 3 + 165
    tile = np.dstack([backdrop] * 3)
    step = 1 if photo is None else 1 + len(places) // _MOST_ARROWS
    for place, error in zip(places[::step], errors[::step], strict=True):
        start, end = (_pixel(point * TILE_PX) for point in (place, place + np.clip(error, -1, 1)))
        cv2.line(tile, start, end, _ARROW, 1, cv2.LINE_AA)
        cv2.circle(tile, start, 1, _MARK, -1, cv2.LINE_AA)
    return captioned(tile, caption)


def graph_tile(
    caption: str, x_label: str, dots: Sequence[Matrix], curve: Matrix | None = None
) -> Bytes:
    """Series of (x, y) points, with x from 0 and y from 0 to 1."""
    tile = np.full((*TILE_PX[::-1], 3), 255, np.uint8)
    most_x = max(max(float(series[:, 0].max()) for series in dots), 1e-9)
    origin, span = np.array([35, 265]), np.array([340 / most_x, -215])
    cv2.rectangle(tile, _pixel(origin), _pixel(origin + span * (most_x, 1)), (170, 170, 170))
    for text, place in (("0", (20, 282)), ("1", (20, 55)), (x_label, (140, 286))):
        write(tile, text, *place)
    write(tile, f"{most_x:.3g}", 360, 286)
    if curve is not None:
        line = np.array([_pixel(origin + span * point) for point in curve])
        cv2.polylines(tile, [line], False, INK, 1, cv2.LINE_AA)
    for series, colour in zip(dots, (_MARK, _ARROW), strict=False):
        for point in series:
            cv2.circle(tile, _pixel(origin + span * point), 3, colour, -1, cv2.LINE_AA)
    return captioned(tile, caption)


def _pixel(point: Matrix) -> tuple[int, int]:
    x, y = np.clip(np.nan_to_num(point), -1e4, 1e4)
    return round(x), round(y)
