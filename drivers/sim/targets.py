"""What a technician lays on the fixture to calibrate the cell: a printed board, and a mirror."""

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from drivers.sim.arrays import Field, look_up, seeded
from drivers.sim.parts import Part, Placement, Side
from drivers.sim.surface.designs import PartOutline
from drivers.sim.surface.finishes import Lobe, SurfaceFinish

_SHEET = PartOutline(((-150, -110), (150, -110), (150, 110), (-150, 110)), ())
_TEXELS_PER_SQUARE = 128
_TONER = 0.06
_PIXEL_FOOTPRINT_MM = 0.1
_MIRROR_WAVINESS = 0.25
"""As a share of a painted sheet's."""


@dataclass(frozen=True)
class Print:
    """A ChArUco board in the middle of the sheet, its top row towards +y."""

    columns: int
    rows: int
    square_mm: float
    marker_mm: float
    dictionary: int
    """One of OpenCV's `aruco.DICT_` numbers."""
    scale: tuple[float, float] = (1.001, 0.998)
    """No printer is exact."""


@dataclass(frozen=True)
class _Paper(SurfaceFinish):
    printed: Print

    def ink(self, x_mm: Field, y_mm: Field) -> Field:
        board, texture = self.printed, _texture(self.printed)
        per_mm = _TEXELS_PER_SQUARE / board.square_mm
        column = x_mm * (per_mm / board.scale[0]) + (texture.shape[1] - 1) / 2
        return look_up(
            texture, column, (texture.shape[0] - 1) / 2 - y_mm * (per_mm / board.scale[1])
        )


@dataclass(frozen=True)
class _Glass(SurfaceFinish):
    def texture(self, x_mm: Field, y_mm: Field) -> tuple[Field, Field, Field]:
        slope_x, slope_y, mottle = super().texture(x_mm, y_mm)
        return slope_x * _MIRROR_WAVINESS, slope_y * _MIRROR_WAVINESS, mottle


def printed_target(printed: Print, seed: int = 0) -> Part:
    matt = Lobe(0.004, 0.5, 0.5)
    return _laid(_Paper(seed, (0.8, 0.8, 0.78), matt, 80, None, 0, (), (), (), printed), seed)


def mirror(seed: int = 0) -> Part:
    silver = Lobe(0.88, 0.01, 0.01)
    return _laid(_Glass(seed, (0.005, 0.005, 0.005), silver, 1.5, None, 0, (), (), ()), seed)


def _laid(finish: SurfaceFinish, seed: int) -> Part:
    """By eye: a few millimetres off centre, and nearly square to the fixture."""
    rng = seeded("target", seed)
    placement = Placement(rng.uniform(-5, 5), rng.uniform(-5, 5), rng.uniform(-0.2, 0.2))
    return Part("painted_panel", seed, "white", (Side(_SHEET, finish, placement),), ())


@lru_cache(maxsize=1)
def _texture(printed: Print) -> Field:
    squares = (printed.columns, printed.rows)
    markers = cv2.aruco.getPredefinedDictionary(printed.dictionary)
    board = cv2.aruco.CharucoBoard(squares, printed.square_mm, printed.marker_mm, markers)
    drawn = board.generateImage([count * _TEXELS_PER_SQUARE for count in squares])
    white = np.pad(drawn.astype(np.float32) / 255, 16, constant_values=1)
    sigma = _PIXEL_FOOTPRINT_MM * _TEXELS_PER_SQUARE / printed.square_mm
    texture: Field = cv2.GaussianBlur(_TONER + (1 - _TONER) * white, (0, 0), sigma)
    return texture
