"""Larger pixels from a sensor that resolves the part more finely than inspection can use."""

import cv2
import numpy as np

from drivers.camera.interface import Frame, PixelFormat

_DEMOSAICING = {
    PixelFormat.BAYER_RG8: cv2.COLOR_BayerRGGB2RGB,
    PixelFormat.BAYER_GR8: cv2.COLOR_BayerGRBG2RGB,
    PixelFormat.BAYER_GB8: cv2.COLOR_BayerGBRG2RGB,
    PixelFormat.BAYER_BG8: cv2.COLOR_BayerBGGR2RGB,
}


def binned(frame: Frame, side_px: int) -> Frame:
    """The mean of each whole square of pixels. A mosaic becomes RGB."""
    if side_px == 1:
        return frame
    pixels, pixel_format = frame.pixels, frame.pixel_format
    if pixel_format in _DEMOSAICING:
        pixels = np.asarray(cv2.cvtColor(pixels, _DEMOSAICING[pixel_format]), np.uint8)
        pixel_format = PixelFormat.RGB8
    rows, columns = (length // side_px for length in pixels.shape[:2])
    whole = pixels[: rows * side_px, : columns * side_px]
    means = cv2.resize(whole, (columns, rows), interpolation=cv2.INTER_AREA)
    return Frame(np.asarray(means, np.uint8), pixel_format, frame.frame_id)
