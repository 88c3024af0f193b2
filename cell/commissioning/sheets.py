"""Stored pictures as the tiles of a step's picture."""

from pathlib import Path

import cv2
import numpy as np

from cell.commissioning.calibration.pictures import TILE_PX
from cell.seeing.pixels import Bytes
from models.data.images import read_rgb

INK = (20, 20, 20)
CAPTION_PX = 22

Colour = tuple[int, int, int]


def blank_tile(caption: str) -> Bytes:
    tile = np.full((*TILE_PX[::-1], 3), 255, np.uint8)
    write(tile, caption, 4, 16)
    return tile


def image_tile(caption: str, image: Bytes | Path) -> Bytes:
    rgb = read_rgb(image) if isinstance(image, Path) else image
    scale = min((TILE_PX[0] - 4) / rgb.shape[1], (TILE_PX[1] - CAPTION_PX) / rgb.shape[0])
    columns, rows = (max(1, int(size * scale)) for size in rgb.shape[1::-1])
    tile = blank_tile(caption)
    small = cv2.resize(rgb, (columns, rows), interpolation=cv2.INTER_AREA)
    tile[CAPTION_PX : CAPTION_PX + rows, :columns] = small
    return tile


def write(image: Bytes, text: str, x: int, y: int, colour: Colour = INK) -> None:
    cv2.putText(image, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, 0.45, colour, 1, cv2.LINE_AA)
