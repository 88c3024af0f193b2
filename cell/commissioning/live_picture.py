"""One frame as a technician sees it: its sharpness, its histogram, and what clips."""

import io
import math
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from cell.commissioning.exposures.metering import brightest_channel
from cell.commissioning.exposures.standpoint import STEP_PX, PartInFrame
from cell.inspection.exposure import DARK_LEVEL, SATURATED_LEVEL
from cell.inspection.pixels import Bytes, Mask, Window, blur, dilate, photosites, to_grey, to_rgb
from drivers.camera.interface import Frame
from models.data.images import encode_jpeg

SPOT_PX = 128
BINS = 64
_BAND_PX = (1.0, 2.0)
"""Detail between two blurs of these σ. Finer is noise and mosaic; coarser outlasts a defocus."""
_NOISE_IN_BAND = 0.19
"""What those two blurs leave of white noise."""
_LEAST_OVER_NOISE = 1.3
_MOST_CLIPPED_IN_SPOT = 0.05
_LARGEST_SHOWN_PX = 1600
_FOR_THE_EYE = np.rint(255 * (np.arange(256) / 255) ** (1 / 2.2)).astype(np.uint8)
_STRIPE_PX = 4
_CLEAR, _MAGENTA, _BLACK, _CYAN = range(4)
_PALETTE = [0, 0, 0, 255, 0, 200, 0, 0, 0, 0, 230, 255]
"""No paint is striped magenta and black, so clipping shows on any."""


@dataclass(frozen=True)
class Levels:
    """Of each pixel's brightest colour, which is the one that clips."""

    histogram: list[float]
    """The share of the pixels in each of `BINS` equal steps."""
    clipped_share: float
    of_part: bool
    """Or else of the whole frame."""


def levels_of(frame: Frame, part: PartInFrame | None) -> Levels:
    brightest, on_part = brightest_channel(frame), _part_mask(frame, part)
    counted = brightest if on_part is None else brightest[on_part]
    shares = np.bincount(counted.ravel(), minlength=256) / counted.size
    histogram = shares.reshape(BINS, -1).sum(axis=1).round(6).tolist()
    return Levels(histogram, float(shares[SATURATED_LEVEL:].sum()), on_part is not None)


def spot_window(shape: tuple[int, ...], spot: tuple[float, float]) -> Window:
    """The square around a place, given as shares across and down, moved to lie in the frame."""
    side_px = min(SPOT_PX, *shape[:2])
    top, left = (
        int(np.clip(share * size - side_px / 2, 0, size - side_px))
        for share, size in zip(spot[::-1], shape[:2], strict=True)
    )
    return slice(top, top + side_px), slice(left, left + side_px)


def sharpness(frame: Frame, window: Window) -> float | None:
    """Fine detail, in thousandths of the brightness. None if the window cannot tell.

    That is, if it is dark, clipped, or so plain that the figure would be the sensor's noise.
    It compares settings of the lens on one scene, and means nothing between scenes.
    """
    grey = to_grey(to_rgb(frame))[window].astype(np.float32)
    clipped = brightest_channel(frame)[window] >= SATURATED_LEVEL
    if grey.mean() < DARK_LEVEL or clipped.mean() > _MOST_CLIPPED_IN_SPOT:
        return None
    detail = blur(grey, _BAND_PX[0]) - blur(grey, _BAND_PX[1])
    strength = float(np.sqrt(np.mean(detail**2)))
    noise = _NOISE_IN_BAND * _noise_levels(photosites(frame)[window])
    if strength <= _LEAST_OVER_NOISE * noise:
        return None
    return 1000 * math.sqrt(strength**2 - noise**2) / float(grey.mean())


def _noise_levels(sites: Bytes) -> float:
    """One photosite's σ, from squares of four with one colour. Edges add little to it."""
    down = sites[2:].astype(np.float32) - sites[:-2]
    return float(np.abs(down[:, 2:] - down[:, :-2]).mean()) / 2 * math.sqrt(math.pi / 2)


def picture_jpeg(frame: Frame) -> bytes:
    """With a monitor's gamma: a linear frame looks far darker than it is."""
    return encode_jpeg(np.asarray(cv2.LUT(_as_shown(to_rgb(frame)), _FOR_THE_EYE), np.uint8))


def marks_png(frame: Frame, part: PartInFrame | None) -> bytes:
    """Transparent, to lie over the picture: clipped pixels, and where the part should be."""
    clipped = _as_shown(np.uint8(255) * (brightest_channel(frame) >= SATURATED_LEVEL)) > 0
    marks = np.full(clipped.shape, _CLEAR, np.uint8)
    if (on_part := _part_mask(frame, part)) is not None:
        # Blurred, or the lattice's steps would show.
        soft = cv2.blur(on_part * np.uint8(255), (2 * STEP_PX + 1,) * 2)
        shown = (_as_shown(np.asarray(soft, np.uint8)) > 127).view(np.uint8)
        outlines, _ = cv2.findContours(shown, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        smooth = [cv2.approxPolyDP(each, STEP_PX / 2, closed=True) for each in outlines]
        for colour, width_px in ((_BLACK, 4), (_CYAN, 2)):
            cv2.polylines(marks, smooth, True, colour, width_px)
    # Widened, or a single pixel would be lost on a small screen.
    rows, columns = np.nonzero(dilate(clipped, 1))
    marks[rows, columns] = np.where((rows + columns) // _STRIPE_PX % 3, _MAGENTA, _BLACK)
    image, png = Image.fromarray(marks), io.BytesIO()
    image.putpalette(_PALETTE)
    image.save(png, "PNG", transparency=_CLEAR, compress_level=1)
    return png.getvalue()


def _part_mask(frame: Frame, part: PartInFrame | None) -> Mask | None:
    rows, columns = frame.pixels.shape[:2]
    if part is None or part.frame_shape != (rows, columns) or not part.on_part.any():
        return None
    lattice_from_pixel = np.eye(2, 3) / STEP_PX
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    on_part = part.on_part * np.uint8(255)
    enlarged = cv2.warpAffine(
        on_part, lattice_from_pixel, (columns, rows), None, flags, cv2.BORDER_REPLICATE
    )
    return np.asarray(enlarged > 127)


def _as_shown(image: Bytes) -> Bytes:
    scale = _LARGEST_SHOWN_PX / max(image.shape)
    if scale >= 1:
        return image
    shrunk = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return np.asarray(shrunk, np.uint8)
