"""The target as a page to print."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from cell.commissioning.calibration.boards import opencv_board
from cell.commissioning.calibration.errors import CalibrationError
from cell.configuration.calibration import Board

PAPERS_MM = {
    "a4": (297, 210),
    "letter": (279.4, 215.9),
    "a3": (420, 297),
    "tabloid": (431.8, 279.4),
    "a2": (594, 420),
}
_DOTS_PER_MM = 20
_MARGINS_MM = (3.5, 15)
_RULER_MM = 100


def write_target(board: Board, paper: str, path: Path) -> None:
    """A one-page PDF with the board in its middle, a ruler and the x direction."""
    if path.suffix.lower() != ".pdf":
        raise CalibrationError(f"{path}: the target is a PDF, which keeps its scale. Name it *.pdf")
    page = draw_target(board, paper)
    page.save(path, resolution=_DOTS_PER_MM * 25.4, title="Calibration target")


def draw_target(board: Board, paper: str) -> Image.Image:
    if paper.lower() not in PAPERS_MM:
        raise CalibrationError(f"No paper {paper!r}. Use one of {', '.join(PAPERS_MM)}")
    page_mm = np.array(PAPERS_MM[paper.lower()])
    board_mm = np.array([board.columns, board.rows]) * board.square_mm
    room_mm = page_mm - 2 * np.array(_MARGINS_MM)
    if (board_mm > room_mm).any():
        raise CalibrationError(
            f"The board is {board_mm[0]:g}×{board_mm[1]:g} mm, but {paper} has room for"
            f" {room_mm[0]:g}×{room_mm[1]:g} mm. Use a larger --paper, or fewer or smaller squares"
        )
    page = Image.new("1", _dots(*page_mm), 1)
    pattern = Image.fromarray(opencv_board(board).generateImage(_dots(*board_mm)) > 127)
    left, top = (page_mm - board_mm) / 2
    page.paste(pattern, _dots(left, top))

    pen, font = ImageDraw.Draw(page), ImageFont.load_default(3 * _DOTS_PER_MM)
    start, below = (page_mm[0] - _RULER_MM) / 2, top + board_mm[1] + 6
    caption = (
        f"ChArUco {board.columns}x{board.rows}, squares {board.square_mm:g} mm,"
        f" markers {board.marker_mm:g} mm, {board.dictionary}"
        "      Lay this edge towards the fixture's +y"
    )
    pen.text(_dots(page_mm[0] / 2, top - 7), caption, font=font, anchor="mm")
    pen.line([_dots(start, below), _dots(start + _RULER_MM, below)], width=4)
    for x in np.arange(start, start + _RULER_MM + 1, 10):
        pen.line([_dots(x, below), _dots(x, below + 3)], width=4)
    advice = f"Print at actual size: this is {_RULER_MM} mm"
    pen.text(_dots(start - 3, below + 1), advice, font=font, anchor="rm")
    pen.text(_dots(start + _RULER_MM + 3, below + 1), "--> +x", font=font, anchor="lm")
    return page


def _dots(x_mm: float, y_mm: float) -> tuple[int, int]:
    return round(x_mm * _DOTS_PER_MM), round(y_mm * _DOTS_PER_MM)
