"""Finds a board's corners in an image.

A board's frame has its origin in the middle of its face, x to the right, y up and z out of it.
"""

from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np
from scipy.spatial import KDTree

from cell.commissioning.calibration.errors import CalibrationError
from cell.configuration.calibration import Board
from cell.inspection.pixels import Bytes, Matrix

_FEWEST_CORNERS = 8
_SEARCH_PIXELS = 2.5e6
"""Larger images are searched at reduced size; corners are always refined at full size."""


@dataclass(frozen=True)
class Corners:
    points_mm: Matrix
    pixels: Matrix


class Finder(Protocol):
    description: str
    advice: str
    """For when the board is found nowhere."""

    def find(self, grey: Bytes) -> Corners | None: ...


class ChessboardFinder:
    def __init__(self, columns: int, rows: int, square_mm: float) -> None:
        """Columns and rows count inner corners."""
        self._columns, self._rows = columns, rows
        self._points_mm = _grid_mm(columns, rows, square_mm)
        self.description = f"chessboard of {columns}x{rows} inner corners"
        self.advice = (
            f"Count inner corners, not squares ({columns}x{rows} squares are"
            f" {columns - 1}x{rows - 1}), and keep the whole board in view"
        )
        self.looks_alike_turned = (columns + rows) % 2 == 0

    def find(self, grey: Bytes) -> Corners | None:
        small, factor = _reduced(grey)
        flags = (
            cv2.CALIB_CB_ADAPTIVE_THRESH | cv2.CALIB_CB_NORMALIZE_IMAGE | cv2.CALIB_CB_FAST_CHECK
        )
        found, rough = cv2.findChessboardCorners(small, (self._columns, self._rows), flags=flags)
        if not found:
            return None
        grid = self._upright(small, rough.astype(float).reshape(self._rows, self._columns, 2))
        return Corners(self._points_mm, _refined(grey, grid, factor, reach=0.3))

    def _upright(self, grey: Bytes, grid: Matrix) -> Matrix:
        """Numbered alike in every image: seen from the front, and with a dark first square."""
        if np.linalg.det([grid[0, -1] - grid[0, 0], grid[-1, 0] - grid[0, 0]]) < 0:
            grid = grid[::-1]
        x, y = np.rint((grid[:-1, :-1] + grid[1:, 1:]) / 2).astype(int).transpose(2, 0, 1)
        like_first = np.indices(x.shape).sum(axis=0) % 2 == 0
        first_is_dark = grey[y, x][like_first].mean() < grey[y, x][~like_first].mean()
        return grid if first_is_dark else grid[::-1, ::-1]


class CharucoFinder:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._points_mm = _grid_mm(board.columns - 1, board.rows - 1, board.square_mm)
        layouts = [opencv_board(board)]
        if board.rows % 2 == 0:
            # Boards from before OpenCV 4.6, and many bought ones, then begin with a white square.
            layouts.append(opencv_board(board))
            layouts[-1].setLegacyPattern(True)
        self._detectors = [cv2.aruco.CharucoDetector(layout) for layout in layouts]
        self.description = (
            f"ChArUco board of {board.columns}x{board.rows} squares with {board.dictionary} markers"
        )
        self.advice = "Check the dictionary and the count of squares, which is columns x rows"

    def find(self, grey: Bytes) -> Corners | None:
        small, factor = _reduced(grey)
        for detector in self._detectors:
            rough, ids, _, _ = detector.detectBoard(small)
            if ids is None or len(ids) < _FEWEST_CORNERS:
                continue
            points_mm = self._points_mm[ids.astype(int).ravel()]
            if np.linalg.matrix_rank(points_mm - points_mm.mean(axis=0), tol=1e-6) < 2:
                continue
            # The window must keep clear of the markers, whose own corners would pull on it.
            reach = 0.4 * (1 - self._board.marker_mm / self._board.square_mm)
            return Corners(points_mm, _refined(grey, rough.astype(float), factor, reach))
        return None


def dictionary_of(board: Board) -> int:
    known = {name.upper(): name for name in dir(cv2.aruco) if name.startswith("DICT_")}
    name = known.get("DICT_" + board.dictionary.upper().removeprefix("DICT_"))
    if name is None:
        raise CalibrationError(f"No dictionary {board.dictionary!r}. Use one of {', '.join(known)}")
    number, needed = int(getattr(cv2.aruco, name)), board.columns * board.rows // 2
    if needed > len(cv2.aruco.getPredefinedDictionary(number).bytesList):
        raise CalibrationError(f"{name} has fewer than the {needed} markers needed. Use another")
    return number


def opencv_board(board: Board) -> cv2.aruco.CharucoBoard:
    markers = cv2.aruco.getPredefinedDictionary(dictionary_of(board))
    size = (board.columns, board.rows)
    return cv2.aruco.CharucoBoard(size, board.square_mm, board.marker_mm, markers)


def _grid_mm(columns: int, rows: int, square_mm: float) -> Matrix:
    row, column = np.indices((rows, columns)).reshape(2, -1)
    return square_mm * np.column_stack([column - (columns - 1) / 2, (rows - 1) / 2 - row, 0 * row])


def _reduced(grey: Bytes) -> tuple[Bytes, int]:
    factor = int(np.ceil(np.sqrt(grey.size / _SEARCH_PIXELS)))
    small = cv2.resize(grey, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
    return np.asarray(small, np.uint8), factor


def _refined(grey: Bytes, rough: Matrix, factor: int, reach: float) -> Matrix:
    """`reach` is the window's half-width, as a share of the distance between corners."""
    pixels = np.clip((rough.reshape(-1, 2) + 0.5) * factor - 0.5, 0, np.array(grey.shape[::-1]) - 1)
    spacing_px = np.median(KDTree(pixels).query(pixels, k=2)[0][:, 1])
    half_px = int(np.clip(round(reach * spacing_px), 3, 10 * factor))
    stop = (cv2.TERM_CRITERIA_EPS | cv2.TERM_CRITERIA_COUNT, 50, 1e-3)
    start = np.ascontiguousarray(pixels, np.float32)
    refined = cv2.cornerSubPix(grey, start, (half_px, half_px), (-1, -1), stop)
    return np.asarray(refined, np.float64).reshape(-1, 2)
