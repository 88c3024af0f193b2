"""The picture that each step saves."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from cell.commissioning.calibration.report import Report
from cell.seeing.pixels import Bytes, Matrix

TILE_PX = (400, 300)
_COLUMNS = 4
_LINE_PX = 22
_MOST_ARROWS = 150
_INK, _PAPER, _GOOD, _BAD = (20, 20, 20), (255, 255, 255), (0, 130, 60), (215, 30, 30)
_MARK, _ARROW = (0, 140, 255), (255, 110, 0)

Colour = tuple[int, int, int]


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
    return _captioned(tile, caption)


def graph_tile(
    caption: str, x_label: str, dots: Sequence[Matrix], curve: Matrix | None = None
) -> Bytes:
    """Series of (x, y) points, with x from 0 and y from 0 to 1."""
    tile = np.full((*TILE_PX[::-1], 3), 255, np.uint8)
    most_x = max(max(float(series[:, 0].max()) for series in dots), 1e-9)
    origin, span = np.array([35, 265]), np.array([340 / most_x, -215])
    cv2.rectangle(tile, _pixel(origin), _pixel(origin + span * (most_x, 1)), (170, 170, 170))
    for text, place in (("0", (20, 282)), ("1", (20, 55)), (x_label, (140, 286))):
        _write(tile, text, place)
    _write(tile, f"{most_x:.3g}", (360, 286))
    if curve is not None:
        line = np.array([_pixel(origin + span * point) for point in curve])
        cv2.polylines(tile, [line], False, _INK, 1, cv2.LINE_AA)
    for series, colour in zip(dots, (_MARK, _ARROW), strict=False):
        for point in series:
            cv2.circle(tile, _pixel(origin + span * point), 3, colour, -1, cv2.LINE_AA)
    return _captioned(tile, caption)


def save_picture(path: Path, title: str, report: Report) -> None:
    lines = {
        f"{title}: {'PASS' if report.passed else 'FAIL'}": report.passed,
        **{f"    {criterion}": criterion.met for criterion in report.criteria},
    }
    (width, height), top = TILE_PX, _LINE_PX * len(lines) + 14
    rows = -(-len(report.tiles) // _COLUMNS)
    sheet = np.full((top + rows * height, _COLUMNS * width, 3), 255, np.uint8)
    for number, (line, good) in enumerate(lines.items(), 1):
        _write(sheet, line, (8, number * _LINE_PX), _GOOD if good else _BAD, 0.6)
    for number, tile in enumerate(report.tiles):
        y, x = top + number // _COLUMNS * height, number % _COLUMNS * width
        sheet[y : y + height, x : x + width] = tile
    Image.fromarray(sheet).save(path, "PNG")


def _captioned(tile: Bytes, caption: str) -> Bytes:
    tile[:_LINE_PX] = tile[:, -3:] = _PAPER
    _write(tile, caption, (4, 16))
    return tile


def _write(
    image: Bytes, text: str, place: tuple[int, int], colour: Colour = _INK, size: float = 0.45
) -> None:
    cv2.putText(image, text, place, cv2.FONT_HERSHEY_SIMPLEX, size, colour, 1, cv2.LINE_AA)


def _pixel(point: Matrix) -> tuple[int, int]:
    x, y = np.clip(np.nan_to_num(point), -1e4, 1e4)
    return round(x), round(y)
