"""The picture that each step saves: its criteria, above rows of captioned tiles."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from cell.inspection.pixels import Bytes
from cell.reports.criteria import Report
from models.data.images import read_rgb

TILE_PX = (400, 300)
CAPTION_PX = 22
INK = (20, 20, 20)
_GOOD, _BAD = (0, 130, 60), (215, 30, 30)
_COLUMNS = 4

Colour = tuple[int, int, int]


def save_picture(path: Path, title: str, report: Report) -> None:
    lines = {
        f"{title}: {'PASS' if report.passed else 'FAIL'}": report.passed,
        **{f"    {criterion}": criterion.met for criterion in report.criteria},
    }
    (width, height), top = TILE_PX, CAPTION_PX * len(lines) + 14
    rows = -(-len(report.tiles) // _COLUMNS)
    sheet = np.full((top + rows * height, _COLUMNS * width, 3), 255, np.uint8)
    for number, (line, good) in enumerate(lines.items(), 1):
        write(sheet, line, 8, number * CAPTION_PX, _GOOD if good else _BAD, 0.6)
    for number, tile in enumerate(report.tiles):
        y, x = top + number // _COLUMNS * height, number % _COLUMNS * width
        sheet[y : y + height, x : x + width] = tile
    Image.fromarray(sheet).save(path, "PNG")


def captioned(tile: Bytes, caption: str) -> Bytes:
    tile[:CAPTION_PX] = tile[:, -3:] = 255
    write(tile, caption, 4, 16)
    return tile


def blank_tile(caption: str) -> Bytes:
    return captioned(np.full((*TILE_PX[::-1], 3), 255, np.uint8), caption)


def image_tile(caption: str, image: Bytes | Path) -> Bytes:
    rgb = read_rgb(image) if isinstance(image, Path) else image
    scale = min((TILE_PX[0] - 4) / rgb.shape[1], (TILE_PX[1] - CAPTION_PX) / rgb.shape[0])
    columns, rows = (max(1, int(size * scale)) for size in rgb.shape[1::-1])
    tile = blank_tile(caption)
    small = cv2.resize(rgb, (columns, rows), interpolation=cv2.INTER_AREA)
    tile[CAPTION_PX : CAPTION_PX + rows, :columns] = small
    return tile


def write(
    image: Bytes, text: str, x: int, y: int, colour: Colour = INK, size: float = 0.45
) -> None:
    cv2.putText(image, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, size, colour, 1, cv2.LINE_AA)
